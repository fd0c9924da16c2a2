//! Removes from a report everything that tells whose board it is.

use std::net::IpAddr;

use targets::{Status, System};

use super::Report;

/// Whether `word` is an IP address.
/// A version such as 10.3.0.26 parses as one too, but no library's major version is above 13.
fn is_address(word: &str) -> bool {
    match word.parse() {
        Ok(IpAddr::V4(address)) => address.octets()[0] > 13,
        // Short words such as `a::b` parse as IPv6 too, and are left alone.
        Ok(IpAddr::V6(_)) => word.len() > 8,
        Err(_) => false,
    }
}

/// Replaces each whole-word occurrence of `word` in `text` with `stand_in`.
fn replace_word(text: &str, word: &str, stand_in: &str) -> String {
    let mut result = String::new();
    let mut done = 0;
    for (at, _) in text.match_indices(word) {
        let neighbours = [text[..at].chars().next_back(), text[at + word.len()..].chars().next()];
        if !neighbours.into_iter().flatten().any(char::is_alphanumeric) {
            result += &text[done..at];
            result += stand_in;
            done = at + word.len();
        }
    }
    result + &text[done..]
}

impl Report {
    /// Records the board's home folders, user and host name, so that [`Self::anonymous`] can replace them.
    pub(super) fn note_private(&mut self, system: &System) {
        self.private.extend([
            (system.home.clone(), "$HOME"),
            (system.jrun_home.clone().unwrap_or_default(), "$JRUN_HOME"),
            (system.user.clone(), "USER"),
            (system.host.clone(), "HOST"),
        ]);
    }

    /// A copy of the report that is named `title`, and has no host name, user name or address.
    pub(super) fn anonymous(&self, title: &str) -> Self {
        let mut private = self.private.clone();
        private.extend(std::env::home_dir().map(|home| (home.display().to_string(), "$HOME")));
        private.extend(std::env::var("USER").ok().map(|user| (user, "USER")));
        if self.name != "local" {
            private.push((self.name.clone(), "BOARD"));
            private.extend(self.name.split(['@', ':']).map(|part| (part.to_owned(), "BOARD")));
        }
        // Single letters and port numbers identify nobody, and would match all over the text.
        private.retain(|(word, _)| word.len() > 1 && word.parse::<u16>().is_err());
        private.sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
        let scrub = |text: &mut String| {
            // Find the runs of characters that could be an address, each with and without a `:port`.
            let words = text.split(|c: char| !(c.is_ascii_hexdigit() || ".:".contains(c)));
            let words = words.flat_map(|word| [word, word.split(':').next().unwrap_or_default()]);
            let addresses =
                words.map(|word| word.trim_end_matches(['.', ':'])).filter(|word| is_address(word));
            let addresses: Vec<_> = addresses.map(|word| (word.to_owned(), "ADDRESS")).collect();
            for (word, stand_in) in addresses.iter().chain(&private) {
                *text = replace_word(text, word, stand_in);
            }
        };
        let mut report = Self { name: title.to_owned(), ..self.clone() };
        for check in &mut report.checks {
            if check.id == "ssh" && check.status == Status::Fail {
                // What SSH says is all about hosts, addresses and keys.
                (check.detail, check.fix) = ("the board could not be reached".into(), None);
            }
            scrub(&mut check.detail);
            check.fix.iter_mut().for_each(scrub);
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use super::super::check;
    use super::*;

    #[test]
    fn names_and_addresses_go_and_versions_stay() {
        let mut report = Report::new("ada@10.0.0.7:2222");
        let system = System {
            user: "ada".into(),
            home: "/home/ada".into(),
            host: "rover".into(),
            ..System::default()
        };
        report.note_private(&system);
        let detail =
            "`ada` on rover: /home/ada/x, 10.0.0.7, 192.168.1.5:22, [fe80::1:2:3]; adapter 10.3.0.26 at a::b";
        report.add([
            check("path", Status::Warn, detail, Some("usermod -aG video ada".into())),
            check("ssh", Status::Fail, "cannot reach gate.example.com", None),
        ]);
        let checks = report.anonymous("board").checks;
        assert_eq!(
            checks[0].detail,
            "`USER` on HOST: $HOME/x, BOARD, ADDRESS:22, [ADDRESS]; adapter 10.3.0.26 at a::b"
        );
        assert_eq!(checks[0].fix.as_deref(), Some("usermod -aG video USER"));
        assert!(!checks[1].detail.contains("example"));
    }
}

//! A board's name, as the user typed it.

use std::net::Ipv6Addr;

use report::{Result, error};

/// The parts of `[ssh://][user@]host[:port]`.
#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    /// Splits a board's name into its parts. Refuses a user or host that a shell or `ssh` could misread.
    pub fn parse(board: &str) -> Result<Self> {
        let bad = |why: &str| {
            error!(Input, "`{}` is not a board's name: {why}", board.escape_debug())
                .hint("give `local`, a host from your SSH config, or `[user@]host[:port]`")
        };
        let rest = board.strip_prefix("ssh://").map_or(board, |rest| rest.trim_end_matches('/'));
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let (host, port) = if let Some(bracketed) = rest.strip_prefix('[') {
            match bracketed.split_once("]:") {
                Some((host, port)) => (host, Some(port)),
                None => (bracketed.strip_suffix(']').ok_or_else(|| bad("its `[` is not closed"))?, None),
            }
        } else if is_ipv6(rest) {
            (rest, None)
        } else {
            rest.split_once(':').map_or((rest, None), |(host, port)| (host, Some(port)))
        };
        let port = port.map(|port| {
            port.parse()
                .ok()
                .filter(|&port| port > 0)
                .ok_or_else(|| bad("a port is a number from 1 to 65535"))
        });
        for (what, word) in [("user", user), ("host", Some(host))] {
            let Some(word) = word else { continue };
            if word.is_empty() {
                return Err(bad(&format!("the {what} is empty")));
            }
            if word.starts_with('-') {
                return Err(bad(&format!("the {what} starts with `-`")));
            }
            // Both words can end up in a `ProxyCommand` or `Match exec` line, which a shell reads.
            if let Some(c) = word.chars().find(|&c| !c.is_alphanumeric() && !"._-+:%@/=".contains(c)) {
                return Err(bad(&format!("the {what} contains `{}`", c.escape_debug())));
            }
        }
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port: port.transpose()? })
    }

    /// The arguments that name this board to `ssh`.
    pub fn ssh_arguments(&self) -> Vec<String> {
        let port = self.port.into_iter().flat_map(|port| ["-p".to_owned(), port.to_string()]);
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        port.chain([user + &self.host]).collect()
    }
}

/// Whether `text` is an IPv6 address, with or without a `%zone`.
fn is_ipv6(text: &str) -> bool {
    text.split_once('%').map_or(text, |(address, _zone)| address).parse::<Ipv6Addr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_becomes_arguments_of_ssh() {
        for (board, arguments) in [
            ("nano01", "nano01"),
            ("me@nano01:2222", "-p 2222 me@nano01"),
            ("me@corp@nano01", "me@corp@nano01"),
            ("ssh://me@nano01:2222/", "-p 2222 me@nano01"),
            ("[::1]:2222", "-p 2222 ::1"),
            ("me@[::1]", "me@::1"),
            ("fe80::1%usb0", "fe80::1%usb0"),
        ] {
            assert_eq!(Address::parse(board).unwrap().ssh_arguments().join(" "), arguments);
        }
    }

    #[test]
    fn names_that_ssh_or_a_shell_would_misread_are_refused() {
        for (board, why) in [
            ("", "host is empty"),
            ("@nano", "user is empty"),
            ("-V", "host starts with `-`"),
            ("me@-V", "host starts with `-`"),
            ("ssh://-l@nano", "user starts with `-`"),
            ("[-V]:22", "host starts with `-`"),
            ("my nano", "contains ` `"),
            ("$USER@nano", "contains `$`"),
            ("nano:0", "a port is"),
            ("nano:/home", "a port is"),
            ("[::1", "not closed"),
        ] {
            let error = Address::parse(board).unwrap_err();
            assert!(error.message.contains(why), "{board}: {error}");
        }
    }
}

//! Finds known failures in a build or run log. `targets/failures.toml` lists them, and describes its fields.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    harmless: Vec<Pattern>,
    failure: Vec<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Failure {
    id: String,
    patterns: Vec<Pattern>,
    lines: Vec<String>,
    unless: Vec<Pattern>,
    needs: Vec<Pattern>,
    cleared_by: Vec<Pattern>,
    hides: Vec<String>,
    cause: String,
    fix: String,
    sources: Vec<String>,
    examples: Vec<String>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../targets/failures.toml")).expect("tests check the embedded table")
});

/// A known failure in a log.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The failure's stable name.
    pub id: String,
    /// The first line that shows it, from 1.
    pub line: usize,
    /// The text of the line `line`, without colour codes.
    pub text: String,
    /// Why it happens.
    pub cause: String,
    /// What to do.
    pub fix: String,
}

/// The known failures in `log`, each once, in order of appearance.
/// A failure is left out if another one in the log `hides` it, as a cause hides its consequence.
pub fn explain(log: &str) -> Vec<Finding> {
    let lines = Line::all(log);
    let candidates: Vec<&Failure> = TABLE
        .failure
        .iter()
        .filter(|failure| {
            failure.needs.is_empty() || lines.iter().any(|line| line.matches_any(&failure.needs))
        })
        .collect();
    let mut found: Vec<(&Failure, &Line)> = Vec::new();
    for line in &lines {
        found.retain(|(failure, _)| !line.matches_any(&failure.cleared_by));
        if let Some(failure) = candidates.iter().find(|failure| line.shows(failure))
            && !line.matches_any(&TABLE.harmless)
            && found.iter().all(|(other, _)| other.id != failure.id)
        {
            found.push((failure, line));
        }
    }
    found
        .iter()
        .filter(|(failure, _)| !found.iter().any(|(other, _)| other.hides.contains(&failure.id)))
        .map(|(failure, line)| Finding {
            id: failure.id.clone(),
            line: line.number,
            text: line.text.clone(),
            cause: failure.cause.clone(),
            fix: failure.fix.clone(),
        })
        .collect()
}

/// A lower-case search pattern, in which `*` matches any text and `#` matches digits and dots.
/// The outer list is the pattern split at each `*`, and each inner list is a part split at each `#`.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Pattern(Vec<Vec<String>>);

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        let literals = |part: &str| part.split('#').map(str::to_ascii_lowercase).collect();
        Self(text.split('*').map(literals).collect())
    }
}

impl Pattern {
    fn is_in(&self, line: &str) -> bool {
        self.0.iter().try_fold(line, |rest, literals| after(rest, literals)).is_some()
    }
}

/// Finds `literals` in `text`, with only digits and dots between them, and gives the text after that match.
fn after<'a>(text: &'a str, literals: &[String]) -> Option<&'a str> {
    let (first, others) = literals.split_first()?;
    // Nearly every line fails here, and `contains` is much faster than a search for the place.
    if !text.contains(first) {
        return None;
    }
    text.match_indices(first).find_map(|(start, _)| {
        others.iter().try_fold(&text[start + first.len()..], |rest, literal| {
            rest.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.')
                .strip_prefix(literal)
        })
    })
}

struct Line {
    number: usize,
    text: String,
    /// The text as patterns spell it: in lower case, with one kind of quote.
    folded: String,
}

impl Line {
    /// Splits `log` into lines. A carriage return splits too, since progress bars redraw themselves with one.
    fn all(log: &str) -> Vec<Self> {
        let parts =
            log.lines().zip(1..).flat_map(|(line, number)| line.split('\r').zip(std::iter::repeat(number)));
        parts
            .map(|(part, number)| {
                let text = plain(part);
                let folded = text
                    .to_ascii_lowercase()
                    .replace("\\\"", "'")
                    .replace(['"', '`', '‘', '’', '“', '”'], "'");
                Self { number, text, folded }
            })
            .collect()
    }

    fn matches_any(&self, patterns: &[Pattern]) -> bool {
        patterns.iter().any(|pattern| pattern.is_in(&self.folded))
    }

    /// Whether this line is evidence of `failure`.
    fn shows(&self, failure: &Failure) -> bool {
        let is_message = |message: &String| self.text.strip_suffix(message).is_some_and(is_prefix);
        (self.matches_any(&failure.patterns) || failure.lines.iter().any(is_message))
            && !self.matches_any(&failure.unless)
    }
}

/// Whether `text` is only what a logger or a quotation puts before a message: a tag, a timestamp or nothing.
fn is_prefix(text: &str) -> bool {
    let text = text.trim_end();
    ["]", "]:", "|", ">"].iter().any(|end| text.ends_with(end))
        || text.chars().all(|character| !character.is_alphabetic() || matches!(character, 'T' | 'Z'))
}

/// A line without escape sequences or other control characters, and with single spaces.
fn plain(line: &str) -> String {
    // Pagers, syslog and browsers each spell out the escape character in their own way.
    let line = ["^[[", "#033[", "␛[", "\u{fffd}["]
        .iter()
        .fold(line.to_owned(), |line, spelling| line.replace(spelling, "\x1b["));
    let mut text = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' => match characters.next() {
                Some('[' | '(') => drop(characters.find(char::is_ascii_alphabetic)),
                // A window title or a link, which ends at a bell or at `ESC \`.
                Some(']') => drop(characters.find(|end| matches!(end, '\x07' | '\\'))),
                _ => {}
            },
            _ if character.is_whitespace() => text.push(' '),
            _ if character.is_control() || character == '\u{feff}' => {}
            _ => text.push(character),
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(log: &str) -> Vec<String> {
        explain(log).into_iter().map(|finding| finding.id).collect()
    }

    #[test]
    fn every_row_is_whole() {
        let rows = |id: &String| TABLE.failure.iter().filter(|other| other.id == *id).count();
        for failure in &TABLE.failure {
            let id = &failure.id;
            assert_eq!(rows(id), 1, "{id}");
            assert!(!id.is_empty() && !failure.examples.is_empty(), "{id}");
            assert!(failure.cause.ends_with('.') && failure.fix.ends_with('.'), "{id}");
            assert!(failure.sources.iter().all(|source| source.starts_with("https://")), "{id}");
            assert!(failure.hides.iter().all(|hidden| rows(hidden) == 1), "{id}");
        }
    }

    /// Rows that hid one another in a ring would leave a log of known failures with no finding.
    #[test]
    fn hiding_has_no_cycle() {
        let mut left: Vec<&Failure> = TABLE.failure.iter().collect();
        while let Some(free) =
            left.iter().position(|row| left.iter().all(|other| !other.hides.contains(&row.id)))
        {
            left.remove(free);
        }
        assert_eq!(left.first().map(|row| &row.id), None);
    }

    #[test]
    fn every_example_gives_its_own_row_alone_however_it_is_pasted() {
        let wrappings = [
            ("", "\n"),
            ("\u{feff}", "\r\r\n"),
            ("\x1b]0;me@nano: ~\x07\x1b[1;31m", "\x1b(B\x1b[m\r\n"),
            ("^[[31m", "^[[0m\n"),
            ("Sep 22 06:04:00 nano run.sh[4535]: #033[31m", "#033[0m\n"),
            ("2025-03-01T10:00:00.123Z ", "\n"),
            ("[detector-1] [ERROR] [1703229401.485] [node]: ", "\n"),
            ("detector_1  | ", "\n"),
            ("#12 34.56 ", "\n"),
            ("> ", "  \n"),
            ("Downloading 50%\r", "\n"),
        ];
        for failure in &TABLE.failure {
            for example in &failure.examples {
                for (before, end) in wrappings {
                    let log: String = example.lines().flat_map(|line| [before, line, end]).collect();
                    assert_eq!(ids(&log), [failure.id.as_str()], "{log:?}");
                }
            }
        }
    }

    #[test]
    fn a_pasted_log_gives_each_failure_once() {
        let error = "\x1b[01;31m\x1b[Kerror:\x1b[m ‘\x1b[01mcudnnGetConvolutionForwardAlgorithm\x1b[m’ is\u{a0}unknown";
        let found = explain(&format!("make all\r\n{error}\r\n{error}\r\nKilled\r\n"));
        let places: Vec<_> = found.iter().map(|finding| (finding.id.as_str(), finding.line)).collect();
        assert_eq!(places, [("cudnn-7-api", 2), ("out-of-memory", 4)]);
        assert_eq!(found[0].text, "error: ‘cudnnGetConvolutionForwardAlgorithm’ is unknown");
    }
}

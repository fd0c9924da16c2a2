//! Finds known failures in a build or run log.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Failure {
    id: String,
    patterns: Vec<String>,
    /// Text that counts only as a whole line.
    #[serde(default)]
    lines: Vec<String>,
    cause: String,
    fix: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "only tests read the examples"))]
    examples: Vec<String>,
}

static FAILURES: LazyLock<Vec<Failure>> =
    LazyLock::new(|| crate::tables::rows(include_str!("../../../targets/failures.toml"), "failure"));

/// A known failure in a log.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The failure's stable name.
    pub id: String,
    /// The first line that shows it, from 1.
    pub line: usize,
    /// That line, without colour codes.
    pub text: String,
    /// Why it happens.
    pub cause: String,
    /// What to do.
    pub fix: String,
}

/// Each known failure in `log`, once, in order of appearance.
pub fn explain(log: &str) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (index, line) in log.lines().enumerate() {
        let text = plain(line);
        let folded = text.to_ascii_lowercase().replace(['"', '`', '‘', '’', '“', '”'], "'");
        let shows = |failure: &&Failure| {
            failure.lines.contains(&text) || failure.patterns.iter().any(|pattern| holds(&folded, pattern))
        };
        if let Some(Failure { id, cause, fix, .. }) = FAILURES.iter().find(shows)
            && findings.iter().all(|finding| finding.id != *id)
        {
            findings.push(Finding {
                id: id.clone(),
                line: index + 1,
                text,
                cause: cause.clone(),
                fix: fix.clone(),
            });
        }
    }
    findings
}

fn holds(line: &str, pattern: &str) -> bool {
    pattern
        .to_ascii_lowercase()
        .split('*')
        .try_fold(line, |rest, part| Some(rest.split_once(part)?.1))
        .is_some()
}

/// A line without escape sequences or other control characters, and with single spaces.
fn plain(line: &str) -> String {
    let mut text = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' => drop(characters.find(char::is_ascii_alphabetic)),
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

    #[test]
    fn every_example_finds_its_own_row() {
        for failure in FAILURES.iter() {
            assert_eq!(FAILURES.iter().filter(|other| other.id == failure.id).count(), 1);
            assert!(!failure.examples.is_empty(), "{}", failure.id);
            for example in &failure.examples {
                let found: Vec<String> = explain(example).into_iter().map(|finding| finding.id).collect();
                assert_eq!(found, [failure.id.as_str()], "{example}");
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

    #[test]
    fn a_clean_log_matches_nothing() {
        let log = "nvcc -arch=sm_53 -o /tmp/tmpxft_0001.o conv.cu\nlibcudnn.so.8 => /usr/lib/libcudnn.so.8\n\
                   warning: 'cudnnGetConvolutionForwardAlgorithm_v7' is deprecated\nGLIBC_2.17\n\
                   Killed 0 stale jobs\n[TRT] Total Host Persistent Memory: 1024\n&&&& PASSED";
        assert_eq!(explain(log).len(), 0);
    }
}

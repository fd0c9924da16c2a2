//! How a command ended, and assertions that show all it said when they fail.

use std::fmt;
use std::process::{Command, Output};

use serde_json::Value;

/// A finished command.
pub struct Outcome {
    /// Its exit status; `None` if a signal ended it.
    pub status: Option<i32>,
    /// Its data.
    pub stdout: String,
    /// Its progress and errors.
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: status.code(), stdout, stderr }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {:?}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

impl Outcome {
    /// Runs `command`. With `--nocapture`, a test reads as a transcript.
    pub fn of(command: &mut Command) -> Self {
        let outcome = Self::from(command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")));
        println!("$ {:?}\n{outcome}", command.get_args().collect::<Vec<_>>());
        outcome
    }

    /// It must have ended with `status`, and not by a panic.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self}");
        self.lacks("panicked")
    }

    /// It must have succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// It must have failed, and said each of `phrases`.
    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Self {
        self.exits(1).says(phrases)
    }

    /// Each of `phrases` must be in its output.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stdout.contains(phrase) || self.stderr.contains(phrase), "no {phrase:?} in {self}");
        }
        self
    }

    /// `phrase` must not be in its output.
    #[track_caller]
    pub fn lacks(self, phrase: &str) -> Self {
        assert!(!self.stdout.contains(phrase) && !self.stderr.contains(phrase), "{phrase:?} in {self}");
        self
    }

    /// Its stdout, which must be one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    /// Its stdout, which must be a JSON value on each line.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {self}"));
        self.stdout.lines().map(parse).collect()
    }

    /// The JSON lines of a command that must have succeeded.
    #[track_caller]
    pub fn answers(self) -> Vec<Value> {
        self.ok().lines()
    }

    /// It must have ended with `status`, and with `phrase` on stderr. Gives the JSON lines that came first.
    #[track_caller]
    pub fn refuses(self, status: i32, phrase: &str) -> Vec<Value> {
        assert!(self.stderr.contains(phrase), "no {phrase:?} on stderr in {self}");
        self.exits(status).lines()
    }

    /// The first board of a `jdeploy --json` document.
    #[track_caller]
    pub fn board(&self) -> Value {
        self.json()["boards"][0].clone()
    }

    /// The last line of its stdout, where a push puts the command to try.
    pub fn last_line(&self) -> &str {
        self.stdout.lines().last().unwrap_or_default()
    }

    /// The class that fills the picture of a `jrun segment --json` that must have succeeded.
    #[track_caller]
    pub fn class(self) -> u64 {
        let answer = self.ok().json();
        let whole = answer["classes"].as_array().into_iter().flatten().find(|class| class["share"] == 1.0);
        whole.and_then(|class| class["id"].as_u64()).unwrap_or_else(|| panic!("no one class in {answer}"))
    }
}

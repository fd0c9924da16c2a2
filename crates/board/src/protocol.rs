//! The messages between `jdeploy` and `jrun agent`, and between `jrun` and its own children.
//!
//! An order is one line of JSON on stdin. Replies are marked lines of JSON on stdout, so that
//! whatever NVIDIA's libraries print there does no harm.

use std::io::Write;
use std::time::Duration;

use release::manifest::{Candidate, Verdict};
use release::provenance::Provenance;
use release::succession::{Score, Terms};
use release::{Folders, Manifest};
use report::{Context, Error, Kind, Progress, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Libraries;
use release::service::Service;

/// The prefix of each line of stdout that holds an [`Event`].
const MARK: &str = "@jrun ";

/// The name prefix of the temporary folder that a runner is uploaded to, before it enters the store.
pub const STAGE: &str = ".jrun-stage.";

/// A request from the host to a board. Each variant's comment ends with the type of its reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Order {
    /// Load each library, waiting `timeout` seconds at most: [`Libraries`].
    Survey { folders: Folders, timeout: Option<f64> },
    /// Say which files of this release the board lacks: [`Wanted`].
    Offer(Box<Manifest>),
    /// Install the release in the tar that follows: [`Installed`].
    /// With `service`, also serve the model with those flags.
    /// `precedents` are the verdicts of an identical board, whose engines are in the tar.
    /// `terms` are the conditions for replacing the live release.
    Install {
        libraries: Box<Libraries>,
        timeout: Option<f64>,
        service: Option<Vec<String>>,
        precedents: Vec<Verdict>,
        terms: Terms,
        provenance: Box<Provenance>,
    },
    /// Check the tar that follows on every usable backend, and keep nothing: `Vec<targets::Check>`.
    SelfTest { libraries: Box<Libraries>, timeout: Option<f64> },
    /// Run the full self-test for at most `budget` seconds: `Vec<targets::Check>`.
    FullTest { folders: Folders, libraries: Box<Libraries>, timeout: Option<f64>, budget: f64 },
    /// Check every file of the store: [`Inventory`].
    Inventory,
    /// List the store: `Vec<Deployed>`.
    Status,
    /// Go back one release: [`Deployed`].
    Rollback { name: Option<String> },
    /// Make this release the live one: [`Deployed`].
    Switch { name: String, release: u64 },
    /// Delete a model: `()`.
    Remove { name: String },
    /// Start a model's service with `flags`, plus the previous flags that `keeps` selects: [`Deployed`].
    StartService {
        name: Option<String>,
        flags: Option<Vec<String>>,
        #[serde(default)]
        keeps: release::service::Keeps,
        timeout: Option<f64>,
    },
    /// Store this enrolment, which makes the board poll for published releases, and start its timer: [`Enrolled`].
    Enroll(String),
    /// Stop a model's service, and with `forget` delete its unit: [`Deployed`].
    StopService { name: Option<String>, forget: bool },
}

/// An order with the version of the program that gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope<T> {
    /// jdeploy's version, which the runner's must equal.
    pub version: String,
    /// The order.
    pub order: T,
}

/// The result of enrolling a board, so that it polls for published releases on a timer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enrolled {
    /// The board's name.
    pub board: String,
    /// The seconds between two polls of the publication.
    pub every: u64,
    /// Why no timer runs now, if none does.
    pub no_timer: Option<String>,
    /// If systemd would end the timer at logout, the command that prevents this.
    pub needs: Option<String>,
    /// A command that polls the publication once.
    pub command: String,
}

impl Enrolled {
    /// The result for people.
    pub fn text(&self) -> String {
        let Self { board, every, command, .. } = self;
        let mut text = match &self.no_timer {
            None => format!("enrolled as `{board}`; it looks about every {every} s"),
            Some(reason) => format!("enrolled as `{board}`, but no timer runs: {reason}"),
        };
        text.extend(self.needs.iter().map(|needs| {
            format!(
                "\n  warning: the timer runs only during a login until you run this on the board: {needs}"
            )
        }));
        format!("{text}\n  for one look, run this on the board:\n{command}")
    }
}

/// The result of an installation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installed {
    /// The model's name.
    pub name: String,
    /// The live release's number.
    pub release: u64,
    /// Whether the release was live already.
    pub unchanged: bool,
    /// The backend of each stage (each model of a pipeline, or the only model), and how its check went.
    pub verdicts: Vec<Verdict>,
    /// The stages' names, if the release is a pipeline.
    pub stages: Vec<String>,
    /// A command that runs the model on this board, ready to copy.
    pub command: String,
    /// The folder that Python imports `jrun` from.
    #[serde(default)]
    pub python: String,
    /// The model's service, if it has one that is not stopped.
    pub service: Option<Service>,
    /// The release's score, if it was validated.
    pub score: Option<Score>,
}

/// One stage's `verdict`, as the object that [`Installed::json`] shows.
fn verdict_json(verdict: &Verdict) -> serde_json::Value {
    let Verdict { backend, precision, built, prepare_s, checks, passed_over, compared, .. } = verdict;
    let batches: Vec<usize> = verdict.networks().iter().map(|batch| batch.size).collect();
    serde_json::json!({
        "backend": backend, "precision": precision, "built": built, "prepare_s": prepare_s, "checks": checks,
        "passed_over": passed_over, "compared": compared, "batches": batches,
    })
}

/// Describes how a stage runs, such as "cudnn fp16, in batches of up to 16".
fn backend_and_precision(verdict: &Verdict) -> String {
    let batches = verdict.batches.last().map(|batch| format!(", in batches of up to {}", batch.size));
    format!("{} {}{}", verdict.backend, verdict.precision, batches.unwrap_or_default())
}

/// How a stage's check went, in a few words.
fn check_summary(verdict: &Verdict) -> String {
    match &verdict.checks[..] {
        [] => "unchecked: its answers were not compared with the host's".into(),
        [only] => format!("checked against the host: {}", only.summary()),
        all => format!("checked against the host in {}", report::count(all.len(), "case")),
    }
}

/// A phrase that lists each backend's time for the network. `None` unless at least two were timed.
fn backend_times(verdict: &Verdict) -> Option<String> {
    let time = |candidate: &Candidate| {
        Some(format!("{} {} {:.2} ms", candidate.backend, candidate.precision?, candidate.network_ms?))
    };
    let times: Vec<String> = verdict.compared.iter().filter_map(time).collect();
    (times.len() > 1).then(|| format!("the network takes: {}", times.join(", ")))
}

impl Installed {
    /// The result as JSON. For a pipeline, the top-level verdict is its first stage's, and `stages` has them all.
    pub fn json(&self) -> serde_json::Value {
        let mut json =
            serde_json::json!({"model": self.name, "release": self.release, "unchanged": self.unchanged});
        let rest = serde_json::json!({"command": self.command, "python": self.python, "service": self.service, "score": self.score});
        for (key, value) in
            [verdict_json(&self.verdicts[0]), rest].iter().filter_map(|part| part.as_object()).flatten()
        {
            json[key] = value.clone();
        }
        for (name, verdict) in self.stages.iter().zip(&self.verdicts) {
            json["stages"][name] = verdict_json(verdict);
        }
        json
    }

    /// For a single model: the text after "is live", which names the backend, and the lines that describe its check.
    fn model_lines(verdict: &Verdict) -> (String, Vec<String>) {
        let times = backend_times(verdict).map(|times| format!(" ({times})"));
        let place = format!(", on {}{}", backend_and_precision(verdict), times.unwrap_or_default());
        if report::shows_details() && !verdict.checks.is_empty() {
            let each =
                verdict.checks.iter().map(|agreement| format!("checked against the host: {agreement}"));
            return (place, each.collect());
        }
        (place, vec![check_summary(verdict)])
    }

    /// For a pipeline: the text after "is live", and the lines below it.
    /// When details are shown, each stage has its own line. Otherwise the first text names all stages.
    fn pipeline_lines(&self) -> (String, Vec<String>) {
        let mut places = Vec::new();
        let mut details = Vec::new();
        for (name, verdict) in self.stages.iter().zip(&self.verdicts) {
            let place = format!("`{name}` on {}", backend_and_precision(verdict));
            let cases = report::count(verdict.checks.len(), "case");
            details.push(format!("{place}, checked against the host in {cases}"));
            details.extend(backend_times(verdict).map(|times| format!("  {times}")));
            places.push(place);
        }
        if report::shows_details() {
            return (String::new(), details);
        }
        (format!(", with each stage checked against the host: {}", places.join("; ")), Vec::new())
    }

    /// The result for people: what is live, where it runs, and how it was checked.
    pub fn text(&self) -> String {
        let (place, checks) =
            if self.stages.is_empty() { Self::model_lines(&self.verdicts[0]) } else { self.pipeline_lines() };
        let state = if self.unchanged { "is unchanged and live" } else { "is live" };
        let mut text = format!("`{}` release {} {state}{place}", self.name, self.release);
        text.extend(checks.iter().map(|line| format!("\n  {line}")));
        text.extend(self.score.iter().map(|score| format!("; its {score}")));
        text.extend(self.service.iter().map(|service| format!("\n  {}", service.text())));
        text
    }

    /// [`Self::text`], and then how to use the model. A model with a service is in use already.
    pub fn text_with_usage(&self) -> String {
        if self.service.is_some() && !report::shows_details() {
            return self.text();
        }
        format!(
            "{}\n  for `import jrun` in Python: export PYTHONPATH={}\n  try it on the board:\n{}",
            self.text(),
            report::shell_word(&self.python),
            self.command
        )
    }
}

/// What a process is doing, which sets how long it may go without an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Starting the CUDA driver, which takes a few seconds if it works.
    StartingDriver,
    /// Loading another library. Reading cuDNN from an SD card for the first time takes tens of seconds.
    LoadingLibrary,
    /// Reading, tuning, loading or checking a model.
    Preparing,
    /// Building a TensorRT engine.
    Building,
    /// Work that may include several TensorRT builds, in a process that does not report when they start.
    Unknown,
}

impl Phase {
    /// How long one step of this phase may take, unless `--timeout` sets another limit.
    pub fn default_timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::StartingDriver => 20,
            Self::LoadingLibrary => 120,
            Self::Preparing => 15 * 60,
            Self::Building => 2 * 3600,
            Self::Unknown => 3 * 3600,
        })
    }
}

/// A message from a working process to its parent. The parent ignores events that it does not know.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The steps from here on are of this kind.
    Phase(Phase),
    /// A new step begins.
    Step(String),
    /// The running step has come this far.
    Update(String),
    /// Something that the user should know.
    Note(String),
    /// Something that only `--verbose` shows.
    Detail(String),
    /// A cached engine or plan is stale, and is being rebuilt.
    Remaking(String),
    /// One of our kernels gave wrong results, and is not used.
    WrongKernel(String),
    /// The process is alive.
    Heartbeat,
    /// The answer, or why there is none. Nothing follows.
    Done(Result<serde_json::Value>),
}

impl Event {
    /// The final event, which carries `result`.
    pub fn done(result: Result<impl Serialize>) -> Self {
        Self::Done(
            result.and_then(|answer| {
                serde_json::to_value(answer).context(Kind::Failed, "cannot send the answer")
            }),
        )
    }

    /// Writes the event to stdout; `false` if nobody listens any more.
    pub fn send(&self) -> bool {
        let line = format!("\n{MARK}{}\n", serde_json::to_string(self).expect("an event is plain data"));
        let mut stdout = std::io::stdout().lock();
        stdout.write_all(line.as_bytes()).and_then(|()| stdout.flush()).is_ok()
    }

    /// The event on a line of output, if it holds one.
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix(MARK.as_bytes())?).ok()
    }

    /// Shows the event to the user.
    pub fn show(&self, progress: &Progress) {
        match self {
            Self::Step(text) => progress.step(text),
            Self::Update(text) => progress.update(text),
            Self::Note(text) | Self::Remaking(text) | Self::WrongKernel(text) => progress.note(text),
            Self::Detail(text) => progress.detail(text),
            Self::Phase(Phase::Building) => progress.note_once(
                "a TensorRT build can take minutes; with `--backend auto`, `--tensorrt-wait SECONDS` bounds the wait",
            ),
            Self::Phase(_) | Self::Heartbeat | Self::Done(_) => {}
        }
    }
}

/// Reads the answer of an [`Event::Done`].
pub fn answer<T: DeserializeOwned>(done: Result<serde_json::Value>) -> Result<T> {
    serde_json::from_value(done?).map_err(|cause| {
        Error::new(Kind::Failed, format!("the runner's answer is not what this version expects: {cause}"))
            .hint("use a jdeploy and a jrun of the same version")
    })
}

//! Prepares a model on one backend after another, until one gives the expected answers.

use std::path::Path;
use std::time::Instant;

use backend::check::{Agreement, Tolerance, check};
use backend::{Backend, Cpu, Kind, Precision};
use graph::{Graph, Tensor};
use release::choice::{self, Choice, PassedOver};
use release::manifest::{Verdict, check_files};
use release::protocol::Event;
use release::store::{Release, Store};
use release::{Limit, Request};
use report::{Context, Result, bytes, error};
use runtime::{Artefact, Network, Setup, Status, Tuning};
use serde::{Deserialize, Serialize};
use vision::{Picture, Recipe};

use super::child::{self, Launcher};
use crate::subject::{Origin, Reading, Subject};

/// One backend to prepare and check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// Whether the model's path is a release's folder.
    pub deployed: bool,
    pub reading: Reading,
    pub backend: Kind,
    pub precision: Precision,
    pub device: usize,
    pub memory_limit: Option<Limit>,
    pub tuning: Tuning,
    pub check: bool,
}

impl Job {
    /// The usual job, for a release or a file.
    pub fn usual(deployed: bool, memory_limit: Option<Limit>) -> Self {
        let (reading, tuning) = Default::default();
        Self {
            deployed,
            reading,
            backend: Kind::Cpu,
            precision: Precision::Fp32,
            device: 0,
            memory_limit,
            tuning,
            check: true,
        }
    }

    /// Opens `subject` in this process. Only with `build` is a missing engine or plan made.
    pub fn open(
        &self,
        subject: &Subject,
        hash: &str,
        store: &Store,
        build: bool,
        say: &dyn Fn(Event),
    ) -> Result<(Box<dyn Backend>, Artefact)> {
        let memory_limit = match (self.memory_limit, &subject.network, self.backend) {
            (None, ..) => None,
            (Some(limit), Network::Graph(graph), Kind::Cpu) => fits_the_cpu(graph, limit).map(|()| None)?,
            (Some(limit), ..) => Some(limit.of(nvidia::driver::Driver::get()?.device(self.device)?.memory)),
        };
        let status = |status: Status| {
            say(match status {
                Status::Step(text) => Event::Step(text.to_owned()),
                Status::Update(text) => Event::Update(text.to_owned()),
                Status::Note(text) => Event::Note(text.to_owned()),
            });
        };
        let (network, recipe, tuning) = (&subject.network, subject.recipe.as_ref(), self.tuning.clone());
        let Self { backend, precision, device, .. } = *self;
        runtime::open(&Setup {
            network,
            hash,
            recipe,
            backend,
            precision,
            device,
            memory_limit,
            tuning,
            cache: store.cache(),
            build,
            status: &status,
        })
    }
}

/// The CPU backend allocates for itself, so its limit is held against what the graph needs.
fn fits_the_cpu(graph: &Graph, limit: Limit) -> Result<()> {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let total = meminfo.lines().find_map(|line| report::parse_bytes(line.strip_prefix("MemTotal:")?));
    let (needed, limit) =
        (4 * (graph.parameters() + graph.peak_activations()) as u64, limit.of(total.unwrap_or(u64::MAX)));
    if needed <= limit {
        return Ok(());
    }
    Err(error!(
        OutOfMemory,
        "{} is needed for the weights and activations, but the limit leaves {} free",
        bytes(needed),
        bytes(limit)
    )
    .hint("raise `--memory-limit`, or use a smaller input"))
}

/// Tries each attempt of `choice` in a child, and gives the first that passes.
pub fn prove(
    launcher: &Launcher,
    model: &Path,
    mut job: Job,
    choice: Choice,
    request: &Request,
    say: &dyn Fn(Event),
) -> Result<Verdict> {
    let patience = |step: &str| if step.starts_with("building") { 2 * 3600 } else { 15 * 60 };
    let (mut passed_over, mut hung) = (choice.passed_over, None);
    for (index, &(backend, precision)) in choice.attempts.iter().enumerate() {
        if hung == Some(backend) {
            continue;
        }
        (job.backend, job.precision) = (backend, precision);
        say(Event::Step(format!("preparing {backend} {precision}")));
        let text = serde_json::to_string(&job).context(report::Kind::Input, "cannot pass the flags on")?;
        match launcher.run::<Verdict>(
            &["trial".as_ref(), "--".as_ref(), text.as_ref(), model.as_ref()],
            "reading the model",
            patience,
            say,
        ) {
            Ok(verdict) => return Ok(Verdict { passed_over, ..verdict }),
            Err(error) if error.kind == report::Kind::Usage => return Err(error),
            Err(error) => {
                if index + 1 < choice.attempts.len() {
                    say(Event::Note(format!("not {backend} {precision}: {error}")));
                }
                // Another precision would hang or be killed just the same, and as slowly.
                hung = (error.message.starts_with("timed out") || error.message.starts_with("killed"))
                    .then_some(backend);
                let in_half = format!("in {}, {error}", Precision::Fp16);
                let twin = passed_over.pop_if(|last| last.backend == backend && last.reason == in_half);
                let reason = if twin.is_some() { error.message } else { format!("in {precision}, {error}") };
                passed_over.push(PassedOver { backend, reason, fix: error.hint });
            }
        }
    }
    Err(choice::nothing_works(&passed_over, request, false))
}

/// The child's side.
pub fn work(job: &str, model: &Path) -> bool {
    child::die_with_parent();
    // The robot's own processes come first, for the processor and when memory runs out.
    let _ = rustix::process::nice(10);
    drop(std::fs::write("/proc/self/oom_score_adj", "1000"));
    let job = serde_json::from_str(job).context(report::Kind::Usage, "the job is damaged");
    let mut open = None;
    Event::done(job.and_then(|job| attempt(&job, model, &mut open))).send()
}

/// `open` keeps the backend until the answer is out, so that a crash on its way down changes nothing.
fn attempt(job: &Job, model: &Path, open: &mut Option<Box<dyn Backend>>) -> Result<Verdict> {
    let origin = if job.deployed {
        Origin::Release(Box::new(Release::open(model)?))
    } else {
        Origin::File(model.to_owned())
    };
    let subject = Subject::load(&origin, &job.reading)?;
    let (hash, start) = (subject.hash(), Instant::now());
    let (backend, artefact) =
        job.open(&subject, &hash, &Store::locate()?, true, &|event| _ = event.send())?;
    let (backend, prepare_s) = (open.insert(backend), start.elapsed().as_secs_f64());
    let checks = match subject.recipe.as_ref().filter(|_| job.check) {
        Some(recipe) => {
            Event::Step("checking its answers".into()).send();
            checks(job, &origin, &subject.network, recipe, backend.as_mut())?
        }
        None => Vec::new(),
    };
    let Artefact { file, fingerprint, built } = artefact;
    Ok(Verdict {
        backend: job.backend,
        precision: job.precision,
        artefact: file,
        fingerprint,
        built,
        prepare_s,
        checks,
        passed_over: Vec::new(),
    })
}

fn checks(
    job: &Job,
    origin: &Origin,
    network: &Network,
    recipe: &Recipe,
    backend: &mut dyn Backend,
) -> Result<Vec<Agreement>> {
    let mut agreements = Vec::new();
    for index in 0..origin.release().map_or(1, |release| release.manifest.checks) {
        let [picture, expected] = check_files(index);
        let file = |release: &Release, name: &str| release.check(name).map(|()| release.path(name));
        let picture = origin.release().map_or(Ok(Picture::built_in()), |release| {
            Picture::open(&file(release, &picture)?, false).map(|read| read.0)
        })?;
        let Network::Graph(graph) = network else {
            // Nothing to compare with, but it must at least run and give numbers.
            if backend.scores(recipe, &picture)?.data.iter().all(|score| score.is_finite()) {
                continue;
            }
            return Err(Recipe::not_finite());
        };
        let expected: Tensor = match origin.release() {
            Some(release) => graph::npy::read(&file(release, &expected)?)?,
            None if job.backend == Kind::Cpu => {
                graph::reference::run(graph, &[recipe.input.tensor(&picture)])?.swap_remove(0)
            }
            None => Cpu::new(graph)?.scores(recipe, &picture)?,
        };
        agreements.push(check(
            backend,
            recipe,
            &picture,
            &expected,
            Tolerance::new(job.precision, graph.is_quantised()),
        )?);
    }
    Ok(agreements)
}

//! Opens a model, and loads an engine for each stage.
//! A stage's verdict records which engine has passed the check.
//! If there is no verdict, a child process prepares and checks an engine first.

pub mod child;
pub mod engines;
mod hashes;
pub mod model;
pub mod order;
pub mod selection;
pub mod survey;
pub mod trial;
mod verdicts;

use std::time::{Duration, Instant};

use board::choice;
use board::protocol::Event;
use cuda::{Runtime, Tuning};
use engine::{Backend, Precision};
use pipeline::{Pipeline, Stage};
use release::Request;
use release::manifest::{RUNNER, Verdict};
use release::store::Store;
use report::{Kind, Result, ensure};
use serde::{Deserialize, Serialize};
use vision::Settings;

use crate::watch;
use child::Launcher;
use engines::Engines;
use model::{Origin, ReadModel, ReadOptions};
use order::TrialOrder;
use selection::BackendSelection;
use verdicts::VerdictFiles;

/// How to open a model. Each field is a flag of every command that runs one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct OpenOptions {
    #[cfg_attr(feature = "cli", command(flatten))]
    pub request: Request,
    /// The GPU's number
    #[cfg_attr(feature = "cli", arg(long, default_value = "0", value_name = "N"))]
    pub device: usize,
    /// Give up on any one step after so many seconds
    #[cfg_attr(feature = "cli", arg(long, value_name = "SECONDS", value_parser = report::parse_seconds))]
    pub timeout: Option<Duration>,
    #[cfg_attr(feature = "cli", command(flatten))]
    pub card: Settings,
    #[cfg_attr(feature = "cli", command(flatten))]
    pub tuning: Tuning,
    /// The name of the task that the command is for, which states it for a model that shows none.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub wanted: Option<String>,
    /// Whether the model is only timed, so that settings which nothing decides may be guessed.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(default)]
    pub is_only_timed: bool,
    /// The shapes of the tensors that will be given in place of pictures.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub shapes: Option<Vec<Vec<usize>>>,
}

impl OpenOptions {
    fn reading(&self) -> ReadOptions {
        ReadOptions {
            flags: self.card.clone(),
            shapes: self.shapes.clone(),
            wanted: self.wanted.clone(),
            ..ReadOptions::default()
        }
    }
}

/// A model or a pipeline that is ready to answer.
pub struct Opened {
    pub name: String,
    pub release: Option<u64>,
    pub pipeline: Pipeline,
    /// Each stage's verdict.
    pub verdicts: Vec<Verdict>,
    /// The time that opening spent on preparing and checking.
    pub proving: Duration,
}

/// Loads the model at `origin`. An engine or plan answers only once it has passed the check.
pub fn open(store: &Store, origin: &Origin, options: &OpenOptions, say: &dyn Fn(Event)) -> Result<Opened> {
    let reading = ReadOptions { defers_weights: true, ..options.reading() };
    let mut model = ReadModel::read_with(origin, &reading, !options.is_only_timed)?;
    model.remember_hashes_in(&store.cache());
    model.notes.iter().for_each(|note| say(Event::Note(note.text.clone())));
    let mut runtime = Runtime::default();
    let mut stages = Vec::new();
    let mut verdicts = Vec::new();
    let mut proving = Duration::ZERO;
    for stage in 0..model.networks.len() {
        let verdict_files = VerdictFiles::new(store, origin, &model, stage, options);
        let opening = Opening { store, origin, model: &model, stage, options, verdicts: verdict_files, say };
        let (loaded, verdict) = opening
            .open(&mut runtime, &mut proving)
            .map_err(|error| model.interface.in_stage(stage, error))?;
        stages.push(loaded);
        verdicts.push(verdict);
    }
    let ReadModel { name, interface, .. } = model;
    let release = origin.release().map(|release| release.number);
    Ok(Opened { name, release, pipeline: Pipeline::new(interface, stages), verdicts, proving })
}

/// The opening of one stage.
struct Opening<'a> {
    store: &'a Store,
    origin: &'a Origin,
    model: &'a ReadModel,
    stage: usize,
    options: &'a OpenOptions,
    verdicts: VerdictFiles<'a>,
    say: &'a dyn Fn(Event),
}

impl Opening<'_> {
    /// Loads the stage, and gives its verdict too. The time that it spends on preparing and checking goes to `proving`.
    fn open(&self, runtime: &mut Runtime, proving: &mut Duration) -> Result<(Stage, Verdict)> {
        let known = self.verdicts.known();
        if let Some(verdict) = &known {
            let on_gpu = verdict.backend != Backend::Cpu;
            match self.load(verdict, runtime) {
                Err(stale) if stale.kind == Kind::Stale || stale.kind == Kind::Unavailable && on_gpu => {
                    (self.say)(Event::Note(format!(
                        "preparing `{}` again: {stale}",
                        self.model.interface.stages[self.stage].name
                    )));
                }
                other => return other.map(|stage| (stage, verdict.clone())),
            }
        }
        let start = Instant::now();
        let (verdict, order) = self.prove(known.as_ref())?;
        *proving += start.elapsed();
        let mut loaded = self.load(&verdict, runtime);
        // The release's runner has just checked this plan. If it is stale here, this program has other kernels.
        if verdict.backend == Backend::Cudnn && loaded.as_ref().is_err_and(|error| error.kind == Kind::Stale)
        {
            let start = Instant::now();
            self.prove_own_plans(&verdict, &order)?;
            *proving += start.elapsed();
            loaded = self.load(&verdict, runtime);
        }
        loaded.map(|stage| (stage, verdict))
    }

    /// The trial order for this stage, with the user's options.
    fn order(&self, backend: Backend, precision: Precision) -> TrialOrder {
        let named = &self.options.request;
        let deployed = self.origin.release().is_some() && self.options.card.output.is_none();
        let reading = ReadOptions { shown: self.model.shown.clone(), ..self.options.reading() };
        TrialOrder {
            deployed,
            stage: self.stage,
            batches: self.model.interface.stages[self.stage].batch_sizes(),
            // A release is checked as it was pushed.
            reading: if deployed { ReadOptions::default() } else { reading },
            backend,
            precision,
            device: self.options.device,
            memory_limit: self.verdicts.request.memory_limit,
            tuning: self.options.tuning.clone(),
            // Skip the check if the user names a file, a backend and a precision, and so wants that exact result.
            check: deployed || named.backend.is_none() || named.precision.is_none(),
            without_cudnn: false,
            timed: false,
        }
    }

    /// Has a child prepare and check the model, and gives its verdict and the order that it had.
    /// The user has been told why an `earlier` verdict no longer holds.
    fn prove(&self, earlier: Option<&Verdict>) -> Result<(Verdict, TrialOrder)> {
        let release = self.origin.release();
        let request = &self.verdicts.request;
        if let Some(release) = release {
            release.check(RUNNER)?;
        }
        let folders = release.map(|release| release.manifest.folders.clone()).unwrap_or_default();
        let launcher =
            Launcher::new(self.origin.runner()?, folders, self.store.clone(), self.options.timeout);
        let system = survey::system()?;
        let libraries = survey::all(&launcher, self.options.device);
        let choice =
            choice::choose(&system, &libraries, request, self.model.networks[self.stage].graph().is_none())?;
        let (backend, precision) = choice.attempts[0];
        let order = TrialOrder { without_cudnn: choice.without_cudnn, ..self.order(backend, precision) };
        if backend == Backend::Cpu {
            ensure!(
                release.is_none() || earlier.is_none_or(|earlier| earlier.backend == Backend::Cpu),
                Unavailable,
                "`{}` was deployed on a GPU that is gone; `--backend cpu` runs it without one",
                self.model.name
            );
            if request.backend.is_none() && self.stage == 0 {
                (self.say)(Event::Note("running on the CPU, since this machine has no NVIDIA GPU".into()));
            }
            return Ok((self.verdicts.record_cpu_verdict(), order));
        }
        let say = |event| match event {
            Event::Remaking(_) if earlier.is_some() => {}
            other => (self.say)(other),
        };
        let path = self.origin.path(order.deployed);
        let verdict = BackendSelection {
            launcher: &launcher,
            model: &path,
            order: order.clone(),
            choice,
            request,
            say: &say,
        }
        .run()?;
        verdict.write(&self.verdicts.path()).map(|()| (verdict, order))
    }

    /// Tunes and checks plans for this program's kernels, and leaves `verdict` and its plans as they are.
    /// That happens in this process, since a program that uses the library has no runner of its own.
    fn prove_own_plans(&self, verdict: &Verdict, order: &TrialOrder) -> Result<()> {
        let batches = verdict.batches.iter().map(|batch| batch.size).collect();
        let order =
            TrialOrder { backend: verdict.backend, precision: verdict.precision, batches, ..order.clone() };
        (self.say)(Event::Note(
            "the release's plan is for other kernels, so this program tunes its own".into(),
        ));
        let own_verdict =
            trial::attempt(&order, &self.origin.path(order.deployed), self.store, &mut None, self.say)?;
        own_verdict.write(&self.verdicts.of_own_plans(verdict, &own_verdict.networks()))
    }

    /// Loads the engines that `verdict` names. The error is `Stale` if they are not those that were checked.
    fn load(&self, verdict: &Verdict, runtime: &mut Runtime) -> Result<Stage> {
        let say = |event: Event| match event {
            Event::Step(step) | Event::Update(step) => watch::set(Some(&step)),
            other => (self.say)(other),
        };
        let order = self.order(verdict.backend, verdict.precision);
        let mut engines = Engines {
            order: &order,
            model: self.model,
            store: self.store,
            runtime,
            overflowing_samples: &[],
            say: &say,
        };
        let checked = verdict.networks();
        let (stage, loaded) = watch::during("loading the model", || engines.load(&checked))?;
        let is_checked =
            loaded.iter().zip(&checked).all(|(loaded, checked)| loaded.fingerprint == checked.fingerprint);
        ensure!(
            is_checked || Verdict::read(&self.verdicts.of_own_plans(verdict, &loaded)).is_some(),
            Stale,
            "its engine or plan is not the one that was checked"
        );
        Ok(stage)
    }
}

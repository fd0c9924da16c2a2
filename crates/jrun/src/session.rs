//! A model that is loaded and answers.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use backend::{Backend, Kind, Precision};
use graph::{Port, Tensor};
use release::manifest::{CARD, RUNNER, Verdict};
use release::protocol::Event;
use release::store::Store;
use release::{Request, choice};
use report::{Result, ensure, error};
use runtime::Tuning;
use vision::{Mask, Picture, Ranked, Recipe, Task};

use crate::board::child::Launcher;
use crate::board::trial::{self, Job};
use crate::board::{self, survey};
use crate::subject::{Origin, Reading, Subject};
use crate::watch;

/// How to open a model.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub reading: Reading,
    pub request: Request,
    pub device: usize,
    pub tuning: Tuning,
    pub timeout: Option<Duration>,
}

/// A loaded model. It stays on the thread that opened it.
pub struct Session {
    name: String,
    release: Option<u64>,
    recipe: Option<Recipe>,
    ports: [Vec<Port>; 2],
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) verdict: Verdict,
    /// The time that opening spent on preparing and checking.
    pub(crate) proving: Duration,
}

impl Session {
    /// Loads the live release of the model `name`, on the backend that its push proved.
    ///
    /// After a JetPack upgrade this first rebuilds and checks the engine, which can take minutes,
    /// and says so on stderr.
    pub fn deployed(name: &str) -> Result<Self> {
        let (store, progress) = (Store::locate()?, report::Progress::new(name));
        let origin = Origin::Release(Box::new(store.current(name)?));
        Self::open(&store, &origin, &Options::default(), &|event| event.show(&progress))
    }

    /// Loads a model. Its engine or plan answers only once it has been proved, by a child process.
    pub(crate) fn open(
        store: &Store,
        origin: &Origin,
        options: &Options,
        say: &dyn Fn(Event),
    ) -> Result<Self> {
        let subject = Subject::load(origin, &options.reading)?;
        subject.notes.iter().for_each(|note| say(Event::Note(note.clone())));
        let mut opening = Opening::new(store, origin, &subject, options, say);
        let (mut known, mut reason) = (opening.known(), None);
        if let Some(verdict) = known.clone() {
            match opening.load(&verdict) {
                Err(stale)
                    if stale.kind == report::Kind::Stale
                        || stale.kind == report::Kind::Unavailable && verdict.backend != Kind::Cpu =>
                {
                    say(Event::Note(format!("preparing `{}` again: {stale}", subject.name)));
                    reason = Some(stale.message);
                }
                other => return other,
            }
        }
        let start = Instant::now();
        let verdict = opening.prove(known.take(), reason)?;
        let proving = start.elapsed();
        Ok(Self { proving, ..opening.load(&verdict)? })
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of its release, if it is a deployed one.
    pub fn release(&self) -> Option<u64> {
        self.release
    }

    /// The backend that it runs on.
    pub fn backend(&self) -> Kind {
        self.verdict.backend
    }

    /// The precision that it runs in.
    pub fn precision(&self) -> Precision {
        self.verdict.precision
    }

    /// Its inputs and its outputs.
    pub(crate) fn ports(&self) -> &[Vec<Port>; 2] {
        &self.ports
    }

    /// Its preprocessing, labels and colours.
    pub fn recipe(&self) -> Result<&Recipe> {
        self.recipe.as_ref().ok_or_else(|| error!(Unsupported, "`{}` was opened for raw tensors", self.name))
    }

    /// Fails unless the model is one for `task`.
    pub(crate) fn expect(&self, task: Task) -> Result<()> {
        match self.recipe()?.output.task() {
            own if own == task => Ok(()),
            own => Err(error!(Input, "`{}` is not a model to {} with", self.name, task.command())
                .hint(format!("use `jrun {}`", own.command()))),
        }
    }

    /// Fills `mask` with the class of each pixel. Reusing one mask saves an allocation a frame.
    pub fn segment(&mut self, picture: &Picture, mask: &mut Mask) -> Result<()> {
        self.expect(Task::Segment)?;
        let recipe = self.recipe.as_ref().expect("it has a task");
        watch::during("running the network", || self.backend.segment(recipe, picture, mask))
    }

    /// The `count` likeliest classes, best first.
    pub fn classify(&mut self, picture: &Picture, count: usize) -> Result<Vec<Ranked>> {
        self.expect(Task::Classify)?;
        let recipe = self.recipe.as_ref().expect("it has a task");
        let scores = watch::during("running the network", || self.backend.scores(recipe, picture))?;
        vision::top(recipe, &scores.data, count)
    }

    /// The network's raw outputs, in the source model's order, shapes and layouts.
    pub fn infer(&mut self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        watch::during("running the network", || self.backend.infer(inputs))
    }
}

struct Opening<'a> {
    store: &'a Store,
    origin: &'a Origin,
    subject: &'a Subject,
    options: &'a Options,
    say: &'a dyn Fn(Event),
    /// The flags, over what the release was pushed with.
    request: Request,
    /// The release's own verdict, if the flags leave it standing.
    own: Option<PathBuf>,
    hash: Option<String>,
}

impl<'a> Opening<'a> {
    fn new(
        store: &'a Store,
        origin: &'a Origin,
        subject: &'a Subject,
        options: &'a Options,
        say: &'a dyn Fn(Event),
    ) -> Self {
        let (flags, release) = (&options.request, origin.release());
        let pushed = release.map(|release| release.manifest.request.clone()).unwrap_or_default();
        let verdict = release.and_then(|release| Verdict::read(&release.verdict_path()));
        let agrees = |verdict: &Verdict| {
            flags.backend.is_none_or(|backend| backend == verdict.backend)
                && flags.precision.is_none_or(|precision| precision == verdict.precision)
        };
        let same_engine = options.device == 0
            && options.tuning.convolutions == Default::default()
            && options.tuning.plan_for_sm.is_none()
            && options.reading.flags.output.is_none()
            && flags.memory_limit.is_none_or(|limit| Some(limit) == pushed.memory_limit);
        let stands = same_engine && verdict.as_ref().map_or(*flags == Request::default(), agrees);
        let mut request = Request {
            backend: flags.backend.or(pushed.backend),
            precision: flags.precision.or(pushed.precision.filter(|_| flags.backend != Some(Kind::Cpu))),
            memory_limit: flags.memory_limit.or(pushed.memory_limit),
        };
        if release.is_none() && subject.recipe.is_none() {
            // With no picture to check on, nothing would notice what fp16 costs.
            request.precision = request.precision.or(Some(Precision::Fp32));
        }
        let own = release.filter(|_| stands).map(|release| release.verdict_path());
        Self { store, origin, subject, options, say, request, own, hash: None }
    }

    fn hash(&mut self) -> String {
        self.hash.get_or_insert_with(|| self.subject.hash()).clone()
    }

    fn verdict_path(&mut self) -> PathBuf {
        self.own.clone().unwrap_or_else(|| {
            let Options { device, tuning, .. } = self.options;
            let input = self.subject.recipe.as_ref().map(|recipe| &recipe.input);
            let key = vision::sha256(format!("{:?} {device} {tuning:?} {input:?}", self.request).as_bytes());
            self.store.cache().join(format!("{:.24}-{key:.8}.verdict", self.hash()))
        })
    }

    fn known(&mut self) -> Option<Verdict> {
        let no_gpu_needed = self.own.is_none()
            && self.request.backend == Some(Kind::Cpu)
            && self.request.precision != Some(Precision::Fp16);
        if no_gpu_needed { Some(on_the_cpu()) } else { Verdict::read(&self.verdict_path()) }
    }

    fn job(&self, backend: Kind, precision: Precision) -> Job {
        let (reading, named) = (&self.options.reading, &self.options.request);
        let deployed = self.origin.release().is_some() && reading.flags.output.is_none();
        Job {
            deployed,
            // A release is checked as it was pushed.
            reading: if deployed { Reading::default() } else { reading.clone() },
            backend,
            precision,
            device: self.options.device,
            memory_limit: self.request.memory_limit,
            tuning: self.options.tuning.clone(),
            // Whoever names a file, a backend and a precision wants to see just what that gives.
            check: deployed || named.backend.is_none() || named.precision.is_none(),
        }
    }

    /// `said` is the reason for doing so, which the user has been told already.
    fn prove(&mut self, earlier: Option<Verdict>, said: Option<String>) -> Result<Verdict> {
        let release = self.origin.release();
        let program = release.map_or_else(std::env::current_exe, |release| Ok(release.path(RUNNER)))?;
        let folders = release.map(|release| release.manifest.folders.clone()).unwrap_or_default();
        let launcher =
            Launcher { program, folders, store: self.store.clone(), timeout: self.options.timeout };
        let (system, libraries) = (board::system()?, survey::all(&launcher, self.options.device));
        let foreign = self.subject.is_foreign();
        let choice = choice::choose(&system, &libraries, &self.request, foreign)?;
        if choice.attempts[0].0 == Kind::Cpu {
            let lost = earlier.is_some_and(|earlier| earlier.backend != Kind::Cpu) && release.is_some();
            ensure!(
                !lost,
                Unavailable,
                "`{}` was deployed on a GPU that is gone; `--backend cpu` runs it without one",
                self.subject.name
            );
            if self.request.backend.is_none() {
                (self.say)(Event::Note("running on the CPU, since this machine has no NVIDIA GPU".into()));
            }
            return Ok(on_the_cpu());
        }
        let job = self.job(Kind::Cpu, Precision::Fp32);
        let model: &Path = &match self.origin {
            Origin::Release(release) if job.deployed => release.folder.clone(),
            Origin::Release(release) => release.path(CARD),
            Origin::File(path) => path.clone(),
        };
        let say = |event| match (&event, &said) {
            (Event::Note(note), Some(said)) if note.ends_with(said) => {}
            _ => (self.say)(event),
        };
        let verdict = trial::prove(&launcher, model, job, choice, &self.request, &say)?;
        verdict.write(&self.verdict_path()).map(|()| verdict)
    }

    fn load(&mut self, verdict: &Verdict) -> Result<Session> {
        let hash = if verdict.backend == Kind::Cpu { String::new() } else { self.hash() };
        let say = |event: Event| match event {
            Event::Step(step) | Event::Update(step) => watch::set(Some(&step)),
            other => (self.say)(other),
        };
        let job = self.job(verdict.backend, verdict.precision);
        let (backend, artefact) =
            watch::during("loading the model", || job.open(self.subject, &hash, self.store, false, &say))?;
        ensure!(
            artefact.fingerprint == verdict.fingerprint,
            Stale,
            "its engine or plan is not the one that was checked"
        );
        let Subject { name, network, recipe, .. } = self.subject;
        Ok(Session {
            name: name.clone(),
            release: self.origin.release().map(|release| release.number),
            recipe: recipe.clone(),
            ports: [network.inputs().to_vec(), network.outputs().to_vec()],
            backend,
            verdict: verdict.clone(),
            proving: Duration::ZERO,
        })
    }
}

fn on_the_cpu() -> Verdict {
    let (artefact, fingerprint, checks, passed_over) = Default::default();
    Verdict {
        backend: Kind::Cpu,
        precision: Precision::Fp32,
        artefact,
        fingerprint,
        built: false,
        prepare_s: 0.0,
        checks,
        passed_over,
    }
}

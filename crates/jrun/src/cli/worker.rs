//! A loaded model on a thread of its own, which answers all who ask in the order that they came.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use release::store::{Release, Store};
use report::{Error, Kind, Result, error, note};
use serde_json::json;
use tasks::parameters::Parameters;
use tasks::{Interface, Prediction, Sample};
use vision::Picture;
use vision::card::Size;

use crate::cli::stamp::Stamp;
use crate::open::model::Origin;
use crate::open::{self, OpenOptions};
use crate::{Session, locked};

/// A GPU context that has faulted fails for good, and only a new process gets another.
const MOST_FAILURES: usize = 3;

/// Work for the session. It keeps the count of answers in a row for which the backend failed.
type Job = Box<dyn FnOnce(&mut Session, &mut usize) + Send>;

/// How far a worker has come with its jobs.
#[derive(Default)]
pub struct JobCounts {
    pub queued: AtomicU64,
    pub finished: AtomicU64,
    /// The pixels of the pictures that wait or are being answered. A large one takes longer.
    pub pixels: AtomicUsize,
    /// Whether a watchdog finds that the present job takes far too long.
    pub is_late: AtomicBool,
}

/// The way to one session. The session ends when the last of those who hold this lets go.
pub struct Worker {
    pub stamp: Stamp,
    pub release: Option<u64>,
    pub interface: Interface,
    pub preprocesses_on_the_cpu: bool,
    pub counts: Arc<JobCounts>,
    jobs: Sender<Job>,
    thread: std::thread::JoinHandle<()>,
}

impl Worker {
    /// Runs `open` on a new thread, and waits for it.
    pub fn start(open: impl FnOnce() -> Result<Session> + Send + 'static) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let (ready, opened) = mpsc::channel();
        let counts = Arc::new(JobCounts::default());
        let own_counts = counts.clone();
        let thread = std::thread::Builder::new().name("model".into()).spawn(move || {
            let mut session = match open() {
                Ok(session) => session,
                Err(error) => return drop(ready.send(Err(error))),
            };
            let stamp = Stamp::of(&session).with(json!({"release": session.release()}));
            let (interface, on_cpu) =
                (session.pipeline.interface(), session.pipeline.preprocesses_on_the_cpu());
            drop(ready.send(Ok((stamp, session.release(), interface.clone(), on_cpu))));
            let mut failures = 0;
            for job in queue {
                job(&mut session, &mut failures);
                own_counts.finished.fetch_add(1, Relaxed);
                if failures == MOST_FAILURES {
                    break;
                }
            }
        })?;
        let (stamp, release, interface, preprocesses_on_the_cpu) = opened.recv().map_err(|_| stopped())??;
        Ok(Self { stamp, release, interface, preprocesses_on_the_cpu, counts, jobs, thread })
    }

    /// A worker for `release`.
    pub fn load(store: &Store, release: &Release, options: &OpenOptions) -> Result<Self> {
        let (store, origin, options) =
            (store.clone(), Origin::Release(Box::new(release.clone())), options.clone());
        Self::start(move || {
            let progress = report::Progress::new("");
            open::open(&store, &origin, &options, &|event| event.show(&progress))
        })
    }

    /// Answers once, which shows that it can and makes the next answer quick.
    pub fn warm_up(&self) -> Result<()> {
        self.ask(self.interface.example(Picture::built_in), Parameters::default()).map(drop)
    }

    fn queue(&self, job: Job) -> Result<()> {
        self.jobs.send(job).map_err(|_| stopped())?;
        self.counts.queued.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Waits its turn, and does `job`.
    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        let job = move |session: &mut Session, failures: &mut usize| {
            let result = job(session);
            let failed = result.as_ref().is_err_and(|error| error.kind == Kind::Failed);
            *failures = if failed { *failures + 1 } else { 0 };
            drop(reply.send(result));
        };
        self.queue(Box::new(job))?;
        let result = answer.recv().map_err(|_| stopped())?;
        self.counts.is_late.store(false, Relaxed);
        result
    }

    /// The same for a `job` on a picture of `size`.
    pub fn run_on<T: Send + 'static>(
        &self,
        size: Size,
        job: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pixels = size.width * size.height;
        self.counts.pixels.fetch_add(pixels, Relaxed);
        let result = self.run(job);
        self.counts.pixels.fetch_sub(pixels, Relaxed);
        result
    }

    /// Queues a `job` that only saves a later one time. If it fails, that one does the work, and says why.
    pub fn run_ahead(&self, job: impl FnOnce(&mut Session) -> Result<()> + Send + 'static) {
        drop(self.queue(Box::new(|session, _| drop(job(session)))));
    }

    /// Gives the input back with its answer.
    pub fn ask(&self, sample: Sample, parameters: Parameters) -> Result<(Sample, Prediction)> {
        let size = match &sample {
            Sample::Picture(picture) => picture.size(),
            Sample::Tensors(_) => Size { width: 0, height: 0 },
        };
        self.run_on(size, move |session| {
            session.answer(sample.input(), &parameters).map(|answer| (sample, answer))
        })
    }

    /// Fails once the session has given up.
    pub fn check(&self) -> Result<()> {
        if self.thread.is_finished() { Err(stopped()) } else { Ok(()) }
    }

    /// Ends the session, and waits until it has let go of the GPU.
    pub fn stop(self) {
        drop(self.jobs);
        drop(self.thread.join());
    }
}

fn stopped() -> Error {
    error!(Failed, "the model has stopped answering").hint("start it again; `jrun verify` checks the GPU")
}

/// Why the live release is not the one that answers.
#[derive(Clone)]
pub struct Refused {
    pub release: Option<u64>,
    pub reason: String,
}

/// The model that a process holds, which a later release may replace.
pub struct Held {
    worker: Mutex<Arc<Worker>>,
    pub refused: Mutex<Option<Refused>>,
}

impl Held {
    pub fn new(worker: Worker) -> Arc<Self> {
        Arc::new(Self { worker: Mutex::new(Arc::new(worker)), refused: Mutex::default() })
    }

    pub fn worker(&self) -> Arc<Worker> {
        locked(&self.worker).clone()
    }

    pub fn replace(&self, worker: Worker) {
        *locked(&self.refused) = None;
        *locked(&self.worker) = Arc::new(worker);
    }

    /// Calls `take_up` with each release that goes live after `loaded`, until `is_done`.
    pub fn follow(
        &self,
        store: &Store,
        mut loaded: Release,
        is_done: impl Fn() -> bool,
        take_up: impl Fn(&Release) -> Result<()>,
    ) {
        const POLL: Duration = Duration::from_millis(250);
        /// How long to leave a release that would not load. It may only have lacked memory.
        const RETRY: Duration = Duration::from_secs(60);
        let (name, mut tried) = (loaded.manifest.name.clone(), None::<(Result<Release>, Instant)>);
        while !is_done() {
            std::thread::sleep(POLL);
            let current = store.current(&name);
            if current.as_ref() == Ok(&loaded) {
                (tried, *locked(&self.refused)) = (None, None);
                continue;
            }
            if tried.as_ref().is_some_and(|(release, since)| *release == current && since.elapsed() < RETRY) {
                continue;
            }
            match current.clone().and_then(|release| take_up(&release).map(|()| release)) {
                Ok(release) => loaded = release,
                Err(error) => {
                    note(
                        error
                            .clone()
                            .within(format!("still serving `{name}` release {}", loaded.number))
                            .render(),
                    );
                    let release = current.as_ref().ok().map(|release| release.number);
                    *locked(&self.refused) = Some(Refused { release, reason: error.message });
                    tried = Some((current, Instant::now()));
                }
            }
        }
    }
}

//! A loaded model on its own thread, which answers questions in the order of their arrival.
//! Questions that are queued at the same time share a batch, but none is delayed to fill one.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use engine::Precision;
use graph::Tensor;
use media::stream::buffer::FrameBuffer;
use pipeline::{PipelineInterface, Request, StageCounts, Stream, View};
use release::store::{Release, Store};
use report::{Error, Kind, Result, error, locked};
use serde_json::json;
use tasks::parameters::Parameters;
use tasks::{Input, Moment, Prediction, Sample};
use vision::Picture;

use crate::Session;
use crate::cli::stamp::Stamp;
use crate::open::OpenOptions;
use crate::open::model::Origin;
use crate::session::running;

/// The worker stops after this many failures in a row. A faulted CUDA context stays so, until a new process starts.
const MOST_FAILURES: usize = 3;

/// Owns an input, wherever that lies.
pub trait InputOwner: Send + Sync + 'static {
    fn input(&self) -> Result<Input<'_>>;
}

impl InputOwner for Sample {
    fn input(&self) -> Result<Input<'_>> {
        Ok(Self::input(self))
    }
}

impl InputOwner for FrameBuffer {
    fn input(&self) -> Result<Input<'_>> {
        Ok(Input::Frame(self.frame()))
    }
}

/// What is asked about an input. The fields are those of a [`Request`].
pub struct Question {
    pub parameters: Parameters,
    pub view: View,
    /// The input's stream and its time there. A stream has at most one question in the queue.
    pub stream: Option<(Arc<Mutex<Stream>>, Moment)>,
    pub spare: Option<Prediction>,
}

impl Question {
    /// The question about an input that stands alone.
    pub fn new(parameters: Parameters, view: View) -> Self {
        Self { parameters, view, stream: None, spare: None }
    }
}

/// A queued question, with its input and the channel for its answer.
struct Queued {
    owner: Arc<dyn InputOwner>,
    question: Question,
    reply: Sender<Result<Prediction>>,
}

enum Job {
    Answer(Box<Queued>),
    /// Run the bare network.
    Infer(Vec<Tensor>, Sender<Result<Vec<Tensor>>>),
}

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

/// What other threads need to know of a session.
pub struct Loaded {
    pub stamp: Stamp,
    pub release: Option<u64>,
    pub interface: Arc<PipelineInterface>,
    /// The precision of its first stage.
    pub precision: Precision,
    pub stage_counts: Vec<Arc<StageCounts>>,
}

/// A handle to a session's thread. The session ends when this is dropped.
pub struct Worker {
    loaded: Loaded,
    pub counts: Arc<JobCounts>,
    jobs: Sender<Job>,
    thread: std::thread::JoinHandle<()>,
}

impl std::ops::Deref for Worker {
    type Target = Loaded;

    fn deref(&self) -> &Loaded {
        &self.loaded
    }
}

fn is_failure<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind == Kind::Failed)
}

/// Answers all that was `asked` in one run, and gives whether the backend failed.
fn answer(session: &mut Session, asked: Vec<Queued>) -> bool {
    let (mut asked, replies): (Vec<_>, Vec<_>) =
        asked.into_iter().map(|pending| ((pending.owner, pending.question), pending.reply)).unzip();
    let spares: Vec<_> = asked.iter_mut().map(|(_, question)| question.spare.take()).collect();
    let mut streams: Vec<_> = asked
        .iter()
        .map(|(_, question)| question.stream.as_ref().map(|(stream, moment)| (locked(stream), *moment)))
        .collect();
    let mut requests = Vec::new();
    for (((owner, question), stream), spare) in asked.iter().zip(&mut streams).zip(spares) {
        let input = owner.input().expect("whoever asked has read the input");
        let stream = stream.as_mut().map(|(stream, moment)| (&mut **stream, *moment));
        requests.push(Request { stream, spare, ..Request::new(input, &question.parameters, question.view) });
    }
    let answers = running(|| session.pipeline.answer_all(requests));
    // Release the inputs before replying, since each caller unwraps its `Arc` as soon as it has the answer.
    drop(streams);
    drop(asked);
    let has_failed = answers.iter().any(is_failure);
    replies.into_iter().zip(answers).for_each(|(reply, answer)| drop(reply.send(answer)));
    has_failed
}

/// Does the jobs in `queue` until that closes, or until the backend has failed too often in a row.
fn work(session: &mut Session, queue: &Receiver<Job>, counts: &JobCounts) {
    let mut failures = 0;
    let largest_batch = session.pipeline.largest_batch();
    while failures < MOST_FAILURES
        && let Ok(first) = queue.recv()
    {
        let jobs: Vec<Job> = [first].into_iter().chain(queue.try_iter().take(largest_batch - 1)).collect();
        let count = jobs.len();
        let mut has_failed = false;
        let mut asked = Vec::new();
        for job in jobs {
            match job {
                Job::Answer(pending) => asked.push(*pending),
                Job::Infer(tensors, reply) => {
                    let outputs = session.infer(tensors);
                    has_failed |= is_failure(&outputs);
                    drop(reply.send(outputs));
                }
            }
        }
        has_failed |= !asked.is_empty() && answer(session, asked);
        failures = if has_failed { failures + 1 } else { 0 };
        counts.finished.fetch_add(count as u64, Relaxed);
    }
}

impl Worker {
    /// Runs `open` on a new thread, and waits for it.
    pub fn start(open: impl FnOnce() -> Result<Session> + Send + 'static) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (ready, opened) = mpsc::channel();
        let counts = Arc::new(JobCounts::default());
        let thread_counts = counts.clone();
        let thread = std::thread::Builder::new().name("model".into()).spawn(move || {
            let mut session = match open() {
                Ok(session) => session,
                Err(error) => return drop(ready.send(Err(error))),
            };
            drop(ready.send(Ok(Loaded {
                stamp: Stamp::of(&session).with(json!({"release": session.release()})),
                release: session.release(),
                interface: session.pipeline.interface().clone(),
                precision: session.verdicts[0].precision,
                stage_counts: session.pipeline.counts(),
            })));
            work(&mut session, &queue, &thread_counts);
        })?;
        Ok(Self { loaded: opened.recv().map_err(|_| stopped())??, counts, jobs, thread })
    }

    /// A worker for `release`.
    pub fn load(store: &Store, release: &Release, options: &OpenOptions) -> Result<Self> {
        let store = store.clone();
        let origin = Origin::Release(Box::new(release.clone()));
        let options = options.clone();
        Self::start(move || {
            let progress = report::Progress::new("");
            Session::open(&store, &origin, &options, &|event| event.show(&progress))
        })
    }

    /// Answers once, which shows that it can and makes the next answer quick.
    pub fn warm_up(&self) -> Result<()> {
        let question = Question::new(Parameters::default(), self.interface.default_view());
        self.ask(self.interface.example(Picture::built_in), question).map(drop)
    }

    /// Queues the job that `make` gives for a reply, and waits for that reply.
    fn wait_for<T>(&self, make: impl FnOnce(Sender<Result<T>>) -> Job) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.jobs.send(make(reply)).map_err(|_| stopped())?;
        self.counts.queued.fetch_add(1, Relaxed);
        let result = answer.recv().map_err(|_| stopped())?;
        self.counts.is_late.store(false, Relaxed);
        result
    }

    /// Waits its turn, and gives `owner` back with the answer for its input.
    pub fn ask<T: InputOwner>(&self, owner: T, question: Question) -> Result<(T, Prediction)> {
        let size = owner.input()?.size();
        let pixels = size.width * size.height;
        let owner = Arc::new(owner);
        self.counts.pixels.fetch_add(pixels, Relaxed);
        let answer =
            self.wait_for(|reply| Job::Answer(Box::new(Queued { owner: owner.clone(), question, reply })));
        self.counts.pixels.fetch_sub(pixels, Relaxed);
        answer.map(|answer| (Arc::into_inner(owner).expect("the worker lets go before it replies"), answer))
    }

    /// Waits its turn, and gives the bare network's outputs.
    pub fn infer(&self, tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.wait_for(|reply| Job::Infer(tensors, reply))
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

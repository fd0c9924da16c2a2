//! A loaded model on a thread of its own, and its replacement by the next release.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use release::store::{Release, Store};
use report::{Error, Kind, Result, error, note};
use serde_json::json;
use vision::{Picture, Recipe};

use super::App;
use crate::answer::{Answer, Stamp};
use crate::session::Options;
use crate::subject::Origin;
use crate::{Session, interrupt, locked};

const POLL: Duration = Duration::from_millis(250);
/// How long to leave a release that would not load. It may only have lacked memory.
const RETRY: Duration = Duration::from_secs(60);
/// A GPU context that has faulted fails for good, and only a new process gets another.
const MOST_FAILURES: usize = 3;

type Job = (Picture, usize, Sender<Result<(Picture, Answer)>>);

/// The way to one session. The session ends when the last of those who hold this lets go.
pub struct Worker {
    pub model: Arc<(Stamp, Recipe)>,
    jobs: Sender<Job>,
    thread: std::thread::JoinHandle<()>,
}

impl Worker {
    /// Runs `open` on a new thread, and waits for it.
    pub fn start(open: impl FnOnce() -> Result<Session> + Send + 'static) -> Result<Self> {
        let ((jobs, queue), (ready, opened)) = (mpsc::channel::<Job>(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            let described = |session: Session| Ok((session.recipe()?.clone(), session));
            let (recipe, mut session) = match open().and_then(described) {
                Ok(opened) => opened,
                Err(error) => return drop(ready.send(Err(error))),
            };
            drop(ready.send(Ok((Stamp::of(&session).with(json!({"release": session.release()})), recipe))));
            let mut failures = 0;
            for (picture, top, reply) in queue {
                let answer = Answer::of(&mut session, &picture, top);
                failures = if answer.as_ref().is_err_and(|error| error.kind == Kind::Failed) {
                    failures + 1
                } else {
                    0
                };
                drop(reply.send(answer.map(|answer| (picture, answer))));
                if failures == MOST_FAILURES {
                    break;
                }
            }
        });
        Ok(Self { model: Arc::new(opened.recv().map_err(|_| stopped())??), jobs, thread })
    }

    /// Waits its turn, and gives the picture back with its answer.
    pub fn ask(&self, picture: Picture, top: usize) -> Result<(Picture, Answer)> {
        let (reply, answer) = mpsc::channel();
        self.jobs.send((picture, top, reply)).map_err(|_| stopped())?;
        answer.recv().map_err(|_| stopped())?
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
    error!(Failed, "the model has stopped answering")
        .hint("start the server again; `jrun verify` checks the GPU")
}

/// Keeps `app` on the live release of the model that `loaded` is one of.
pub fn follow(app: &App, store: &Store, mut loaded: Release, options: &Options) {
    let (name, mut refused) = (loaded.manifest.name.clone(), None::<(Result<Release>, Instant)>);
    while !interrupt::asked() {
        std::thread::sleep(POLL);
        let current = store.current(&name);
        if current.as_ref() == Ok(&loaded) {
            (refused, *locked(&app.release_error)) = (None, None);
            continue;
        }
        if refused.as_ref().is_some_and(|(release, since)| *release == current && since.elapsed() < RETRY) {
            continue;
        }
        match current.clone().and_then(|release| Ok((load(store, &release, options)?, release))) {
            Ok((worker, release)) => {
                *locked(&app.release_error) = None;
                *locked(&app.worker) = Arc::new(worker);
                app.metrics.count_reload(true);
                note(format!("now serving `{name}` release {}", release.number));
                loaded = release;
            }
            Err(error) => {
                app.metrics.count_reload(false);
                note(
                    error
                        .clone()
                        .within(format!("still serving `{name}` release {}", loaded.number))
                        .render(),
                );
                (refused, *locked(&app.release_error)) =
                    (Some((current, Instant::now())), Some(error.message));
            }
        }
    }
}

/// A worker for `release` that has answered once.
fn load(store: &Store, release: &Release, options: &Options) -> Result<Worker> {
    let (store, origin, options) =
        (store.clone(), Origin::Release(Box::new(release.clone())), options.clone());
    let worker = Worker::start(move || {
        let progress = report::Progress::new("");
        Session::open(&store, &origin, &options, &|event| event.show(&progress))
    })?;
    worker.ask(Picture::built_in(), 1).map(|_| worker)
}

//! The model that a long-lived process holds, and how it follows pushes and rollbacks.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use release::store::{Release, Store};
use report::locked;
use report::{Result, note};

use crate::cli::answered::Latest;
use crate::cli::worker::Worker;

/// A release that went live but could not be loaded, so that an earlier release still answers.
#[derive(Clone)]
pub struct Refused {
    pub release: Option<u64>,
    pub reason: String,
}

/// The loaded model that answers now. A later release may replace it.
pub struct LiveModel {
    worker: Mutex<Arc<Worker>>,
    pub refused: Mutex<Option<Refused>>,
    /// The name and the latest frame of each source, if the process is a server.
    cameras: OnceLock<Vec<(String, Latest)>>,
}

impl LiveModel {
    pub fn new(worker: Worker) -> Arc<Self> {
        Arc::new(Self {
            worker: Mutex::new(Arc::new(worker)),
            refused: Mutex::default(),
            cameras: OnceLock::new(),
        })
    }

    pub fn worker(&self) -> Arc<Worker> {
        locked(&self.worker).clone()
    }

    /// Lets clients of the local socket read a server's sources, each given by its name and its latest frame.
    pub fn share_cameras(&self, cameras: Vec<(String, Latest)>) {
        self.cameras.get_or_init(|| cameras);
    }

    /// The name and the latest frame of each of the server's sources. It is empty outside a server.
    pub fn cameras(&self) -> &[(String, Latest)] {
        self.cameras.get().map_or(&[], Vec::as_slice)
    }

    /// Makes `worker` the one that answers, and forgets any refused release.
    pub fn replace(&self, worker: Worker) {
        *locked(&self.refused) = None;
        *locked(&self.worker) = Arc::new(worker);
    }

    /// Polls the store until `is_done`, and calls `switch_to` for each release that goes live in place of `loaded`.
    pub fn follow(
        &self,
        store: &Store,
        mut loaded: Release,
        is_done: impl Fn() -> bool,
        switch_to: impl Fn(&Release) -> Result<()>,
    ) {
        const POLL: Duration = Duration::from_millis(250);
        /// How long to wait before retrying a release that would not load. It may only have lacked memory.
        const RETRY: Duration = Duration::from_secs(60);
        let name = loaded.manifest.name.clone();
        let mut last_failure = None::<(Result<Release>, Instant)>;
        while !is_done() {
            std::thread::sleep(POLL);
            let current = store.current(&name);
            if current.as_ref() == Ok(&loaded) {
                last_failure = None;
                *locked(&self.refused) = None;
                continue;
            }
            if last_failure
                .as_ref()
                .is_some_and(|(release, since)| *release == current && since.elapsed() < RETRY)
            {
                continue;
            }
            match current.clone().and_then(|release| switch_to(&release).map(|()| release)) {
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
                    last_failure = Some((current, Instant::now()));
                }
            }
        }
    }
}

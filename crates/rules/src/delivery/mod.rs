//! Keeps events on disk and sends them on, in threads of its own, so that no receiver slows a camera.

mod archive;
mod disk;
mod outbox;
mod watcher;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use report::{Error, Result, count, error, locked, note};
use serde_json::Value;

use crate::Rules;
use archive::Archive;
use outbox::Outbox;
pub use outbox::OutputHealth;
use watcher::Job;
pub use watcher::{Observation, Watcher};

/// How many jobs may wait for the writer thread. When the queue is full, a source waits, and so loses no event.
const BACKLOG: usize = 64;

/// Stores the events, snapshots, clips and counts of all sources, and sends the events to the outputs.
pub struct Delivery {
    rules: Rules,
    /// The folder that holds the counts and the unsent events.
    folder: PathBuf,
    /// The folder that holds the snapshots and clips.
    media_folder: PathBuf,
    jobs: SyncSender<Job>,
    writer: JoinHandle<()>,
    outboxes: Vec<Arc<Outbox>>,
    /// The last failure to write a file.
    failure: Arc<Mutex<Option<Error>>>,
}

impl Delivery {
    /// Starts the writer thread, and a sender thread for each output.
    /// Events that an earlier run has left in `folder` are sent first. The folder is made only once it is needed.
    pub fn start(rules: Rules, folder: &Path) -> Result<Self> {
        let outboxes = rules
            .outputs
            .iter()
            .map(|output| Outbox::start(output, &folder.join("outbox")))
            .collect::<Result<Vec<_>>>()?;
        let media_folder =
            std::path::absolute(rules.media_folder.clone().unwrap_or_else(|| folder.join("media")))?;
        let archive = Archive::open(&media_folder, rules.media_quota);
        let failure = Arc::new(Mutex::new(None));
        let (jobs, queue) = sync_channel(BACKLOG);
        let writer_outboxes = outboxes.clone();
        let writer_failure = failure.clone();
        let writer =
            std::thread::spawn(move || write_jobs(queue, archive, &writer_outboxes, &writer_failure));
        Ok(Self { rules, folder: folder.to_owned(), media_folder, jobs, writer, outboxes, failure })
    }

    /// The contents of the rules file.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// A watcher for the source with this `number` and `name`, whose counts start from 0.
    pub fn watcher(&self, number: usize, name: &str) -> Watcher {
        Watcher::new(self.rules.of_source(number, name), name, self.jobs.clone(), &self.media_folder)
    }

    /// A watcher for the source at index `number` of `names`. Its counts are kept on disk, and continue across runs.
    pub fn persistent_watcher(&self, number: usize, names: &[String]) -> Result<Watcher> {
        // The file is named after the source, so that counts follow a camera when the sources are reordered.
        // Sources of the same name are told apart by their order.
        let namesakes = names[..number].iter().filter(|name| **name == names[number]).count();
        let key = report::sha256(format!("{namesakes} {}", names[number]).as_bytes());
        self.watcher(number, &names[number])
            .keeping_counts(self.folder.join(format!("counts/{}.json", &key[..16])))
    }

    /// The path of the snapshot or clip `name`; `None` if that is not the name of an event's file.
    pub fn media_path(&self, name: &str) -> Option<PathBuf> {
        archive::is_ours(name).then(|| self.media_folder.join(name))
    }

    /// How each output is doing.
    pub fn health(&self) -> Vec<OutputHealth> {
        self.outboxes.iter().map(|outbox| outbox.health()).collect()
    }

    /// The last failure to write a file, if there has been any.
    pub fn failure(&self) -> Option<Error> {
        locked(&self.failure).clone()
    }

    /// Writes all pending jobs. The watchers and their feeds must have been dropped.
    /// Then waits for the events to be delivered. It stops waiting after `time_limit` with no progress,
    /// or once `gives_up` returns true. Fails if an event was not delivered, or if a file could not be written.
    pub fn finish(self, time_limit: Duration, gives_up: impl Fn() -> bool) -> Result<()> {
        drop(self.jobs);
        self.writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let waiting = || self.outboxes.iter().map(|outbox| outbox.health().waiting).sum::<usize>();
        let mut fewest = waiting();
        let mut since = Instant::now();
        while fewest > 0 && since.elapsed() < time_limit && !gives_up() {
            std::thread::sleep(Duration::from_millis(10));
            if waiting() < fewest {
                fewest = waiting();
                since = Instant::now();
            }
        }
        for OutputHealth { output, waiting, dropped, error } in
            self.outboxes.iter().map(|outbox| outbox.health())
        {
            let cause = error.unwrap_or_else(|| "it does not answer".into());
            if waiting > 0 {
                return Err(error!(
                    Unavailable,
                    "`{output}` has not taken {}: {cause}",
                    count(waiting, "event")
                )
                .hint("they wait on disk, and the next run with this model and this output sends them"));
            } else if dropped > 0 {
                return Err(error!(
                    Failed,
                    "{} for `{output}` did not fit its `quota`",
                    count(dropped as usize, "event")
                ));
            }
        }
        locked(&self.failure).take().map_or(Ok(()), Err)
    }
}

/// The writer thread: writes snapshots, clips, events and counts to disk, in the order of `jobs`.
/// The latest error is stored in `failure`, and only the first is printed.
fn write_jobs(
    jobs: Receiver<Job>,
    mut archive: Archive,
    outboxes: &[Arc<Outbox>],
    failure: &Mutex<Option<Error>>,
) {
    let post = |events: &[Value]| {
        // Every outbox gets every event even after a failure, and the first error is the result.
        let each = outboxes.iter().flat_map(|outbox| events.iter().map(|event| outbox.add(event)));
        each.fold(Ok(()), Result::and)
    };
    for job in jobs {
        let done = match job {
            Job::Snapshot(path, jpeg) => archive.add(&path, &jpeg),
            Job::Clip(path, clip) => clip
                .file()
                .ok_or_else(|| {
                    error!(Failed, "the source gave no key frame for the clip `{}`", path.display())
                })
                .and_then(|bytes| archive.add(&path, &bytes)),
            Job::Events(events) => post(&events),
            Job::Counts(path, text) => disk::write(&path, text.as_bytes()),
        };
        if let Err(error) = done
            && locked(failure).replace(error.clone()).is_none()
        {
            note(error.render());
        }
    }
}

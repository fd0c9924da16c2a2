//! The queue of events that one output has not confirmed yet. Each is a file, and one thread sends them in order.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use media::secret::{masked, masked_with};
use media::stream::private::look_up;
use outputs::tls::roots;
use outputs::{Address, Mqtt, Receiver, Webhook};
use report::{Result, locked, note, unwritable};
use serde::Serialize;
use serde_json::Value;

use super::disk;
use crate::Output;

/// The first and the longest pause before a retry. The pause doubles after each failure.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(8)];
/// How often an idle connection is checked for a failure.
const IDLE: Duration = Duration::from_secs(1);

/// How one output is doing, as `/health` gives it.
#[derive(Clone, Debug, Serialize)]
pub struct OutputHealth {
    /// The output's scheme, host and port.
    pub output: String,
    /// The number of events that the output has not confirmed.
    pub waiting: usize,
    /// How many events were deleted to keep the queue within its quota, or could not be read back.
    pub dropped: u64,
    /// Why the output accepts no events just now.
    pub error: Option<String>,
}

/// One event that waits to be sent.
#[derive(Clone)]
struct Entry {
    /// The event's sequence number, which is its file's name too.
    number: u64,
    /// The bytes that the event counts for against the quota.
    size: u64,
    /// The event's JSON, if it could not be written to disk.
    unsaved: Option<String>,
}

/// The waiting events, the oldest first, and the figures for [`OutputHealth`].
#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    next_number: u64,
    /// The total size of `entries`, in bytes.
    used: u64,
    dropped: u64,
    error: Option<String>,
}

/// The events that wait for one output, and the folder in which they are stored.
pub struct Outbox {
    output: Output,
    folder: PathBuf,
    queue: Mutex<Queue>,
    /// Wakes the sender thread when an event is queued.
    added: Condvar,
    /// Keeps other processes out of the folder.
    _lock: File,
}

/// Locks the first of the numbered folders for `output` in `parent` that is not locked yet, and makes it if need be.
/// Gives the folder and its lock file, which must stay open.
fn claim(output: &Output, parent: &Path) -> Result<(PathBuf, File)> {
    // The folder is named after the URL without its secrets, so that waiting events survive a new password.
    let key = report::sha256(masked(&output.url).as_bytes());
    for number in 0.. {
        let folder = parent.join(format!("{}-{number}", &key[..16]));
        let lock = std::fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("lock")));
        let lock = lock.map_err(|cause| unwritable(&folder, cause))?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(std::fs::TryLockError::WouldBlock) => {}
            Err(std::fs::TryLockError::Error(cause)) => return Err(unwritable(&folder, cause)),
        }
    }
    unreachable!("there is no end to numbers")
}

/// The address and the bearer token of `output`, with each `{secret:NAME}` filled in.
/// Secrets are read at each call, so a changed one needs no restart.
fn reveal(output: &Output) -> Result<(Address, Option<String>)> {
    let mut address = Address::parse(&output.url, look_up)?;
    let named = |token: &String| token.strip_prefix("{secret:")?.strip_suffix('}').map(str::to_owned);
    let token = match output.token.as_ref().and_then(named) {
        Some(name) => Some(media::secret::check_name(&name).and_then(|()| look_up(&name))?),
        None => output.token.clone(),
    };
    address.secrets.extend(token.clone());
    Ok((address, token))
}

impl Outbox {
    /// Opens the outbox of `output` in `parent`, loads the events that an earlier run left, and starts the sender.
    /// Fails for a secret or a `ca_file` that is missing, but not for a receiver that is down.
    pub fn start(output: &Output, parent: &Path) -> Result<Arc<Self>> {
        reveal(output)?;
        output.ca_file.iter().try_for_each(|path| roots(Some(path)).map(drop))?;
        let (folder, lock) = claim(output, parent)?;
        let mut queue = Queue::default();
        for (name, size) in disk::list(&folder) {
            if let Some(number) = name.strip_suffix(".json").and_then(|number| number.parse::<u64>().ok()) {
                queue.entries.push_back(Entry { number, size, unsaved: None });
                queue.next_number = number + 1;
                queue.used += size;
            } else if name.starts_with(disk::UNFINISHED) {
                drop(std::fs::remove_file(folder.join(name)));
            }
        }
        let outbox = Arc::new(Self {
            output: output.clone(),
            folder,
            queue: Mutex::new(queue),
            added: Condvar::new(),
            _lock: lock,
        });
        let sender = outbox.clone();
        std::thread::spawn(move || sender.keep_sending());
        Ok(outbox)
    }

    /// The file of the event with this sequence `number`.
    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:016}.json"))
    }

    pub fn health(&self) -> OutputHealth {
        let queue = locked(&self.queue);
        OutputHealth {
            output: self.output.name.clone(),
            waiting: queue.entries.len(),
            dropped: queue.dropped,
            error: queue.error.clone(),
        }
    }

    /// Queues `event`, and drops the oldest events if the quota needs that.
    /// If `event` cannot be written to disk, this fails, but the event is still sent from memory.
    pub fn add(&self, event: &Value) -> Result<()> {
        let text = event.to_string();
        let number = locked(&self.queue).next_number;
        let saved = disk::write(&self.path(number), text.as_bytes());
        let size = disk::size_on_disk(text.len() as u64);
        let mut queue = locked(&self.queue);
        while queue.used + size > self.output.quota && self.remove_first(&mut queue) {
            queue.dropped += 1;
            if queue.dropped == 1 {
                note(format!(
                    "warning: the events for `{}` fill its `quota`, so the oldest give way",
                    self.output.name
                ));
            }
        }
        queue.entries.push_back(Entry { number, size, unsaved: saved.is_err().then_some(text) });
        queue.next_number += 1;
        queue.used += size;
        self.added.notify_all();
        saved
    }

    /// Removes the oldest event from `queue`, and deletes its file. Gives false if the queue was empty.
    fn remove_first(&self, queue: &mut Queue) -> bool {
        let Some(entry) = queue.entries.pop_front() else { return false };
        queue.used -= entry.size;
        drop(std::fs::remove_file(self.path(entry.number)));
        true
    }

    /// The sender thread: sends events for ever, and reconnects after each failure with a pause that doubles.
    fn keep_sending(&self) {
        let mut pause = PAUSES[0];
        loop {
            let mut secrets = Vec::new();
            let Err(error) = self.send_until_failure(&mut secrets, &mut pause);
            let cause = masked_with(&error.message, &secrets);
            if locked(&self.queue).error.replace(cause.clone()).is_none() {
                note(format!("warning: events wait for `{}`: {cause}", self.output.name));
            }
            std::thread::sleep(pause);
            pause = PAUSES[1].min(2 * pause);
        }
    }

    /// Connects to the output. Fills `secrets` with the texts that must be masked in any error message.
    fn connect(&self, secrets: &mut Vec<String>) -> Result<Box<dyn Receiver>> {
        let (address, token) = reveal(&self.output)?;
        secrets.clone_from(&address.secrets);
        let roots = if address.uses_tls { roots(self.output.ca_file.as_deref())? } else { Vec::new() };
        if !address.is_mqtt {
            return Ok(Box::new(Webhook::new(&address, token.as_deref(), &roots)));
        }
        let mqtt = Mqtt::connect(&address, &roots)?;
        self.recover();
        Ok(Box::new(mqtt))
    }

    /// Clears the output's error, and tells the user if there was one.
    fn recover(&self) {
        if locked(&self.queue).error.take().is_some() {
            note(format!("`{}` takes events again", self.output.name));
        }
    }

    /// Connects, and sends each event as it comes. It returns only with an error.
    /// `secrets` gets the texts to mask in that error. Each delivered event resets `pause`, the delay before a retry.
    fn send_until_failure(&self, secrets: &mut Vec<String>, pause: &mut Duration) -> Result<Infallible> {
        let mut receiver = self.connect(secrets)?;
        loop {
            let waited =
                self.added.wait_timeout_while(locked(&self.queue), IDLE, |queue| queue.entries.is_empty());
            let first = waited.unwrap_or_else(PoisonError::into_inner).0.entries.front().cloned();
            receiver.check()?;
            if let Some(entry) = first {
                self.send(&mut *receiver, entry)?;
                *pause = PAUSES[0];
            }
        }
    }

    /// Sends `entry`, and then deletes it.
    fn send(&self, receiver: &mut dyn Receiver, entry: Entry) -> Result<()> {
        let text = entry.unsaved.map_or_else(|| fs_err::read_to_string(self.path(entry.number)), Ok);
        // An event whose file was deleted for the quota, or is corrupt, is skipped so that it blocks no others.
        let event =
            text.ok().and_then(|text| serde_json::from_str::<Value>(&text).ok()).filter(Value::is_object);
        let is_lost = event.is_none();
        if let Some(mut event) = event {
            if self.output.image
                && let Some(path) = event["snapshot"].as_str()
                && let Ok(jpeg) = std::fs::read(path)
            {
                event["image"] = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg)).into();
            }
            receiver.send(&event.to_string())?;
            self.recover();
        }
        let mut queue = locked(&self.queue);
        if queue.entries.front().is_some_and(|first| first.number == entry.number) {
            self.remove_first(&mut queue);
            queue.dropped += u64::from(is_lost);
        }
        Ok(())
    }
}

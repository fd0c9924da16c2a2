//! The store's `pull` folder: the board's enrolment (where it pulls from, and which keys it trusts) and its state.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use release::enrolment::Enrolment;
use release::store::Store;
use report::{Error, Result, unwritable};
use serde::{Deserialize, Serialize};

use crate::cli::board::systemd::write_private;

const ENROLMENT: &str = "enrolment.toml";
const STATE: &str = "state.json";

/// What a board remembers from one poll to the next.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// The sequence number of the last publication that it has accepted.
    pub sequence: u64,
    /// For each model, the sequence number of its last publication or signed bundle.
    pub sequences: BTreeMap<String, u64>,
    /// The keys that a publication has put in the place of the enrolment's.
    pub trust: Option<Vec<String>>,
    /// The hash of the last index that was processed to its end, even if some deployments failed.
    pub settled: Option<String>,
    /// The error of each failed deployment, by the deployment's hash. These are not tried again.
    pub failed: BTreeMap<String, Error>,
    /// Why its last poll failed.
    pub failure: Option<String>,
    /// How many polls in a row have failed, up to a limit.
    pub setbacks: u32,
    /// How many ticks of the timer are still to be skipped, as backoff.
    pub pauses: u32,
}

/// The contents of the `pull` folder, and the lock on it.
pub struct Record {
    pub enrolment: Enrolment,
    pub state: State,
    folder: PathBuf,
    saved: State,
    _lock: File,
}

/// The store's `pull` folder.
fn folder(store: &Store) -> PathBuf {
    store.root().join("pull")
}

/// Makes the `pull` folder, and waits for its lock. The lock is held until the file is dropped.
fn lock(store: &Store) -> Result<File> {
    let folder = folder(store);
    let lock = std::fs::create_dir_all(folder.join("files")).and_then(|()| File::create(folder.join("lock")));
    lock.and_then(|file| file.lock().map(|()| file)).map_err(|cause| unwritable(&folder, cause))
}

impl Record {
    /// Waits for the lock, and reads the board's record; `None` if the board is not enrolled.
    pub fn open(store: &Store) -> Result<Option<Self>> {
        let folder = folder(store);
        if !folder.join(ENROLMENT).exists() {
            return Ok(None);
        }
        let lock = lock(store)?;
        let read = || -> Result<(Enrolment, State)> {
            let enrolment = Enrolment::parse(&fs_err::read_to_string(folder.join(ENROLMENT))?)?;
            Ok((
                enrolment,
                serde_json::from_slice(&fs_err::read(folder.join(STATE))?).map_err(std::io::Error::from)?,
            ))
        };
        // A damaged record is an error, since a fresh one would accept an old publication or a retired key again.
        let (enrolment, state) = read().map_err(|error| {
            error.within(format!("`{}` is damaged", folder.display())).hint("enrol the board again")
        })?;
        Ok(Some(Self { enrolment, saved: state.clone(), state, folder, _lock: lock }))
    }

    /// Enrols the board. The sequence numbers, which guard against a replay, stay unless its name or its URL changes.
    pub fn create(store: &Store, enrolment: &Enrolment) -> Result<()> {
        let earlier = Self::open(store).ok().flatten();
        let is_same =
            |record: &Self| record.enrolment.name == enrolment.name && record.enrolment.url == enrolment.url;
        let State { sequence, sequences, .. } =
            earlier.filter(is_same).map(|record| record.state).unwrap_or_default();
        let _lock = lock(store)?;
        let state = serde_json::json!(State { sequence, sequences, ..State::default() });
        write_private(&folder(store).join(STATE), &state.to_string())?;
        write_private(&folder(store).join(ENROLMENT), &enrolment.text())
    }

    /// The keys whose signatures count.
    pub fn trusted(&self) -> &[String] {
        self.state.trust.as_ref().unwrap_or(&self.enrolment.trust)
    }

    /// The folder for what has been fetched.
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// Writes the state, if it has changed. Most polls change nothing, and so spare the SD card.
    pub fn save(&mut self) -> Result<()> {
        if self.state != self.saved {
            write_private(&self.folder.join(STATE), &serde_json::json!(self.state).to_string())?;
            self.saved = self.state.clone();
        }
        Ok(())
    }
}

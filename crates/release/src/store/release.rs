//! One release's folder: its files, its seal and its verdicts.
//!
//! The *seal* holds the manifest's hash and the rollback history.
//! A *verdict* records the backend on which one stage passed its check on this board.
//! A file is *whole* if it is not damaged.

use std::path::{Path, PathBuf};

use report::{Error, Kind, Result, error};
use serde::{Deserialize, Serialize};

use super::checksum;
use super::files::{Hashes, is_executable, write_whole};
use crate::manifest::{MANIFEST, Manifest, RUNNER, StageFiles, Verdict};
use crate::provenance::Provenance;

const PROVENANCE: &str = "provenance.json";
pub(super) const SEAL: &str = "seal.json";
/// Holds the number of the release that was live before this one. Rollbacks follow it where a seal is lost.
pub(super) const PREVIOUS: &str = "previous.json";

const REPAIR_HINT: &str = "push the model again, or go back with `jdeploy rollback`";

/// One release of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    /// Its folder.
    pub folder: PathBuf,
    /// Its number; 0 until it goes live.
    pub number: u64,
    /// What it holds.
    pub manifest: Manifest,
}

/// The record that is written when a release goes live. It guards the manifest, and holds the rollback history.
#[derive(Serialize, Deserialize)]
pub(super) struct Seal {
    /// The SHA-256 of its manifest.
    pub manifest: String,
    /// The releases that rollbacks go back through from here, in that order.
    pub history: Vec<u64>,
}

impl Seal {
    /// The seal in a release's folder, if there is a whole one.
    pub fn read(folder: &Path) -> Option<Self> {
        checksum::decode(&std::fs::read(folder.join(SEAL)).ok()?, None)
    }

    /// Writes the seal of the release in `folder`, and its [`PREVIOUS`], which is 0 if `history` is empty.
    pub fn write(folder: &Path, history: Vec<u64>) -> Result<()> {
        write_whole(&folder.join(PREVIOUS), history.first().unwrap_or(&0).to_string().as_bytes())?;
        let manifest = report::sha256(&fs_err::read(folder.join(MANIFEST))?);
        write_whole(&folder.join(SEAL), &checksum::encode(&Self { manifest, history }))
    }
}

/// The number in a release's [`PREVIOUS`].
pub(super) fn previous(folder: &Path) -> Option<u64> {
    std::fs::read_to_string(folder.join(PREVIOUS)).ok()?.trim().parse().ok()
}

/// The error for a damaged `file` in the release `number` of the model `name`.
fn damaged(file: &str, name: &str, number: u64) -> Error {
    error!(Failed, "`{file}` of `{name}` release {number} is damaged").hint(REPAIR_HINT)
}

impl Release {
    /// Reads the release in `folder`. It is `Unsupported` if a later version wrote it.
    pub fn open(folder: &Path) -> Result<Self> {
        let number = folder.file_name().and_then(|name| name.to_str()?.parse().ok()).unwrap_or(0);
        let name = folder.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let damaged = || damaged(MANIFEST, &name, number);
        let bytes = match fs_err::read(folder.join(MANIFEST)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => return Err(cause.into()),
            other => other.map_err(|_| damaged())?,
        };
        // Whether the manifest has the hash in the seal; `None` if there is no whole seal.
        let sealed = Seal::read(folder).map(|seal| seal.manifest == report::sha256(&bytes));
        match (Manifest::parse(&bytes), sealed) {
            (Ok(manifest), None | Some(true)) => Ok(Self { folder: folder.to_owned(), number, manifest }),
            // The manifest is intact and still cannot be read, so a later version wrote it.
            (Err(later), Some(true)) => Err(Error { kind: Kind::Unsupported, ..later }),
            (Err(later), None) if later.kind == Kind::Unsupported => Err(later),
            _ => Err(damaged()),
        }
    }

    /// One of its files.
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    /// Where the verdict of the stage with this number is kept.
    pub fn verdict_path(&self, stage: usize) -> PathBuf {
        self.path(&StageFiles(stage).verdict())
    }

    /// Each stage's verdict, if it has a whole one.
    pub fn verdicts(&self) -> Vec<Option<Verdict>> {
        (0..self.manifest.stages().len()).map(|stage| Verdict::read(&self.verdict_path(stage))).collect()
    }

    /// Where it came from, if the record of that is whole.
    pub fn provenance(&self) -> Option<Provenance> {
        checksum::decode(&std::fs::read(self.path(PROVENANCE)).ok()?, None)
    }

    /// Records the release's `provenance`. If there is a record already, only its note is updated.
    pub fn record(&self, provenance: &Provenance) -> Result<()> {
        let record = match self.provenance() {
            Some(_) if provenance.note.is_none() => return Ok(()),
            Some(first) => Provenance { note: provenance.note.clone(), ..first },
            None => provenance.clone(),
        };
        write_whole(&self.path(PROVENANCE), &checksum::encode(&record))
    }

    /// Whether `file` has the size and the hash that the manifest lists. The runner must also be executable.
    pub(super) fn is_whole(&self, file: &str, hashes: &mut Hashes) -> bool {
        let path = self.path(file);
        self.manifest.files.get(file).is_some_and(|content| hashes.holds(&path, content))
            && (file != RUNNER || is_executable(&path))
    }

    /// Fails if `file` does not match the manifest, as happens on a worn SD card.
    pub fn check(&self, file: &str) -> Result<()> {
        if self.is_whole(file, &mut Hashes::default()) {
            return Ok(());
        }
        Err(damaged(file, &self.manifest.name, self.number))
    }

    /// The files that are not what the manifest says.
    pub fn damaged_files(&self, hashes: &mut Hashes) -> Vec<String> {
        self.manifest.files.keys().filter(|file| !self.is_whole(file, hashes)).cloned().collect()
    }

    /// The damaged files among those that the board wrote itself: the verdicts, the seal and [`PREVIOUS`].
    /// The release can still answer without them.
    pub(super) fn damaged_records(&self) -> Vec<String> {
        let lost = self.verdicts().into_iter().enumerate().filter(|(_, verdict)| verdict.is_none());
        let mut files: Vec<String> = lost.map(|(stage, _)| StageFiles(stage).verdict()).collect();
        let seal = Seal::read(&self.folder);
        let previous = previous(&self.folder);
        let agrees =
            |previous| seal.as_ref().is_none_or(|seal| *seal.history.first().unwrap_or(&0) == previous);
        // A release that is not live yet has neither file, and one of version 0.1 has no seal.
        for (file, is_whole) in [(SEAL, seal.is_some()), (PREVIOUS, previous.is_some_and(agrees))] {
            files.extend((!is_whole && self.path(file).exists()).then(|| file.to_owned()));
        }
        files
    }
}

impl Verdict {
    /// The verdict at `path`, if there is a whole one. One with no checksum must end with the key `passed_over`.
    pub fn read(path: &Path) -> Option<Self> {
        checksum::decode(&std::fs::read(path).ok()?, Some("passed_over"))
    }

    /// Stores the verdict at `path`.
    pub fn write(&self, path: &Path) -> Result<()> {
        write_whole(path, &checksum::encode(self))
    }
}

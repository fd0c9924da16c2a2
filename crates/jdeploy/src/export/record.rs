//! Remembers the proofs that an export has passed, so that a second push need not run them again.

use std::path::{Path, PathBuf};

use report::{Note, Result, sha256, sha256_of_file};
use serde_json::json;
use vision::Settings;

use super::file_hashes;

/// The file that holds what one proof said. Its name is a hash of all that the proof depends on.
pub struct Record(PathBuf);

impl Record {
    /// The record of this program's proof of `export`, with these `settings`, against the folders `answers`.
    pub fn of(export: &Path, answers: &[PathBuf], settings: &Settings) -> Result<Self> {
        // Two builds of one version can answer differently, so the program's own file stands for the version.
        let program = sha256_of_file(&std::env::current_exe()?)?;
        let folders = std::iter::once(export).chain(answers.iter().map(PathBuf::as_path));
        let files = folders.map(|folder| file_hashes(folder, |_| true)).collect::<Result<Vec<_>>>()?;
        let key = sha256(json!([program, files, settings.entries()]).to_string().as_bytes());
        Ok(Self(export.join("proofs").join(&key[..32])))
    }

    /// The notes that the proof gave when it passed. If it has not passed yet, `prove` runs.
    pub fn recall_or(&self, prove: impl FnOnce() -> Result<Vec<Note>>) -> Result<Vec<Note>> {
        // A record that was cut short is no JSON, and so counts as none.
        let recorded: Option<Vec<(String, bool)>> =
            std::fs::read(&self.0).ok().and_then(|text| serde_json::from_slice(&text).ok());
        if let Some(recorded) = recorded {
            return Ok(recorded.into_iter().map(|(text, is_detail)| Note { text, is_detail }).collect());
        }
        let notes = prove()?;
        // A cache that cannot be written costs only the time of the next proof.
        if let Ok(file) = report::file_to_write(&self.0) {
            let recorded: Vec<_> = notes.iter().map(|note| (&note.text, note.is_detail)).collect();
            std::fs::write(file, json!(recorded).to_string()).ok();
        }
        Ok(notes)
    }
}

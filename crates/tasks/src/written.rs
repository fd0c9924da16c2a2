//! Tells the files that we wrote from the user's own, so that no output replaces a label or a true mask.
//!
//! Each output bears a checksum of its content, so one that the user has edited since is the user's.
//! The checksum is an extended attribute. Where the file system has none, as on a memory card, it is a line
//! in a hidden ledger in the same folder.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use report::{Result, error, has_ending};

const ATTRIBUTE: &str = "user.jrun.written";
const LEDGER: &str = ".jrun-written";

/// The help of the flag that [`Replacing::new`] takes.
pub const OVERWRITE_HELP: &str = "Replace files that no earlier run wrote, or that have been changed since";

/// The length and the checksum of a file.
fn fingerprint(path: &Path) -> std::io::Result<String> {
    let mut file = fs_err::File::open(path)?;
    let mut buffer = vec![0; 1 << 16];
    let mut checksum = crc32fast::Hasher::new();
    let mut length = 0;
    while let read @ 1.. = file.read(&mut buffer)? {
        checksum.update(&buffer[..read]);
        length += read;
    }
    Ok(format!("{length}-{:08x}", checksum.finalize()))
}

fn ledger_line(path: &Path, fingerprint: &str) -> String {
    format!("{fingerprint} {:?}", path.file_name().unwrap_or_default())
}

fn add_to_ledger(path: &Path, fingerprint: &str) -> std::io::Result<()> {
    let mut ledger =
        fs_err::OpenOptions::new().create(true).append(true).open(path.with_file_name(LEDGER))?;
    // One write keeps the lines of several threads apart.
    ledger.write_all((ledger_line(path, fingerprint) + "\n").as_bytes())
}

/// Records that we wrote the file at `path` as it is now.
pub fn mark(path: &Path) -> Result<()> {
    let fingerprint = fingerprint(path)?;
    Ok(xattr::set_deref(path, ATTRIBUTE, fingerprint.as_bytes())
        .or_else(|_| add_to_ledger(path, &fingerprint))?)
}

/// Says which files one run may replace.
pub struct Replacing {
    overwrite: bool,
    /// The lines of each ledger that has been read.
    ledgers: Mutex<HashMap<PathBuf, HashSet<String>>>,
}

impl Replacing {
    /// With `overwrite`, any file may be replaced.
    pub fn new(overwrite: bool) -> Self {
        Self { overwrite, ledgers: Mutex::default() }
    }

    /// Fails if writing to `path` would lose something of the user's.
    pub fn check(&self, path: &Path) -> Result<()> {
        // An empty label file says that its picture shows nothing. Any other empty file says nothing.
        let holds_data =
            |file: std::fs::Metadata| file.is_file() && (file.len() > 0 || has_ending(path, &["txt"]));
        if self.overwrite || !path.metadata().is_ok_and(holds_data) || self.is_ours(path) {
            return Ok(());
        }
        Err(error!(Usage, "`{}` is there already, and is not as an earlier run wrote it", path.display())
            .hint("name another place for the output, or replace the file with `--overwrite`"))
    }

    fn is_ours(&self, path: &Path) -> bool {
        let Ok(fingerprint) = fingerprint(path) else { return false };
        if xattr::get_deref(path, ATTRIBUTE).is_ok_and(|mark| mark.as_deref() == Some(fingerprint.as_bytes()))
        {
            return true;
        }
        let read = |ledger: &PathBuf| {
            std::fs::read_to_string(ledger).unwrap_or_default().lines().map(str::to_owned).collect()
        };
        let mut ledgers = self.ledgers.lock().unwrap_or_else(PoisonError::into_inner);
        ledgers
            .entry(path.with_file_name(LEDGER))
            .or_insert_with_key(read)
            .contains(&ledger_line(path, &fingerprint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ledger_vouches_for_a_file_only_under_its_name_and_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, copy] = ["ours.txt", "copy.txt"].map(|name| folder.path().join(name));
        [&ours, &copy].iter().for_each(|path| std::fs::write(path, "0 0.5 0.5 1 1").unwrap());
        add_to_ledger(&ours, &fingerprint(&ours).unwrap()).unwrap();
        let replacing = Replacing::new(false);
        assert!(replacing.check(&ours).is_ok() && replacing.check(&copy).is_err());
        std::fs::write(&ours, "1 0.5 0.5 1 1").unwrap();
        assert!(replacing.check(&ours).is_err());
    }
}

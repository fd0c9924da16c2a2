//! Brings a publication's files onto the board: only those that it lacks, checked by hash, and resumable.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use release::manifest::Content;
use release::publication::{LARGEST, path_of};
use release::store::{Store, holds};
use report::{Error, Kind, Progress, Result, bytes, error};

use super::place::Place;

/// How many times a request is tried while it makes no progress.
const TRIES: u32 = 4;
/// The mean pause after the first failure. It doubles after each further one.
const PAUSE: Duration = Duration::from_millis(500);
/// So many bytes of the disk stay free, so that a pull never fills the card.
const RESERVE: u64 = 16 << 20;

/// Downloads the files of one publication.
pub struct Fetcher<'a> {
    pub place: &'a Place,
    pub store: &'a Store,
    /// Holds each file under its hash.
    pub folder: PathBuf,
    pub progress: &'a Progress,
}

/// Retries `work` with exponential backoff while it fails as `Unavailable`.
/// `progress` measures progress, and whenever that has risen, the count of failures starts again.
fn with_backoff<T>(progress: impl Fn() -> u64, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let mut failures = 0;
    let mut furthest = progress();
    loop {
        let error = match work() {
            Err(error) if error.kind == Kind::Unavailable => error,
            other => return other,
        };
        failures = if progress() > furthest { 1 } else { failures + 1 };
        furthest = furthest.max(progress());
        if failures == TRIES {
            return Err(error);
        }
        // The jitter keeps a fleet from coming back all at once.
        std::thread::sleep(PAUSE.mul_f64(f64::from(1 << (failures - 1)) * (0.5 + fastrand::f64())));
    }
}

/// The error for a download that broke off. It is `Unavailable`, so that the download is retried.
fn interrupted(cause: std::io::Error) -> Error {
    error!(Unavailable, "the download was cut: {cause}").hint("the next look goes on from there")
}

/// The error for a file that does not match its hash.
fn altered(name: &str, path: &str) -> Error {
    error!(Input, "{name} (`{path}`) does not have its hash: it was altered, or is still being copied")
        .hint("copy or publish it again")
}

impl Fetcher<'_> {
    /// Reads the publication's file at `path` into memory, up to `LARGEST` bytes, with retries.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let read = || {
            let mut bytes = Vec::new();
            self.place
                .open(path, 0)?
                .0
                .take(LARGEST)
                .read_to_end(&mut bytes)
                .map_err(interrupted)
                .map(|_| bytes)
        };
        with_backoff(|| 0, read)
    }

    /// Reads and verifies the publication's file with this `hash`. `name` is what messages call it.
    pub fn read_by_hash(&self, name: &str, hash: &str) -> Result<Vec<u8>> {
        let path = path_of(hash)?;
        let bytes = self.read(&path).map_err(|error| error.within(name))?;
        if report::sha256(&bytes) == hash { Ok(bytes) } else { Err(altered(name, &path)) }
    }

    /// Where `content` lies once it is fetched.
    pub fn path(&self, content: &Content) -> PathBuf {
        self.folder.join(&content.sha256)
    }

    /// Deletes all fetched files, whole or partial, except those in `kept`.
    pub fn keep_only(&self, kept: &[(String, &Content)]) {
        let kept: HashSet<PathBuf> = kept.iter().map(|(_, content)| self.path(content)).collect();
        let paths = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths
            .filter(|path| !kept.contains(&path.with_extension("")))
            .for_each(|path| drop(std::fs::remove_file(path)));
    }

    /// Fetches `content`, which messages call `name`.
    pub fn fetch(&self, name: &str, content: &Content) -> Result<()> {
        let source = path_of(&content.sha256)?;
        let whole = self.path(content);
        if holds(&whole, content) {
            return Ok(());
        }
        // Remove a damaged file and do not overwrite it, since it may be a hard link to a release's file.
        drop(std::fs::remove_file(&whole));
        if self.store.link_blob_to(content, &whole) {
            return Ok(());
        }
        let partial = whole.with_extension("partial");
        let arrived = || partial.metadata().map_or(0, |file| file.len());
        let is_resumed = arrived() > 0;
        let needed = content.size.saturating_sub(arrived());
        let free = rustix::fs::statvfs(&self.folder).map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize);
        if free < needed.saturating_add(RESERVE) {
            return Err(error!(
                Failed,
                "{name} needs {} of disk space, but {} is free",
                bytes(needed),
                bytes(free)
            )
            .hint("free some space on the board"));
        }
        self.progress.step(format!("fetching {name} ({})", bytes(needed)));
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(&partial)?;
        with_backoff(arrived, || self.append(&source, &mut file, content.size))
            .map_err(|error| error.within(name))?;
        if holds(&partial, content) {
            return Ok(file.sync_all().and_then(|()| fs_err::rename(&partial, &whole))?);
        }
        fs_err::remove_file(&partial)?;
        // A power cut may have spoilt the part that came earlier.
        if is_resumed { self.fetch(name, content) } else { Err(altered(name, &source)) }
    }

    /// Resumes the download of `source` into `file`, until the file has `size` bytes.
    fn append(&self, source: &str, file: &mut fs_err::File, size: u64) -> Result<()> {
        let (body, start) = self.place.open(source, file.metadata()?.len().min(size.saturating_sub(1)))?;
        file.set_len(start)?;
        let mut body = body.take(size - start);
        let mut buffer = vec![0; 1 << 16];
        // A failed read is `Unavailable`, and so is retried. A failed write to the disk is not.
        while let count @ 1.. = body.read(&mut buffer).map_err(interrupted)? {
            file.write_all(&buffer[..count])?;
        }
        Ok(())
    }
}

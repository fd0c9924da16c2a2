//! The file operations that keep a store whole across a power cut.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use report::Result;

use crate::manifest::Content;

/// Writes `bytes` to `path` atomically: after a power cut, the file has either its old or its new content.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let partial = path.with_extension(format!("{}-0.partial", std::process::id()));
    let written = fs_err::write(&partial, bytes)
        .and_then(|()| sync(&partial))
        .and_then(|()| fs_err::rename(&partial, path));
    Ok(written.inspect_err(|_| drop(fs_err::remove_file(&partial)))?)
}

/// Flushes the file or folder at `path` to the disk.
pub(super) fn sync(path: &Path) -> std::io::Result<()> {
    fs_err::File::open(path)?.sync_all()
}

/// Removes a file or folder, if it is there.
pub(super) fn clear(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Gives `from` a second name, or copies it on a file system without hard links.
pub(super) fn link_or_copy(from: &Path, to: &Path) -> std::io::Result<()> {
    fs_err::hard_link(from, to).or_else(|_| fs_err::copy(from, to).and_then(|_| sync(to)))
}

/// Replaces `path` atomically: `make` creates the new file under a temporary name, which is then renamed.
pub(super) fn replace(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> std::io::Result<()> {
    let folder = path.parent().expect("it is in a folder");
    let next = path.with_file_name(".jrun-next");
    fs_err::create_dir_all(folder)?;
    clear(&next)?;
    make(&next)?;
    fs_err::rename(&next, path)?;
    // If both names were hard links to one file, the rename has left the temporary name in place.
    clear(&next).and_then(|()| sync(folder))
}

/// The sorted names of the entries of `folder`; empty if it cannot be read.
pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Whether the file's owner may execute it.
pub(super) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & 0o100 != 0)
}

/// Whether the file at `path` has the size and the hash in `content`.
pub fn holds(path: &Path, content: &Content) -> bool {
    Hashes::default().holds(path, content)
}

/// A cache of file hashes, by device and inode. Releases share most files as hard links, and an SD card is slow.
#[derive(Default)]
pub struct Hashes(HashMap<(u64, u64), Option<String>>);

impl Hashes {
    /// The SHA-256 of the file at `path`, if it can be read.
    pub(super) fn of(&mut self, path: &Path) -> Option<&str> {
        let file = path.metadata().ok()?;
        self.0.entry((file.dev(), file.ino())).or_insert_with(|| report::sha256_of_file(path).ok()).as_deref()
    }

    /// Whether the file at `path` has the size and the hash in `content`.
    pub(super) fn holds(&mut self, path: &Path, content: &Content) -> bool {
        path.metadata().is_ok_and(|file| file.len() == content.size) && self.of(path) == Some(&content.sha256)
    }
}

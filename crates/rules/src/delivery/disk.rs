//! Writes files that survive a power cut, and measures their size on disk.

use std::io::Write;
use std::path::Path;

use report::{Result, unwritable};

/// The name prefix of a file that is still being written.
pub const UNFINISHED: &str = ".jrun-unfinished-";

/// The bytes that a file of this `length` takes on a disk with blocks of 4 KiB.
pub fn size_on_disk(length: u64) -> u64 {
    length.next_multiple_of(4096)
}

/// Writes a file that only the user can read, whole or not at all.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("/"));
    let write = || {
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        // Not every file system can sync a folder.
        drop(std::fs::File::open(folder).and_then(|folder| folder.sync_all()));
        Ok(())
    };
    write().map_err(|cause| unwritable(path, cause))
}

/// The name and the [`size_on_disk`] of each file in `folder`, sorted by name. An unreadable folder gives none.
pub fn list(folder: &Path) -> Vec<(String, u64)> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries
        .filter_map(|entry| {
            Some((entry.file_name().into_string().ok()?, size_on_disk(entry.metadata().ok()?.len())))
        })
        .collect();
    files.sort();
    files
}

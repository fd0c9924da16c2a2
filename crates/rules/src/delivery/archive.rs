//! The folder of snapshots and clips. The oldest files are deleted, so that it never fills a board's SD card.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use report::{Result, bytes, ensure};

use super::disk;

/// This many bytes are left free on the disk, whatever the quota.
const RESERVE: u64 = 256 << 20;

/// A new event's ID: the Unix time in milliseconds, and 64 random bits. The event's files are named after it.
pub fn new_id() -> String {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    format!("{:013}-{:016x}", now.as_millis(), fastrand::u64(..))
}

/// Whether `name` is that of an event's file. No other file in the folder is served or deleted.
pub fn is_ours(name: &str) -> bool {
    let parts: Vec<&str> = name.split(['-', '.']).collect();
    let is_number =
        |text: &str, digits| text.len() == digits && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    matches!(parts[..], [time, random, "jpg" | "mkv"] if is_number(time, 13) && is_number(random, 16))
}

/// The snapshots and clips in one folder, which together may take `quota` bytes.
pub struct Archive {
    folder: PathBuf,
    quota: u64,
    /// Each file's name and size on disk, the oldest first.
    files: VecDeque<(String, u64)>,
    /// The total size of `files`, in bytes.
    used: u64,
}

impl Archive {
    /// Lists the snapshots and clips that `folder` already holds. The folder need not exist yet.
    pub fn open(folder: &Path, quota: u64) -> Self {
        let files: VecDeque<_> = disk::list(folder).into_iter().filter(|(name, _)| is_ours(name)).collect();
        Self { folder: folder.to_owned(), quota, used: files.iter().map(|(_, size)| size).sum(), files }
    }

    /// Writes `content` to `path`, which must be in the archive's folder. The oldest files are deleted to make room.
    /// Fails if the file would not fit even in an empty archive.
    pub fn add(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        let size = disk::size_on_disk(content.len() as u64);
        let disk = self.folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
        let free = disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let limit = self.quota.min(self.used.saturating_add(free).saturating_sub(RESERVE));
        ensure!(
            size <= limit,
            Failed,
            "`{}` is not kept: it takes {}, and the `quota` and the disk's last {} leave {}",
            path.display(),
            bytes(size),
            bytes(RESERVE),
            bytes(limit)
        );
        while self.used + size > limit
            && let Some((name, size)) = self.files.pop_front()
        {
            // The user may have deleted or moved the file already.
            drop(std::fs::remove_file(self.folder.join(name)));
            self.used -= size;
        }
        disk::write(path, content)?;
        self.files.push_back((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), size));
        self.used += size;
        Ok(())
    }
}

//! Writes output files atomically, and keeps them from replacing an input.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use report::{Result, ensure, file_to_write, unwritable};
use tasks::written;

/// The device and inode of the file at `path`, which are the same for all paths to it; `None` if there is no file.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// `path` with `suffix` added to its name.
pub fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The files that no output may replace.
pub struct Guard(HashSet<(u64, u64)>);

impl Guard {
    pub fn new<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        Self(paths.into_iter().filter_map(|path| identity(path)).collect())
    }

    /// Whether `path` leads to one of the guarded files.
    pub fn keeps(&self, path: &Path) -> bool {
        identity(path).is_some_and(|file| self.0.contains(&file))
    }

    /// Fails if the output `path` leads to one of the guarded files.
    pub fn check(&self, path: &Path) -> Result<()> {
        ensure!(
            !self.keeps(path),
            Usage,
            "`{}` is an input; name another file for the output",
            path.display()
        );
        Ok(())
    }
}

/// Writes a file whole or not at all, and marks it as an output that a later run may replace.
/// A device or a pipe is written to directly.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let failed = |cause| unwritable(path, cause);
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return std::fs::write(path, bytes).map_err(failed);
    }
    let target = file_to_write(path)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".jrun-").permissions(std::fs::Permissions::from_mode(0o666));
    let mut hidden = builder.tempfile_in(target.parent().unwrap_or(Path::new("/"))).map_err(failed)?;
    hidden.as_file_mut().write_all(bytes).map_err(failed)?;
    hidden.persist(&target).map_err(|failure| failed(failure.error))?;
    written::mark_as(path, bytes)
}

/// Makes an empty file at `path`, or if that is taken at `STEM-2.ENDING`, `STEM-3.ENDING` and so on. Gives its path.
/// `ending` is the part of the file's name that goes after the number.
pub fn claim_new(path: &Path, ending: &str) -> Result<PathBuf> {
    file_to_write(path)?;
    let whole = path.as_os_str().as_bytes();
    let stem = Path::new(OsStr::from_bytes(whole.strip_suffix(ending.as_bytes()).unwrap_or(whole)));
    let numbered = (2_u64..).map(|number| suffixed(stem, &format!("-{number}{ending}")));
    for free in std::iter::once(path.to_owned()).chain(numbered) {
        match std::fs::File::create_new(&free) {
            Ok(_) => return Ok(free),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            Err(cause) => return Err(unwritable(&free, cause)),
        }
    }
    unreachable!("there is no end to numbers")
}

//! Reading and writing the files that a user names, and SHA-256 hashes.

use std::io::Read;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{Error, Result, bytes, ensure, error};

/// Reads the file at `path`. `what` describes it in errors, as in "a picture".
/// A plain file over `limit` bytes is refused before it is read.
/// A pipe or a device is refused once it has given more than `limit` bytes.
pub fn read_file(path: &Path, what: &str, limit: u64) -> Result<Vec<u8>> {
    let too_large = || {
        error!(Input, "`{}` is larger than {}, the limit for {what}", path.display(), bytes(limit))
            .hint("check that this is the file you meant")
    };
    let file = fs_err::File::open(path)?;
    let size = file.metadata()?.len();
    if size > limit {
        return Err(too_large());
    }
    let mut content = Vec::new();
    content.try_reserve_exact(size as usize).map_err(|_| {
        error!(OutOfMemory, "there is no memory for the {} of `{}`", bytes(size), path.display())
    })?;
    file.take(limit + 1).read_to_end(&mut content)?;
    if content.len() as u64 > limit { Err(too_large()) } else { Ok(content) }
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hexadecimal(&Sha256::digest(bytes))
}

/// The SHA-256 of the file at `path`, which is never in memory whole.
pub fn sha256_of_file(path: &Path) -> Result<String> {
    let mut file = fs_err::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut chunk = vec![0; 1 << 16];
    while let len @ 1.. = file.read(&mut chunk)? {
        hasher.update(&chunk[..len]);
    }
    Ok(hexadecimal(&hasher.finalize()))
}

/// `bytes` as two lower-case hexadecimal digits each.
fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether the extension of `path` is one of `endings`, ignoring case.
pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|extension| endings.iter().any(|ending| extension.eq_ignore_ascii_case(ending)))
}

/// Resolves `path` to the plain file that a write would create or replace, and creates its parent folders.
pub fn file_to_write(path: &Path) -> Result<PathBuf> {
    // If `path` is a symbolic link, the write must replace the file that it leads to, and not the link.
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    ensure!(
        target.is_file() || !target.exists(),
        Input,
        "cannot write `{}`: it is not a plain file",
        path.display()
    );
    if let Some(folder) = target.parent() {
        std::fs::create_dir_all(folder).map_err(|cause| unwritable(path, cause))?;
    }
    Ok(target)
}

/// The error for a file that cannot be written.
pub fn unwritable(path: &Path, cause: std::io::Error) -> Error {
    Error::from(cause).within(format!("cannot write `{}`", path.display()))
}

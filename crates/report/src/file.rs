//! Files that a user named, which may be anything: reading one, placing one, and naming content by its hash.

use std::io::Read;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{Error, Result, bytes, ensure, error};

/// The content of `path`, which should be `what`, such as "a picture". A file over `limit` bytes is
/// refused unread, and a pipe or device once it has given that much.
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

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether the name of `path` ends in one of `endings`, in any case.
pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

/// The plain file that writing to `path` makes or replaces. The folders on the way to it are made.
pub fn file_to_write(path: &Path) -> Result<PathBuf> {
    // Through a link, the file that it leads to is replaced, and not the link.
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    ensure!(
        target.is_file() || !target.exists(),
        Input,
        "cannot write `{}`: it is not a plain file",
        path.display()
    );
    target.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|cause| unwritable(path, cause))?;
    Ok(target)
}

/// The error for a file that cannot be written.
pub fn unwritable(path: &Path, cause: std::io::Error) -> Error {
    Error::from(cause).within(format!("cannot write `{}`", path.display()))
}

//! The files that commands write on the host.

use std::io::Read;
use std::path::Path;

use report::Result;

/// Writes `content` to a temporary file and renames that to `path`, so `path` is never half written.
pub fn write(path: &Path, mut content: impl Read) -> Result<()> {
    let partial = path.with_added_extension("partial");
    let written = fs_err::File::create(&partial)
        .and_then(|mut file| std::io::copy(&mut content, &mut file))
        .and_then(|_| fs_err::rename(&partial, path));
    Ok(written.inspect_err(|_| drop(fs_err::remove_file(&partial)))?)
}

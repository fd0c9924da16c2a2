//! Content on its way into the store: only what is missing, verified by hash, and resumable.
//!
//! Each file is kept as a *blob*, named by its hash.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use report::{Error, Result, bail, ensure, error};

use super::files::{holds, link_or_copy, replace, sync, write_whole};
use super::{Locked, Store};
use crate::manifest::{Content, MANIFEST, Manifest, RUNNER, Wanted};

impl Store {
    /// The file in which the blob of `content` collects while it is uploaded.
    fn partial(&self, content: &Content) -> PathBuf {
        self.blob(content).with_extension("partial")
    }

    /// Links or copies the blob of `content` to `path`. Gives whether the store had an intact blob and that worked.
    pub fn link_blob_to(&self, content: &Content, path: &Path) -> bool {
        holds(&self.blob(content), content) && link_or_copy(&self.blob(content), path).is_ok()
    }

    /// Links or copies the file at `path` into the store as the blob of `content`.
    /// The hash is not checked here, but before a release uses the blob.
    pub fn adopt(&self, content: &Content, path: &Path) -> Result<()> {
        let blob = self.blob(content);
        if !holds(&blob, content) {
            replace(&blob, |next| link_or_copy(path, next))?;
        }
        Ok(())
    }

    /// The files of `manifest` that the store lacks, each with the number of its bytes that have arrived already.
    /// The release's runner is not asked for if the local file `runner` has the right hash.
    pub fn wanted(&self, manifest: &Manifest, runner: &Path) -> Wanted {
        let missing = manifest.files.iter().filter(|(name, content)| {
            !(holds(&self.blob(content), content) || *name == RUNNER && holds(runner, content))
        });
        let arrived = |content: &Content| {
            self.partial(content).metadata().ok().map(|file| file.len()).filter(|&len| len < content.size)
        };
        missing.map(|(name, content)| (name.clone(), arrived(content).unwrap_or(0))).collect()
    }
}

/// The error for a failed read of the archive, as opposed to a failed write to the disk.
fn unreadable(cause: std::io::Error) -> Error {
    error!(Input, "the archive is cut short or damaged: {cause}").hint("send or copy it again")
}

impl Locked {
    /// Unpacks a release's tar into the store's blobs.
    /// `admit` sees the manifest first, and may refuse it.
    /// `runner` is a local file that is used as the release's runner if it has the right hash.
    /// An entry under `cache/` is taken only if it is among the `engines` that the host has announced.
    pub fn receive(
        &self,
        tar: impl Read,
        runner: &Path,
        engines: &[String],
        admit: impl FnOnce(&Manifest) -> Result<()>,
    ) -> Result<Manifest> {
        let mut archive = tar::Archive::new(tar);
        let mut entries = archive.entries().map_err(unreadable)?.raw(true).map(|entry| {
            let entry = entry.map_err(unreadable)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            ensure!(
                entry.header().entry_type().is_file(),
                Input,
                "the archive's `{name}` is a link or another special entry"
            );
            Ok((name, entry))
        });
        let not_a_bundle = || {
            error!(Input, "it is no tar that starts with {MANIFEST}")
                .hint("make it with `jdeploy bundle`, and do not compress it")
        };
        let (_, first) = entries
            .next()
            .and_then(Result::ok)
            .filter(|(name, _)| name == MANIFEST)
            .ok_or_else(not_a_bundle)?;
        let mut bytes = Vec::new();
        first.take(1 << 20).read_to_end(&mut bytes).map_err(unreadable)?;
        let manifest = Manifest::parse(&bytes)?;
        admit(&manifest)?;

        let listed_runner = &manifest.files[RUNNER];
        if !holds(&self.blob(listed_runner), listed_runner) && holds(runner, listed_runner) {
            self.accept(RUNNER, listed_runner, 0, fs_err::File::open(runner)?)?;
        }
        if self.blob(listed_runner).exists() {
            fs_err::set_permissions(self.blob(listed_runner), Permissions::from_mode(0o755))?;
        }
        for entry in entries {
            let (name, mut entry) = entry?;
            if let Some(engine_file) = name.strip_prefix("cache/").filter(|engine_file| {
                engines.iter().any(|engine| engine == engine_file) && is_engine_of(engine_file, &manifest)
            }) {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes).map_err(unreadable)?;
                write_whole(&self.cache().join(engine_file), &bytes)?;
                continue;
            }
            // An entry named `FILE@OFFSET` holds the rest of a file whose upload was cut.
            let (file, offset) = name
                .split_once('@')
                .and_then(|(file, offset)| Some((file, offset.parse().ok()?)))
                .unwrap_or((&name, 0));
            let Some(content) = manifest.files.get(file) else {
                bail!(Input, "the archive holds `{name}`, which its manifest does not list")
            };
            ensure!(
                entry.size().checked_add(offset) == Some(content.size),
                Input,
                "the archive's `{file}` is not of the size that its manifest says"
            );
            self.accept(file, content, offset, entry)?;
        }
        match manifest.files.iter().find(|(_, content)| !holds(&self.blob(content), content)) {
            Some((name, _)) => bail!(Stale, "`{name}` is neither in the archive nor in the store"),
            None => Ok(manifest),
        }
    }

    /// Stores one blob, whose first `offset` bytes came earlier. If `rest` is cut short, a later try can resume.
    fn accept(&self, name: &str, content: &Content, offset: u64, mut rest: impl Read) -> Result<()> {
        let partial = self.partial(content);
        let blob = self.blob(content);
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(&partial)?;
        ensure!(file.metadata()?.len() >= offset, Stale, "the start of `{name}` is no longer on the board");
        file.set_len(offset)?;
        let arrived = offset + std::io::copy(&mut rest, &mut file)?;
        if arrived < content.size {
            return Err(unreadable(std::io::Error::other(format!(
                "`{name}` ends after {arrived} of {} bytes",
                content.size
            ))));
        }
        if !holds(&partial, content) {
            fs_err::remove_file(&partial)?;
            let error = error!(Input, "`{name}` does not have the SHA-256 that the manifest says")
                .hint("send or copy it again");
            // The bytes from the earlier try may be the corrupt ones, so `Stale` asks for the whole file.
            return Err(if offset > 0 { Error { kind: report::Kind::Stale, ..error } } else { error });
        }
        if holds(&blob, content) {
            return Ok(fs_err::remove_file(&partial)?);
        }
        file.set_permissions(Permissions::from_mode(if name == RUNNER { 0o755 } else { 0o644 }))?;
        file.sync_all()?;
        fs_err::rename(&partial, &blob)?;
        Ok(sync(&self.root.join("blobs"))?)
    }
}

/// Whether `name` is a plain cache file name for an engine or plan of one of this release's networks.
/// Such a name starts with the first 24 digits of the network's hash.
fn is_engine_of(name: &str, manifest: &Manifest) -> bool {
    manifest.graph_hashes().iter().any(|hash| name.starts_with(&hash[..24]))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

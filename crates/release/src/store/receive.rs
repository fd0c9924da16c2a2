//! Content on its way into the store: only what is missing, verified by hash, and resumable.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use report::{Error, Result, bail, ensure, error};

use super::files::{holds, link_or_copy, replace, sync, write_whole};
use super::{Locked, Store};
use crate::manifest::{Content, MANIFEST, Manifest, RUNNER, Wanted};

impl Store {
    fn partial(&self, content: &Content) -> PathBuf {
        self.blob(content).with_extension("partial")
    }

    /// Gives `content` the further name `path`, if the store holds it whole.
    pub fn lend(&self, content: &Content, path: &Path) -> bool {
        holds(&self.blob(content), content) && link_or_copy(&self.blob(content), path).is_ok()
    }

    /// Takes in the file at `path` as `content`. A release uses it only if it has that hash.
    pub fn adopt(&self, content: &Content, path: &Path) -> Result<()> {
        let blob = self.blob(content);
        Ok(if holds(&blob, content) { Ok(()) } else { replace(&blob, |next| link_or_copy(path, next)) }?)
    }

    /// The files of `manifest` that are not here. `runner` is a file that may be its runner.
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

/// Tells a broken archive from a failure of the disk that it is being copied to.
fn unreadable(cause: std::io::Error) -> Error {
    error!(Input, "the archive is cut short or damaged: {cause}").hint("send or copy it again")
}

impl Locked {
    /// Takes a release's tar into the store. `admit` sees the manifest first, and may refuse it.
    /// `runner` is a file that stands in for the release's runner, if it is the same.
    /// Of files for the cache it takes only the `engines` that the host has announced.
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

        let own = &manifest.files[RUNNER];
        if !holds(&self.blob(own), own) && holds(runner, own) {
            self.accept(RUNNER, own, 0, fs_err::File::open(runner)?)?;
        }
        if self.blob(own).exists() {
            fs_err::set_permissions(self.blob(own), Permissions::from_mode(0o755))?;
        }
        for entry in entries {
            let (name, mut entry) = entry?;
            if let Some(seed) = name
                .strip_prefix("cache/")
                .filter(|seed| engines.iter().any(|engine| engine == seed) && is_engine_of(seed, &manifest))
            {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes).map_err(unreadable)?;
                write_whole(&self.cache().join(seed), &bytes)?;
                continue;
            }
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

    /// Stores one file, of which `offset` bytes came earlier. What arrives stays for a later try.
    fn accept(&self, name: &str, content: &Content, offset: u64, mut rest: impl Read) -> Result<()> {
        let (partial, blob) = (self.partial(content), self.blob(content));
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
            // If it was the earlier part that had rotted, sending all of it will work.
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

/// Whether `name` is one that the cache gives to an engine or plan of one of this release's networks.
fn is_engine_of(name: &str, manifest: &Manifest) -> bool {
    manifest.graph_hashes().iter().any(|hash| name.starts_with(&hash[..24]))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

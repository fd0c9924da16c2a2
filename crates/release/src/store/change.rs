//! Changes to the store, one at a time.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use report::{Result, error};

use super::{Release, Store, names_in, sync, write_whole};
use crate::manifest::{FORMAT, MANIFEST, Manifest, RUNNER};

/// How many releases of a model stay.
const KEPT: usize = 5;
/// In a release's folder: the number of the release that was live before it.
const PREVIOUS: &str = "previous.json";

/// The store, with the right to change it. The kernel drops the lock when its holder dies.
pub struct Locked {
    store: Store,
    _lock: File,
}

impl Deref for Locked {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

/// Removes a file or folder, if it is there.
fn clear(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Gives `from` a second name, or copies it on a file system without hard links.
fn link_or_copy(from: &Path, to: &Path) -> std::io::Result<()> {
    fs_err::hard_link(from, to).or_else(|_| fs_err::copy(from, to).and_then(|_| sync(to)))
}

/// Makes `path` anew through `make`, by a synced rename.
fn replace(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> std::io::Result<()> {
    let (folder, next) = (path.parent().expect("it is in a folder"), path.with_file_name(".jrun-next"));
    fs_err::create_dir_all(folder)?;
    clear(&next).and_then(|()| make(&next)).and_then(|()| fs_err::rename(&next, path))?;
    // A rename between two names of one file leaves both.
    clear(&next).and_then(|()| sync(folder))
}

impl Store {
    /// Creates the store if need be, and locks it. `waiting` is called first if that takes time.
    pub fn lock(&self, waiting: impl FnOnce()) -> Result<Locked> {
        self.check_format()?;
        ["blobs", "cache", "models"]
            .iter()
            .try_for_each(|folder| fs_err::create_dir_all(self.root.join(folder)))?;
        let lock: File =
            fs_err::OpenOptions::new().create(true).append(true).open(self.root.join("lock"))?.into();
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                waiting();
                lock.lock()?;
            }
            other => other.map_err(std::io::Error::from)?,
        }
        if !self.root.join("format").exists() {
            write_whole(&self.root.join("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(Locked { store: self.clone(), _lock: lock })
    }
}

impl Locked {
    /// Where a release is put together, and where a folder goes to be deleted.
    fn aside(&self, purpose: &str) -> Result<PathBuf> {
        let path = self.root.join(purpose);
        Ok(clear(&path).map(|()| path)?)
    }

    /// Deletes a folder so that it is never seen half gone.
    fn discard(&self, folder: &Path) -> Result<()> {
        let trash = self.aside("trash")?;
        Ok(fs_err::rename(folder, &trash).and_then(|()| clear(&trash))?)
    }

    /// Puts a release together from content that has arrived. No reader sees it yet.
    pub fn stage(&self, manifest: &Manifest) -> Result<Release> {
        let folder = self.aside("staged")?;
        fs_err::create_dir(&folder)?;
        manifest
            .files
            .iter()
            .try_for_each(|(name, content)| link_or_copy(&self.blob(content), &folder.join(name)))?;
        write_whole(&folder.join(MANIFEST), &manifest.to_bytes())?;
        Release::open(&folder)
    }

    /// Makes a staged release the live one, under the next number.
    pub fn commit(&self, staged: Release) -> Result<Release> {
        let name = &staged.manifest.name;
        let number = self.numbers(name).first().map_or(1, |newest| newest + 1);
        fs_err::create_dir_all(self.model(name))?;
        let folder = self.model(name).join(number.to_string());
        write_whole(&staged.path(PREVIOUS), self.current_number(name).unwrap_or(0).to_string().as_bytes())?;
        sync(&staged.folder).and_then(|()| fs_err::rename(&staged.folder, &folder))?;
        [&self.model(name), &self.root.join("models"), &self.root]
            .into_iter()
            .try_for_each(|folder| sync(folder))?;
        let release = Release { folder, number, ..staged };
        self.publish(&release)?;
        self.switch(&release)?;
        Ok(release)
    }

    fn switch(&self, release: &Release) -> Result<()> {
        let link = self.current_link(&release.manifest.name);
        Ok(replace(&link, |next| fs_err::os::unix::fs::symlink(release.number.to_string(), next))?)
    }

    /// Makes this release's runner the `jrun` that users start. It hands each model over to its own.
    pub fn publish(&self, release: &Release) -> Result<()> {
        replace(&self.launcher(), |next| link_or_copy(&release.path(RUNNER), next))?;
        // Another `jrun` in that place is the user's own. Without the link, the launcher's path is printed.
        if let Some(link) = self.link.as_ref().filter(|link| !link.exists()) {
            drop(replace(link, |next| fs_err::os::unix::fs::symlink(self.launcher(), next)));
        }
        Ok(())
    }

    /// The number of the release that was live before the live one; 0 if none was.
    fn previous(&self, name: &str) -> Option<u64> {
        std::fs::read_to_string(self.current_link(name).join(PREVIOUS)).ok()?.trim().parse().ok()
    }

    /// Goes back to the release that was live before this one, or to the newest whole one before that.
    /// So a release that was once rolled back, or never went live, does not return.
    pub fn rollback(&self, name: &str) -> Result<Release> {
        let live = self.live_number(name)?;
        let previous = self.previous(name).unwrap_or(live);
        let mut older = self
            .numbers(name)
            .into_iter()
            .filter(|&number| number < live && number <= previous)
            .filter_map(|number| self.release(name, number).ok());
        let Some(release) = older.find(|release| release.check_all().is_ok()) else {
            return Err(error!(Input, "`{name}` has no whole release before {live}")
                .hint("push the model that you want"));
        };
        self.switch(&release).map(|()| release)
    }

    /// Deletes a model with all its releases.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.live_number(name)?;
        self.discard(&self.model(name))
    }

    /// Deletes old releases, and content that neither a release nor `arriving` needs. Gives the
    /// hashes of what went, so that its engines can follow.
    pub fn prune(&self, arriving: Option<&Manifest>) -> Result<Vec<String>> {
        self.aside("staged").and_then(|_| self.aside("trash"))?;
        let mut manifests: Vec<Manifest> = arriving.cloned().into_iter().collect();
        for name in names_in(&self.root.join("models")) {
            // The live release and the way back from it come before any newer ones.
            let (mut numbers, dearest) =
                (self.numbers(&name), [self.current_number(&name), self.previous(&name)]);
            numbers.sort_by_key(|&number| !dearest.contains(&Some(number)));
            for (rank, number) in numbers.into_iter().enumerate() {
                if rank < KEPT {
                    manifests.extend(self.release(&name, number).map(|release| release.manifest));
                } else {
                    self.discard(&self.model(&name).join(number.to_string()))?;
                }
            }
        }
        let needed: BTreeSet<&str> = manifests
            .iter()
            .flat_map(|manifest| manifest.files.values())
            .map(|content| content.sha256.as_str())
            .collect();
        let mut gone = names_in(&self.root.join("blobs"));
        gone.retain(|name| !needed.contains(name.split('.').next().unwrap_or_default()));
        gone.iter().try_for_each(|name| clear(&self.root.join("blobs").join(name)))?;
        Ok(gone)
    }
}

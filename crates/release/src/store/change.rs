//! Changes to the store, one at a time.
//!
//! A *blob* is a file stored under its hash. A *staged* release is put together, but has no number and is not live.
//! A release is *whole* if all its files match its manifest.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use report::{Result, error};

use super::files::{Hashes, clear, link_or_copy, names_in, replace, sync, write_whole};
use super::release::Seal;
use super::{FORMAT, FORMAT_FILE, Release, Store};
use crate::manifest::{MANIFEST, Manifest};

/// How many releases of a model stay.
const KEPT_RELEASES: usize = 5;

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

impl Store {
    /// Creates the store if need be, and locks it. If another process holds the lock, calls `waiting`, then waits.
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
        if self.format().is_none() {
            write_whole(&self.root.join(FORMAT_FILE), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(Locked { store: self.clone(), _lock: lock })
    }
}

impl Locked {
    /// The path of the store's working folder `purpose`, after deleting whatever was left there.
    fn cleared_path(&self, purpose: &str) -> Result<PathBuf> {
        let path = self.root.join(purpose);
        Ok(clear(&path).map(|()| path)?)
    }

    /// Where a push keeps files only while it runs. Whatever an earlier push left there is deleted.
    pub fn scratch(&self) -> Result<PathBuf> {
        self.cleared_path("scratch")
    }

    /// Deletes a folder so that it is never seen half gone.
    pub(super) fn discard(&self, folder: &Path) -> Result<()> {
        let trash = self.cleared_path("trash")?;
        Ok(fs_err::rename(folder, &trash).and_then(|()| clear(&trash))?)
    }

    /// Puts the release of `manifest` together in the folder `staged`, from the store's blobs. No reader sees it yet.
    pub fn stage(&self, manifest: &Manifest) -> Result<Release> {
        let folder = self.cleared_path("staged")?;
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
        let folder = self.folder(name, number);
        let mut history = self.rollback_chain(name);
        history.retain(|&number| self.folder(name, number).is_dir());
        Seal::write(&staged.folder, history)?;
        sync(&staged.folder)?;
        fs_err::rename(&staged.folder, &folder)?;
        for parent in [&self.model(name), &self.root.join("models"), &self.root] {
            sync(parent)?;
        }
        let release = Release { folder, number, ..staged };
        self.publish(&release)?;
        self.switch(&release)?;
        Ok(release)
    }

    /// Points the model's `current` link at `release`, atomically.
    fn switch(&self, release: &Release) -> Result<()> {
        let link = self.current_link(&release.manifest.name);
        Ok(replace(&link, |next| fs_err::os::unix::fs::symlink(release.number.to_string(), next))?)
    }

    /// The live release's number, followed by the releases that successive rollbacks would reach.
    fn rollback_chain(&self, name: &str) -> Vec<u64> {
        self.current_number(name).map_or(Vec::new(), |live| [vec![live], self.history(name, live)].concat())
    }

    /// Switches the model `name` to the last whole release that was live before the current one, and returns it.
    /// A release that was once rolled back, or that never went live, is not chosen.
    pub fn rollback(&self, name: &str) -> Result<Release> {
        let live = self.live_number(name)?;
        let hashes = &mut Hashes::default();
        let mut earlier =
            self.history(name, live).into_iter().filter_map(|number| self.release(name, number).ok());
        let Some(release) = earlier.find(|release| release.damaged_files(hashes).is_empty()) else {
            return Err(error!(Input, "`{name}` has no whole release before {live}")
                .hint("push the model that you want"));
        };
        self.switch(&release).map(|()| release)
    }

    /// Makes the release `number` of `name` the live one, if it is whole.
    pub fn switch_to(&self, name: &str, number: u64) -> Result<()> {
        let release = self.release(name, number)?;
        release.manifest.files.keys().try_for_each(|file| release.check(file))?;
        self.switch(&release)
    }

    /// Deletes a model with all its releases.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.expect(name)?;
        self.discard(&self.model(name))
    }

    /// Deletes old releases, and the blobs that neither a release nor the `arriving` manifest needs.
    /// Gives the hashes of the deleted blobs, so that the caller can delete their cached engines.
    pub fn prune(&self, arriving: Option<&Manifest>) -> Result<Vec<String>> {
        self.cleared_path("staged")?;
        self.cleared_path("trash")?;
        let mut manifests: Vec<Manifest> = arriving.cloned().into_iter().collect();
        for name in names_in(&self.root.join("models")) {
            // Keep the live release and its rollback targets in preference to newer releases that were rolled back.
            let mut numbers = self.numbers(&name);
            let chain = self.rollback_chain(&name);
            numbers.sort_by_key(|number| !chain.contains(number));
            for (rank, number) in numbers.into_iter().enumerate() {
                if rank < KEPT_RELEASES {
                    manifests.extend(self.release(&name, number).map(|release| release.manifest));
                } else {
                    self.discard(&self.folder(&name, number))?;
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

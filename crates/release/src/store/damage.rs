//! Finds the files of a store that are corrupt or were emptied by a power cut, and repairs them.
//!
//! A *blob* is a file stored under its hash, to which releases hold hard links.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use report::{Kind, Result};

use super::files::{Hashes, link_or_copy, replace};
use super::release::{PREVIOUS, SEAL, Seal};
use super::{FORMAT_FILE, Locked, Release, Store};
use crate::inventory::{Deployed, Inventory, Kept, KeptStage};
use crate::manifest::{Content, MANIFEST, RUNNER, StageRecord, Verdict};

impl Store {
    /// What `status` shows of the release `number` of the model `name`, with its damaged files.
    /// Of a release whose manifest is damaged or of a later format, only the number is known.
    fn describe_release(&self, name: &str, number: u64, hashes: &mut Hashes) -> Kept {
        let release = match self.release(name, number) {
            Ok(release) => release,
            Err(later) if later.kind == Kind::Unsupported => {
                return Kept { release: number, ..Kept::default() };
            }
            Err(_) => return Kept { release: number, damaged: vec![MANIFEST.into()], ..Kept::default() },
        };
        let describe = |(stage, verdict): (StageRecord, Option<Verdict>)| KeptStage {
            name: stage.name,
            task: stage.task,
            backend: verdict.as_ref().map(|verdict| verdict.backend),
            precision: verdict.map(|verdict| verdict.precision),
        };
        let stages: Vec<KeptStage> =
            release.manifest.stages().into_iter().zip(release.verdicts()).map(describe).collect();
        Kept {
            release: number,
            id: Some(release.manifest.id()),
            task: Some(release.manifest.task.clone()),
            backend: stages[0].backend,
            precision: stages[0].precision,
            stages: if release.manifest.is_pipeline() { stages } else { Vec::new() },
            unchecked: release.manifest.unchecked.is_some(),
            damaged: [release.damaged_files(hashes), release.damaged_records()].concat(),
            provenance: release.provenance(),
            source: Some(release.manifest.source),
        }
    }

    /// One model and its releases, each checked against its manifest.
    pub fn describe(&self, name: &str, hashes: &mut Hashes) -> Deployed {
        let releases =
            self.numbers(name).into_iter().map(|number| self.describe_release(name, number, hashes));
        Deployed {
            name: name.to_owned(),
            current: self.current_number(name),
            releases: releases.collect(),
            service: None,
        }
    }

    /// Every model and its releases, each checked against its manifest.
    pub fn list(&self, hashes: &mut Hashes) -> Vec<Deployed> {
        self.names().iter().map(|name| self.describe(name, hashes)).collect()
    }

    /// The releases of `name` whose manifests can be read.
    pub fn releases(&self, name: &str) -> Vec<Release> {
        self.numbers(name).into_iter().filter_map(|number| self.release(name, number).ok()).collect()
    }

    /// Checks every file of the store but the cache's.
    pub fn inventory(&self) -> Inventory {
        let hashes = &mut Hashes::default();
        let mut inventory = Inventory {
            models: self.list(hashes),
            is_read_only: self.is_read_only(),
            ..Inventory::default()
        };
        if inventory.models.is_empty() {
            return inventory;
        }
        inventory.damaged = self.damaged_launcher(hashes);
        inventory.damaged.extend(self.format().is_none().then(|| FORMAT_FILE.to_owned()));
        for release in self.names().iter().flat_map(|name| self.releases(name)) {
            for (file, content) in &release.manifest.files {
                // A blob and its links are one file, whose damage the release has reported already.
                if !hashes.holds(&self.blob(content), content) && release.is_whole(file, hashes) {
                    inventory.damaged.push(format!("blobs/{}", content.sha256));
                }
            }
            if !release.path(SEAL).exists() {
                inventory.unsealed.push((release.manifest.name, release.number));
            }
        }
        inventory.damaged.sort();
        inventory.damaged.dedup();
        inventory
    }
}

impl Locked {
    /// Repairs the releases of `name`, and the releases of other models that share files with them or with `arrived`.
    /// A damaged or missing file is restored from any intact copy in the store. Gives the files that it repaired.
    pub fn mend(&self, name: &str, arrived: &BTreeMap<String, Content>) -> Result<Vec<String>> {
        let releases = self.releases(name);
        let all: Vec<Release> = self.names().iter().flat_map(|name| self.releases(name)).collect();
        let wanted = releases.iter().flat_map(|release| &release.manifest.files).chain(arrived);
        let wanted: BTreeMap<&str, &Content> =
            wanted.map(|(_, content)| (&*content.sha256, content)).collect();
        let mut mended = Vec::new();
        for content in wanted.into_values() {
            let holders = all.iter().flat_map(|release| {
                let files = release.manifest.files.iter();
                files.filter(|(_, held)| *held == content).map(move |(file, _)| (release, file))
            });
            mended.extend(self.restore(content, &holders.collect::<Vec<_>>())?);
        }
        for release in releases {
            if Seal::read(&release.folder).is_none()
                || release.damaged_records().iter().any(|file| file == PREVIOUS)
            {
                Seal::write(&release.folder, self.history(name, release.number))?;
            }
        }
        Ok(mended)
    }

    /// Repairs the blob of `content` and the files that should hold it, if any one of those is intact.
    /// `holders` are those files, as (release, file name). Gives the files that it repaired.
    fn restore(&self, content: &Content, holders: &[(&Release, &String)]) -> Result<Vec<String>> {
        let blob = self.blob(content);
        let hashes = &mut Hashes::default();
        let blob_is_whole = hashes.holds(&blob, content);
        let (whole, damaged): (Vec<&(&Release, &String)>, Vec<_>) =
            holders.iter().partition(|(release, file)| release.is_whole(file, hashes));
        match whole.first() {
            _ if blob_is_whole => {}
            Some((release, file)) => replace(&blob, |next| link_or_copy(&release.path(file), next))?,
            None => return Ok(Vec::new()),
        }
        let mut mended = Vec::new();
        for (release, file) in damaged {
            if *file == RUNNER {
                fs_err::set_permissions(&blob, Permissions::from_mode(0o755))?;
            }
            replace(&release.path(file), |next| link_or_copy(&blob, next))?;
            mended.push(format!("`{file}` of `{}` release {}", release.manifest.name, release.number));
        }
        Ok(mended)
    }

    /// Deletes each release of `name` that has a damaged file, except the live one, and gives their numbers.
    /// Call it after [`Self::mend`], which repairs what can be repaired.
    pub fn discard_damaged(&self, name: &str) -> Result<Vec<u64>> {
        let model = self.describe(name, &mut Hashes::default());
        let lost = model
            .releases
            .iter()
            .filter(|kept| !kept.damaged.is_empty() && Some(kept.release) != model.current);
        lost.map(|kept| self.discard(&self.folder(name, kept.release)).map(|()| kept.release)).collect()
    }
}

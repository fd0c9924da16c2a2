//! The checks of `verify` on the board's store, which holds its deployed models.

use release::inventory::{Deployed, Inventory, Kept};
use report::{count, shell_word};
use targets::{Check, Status};

use super::{Report, check};

/// Lists `files` in backticks, separated by commas.
fn quoted(files: &[String]) -> String {
    files.iter().map(|file| format!("`{file}`")).collect::<Vec<_>>().join(", ")
}

impl Report {
    /// Adds a check for each problem in the store, or one check that says that there is none.
    pub fn add_store(&mut self, inventory: &Inventory) {
        let Some(any) = inventory.models.first() else {
            return self.add([check("store", Status::Skip, "no model is deployed", None)]);
        };
        let mut checks: Vec<Check> =
            inventory.models.iter().flat_map(|model| self.damage_of(model)).collect();
        let mut note = |status, detail: String, model| {
            checks.push(check("store", status, detail, Some(self.repush_advice(model))))
        };
        if !inventory.damaged.is_empty() {
            note(Status::Fail, format!("the store is damaged: {}", quoted(&inventory.damaged)), any);
        }
        for model in &inventory.models {
            let stale = inventory.stale.iter().filter(|(name, _)| *name == model.name);
            let files: Vec<String> = stale.map(|(_, file)| file.clone()).collect();
            if !files.is_empty() {
                let detail =
                    format!("the cache is damaged, so the next start may take minutes: {}", quoted(&files));
                note(Status::Warn, detail, model);
            }
            let unsealed = inventory.unsealed.iter().filter(|(name, _)| *name == model.name);
            let numbers: Vec<String> = unsealed.map(|(_, number)| number.to_string()).collect();
            if !numbers.is_empty() {
                let which = format!("`{}` release {}", model.name, numbers.join(", "));
                note(
                    Status::Warn,
                    format!("{which}: with no `seal.json`, a damaged manifest could go unseen"),
                    model,
                );
            }
        }
        if inventory.is_read_only {
            let fix =
                "if you did not mount it so, look for the disk's errors in `dmesg`, and replace the card";
            let detail = "the store is on a read-only file system, so no push can change it";
            checks.push(check("store", Status::Warn, detail, Some(fix.into())));
        }
        if checks.is_empty() {
            let releases = count(inventory.models.iter().map(|model| model.releases.len()).sum(), "release");
            let models = count(inventory.models.len(), "model");
            checks.push(check(
                "store",
                Status::Pass,
                format!("{releases} of {models}, and every file is whole"),
                None,
            ));
        }
        self.add(checks);
    }

    /// A failed check for each damaged release of `model`, and one if its `current` link leads to no release.
    fn damage_of(&self, model: &Deployed) -> Vec<Check> {
        let name = &model.name;
        let lost =
            model.current.is_none().then(|| format!("`{name}` is damaged: `current` leads to no release"));
        let describe = |kept: &Kept| {
            let state = if Some(kept.release) == model.current { ", the live one," } else { "" };
            format!("`{name}` release {}{state} is damaged: {}", kept.release, quoted(&kept.damaged))
        };
        let details = model.releases.iter().filter(|kept| !kept.damaged.is_empty()).map(describe);
        lost.into_iter()
            .chain(details)
            .map(|detail| check("store", Status::Fail, detail, Some(self.repush_advice(model))))
            .collect()
    }

    /// The advice to push `model` again, with the command to copy.
    fn repush_advice(&self, model: &Deployed) -> String {
        let source = model.live().into_iter().chain(&model.releases).find_map(|kept| kept.source.as_deref());
        let board = if self.is_seen_from_a_host { shell_word(&self.name) } else { "BOARD".into() };
        format!(
            "run `jdeploy push {} {board} --name {}`, with the flags of its last push",
            source.map_or("MODEL".into(), shell_word),
            shell_word(&model.name)
        )
    }
}

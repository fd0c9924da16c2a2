//! Compares a new release with the live one before the switch, and scores it on the user's labelled pictures.

use std::io::Read;
use std::path::{Path, PathBuf};

use board::protocol::{Event, Phase};
use release::manifest::CARD;
use release::store::{Locked, Release};
use release::succession::{Outline, Score, Terms, needs_replace};
use report::{Result, error};
use serde::de::DeserializeOwned;
use tasks::Task;

use super::assess::{Assessment, Confidence};
use crate::open::child::Launcher;

/// Enforces one push's [`Terms`]. The labelled pictures stay on the board's disk until the guard is dropped.
pub struct ReplacementGuard<'a> {
    terms: &'a Terms,
    folder: PathBuf,
    say: &'a dyn Fn(Event),
}

/// What client programs rely on in `release`: its task and its stages, read from its manifest and its card.
fn outline(release: &Release) -> Result<Outline> {
    release.check(CARD)?;
    Outline::new(&release.manifest, &fs_err::read(release.path(CARD))?)
}

impl<'a> ReplacementGuard<'a> {
    /// Unpacks the labelled pictures of `--validate` from the front of `upload`, if `terms` say that there are any.
    pub fn receive(
        store: &Locked,
        terms: &'a Terms,
        upload: &mut impl Read,
        say: &'a dyn Fn(Event),
    ) -> Result<Self> {
        let guard = Self { terms, folder: store.scratch()?, say };
        if let Some(validation) = &terms.validation {
            let mut tar = upload.take(validation.bytes);
            tar::Archive::new(&mut tar).unpack(&guard.folder).map_err(|cause| {
                error!(Failed, "cannot store the pictures of `--validate`: {cause}")
                    .hint("check the board's free disk space")
            })?;
            std::io::copy(&mut tar, &mut std::io::sink())?;
        }
        Ok(guard)
    }

    /// Says how `new` differs from `live`, and fails if it is another kind of model.
    pub fn compare(&self, new: &Release, live: Option<&Release>) -> Result<()> {
        // A push is how a damaged release is repaired, so a damaged live release blocks nothing.
        let Some(Ok(live)) = live.map(outline) else { return Ok(()) };
        let new = outline(new)?;
        if !self.terms.replace {
            new.admit_after(&live)?;
        }
        new.differences(&live).into_iter().for_each(|line| (self.say)(Event::Note(line)));
        Ok(())
    }

    /// Runs `new`, which has passed its check, and fails if it may not replace `live`.
    /// With `--validate`, it must score well enough against `--at-least` or `live`, and its score is given.
    /// Otherwise it must not find nothing where `live` is sure of something, and the result is `None`.
    pub fn judge(&self, launcher: &Launcher, new: &Release, live: Option<&Release>) -> Result<Option<Score>> {
        if new.manifest.stages().len() > 1 {
            // Each stage was checked alone, and together they may not fit the memory.
            self.assess::<()>(launcher, &Assessment::Answer, new, "running its stages together")?;
        }
        let live = if self.terms.replace { None } else { live };
        let Some(validation) = &self.terms.validation else {
            if let Some(live) = live {
                self.refuse_if_it_finds_nothing(launcher, new, live)?;
            }
            return Ok(None);
        };
        let [pictures, truth] = [&validation.pictures, &validation.truth].map(|path| self.folder.join(path));
        let order = Assessment::Score { pictures, truth };
        let mut score: Score = self.assess(launcher, &order, new, "scoring it")?;
        if let (None, Some(live)) = (validation.at_least, live) {
            let live_score: Score =
                self.assess(launcher, &order, live, "scoring the live release").map_err(|error| {
                    error.within("cannot score the live release").hint("set your own bar with `--at-least`")
                })?;
            score.live = Some(live_score.value);
        }
        score.admit(validation.at_least).map(|()| Some(score))
    }

    /// Fails if `new` finds nothing in any of the pictures where `live` is sure of something.
    fn refuse_if_it_finds_nothing(&self, launcher: &Launcher, new: &Release, live: &Release) -> Result<()> {
        let has_classes = Task::named(&new.manifest.stages()[0].task)?.presence.is_some();
        if !(has_classes && new.manifest.finds_nothing) {
            return Ok(());
        }
        let of_checks = |release: &Release| {
            let names =
                (0..release.manifest.checks).filter_map(|index| release.manifest.check_picture(index));
            names
                .filter(|name| release.check(name).is_ok())
                .map(|name| release.path(&name))
                .collect::<Vec<_>>()
        };
        let order = Assessment::Look { pictures: [of_checks(live), of_checks(new)].concat() };
        let found: Vec<Confidence> =
            self.assess(launcher, &order, new, "looking whether it finds anything")?;
        if found.iter().all(|sight| *sight != Confidence::Nothing) {
            return Ok(());
        }
        // If the live release no longer runs, it counts as finding nothing, and so blocks nothing.
        let known: Vec<Confidence> =
            self.assess(launcher, &order, live, "looking what the live release finds").unwrap_or_default();
        let mut where_live_is_sure =
            found.iter().zip(known).filter(|(_, known)| *known == Confidence::Sure).peekable();
        if where_live_is_sure.peek().is_some()
            && where_live_is_sure.all(|(found, _)| *found == Confidence::Nothing)
        {
            return Err(needs_replace(
                "it finds nothing in the check pictures and built-in photos where the live release finds something",
            ));
        }
        Ok(())
    }

    /// Has a child process carry out `order` on `release`. `step` names the work in progress lines and errors.
    fn assess<T: DeserializeOwned>(
        &self,
        launcher: &Launcher,
        order: &Assessment,
        release: &Release,
        step: &str,
    ) -> Result<T> {
        (self.say)(Event::Update(step.into()));
        let order = serde_json::to_string(order).map_err(std::io::Error::from)?;
        let launcher = Launcher { folders: release.manifest.folders.clone(), ..launcher.clone() };
        let arguments = ["assess".as_ref(), order.as_ref(), Path::as_os_str(&release.folder)];
        Ok(launcher.run(&arguments, step, Phase::Preparing, self.say)?)
    }
}

impl Drop for ReplacementGuard<'_> {
    fn drop(&mut self) {
        // If this fails, the next push deletes the folder.
        drop(std::fs::remove_dir_all(&self.folder));
    }
}

//! The settings that were stated for a release. A retrained model of the same shapes inherits them.

use report::{Context, Kind, Result};
use serde::{Deserialize, Serialize};

use crate::spec::{Origin, stacked};
use crate::{Settings, Spec, card, labels};

/// Keys that make sense only together. Where one is said anew, none of the others is carried over.
const GROUPS: [&[&str]; 2] = [&["preset", "mean", "std"], &["fit", "crop_fraction"]];

/// The settings that were stated for a model, as opposed to those that were worked out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stated {
    /// The shapes that the model's file declares.
    shapes: String,
    /// Whether its export's folder said that its classes exclude each other.
    exclusive_classes: bool,
    /// What flags said.
    flags: Settings,
    /// What its card, metadata and folder said.
    files: Settings,
}

impl Stated {
    /// Reads what [`Self::text`] wrote.
    pub fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).context(Kind::Input, "cannot read what the live release was told")
    }

    /// The text of its file.
    pub fn text(&self) -> Result<String> {
        card::to_toml(self)
    }
}

/// Whether `key` is one of `keys`, or goes together with one.
fn is_covered(key: &str, keys: &[String]) -> bool {
    // A preset names an order of channels too.
    let goes_with = |other: &str| {
        key == other
            || [key, other] == ["channels", "preset"]
            || GROUPS.iter().any(|group| group.contains(&key) && group.contains(&other))
    };
    keys.iter().any(|other| goes_with(other))
}

impl Spec {
    /// What has been stated for this model. It names no file, so it means the same on any machine.
    pub fn stated(&self) -> Result<Stated> {
        let said = |origins: std::ops::RangeInclusive<Origin>| {
            labels::written_out(&stacked(self.layers.iter().filter(|(origin, _)| origins.contains(origin))))
        };
        Ok(Stated {
            shapes: self.source.signature(),
            exclusive_classes: self.has_exclusive_classes,
            flags: said(Origin::Flags..=Origin::LiveFlags)?,
            files: said(Origin::Card..=Origin::LiveFiles)?,
        })
    }

    /// Inherits the settings that were stated for the `live` release, if that model had the same shapes.
    /// A setting that is stated anew now is not inherited.
    pub fn inherit(&mut self, live: &Stated) -> Result<()> {
        let now = self.stated()?;
        if now.shapes != live.shapes {
            return Ok(());
        }
        // An old flag still overrides a file's setting, unless that setting has changed since.
        let old_files = live.files.entries();
        let changed =
            now.files.entries().into_iter().filter(|(key, value)| old_files.get(key) != Some(value));
        let mut said_anew: Vec<String> =
            now.flags.entries().into_iter().chain(changed).map(|(key, _)| key).collect();
        self.add(Origin::LiveFlags, live.flags.without(|key| is_covered(key, &said_anew)));

        // A card is complete, so a key that was removed from it is not inherited.
        // Nor is one for a checkpoint, whose library gives all settings.
        if self.export.is_none() && !self.card.as_ref().is_some_and(|card| card.is_file()) {
            said_anew.extend(now.files.entries().into_iter().map(|(key, _)| key));
            self.add(Origin::LiveFiles, live.files.without(|key| is_covered(key, &said_anew)));
            self.has_exclusive_classes |= live.exclusive_classes;
        }
        Ok(())
    }
}

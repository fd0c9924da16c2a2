//! The settings that were stated for a release. A retrained model of the same shapes inherits them.

use report::{Context, Kind, Result};
use serde::{Deserialize, Serialize};

use crate::spec::{Origin, stacked};
use crate::{Settings, Spec, card, labels};

/// Keys that make sense only together. If one of a group is stated anew, none of that group is inherited.
const GROUPS: [&[&str]; 2] = [&["preset", "mean", "std"], &["fit", "crop_fraction"]];

/// The settings that flags or files stated for a model, as opposed to those that were inferred from its graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stated {
    /// The shapes that the model's file declares.
    shapes: String,
    /// Whether the export's folder said that the model's classes exclude each other.
    exclusive_classes: bool,
    /// The settings from flags.
    flags: Settings,
    /// The settings from the model's card, its metadata and its export's folder.
    files: Settings,
}

impl Stated {
    /// Reads what [`Self::text`] wrote.
    pub fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).context(Kind::Input, "cannot read what the live release was told")
    }

    /// The TOML text in which a release stores these settings.
    pub fn text(&self) -> Result<String> {
        card::to_toml(self)
    }
}

/// Whether stating `keys` anew replaces the old value of `key`: it is one of them, or belongs together with one.
fn is_covered(key: &str, keys: &[String]) -> bool {
    // A preset includes a channel order, so a new preset replaces an old `channels` too.
    let goes_with = |other: &str| {
        key == other
            || [key, other] == ["channels", "preset"]
            || GROUPS.iter().any(|group| group.contains(&key) && group.contains(&other))
    };
    keys.iter().any(|other| goes_with(other))
}

impl Spec {
    /// The settings that have been stated for this model, for storing with a release.
    /// Files of labels and colours are replaced by their entries, so that the result is valid on any machine.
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
        // A checkpoint inherits no file settings either, since its library gives all of them.
        if self.export.is_none() && !self.card.as_ref().is_some_and(|card| card.is_file()) {
            said_anew.extend(now.files.entries().into_iter().map(|(key, _)| key));
            self.add(Origin::LiveFiles, live.files.without(|key| is_covered(key, &said_anew)));
            self.has_exclusive_classes |= live.exclusive_classes;
        }
        Ok(())
    }
}

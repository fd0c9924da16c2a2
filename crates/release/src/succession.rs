//! The conditions on which a new release may replace the live one, whose answers programs rely on.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use pipeline::file::{self, Entry};
use report::{Context, Error, Kind, Result, count, error};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vision::card::Listing;
use vision::{Card, Settings, labels};

use crate::Manifest;
use crate::manifest::CARD;

/// A score is refused if it is worse than the live release's by more than this fraction.
const CLEARLY_WORSE: f64 = 0.05;

/// The user's conditions for replacing the live release, in addition to the check of the answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    /// Whether it may be another kind of model than the live one, or a worse one.
    pub replace: bool,
    /// The labelled pictures that the new release is scored on.
    pub validation: Option<Validation>,
}

/// Labelled pictures, which travel as a tar in front of the release's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Validation {
    /// The size of the pictures' tar.
    pub bytes: u64,
    /// The path of the picture, or of the folder of pictures, within the tar.
    pub pictures: PathBuf,
    /// The path of the ground truth within the tar.
    pub truth: PathBuf,
    /// The figure that the release must reach, in place of the live release's.
    pub at_least: Option<f64>,
}

/// How a release scored on labelled pictures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Score {
    /// What the figure is called, such as "mAP".
    pub name: String,
    /// The figure.
    pub value: f64,
    /// Whether a better release has a higher one.
    pub higher_is_better: bool,
    /// How many pictures were scored.
    pub pictures: usize,
    /// The figure of the release that was live, if that was scored too.
    pub live: Option<f64>,
}

impl Score {
    /// Fails if it is worse than `at_least` or, without that, clearly worse than the live release's.
    pub fn admit(&self, at_least: Option<f64>) -> Result<()> {
        let sign = if self.higher_is_better { 1.0 } else { -1.0 };
        let is_worse_than = |bar: f64| sign * self.value < sign * bar;
        match (at_least, self.live) {
            (Some(bar), _) if is_worse_than(bar) => {
                Err(error!(Input, "its {self}, which misses the {bar} of `--at-least`")
                    .hint("check its preprocessing with `jdeploy inspect`, or lower the bar"))
            }
            (None, Some(live)) if is_worse_than(live * (1.0 - sign * CLEARLY_WORSE)) => {
                Err(error!(Input, "its {self}").hint(
                    "check its preprocessing with `jdeploy inspect`, or set your own bar with `--at-least`",
                ))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} is {:.4}", self.name, count(self.pictures, "picture"), self.value)?;
        self.live.iter().try_for_each(|live| write!(f, ", against the live release's {live:.4}"))
    }
}

/// What client programs rely on in a release: its task and its stages.
pub struct Outline {
    task: String,
    stages: Vec<StageOutline>,
}

/// What programs rely on in one stage's answers.
struct StageOutline {
    /// `None` for a single model.
    name: Option<String>,
    /// The stage that it runs on.
    from: Option<String>,
    task: String,
    settings: Settings,
}

/// The error for a release that may follow the live one only on request.
pub fn needs_replace(why: impl fmt::Display) -> Error {
    error!(Input, "{why}")
        .hint("add `--replace` if that is what you mean, or give this model a name of its own with `--name`")
}

impl Outline {
    /// The outline of the release with this `manifest` and this `card` file.
    pub fn new(manifest: &Manifest, card: &[u8]) -> Result<Self> {
        let text = str::from_utf8(card).context(Kind::Input, "the card is damaged")?;
        let task = manifest.task.clone();
        if !manifest.is_pipeline() {
            let stage = StageOutline {
                name: None,
                from: None,
                task: task.clone(),
                settings: Card::parse(text)?.settings,
            };
            return Ok(Self { task, stages: vec![stage] });
        }
        let stage = |Entry { keys, card, .. }| StageOutline {
            name: Some(keys.name),
            from: keys.from,
            task: card.settings.task.clone().unwrap_or_default(),
            settings: card.settings,
        };
        Ok(Self { task, stages: file::parse(CARD.as_ref(), text)?.into_iter().map(stage).collect() })
    }

    fn stage_named_like(&self, other: &StageOutline) -> Option<&StageOutline> {
        self.stages.iter().find(|stage| stage.name == other.name)
    }

    /// Fails if programs that were written for the `live` release would misread this one's answers.
    /// A pipeline may gain stages.
    pub fn admit_after(&self, live: &Self) -> Result<()> {
        if self.task != live.task {
            return Err(needs_replace(format!(
                "its task is `{}`, and the live release's is `{}`",
                self.task, live.task
            )));
        }
        for old in &live.stages {
            let Some(new) = self.stage_named_like(old) else {
                return Err(needs_replace(format!(
                    "it lacks the live release's stage `{}`",
                    old.name.as_deref().unwrap_or_default()
                )));
            };
            if let Some(why) = new.incompatibility_with(old) {
                return Err(needs_replace(new.labelled(why)));
            }
        }
        Ok(())
    }

    /// A line for each stage whose settings are not those of the `live` release.
    pub fn differences(&self, live: &Self) -> Vec<String> {
        self.stages
            .iter()
            .filter_map(|new| Some(new.labelled(new.differences(live.stage_named_like(new)?)?)))
            .collect()
    }
}

impl StageOutline {
    fn labelled(&self, line: String) -> String {
        match &self.name {
            Some(name) => format!("stage `{name}`: {line}"),
            None => line,
        }
    }

    fn classes(&self) -> &[String] {
        if let Some(Listing::Inline(names)) = &self.settings.labels { names } else { &[] }
    }

    /// Why programs that were written for the `live` stage would misread this one's answers, if they would.
    fn incompatibility_with(&self, live: &Self) -> Option<String> {
        let [old, new] = [live.classes(), self.classes()];
        // Giving a name to a class that had none changes no meaning.
        let is_renamed = |id: &usize| old[*id] != new[*id] && old[*id] != labels::placeholder(*id);
        let why = if self.task != live.task {
            format!("its task is `{}`, and the live release's is `{}`", self.task, live.task)
        } else if self.from != live.from {
            "it has another `from` than in the live release".to_owned()
        } else if old.len() != new.len() {
            format!("it has {}, and the live release has {}", count(new.len(), "class"), old.len())
        } else if let Some(id) = (0..old.len()).find(is_renamed) {
            format!("its class {id} is `{}`, and the live release's is `{}`", new[id], old[id])
        } else if live.settings.has_pixel_values() && !self.settings.has_pixel_values() {
            "it takes only tensors, and the live release takes pictures".to_owned()
        } else {
            return None;
        };
        Some(why)
    }

    /// A line on the settings that are not those of the `live` release, if there are any.
    fn differences(&self, live: &Self) -> Option<String> {
        let [old, new] = [live, self].map(|outline| outline.settings.entries());
        let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
        let text = |value: Option<&Value>| {
            value.map_or("the default".into(), |value| value.to_string().replace('"', ""))
        };
        let change = |key: &String| match key.as_str() {
            "labels" | "colors" | "alphabet" => format!("other {key}"),
            _ => format!("{key} {} (was {})", text(new.get(key)), text(old.get(key))),
        };
        let changes: Vec<String> =
            keys.into_iter().filter(|&key| old.get(key) != new.get(key)).map(change).collect();
        (!changes.is_empty()).then(|| format!("unlike the live release, it has {}", changes.join(", ")))
    }
}

//! Says in plain words where a model's settings came from.

use crate::{Origin, Spec};

/// A group of a card's keys that a user thinks of as one thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// What the model does, and how its outputs are read.
    Task,
    /// The names of its classes, or its alphabet.
    ClassNames,
    /// Which of a detector's boxes are kept.
    Thresholds,
    /// How a picture is brought to the input's size.
    Resizing,
    /// What a pixel's values become.
    PixelValues,
}

impl Topic {
    /// The topics of a model's answers.
    pub const ANSWERS: [Self; 3] = [Self::Task, Self::ClassNames, Self::Thresholds];
    /// The topics of a model that takes pictures.
    pub const PICTURES: [Self; 2] = [Self::Resizing, Self::PixelValues];

    /// The topic that the card's `key` belongs to; `None` if it belongs to none.
    fn of_key(key: &str) -> Option<Self> {
        Some(match key {
            "task" | "head" | "output" | "scores" | "blank" | "points" | "point_units" => Self::Task,
            "labels" | "words" | "alphabet" => Self::ClassNames,
            "threshold" | "iou" | "suppress" | "every_class" | "max_detections" | "max_per_class" => {
                Self::Thresholds
            }
            "size" | "fit" | "crop_fraction" | "crop_rounding" | "resample" | "fill" | "anchor"
            | "shorter_side" => Self::Resizing,
            "preset" | "mean" | "std" | "channels" | "deep_pixels" => Self::PixelValues,
            _ => return None,
        })
    }

    /// The topic's name in messages.
    fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::ClassNames => "class names",
            Self::Thresholds => "thresholds",
            Self::Resizing => "resizing",
            Self::PixelValues => "pixel values",
        }
    }
}

/// Joins `items` as in a sentence: "a", "a and b", or "a, b and c".
fn listed(items: &[String]) -> String {
    match items {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

impl Spec {
    /// Where the settings of `topic` came from, such as "from the card". `None` if that is not worth saying.
    fn origin_of(&self, topic: Topic) -> Option<String> {
        let mut keys = self.settled_keys();
        keys.retain(|(_, key)| Topic::of_key(key) == Some(topic));
        let is_set = |names: &[&str]| keys.iter().any(|(_, key)| names.contains(&key.as_str()));
        let has_stated_task = keys
            .iter()
            .any(|(origin, key)| *origin != Origin::Usual && ["task", "head"].contains(&key.as_str()));
        let mut names: Vec<String> = Vec::new();
        if topic == Topic::Task && !has_stated_task {
            names.push("the file".into());
        }
        for (origin, _) in &keys {
            let name = match (origin, topic) {
                // Skip these: the user is already told the model's family, which implies its task and thresholds.
                (Origin::Usual, Topic::Task | Topic::Thresholds) => continue,
                (Origin::Usual, _) => "its family's defaults".into(),
                _ => origin.to_string(),
            };
            if !names.contains(&name) {
                names.push(name);
            }
        }
        match topic {
            Topic::Resizing if !is_set(&["fit", "crop_fraction"]) => Some("by default".into()),
            _ if names.is_empty() => None,
            _ => Some(format!("from {}", listed(&names))),
        }
    }

    /// Where the settings of `topics` came from, such as "task and class names from the card; resizing by default".
    pub fn origins_of(&self, topics: &[Topic]) -> String {
        let mut groups: Vec<(String, Vec<String>)> = Vec::new();
        for &topic in topics {
            let Some(origin) = self.origin_of(topic) else { continue };
            match groups.iter_mut().find(|(known, _)| *known == origin) {
                Some((_, names)) => names.push(topic.name().into()),
                None => groups.push((origin, vec![topic.name().into()])),
            }
        }
        let phrases: Vec<String> =
            groups.iter().map(|(origin, names)| format!("{} {origin}", listed(names))).collect();
        phrases.join("; ")
    }
}

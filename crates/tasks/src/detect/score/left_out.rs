//! What a dataset holds that a score does not cover.

use std::collections::BTreeMap;

use report::count;
use serde_json::{Value, json};

use crate::truth::some_of;

/// The labels and pictures of a dataset that a score leaves out or treats specially, for the user's information.
#[derive(Clone, Default)]
pub struct LeftOut {
    /// The number of objects of each category that the model lacks, or that `--classes` does not name.
    pub categories: BTreeMap<String, usize>,
    /// The label files, or COCO's images, that belong to none of the pictures.
    pub unused: Vec<String>,
    /// The pictures that have no label file.
    pub unlabelled: Vec<String>,
    /// The number of lines in the label files that repeat an earlier line.
    pub repeats: usize,
}

impl LeftOut {
    pub fn json(&self) -> Value {
        json!({
            "categories": self.categories,
            "unused_labels": self.unused.len(),
            "unlabelled_pictures": self.unlabelled.len(),
            "repeated_lines": self.repeats,
        })
    }

    /// A sentence for each kind of thing that is left out.
    pub fn sentences(&self) -> Vec<String> {
        let quoted =
            |names: &[String]| some_of(&names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>());
        let mut sentences = Vec::new();
        if !self.categories.is_empty() {
            let each =
                |(name, objects): (&String, &usize)| format!("`{name}` ({})", count(*objects, "object"));
            let categories: Vec<String> = self.categories.iter().map(each).collect();
            sentences.push(format!(
                "not scored, since the model does not look for them: {}",
                some_of(&categories)
            ));
        }
        if !self.unused.is_empty() {
            sentences.push(format!(
                "not scored, since no picture goes with their labels: {}",
                quoted(&self.unused)
            ));
        }
        if !self.unlabelled.is_empty() {
            sentences.push(format!(
                "scored as empty, since they have no label file: {}",
                quoted(&self.unlabelled)
            ));
        }
        if self.repeats > 0 {
            sentences.push(format!("not scored: {} in the labels", count(self.repeats, "repeated line")));
        }
        sentences
    }
}

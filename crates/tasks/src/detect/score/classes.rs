//! Pairs the categories of a dataset with the classes of a model.
//!
//! A slot is a row of the model's scores. Some slots are no class of object: the background, or an unused ID.

use std::collections::{BTreeMap, BTreeSet};

use report::{Result, count, error};
use serde::Serialize;
use vision::labels::is_background;

use crate::detect::Detector;
use crate::truth::{composed, some_of};

/// The detector families whose class 0 is the background, whatever the labels call it.
const BACKGROUND_FIRST: [&str; 3] = ["ssd", "ultraface", "torchvision-ssd"];
/// The detector family that has one slot more than it has classes. Training leaves the first or the last unused.
const SPARE_AT_EITHER_END: &str = "rf-detr";

/// One category of a dataset.
pub struct Category {
    pub id: i64,
    pub name: String,
}

/// How the categories were paired with the classes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ground {
    /// By their equal names.
    Name,
    /// By their order: the model names no class, and has as many as the dataset.
    Order,
    /// By their numbers: the dataset names no category.
    Number,
}

/// Which of the model's classes each of the dataset's categories stands for.
pub struct Pairing {
    /// What the pairing is based on.
    pub ground: Ground,
    /// The class ID for each category ID that has one.
    pub classes: BTreeMap<i64, usize>,
}

/// The classes of a model.
pub struct ModelClasses<'a> {
    labels: &'a [String],
    /// The name of the model's family.
    family: &'a str,
}

/// `name` with its case, separators and accents normalised, for loose matching.
fn normalised(name: &str) -> String {
    composed(name).to_lowercase().replace(['_', '-', ' '], "")
}

impl<'a> ModelClasses<'a> {
    pub(in crate::detect) fn of(detector: &'a Detector) -> Self {
        Self { labels: &detector.recipe.labels, family: detector.family.name }
    }

    /// The classes that stand for objects: all but the background and the unused slots.
    fn object_classes(&self) -> Vec<usize> {
        let is_spare = |class: usize| {
            let label = &self.labels[class];
            class == 0 && BACKGROUND_FIRST.contains(&self.family)
                || is_background(label)
                || label.eq_ignore_ascii_case("N/A")
        };
        (0..self.labels.len()).filter(|&class| !is_spare(class)).collect()
    }

    /// Whether the classes have only the default labels: `class 0`, `class 1` and so on.
    fn are_unnamed(&self) -> bool {
        self.object_classes().into_iter().all(|class| self.labels[class] == format!("class {class}"))
    }

    /// Fails for an RF-DETR model with no labels, since only labels can tell which of its slots is the unused one.
    fn check_spare_slot(&self) -> Result<()> {
        if self.family == SPARE_AT_EITHER_END && self.are_unnamed() {
            return Err(error!(
                Input,
                "the model names no classes, and its spare slot may be its first or its last"
            )
            .hint("name its classes with `--labels`"));
        }
        Ok(())
    }

    /// Pairs a dataset's named `categories`, which come in the order of their IDs, with the model's classes.
    /// They are paired by name. If the model's classes have no names, they are paired by order and must be as many.
    pub fn pair_named(&self, categories: &[Category]) -> Result<Pairing> {
        // Of two classes with one name the later is taken, since the earlier is a supercategory.
        let classes_by = |key: fn(&str) -> String| -> BTreeMap<String, usize> {
            self.labels.iter().enumerate().map(|(class, label)| (key(label), class)).collect()
        };
        let exact = classes_by(composed);
        let loose = classes_by(normalised);
        let by_name = |category: &Category| {
            let class =
                exact.get(&composed(&category.name)).or_else(|| loose.get(&normalised(&category.name)))?;
            Some((category.id, *class))
        };
        let classes: BTreeMap<i64, usize> = categories.iter().filter_map(by_name).collect();
        let object_classes = self.object_classes();
        if !self.are_unnamed() || classes.values().any(|class| object_classes.contains(class)) {
            return Ok(Pairing { ground: Ground::Name, classes });
        }
        self.check_spare_slot()?;
        let ids: Vec<i64> = categories
            .iter()
            .filter(|entry| !is_background(&entry.name))
            .map(|category| category.id)
            .collect();
        if ids.len() != object_classes.len() {
            return Err(error!(
                Input,
                "the model has {} with no names, and the truth names {}",
                count(object_classes.len(), "class"),
                ids.len()
            )
            .hint("name the model's classes with `--labels`"));
        }
        Ok(Pairing { ground: Ground::Order, classes: ids.into_iter().zip(object_classes).collect() })
    }

    /// Pairs the class `numbers` of a dataset that has no names with the model's classes.
    /// If the model has slots that are no classes, the numbers may count those slots or skip them.
    /// Fails if neither reading fits, or if both fit and differ.
    pub fn pair_numbered(&self, numbers: &BTreeSet<i64>) -> Result<Pairing> {
        self.check_spare_slot()?;
        let object_classes = self.object_classes();
        let reading = |class_of: &dyn Fn(usize) -> Option<usize>| -> Option<BTreeMap<i64, usize>> {
            numbers.iter().map(|&number| Some((number, class_of(number.try_into().ok()?)?))).collect()
        };
        let counting = reading(&|number| object_classes.contains(&number).then_some(number));
        let skipping = reading(&|number| object_classes.get(number).copied());
        let hint = "list the names of the truth's classes in a `classes.txt` beside its labels";
        match (counting, skipping) {
            (Some(counting), Some(skipping)) if counting != skipping => {
                Err(error!(Input, "the truth's class numbers could count the model's background or skip it")
                    .hint(hint))
            }
            (Some(classes), _) | (_, Some(classes)) => Ok(Pairing { ground: Ground::Number, classes }),
            (None, None) => Err(error!(
                Input,
                "the truth has class {}, and the model's run from 0 to {}",
                numbers.last().unwrap_or(&0),
                object_classes.len().saturating_sub(1)
            )
            .hint(hint)),
        }
    }

    /// The categories that will not be scored, by name, each with its number of objects.
    /// They are those with `objects` that are paired with no class, or with a class that is not `wanted`.
    /// Fails if a category and a wanted class are both unpaired, since they may be one thing under two names.
    pub fn left_out(
        &self,
        pairing: &Pairing,
        categories: &[Category],
        objects: &BTreeMap<i64, usize>,
        wanted: &[bool],
    ) -> Result<BTreeMap<String, usize>> {
        let mut left_out = BTreeMap::new();
        let mut unpaired = Vec::new();
        for Category { id, name } in categories {
            let Some(&number) = objects.get(id) else { continue };
            match pairing.classes.get(id) {
                Some(&class) if wanted[class] => continue,
                Some(_) => {}
                None => unpaired.push(format!("`{name}` ({})", count(number, "object"))),
            }
            *left_out.entry(name.clone()).or_default() += number;
        }
        let paired: BTreeSet<usize> = pairing.classes.values().copied().collect();
        let spare =
            self.object_classes().into_iter().filter(|class| wanted[*class] && !paired.contains(class));
        let spare: Vec<String> = spare.map(|class| format!("`{}`", self.labels[class])).collect();
        if unpaired.is_empty() || spare.is_empty() {
            return Ok(left_out);
        }
        Err(error!(
            Input,
            "the names of the classes differ: only the truth has {}, and only the model has {}",
            some_of(&unpaired),
            some_of(&spare)
        )
        .hint("give the model the truth's names with `--labels`, or score only the classes that both have with `--classes`"))
    }
}

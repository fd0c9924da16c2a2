//! How often the true class came first, and among the first five.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use report::{Result, count, ensure, error};
use serde_json::{Value, json};

use super::Ranking;
use crate::Answer;
use crate::truth::{self, Headline, Known, Scorer};

/// Scores a classifier's top-1 and top-5 accuracy.
#[derive(Default)]
pub struct Accuracy {
    path: PathBuf,
    /// The true class of each picture; `None` if the file has no line for the picture.
    truths: Vec<Option<usize>>,
    /// The number of pictures that have been scored.
    pictures: AtomicUsize,
    /// The number of pictures whose true class came first.
    first: AtomicUsize,
    /// The number of pictures whose true class was among the first five.
    in_five: AtomicUsize,
}

impl Accuracy {
    /// Reads the true classes of `pictures` from the file at `path`, which gives them as `labels` or as class IDs.
    pub fn new(path: &Path, pictures: &[Known], labels: &[String]) -> Result<Self> {
        let ids: HashMap<String, usize> =
            labels.iter().enumerate().rev().map(|(id, label)| (truth::composed(label), id)).collect();
        // A word is read both as a label and as an ID, in that order. Both fit where classes are named by numbers.
        let class = |word: &str| {
            let readings = [ids.get(word).copied(), word.parse().ok().filter(|id| *id < labels.len())];
            readings.iter().any(Option::is_some).then_some(readings)
        };
        let form = format!("a label or an ID below {}, as in `cat.jpg 0`", labels.len());
        let readings = truth::in_lines(path, pictures, ["class", &form], class)?;
        let [are_labels, are_ids] =
            [0, 1].map(|at| readings.iter().flatten().all(|reading| reading[at].is_some()));
        if are_labels && are_ids && readings.iter().flatten().any(|[label, id]| label != id) {
            return Err(error!(Input, "the numbers in `{}` could be labels or IDs, which name different classes", path.display())
                .hint("score pictures of the first and the last class too, or give the classes names that are no numbers"));
        }
        let pick = |[label, id]: [Option<usize>; 2]| if are_labels { label } else { id.or(label) };
        let truths = readings.into_iter().map(|reading| pick(reading?)).collect();
        Ok(Self { path: path.to_owned(), truths, ..Self::default() })
    }
}

impl Scorer for Accuracy {
    fn sources(&self) -> Vec<PathBuf> {
        vec![self.path.clone()]
    }

    fn add(&self, index: usize, answer: &dyn Answer) -> Result<Value> {
        let truth = self.truths[index].ok_or_else(truth::no_line)?;
        let best = &answer.downcast::<Ranking>().best;
        let place = best.iter().take(5).position(|class| class.id == truth);
        self.pictures.fetch_add(1, Relaxed);
        self.first.fetch_add(usize::from(place == Some(0)), Relaxed);
        self.in_five.fetch_add(usize::from(place.is_some()), Relaxed);
        Ok(json!({"truth": truth}))
    }

    fn summary(&self) -> Result<(Value, String)> {
        let pictures = self.pictures.load(Relaxed);
        ensure!(pictures > 0, Input, "no picture could be scored against `--truth`");
        let [top1, top5] =
            [&self.first, &self.in_five].map(|hits| hits.load(Relaxed) as f64 / pictures as f64);
        let text = format!(
            "top-1 {:.2}%, top-5 {:.2}% over {}",
            100.0 * top1,
            100.0 * top5,
            count(pictures, "picture")
        );
        Ok((json!({"pictures": pictures, "top1": top1, "top5": top5}), text))
    }

    fn headline(&self) -> Result<Headline> {
        Ok(Headline::higher("top-1", &self.summary()?.0["top1"]))
    }
}

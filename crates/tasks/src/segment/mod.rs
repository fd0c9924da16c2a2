//! `segment`: a class for each pixel of a picture.

mod gpu;
mod iou;
mod mask;
mod overlay;

use std::sync::Arc;

use graph::Tensor;
use report::{Result, count, ensure};
use serde_json::{Value, json};
use vision::Canvas;

use crate::check::{Agreement, Tolerance};
use crate::evidence::Evidence;
use crate::files::FileKind;
use crate::parameters::Parameters;
use crate::truth::TruthFlag;
use crate::{
    Answer, Array, Claim, Compare, Comparison, Decoder, Definition, Deviation, GpuDecoder, Measure,
    Prediction, Query, Recipe, Row, Spare, classes,
};
pub use mask::{Mask, Share};
pub use overlay::overlay;

const MASK: FileKind = FileKind {
    name: "mask",
    key: "mask",
    ending: ".mask.png",
    media_type: "image/png",
    about: "the mask, a PNG of class IDs",
};

/// The task.
pub static TASK: Definition = Definition {
    name: "segment",
    command: "segment",
    about: "Give each pixel a class: writes a mask and an overlay",
    recognise,
    open,
    rows: |json| Row::of_classes(&json["classes"], "share"),
    files: &[MASK],
    draws: true,
    truth: Some(TruthFlag {
        value_name: "DIR",
        help: "Report mean IoU against the masks in this folder: NAME.truth.png, NAME.mask.png or NAME.png",
        scorer: |decoder, folder, pictures, _| {
            Ok(Box::new(iou::MeanIou::new(folder, pictures, &decoder.downcast::<Segmenter>().0)?))
        },
    }),
    measure: Some(Measure {
        about: "the masks",
        tolerance: 0.015,
        parameters: Parameters::default,
        between: deviation,
    }),
    presence: Some(presence),
    ..Definition::PLAIN
};

/// How surely the mask holds any of `classes`, by the share of the picture that they cover.
/// A quarter of the picture or more gives 1, since a photo's subject covers about that much.
fn presence(answer: &dyn Answer, classes: &[usize]) -> f32 {
    let mask = &answer.downcast::<Segmented>().mask;
    let covered = mask.ids().filter(|id| classes.contains(id)).count();
    (4.0 * covered as f32 / mask.ids().count() as f32).min(1.0)
}

/// Counts the pixels whose class has changed.
/// The total is capped at five times the pixels outside the commonest class.
/// Otherwise a wide background could hide the loss of small objects.
fn deviation(actual: &dyn Answer, expected: &dyn Answer) -> Deviation {
    let [actual, expected] = [actual, expected].map(|answer| &answer.downcast::<Segmented>().mask);
    let mut pixels = vec![0_usize; 1 << 16];
    expected.ids().for_each(|id| pixels[id] += 1);
    let all = pixels.iter().sum::<usize>();
    let commonest = pixels.iter().max().copied().unwrap_or(0);
    let changed = actual.ids().zip(expected.ids()).filter(|(a, b)| a != b).count();
    Deviation { changed: changed as f64, total: all.min(5 * (all - commonest)) as f64 }
}

/// A model may be a segmenter if its first output is a spatial map, unless its one channel looks like a depth.
fn recognise(evidence: &Evidence) -> Claim {
    let Some(output) = evidence.first_output().ok().filter(|output| output.is_map()) else {
        return Claim::No;
    };
    let refutation = (output.depth == 1 && evidence.is_magnitude())
        .then(|| "its one channel is never negative and is no probability".to_owned());
    let shape = match evidence.could_be_a_grid() {
        true => {
            "its coarse map may be a segmenter's, or the grid of an object detector of no family that we know"
        }
        false => "it gives a map",
    };
    classes::claim(evidence, output.depth, refutation, shape)
}

/// Makes a segmenter's decoder. Fails unless the first output is a spatial map whose class IDs fit 16 bits.
fn open(evidence: &Evidence) -> Result<Arc<dyn Decoder>> {
    let port = &evidence.outputs[0];
    ensure!(
        evidence.first_output()?.is_map(),
        Input,
        "`{}` has shape {:?}, which is no map",
        port.name,
        port.shape
    );
    Ok(Arc::new(Segmenter(classes::recipe(evidence, 65535)?.into())))
}

/// A segmenter's answer.
struct Segmented {
    mask: Mask,
    recipe: Arc<Recipe>,
}

impl Prediction {
    /// A segmenter's mask.
    pub fn mask(&self) -> Option<&Mask> {
        self.get::<Segmented>().map(|answer| &answer.mask)
    }

    /// A segmenter's mask to change, unless a clone shares it.
    #[doc(hidden)]
    pub fn mask_mut(&mut self) -> Option<&mut Mask> {
        Some(&mut self.answer_mut()?.get_mut::<Segmented>()?.mask)
    }
}

impl Answer for Segmented {
    fn json(&self, page: bool) -> Value {
        let class = |share: Share| {
            let mut class = json!(share);
            if page {
                class["color"] = json!(self.recipe.colors[share.id]);
            }
            class
        };
        let classes: Vec<Value> = self.mask.shares(&self.recipe).into_iter().map(class).collect();
        json!({"width": self.mask.size().width, "height": self.mask.size().height, "classes": classes})
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        let shares = self.mask.shares(&self.recipe);
        let classes =
            Array::classes(shares.iter().map(|class| (class.id, &*class.label, class.share as f32)));
        [self.mask.array()].into_iter().chain(classes).collect()
    }

    fn file(&self, _index: usize) -> Result<Vec<u8>> {
        self.mask.png(&self.recipe)
    }

    fn draw(&self, canvas: &mut Canvas, legend: bool) {
        let shares = if legend { self.mask.shares(&self.recipe) } else { Vec::new() };
        overlay(canvas, &self.mask, &self.recipe, &shares);
    }

    fn degeneracy(&self) -> Option<&'static str> {
        // The mask is degenerate if a mask of only its commonest class would pass the check.
        let mut shares: Vec<f64> = self.mask.shares(&self.recipe).iter().map(|class| class.share).collect();
        if self.recipe.is_multilabel() {
            shares.push(1.0 - shares.iter().sum::<f64>());
        }
        let commonest = shares.iter().copied().reduce(f64::max)? / shares.iter().sum::<f64>();
        (commonest >= Tolerance::EQUAL).then_some("one class everywhere")
    }
}

struct Segmenter(Arc<Recipe>);

impl Segmenter {
    /// An answer whose mask is yet to be filled. It reuses the memory of `spare` if that is a segmenter's answer.
    fn blank(&self, spare: Spare) -> Box<Segmented> {
        let spare = spare.and_then(|answer| answer.get_mut::<Segmented>());
        let mask = spare.map(|answer| std::mem::take(&mut answer.mask)).unwrap_or_default();
        Box::new(Segmented { mask, recipe: self.0.clone() })
    }
}

impl Decoder for Segmenter {
    fn decode(&self, outputs: Vec<Tensor>, query: Query, spare: Spare) -> Result<Box<dyn Answer>> {
        let mut answer = self.blank(spare);
        answer.mask.fill(&self.0, &outputs[0].data, query.size)?;
        Ok(answer)
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.0)
    }

    fn summary(&self) -> Option<String> {
        Some(count(self.0.labels.len(), "class"))
    }

    fn on_gpu(&self) -> Option<&dyn GpuDecoder> {
        Some(self)
    }
}

impl Compare for Segmenter {
    /// Enough of the two masks' pixels must have the same class.
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        let [actual, expected] =
            [answers.actual, answers.expected].map(|answer| &answer.downcast::<Segmented>().mask);
        let equal = actual.ids().zip(expected.ids()).filter(|(a, b)| a == b).count();
        let share = equal as f64 / expected.ids().count() as f64;
        agreement.mask = Some(share);
        Ok(share >= answers.limits.equal)
    }
}

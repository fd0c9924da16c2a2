//! `segment`: a class for each pixel of a picture.

mod gpu;
mod iou;
mod mask;
mod overlay;

use std::path::Path;

use graph::Tensor;
use report::{Result, count, ensure};
use serde_json::{Value, json};
use vision::Picture;

use crate::check::{Agreement, Tolerance};
use crate::evidence::Evidence;
use crate::files::FileKind;
use crate::parameters::Parameters;
use crate::truth::{Known, Scorer, TruthFlag};
use crate::{
    Array, Claim, Comparison, Decoder, Decoding, Definition, Deviation, GpuDecoder, Measure, Prediction,
    Query, Recipe, Row, Task, classes,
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

/// The share of the picture that `classes` cover, against the quarter that a photo's subject covers at least.
fn presence(prediction: &Prediction, classes: &[usize]) -> f32 {
    let mask = prediction.mask().expect("it is a segmenter's");
    let covered = mask.ids().filter(|id| classes.contains(id)).count();
    (4.0 * covered as f32 / mask.ids().count() as f32).min(1.0)
}

/// The pixels that have changed class. So that a wide background cannot hide the loss of small objects,
/// a mask counts for at most five times the pixels outside its commonest class.
fn deviation(actual: &Prediction, expected: &Prediction) -> Deviation {
    let [actual, expected] = [actual, expected].map(|answer| answer.mask().expect("it is a segmenter's"));
    let mut pixels = vec![0_usize; 1 << 16];
    expected.ids().for_each(|id| pixels[id] += 1);
    let (all, commonest) = (pixels.iter().sum::<usize>(), pixels.iter().max().copied().unwrap_or(0));
    let changed = actual.ids().zip(expected.ids()).filter(|(a, b)| a != b).count();
    Deviation { changed: changed as f64, total: all.min(5 * (all - commonest)) as f64 }
}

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

fn open(evidence: &Evidence) -> Result<Decoding> {
    let port = &evidence.outputs[0];
    ensure!(
        evidence.first_output()?.is_map(),
        Input,
        "`{}` has shape {:?}, which is no map",
        port.name,
        port.shape
    );
    Ok(Decoding::by(Segmenter(classes::recipe(evidence, Task::new(&TASK), 65535)?)))
}

impl Prediction {
    /// A segmenter's mask.
    pub fn mask(&self) -> Option<&Mask> {
        self.get()
    }
}

struct Segmenter(Recipe);

impl Decoder for Segmenter {
    type Answer = Mask;

    fn decode(&self, outputs: Vec<Tensor>, query: Query, mask: &mut Mask) -> Result<()> {
        mask.fill(&self.0, &outputs[0].data, query.size)
    }

    fn map<'a>(&self, mask: &'a Mask) -> Option<Array<'a>> {
        Some(mask.array())
    }

    fn arrays<'a>(&self, mask: &'a Mask) -> Vec<Array<'a>> {
        let shares = mask.shares(&self.0);
        Array::classes(shares.iter().map(|class| (class.id, &*class.label, class.share as f32)))
    }

    fn json(&self, mask: &Mask, page: bool) -> Value {
        let class = |share: Share| {
            let mut class = json!(share);
            if page {
                class["color"] = json!(self.0.colors[share.id]);
            }
            class
        };
        let classes: Vec<Value> = mask.shares(&self.0).into_iter().map(class).collect();
        json!({"width": mask.size().width, "height": mask.size().height, "classes": classes})
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.0)
    }

    fn summary(&self) -> Option<String> {
        Some(count(self.0.labels.len(), "class"))
    }

    fn on_gpu(&self) -> Option<&dyn GpuDecoder<Mask>> {
        Some(self)
    }

    fn compare(&self, answers: Comparison<Mask>, agreement: &mut Agreement) -> Result<bool> {
        let Comparison { actual, expected, limits, .. } = answers;
        let equal = actual.ids().zip(expected.ids()).filter(|(a, b)| a == b).count();
        Ok(*agreement.mask.insert(equal as f64 / expected.ids().count() as f64) >= limits.equal)
    }

    fn blindness(&self, mask: &Mask) -> Option<&'static str> {
        // A mask of the commonest class alone would be near enough to this one to pass.
        let mut shares: Vec<f64> = mask.shares(&self.0).iter().map(|class| class.share).collect();
        if self.0.is_multilabel() {
            shares.push(1.0 - shares.iter().sum::<f64>());
        }
        let commonest = shares.iter().copied().reduce(f64::max)? / shares.iter().sum::<f64>();
        (commonest >= Tolerance::EQUAL).then_some("one class everywhere")
    }

    fn file(&self, mask: &Mask, _index: usize) -> Result<Vec<u8>> {
        mask.png(&self.0)
    }

    fn draw(&self, mask: &Mask, picture: Picture, legend: bool) -> Picture {
        overlay(picture, mask, &self.0, &if legend { mask.shares(&self.0) } else { Vec::new() })
    }

    fn scorer(&self, folder: &Path, pictures: &[Known], _: &Parameters) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(iou::MeanIou::new(folder, pictures, &self.0)?))
    }
}

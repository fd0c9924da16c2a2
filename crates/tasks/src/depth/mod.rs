//! `depth`: a number for each pixel of a picture, in the model's own units.

mod errors;
mod view;

use std::sync::Arc;

use engine::device::KernelSource;
use graph::{Tensor, npy};
use report::{Result, ensure};
use serde_json::{Value, json};
use vision::Canvas;
use vision::card::Size;

use crate::check::{Agreement, relative_error};
use crate::evidence::Evidence;
use crate::files::FileKind;
use crate::parameters::Parameters;
use crate::range::range;
use crate::truth::TruthFlag;
use crate::upsample::{self, InverseMap};
use crate::{
    Answer, Array, Claim, Compare, Comparison, Decoder, Definition, Deviation, GpuDecoder, Measure, Needs,
    Prediction, Query, Receive, Recipe, Row, Spare, classes,
};

const MAP: FileKind = FileKind {
    name: "map",
    key: "depth",
    ending: ".depth.npy",
    media_type: "application/octet-stream",
    about: "the depth map, a .npy file of floats",
};

/// The task.
pub static TASK: Definition = Definition {
    name: "depth",
    command: "depth",
    about: "Give each pixel a depth: writes a map of floats and a coloured view",
    recognise,
    open,
    rows,
    files: &[MAP],
    draws: true,
    truth: Some(TruthFlag {
        value_name: "DIR",
        help: "Report errors against the maps in this folder: NAME.truth.npy, NAME.depth.npy or NAME.npy",
        scorer: |_, folder, pictures, _| Ok(Box::new(errors::Errors::new(folder, pictures)?)),
    }),
    measure: Some(Measure {
        about: "the depths",
        tolerance: 0.03,
        parameters: Parameters::default,
        between: deviation,
    }),
    ..Definition::PLAIN
};

/// How far two depth maps are apart: the sum of their differences, over the sum of the expected depths.
fn deviation(actual: &dyn Answer, expected: &dyn Answer) -> Deviation {
    let [actual, expected] = [actual, expected].map(|answer| answer.downcast::<DepthMap>());
    Deviation::of_numbers(actual.values(), expected.values())
}

/// A model may give depth if its first output is a map of one channel. Its range or its name can prove that.
fn recognise(evidence: &Evidence) -> Claim {
    if !evidence.first_output().is_ok_and(|output| output.is_map() && output.depth == 1) {
        return Claim::No;
    }
    let may_be_classes = evidence.names_classes() || classes::known_scores(evidence, 1).is_some();
    // A ratio of two computed values may be a probability that the graph spells out.
    if evidence.is_magnitude() && evidence.is_unbounded() && !evidence.ending.is_ratio && !may_be_classes {
        return Claim::Shown("its one channel is never negative and has no upper bound".into());
    }
    if evidence.is_called(&["depth", "disp", "disparity"]) && !evidence.names_classes() {
        return Claim::Shown("its output's name says so".into());
    }
    Claim::Possible
}

/// Makes a depth model's decoder. Fails unless the first output is a map of one channel.
fn open(evidence: &Evidence) -> Result<Arc<dyn Decoder>> {
    let (output, port) = (evidence.first_output()?, &evidence.outputs[0]);
    ensure!(
        output.is_map() && output.depth == 1,
        Input,
        "`{}` has shape {:?}, and depth is a map of one channel",
        port.name,
        port.shape
    );
    Ok(Arc::new(Depth(evidence.recipe(output.plain())?)))
}

/// Two rows of text for an answer's JSON: the least and the greatest depth, each with its colour in the overlay.
fn rows(json: &Value) -> Vec<Row> {
    let row =
        |key: &str, level| Row { color: Some(view::color(level)), ..Row::new(key, Row::figure(&json[key])) };
    vec![row("min", 0.0), row("max", 1.0)]
}

/// A depth for each pixel of a picture.
#[derive(Clone, Debug, Default)]
pub struct DepthMap {
    width: usize,
    height: usize,
    values: Vec<f32>,
}

impl DepthMap {
    /// The picture's width and height.
    pub fn size(&self) -> Size {
        Size { width: self.width, height: self.height }
    }

    /// The model's numbers, row by row. What a crop cut off is NaN.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The least and the greatest depth in the map. Both are NaN if no pixel has a depth.
    pub fn range(&self) -> [f32; 2] {
        range(&self.values)
    }

    /// A map of `size` whose values are yet to be filled. It reuses the memory of `spare` if that is a depth map.
    fn blank(Size { width, height }: Size, spare: Spare) -> Self {
        let spare = spare.and_then(|answer| answer.get_mut::<Self>());
        let mut values = spare.map(|map| std::mem::take(&mut map.values)).unwrap_or_default();
        if values.len() != width * height {
            // Unlike `resize`, this takes the system's zeroed pages without writing to them.
            values = vec![0.0; width * height];
        }
        Self { width, height, values }
    }
}

impl Prediction {
    /// A depth model's map.
    pub fn depth(&self) -> Option<&DepthMap> {
        self.get()
    }
}

impl Answer for DepthMap {
    fn json(&self, _page: bool) -> Value {
        let [min, max] = self.range();
        json!({"width": self.width, "height": self.height, "min": min, "max": max})
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        vec![Array::floats("depth", &[self.height, self.width], &self.values)]
    }

    fn file(&self, _index: usize) -> Result<Vec<u8>> {
        Ok(npy::encode_floats(&[self.height, self.width], &self.values))
    }

    fn draw(&self, canvas: &mut Canvas, legend: bool) {
        view::draw(canvas, self, legend);
    }
}

/// The decoder of a depth model, which maps the first output back onto the picture's pixels.
struct Depth(Recipe);

impl Decoder for Depth {
    fn decode(&self, outputs: Vec<Tensor>, query: Query, spare: Spare) -> Result<Box<dyn Answer>> {
        let mut map = DepthMap::blank(query.size, spare);
        map.values.fill(f32::NAN);
        InverseMap::new(&self.0, query.size).for_each(&outputs[0].data, |run| {
            let depths = map.values[run.pixels.clone()].iter_mut();
            depths.zip(run.values(0)).for_each(|(depth, value)| *depth = value);
            Ok(())
        })?;
        Ok(Box::new(map))
    }

    /// The preprocessing, how the first output is read, and the names and colours of any classes.
    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.0)
    }

    fn on_gpu(&self) -> Option<&dyn GpuDecoder> {
        Some(self)
    }
}

impl Compare for Depth {
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        let [actual, expected] =
            [answers.actual, answers.expected].map(|answer| answer.downcast::<DepthMap>());
        let error = relative_error(&actual.values, &expected.values);
        agreement.answer = Some(format!("depth map within {}", crate::check::percent(error)));
        Ok(error <= answers.limits.error)
    }
}

impl GpuDecoder for Depth {
    fn kernels(&self) -> Vec<KernelSource> {
        vec![upsample::kernel(&self.0, concat!(include_str!("../upsample.cu"), include_str!("map.cu")))]
    }

    fn needs(&self, query: Query) -> Result<Needs> {
        Ok(InverseMap::new(&self.0, query.size).needs(size_of::<f32>()))
    }

    fn receive(&self, query: Query, result: Receive, spare: Spare) -> Result<Box<dyn Answer>> {
        let mut map = DepthMap::blank(query.size, spare);
        result(0, bytemuck::cast_slice_mut(&mut map.values))?;
        Ok(Box::new(map))
    }
}

//! `depth`: a number for each pixel of a picture, in the model's own units.

mod errors;
mod view;

use std::path::Path;

use engine::accelerator::{AfterBuffers, KernelSource};
use graph::{Element, Tensor, npy};
use rayon::prelude::*;
use report::{Result, ensure};
use serde_json::{Value, json};
use vision::Picture;
use vision::card::Size;

use crate::check::{Agreement, relative_error};
use crate::evidence::Evidence;
use crate::files::FileKind;
use crate::parameters::Parameters;
use crate::truth::{Known, Scorer, TruthFlag};
use crate::upsample::{self, InverseMap};
use crate::{
    Array, Claim, Comparison, Decoder, Decoding, Definition, Deviation, Floats, GpuDecoder, Measure,
    Prediction, Query, Receive, Recipe, Row, Task, classes,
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
    }),
    measure: Some(Measure {
        about: "the depths",
        tolerance: 0.03,
        parameters: Parameters::default,
        between: deviation,
    }),
    ..Definition::PLAIN
};

fn deviation(actual: &Prediction, expected: &Prediction) -> Deviation {
    let [actual, expected] = [actual, expected].map(|answer| answer.depth().expect("it is a depth model's"));
    Deviation::of_numbers(actual.values(), expected.values())
}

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

fn open(evidence: &Evidence) -> Result<Decoding> {
    let (output, port) = (evidence.first_output()?, &evidence.outputs[0]);
    ensure!(
        output.is_map() && output.depth == 1,
        Input,
        "`{}` has shape {:?}, and depth is a map of one channel",
        port.name,
        port.shape
    );
    Ok(Decoding::by(Depth(evidence.recipe(output.for_task(Task::new(&TASK)))?)))
}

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
    values: Floats,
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

    /// The least and the greatest of them.
    pub fn range(&self) -> [f32; 2] {
        // One core would take longer over a 720p map than a small network does.
        let parts: Vec<[f32; 2]> = self.values.par_chunks(1 << 17).map(extremes).collect();
        let min = parts.iter().map(|part| part[0]).fold(f32::INFINITY, f32::min);
        let max = parts.iter().map(|part| part[1]).fold(f32::NEG_INFINITY, f32::max);
        if min <= max { [min, max] } else { [f32::NAN; 2] }
    }

    fn reset(&mut self, size: Size) -> &mut [f32] {
        (self.width, self.height) = (size.width, size.height);
        self.values.reset(size.width * size.height)
    }
}

/// The least and the greatest of `values`; infinities the wrong way round if all are NaN.
fn extremes(values: &[f32]) -> [f32; 2] {
    // Eight lanes let the processor compare eight numbers at once. NaN passes no comparison.
    let (mut least, mut most) = ([f32::INFINITY; 8], [f32::NEG_INFINITY; 8]);
    let (blocks, rest) = values.as_chunks::<8>();
    for block in blocks.iter().copied().chain(rest.iter().map(|&value| [value; 8])) {
        least = std::array::from_fn(|lane| if block[lane] < least[lane] { block[lane] } else { least[lane] });
        most = std::array::from_fn(|lane| if block[lane] > most[lane] { block[lane] } else { most[lane] });
    }
    [least.into_iter().fold(f32::INFINITY, f32::min), most.into_iter().fold(f32::NEG_INFINITY, f32::max)]
}

impl Prediction {
    /// A depth model's map.
    pub fn depth(&self) -> Option<&DepthMap> {
        self.get()
    }
}

struct Depth(Recipe);

impl Decoder for Depth {
    type Answer = DepthMap;

    fn decode(&self, outputs: Vec<Tensor>, query: Query, map: &mut DepthMap) -> Result<()> {
        let values = map.reset(query.size);
        values.fill(f32::NAN);
        InverseMap::new(&self.0, query.size).for_each(&outputs[0].data, |run| {
            values[run.pixels.clone()]
                .iter_mut()
                .zip(run.values(0))
                .for_each(|(depth, value)| *depth = value);
            Ok(())
        })
    }

    fn map<'a>(&self, map: &'a DepthMap) -> Option<Array<'a>> {
        Some(Array::floats("depth", &[map.height, map.width], &map.values))
    }

    fn map_memory<'a>(&self, map: &'a mut DepthMap) -> Option<&'a mut Floats> {
        Some(&mut map.values)
    }

    fn json(&self, map: &DepthMap, _page: bool) -> Value {
        let [min, max] = map.range();
        json!({"width": map.width, "height": map.height, "min": min, "max": max})
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.0)
    }

    fn on_gpu(&self) -> Option<&dyn GpuDecoder<DepthMap>> {
        Some(self)
    }

    fn compare(&self, answers: Comparison<DepthMap>, agreement: &mut Agreement) -> Result<bool> {
        let Comparison { actual, expected, limits, .. } = answers;
        let error = relative_error(&actual.values, &expected.values);
        agreement.answer = Some(format!("depth map within {error:.1e}"));
        Ok(error <= limits.error)
    }

    fn file(&self, map: &DepthMap, _index: usize) -> Result<Vec<u8>> {
        Ok(npy::encode(&Tensor::new([map.height, map.width], map.values.to_vec()), Element::Float32))
    }

    fn draw(&self, map: &DepthMap, picture: Picture, legend: bool) -> Picture {
        view::draw(map, picture, legend)
    }

    fn scorer(&self, folder: &Path, pictures: &[Known], _: &Parameters) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(errors::Errors::new(folder, pictures)?))
    }
}

impl GpuDecoder<DepthMap> for Depth {
    fn kernels(&self) -> Vec<KernelSource> {
        vec![upsample::kernel(&self.0, concat!(include_str!("../upsample.cu"), include_str!("map.cu")))]
    }

    fn buffers(&self, query: Query) -> Result<AfterBuffers> {
        Ok(InverseMap::new(&self.0, query.size).buffers(size_of::<f32>()))
    }

    fn receive(&self, query: Query, result: Receive, map: &mut DepthMap) -> Result<()> {
        result(0, bytemuck::cast_slice_mut(map.reset(query.size)))
    }
}

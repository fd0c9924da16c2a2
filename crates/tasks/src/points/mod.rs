//! `points`: the landmarks of the one face, hand or body that fills a picture.

mod form;

use std::sync::Arc;

use graph::Tensor;
use report::{Result, count};
use serde_json::{Value, json};
use vision::card::{PointForm, PointUnits, Size};
use vision::geometry::spans;
use vision::labels::Color;
use vision::region::distance;
use vision::{Canvas, Region, Settings};

use crate::check::Agreement;
use crate::evidence::Evidence;
use crate::{
    Answer, Array, Claim, Compare, Comparison, Decoder, Definition, Output, Prediction, Query, Recipe, Row,
    Spare,
};

/// The task.
pub static TASK: Definition = Definition {
    name: "points",
    command: "points",
    about: "Find the landmarks of the one face, hand or body in each picture",
    recognise,
    open: |evidence| Ok(Arc::new(Locator::open(evidence)?)),
    doubt: form::doubt,
    trial: |decoder, outputs| {
        let locator: &Locator = decoder.downcast();
        form::trial(&locator.forms, locator.units, locator.recipe.input.size, outputs)
    },
    rows,
    draws: true,
    ..Definition::PLAIN
};

/// A point with a lower score is not drawn.
const VISIBLE: f32 = 0.3;
const COLOR: Color = [0, 255, 128, 255];

/// A model may give landmarks if its outputs have a shape for them. Its settings or SimCC's two outputs prove that.
fn recognise(evidence: &Evidence) -> Claim {
    match &form::possible(evidence)[..] {
        [] => Claim::No,
        _ if evidence.settings.points.is_some() => {
            Claim::Shown("its settings say how it gives its points".into())
        }
        [PointForm::Simcc] => Claim::Shown("it gives scores along x and along y".into()),
        _ => Claim::Possible,
    }
}

/// One row of text for an answer's JSON: the number of points, their mean position and their mean score.
fn rows(json: &Value) -> Vec<Row> {
    let all = json["keypoints"].as_array().map_or(&[][..], Vec::as_slice);
    let mean =
        |at: usize| all.iter().filter_map(|point| point[at].as_f64()).sum::<f64>() / all.len().max(1) as f64;
    let label = format!("{} around {:.0},{:.0}", count(all.len(), "point"), mean(0), mean(1));
    vec![Row::new(label, format!("{:.1}%", 100.0 * mean(2)))]
}

/// A landmark model's answer.
struct Points {
    /// Each point's x, y and score.
    all: Vec<[f32; 3]>,
    /// Each point's depth, in the unit of x. It is empty if the model gives no depths.
    depths: Vec<f32>,
}

impl Prediction {
    /// A landmark model's points: x, y and score, in the picture's pixels.
    pub fn points(&self) -> Option<&[[f32; 3]]> {
        self.get::<Points>().map(|points| &points.all[..])
    }
}

impl Answer for Points {
    fn json(&self, _page: bool) -> Value {
        let mut json = json!({"keypoints": self.all});
        if !self.depths.is_empty() {
            json["z"] = json!(self.depths);
        }
        json
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        vec![Array::floats("keypoints", &[self.all.len(), 3], self.all.as_flattened())]
    }

    fn draw(&self, canvas: &mut Canvas, _legend: bool) {
        crate::drawing::keypoints(canvas, &self.all, VISIBLE, COLOR);
    }

    fn place(&mut self, region: &Region, _: Size) -> bool {
        for [x, y, _] in &mut self.all {
            [*x, *y] = region.to_frame([*x, *y]);
        }
        let [left, right, ..] = region.corners();
        let scale = (distance(left, right) / region.size.width as f64) as f32;
        self.depths.iter_mut().for_each(|depth| *depth *= scale);
        true
    }
}

/// The decoder of a landmark model.
struct Locator {
    recipe: Recipe,
    /// The forms that the outputs can have. Only the first is used: once the settings are settled, there is only one.
    forms: Vec<PointForm>,
    /// The units of regressed coordinates, if they are known.
    units: Option<PointUnits>,
    /// For points with no scores of their own, the output that says whether the object is there.
    /// This holds that output's index, and whether its number is a logit.
    presence: Option<(usize, bool)>,
    /// The number of points.
    count: usize,
}

/// The index and the value of the greatest of `values`. Of equal ones, the first is taken.
fn peak(values: impl Iterator<Item = f32>) -> (usize, f32) {
    values.enumerate().fold((0, f32::MIN), |best, next| if next.1 > best.1 { next } else { best })
}

impl Locator {
    /// Makes the decoder. Fails if the model's outputs can hold no points in the form that the settings state.
    fn open(evidence: &Evidence) -> Result<Self> {
        let forms = form::admitted(evidence)?;
        let first = &evidence.outputs[0];
        let (output, count) = match forms[0] {
            PointForm::Heatmap => evidence.first_output().map(|map| (map.plain(), map.depth))?,
            PointForm::Simcc => (Output::row(first.elements()), first.shape[1]),
            regressed => (Output::row(first.elements()), first.elements() / form::numbers(regressed)),
        };
        let lacks_scores = matches!(forms[0], PointForm::Xy | PointForm::Xyz);
        let presence = evidence.outputs.iter().position(|port| lacks_scores && port.elements() == 1);
        Ok(Self {
            recipe: evidence.recipe(output)?,
            forms,
            units: evidence.settings.point_units,
            presence: presence.map(|index| (index, !evidence.gives_probabilities(index))),
            count,
        })
    }

    /// Decodes heatmaps into each point's x and y in the input's pixels, and its score.
    /// A peak is moved a quarter of a cell toward its higher neighbour, as the authors of such models do.
    fn peaks(&self, maps: &[f32]) -> Vec<[f32; 3]> {
        let Recipe { input, output, .. } = &self.recipe;
        let (channel_step, step) = output.steps();
        let Size { width, height } = output.size;
        let point = |channel: usize| {
            let value = |at: usize| maps[channel * channel_step + at * step];
            let (at, score) = peak((0..width * height).map(value));
            let refined = |position: usize, side: usize, apart: usize| {
                let is_inside = position > 0 && position + 1 < side;
                let slope = if is_inside { value(at + apart) - value(at - apart) } else { 0.0 };
                position as f32 + if slope == 0.0 { 0.0 } else { 0.25 * slope.signum() }
            };
            let x = refined(at % width, width, 1) * input.size.width as f32 / width as f32;
            let y = refined(at / width, height, width) * input.size.height as f32 / height as f32;
            // These models put (0, 0) at the centre of the first pixel, and we put it at that pixel's corner.
            [x + 0.5, y + 0.5, score]
        };
        (0..self.count).map(point).collect()
    }

    /// Decodes SimCC, whose two outputs score bins along x and along y, into each point's x, y and score.
    /// A point lies at its best bin on each axis, in the input's pixels. Its score is the lower of those bins' scores.
    fn bins(&self, outputs: &[Tensor]) -> Vec<[f32; 3]> {
        let sides = [self.recipe.input.size.width, self.recipe.input.size.height];
        let point = |index: usize| {
            let [(x, across), (y, down)] = [0, 1].map(|axis| {
                let bins = outputs[axis].shape[2];
                let (at, score) = peak(outputs[axis].data[index * bins..][..bins].iter().copied());
                (at as f32 * sides[axis] as f32 / bins as f32 + 0.5, score)
            });
            [x, y, across.min(down)]
        };
        (0..self.count).map(point).collect()
    }

    /// Decodes the points that the first output lists as rows of numbers, into the input's pixels.
    fn regressed(&self, outputs: &[Tensor]) -> Points {
        let sides = [self.recipe.input.size.width as f32, self.recipe.input.size.height as f32];
        let (scale, shift) = match self.units.unwrap_or(PointUnits::Pixels) {
            PointUnits::Pixels => ([1.0; 2], [0.0; 2]),
            PointUnits::Shares => (sides, [0.0; 2]),
            PointUnits::Centred => (sides.map(|side| side / 2.0), sides.map(|side| side / 2.0)),
        };
        let presence = self.presence.map_or(1.0, |(index, is_logit)| {
            let number = outputs[index].data[0];
            if is_logit { 1.0 / (1.0 + (-number).exp()) } else { number }
        });
        let form = self.forms[0];
        let rows = outputs[0].data.chunks_exact(form::numbers(form));
        let point = |row: &[f32]| {
            let [x, y, score] = match form {
                PointForm::Yxs => [row[1], row[0], row[2]],
                PointForm::Xys => [row[0], row[1], row[2]],
                _ => [row[0], row[1], presence],
            };
            [x * scale[0] + shift[0], y * scale[1] + shift[1], score]
        };
        let depths = if form == PointForm::Xyz {
            rows.clone().map(|row| row[2] * scale[0]).collect()
        } else {
            Vec::new()
        };
        Points { all: rows.map(point).collect(), depths }
    }
}

impl Decoder for Locator {
    fn decode(&self, outputs: Vec<Tensor>, query: Query, _: Spare) -> Result<Box<dyn Answer>> {
        let mut points = match self.forms[0] {
            PointForm::Heatmap => Points { all: self.peaks(&outputs[0].data), depths: Vec::new() },
            PointForm::Simcc => Points { all: self.bins(&outputs), depths: Vec::new() },
            _ => self.regressed(&outputs),
        };
        // For each axis, the scale and the offset from the pixels of the input to those of the picture.
        let [across, down] = spans(&self.recipe.input, query.size).map(|span| span.to_picture());
        for [x, y, score] in &mut points.all {
            *x = *x * across[0] + across[1];
            *y = *y * down[0] + down[1];
            *score = score.clamp(0.0, 1.0);
        }
        points.depths.iter_mut().for_each(|depth| *depth *= across[0]);
        Ok(Box::new(points))
    }

    fn outputs(&self) -> usize {
        match self.forms[0] {
            PointForm::Simcc => 2,
            _ => self.presence.map_or(1, |(index, _)| index + 1),
        }
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.recipe)
    }

    fn summary(&self) -> Option<String> {
        Some(format!("{} as {}", count(self.count, "point"), report::word(self.forms[0])))
    }

    fn settings(&self) -> Settings {
        Settings { points: Some(self.forms[0]), point_units: self.units, ..Settings::default() }
    }
}

impl Compare for Locator {
    /// Regressed points must be near the host's. Heatmap peaks may tie, so for those only the raw outputs are compared.
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        let [actual, expected] =
            [answers.actual, answers.expected].map(|answer| &answer.downcast::<Points>().all);
        let mut distances: Vec<f32> =
            actual.iter().zip(expected).map(|(a, b)| (a[0] - b[0]).hypot(a[1] - b[1])).collect();
        distances.sort_by(f32::total_cmp);
        let median = distances[(distances.len() - 1) / 2];
        agreement.answer = Some(format!("half the points within {median:.2} pixels"));
        let side = answers.query.size.width.max(answers.query.size.height) as f64;
        Ok(form::is_peaked(self.forms[0]) || f64::from(median) <= answers.limits.error * side)
    }
}

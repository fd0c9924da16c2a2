//! `hotspot`: the place in a picture where a model's first channel is greatest.

use std::sync::Arc;

use graph::Tensor;
use report::Result;
use serde_json::{Value, json};
use tasks::check::Agreement;
use tasks::evidence::Evidence;
use tasks::{Answer, Claim, Compare, Comparison, Decoder, Definition, Query, Row, Spare};
use vision::Canvas;
use vision::card::Size;

pub static TASK: Definition = Definition {
    name: "hotspot",
    command: "spot",
    about: "Find each picture's hottest place",
    recognise,
    open: |evidence| Ok(Arc::new(Spotter(evidence.first_output()?.size))),
    rows: |json| vec![Row::new("is the hottest place", json["spot"].to_string())],
    draws: true,
    ..Definition::PLAIN
};

fn recognise(evidence: &Evidence) -> Claim {
    if evidence.first_output().is_ok_and(|output| output.is_map()) { Claim::Possible } else { Claim::No }
}

/// Reads a map of this size.
struct Spotter(Size);

/// A pixel's column and row.
struct Spot([usize; 2]);

impl Decoder for Spotter {
    fn decode(&self, outputs: Vec<Tensor>, query: Query, _: Spare) -> Result<Box<dyn Answer>> {
        let Size { width, height } = self.0;
        let heat = &outputs[0].data;
        let at = (0..width * height).max_by(|&a, &b| heat[a].total_cmp(&heat[b])).unwrap_or(0);
        Ok(Box::new(Spot([at % width * query.size.width / width, at / width * query.size.height / height])))
    }
}

impl Compare for Spotter {
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        let [actual, expected] = [answers.actual, answers.expected].map(|answer| answer.downcast::<Spot>().0);
        agreement.answer = Some(format!("the spot at {actual:?}"));
        Ok(actual == expected)
    }
}

impl Answer for Spot {
    fn json(&self, _page: bool) -> Value {
        json!({"spot": self.0})
    }

    fn draw(&self, canvas: &mut Canvas, _legend: bool) {
        let [x, y] = self.0.map(|at| at as f32);
        canvas.fill([x, y, x + 1.0, y + 1.0], [0, 255, 0, 255]);
    }
}

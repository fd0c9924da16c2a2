//! A detector's answer.

use std::sync::Arc;

use serde_json::{Value, json};
use vision::card::Size;
use vision::{Picture, Region};

use super::{Detection, detection, overlay};
use crate::{Answer, Array, Prediction, Recipe};

/// The detections in one picture.
pub struct Detections {
    /// The picture's width and height.
    pub size: [usize; 2],
    /// Best first.
    pub all: Vec<Detection>,
    /// Whether there were more than the limit allows.
    pub(super) is_truncated: bool,
    /// The score above which a detection is drawn. Scoring asks for far weaker ones.
    pub(super) drawn_above: f32,
    pub(super) recipe: Arc<Recipe>,
}

impl Prediction {
    /// A detector's detections, best first.
    pub fn detections(&self) -> Option<&[Detection]> {
        self.get::<Detections>().map(|answer| &answer.all[..])
    }
}

impl Answer for Detections {
    fn json(&self, page: bool) -> Value {
        let each = |detection: &Detection| {
            let mut json = json!(detection);
            if page {
                json["color"] = json!(self.recipe.colors[detection.id]);
            }
            json
        };
        let [width, height] = self.size;
        let mut json = json!({"width": width, "height": height});
        json["detections"] = self.all.iter().map(each).collect();
        if self.is_truncated {
            json["truncated"] = true.into();
        }
        json
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        detection::arrays(&self.all)
    }

    fn draw(&self, picture: Picture, _legend: bool) -> Picture {
        let shown: Vec<&Detection> = self.all.iter().filter(|own| own.score > self.drawn_above).collect();
        overlay::draw(&shown, &self.recipe.colors, picture)
    }

    fn blindness(&self) -> Option<&'static str> {
        self.all.is_empty().then_some("no detection at any score")
    }

    fn place(&mut self, region: &Region, frame: Size) -> bool {
        self.size = [frame.width, frame.height];
        self.all.iter_mut().for_each(|detection| detection.place(region, frame));
        true
    }
}

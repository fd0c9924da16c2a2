//! A detector's answer.

use std::sync::Arc;

use serde_json::{Value, json};
use vision::card::Size;
use vision::labels::Color;
use vision::{Canvas, Region, with_opacity};

use super::{Detection, detection, overlay};
use crate::{Answer, Array, Prediction, Recipe};

/// The detections in one picture.
pub struct Detections {
    /// The picture's width and height.
    pub size: [usize; 2],
    /// The detections, best first.
    pub all: Vec<Detection>,
    /// Whether there were more detections than the limit allows.
    pub(super) is_truncated: bool,
    /// The score above which a detection is drawn. Scoring asks for far weaker detections than are worth drawing.
    pub(super) drawn_above: f32,
    pub(super) recipe: Arc<Recipe>,
    /// Whether the user chose the classes' colours.
    pub(super) has_user_colors: bool,
    /// Whether the picture is one frame of many.
    pub is_of_stream: bool,
}

impl Detections {
    /// Each detection with the colour to draw it in.
    /// The colour follows the detection's track or, in a single picture, its rank.
    /// Its class's colour is used instead if the user chose the classes' colours.
    /// That colour is also used in a stream with no tracks, where colours by rank would flicker.
    fn colored(&self) -> impl Iterator<Item = (&Detection, Color)> {
        self.all.iter().zip(0..).map(|(detection, rank)| {
            let number = if self.is_of_stream { detection.track } else { detection.track.or(Some(rank)) };
            match number {
                Some(number) if !self.has_user_colors => (detection, overlay::numbered_color(number)),
                _ => (detection, self.recipe.colors[detection.id]),
            }
        })
    }
}

impl Prediction {
    /// A detector's detections, best first.
    pub fn detections(&self) -> Option<&[Detection]> {
        self.get::<Detections>().map(|answer| &answer.all[..])
    }
}

impl Answer for Detections {
    fn json(&self, page: bool) -> Value {
        let to_json = |(detection, color): (&Detection, Color)| {
            let mut json = json!(detection);
            if page {
                json["color"] = json!(color);
            }
            json
        };
        let [width, height] = self.size;
        let mut json = json!({"width": width, "height": height});
        json["detections"] = self.colored().map(to_json).collect();
        if self.is_truncated {
            json["truncated"] = true.into();
        }
        json
    }

    fn arrays(&self) -> Vec<Array<'_>> {
        detection::arrays(&self.all)
    }

    fn draw(&self, canvas: &mut Canvas, _legend: bool) {
        let shown = self.colored().filter(|(detection, _)| detection.score > self.drawn_above);
        let opaque = shown.map(|(detection, color)| (detection, with_opacity(color, 255)));
        overlay::draw(canvas, &opaque.collect::<Vec<_>>());
    }

    fn degeneracy(&self) -> Option<&'static str> {
        self.all.is_empty().then_some("no detection at any score")
    }

    fn place(&mut self, region: &Region, frame: Size) -> bool {
        self.size = [frame.width, frame.height];
        self.all.iter_mut().for_each(|detection| detection.place(region, frame));
        true
    }
}

//! One detector: its family, its rules, and the way from its outputs to its detections.

use std::borrow::Cow;
use std::sync::Arc;

use graph::Tensor;
use report::{Result, count, ensure, error};
use vision::card::{Scores, Size, Suppress};
use vision::{Settings, labels};

use super::families::{self, Family, Rules, Suppression, Turn};
use super::filter::{self, Filter};
use super::outputs::{Extra, Outputs};
use super::track::Tracker;
use super::{Detection, Detections, compare, export, select, text_lines};
use crate::check::Agreement;
use crate::evidence::{Evidence, or_raw};
use crate::parameters::Parameters;
use crate::{
    Answer, Compare, Comparison, Decoder, GpuDecoder, InParts, Output, Query, Recipe, Spare, TrackNumbers,
};

/// A detector's decoder.
pub struct Detector {
    pub(super) recipe: Arc<Recipe>,
    pub(super) outputs: Outputs,
    pub(super) family: &'static Family,
    pub(super) rules: Rules,
    /// Whether two correct engines give the candidates in the same order.
    pub(super) keeps_order: bool,
    /// Whether the network gives a map of text, from which the host makes the candidates.
    pub(super) gives_a_map: bool,
    /// The size of a tile, if large pictures are tiled.
    pub(super) tile: Option<Size>,
}

impl Detector {
    pub(super) fn open(evidence: &Evidence) -> Result<Self> {
        let settings = evidence.settings;
        let of_map = text_lines::outputs(evidence.outputs);
        let Some((outputs, head)) = Outputs::of(evidence.outputs).or(of_map).zip(settings.head.as_deref())
        else {
            return Err(or_raw(error!(Unsupported, "the model is no detector of a family that we know")));
        };
        let family = families::named(head)?;
        for (key, value) in [("threshold", settings.threshold), ("iou", settings.iou)] {
            ensure!(
                value.is_none_or(|value| (0.0..=1.0).contains(&value)),
                Input,
                "the card's `{key}` must be from 0 to 1"
            );
        }
        for (key, limit) in
            [("max_detections", settings.max_detections), ("max_per_class", settings.max_per_class)]
        {
            let is_usable = limit.is_none_or(|limit| (1..=filter::MOST).contains(&limit));
            ensure!(is_usable, Input, "the card's `{key}` must be from 1 to {}", filter::MOST);
        }
        let rules = Rules {
            suppression: match settings.suppress {
                Some(Suppress::ByClass) => Suppression::ByClass,
                Some(Suppress::AcrossClasses) => Suppression::AcrossClasses,
                None => family.rules.suppression,
            },
            every_class: settings.every_class.unwrap_or(family.rules.every_class),
            most: settings.max_detections.unwrap_or(family.rules.most),
            most_per_class: settings.max_per_class,
            threshold: settings.threshold.unwrap_or(family.rules.threshold),
            iou: settings.iou.unwrap_or(family.rules.iou),
            ..family.rules
        };
        let labels = labels::names(settings.labels.as_ref(), Some(outputs.classes), false)?;
        // The first of the usual colours is a background's black.
        let colors = match &settings.colors {
            Some(listing) => labels::colors(Some(listing), &labels)?,
            None => labels::colors(None, &vec![String::new(); labels.len() + 1])?.split_off(1),
        };
        let mut output = Output::row(outputs.classes);
        output.scores = Scores::Probabilities;
        let recipe = Recipe { labels, colors, ..evidence.recipe(output)? };
        let keeps_order = evidence.graph.is_none_or(|graph| !export::chooses_queries(graph));
        let tile = (settings.tiles == Some(true)).then(|| settings.tile_size.unwrap_or(recipe.input.size));
        Ok(Self {
            recipe: recipe.into(),
            outputs,
            family,
            rules,
            keeps_order,
            gives_a_map: of_map.is_some(),
            tile,
        })
    }

    /// How many keypoints each detection has.
    pub fn keypoints(&self) -> usize {
        if let Extra::Keypoints { points, .. } = self.outputs.extra { points } else { 0 }
    }

    /// Whether each detection has an oriented box.
    pub fn is_oriented(&self) -> bool {
        self.outputs.extra == Extra::Angle
    }

    /// How its family's makers turn a crop by the keypoints, if they do.
    pub fn turn(&self) -> Option<Turn> {
        (self.family.turn)(self.keypoints())
    }

    /// A tracker for one stream, if `parameters` ask for tracks.
    pub fn tracker(&self, parameters: &Parameters, numbers: TrackNumbers) -> Option<Tracker> {
        Some(Tracker::new(self.filter(parameters).ok()?.tracks_above?, numbers))
    }

    pub(super) fn filter(&self, parameters: &Parameters) -> Result<Filter> {
        Filter::new(&self.rules, &self.recipe.labels, parameters)
    }

    /// The candidates in the network's `outputs`, as [`Outputs`] describes them.
    fn candidates<'a>(&self, outputs: &'a [Tensor]) -> Cow<'a, [Tensor]> {
        if self.gives_a_map {
            text_lines::candidates(&outputs[0], self.recipe.input.size).into()
        } else {
            outputs.into()
        }
    }

    /// The answer that has `all` picked detections, but those past a limit and those whose mask is empty.
    pub(super) fn answer(&self, query: Query, mut all: Vec<Detection>) -> Result<Detections> {
        let filter = self.filter(query.parameters)?;
        // A tracker is given weak detections too, but those are no part of the answer.
        let is_truncated =
            all.get(filter.most).is_some_and(|next| next.score > filter.tracks_above.unwrap_or(0.0));
        all.truncate(filter.most);
        if let Some(limit) = self.rules.most_per_class {
            let mut counts = vec![0; self.outputs.classes];
            all.retain(|detection| {
                counts[detection.id] += 1;
                counts[detection.id] <= limit
            });
        }
        all.retain(|detection| detection.mask.as_ref().is_none_or(|mask| mask.area() > 0));
        let Size { width, height } = query.size;
        let drawn_above = if query.parameters.scoring { self.rules.threshold as f32 } else { 0.0 };
        Ok(Detections { size: [width, height], all, is_truncated, drawn_above, recipe: self.recipe.clone() })
    }
}

impl Decoder for Detector {
    fn decode(&self, outputs: Vec<Tensor>, query: Query, _: Spare) -> Result<Box<dyn Answer>> {
        Ok(Box::new(self.answer(query, select::detections(self, &self.candidates(&outputs), query)?)?))
    }

    fn outputs(&self) -> usize {
        if self.gives_a_map { 1 } else { self.outputs.count() }
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.recipe)
    }

    fn summary(&self) -> Option<String> {
        let Rules { threshold, iou, suppression, .. } = self.rules;
        let nms = match suppression {
            Suppression::None => "no NMS".into(),
            Suppression::ByClass => format!("NMS at IoU {iou}"),
            Suppression::AcrossClasses => format!("NMS at IoU {iou} across classes"),
        };
        let classes = count(self.outputs.classes, "class");
        let tiles = self.tile.map_or(String::new(), |size| format!(", tiles of {size}"));
        Some(format!(
            "{classes}{}, head `{}`, scores over {threshold}, {nms}{tiles}",
            self.outputs.extra, self.family.name
        ))
    }

    fn settings(&self) -> Settings {
        let Rules { threshold, iou, suppression, every_class, most, most_per_class, .. } = self.rules;
        let usual = self.family.rules;
        let iou = (suppression != Suppression::None).then_some(iou);
        let suppress = if suppression == Suppression::AcrossClasses {
            Suppress::AcrossClasses
        } else {
            Suppress::ByClass
        };
        Settings {
            suppress: (suppression != usual.suppression).then_some(suppress),
            every_class: (every_class != usual.every_class).then_some(every_class),
            max_detections: (most != usual.most).then_some(most),
            max_per_class: most_per_class,
            head: Some(self.family.name.into()),
            threshold: Some(threshold),
            iou,
            tiles: self.tile.map(|_| true),
            tile_size: self.tile,
            ..Settings::default()
        }
    }

    fn admit(&self, parameters: &Parameters) -> Result<()> {
        self.filter(parameters).map(drop)
    }

    fn on_gpu(&self) -> Option<&dyn GpuDecoder> {
        if self.gives_a_map { None } else { Some(self) }
    }

    fn in_parts(&self) -> Option<&dyn InParts> {
        self.tile.map(|_| self as _)
    }
}

impl Compare for Detector {
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool> {
        if self.gives_a_map {
            Ok(text_lines::compare(answers, agreement))
        } else {
            compare::compare(self, answers, agreement)
        }
    }

    fn compares_outputs(&self) -> bool {
        self.keeps_order && !self.gives_a_map
    }

    fn parameters_for_check(&self, outputs: &[Tensor]) -> Parameters {
        // Whatever the picture shows, its best candidates are decoded.
        let best = outputs[0].data.iter().copied().fold(0.0, f32::max);
        filter::with_threshold(self.rules.threshold.min(0.5 * f64::from(best)))
    }
}

//! One detector's decoder: the shapes of its outputs, its rules for picking detections, and its labels.
//!
//! A family is a group of detector architectures whose outputs are decoded in the same way.

use std::borrow::Cow;
use std::sync::Arc;

use graph::Tensor;
use report::{Result, ensure, error};
use vision::card::{Scores, Size, Suppress};
use vision::labels;

use super::families::{self, Family, Rules, Suppression, Turn};
use super::filter::{self, Filter};
use super::outputs::{Extra, Outputs};
use super::track::Tracker;
use super::{Detection, Detections, export, text_lines};
use crate::evidence::{Evidence, or_raw};
use crate::parameters::Parameters;
use crate::{Output, Query, Recipe, TrackNumbers};

/// A detector's decoder.
pub struct Detector {
    pub(super) recipe: Arc<Recipe>,
    pub(super) outputs: Outputs,
    pub(super) family: &'static Family,
    /// The family's rules for picking detections, with the model's own settings over them.
    pub(super) rules: Rules,
    /// Whether two correct engines give the candidates in the same order.
    pub(super) keeps_order: bool,
    /// Whether the network gives a map of text, from which the host makes the candidates.
    pub(super) gives_a_map: bool,
    /// The size of a tile, if large pictures are tiled.
    pub(super) tile: Option<Size>,
    /// Whether the user chose the classes' colours.
    has_user_colors: bool,
}

impl Detector {
    /// Makes the decoder for a model whose graph a family has rewritten. Fails for any other, or for bad settings.
    pub(super) fn open(evidence: &Evidence) -> Result<Self> {
        let settings = evidence.settings;
        let text_map_outputs = text_lines::outputs(evidence.outputs);
        let Some((outputs, head)) =
            Outputs::of(evidence.outputs).or(text_map_outputs).zip(settings.head.as_deref())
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
        // The first default colour is black, for a background. Detections skip it.
        let usual_colors = labels::colors(None, &vec![String::new(); labels.len() + 1])?.split_off(1);
        let colors = match &settings.colors {
            Some(listing) => labels::colors(Some(listing), &labels)?,
            None => usual_colors.clone(),
        };
        // A deployed model's card lists the default colours too, so only other colours show that the user chose them.
        let has_user_colors = colors != usual_colors;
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
            gives_a_map: text_map_outputs.is_some(),
            tile,
            has_user_colors,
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

    /// How the model's authors rotate a crop by its keypoints, if they do.
    pub fn turn(&self) -> Option<Turn> {
        (self.family.turn)(self.keypoints())
    }

    /// A tracker for one stream, if `parameters` ask for tracks.
    pub fn tracker(&self, parameters: &Parameters, numbers: TrackNumbers) -> Option<Tracker> {
        Some(Tracker::new(self.filter(parameters).ok()?.tracks_above?, numbers))
    }

    /// The rules for picking detections, with the user's `parameters` over them. Fails for an unknown class.
    pub(super) fn filter(&self, parameters: &Parameters) -> Result<Filter> {
        Filter::new(&self.rules, &self.recipe.labels, parameters)
    }

    /// The candidates in the network's `outputs`, as [`Outputs`] describes them.
    pub(super) fn candidates<'a>(&self, outputs: &'a [Tensor]) -> Cow<'a, [Tensor]> {
        if self.gives_a_map {
            text_lines::candidates(&outputs[0], self.recipe.input.size).into()
        } else {
            outputs.into()
        }
    }

    /// Makes the answer from `all` picked detections. It drops those past a limit, and those whose mask is empty.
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
        Ok(Detections {
            size: [width, height],
            all,
            is_truncated,
            drawn_above,
            recipe: self.recipe.clone(),
            has_user_colors: self.has_user_colors,
            is_of_stream: false,
        })
    }
}

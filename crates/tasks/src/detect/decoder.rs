//! A detector's implementation of the `Decoder` and `Compare` traits.

use graph::Tensor;
use report::{Result, count};
use vision::Settings;
use vision::card::Suppress;

use super::families::{Rules, Suppression};
use super::filter::{self};
use super::{compare, select, text_lines};
use crate::check::Agreement;
use crate::parameters::Parameters;
use crate::{Answer, Compare, Comparison, Decoder, GpuDecoder, InParts, Query, Recipe, Spare};

use super::Detector;

impl Decoder for Detector {
    fn decode(&self, outputs: Vec<Tensor>, query: Query, _: Spare) -> Result<Box<dyn Answer>> {
        let detections = select::detections(self, &self.candidates(&outputs), query)?;
        Ok(Box::new(self.answer(query, detections)?))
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

    /// The family, the threshold, the IoU and the tiles, and any other rule that differs from the family's.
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

    /// DBNet's map of text is decoded only on the CPU.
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

    /// Raw outputs are compared only if their order is fixed. DBNet's map has a comparison of its own.
    fn compares_outputs(&self) -> bool {
        self.keeps_order && !self.gives_a_map
    }

    fn parameters_for_check(&self, outputs: &[Tensor]) -> Parameters {
        // The threshold is lowered below the best score, so that any picture gives some detections.
        let best = outputs[0].data.iter().copied().fold(0.0, f32::max);
        filter::with_threshold(self.rules.threshold.min(0.5 * f64::from(best)))
    }
}

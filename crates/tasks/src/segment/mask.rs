//! A segmenter's answer: a class for each pixel of the picture.

use std::sync::OnceLock;

use graph::Element;
use report::Result;
use serde::Serialize;
use vision::card::{Fit, Scores, Size};
use vision::encode_png;

use crate::upsample::InverseMap;
use crate::{Array, Recipe};

/// Class IDs at a picture's size. A mask can be filled again and again without allocating.
#[derive(Clone, Debug, Eq)]
pub struct Mask {
    size: Size,
    /// Whether an ID takes two bytes, little-endian, and not one.
    wide: bool,
    bytes: Vec<u8>,
    /// The number of pixels with each ID, once they have been counted. `fill` counts them as it goes.
    counts: OnceLock<Vec<usize>>,
}

impl PartialEq for Mask {
    fn eq(&self, other: &Self) -> bool {
        (self.size, self.wide, &self.bytes) == (other.size, other.wide, &other.bytes)
    }
}

/// How much of a picture one class covers.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Share {
    /// The class.
    pub id: usize,
    /// Its name.
    pub label: String,
    /// The class's share of all pixels, from 0 to 1.
    pub share: f64,
}

impl Default for Mask {
    fn default() -> Self {
        Self { size: Size { width: 0, height: 0 }, wide: false, bytes: Vec::new(), counts: OnceLock::new() }
    }
}

impl Recipe {
    /// Whether the model's masks need 16 bits for a class ID.
    /// The highest ID is kept for pixels with no class, which a crop or a multi-label model can leave.
    pub(crate) fn wide_masks(&self) -> bool {
        self.labels.len()
            + usize::from(
                self.input.fit == Fit::Crop || self.input.crop_fraction.is_some() || self.is_multilabel(),
            )
            > 256
    }

    /// Whether the model is multi-label: a pixel has no class unless some score passes the threshold.
    pub(crate) fn is_multilabel(&self) -> bool {
        self.output.scores == Scores::Multilabel && self.output.depth > 1
    }

    /// The RGB palette of the model's 8-bit masks: each class's colour, and white for the unused IDs.
    pub(crate) fn palette(&self) -> Vec<u8> {
        let mut palette: Vec<u8> = self.colors.iter().flat_map(|color| &color[..3]).copied().collect();
        palette.resize(3 * 256, 255);
        palette
    }
}

/// The one of two classes that has the higher score, or `best` if they tie. Each is an ID and a score.
fn higher(best: (usize, f32), next: (usize, f32)) -> (usize, f32) {
    if next.1 > best.1 { next } else { best }
}

/// The class with the highest score at each position of the output.
fn leaders(recipe: &Recipe, scores: &[f32]) -> Vec<usize> {
    let (output, (channel_step, step)) = (&recipe.output, recipe.output.steps());
    let at = |position: usize| scores[position * step..].iter().step_by(channel_step).take(output.depth);
    (0..output.size.width * output.size.height)
        .map(|position| at(position).copied().enumerate().fold((0, f32::MIN), higher).0)
        .collect()
}

impl Mask {
    /// Makes this a mask for a picture of `size`, and gives the bytes to fill.
    pub(super) fn reset(&mut self, recipe: &Recipe, size: Size) -> &mut [u8] {
        (self.size, self.wide, self.counts) = (size, recipe.wide_masks(), OnceLock::new());
        self.bytes.resize(size.width * size.height * (1 + usize::from(self.wide)), 0);
        &mut self.bytes
    }

    /// Fills the mask for a picture of `size` from a segmenter's output, on the CPU.
    /// The `scores` are interpolated to each pixel first, and then the best class is taken.
    #[doc(hidden)]
    pub fn fill(&mut self, recipe: &Recipe, scores: &[f32], size: Size) -> Result<()> {
        let threshold = recipe.output.threshold();
        let holds_ids = recipe.output.scores == Scores::Ids;
        let floor = if recipe.is_multilabel() { recipe.output.even_odds() } else { f32::NEG_INFINITY };
        let needs_scores = threshold.is_some() || holds_ids || recipe.is_multilabel();
        let wide = recipe.wide_masks();
        let leaders = leaders(recipe, scores);
        let mut best = Vec::new();
        let mut counts = vec![0; recipe.labels.len().max(recipe.output.depth).max(2)];
        let bytes = self.reset(recipe, size);
        bytes.fill(0xff);
        InverseMap::new(recipe, size).for_each(scores, |run| {
            // A class that leads at all four corners of a cell leads everywhere in it.
            let [leader, others @ ..] = run.corners.map(|position| leaders[position]);
            let is_won = others == [leader; 3];
            if is_won && !needs_scores && !wide {
                counts[leader] += run.pixels.len();
                bytes[run.pixels].fill(leader as u8);
                return Ok(());
            }
            best.clear();
            best.resize(run.pixels.len(), (0, f32::MIN));
            for channel in if is_won { leader..leader + 1 } else { 0..recipe.output.depth } {
                for (best, score) in best.iter_mut().zip(run.values(channel)) {
                    *best = higher(*best, (channel, score));
                }
            }
            for (pixel, &(channel, score)) in run.pixels.zip(&best) {
                let class = match threshold {
                    Some(threshold) => usize::from(score > threshold),
                    None if holds_ids => recipe.class_of(score)?,
                    None if score <= floor => continue,
                    None => channel,
                };
                counts[class] += 1;
                if wide {
                    bytes[2 * pixel..][..2].copy_from_slice(&(class as u16).to_le_bytes());
                } else {
                    bytes[pixel] = class as u8;
                }
            }
            Ok(())
        })?;
        self.counts = counts.into();
        Ok(())
    }

    /// Its width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Each pixel's class, row by row. A pixel that a crop cut off, or that has no class, is 255, or
    /// 65535 in a 16-bit mask.
    pub fn ids(&self) -> impl Iterator<Item = usize> {
        let wide = self.wide;
        self.bytes
            .chunks_exact(1 + usize::from(wide))
            .map(move |id| usize::from(id[0]) | if wide { usize::from(id[1]) << 8 } else { 0 })
    }

    /// Each pixel's class, if that takes one byte.
    pub(super) fn narrow_ids(&self) -> Option<&[u8]> {
        if self.wide { None } else { Some(&self.bytes) }
    }

    /// The class IDs as the array `mask`, of height x width.
    pub(super) fn array(&self) -> Array<'_> {
        let element = if self.wide { Element::Uint16 } else { Element::Uint8 };
        Array::new("mask", element, &[self.size.height, self.size.width], &self.bytes)
    }

    /// The number of pixels with each ID.
    fn count(&self) -> Vec<usize> {
        let mut counts = vec![0; if self.wide { 1 << 16 } else { 1 << 8 }];
        if self.wide {
            self.ids().for_each(|id| counts[id] += 1);
            return counts;
        }
        // The pixels are counted in blocks of 64. Most blocks hold only the ID that the block before ended with.
        // Most others hold only the IDs of their first and last pixel, so those two are counted first.
        let (blocks, rest) = self.bytes.as_chunks::<64>();
        let mut same = [0; 16];
        let mut continued = 0;
        for block in blocks {
            if block.as_chunks().0.iter().fold(true, |all, part| all & (*part == same)) {
                continued += block.len();
                continue;
            }
            let first = block[0];
            let last = block[63];
            counts[usize::from(same[0])] += std::mem::take(&mut continued);
            same = [last; 16];
            let number = |id: u8| usize::from(block.iter().map(|&pixel| u8::from(pixel == id)).sum::<u8>());
            let firsts = number(first);
            let lasts = number(last) * usize::from(first != last);
            if firsts + lasts == block.len() {
                counts[usize::from(first)] += firsts;
                counts[usize::from(last)] += lasts;
            } else {
                block.chunk_by(u8::eq).for_each(|run| counts[usize::from(run[0])] += run.len());
            }
        }
        counts[usize::from(same[0])] += continued;
        rest.iter().for_each(|&id| counts[usize::from(id)] += 1);
        counts
    }

    /// The classes that occur, the commonest first.
    pub fn shares(&self, recipe: &Recipe) -> Vec<Share> {
        let counts = self.counts.get_or_init(|| self.count());
        let area = (self.size.width * self.size.height) as f64;
        let present =
            counts.iter().copied().zip(&recipe.labels).enumerate().filter(|(_, (count, _))| *count > 0);
        let mut shares: Vec<Share> = present
            .map(|(id, (count, label))| Share { id, label: label.clone(), share: count as f64 / area })
            .collect();
        shares.sort_by(|a, b| b.share.total_cmp(&a.share));
        shares
    }

    /// The mask as a PNG of class IDs: paletted, so that it can be looked at, or 16-bit grey.
    pub fn png(&self, recipe: &Recipe) -> Result<Vec<u8>> {
        if self.wide {
            let big_endian: Vec<u8> = self.ids().flat_map(|id| (id as u16).to_be_bytes()).collect();
            return encode_png(self.size, &big_endian, |encoder| encoder.set_depth(png::BitDepth::Sixteen));
        }
        let palette = recipe.palette();
        encode_png(self.size, &self.bytes, |encoder| {
            encoder.set_color(png::ColorType::Indexed);
            encoder.set_palette(palette);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_any_length_are_counted() {
        let mut random = fastrand::Rng::with_seed(0);
        for longest in [2, 40, 200, 1000] {
            let mut mask = Mask::default();
            let mut expected = vec![0; 256];
            for _ in 0..300 {
                let (id, length) = ([0, 1, 7, 255][random.usize(..4)], random.usize(1..longest));
                mask.bytes.extend(std::iter::repeat_n(id, length));
                expected[usize::from(id)] += length;
                assert_eq!(mask.count(), expected);
            }
        }
    }
}

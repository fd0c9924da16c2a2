//! A segmenter's answer: a class for each pixel of the picture.

use report::Result;
use serde::Serialize;

use crate::Recipe;
use crate::card::{Fit, Scores, Size};
use crate::geometry::{Between, spans};

/// Class IDs at a picture's size. A mask can be filled again and again without allocating.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask {
    size: Size,
    /// Whether an ID takes two bytes, little-endian, and not one.
    wide: bool,
    bytes: Vec<u8>,
}

/// How much of a picture one class covers.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Share {
    /// The class.
    pub id: usize,
    /// Its name.
    pub label: String,
    /// Its part of all pixels, from 0 to 1.
    pub share: f64,
}

impl Default for Mask {
    fn default() -> Self {
        Self { size: Size { width: 0, height: 0 }, wide: false, bytes: Vec::new() }
    }
}

impl Recipe {
    /// Whether masks need 16 bits. A crop needs one more ID, the highest, for what it cut off.
    pub fn wide_masks(&self) -> bool {
        self.labels.len() + usize::from(self.input.fit == Fit::Crop) > 256
    }

    /// Where each column and each row of a picture lies in the output.
    pub fn way_back(&self, picture: Size) -> [Vec<Option<Between>>; 2] {
        let [across, down] = spans(self.input.fit, picture, self.input.size);
        let nearest = self.output.scores == Scores::Ids;
        [across.way_back(self.output.size.width, nearest), down.way_back(self.output.size.height, nearest)]
    }
}

impl Mask {
    /// Makes this a mask for a picture of `size`, and gives the bytes to fill.
    pub fn reset(&mut self, recipe: &Recipe, size: Size) -> &mut [u8] {
        (self.size, self.wide) = (size, recipe.wide_masks());
        self.bytes.resize(size.width * size.height * (1 + usize::from(self.wide)), 0);
        &mut self.bytes
    }

    /// Fills the mask from a segmenter's output: scores are enlarged first, then the best is taken.
    pub fn fill(&mut self, recipe: &Recipe, scores: &[f32], size: Size) -> Result<()> {
        if !scores.iter().all(|score| score.is_finite()) {
            return Err(Recipe::not_finite());
        }
        let (output, [across, down]) = (&recipe.output, recipe.way_back(size));
        let ((channel_step, step), depth, width) = (output.steps(), output.depth, output.size.width);
        let id_bytes = 1 + usize::from(recipe.wide_masks());
        let bytes = self.reset(recipe, size);
        bytes.fill(0xff);
        let mut line = vec![0.0; width * depth];
        for (row, ids) in down.iter().zip(bytes.chunks_exact_mut(size.width * id_bytes)) {
            let Some(row) = row else { continue };
            for (x, mixed) in line.chunks_exact_mut(depth).enumerate() {
                let [above, below] = [row.low, row.high]
                    .map(|y| scores[(y * width + x) * step..].iter().step_by(channel_step));
                mixed
                    .iter_mut()
                    .zip(above.zip(below))
                    .for_each(|(mixed, (a, b))| *mixed = a + (b - a) * row.fraction);
            }
            for (column, id) in across.iter().zip(ids.chunks_exact_mut(id_bytes)) {
                let Some(column) = column else { continue };
                let [left, right] = [column.low, column.high].map(|x| &line[x * depth..][..depth]);
                let mixed = left.iter().zip(right).map(|(a, b)| a + (b - a) * column.fraction);
                let (best, score) = mixed
                    .enumerate()
                    .fold((0, f32::MIN), |best, next| if next.1 > best.1 { next } else { best });
                let class = match output.threshold() {
                    Some(threshold) => usize::from(score > threshold),
                    None if output.scores == Scores::Ids => recipe.class_of(score)?,
                    None => best,
                };
                id.copy_from_slice(&class.to_le_bytes()[..id_bytes]);
            }
        }
        Ok(())
    }

    /// Its width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Each pixel's class, row by row. What a crop cut off is 255, or 65535 in a 16-bit mask.
    pub fn ids(&self) -> impl Iterator<Item = usize> {
        let wide = self.wide;
        self.bytes
            .chunks_exact(1 + usize::from(wide))
            .map(move |id| usize::from(id[0]) | if wide { usize::from(id[1]) << 8 } else { 0 })
    }

    /// The classes that occur, the commonest first.
    pub fn shares(&self, recipe: &Recipe) -> Vec<Share> {
        let mut counts = vec![0_usize; if self.wide { 1 << 16 } else { 1 << 8 }];
        self.ids().for_each(|id| counts[id] += 1);
        let area = (self.size.width * self.size.height) as f64;
        let present = counts.into_iter().zip(&recipe.labels).enumerate().filter(|(_, (count, _))| *count > 0);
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
            return crate::picture::png(self.size, &big_endian, |encoder| {
                encoder.set_depth(png::BitDepth::Sixteen)
            });
        }
        let mut palette: Vec<u8> = recipe.colors.iter().flat_map(|color| &color[..3]).copied().collect();
        palette.resize(3 * 256, 255);
        crate::picture::png(self.size, &self.bytes, |encoder| {
            encoder.set_color(png::ColorType::Indexed);
            encoder.set_palette(palette);
        })
    }
}

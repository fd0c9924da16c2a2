//! Reads a network's output map at each pixel of the picture that it came from.

use std::ops::Range;

use engine::device::KernelSource;
use report::Result;
use vision::card::{Scores, Size};
use vision::geometry::{Between, spans};

use crate::{Needs, Recipe};

/// How many of the picture's columns are worked on at a time, which bounds the memory for any shape.
const STRIP: usize = 1 << 14;

/// The inverse of a picture's resize: where each of its columns and rows lies in the output.
pub struct InverseMap<'a> {
    recipe: &'a Recipe,
    picture: Size,
}

/// Adjacent pixels of one row of the picture that are interpolated from the same four positions of the output.
pub struct Run<'a> {
    /// The pixels' indices in the picture.
    pub pixels: Range<usize>,
    /// The four positions of the output: the upper two, then the lower two.
    pub corners: [usize; 4],
    /// For each pixel, where its column lies between the left and the right corners.
    columns: &'a [Option<Between>],
    /// How far the row lies from the upper corners toward the lower ones, from 0 to 1.
    down: f32,
    output: &'a [f32],
    /// The output's strides from one channel to the next, and from one position to the next.
    steps: (usize, usize),
}

impl Run<'_> {
    /// The bilinearly interpolated value of one channel at each pixel of the run.
    pub fn values(&self, channel: usize) -> impl Iterator<Item = f32> {
        let [upper_left, upper_right, lower_left, lower_right] =
            self.corners.map(|position| self.output[channel * self.steps.0 + position * self.steps.1]);
        let left = upper_left + (lower_left - upper_left) * self.down;
        let right = upper_right + (lower_right - upper_right) * self.down;
        self.columns.iter().flatten().map(move |column| left + (right - left) * column.fraction)
    }
}

impl<'a> InverseMap<'a> {
    /// The map for a picture of this size.
    pub fn new(recipe: &'a Recipe, picture: Size) -> Self {
        Self { recipe, picture }
    }

    /// Where each column (axis 0) or row (axis 1) of the picture lies in the output; `None` where a crop cut it off.
    pub fn axis(&self, axis: usize) -> impl Iterator<Item = Option<Between>> + use<> {
        let Recipe { input, output, .. } = self.recipe;
        let span = spans(input, self.picture)[axis];
        let (pixels, positions) =
            [(self.picture.width, output.size.width), (self.picture.height, output.size.height)][axis];
        // Class IDs cannot be interpolated.
        let nearest = output.scores == Scores::Ids;
        (0..pixels).map(move |pixel| span.inverse(pixel, positions, nearest))
    }

    /// The table that `upsample.cu` reads: the picture's width and height, then an entry for each column and row.
    pub fn table(&self) -> Vec<i32> {
        let entries = self.axis(0).chain(self.axis(1)).flat_map(table_entry);
        [self.picture.width as i32, self.picture.height as i32].into_iter().chain(entries).collect()
    }

    /// The memory of a kernel that writes `pixel_bytes` for each pixel.
    pub fn needs(&self, pixel_bytes: usize) -> Needs {
        Needs {
            table: self.table(),
            result: self.picture.width * self.picture.height * pixel_bytes,
            scratch: 0,
        }
    }

    /// Calls `visit` with each run of the picture's pixels, from which it can interpolate the network's `output`.
    /// Pixels that a crop cut off are skipped.
    pub fn for_each(&self, output: &[f32], mut visit: impl FnMut(Run) -> Result<()>) -> Result<()> {
        let steps = self.recipe.output.steps();
        let width = self.recipe.output.size.width;
        let ends = |column: &Option<Between>| column.map(|column| [column.low, column.high]);
        let mut columns = self.axis(0);
        for first in (0..self.picture.width).step_by(STRIP) {
            let strip: Vec<_> = columns.by_ref().take(STRIP).collect();
            let runs: Vec<_> = strip.chunk_by(|a, b| ends(a) == ends(b)).collect();
            for (y, row) in self.axis(1).enumerate() {
                let Some(row) = row else { continue };
                let above = row.low * width;
                let below = row.high * width;
                let mut next = y * self.picture.width + first;
                for &columns in &runs {
                    let pixels = next..next + columns.len();
                    next = pixels.end;
                    let Some([left, right]) = ends(&columns[0]) else { continue };
                    let corners = [above + left, above + right, below + left, below + right];
                    visit(Run { pixels, corners, columns, down: row.fraction, output, steps })?;
                }
            }
        }
        Ok(())
    }
}

/// Packs `between` as the kernels' `Between` struct: the two positions, then the bits of the fraction.
/// A pixel that a crop cut off is `None`, and gets a negative `low`.
pub fn table_entry(between: Option<Between>) -> [i32; 3] {
    between.map_or([-1; 3], |Between { low, high, fraction }| {
        [low as i32, high as i32, fraction.to_bits().cast_signed()]
    })
}

/// The source of a kernel whose `text` starts with `upsample.cu`, with the constants that `upsample.cu` needs.
pub fn kernel(recipe: &Recipe, text: &'static str) -> KernelSource {
    let output = &recipe.output;
    let (channel_step, pixel_step) = output.steps();
    let integers = vec![
        ("WIDTH", output.size.width),
        ("CHANNELS", output.depth),
        ("CHANNEL_STRIDE", channel_step),
        ("PIXEL_STRIDE", pixel_step),
    ];
    KernelSource { text, integers, floats: Vec::new(), threads: None }
}

//! Checks that a frame's pixel units suit a model, and resizes deep pixels, which have 16 bits or floats.

use report::{Result, error};

use crate::card::{DeepPixels, Size};
use crate::deep::{KEEP, lost_by_scaling, range, values};
use crate::geometry::{Filter, spans};
use crate::{Frame, Picture, PixelFormat, Preprocess};

impl Preprocess {
    /// Whether the model is given the values of `frame` as they are, and not scaled to 8 bits.
    pub fn keeps(&self, frame: &Frame) -> bool {
        frame.format() == PixelFormat::GrayF32
            || frame.format().is_deep() && self.deep_pixels == DeepPixels::Keep
    }

    /// Fails if the model would be given `frame` in other units than it was trained on.
    pub fn admit(&self, frame: &Frame) -> Result<()> {
        let refusal = match (frame.format(), self.deep_pixels) {
            (format, DeepPixels::Keep) if format.is_deep() => None,
            (_, DeepPixels::Keep) => {
                Some(error!(Input, "it has 8 bits, and the model is set up for 16-bit or float values").hint(
                    "give the camera's own values; for a model of 8-bit pictures, use `--deep-pixels scale`",
                ))
            }
            (PixelFormat::GrayF32, DeepPixels::Scale) => {
                let [low, high] = range(frame);
                // A deviation above 8 shows that the model expects levels up to 255, and not floats up to 1.
                let is_in_unit_range = low >= 0.0 && low < high && high <= 1.0;
                (is_in_unit_range && self.std[0] > 8.0).then(|| {
                    error!(Input, "its floats lie between 0 and 1, and the model takes levels up to 255")
                        .hint(format!("multiply them by 255; {KEEP}"))
                })
            }
            (format, DeepPixels::Scale) if format.is_deep() && self.std[0] > 256.0 => Some(
                error!(Input, "it would be scaled to 8 bits, though the deviation is {}", self.std[0])
                    .hint(KEEP),
            ),
            (_, DeepPixels::Scale) => lost_by_scaling(frame),
        };
        refusal.map_or(Ok(()), Err)
    }

    /// Converts an 8-bit `picture` into a plausible test input for the model.
    /// For a model that keeps deep pixels, levels 0 to 255 become floats within two deviations of its mean.
    pub fn in_own_units(&self, picture: Picture) -> Picture {
        if self.deep_pixels == DeepPixels::Scale {
            return picture;
        }
        let mean = self.mean[0] as f32;
        let std = self.std[0] as f32;
        let floats = picture.pixels().iter().map(|&level| mean + std * (f32::from(level) - 128.0) / 64.0);
        let bytes = floats.flat_map(f32::to_le_bytes).collect();
        picture.with_deep(PixelFormat::RgbF32, bytes)
    }

    /// Resizes a deep frame to the input's size, and gives each pixel's red, green and blue with no rounding.
    pub(crate) fn resize_deep(&self, frame: &Frame) -> Vec<[f32; 3]> {
        let pixels = values(frame).collect::<Vec<_>>();
        let Size { width, .. } = frame.size();
        let [across, down] = spans(self, frame.size()).map(|span| span.filters());
        let one = (1_u32 << self.resample.weight_bits()) as f32;
        let mix = |filter: &Filter, value: &dyn Fn(usize) -> [f32; 3]| {
            (filter.start..).zip(&filter.weights).fold([0.0; 3], |sums, (at, &weight)| {
                let value = value(at);
                [0, 1, 2].map(|channel| sums[channel] + value[channel] * (weight as f32 / one))
            })
        };
        let resized_pixel = |(rows, columns): (&Filter, &Filter)| match rows.weights.is_empty()
            || columns.weights.is_empty()
        {
            true => [f32::from(self.fill); 3],
            false => mix(rows, &|y| mix(columns, &|x| pixels[y * width + x])),
        };
        down.iter()
            .flat_map(|rows| across.iter().map(move |columns| (rows, columns)))
            .map(resized_pixel)
            .collect()
    }
}

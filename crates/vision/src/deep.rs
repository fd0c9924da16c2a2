//! Pixels of more than 8 bits, such as a thermal camera's: their values, and how a model is given them.

use report::{Error, Result, error};

use crate::card::{DeepPixels, Size};
use crate::geometry::{Filter, spans};
use crate::{Frame, Picture, PixelFormat, Preprocess};

const KEEP: &str = "for a model that was trained on such values, use `--deep-pixels keep`";
/// The floats of a colour frame run from 0 to 1. A sharp resize overshoots that by less than this.
const OVERSHOOT: f32 = 0.5;

/// The red, green and blue of each pixel of a deep frame, as they are stored.
pub(crate) fn values<'a>(frame: &Frame<'a>) -> impl Iterator<Item = [f32; 3]> + use<'a> {
    let format = frame.format();
    frame.rows().flat_map(move |row| row.chunks_exact(format.bytes())).map(move |pixel| {
        let whole = |channel: usize| f32::from(u16::from_le_bytes(pixel.as_chunks().0[channel]));
        let float = |channel: usize| f32::from_le_bytes(pixel.as_chunks().0[channel]);
        match format {
            PixelFormat::Gray16 => [whole(0); 3],
            PixelFormat::Rgb16 => [0, 1, 2].map(whole),
            PixelFormat::GrayF32 => [float(0); 3],
            _ => [0, 1, 2].map(float),
        }
    })
}

/// The least and the greatest finite value of a deep frame.
fn range(frame: &Frame) -> [f32; 2] {
    let finite = values(frame).flatten().filter(|value| value.is_finite());
    finite.fold([f32::MAX, f32::MIN], |[low, high], value| [low.min(value), high.max(value)])
}

/// A deep frame in 8-bit RGB. Grey floats have no range of their own, so theirs is stretched to be seen.
pub(crate) fn eight_bits(frame: &Frame) -> Vec<u8> {
    let [black, white] = match frame.format() {
        PixelFormat::GrayF32 => range(frame),
        PixelFormat::RgbF32 => [0.0, 1.0],
        _ => [0.0, 65535.0],
    };
    values(frame).flatten().map(|value| ((value - black) * 255.0 / (white - black)).round() as u8).collect()
}

/// Why scaling `frame` to 8 bits would lose its content, if it would.
pub(crate) fn lost_by_scaling(frame: &Frame) -> Option<Error> {
    let [low, high] = frame.format().is_deep().then(|| range(frame))?;
    let stretch = "stretch its values to 8 bits";
    let (cause, fix) = match frame.format() {
        PixelFormat::RgbF32 if low < -OVERSHOOT || high > 1.0 + OVERSHOOT => (
            format!("its floats go from {low} to {high}, and not from 0 to 1"),
            "give 8-bit pixels (`uint8`), or divide levels by 255, and subtract no mean",
        ),
        PixelFormat::GrayF32 | PixelFormat::RgbF32 => return None,
        _ if (129.0..=4240.0).contains(&high) || low == 0.0 && (1.0..129.0).contains(&high) => {
            ("it has 16 bits but uses 12 at most, so it would read as almost black".to_owned(), stretch)
        }
        _ if (1.0..2048.0).contains(&(high - low)) => {
            (format!("its values lie between {low} and {high}, so it would read as almost one grey"), stretch)
        }
        _ => return None,
    };
    Some(Error::new(report::Kind::Input, cause).hint(format!("{fix}; {KEEP}")))
}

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
                (low >= 0.0 && low < high && high <= 1.0 && self.std[0] > 8.0).then(|| {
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

    /// `picture` as the model expects one: for a model that keeps deep pixels, with values around its mean.
    pub fn in_own_units(&self, picture: Picture) -> Picture {
        if self.deep_pixels == DeepPixels::Scale {
            return picture;
        }
        let (mean, std) = (self.mean[0] as f32, self.std[0] as f32);
        let floats = picture.pixels().iter().map(|&level| mean + std * (f32::from(level) - 128.0) / 64.0);
        let bytes = floats.flat_map(f32::to_le_bytes).collect();
        picture.with_deep(PixelFormat::RgbF32, bytes)
    }

    /// The values of a deep frame at the input's size, with no rounding.
    pub(crate) fn resize_deep(&self, frame: &Frame) -> Vec<[f32; 3]> {
        let (pixels, Size { width, .. }) = (values(frame).collect::<Vec<_>>(), frame.size());
        let [across, down] = spans(self, frame.size()).map(|span| span.filters());
        let one = (1_u32 << self.resample.weight_bits()) as f32;
        let mix = |filter: &Filter, value: &dyn Fn(usize) -> [f32; 3]| {
            (filter.start..).zip(&filter.weights).fold([0.0; 3], |sums, (at, &weight)| {
                let value = value(at);
                [0, 1, 2].map(|channel| sums[channel] + value[channel] * (weight as f32 / one))
            })
        };
        let each = |(rows, columns): (&Filter, &Filter)| match rows.weights.is_empty()
            || columns.weights.is_empty()
        {
            true => [f32::from(self.fill); 3],
            false => mix(rows, &|y| mix(columns, &|x| pixels[y * width + x])),
        };
        down.iter().flat_map(|rows| across.iter().map(move |columns| (rows, columns))).map(each).collect()
    }
}

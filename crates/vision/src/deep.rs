//! Deep pixels, which have 16 bits or floats, such as a thermal camera's: reading them, and scaling them to 8 bits.

use report::Error;

use crate::{Frame, PixelFormat};

/// The hint that ends each error about scaling a deep frame.
pub(crate) const KEEP: &str = "for a model that was trained on such values, use `--deep-pixels keep`";
/// How far the floats of a colour frame may lie outside 0 to 1, since a sharp resize filter overshoots.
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
pub(crate) fn range(frame: &Frame) -> [f32; 2] {
    let finite = values(frame).flatten().filter(|value| value.is_finite());
    finite.fold([f32::MAX, f32::MIN], |[low, high], value| [low.min(value), high.max(value)])
}

/// A deep frame in 8-bit RGB. Grey floats have no fixed range, so their own range is stretched to 0 to 255.
pub(crate) fn eight_bits(frame: &Frame) -> Vec<u8> {
    let [black, white] = match frame.format() {
        PixelFormat::GrayF32 => range(frame),
        PixelFormat::RgbF32 => [0.0, 1.0],
        _ => [0.0, 65535.0],
    };
    values(frame).flatten().map(|value| ((value - black) * 255.0 / (white - black)).round() as u8).collect()
}

/// An error that says why scaling `frame` to 8 bits would lose its content; `None` if that is safe or not needed.
pub(crate) fn lost_by_scaling(frame: &Frame) -> Option<Error> {
    if !frame.format().is_deep() {
        return None;
    }
    let [low, high] = range(frame);
    let stretch = "stretch its values to 8 bits";
    let (cause, fix) = match frame.format() {
        PixelFormat::RgbF32 if low < -OVERSHOOT || high > 1.0 + OVERSHOOT => (
            format!("its floats go from {low} to {high}, and not from 0 to 1"),
            "give 8-bit pixels (`uint8`), or divide levels by 255, and subtract no mean",
        ),
        PixelFormat::GrayF32 | PixelFormat::RgbF32 => return None,
        // 16-bit values are divided by 257. So values up to 4240 become levels up to 16, and those under 129 become 0.
        _ if (129.0..=4240.0).contains(&high) || low == 0.0 && (1.0..129.0).contains(&high) => {
            ("it has 16 bits but uses 12 at most, so it would read as almost black".to_owned(), stretch)
        }
        // A range of under 2048 becomes about 8 levels at most.
        _ if (1.0..2048.0).contains(&(high - low)) => {
            (format!("its values lie between {low} and {high}, so it would read as almost one grey"), stretch)
        }
        _ => return None,
    };
    Some(Error::new(report::Kind::Input, cause).hint(format!("{fix}; {KEEP}")))
}

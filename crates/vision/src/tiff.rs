//! Reads the grey TIFFs that the `image` crate lacks, explains unsupported kinds, and writes 16-bit and float TIFFs.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, ImageBuffer, Luma, Rgb32FImage};
use report::{Context, Kind, Result, error};
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult};
use tiff::encoder::{TiffEncoder, colortype};
use tiff::tags::Tag;

use crate::limits::{admit, checked_area};
use crate::{Frame, PixelFormat, deep};

/// The width and the height in a TIFF's header; `None` if the header is unreadable.
pub(crate) fn dimensions(bytes: &[u8]) -> Option<(u32, u32)> {
    Decoder::new(Cursor::new(bytes)).ok()?.dimensions().ok()
}

/// Decodes a grey TIFF that has floats, signed or 32-bit integers, or alpha, and gives it with its orientation.
/// Values other than unsigned 8 or 16 bits become a float image with three equal channels.
/// Gives `None` for a file that is left to the `image` crate, even a damaged one. Fails for a kind that neither reads.
pub(crate) fn grey(bytes: &[u8]) -> Result<Option<(DynamicImage, Orientation)>> {
    let Ok(mut decoder) = Decoder::new(Cursor::new(bytes)) else { return Ok(None) };
    let mut tag = |tag| decoder.find_tag_unsigned_vec::<u16>(tag).ok().flatten()?.first().copied();
    let [colours, sample_format, orientation] =
        [Tag::PhotometricInterpretation, Tag::SampleFormat, Tag::Orientation].map(&mut tag);
    let refused = |kind: &str| {
        Err(error!(Input, "it is a TIFF {kind}, which is not read")
            .hint("save it as a PNG, or as an RGB or grey TIFF"))
    };
    // `step` is the number of samples in a pixel, of which only the first is kept. Sample format 1 is unsigned.
    let step = match (colours, decoder.colortype()) {
        (Some(3), _) => return refused("with a palette"),
        (Some(6), _) => return refused("in YCbCr, as JPEG compression makes it"),
        (Some(8..=10), _) => return refused("in Lab colours"),
        (_, Ok(ColorType::GrayA(_) | ColorType::Multiband { num_samples: 2, .. })) => 2,
        (_, Ok(ColorType::Multiband { num_samples, .. })) => {
            return refused(&format!("with {num_samples} bands"));
        }
        (_, Ok(ColorType::Gray(bits))) if bits > 16 || sample_format.is_some_and(|format| format != 1) => 1,
        _ => return Ok(None),
    };
    if step == 2 && decoder.find_tag_unsigned(Tag::PlanarConfiguration).ok() == Some(Some(2_u16)) {
        return refused("with two bands in separate planes");
    }
    let damaged = |cause| error!(Input, "it is damaged or cut short: {cause}").hint("copy it again");
    let (width, height) = decoder.dimensions().map_err(damaged)?;
    // The largest result has three floats, or 12 bytes, for each pixel.
    admit(12 * checked_area(width as usize, height as usize)? as u64)?;
    let floats = |numbers: &mut dyn Iterator<Item = f32>| {
        Rgb32FImage::from_raw(width, height, numbers.step_by(step).flat_map(|number| [number; 3]).collect())
            .map(DynamicImage::from)
    };
    let image = match decoder.read_image().map_err(damaged)? {
        DecodingResult::U8(all) => {
            GrayImage::from_raw(width, height, all.into_iter().step_by(step).collect())
                .map(DynamicImage::from)
        }
        DecodingResult::U16(all) => ImageBuffer::<Luma<u16>, _>::from_raw(
            width,
            height,
            all.into_iter().step_by(step).collect::<Vec<_>>(),
        )
        .map(DynamicImage::from),
        DecodingResult::I8(all) => floats(&mut all.into_iter().map(f32::from)),
        DecodingResult::I16(all) => floats(&mut all.into_iter().map(f32::from)),
        DecodingResult::F16(all) => floats(&mut all.into_iter().map(f32::from)),
        DecodingResult::U32(all) => floats(&mut all.into_iter().map(|number| number as f32)),
        DecodingResult::I32(all) => floats(&mut all.into_iter().map(|number| number as f32)),
        DecodingResult::F32(all) => floats(&mut all.into_iter()),
        DecodingResult::F64(all) => floats(&mut all.into_iter().map(|number| number as f32)),
        _ => None,
    };
    let Some(image) = image else { return refused("with numbers of an unusual size") };
    let orientation = orientation.and_then(|code| Orientation::from_exif(u8::try_from(code).ok()?));
    Ok(Some((image, orientation.unwrap_or(Orientation::NoTransforms))))
}

/// Encodes a frame of 16 bits or floats as a TIFF file that reads back as the same values.
pub(crate) fn encode(frame: &Frame) -> Result<Vec<u8>> {
    let width = frame.size().width as u32;
    let height = frame.size().height as u32;
    let mut file = Cursor::new(Vec::new());
    let is_grey = matches!(frame.format(), PixelFormat::Gray16 | PixelFormat::GrayF32);
    let floats: Vec<f32> = deep::values(frame).flatten().step_by(if is_grey { 3 } else { 1 }).collect();
    let whole = || floats.iter().map(|&number| number as u16).collect::<Vec<_>>();
    let written = TiffEncoder::new(&mut file).and_then(|mut encoder| match frame.format() {
        PixelFormat::Gray16 => encoder.write_image::<colortype::Gray16>(width, height, &whole()),
        PixelFormat::Rgb16 => encoder.write_image::<colortype::RGB16>(width, height, &whole()),
        PixelFormat::GrayF32 => encoder.write_image::<colortype::Gray32Float>(width, height, &floats),
        _ => encoder.write_image::<colortype::RGB32Float>(width, height, &floats),
    });
    written.context(Kind::Failed, "cannot encode a TIFF").map(|()| file.into_inner())
}

//! Pictures: one way from a file of any format to upright 8-bit RGB.

use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use report::{Context, Error, Kind, Result, ensure, error};

use crate::card::Size;

/// An 8-bit RGB picture, row by row with no padding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picture {
    size: Size,
    pixels: Vec<u8>,
}

impl Picture {
    /// A picture of the given RGB pixels.
    pub fn new(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        let area = width.saturating_mul(height);
        ensure!(
            (1..=1 << 28).contains(&area),
            Input,
            "a picture of {width}x{height} pixels is not supported"
        );
        ensure!(
            pixels.len() == 3 * area,
            Input,
            "{width}x{height} RGB pixels are not {} bytes",
            pixels.len()
        );
        Ok(Self { size: Size { width, height }, pixels })
    }

    /// The photo that a push is checked on unless others are given.
    pub fn built_in() -> Self {
        Self::decode(include_bytes!("../../../photos/chelsea.png"), true)
            .expect("the built-in photo is a PNG")
            .0
    }

    /// The bytes of a picture file.
    pub fn read(path: &Path) -> Result<Vec<u8>> {
        report::read_file(path, "a picture", 512 << 20)
    }

    /// Reads a picture file. See [`Picture::decode`].
    pub fn open(path: &Path, upright: bool) -> Result<(Self, Option<String>)> {
        let decoded = Self::read(path).and_then(|bytes| Self::decode(&bytes, upright));
        decoded.map_err(|error| match error.kind {
            Kind::Failed => Error { kind: Kind::Input, ..error }.or_hint("check the picture's path"),
            _ => error.within(format!("cannot read the picture `{}`", path.display())),
        })
    }

    /// Decodes a picture by its content, and with `upright` turns it as its EXIF data says. Alpha
    /// is dropped and 16 bits are scaled to 8. Also gives a warning, if the picture deserves one.
    pub fn decode(bytes: &[u8], upright: bool) -> Result<(Self, Option<String>)> {
        let formats = "use PNG, JPEG, BMP, TIFF, WebP or PNM";
        let format =
            image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled).ok_or_else(|| {
                error!(
                    Input,
                    "{}",
                    if bytes.is_empty() { "it is empty" } else { "it is in no format that we read" }
                )
                .hint(formats)
            })?;
        if format == ImageFormat::Jpeg && !jpeg_is_whole(bytes) {
            return Err(error!(Input, "it is cut short").hint("copy it again"));
        }
        let read = || {
            let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
            image::Limits::default().reserve(decoder.total_bytes())?;
            let orientation = decoder.orientation()?;
            let mut image = DynamicImage::from_decoder(decoder)?;
            if upright {
                image.apply_orientation(orientation);
            }
            Ok(image)
        };
        let image = read().map_err(|cause| match cause {
            ImageError::Limits(_) => {
                error!(Input, "it takes more than 512 MiB decoded").hint("scale it down first")
            }
            ImageError::Unsupported(_) => error!(Input, "{cause}").hint("save it as a plain PNG or JPEG"),
            _ => error!(Input, "it is damaged or cut short: {cause}").hint("copy it again"),
        })?;
        let deep = image.color().bytes_per_pixel() == 2 * image.color().channel_count();
        let image = image.into_rgb8();
        let dark = deep && image.iter().all(|&level| level <= 16) && image.iter().any(|&level| level > 0);
        let warning = dark.then(|| {
            "it has 16 bits but uses 12 at most, so it reads as almost black; scale it to the full range"
                .into()
        });
        Ok((Self::new(image.width() as usize, image.height() as usize, image.into_raw())?, warning))
    }

    /// Its width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Its pixels.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    pub(crate) fn pixels_mut(&mut self) -> &mut [u8] {
        &mut self.pixels
    }

    /// The picture as a PNG file.
    pub fn png(&self) -> Result<Vec<u8>> {
        png(self.size, &self.pixels, |encoder| encoder.set_color(png::ColorType::Rgb))
    }

    /// The picture as a JPEG file.
    pub fn jpeg(&self) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        image::codecs::jpeg::JpegEncoder::new_with_quality(&mut file, 90)
            .encode(
                &self.pixels,
                self.size.width as u32,
                self.size.height as u32,
                image::ExtendedColorType::Rgb8,
            )
            .context(Kind::Failed, "cannot encode a JPEG")?;
        Ok(file)
    }
}

pub(crate) fn png(
    size: Size,
    data: &[u8],
    describe: impl FnOnce(&mut png::Encoder<&mut Vec<u8>>),
) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, size.width as u32, size.height as u32);
    encoder.set_compression(png::Compression::Fast);
    describe(&mut encoder);
    let written = encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(data).and_then(|()| writer.finish()));
    written.context(Kind::Failed, "cannot encode a PNG")?;
    Ok(file)
}

/// Whether the end marker follows the first scan. The decoder would fill a missing rest with grey.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    let mut rest = &bytes[2..];
    loop {
        rest = match rest {
            [0xff, 0xda, scan @ ..] => return scan.windows(2).rev().any(|pair| pair == [0xff, 0xd9]),
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, more @ ..] => more,
            [] => return false,
        };
    }
}

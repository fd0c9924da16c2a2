//! Pictures that own their pixels: decoding a file of any supported format, and encoding PNG, JPEG and TIFF.

use std::io::{Cursor, Read};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use report::{Context, Error, Kind, Result, ensure, error};

use crate::card::Size;
use crate::limits::{admit, checked_area, unreadable};
use crate::{Frame, PixelFormat, deep, jpeg, tiff};

/// An 8-bit RGB picture, row by row with no padding. If its source had 16 bits or floats, it keeps those values too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picture {
    size: Size,
    pixels: Vec<u8>,
    /// The format and the bytes of the original pixels, if they have more than 8 bits.
    deep: Option<(PixelFormat, Vec<u8>)>,
}

impl Picture {
    /// A picture of the given RGB pixels.
    pub fn new(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        let area = checked_area(width, height)?;
        ensure!(
            pixels.len() == 3 * area,
            Input,
            "{width}x{height} RGB pixels are not {} bytes",
            pixels.len()
        );
        Ok(Self { size: Size { width, height }, pixels, deep: None })
    }

    /// The picture with `bytes`, in a 16-bit or float `format`, attached as its original pixels.
    pub(crate) fn with_deep(self, format: PixelFormat, bytes: Vec<u8>) -> Self {
        Self { deep: Some((format, bytes)), ..self }
    }

    /// Whether the file at `path` starts with the signature of a picture format that we can decode.
    pub fn is_at(path: &Path) -> bool {
        let mut start = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(32).read_to_end(&mut start));
        read.is_ok() && format_of(&start).is_some()
    }

    /// The size that the header of a picture file declares, without decoding it; `None` if the header is unreadable.
    pub fn declared_size(bytes: &[u8]) -> Option<Size> {
        let (width, height) = match format_of(bytes)? {
            ImageFormat::Tiff => tiff::dimensions(bytes)?,
            format => ImageReader::with_format(Cursor::new(bytes), format).into_dimensions().ok()?,
        };
        Some(Size { width: width as usize, height: height as usize })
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

    /// Decodes a picture, whose format is told from its content. Alpha is dropped.
    /// With `upright`, the picture is rotated as its EXIF data says.
    /// Also gives a warning, if scaling the picture to 8 bits would lose its content.
    pub fn decode(bytes: &[u8], upright: bool) -> Result<(Self, Option<String>)> {
        let formats = "use PNG, JPEG, BMP, TIFF, WebP or PNM";
        let format = format_of(bytes).ok_or_else(|| {
            error!(
                Input,
                "{}",
                if bytes.is_empty() { "it is empty" } else { "it is in no format that we read" }
            )
            .hint(formats)
        })?;
        if format == ImageFormat::Jpeg && jpeg::is_cut(bytes) {
            return Err(error!(Input, "it is cut short").hint("copy it again"));
        }
        let special = if format == ImageFormat::Tiff { tiff::grey(bytes)? } else { None };
        let is_grey = special.is_some();
        let (mut image, orientation) = special.map_or_else(|| decode_as(format, bytes), Ok)?;
        if format == ImageFormat::Jpeg && jpeg::has_lost_blocks(bytes, image.as_bytes()) {
            return Err(error!(Input, "it is damaged: some of its blocks are lost").hint("copy it again"));
        }
        if upright {
            image.apply_orientation(orientation);
        }
        let picture = Self::of_image(image, is_grey)?;
        let warning = deep::lost_by_scaling(&picture.frame()).map(|loss| loss.message);
        Ok((picture, warning))
    }

    /// Converts a decoded `image`, and keeps its original values too if they have more than 8 bits.
    /// `is_grey` says that a float image is really grey, with one value repeated in its three channels.
    fn of_image(image: DynamicImage, is_grey: bool) -> Result<Self> {
        let width = image.width() as usize;
        let height = image.height() as usize;
        let color = image.color();
        let whole = |numbers: Vec<u16>| numbers.into_iter().flat_map(u16::to_le_bytes).collect();
        let floats = |image: DynamicImage, step| {
            image.into_rgb32f().iter().step_by(step).flat_map(|number| number.to_le_bytes()).collect()
        };
        let (format, bytes): (_, Vec<u8>) = match color.bytes_per_pixel() / color.channel_count() {
            1 => return Self::new(width, height, image.into_rgb8().into_raw()),
            2 if color.has_color() => (PixelFormat::Rgb16, whole(image.into_rgb16().into_raw())),
            2 => (PixelFormat::Gray16, whole(image.into_luma16().into_raw())),
            _ if is_grey => (PixelFormat::GrayF32, floats(image, 3)),
            _ => (PixelFormat::RgbF32, floats(image, 1)),
        };
        Ok(Frame::new(format, width, height, &bytes, width * format.bytes())?
            .to_rgb()
            .with_deep(format, bytes))
    }

    /// The picture's width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The pixels, in 8-bit RGB.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    /// The 8-bit RGB pixels, to draw on. Any 16-bit or float values are discarded, since they would no longer match.
    pub fn pixels_mut(&mut self) -> &mut [u8] {
        self.deep = None;
        &mut self.pixels
    }

    /// Borrows the picture as a frame: its 16-bit or float values if it has those, or else its 8-bit RGB.
    pub fn frame(&self) -> Frame<'_> {
        let Size { width, height } = self.size;
        let (format, bytes) =
            self.deep.as_ref().map_or((PixelFormat::Rgb, &self.pixels), |(format, bytes)| (*format, bytes));
        Frame::new(format, width, height, bytes, format.bytes() * width).expect("a picture is whole")
    }

    /// The picture as a PNG file.
    pub fn png(&self) -> Result<Vec<u8>> {
        encode_png(self.size, &self.pixels, |encoder| encoder.set_color(png::ColorType::Rgb))
    }

    /// The picture as a TIFF file that keeps its 16 bits or floats; `None` if it has only 8 bits.
    pub fn deep_tiff(&self) -> Option<Result<Vec<u8>>> {
        self.deep.as_ref().map(|_| tiff::encode(&self.frame()))
    }

    /// The picture as a JPEG file of quality 90.
    pub fn jpeg(&self) -> Result<Vec<u8>> {
        let fits = self.size.width.max(self.size.height) <= u16::MAX.into();
        ensure!(fits, Input, "a JPEG cannot be {}: its sides end at {} pixels", self.size, u16::MAX);
        let Size { width, height } = self.size;
        let format = libjpeg_turbo_rs::PixelFormat::Rgb;
        libjpeg_turbo_rs::compress(
            &self.pixels,
            width,
            height,
            format,
            90,
            libjpeg_turbo_rs::Subsampling::S420,
        )
        .context(Kind::Failed, "cannot encode a JPEG")
    }
}

/// The format that the signature of `bytes` shows; `None` if it is not one that we can decode.
fn format_of(bytes: &[u8]) -> Option<ImageFormat> {
    // The `image` crate does not recognise BigTIFF's signature, which has 43 where TIFF has 42.
    let big_tiff =
        matches!(bytes, [b'I', b'I', 43, 0, ..] | [b'M', b'M', 0, 43, ..]).then_some(ImageFormat::Tiff);
    big_tiff.or(image::guess_format(bytes).ok()).filter(ImageFormat::reading_enabled)
}

/// Decodes `bytes` as `format`, and gives the image with its EXIF orientation, which is not applied yet.
/// A picture that is too large is refused before its pixels are decoded.
fn decode_as(format: ImageFormat, bytes: &[u8]) -> Result<(DynamicImage, Orientation)> {
    let mut decoder =
        ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(unreadable)?;
    let (width, height) = decoder.dimensions();
    checked_area(width as usize, height as usize)?;
    admit(decoder.total_bytes())?;
    let orientation = decoder.orientation().map_err(unreadable)?;
    Ok((DynamicImage::from_decoder(decoder).map_err(unreadable)?, orientation))
}

/// Encodes `data` as a PNG file. `describe` sets the encoder's colour type, bit depth or palette to suit `data`.
pub fn encode_png(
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

impl Frame<'_> {
    /// A copy that owns its pixels, and keeps any 16-bit or float values.
    pub fn to_picture(&self) -> Picture {
        let picture = self.to_rgb();
        if self.format().is_deep() {
            picture.with_deep(self.format(), self.rows().flatten().copied().collect())
        } else {
            picture
        }
    }

    /// A copy in 8-bit RGB.
    pub fn to_rgb(&self) -> Picture {
        let Size { width, height } = self.size();
        Picture::new(width, height, self.rgb_rows(0..height).into_owned()).expect("a frame is whole")
    }
}

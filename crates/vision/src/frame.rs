//! Pixels that belong to someone else, such as a camera's buffer, as they lie in memory.

use report::{Result, ensure, error};

use crate::card::Size;
use crate::limits::checked_area;

/// The bytes of a frame's pixels. A channel has 8 bits unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PixelFormat {
    /// Red, green, blue.
    Rgb,
    /// Blue, green, red, as OpenCV has them.
    Bgr,
    /// Red, green, blue, and a byte that is ignored.
    Rgba,
    /// Blue, green, red, and a byte that is ignored.
    Bgra,
    /// Brightness alone.
    Gray,
    /// A plane of luma, and one of U and V for each 2x2 pixels: BT.601 in the limited range.
    Nv12,
    /// U, Y, V, Y for each two pixels of a row, in the same colours as NV12.
    Uyvy,
    /// Y, U, Y, V for each two pixels, as from a USB camera.
    Yuyv,
    /// One unsigned number of 16 bits, little-endian, as from a thermal or depth camera.
    Gray16,
    /// Red, green and blue, each of 16 bits, little-endian.
    Rgb16,
    /// One float of 32 bits, little-endian, in any unit.
    GrayF32,
    /// Red, green and blue, each a float of 32 bits from 0 to 1, little-endian.
    RgbF32,
}

impl PixelFormat {
    /// The bytes of one pixel in the first plane.
    pub fn bytes(self) -> usize {
        match self {
            Self::Gray | Self::Nv12 => 1,
            Self::Gray16 | Self::Uyvy | Self::Yuyv => 2,
            Self::Rgb | Self::Bgr => 3,
            Self::Rgba | Self::Bgra | Self::GrayF32 => 4,
            Self::Rgb16 => 6,
            Self::RgbF32 => 12,
        }
    }

    /// Whether a channel has more than 8 bits.
    pub fn is_deep(self) -> bool {
        matches!(self, Self::Gray16 | Self::Rgb16 | Self::GrayF32 | Self::RgbF32)
    }

    /// Where red, green and blue are among a pixel's bytes, in a format that has them there.
    pub fn offsets(self) -> Option<[usize; 3]> {
        match self {
            Self::Rgb | Self::Rgba => Some([0, 1, 2]),
            Self::Bgr | Self::Bgra => Some([2, 1, 0]),
            Self::Gray => Some([0; 3]),
            _ => None,
        }
    }
}

/// Rows of bytes, from the first byte of the first row to the last of the last.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plane<'a> {
    bytes: &'a [u8],
    stride: usize,
}

impl<'a> Plane<'a> {
    fn new(bytes: &'a [u8], stride: usize, row: usize, rows: usize) -> Result<Self> {
        if stride < row {
            return Err(error!(Input, "a row takes {row} bytes, but the stride is {stride}")
                .hint("give the bytes from the start of one row to the start of the next"));
        }
        let needed = stride.saturating_mul(rows - 1).saturating_add(row);
        ensure!(
            bytes.len() >= needed,
            Input,
            "{rows} rows of {row} bytes at a stride of {stride} take {needed} bytes, but there are {}",
            bytes.len()
        );
        Ok(Self { bytes: &bytes[..needed], stride })
    }

    pub fn row(&self, y: usize) -> &'a [u8] {
        &self.bytes[y * self.stride..]
    }
}

/// A borrowed picture, whose rows may be padded.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    size: Size,
    format: PixelFormat,
    pub(crate) planes: [Plane<'a>; 2],
}

impl<'a> Frame<'a> {
    /// A frame whose rows start `stride` bytes apart in `bytes`. In NV12, the rows of U and V follow
    /// those of luma, at the same stride.
    pub fn new(
        format: PixelFormat,
        width: usize,
        height: usize,
        bytes: &'a [u8],
        stride: usize,
    ) -> Result<Self> {
        if format == PixelFormat::Nv12 {
            let (luma, chroma) = bytes.split_at(stride.saturating_mul(height).min(bytes.len()));
            return Self::nv12(width, height, luma, stride, chroma, stride);
        }
        checked_area(width, height)?;
        let is_paired = matches!(format, PixelFormat::Uyvy | PixelFormat::Yuyv);
        ensure!(
            !is_paired || width.is_multiple_of(2),
            Input,
            "a {format:?} frame cannot have the odd width {width}"
        );
        let plane = Plane::new(bytes, stride, format.bytes() * width, height)?;
        Ok(Self { size: Size { width, height }, format, planes: [plane, Plane::default()] })
    }

    /// An NV12 frame whose two planes lie apart.
    pub fn nv12(
        width: usize,
        height: usize,
        luma: &'a [u8],
        luma_stride: usize,
        chroma: &'a [u8],
        chroma_stride: usize,
    ) -> Result<Self> {
        checked_area(width, height)?;
        let planes = [
            Plane::new(luma, luma_stride, width, height)?,
            Plane::new(chroma, chroma_stride, width.next_multiple_of(2), height.div_ceil(2))?,
        ];
        Ok(Self { size: Size { width, height }, format: PixelFormat::Nv12, planes })
    }

    /// Its width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The form of its pixels.
    pub fn format(&self) -> PixelFormat {
        self.format
    }

    /// The bytes of its first plane, up to the end of the last row.
    pub fn bytes(&self) -> &'a [u8] {
        self.planes[0].bytes
    }

    /// The bytes from one row of that plane to the next.
    pub fn stride(&self) -> usize {
        self.planes[0].stride
    }

    /// Its left half and its right half, as a stereo camera puts them side by side.
    #[doc(hidden)]
    pub fn halves(&self) -> Result<[Self; 2]> {
        let Size { width, height } = self.size;
        let shares_colours = matches!(self.format, PixelFormat::Nv12 | PixelFormat::Uyvy | PixelFormat::Yuyv);
        if !width.is_multiple_of(if shares_colours { 4 } else { 2 }) {
            return Err(error!(Input, "a frame that is {width} pixels wide has no two equal halves")
                .hint("a stereo model takes the left and the right picture side by side in one frame"));
        }
        let row = width / 2 * self.format.bytes();
        let half = |index: usize| {
            let part = |plane: Plane<'a>| {
                let end = plane.bytes.len().saturating_sub((1 - index) * row);
                Plane { bytes: plane.bytes.get(index * row..end).unwrap_or_default(), ..plane }
            };
            Self { size: Size { width: width / 2, height }, planes: self.planes.map(part), ..*self }
        };
        Ok([half(0), half(1)])
    }

    /// The rows of its first plane, with no padding.
    pub(crate) fn rows(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (plane, length) = (self.planes[0], self.size.width * self.format.bytes());
        (0..self.size.height).map(move |y| &plane.row(y)[..length])
    }
}

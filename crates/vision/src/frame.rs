//! A borrowed view of pixels in any supported format, such as those in a camera's buffer.

use report::{Result, ensure, error};

use crate::Colorimetry;
use crate::card::Size;
use crate::limits::checked_area;

/// The bytes of a frame's pixels. A channel has 8 bits unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
    /// A plane of luma, and one of U and V for each 2x2 pixels.
    Nv12,
    /// U, Y, V, Y for each two pixels of a row.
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
    /// A plane each of luma, U and V. The last two have one value for each 2x2 pixels.
    I420,
    /// As `I420`, with a U and a V for each two pixels of a row.
    I422,
    /// As `I420`, with a U and a V for each pixel.
    I444,
}

/// Where a YUV format keeps its luma, its U or its V.
#[derive(Clone, Copy, Debug)]
pub struct Component {
    /// The index of the plane that holds the component.
    pub plane: usize,
    /// The bytes before the component's first value in a row.
    pub offset: usize,
    /// The bytes from one value to the next.
    pub step: usize,
    /// The subsampling: a pixel's column and row, shifted right by these bits, are those of its value.
    pub shifts: [usize; 2],
}

impl PixelFormat {
    /// The bytes of one pixel in the first plane.
    pub fn bytes(self) -> usize {
        match self {
            Self::Gray | Self::Nv12 | Self::I420 | Self::I422 | Self::I444 => 1,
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

    /// The byte offsets of red, green and blue within a pixel; `None` for a YUV format or one of more than 8 bits.
    pub fn offsets(self) -> Option<[usize; 3]> {
        match self {
            Self::Rgb | Self::Rgba => Some([0, 1, 2]),
            Self::Bgr | Self::Bgra => Some([2, 1, 0]),
            Self::Gray => Some([0; 3]),
            _ => None,
        }
    }

    /// Where Y, U and V are, in a format that has them.
    #[doc(hidden)]
    pub fn components(self) -> Option<[Component; 3]> {
        // For Y, U and V: the plane, the offset and the step. Then the subsampling shifts of U and V.
        let (places, shifts) = match self {
            Self::Nv12 => ([(0, 0, 1), (1, 0, 2), (1, 1, 2)], [1, 1]),
            Self::Uyvy => ([(0, 1, 2), (0, 0, 4), (0, 2, 4)], [1, 0]),
            Self::Yuyv => ([(0, 0, 2), (0, 1, 4), (0, 3, 4)], [1, 0]),
            Self::I420 => ([(0, 0, 1), (1, 0, 1), (2, 0, 1)], [1, 1]),
            Self::I422 => ([(0, 0, 1), (1, 0, 1), (2, 0, 1)], [1, 0]),
            Self::I444 => ([(0, 0, 1), (1, 0, 1), (2, 0, 1)], [0, 0]),
            _ => return None,
        };
        let [y, u, v] = places.map(|(plane, offset, step)| Component { plane, offset, step, shifts });
        Some([Component { shifts: [0, 0], ..y }, u, v])
    }

    /// The stride and the number of rows of each plane, for a frame whose first plane has this `stride` and `height`.
    #[doc(hidden)]
    pub fn planes(self, stride: usize, height: usize) -> Vec<[usize; 2]> {
        let chroma = match self {
            Self::Nv12 => vec![[stride, height.div_ceil(2)]],
            Self::I420 => vec![[stride.div_ceil(2), height.div_ceil(2)]; 2],
            Self::I422 => vec![[stride.div_ceil(2), height]; 2],
            Self::I444 => vec![[stride, height]; 2],
            _ => Vec::new(),
        };
        [vec![[stride, height]], chroma].concat()
    }
}

/// Rows of bytes, from the first byte of the first row to the last of the last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plane<'a> {
    /// The bytes.
    pub bytes: &'a [u8],
    /// The bytes from the start of one row to that of the next.
    pub stride: usize,
}

impl<'a> Plane<'a> {
    /// The plane of `rows` rows, each of `row` bytes, at the start of `bytes`.
    /// Fails if `stride` is shorter than a row, or if `bytes` are too few.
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

    /// The bytes from the start of row `y` to the end of the plane.
    pub(crate) fn row(&self, y: usize) -> &'a [u8] {
        &self.bytes[y * self.stride..]
    }
}

/// A borrowed picture, whose rows may be padded.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    size: Size,
    format: PixelFormat,
    planes: [Plane<'a>; 3],
    colorimetry: Colorimetry,
}

impl<'a> Frame<'a> {
    /// A frame whose rows start `stride` bytes apart in `bytes`. The planes of U and V follow that of luma:
    /// in NV12 and I444 at the same stride, and in I420 and I422 at half of it.
    pub fn new(
        format: PixelFormat,
        width: usize,
        height: usize,
        bytes: &'a [u8],
        stride: usize,
    ) -> Result<Self> {
        let mut rest = bytes;
        let planes = format.planes(stride, height).into_iter().map(|[stride, rows]| {
            let (bytes, later) = rest.split_at(stride.saturating_mul(rows).min(rest.len()));
            rest = later;
            Plane { bytes, stride }
        });
        Self::of_planes(format, Size { width, height }, planes)
    }

    /// Builds a frame from the `given` planes. Fails if `size` is not allowed, or if a plane is too small for it.
    fn of_planes(
        format: PixelFormat,
        size: Size,
        given: impl IntoIterator<Item = Plane<'a>>,
    ) -> Result<Self> {
        let Size { width, height } = size;
        checked_area(width, height)?;
        let is_paired = matches!(format, PixelFormat::Uyvy | PixelFormat::Yuyv);
        ensure!(
            !is_paired || width.is_multiple_of(2),
            Input,
            "a {format:?} frame cannot have the odd width {width}"
        );
        let mut needed = format.planes(format.bytes() * width, height);
        if format == PixelFormat::Nv12 {
            needed[1][0] = width.next_multiple_of(2);
        }
        let mut planes = [Plane::default(); 3];
        for ((plane, Plane { bytes, stride }), [row, rows]) in planes.iter_mut().zip(given).zip(needed) {
            *plane = Plane::new(bytes, stride, row, rows)?;
        }
        Ok(Self { size, format, planes, colorimetry: Colorimetry::default() })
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
        let planes =
            [Plane { bytes: luma, stride: luma_stride }, Plane { bytes: chroma, stride: chroma_stride }];
        Self::of_planes(PixelFormat::Nv12, Size { width, height }, planes)
    }

    /// The frame, with its YUV values read by this `colorimetry`.
    #[must_use]
    pub fn with_colorimetry(self, colorimetry: Colorimetry) -> Self {
        Self { colorimetry, ..self }
    }

    /// How the frame's values stand for colours, if they are YUV.
    pub fn colorimetry(&self) -> Colorimetry {
        self.colorimetry
    }

    /// The frame's planes. A plane that the format does not have is empty.
    #[doc(hidden)]
    pub fn planes(&self) -> [Plane<'a>; 3] {
        self.planes
    }

    /// The frame's width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The frame's pixel format.
    pub fn format(&self) -> PixelFormat {
        self.format
    }

    /// The bytes of the first plane, up to the end of its last row.
    pub fn bytes(&self) -> &'a [u8] {
        self.planes[0].bytes
    }

    /// The bytes from the start of one row of the first plane to the start of the next.
    pub fn stride(&self) -> usize {
        self.planes[0].stride
    }

    /// Splits a side-by-side stereo frame into its left and right halves, without a copy.
    #[doc(hidden)]
    pub fn halves(&self) -> Result<[Self; 2]> {
        let Size { width, height } = self.size;
        let shares_colours = self.format.components().is_some_and(|[_, u, _]| u.shifts[0] > 0);
        if !width.is_multiple_of(if shares_colours { 4 } else { 2 }) {
            return Err(error!(Input, "a frame that is {width} pixels wide has no two equal halves")
                .hint("a stereo model takes the left and the right picture side by side in one frame"));
        }
        let rows = self.format.planes(width / 2 * self.format.bytes(), height);
        let half = |index: usize| {
            let mut planes = self.planes;
            for (plane, [row, _]) in planes.iter_mut().zip(&rows) {
                plane.bytes = &plane.bytes[index * row..plane.bytes.len() - (1 - index) * row];
            }
            Self { size: Size { width: width / 2, height }, planes, ..*self }
        };
        Ok([half(0), half(1)])
    }

    /// The rows of the first plane, without their padding.
    pub(crate) fn rows(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let plane = self.planes[0];
        let length = self.size.width * self.format.bytes();
        (0..self.size.height).map(move |y| &plane.row(y)[..length])
    }
}

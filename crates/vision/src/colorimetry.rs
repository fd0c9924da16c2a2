//! How a frame's YUV values stand for colours.

/// The weights of red, green and blue in luma.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum YuvMatrix {
    /// The matrix of standard-definition video and of JPEG.
    #[default]
    Bt601,
    /// The matrix of high-definition video.
    Bt709,
    /// The matrix of ultra-high-definition video.
    Bt2020,
    /// The matrix of the first NTSC.
    Fcc,
    /// The matrix of early high-definition video.
    Smpte240,
}

/// A matrix and a range. The default is BT.601 in the limited range, as OpenCV takes all YUV.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Colorimetry {
    /// The matrix.
    pub matrix: YuvMatrix,
    /// Whether luma runs from 0 to 255, and not from 16 to 235.
    pub is_full_range: bool,
}

/// The arithmetic from YUV to RGB, in fixed point with 16 bits after the point. `yuv.cu` does the same on a GPU.
#[derive(Clone, Copy, Debug)]
pub struct YuvToRgb {
    /// The luma of black.
    pub black: i32,
    /// The weight of luma.
    pub luma: i32,
    /// The weights of V in red, of U and V in green, and of U in blue.
    pub tints: [i32; 4],
}

impl Colorimetry {
    /// The fixed-point coefficients that convert YUV of this colorimetry to RGB.
    #[doc(hidden)]
    pub fn to_rgb(self) -> YuvToRgb {
        let (red, blue) = match self.matrix {
            YuvMatrix::Bt601 => (0.299, 0.114),
            YuvMatrix::Bt709 => (0.2126, 0.0722),
            YuvMatrix::Bt2020 => (0.2627, 0.0593),
            YuvMatrix::Fcc => (0.30, 0.11),
            YuvMatrix::Smpte240 => (0.212, 0.087),
        };
        let (black, luma_levels, chroma_levels) =
            if self.is_full_range { (0, 255.0, 255.0) } else { (16, 219.0, 224.0) };
        let fixed = |weight: f64, levels: f64| (weight * 255.0 / levels * 65536.0).round() as i32;
        let green = 1.0 - red - blue;
        let tints = [1.0 - red, -(1.0 - blue) * blue / green, -(1.0 - red) * red / green, 1.0 - blue];
        YuvToRgb {
            black,
            luma: fixed(1.0, luma_levels),
            tints: tints.map(|tint| fixed(2.0 * tint, chroma_levels)),
        }
    }
}

impl YuvToRgb {
    /// Converts one pixel to red, green and blue, rounded to the nearest level.
    #[inline(always)]
    pub(crate) fn pixel(&self, y: u8, u: u8, v: u8) -> [u8; 3] {
        let luma = self.luma * (i32::from(y) - self.black) + (1 << 15);
        let u = i32::from(u) - 128;
        let v = i32::from(v) - 128;
        let level = |tint: i32| ((luma + tint) >> 16).clamp(0, 255) as u8;
        [level(self.tints[0] * v), level(self.tints[1] * u + self.tints[2] * v), level(self.tints[3] * u)]
    }
}

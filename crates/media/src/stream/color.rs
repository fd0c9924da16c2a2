//! How a video's YUV values stand for colours.

/// A YUV matrix, with GStreamer's number for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matrix {
    Fcc = 2,
    Bt709 = 3,
    Bt601 = 4,
    Smpte240 = 5,
    Bt2020 = 6,
}

impl Matrix {
    /// The matrix that ITU-T H.273 gives this number, as containers do.
    pub fn from_h273(number: u64) -> Option<Self> {
        match number {
            1 => Some(Self::Bt709),
            4 => Some(Self::Fcc),
            5 | 6 => Some(Self::Bt601),
            7 => Some(Self::Smpte240),
            9 | 10 => Some(Self::Bt2020),
            _ => None,
        }
    }
}

/// A range and a matrix, as far as they are tagged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Colorimetry {
    pub full_range: Option<bool>,
    pub matrix: Option<Matrix>,
}

impl Colorimetry {
    /// Reads the `colorimetry` of GStreamer's caps: a name, or `range:matrix:transfer:primaries`.
    pub fn from_caps(text: &str) -> Self {
        let limited = |matrix| Self { full_range: Some(false), matrix: Some(matrix) };
        match text.split([':', '-']).collect::<Vec<_>>()[..] {
            ["bt601"] => limited(Matrix::Bt601),
            ["bt709"] => limited(Matrix::Bt709),
            ["smpte240m"] => limited(Matrix::Smpte240),
            ["bt2020" | "bt2100", ..] => limited(Matrix::Bt2020),
            [range, matrix, _, _] => Self {
                full_range: (range != "0").then_some(range == "1"),
                matrix: [Matrix::Fcc, Matrix::Bt709, Matrix::Bt601, Matrix::Smpte240, Matrix::Bt2020]
                    .into_iter()
                    .find(|known| matrix.parse() == Ok(*known as u8)),
            },
            _ => Self::default(),
        }
    }

    /// Itself, with `other` filling its gaps.
    pub fn or(self, other: Self) -> Self {
        Self { full_range: self.full_range.or(other.full_range), matrix: self.matrix.or(other.matrix) }
    }

    /// Its form in caps. What is not tagged is BT.601 in the limited range, as ffmpeg, OpenCV and
    /// NVIDIA's decoder take it. GStreamer would guess from the size, and drop a lone range tag.
    pub fn to_caps(self) -> String {
        let range = if self.full_range == Some(true) { 1 } else { 2 };
        format!("{range}:{}:0:0", self.matrix.unwrap_or(Matrix::Bt601) as u8)
    }
}

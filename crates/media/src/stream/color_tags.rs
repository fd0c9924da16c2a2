//! What a video says of its colours, which may be little.

use vision::{Colorimetry, YuvMatrix};

/// Each matrix, with GStreamer's number for it, the numbers of ITU-T H.273, and ffprobe's names.
const MATRICES: [(YuvMatrix, u32, &[u64], &[&str]); 5] = [
    (YuvMatrix::Fcc, 2, &[4], &["fcc"]),
    (YuvMatrix::Bt709, 3, &[1], &["bt709"]),
    (YuvMatrix::Bt601, 4, &[5, 6], &["bt470bg", "smpte170m"]),
    (YuvMatrix::Smpte240, 5, &[7], &["smpte240m"]),
    (YuvMatrix::Bt2020, 6, &[9, 10], &["bt2020nc", "bt2020c"]),
];

/// The matrix that ITU-T H.273 gives this number, as containers do.
pub fn matrix_of_h273(number: u64) -> Option<YuvMatrix> {
    MATRICES.iter().find(|own| own.2.contains(&number)).map(|own| own.0)
}

/// A range and a matrix, as far as they are tagged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColorTags {
    pub full_range: Option<bool>,
    pub matrix: Option<YuvMatrix>,
}

impl ColorTags {
    /// The tags that GStreamer has these numbers for.
    pub fn of_gstreamer(range: u32, matrix: u32) -> Self {
        let matrix = MATRICES.iter().find(|own| own.1 == matrix).map(|own| own.0);
        Self { full_range: (range != 0).then_some(range == 1), matrix }
    }

    /// Reads the `colorimetry` of GStreamer's caps: a name, or `range:matrix:transfer:primaries`.
    pub fn of_caps(text: &str) -> Self {
        let limited = |matrix| Self { full_range: Some(false), matrix: Some(matrix) };
        match text.split([':', '-']).collect::<Vec<_>>()[..] {
            ["bt601"] => limited(YuvMatrix::Bt601),
            ["bt709"] => limited(YuvMatrix::Bt709),
            ["smpte240m"] => limited(YuvMatrix::Smpte240),
            ["bt2020" | "bt2100", ..] => limited(YuvMatrix::Bt2020),
            [range, matrix, _, _] => {
                Self::of_gstreamer(range.parse().unwrap_or(0), matrix.parse().unwrap_or(0))
            }
            _ => Self::default(),
        }
    }

    /// The tags that ffprobe has these names for.
    pub fn of_ffprobe(range: &str, matrix: &str) -> Self {
        let matrix = MATRICES.iter().find(|own| own.3.contains(&matrix)).map(|own| own.0);
        Self { full_range: ["pc", "tv"].contains(&range).then_some(range == "pc"), matrix }
    }

    /// These tags, with `other` filling their gaps.
    pub fn or(self, other: Self) -> Self {
        Self { full_range: self.full_range.or(other.full_range), matrix: self.matrix.or(other.matrix) }
    }

    /// What is not tagged is BT.601 in the limited range, as ffmpeg, OpenCV and NVIDIA's decoder take it.
    pub fn colorimetry(self) -> Colorimetry {
        Colorimetry { matrix: self.matrix.unwrap_or_default(), is_full_range: self.full_range == Some(true) }
    }

    /// Their [`Self::colorimetry`] in caps. GStreamer would guess from the size, and drop a lone range tag.
    pub fn to_caps(self) -> String {
        let Colorimetry { matrix, is_full_range } = self.colorimetry();
        let number = MATRICES.iter().find(|own| own.0 == matrix).map_or(0, |own| own.1);
        format!("{}:{number}:0:0", if is_full_range { 1 } else { 2 })
    }
}

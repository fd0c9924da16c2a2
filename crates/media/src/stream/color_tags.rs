//! The colour range and YUV matrix that a video is tagged with. Either tag may be missing.

use vision::{Colorimetry, YuvMatrix};

/// What each tool and standard calls one matrix.
struct MatrixNames {
    matrix: YuvMatrix,
    gstreamer: u32,
    /// The numbers of ITU-T H.273, which containers use.
    h273: &'static [u64],
    ffprobe: &'static [&'static str],
}

const MATRICES: [MatrixNames; 5] = [
    MatrixNames { matrix: YuvMatrix::Fcc, gstreamer: 2, h273: &[4], ffprobe: &["fcc"] },
    MatrixNames { matrix: YuvMatrix::Bt709, gstreamer: 3, h273: &[1], ffprobe: &["bt709"] },
    MatrixNames { matrix: YuvMatrix::Bt601, gstreamer: 4, h273: &[5, 6], ffprobe: &["bt470bg", "smpte170m"] },
    MatrixNames { matrix: YuvMatrix::Smpte240, gstreamer: 5, h273: &[7], ffprobe: &["smpte240m"] },
    MatrixNames {
        matrix: YuvMatrix::Bt2020,
        gstreamer: 6,
        h273: &[9, 10],
        ffprobe: &["bt2020nc", "bt2020c"],
    },
];

/// The matrix with this `number` in ITU-T H.273, which containers use; `None` if it is not supported.
pub fn matrix_of_h273(number: u64) -> Option<YuvMatrix> {
    MATRICES.iter().find(|row| row.h273.contains(&number)).map(|row| row.matrix)
}

/// A video's colour range and YUV matrix. Each is `None` if the video has no tag for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColorTags {
    /// Whether YUV values span 0 to 255, and not video's limited range; `None` if the stream does not say.
    pub full_range: Option<bool>,
    pub matrix: Option<YuvMatrix>,
}

impl ColorTags {
    /// Converts GStreamer's numbers for a range and a matrix. `range` is 0 for unknown, 1 for full and 2 for limited.
    pub fn of_gstreamer(range: u32, matrix: u32) -> Self {
        let matrix = MATRICES.iter().find(|row| row.gstreamer == matrix).map(|row| row.matrix);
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

    /// Converts ffprobe's `color_range` and `color_space`. Its `range` is `pc` for full and `tv` for limited.
    pub fn of_ffprobe(range: &str, matrix: &str) -> Self {
        let matrix = MATRICES.iter().find(|row| row.ffprobe.contains(&matrix)).map(|row| row.matrix);
        Self { full_range: ["pc", "tv"].contains(&range).then_some(range == "pc"), matrix }
    }

    /// These tags, with `other` filling their gaps.
    pub fn or(self, other: Self) -> Self {
        Self { full_range: self.full_range.or(other.full_range), matrix: self.matrix.or(other.matrix) }
    }

    /// The colorimetry to decode with.
    /// Missing tags default to BT.601 and the limited range, as they do in ffmpeg, OpenCV and NVIDIA's decoder.
    pub fn colorimetry(self) -> Colorimetry {
        Colorimetry { matrix: self.matrix.unwrap_or_default(), is_full_range: self.full_range == Some(true) }
    }

    /// [`Self::colorimetry`] as the value of a caps field.
    /// It always states the matrix: GStreamer would otherwise guess that from the frame's size, and ignore the range.
    pub fn to_caps(self) -> String {
        let Colorimetry { matrix, is_full_range } = self.colorimetry();
        let number = MATRICES.iter().find(|row| row.matrix == matrix).map_or(0, |row| row.gstreamer);
        format!("{}:{number}:0:0", if is_full_range { 1 } else { 2 })
    }
}

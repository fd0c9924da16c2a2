//! From a region of a frame to the model's input, on the CPU. The pipeline's `warp.cu` does the same on a GPU.

use rten_simd::{Isa, SimdOp};

use crate::card::Resample;
use crate::geometry::spans;
use crate::region::{Matrix, Region, distance};
use crate::{Frame, Picture, Preprocess};

/// The most samples along one axis that are averaged for one pixel of the input.
const MOST_SAMPLES: f64 = 8.0;

/// Where each pixel of a model's input is read from a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Warp {
    /// From the input's coordinates to the frame's, row by row.
    pub matrix: [f32; 9],
    /// The left, top, right and bottom of the part of the input that shows the region. The rest is letterbox bars.
    pub window: [u32; 4],
    /// How many samples across and down are averaged for one pixel.
    pub samples: [u32; 2],
}

impl Warp {
    /// The warp that fits the picture of `region` into `input`, as a whole picture would be fitted.
    pub fn new(input: &Preprocess, region: &Region) -> Self {
        let [across, down] = spans(input, region.size);
        let [x, y] = [across, down].map(|span| span.to_picture().map(f64::from));
        let matrix = region.matrix.after(&Matrix::scaling([x[0], y[0]], [x[1], y[1]]));
        let [left, right] = across.covered();
        let [top, bottom] = down.covered();

        // Pillow's filters average all pixels when they shrink a picture, and OpenCV's reads only 2x2.
        let averages = matches!(input.resample, Resample::Bilinear | Resample::Bicubic);
        let centre = [left + right, top + bottom].map(|twice| twice as f64 / 2.0);
        let samples = |step: [f64; 2]| {
            let pixels =
                distance(matrix.apply(centre), matrix.apply([centre[0] + step[0], centre[1] + step[1]]));
            if averages { (pixels - 0.01).ceil().clamp(1.0, MOST_SAMPLES) as u32 } else { 1 }
        };
        Self {
            matrix: std::array::from_fn(|at| (matrix.0[at / 3][at % 3] / matrix.0[2][2]) as f32),
            window: [left, top, right, bottom].map(|side| side as u32),
            samples: [samples([1.0, 0.0]), samples([0.0, 1.0])],
        }
    }
}

/// Adds one bilinear sample of `frame` to each of `sums`, which are neighbouring pixels in a row of the input.
struct Samples<'a> {
    warp: &'a Warp,
    frame: &'a Frame<'a>,
    /// Where red, green and blue lie in one of the frame's pixels.
    offsets: [usize; 3],
    /// The grey level of whatever lies outside the frame.
    fill: f32,
    /// The x and the y of the first sample in the input's coordinates. Each next sample is one pixel to the right.
    start: [f32; 2],
    sums: &'a mut [[f32; 3]],
}

impl SimdOp for Samples<'_> {
    type Output = ();

    /// Only the pixel loads are scalar. The other loops are kept plain, so that the compiler vectorises them.
    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        const LANES: usize = 16;
        let Self { warp: Warp { matrix, .. }, frame, offsets, fill, start: [first, v], sums } = self;
        let bytes = frame.bytes();
        let sides = [frame.size().width, frame.size().height].map(|side| side as f32);
        let strides = [frame.format().bytes(), frame.stride()];
        let mix = |from: f32, to: f32, share: f32| from + (to - from) * share;
        for (chunk, sums) in sums.chunks_mut(LANES).enumerate() {
            // Along each axis: the pixel before the sample, and the share of the one after it.
            let mut lows = [[0.0; LANES]; 2];
            let mut shares = [[0.0; LANES]; 2];
            let mut coverage = [1.0; LANES];
            for axis in 0..2 {
                for lane in 0..LANES {
                    let u = first + (chunk * LANES) as f32 + lane as f32;
                    let along =
                        |row: usize| matrix[3 * row] * u + matrix[3 * row + 1] * v + matrix[3 * row + 2];
                    let point = along(axis) / along(2);
                    // The colour fades to `fill` over the first pixel beyond the frame.
                    // With a hard edge, a tiny rounding difference could change a sample completely.
                    coverage[lane] *= (point.min(sides[axis] - point) + 1.0).clamp(0.0, 1.0);
                    let at = (point - 0.5).max(0.0).min(sides[axis] - 1.0);
                    lows[axis][lane] = at.floor();
                    shares[axis][lane] = at - at.floor();
                }
            }
            // The bytes of the four pixels around each sample.
            let mut corners = [[0; LANES]; 4];
            for lane in 0..LANES {
                let at =
                    lows[0][lane] as u32 as usize * strides[0] + lows[1][lane] as u32 as usize * strides[1];
                // The last column and row have no neighbour. Its weight is 0 there, so read the pixel itself instead.
                let [right, below] =
                    [0, 1].map(|axis| if shares[axis][lane] > 0.0 { strides[axis] } else { 0 });
                for (corner, at) in corners.iter_mut().zip([at, at + right, at + below, at + below + right]) {
                    corner[lane] = word_at(bytes, at);
                }
            }
            for (channel, offset) in offsets.into_iter().enumerate() {
                let mut levels = [0.0; LANES];
                for lane in 0..LANES {
                    let level = |corner: usize| ((corners[corner][lane] >> (8 * offset)) & 255) as f32;
                    let upper = mix(level(0), level(1), shares[0][lane]);
                    let lower = mix(level(2), level(3), shares[0][lane]);
                    levels[lane] = mix(fill, mix(upper, lower, shares[1][lane]), coverage[lane]);
                }
                sums.iter_mut().zip(levels).for_each(|(sum, level)| sum[channel] += level);
            }
        }
    }
}

/// The four `bytes` from `at` on as a little-endian word, with zeros for those past the end.
#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> i32 {
    match bytes[at..].first_chunk() {
        Some(&word) => i32::from_le_bytes(word),
        None => bytes[at..].iter().rfold(0, |word, &byte| word << 8 | i32::from(byte)),
    }
}

impl Preprocess {
    /// Samples `region` of `frame` at the input's size, and calls `take` with the index and RGB levels of each row.
    fn warped(&self, frame: &Frame, region: &Region, mut take: impl FnMut(usize, &[[f32; 3]])) {
        let Some(offsets) = frame.format().offsets() else {
            return self.warped(&frame.to_rgb().frame(), region, take);
        };
        let warp = &Warp::new(self, region);
        let [left, top, right, bottom] = warp.window.map(|side| side as usize);
        let [across, down] = warp.samples;
        let fill = f32::from(self.fill);
        let mut row = vec![[fill; 3]; self.size.width];
        for y in 0..self.size.height {
            row.fill([fill; 3]);
            if (top..bottom).contains(&y) {
                let sums = &mut row[left..right];
                sums.fill([0.0; 3]);
                for sample in 0..across * down {
                    let u = left as f32 + ((sample % across) as f32 + 0.5) / across as f32;
                    let v = y as f32 + ((sample / across) as f32 + 0.5) / down as f32;
                    Samples { warp, frame, offsets, fill, start: [u, v], sums }.dispatch();
                }
                sums.as_flattened_mut().iter_mut().for_each(|sum| *sum /= (across * down) as f32);
            }
            take(y, &row);
        }
    }

    /// Fills `data` with the input for `region` of `frame`.
    pub fn fill_from_region(&self, frame: &Frame, region: &Region, data: &mut [f32]) {
        self.warped(frame, region, |y, row| {
            self.normalise(row.iter().map(|&rgb| self.greyed(rgb)), y * self.size.width, data)
        });
    }

    /// The picture that the model is given for `region` of `frame`.
    pub fn picture_of_region(&self, frame: &Frame, region: &Region) -> Picture {
        let mut levels = Vec::new();
        self.warped(frame, region, |_, row| {
            levels.extend(row.iter().flat_map(|&rgb| self.greyed(rgb)).map(|level| level.round() as u8));
        });
        Picture::new(self.size.width, self.size.height, levels).expect("every pixel has three levels")
    }
}

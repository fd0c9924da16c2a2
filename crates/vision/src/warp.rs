//! From a region of a frame to the model's input, on the CPU. The pipeline's `warp.cu` does the same on a GPU.

use crate::card::{Resample, Size};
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
    /// The left, top, right and bottom of the input's pixels that are no letterbox's bars.
    pub window: [u32; 4],
    /// How many samples across and down are averaged for one pixel.
    pub samples: [u32; 2],
}

impl Warp {
    /// The warp that gives `input` the picture of `region`.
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

    /// The red, green and blue of the input's pixel in `column` and `row`. Beyond the frame they are `fill`.
    fn pixel(&self, frame: &Frame, offsets: [usize; 3], fill: f32, column: u32, row: u32) -> [f32; 3] {
        let [left, top, right, bottom] = self.window;
        if !((left..right).contains(&column) && (top..bottom).contains(&row)) {
            return [fill; 3];
        }
        let [across, down] = self.samples;
        let matrix = &self.matrix;
        let mut sums = [0.0; 3];
        for sample in 0..across * down {
            let u = column as f32 + ((sample % across) as f32 + 0.5) / across as f32;
            let v = row as f32 + ((sample / across) as f32 + 0.5) / down as f32;
            let [x, y, w] = [0, 3, 6].map(|at| matrix[at] * u + matrix[at + 1] * v + matrix[at + 2]);
            let levels = bilinear(frame, offsets, fill, [x / w, y / w]);
            sums = [0, 1, 2].map(|channel| sums[channel] + levels[channel]);
        }
        sums.map(|sum| sum / (across * down) as f32)
    }
}

/// The colour of `frame` at `point`. Over the first pixel beyond the frame it fades to `fill`, so that no
/// rounding of the point makes a jump.
fn bilinear(frame: &Frame, offsets: [usize; 3], fill: f32, point: [f32; 2]) -> [f32; 3] {
    let sides = [frame.size().width, frame.size().height];
    let steps = [frame.format().bytes(), frame.stride()];
    let mut coverage = 1.0;
    let [(left, right, across), (top, bottom, down)] = [0, 1].map(|axis| {
        let side = sides[axis] as f32;
        coverage *= (point[axis].min(side - point[axis]) + 1.0).clamp(0.0, 1.0);
        let at = (point[axis] - 0.5).clamp(0.0, side - 1.0);
        let low = (at as usize).min(sides[axis] - 1);
        (low * steps[axis], (low + 1).min(sides[axis] - 1) * steps[axis], at - low as f32)
    });
    let mix = |from: f32, to: f32, share: f32| from + (to - from) * share;
    offsets.map(|offset| {
        let level = |at: usize| f32::from(frame.bytes()[at + offset]);
        let row = |start: usize| mix(level(start + left), level(start + right), across);
        mix(fill, mix(row(top), row(bottom), down), coverage)
    })
}

impl Preprocess {
    /// Each pixel of the input for `region`, row by row.
    fn warped(&self, frame: &Frame, region: &Region, take: impl FnOnce(&mut dyn Iterator<Item = [f32; 3]>)) {
        let Some(offsets) = frame.format().offsets() else {
            return self.warped(&frame.to_rgb().frame(), region, take);
        };
        let warp = Warp::new(self, region);
        let Size { width, height } = self.size;
        let pixel = |at: usize| {
            warp.pixel(frame, offsets, self.fill.into(), (at % width) as u32, (at / width) as u32)
        };
        take(&mut (0..width * height).map(pixel));
    }

    /// Fills `data` with the input for `region` of `frame`.
    pub fn fill_from_region(&self, frame: &Frame, region: &Region, data: &mut [f32]) {
        self.warped(frame, region, |pixels| self.normalise(pixels.map(|rgb| self.greyed(rgb)), 0, data));
    }

    /// The picture that the model is given for `region` of `frame`.
    pub fn picture_of_region(&self, frame: &Frame, region: &Region) -> Picture {
        let mut levels = Vec::new();
        self.warped(frame, region, |pixels| {
            levels.extend(pixels.flat_map(|rgb| self.greyed(rgb)).map(|level| level.round() as u8));
        });
        Picture::new(self.size.width, self.size.height, levels).expect("every pixel has three levels")
    }
}

//! A crop or a tile: a part of a frame, given by one 3x3 matrix.

use serde::{Deserialize, Serialize};

use crate::card::Size;

/// The most pixels on a side of a region's own picture. This bounds the memory of an answer such as a mask.
const LONGEST_SIDE: f64 = 8192.0;

/// An x and a y. The top left corner of a picture is (0, 0), so its first pixel's centre is (0.5, 0.5).
pub type Point = [f64; 2];

/// A perspective map of the plane (a homography), as the rows of its 3x3 matrix.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matrix(pub [[f64; 3]; 3]);

impl Matrix {
    /// The map that multiplies each axis by its `scale`, and then adds its `shift`.
    pub fn scaling(scale: [f64; 2], shift: [f64; 2]) -> Self {
        Self([[scale[0], 0.0, shift[0]], [0.0, scale[1], shift[1]], [0.0, 0.0, 1.0]])
    }

    /// Where `point` goes.
    pub fn apply(&self, [x, y]: Point) -> Point {
        let [x, y, w] = self.0.map(|row| row[0] * x + row[1] * y + row[2]);
        [x / w, y / w]
    }

    /// The map that applies `first`, and then this one.
    #[must_use]
    pub fn after(&self, first: &Self) -> Self {
        Self(self.0.map(|row| [0, 1, 2].map(|column| (0..3).map(|k| row[k] * first.0[k][column]).sum())))
    }

    /// The map that undoes this one.
    /// Scaling a homography's matrix does not change the map, so the adjugate serves without the determinant.
    #[must_use]
    pub fn inverse(&self) -> Self {
        let at = |row: usize, column: usize| self.0[row % 3][column % 3];
        let cofactor = |row: usize, column: usize| {
            at(row + 1, column + 1) * at(row + 2, column + 2)
                - at(row + 1, column + 2) * at(row + 2, column + 1)
        };
        Self([0, 1, 2].map(|row| [0, 1, 2].map(|column| cofactor(column, row))))
    }
}

/// A part of a frame that a model takes for a picture of its own. It may reach beyond the frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// The size of the picture that the model sees.
    pub size: Size,
    /// From that picture's coordinates to the frame's.
    pub matrix: Matrix,
}

/// The distance between two points.
pub fn distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

impl Region {
    /// The frame's own pixels in a rectangle of `size`, whose top left corner is `corner`.
    pub fn at(corner: [usize; 2], size: Size) -> Self {
        Self { size, matrix: Matrix::scaling([1.0; 2], corner.map(|at| at as f64)) }
    }

    /// The rectangle with these `sides`, rotated clockwise about its `centre` by `angle` radians.
    /// `None` if its area is under one pixel.
    pub fn turned(centre: Point, sides: [f64; 2], angle: f64) -> Option<Self> {
        let (sin, cos) = angle.sin_cos();
        let corner = |[along, across]: [f64; 2]| {
            let [along, across] = [along * sides[0], across * sides[1]];
            [centre[0] + along * cos - across * sin, centre[1] + along * sin + across * cos]
        };
        Self::of_corners([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(corner))
    }

    /// The region whose top left, top right, bottom right and bottom left are at these `corners`.
    /// `None` if they cross over, fold inwards, or enclose less than a pixel.
    pub fn of_corners(corners: [Point; 4]) -> Option<Self> {
        let cross = |at: usize| {
            let [a, b, c] = [at, at + 1, at + 2].map(|index| corners[index % 4]);
            (b[0] - a[0]) * (c[1] - b[1]) - (b[1] - a[1]) * (c[0] - b[0])
        };
        if !(0..4).all(|at| (1.0..f64::MAX).contains(&cross(at))) {
            return None;
        }
        let [a, b, c, d] = corners;
        // This is the closed form of the homography from the unit square to the corners.
        // `excess` is how far they are from a parallelogram. If it is zero, the map has no perspective.
        let excess = [0, 1].map(|axis| a[axis] - b[axis] + c[axis] - d[axis]);
        let [to_b, to_d] = [b, d].map(|corner| [corner[0] - c[0], corner[1] - c[1]]);
        let determinant = to_b[0] * to_d[1] - to_b[1] * to_d[0];
        let tilt_x = (excess[0] * to_d[1] - excess[1] * to_d[0]) / determinant;
        let tilt_y = (to_b[0] * excess[1] - to_b[1] * excess[0]) / determinant;
        let row =
            |axis: usize| [b[axis] * (1.0 + tilt_x) - a[axis], d[axis] * (1.0 + tilt_y) - a[axis], a[axis]];
        let from_square = Matrix([row(0), row(1), [tilt_x, tilt_y, 1.0]]);

        let sides = [distance(a, b).max(distance(d, c)), distance(a, d).max(distance(b, c))];
        let shrink = (LONGEST_SIDE / sides[0].max(sides[1])).min(1.0);
        let [width, height] = sides.map(|side| (side * shrink).round().max(1.0));
        let to_square = Matrix::scaling([1.0 / width, 1.0 / height], [0.0; 2]);
        let size = Size { width: width as usize, height: height as usize };
        Some(Self { size, matrix: from_square.after(&to_square) })
    }

    /// The region of `size` whose `template` best fits the frame's `points`, by a least-squares similarity transform.
    /// `None` if the points nearly coincide.
    pub fn aligned(points: &[Point], template: &[Point], size: Size) -> Option<Self> {
        let mean =
            |all: &[Point]| [0, 1].map(|axis| all.iter().map(|at| at[axis]).sum::<f64>() / all.len() as f64);
        let [from, to] = [mean(points), mean(template)];
        let [mut along, mut across, mut spread] = [0.0; 3];
        for (point, aim) in points.iter().zip(template) {
            let [x, y] = [point[0] - from[0], point[1] - from[1]];
            let [u, v] = [aim[0] - to[0], aim[1] - to[1]];
            along += x * u + y * v;
            across += x * v - y * u;
            spread += x * x + y * y;
        }
        if !(spread >= 1.0 && along.hypot(across) >= 1.0) {
            return None;
        }
        // The fit goes from the frame to the template, as in the training of face models.
        let [cos, sin] = [along / spread, across / spread];
        let to_template = Matrix([
            [cos, -sin, to[0] - cos * from[0] + sin * from[1]],
            [sin, cos, to[1] - sin * from[0] - cos * from[1]],
            [0.0, 0.0, 1.0],
        ]);
        Some(Self { size, matrix: to_template.inverse() })
    }

    /// The region `factor` times as wide and high, about the same centre; `None` if [`Self::of_corners`] refuses it.
    pub fn scaled(&self, factor: f64) -> Option<Self> {
        let centre = [self.size.width, self.size.height].map(|side| side as f64 / 2.0);
        let growth = Matrix::scaling([factor; 2], centre.map(|at| at * (1.0 - factor)));
        Self::of_corners(Self { matrix: self.matrix.after(&growth), ..*self }.corners())
    }

    /// Whether neither side exceeds the limit on a region's size. This checks a region that was read from a file.
    pub fn is_sound(&self) -> bool {
        self.size.width.max(self.size.height) as f64 <= LONGEST_SIDE
    }

    /// Takes this region as a part of the picture of `outer`, and gives the same part in the coordinates of the frame.
    #[must_use]
    pub fn within(&self, outer: &Self) -> Self {
        Self { size: self.size, matrix: outer.matrix.after(&self.matrix) }
    }

    /// The frame's coordinates of the region's top left, top right, bottom right and bottom left.
    pub fn corners(&self) -> [Point; 4] {
        let [width, height] = [self.size.width as f64, self.size.height as f64];
        [[0.0, 0.0], [width, 0.0], [width, height], [0.0, height]].map(|corner| self.matrix.apply(corner))
    }

    /// Maps a `point` of the region's own picture to the frame's coordinates.
    pub fn to_frame(&self, point: [f32; 2]) -> [f32; 2] {
        self.matrix.apply(point.map(f64::from)).map(|at| at as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(actual: &[Point], expected: &[Point]) {
        assert!(actual.iter().zip(expected).all(|(a, b)| distance(*a, *b) < 1e-9), "{actual:?}");
    }

    #[test]
    fn four_corners_are_met_exactly_and_mapped_back() {
        let corners = [[10.0, 20.0], [110.5, 5.0], [100.0, 70.0], [15.0, 50.25]];
        let region = Region::of_corners(corners).unwrap();
        assert_eq!(region.size, Size { width: 102, height: 66 });
        assert_near(&region.corners(), &corners);
        let back = corners.map(|corner| region.matrix.inverse().apply(corner));
        assert_near(&back, &[[0.0, 0.0], [102.0, 0.0], [102.0, 66.0], [0.0, 66.0]]);
    }

    #[test]
    fn corners_that_enclose_no_picture_give_no_region() {
        for corners in [
            [[0.0, 0.0], [9.0, 0.0], [0.0, 9.0], [9.0, 9.0]],
            [[0.0, 0.0], [0.0, 9.0], [9.0, 9.0], [9.0, 0.0]],
            [[0.0, 0.0], [9.0, 0.0], [2.0, 2.0], [0.0, 9.0]],
            [[0.0, 0.0], [9.0, 0.0], [9.0, 0.0], [0.0, 0.0]],
            [[0.0, 0.0], [9.0, 0.0], [9.0, f64::NAN], [0.0, 9.0]],
        ] {
            assert_eq!(Region::of_corners(corners), None, "{corners:?}");
        }
    }

    #[test]
    fn an_alignment_finds_the_turn_that_moved_the_template() {
        let template = [[3.0, 4.0], [8.0, 4.0], [5.0, 9.0]];
        let moved = Region::turned([200.0, 100.0], [36.0, 36.0], 0.7).unwrap();
        let matrix = moved.matrix.after(&Matrix::scaling([3.0; 2], [0.0; 2]));
        let size = Size { width: 12, height: 12 };
        let found = Region::aligned(&template.map(|point| matrix.apply(point)), &template, size).unwrap();
        assert_near(&found.corners(), &moved.corners());
        assert_eq!(Region::aligned(&[[5.0, 5.0]; 3], &template, size), None);
    }
}

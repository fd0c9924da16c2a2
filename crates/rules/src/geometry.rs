//! Points, segments and polygons. The y axis points down.

pub type Point = [f64; 2];

pub fn distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

/// The point that lies this `share` of the way along `segment`.
pub fn along([from, to]: [Point; 2], share: f64) -> Point {
    [0, 1].map(|axis| from[axis] + share * (to[axis] - from[axis]))
}

/// The direction at a right angle to `line`, of length 1. For a line from left to right, it points down.
pub fn normal([from, to]: [Point; 2]) -> Point {
    let length = distance(from, to);
    [(from[1] - to[1]) / length, (to[0] - from[0]) / length]
}

/// The signed distance of `point` from the infinite `line`; positive on the side that its [`normal`] points to.
pub fn offset(line: [Point; 2], point: Point) -> f64 {
    let [x, y] = normal(line);
    x * (point[0] - line[0][0]) + y * (point[1] - line[0][1])
}

/// The share of the way along `segment` at which it is nearest to `point`; under 0 or over 1 beyond its ends.
fn share_of([from, to]: [Point; 2], point: Point) -> f64 {
    let step = [to[0] - from[0], to[1] - from[1]];
    ((point[0] - from[0]) * step[0] + (point[1] - from[1]) * step[1])
        / (step[0] * step[0] + step[1] * step[1])
}

/// Where `path` passes from one side of `segment` to the other, between the segment's ends.
/// A point on the line counts for the side that the normal points to.
pub fn crossing(segment: [Point; 2], path: [Point; 2]) -> Option<Point> {
    let [before, after] = path.map(|point| offset(segment, point));
    let point = along(path, before / (before - after));
    let changes_sides = (before >= 0.0) != (after >= 0.0);
    // The margin keeps a path through the very end of the segment from being lost to rounding.
    let is_between_ends = (-1e-9..=1.0 + 1e-9).contains(&share_of(segment, point));
    (changes_sides && is_between_ends).then_some(point)
}

/// Each side of `polygon` as its two ends, including the side from the last point back to the first.
pub fn sides(polygon: &[Point]) -> impl Iterator<Item = [Point; 2]> {
    (0..polygon.len()).map(|at| [polygon[at], polygon[(at + 1) % polygon.len()]])
}

/// How far `point` lies from the border of `polygon`: above 0 inside it, and below 0 outside.
pub fn signed_distance(polygon: &[Point], point: Point) -> f64 {
    let to_side = |side| distance(point, along(side, share_of(side, point).clamp(0.0, 1.0)));
    let nearest = sides(polygon).map(to_side).fold(f64::INFINITY, f64::min);
    // A ray from `point` to the right crosses an odd number of sides if the point is inside.
    let is_to_the_right = |&[a, b]: &[Point; 2]| {
        (a[1] > point[1]) != (b[1] > point[1])
            && along([a, b], (point[1] - a[1]) / (b[1] - a[1]))[0] > point[0]
    };
    if sides(polygon).filter(is_to_the_right).count() % 2 == 1 { nearest } else { -nearest }
}

/// Whether two sides of `polygon` pass through each other.
pub fn crosses_itself(polygon: &[Point]) -> bool {
    let separates = |line, [a, b]: [Point; 2]| offset(line, a) * offset(line, b) < -1e-12;
    sides(polygon).any(|one| sides(polygon).any(|other| separates(one, other) && separates(other, one)))
}

/// The area of `polygon`, by the shoelace formula.
pub fn area(polygon: &[Point]) -> f64 {
    sides(polygon).map(|[a, b]| a[0] * b[1] - b[0] * a[1]).sum::<f64>().abs() / 2.0
}

//! From polygons to a mask as COCO's tools do it, and from a mask to its outline.

use vision::card::Size;

use super::InstanceMask;

/// Edges are walked on a grid that is this many times as fine as the pixels'.
const FINE: i64 = 5;

/// The mask of the pixels within any of `polygons`. Each polygon is a flat list: x, y, x, y and so on.
pub fn fill(polygons: &[Vec<f64>], size: Size) -> InstanceMask {
    let runs = polygons.iter().flat_map(|polygon| {
        let mut crossings = crossings(polygon.as_chunks().0, size);
        crossings.sort_unstable();
        crossings.as_chunks().0.to_vec()
    });
    InstanceMask::of_runs(size, runs.collect())
}

/// Where the outline through `points` crosses the middle of a column of pixels.
/// Each crossing is a pixel's index, counted down the columns. Once sorted, they are the starts and ends of runs.
fn crossings(points: &[[f64; 2]], size: Size) -> Vec<usize> {
    // Points far outside the picture are clamped, which bounds the length of the walk.
    let reach = 2.0 * (size.width + size.height) as f64;
    let fine = |at: f64| (FINE as f64 * at.clamp(-reach, reach) + 0.5) as i64;
    let points: Vec<[i64; 2]> = points.iter().map(|point| point.map(fine)).collect();
    let mut found = Vec::new();
    for (&a, &b) in points.iter().zip(points.iter().cycle().skip(1)) {
        // Each edge is walked one step at a time along its longer axis, from its lower end.
        let long = usize::from((a[1] - b[1]).abs() > (a[0] - b[0]).abs());
        let (from, to) = if a[long] <= b[long] { (a, b) } else { (b, a) };
        let steps = to[long] - from[long];
        let slope = (to[1 - long] - from[1 - long]) as f64 / steps as f64;
        let at = |step: i64| {
            let mut point = [(from[1 - long] as f64 + slope * step as f64 + 0.5) as i64; 2];
            point[long] = from[long] + step;
            point
        };
        for (here, next) in
            (0..steps).map(|step| (at(step), at(step + 1))).filter(|(here, next)| here[0] != next[0])
        {
            let [x, y] = [0, 1].map(|axis| here[axis].min(next[axis]) - FINE / 2);
            if x >= 0 && x % FINE == 0 && x / FINE < size.width as i64 {
                let row = (y.max(0) as usize).div_ceil(FINE as usize).min(size.height);
                found.push((x / FINE) as usize * size.height + row);
            }
        }
    }
    found
}

/// The corners of the outline of the largest part of `mask`, clockwise. Holes are left out.
pub fn outline(mask: &InstanceMask) -> Vec<[usize; 2]> {
    let has = |x: i64, y: i64| x >= 0 && y >= 0 && mask.contains(x as usize, y as usize);
    // The top edges of pixels that an outline has passed along, so that each outline is walked once.
    let mut walked = std::collections::HashSet::new();
    // The area and the corners of the largest outline so far.
    let mut best = (0, Vec::new());
    for start in mask.pixels().map(|pixel| pixel.map(|at| at as i64)).filter(|&[x, y]| !has(x, y - 1)) {
        // Walks along the pixels' edges, with the mask on the right, from the top edge of `start`.
        let [mut x, mut y] = start;
        let [mut dx, mut dy] = [1, 0];
        let mut corners = Vec::new();
        let mut area = 0;
        while [dx, dy] != [1, 0] || walked.insert([x, y]) {
            area += x * dy;
            x += dx;
            y += dy;
            // Whether the mask has the pixel ahead on the left (-1) or on the right (1).
            let ahead = |side: i64| {
                has((2 * x + dx - side * dy).div_euclid(2), (2 * y + dy + side * dx).div_euclid(2))
            };
            // Turn left, go straight on, or turn right.
            let next = if ahead(-1) {
                [dy, -dx]
            } else if ahead(1) {
                [dx, dy]
            } else {
                [-dy, dx]
            };
            corners.extend((next != [dx, dy]).then_some([x as usize, y as usize]));
            [dx, dy] = next;
        }
        best = best.max((area, corners));
    }
    best.1
}

//! How much two boxes overlap. Each is its left, top, right and bottom.

/// The area of a box.
pub fn area([x1, y1, x2, y2]: [f32; 4]) -> f32 {
    (x2 - x1).max(0.0) * (y2 - y1).max(0.0)
}

/// The area that two boxes share.
pub fn shared(a: [f32; 4], b: [f32; 4]) -> f32 {
    area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])])
}

/// The intersection of two boxes over their union; 0 for boxes with no area.
pub fn iou(a: [f32; 4], b: [f32; 4]) -> f32 {
    let shared = shared(a, b);
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

/// ProbIoU, the overlap of two oriented boxes. Each is an upright box and its rotation about its centre, in radians.
/// Each box is taken as a Gaussian with the box's own variances. The result is 1 less their Hellinger distance.
pub fn probiou(a: ([f32; 4], f32), b: ([f32; 4], f32)) -> f32 {
    // Each Gaussian's centre and covariance. A uniform distribution over a side has the variance side^2 / 12.
    let [[ax, ay, axx, ayy, axy], [bx, by, bxx, byy, bxy]] = [a, b].map(|([x1, y1, x2, y2], angle)| {
        let (sin, cos) = angle.sin_cos();
        let [along, across] = [x2 - x1, y2 - y1].map(|side| side * side / 12.0);
        let [xx, yy] = [along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos];
        [0.5 * (x1 + x2), 0.5 * (y1 + y2), xx, yy, (along - across) * sin * cos]
    });
    let [dx, dy, xx, yy, xy] = [ax - bx, ay - by, 0.5 * (axx + bxx), 0.5 * (ayy + byy), 0.5 * (axy + bxy)];
    let determinant = (xx * yy - xy * xy).max(1e-12);
    let determinants_mean = (area(a.0) * area(b.0) / 144.0).max(1e-12);
    // The Bhattacharyya distance.
    let distance = (dx * dx * yy - 2.0 * dx * dy * xy + dy * dy * xx) / (8.0 * determinant)
        + 0.5 * (determinant / determinants_mean).ln();
    1.0 - (1.0 - (-distance.clamp(1e-7, 100.0)).exp()).sqrt()
}

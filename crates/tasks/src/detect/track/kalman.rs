//! ByteTrack's Kalman filter: a box's centre, ratio and height, each moving at a steady rate.
//!
//! The four are independent, so each is a separate filter with two states.

/// The filter for one of a box's four numbers: its value, and its change per frame.
#[derive(Clone, Copy, Default)]
struct Axis {
    value: f32,
    rate: f32,
    /// The variance of the value, its covariance with the rate, and the variance of the rate.
    covariance: [f32; 3],
}

/// A box's estimated motion. The filters are for the centre's x and y, the width over the height, and the height.
pub struct Motion([Axis; 4]);

/// The index in [`Motion`] of the width over the height.
const RATIO: usize = 2;
/// The index in [`Motion`] of the height.
const HEIGHT: usize = 3;

/// Converts a box's corners into the four values of [`Motion`].
fn measure([x1, y1, x2, y2]: [f32; 4]) -> [f32; 4] {
    let height = (y2 - y1).max(1e-3);
    [0.5 * (x1 + x2), 0.5 * (y1 + y2), (x2 - x1) / height, height]
}

/// The variance of a noise term for the filter with index `axis`.
/// The standard deviation is `share` of the box's `height`, except for the ratio, where it is `for_ratio`.
/// The callers pass ByteTrack's values.
fn variance(axis: usize, height: f32, share: f32, for_ratio: f32) -> f32 {
    if axis == RATIO { for_ratio } else { height * share }.powi(2)
}

impl Motion {
    /// Starts the filters at the box `bounds`, with no motion.
    pub fn new(bounds: [f32; 4]) -> Self {
        let values = measure(bounds);
        Self(std::array::from_fn(|axis| {
            let covariance = [
                variance(axis, values[HEIGHT], 0.1, 0.01),
                0.0,
                variance(axis, values[HEIGHT], 1.0 / 16.0, 1e-5),
            ];
            Axis { value: values[axis], rate: 0.0, covariance }
        }))
    }

    /// Predicts the state one frame later. If the track `is_lost`, its height stops changing.
    pub fn predict(&mut self, is_lost: bool) {
        if is_lost {
            self.0[HEIGHT].rate = 0.0;
        }
        let height = self.0[HEIGHT].value;
        for (axis, Axis { value, rate, covariance: [of_value, joint, of_rate] }) in
            self.0.iter_mut().enumerate()
        {
            *value += *rate;
            *of_value += 2.0 * *joint + *of_rate + variance(axis, height, 0.05, 0.01);
            *joint += *of_rate;
            *of_rate += variance(axis, height, 1.0 / 160.0, 1e-5);
        }
    }

    /// Updates the state with a detection's box.
    pub fn correct(&mut self, bounds: [f32; 4]) {
        let height = self.0[HEIGHT].value;
        let measured = measure(bounds);
        for (axis, Axis { value, rate, covariance }) in self.0.iter_mut().enumerate() {
            let [of_value, joint, of_rate] = *covariance;
            let innovation_variance = (of_value + variance(axis, height, 0.05, 0.1)).max(f32::MIN_POSITIVE);
            let innovation = measured[axis] - *value;
            *value += of_value / innovation_variance * innovation;
            *rate += joint / innovation_variance * innovation;
            *covariance = [
                of_value - of_value * of_value / innovation_variance,
                joint - of_value * joint / innovation_variance,
                of_rate - joint * joint / innovation_variance,
            ];
        }
    }

    /// The estimated box's left, top, right and bottom.
    pub fn bounds(&self) -> [f32; 4] {
        let [x, y, ratio, height] = self.0.map(|axis| axis.value);
        [x - 0.5 * ratio * height, y - 0.5 * height, x + 0.5 * ratio * height, y + 0.5 * height]
    }
}

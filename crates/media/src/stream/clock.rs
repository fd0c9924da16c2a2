//! Frames' times, counted from the first frame.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::source::Rate;

/// Matroska stores times in milliseconds, so a steady rate wavers by up to this much.
const ROUNDING: Duration = Duration::from_millis(1);

/// The time since this function was first called. Unlike the wall clock, it does not jump when a board learns the date.
pub fn since_start() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// Turns a source's times, which may start anywhere, be missing or jump back, into times that rise.
#[derive(Default)]
pub struct Clock {
    /// The last frame's time since the first, before it was snapped to a multiple of the frame period.
    elapsed: Option<Duration>,
    /// The source's own timestamp for the last frame.
    stamp: Option<Duration>,
}

impl Clock {
    /// The time of the next frame, counted from the first frame. `stamp` is the source's own timestamp for it.
    /// If the stamp is missing or does not advance, the frame comes one period of `rate` after the last.
    pub fn next(&mut self, stamp: Option<Duration>, rate: Rate) -> Duration {
        let step = stamp.zip(self.stamp).and_then(|(now, before)| now.checked_sub(before));
        let step = step.filter(|step| *step >= ROUNDING).unwrap_or(rate.time(1));
        let elapsed = self.elapsed.map_or(Duration::ZERO, |elapsed| elapsed.saturating_add(step));
        *self = Self { elapsed: Some(elapsed), stamp };
        // Undo the container's rounding by snapping to a whole number of periods, unless frames are too close for that.
        let steady = rate.time(elapsed.div_duration_f64(rate.time(1)).round() as u64);
        if steady.abs_diff(elapsed) < ROUNDING && step > 2 * ROUNDING { steady } else { elapsed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_rise_from_zero_whatever_the_source_says() {
        let mut clock = Clock::default();
        let stamps = [Some(5000), Some(5033), Some(6000), Some(6000), None, Some(20), Some(10), Some(25)];
        let times = stamps.map(|stamp| clock.next(stamp.map(Duration::from_millis), Rate::USUAL));
        let expected = [0, 333, 10000, 10333, 10666, 11000, 11333, 11483];
        assert_eq!(times.map(|time| time.as_micros() / 100), expected);
    }
}

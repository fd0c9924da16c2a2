//! Whether a video file gave all of its frames.

use std::path::Path;
use std::time::Duration;

use report::{Error, count, error};

use super::container::{self, Structure};

/// How many frames a decoder gave, and the shortest time between two of them.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub frames: u64,
    last: Option<Duration>,
    shortest_step: Option<Duration>,
}

impl Tally {
    /// Counts one more frame, which is shown at `time`.
    pub fn add(&mut self, time: Duration) {
        let step = self.last.replace(time).map(|last| time.saturating_sub(last));
        self.shortest_step = step.into_iter().chain(self.shortest_step).min();
        self.frames += 1;
    }
}

/// The error for a video at `path` that is cut short or damaged; `None` if it seems whole.
/// `decoded` counts the frames that it gave, and `complained` says whether the decoder reported damaged input.
pub fn find(path: &Path, decoded: Tally, complained: bool) -> Option<Error> {
    let scan = container::scan(path).unwrap_or_default();
    // Interlaced H.264 may list each field as a frame, so the decoder gives half as many, twice as far apart.
    // Assume that if the decoded frames are more than 7/4 as far apart as the listed ones.
    let lists_fields = decoded.shortest_step.zip(scan.step).is_some_and(|(got, listed)| got / 7 > listed / 4);
    let expected = scan.frames.map(|frames| if lists_fields { frames.saturating_sub(1) / 2 } else { frames });
    let about = if scan.structure == Structure::Whole { "" } else { "about " };
    let lost = expected.filter(|expected| *expected > decoded.frames).map(|expected| {
        format!("{about}{} of {} lost", expected - decoded.frames, count(expected as usize, "frame"))
    });
    let read = count(decoded.frames as usize, "frame");
    let error = match (scan.structure, lost) {
        (Structure::Cut, Some(lost)) => error!(Input, "it is cut short, with {lost}"),
        (Structure::Cut, None) => error!(Input, "it is cut short after {read}"),
        // An intact file also gives no frames if its codec is not installed, so that is not reported as damage.
        (Structure::Whole, _) if decoded.frames == 0 => return None,
        (_, Some(lost)) => error!(Input, "it is damaged, with {lost}"),
        (Structure::Broken, None) if expected.is_none() => {
            error!(Input, "it is damaged, and does not tell how many frames are lost beside the {read} read")
        }
        (_, None) if complained => error!(Input, "it is damaged, so some of the {read} read may be wrong"),
        (_, None) => return None,
    };
    Some(error.hint("copy it again"))
}

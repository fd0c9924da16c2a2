//! Whether a video file gave all of its frames.

use std::path::Path;
use std::time::Duration;

use report::{Error, count, error};

use super::container::{self, Structure};

/// The frames that a decoder gave.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub frames: u64,
    last: Option<Duration>,
    shortest_step: Option<Duration>,
}

impl Tally {
    pub fn add(&mut self, time: Duration) {
        let step = self.last.replace(time).map(|last| time.saturating_sub(last));
        self.shortest_step = step.into_iter().chain(self.shortest_step).min();
        self.frames += 1;
    }
}

/// What is wrong with the file at `path`, given what was decoded of it, and whether the decoder
/// `complained` of what it read.
pub fn find(path: &Path, decoded: Tally, complained: bool) -> Option<Error> {
    let census = container::census(path).unwrap_or_default();
    // Interlaced H.264 may store each field apart. Its frames then come at half the listed pace.
    let fields = decoded.shortest_step.zip(census.step).is_some_and(|(got, listed)| got / 7 > listed / 4);
    let owed = census.frames.map(|frames| if fields { frames.saturating_sub(1) / 2 } else { frames });
    let about = if census.structure == Structure::Whole { "" } else { "about " };
    let lost = owed
        .filter(|owed| *owed > decoded.frames)
        .map(|owed| format!("{about}{} of {} lost", owed - decoded.frames, count(owed as usize, "frame")));
    let read = count(decoded.frames as usize, "frame");
    let error = match (census.structure, lost) {
        (Structure::Cut, Some(lost)) => error!(Input, "it is cut short, with {lost}"),
        (Structure::Cut, None) => error!(Input, "it is cut short after {read}"),
        // A sound file gives no frame either, if its codec is not installed.
        (Structure::Whole, _) if decoded.frames == 0 => return None,
        (_, Some(lost)) => error!(Input, "it is damaged, with {lost}"),
        (Structure::Broken, None) if owed.is_none() => {
            error!(Input, "it is damaged, and does not tell how many frames are lost beside the {read} read")
        }
        (_, None) if complained => error!(Input, "it is damaged, so some of the {read} read may be wrong"),
        (_, None) => return None,
    };
    Some(error.hint("copy it again"))
}

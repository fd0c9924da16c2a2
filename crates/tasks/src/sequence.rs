//! Answers that depend on the earlier ones of their stream, as tracks do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::decoding::AnyAnswer;
use crate::parameters::Parameters;
use crate::{Decoding, Follow, Prediction};

/// Where a frame lies in its stream.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The frame's number. Numbers rise, and count dropped frames.
    pub number: u64,
    /// The time since any fixed start. It is zero throughout for pictures, which have no times.
    pub time: Duration,
}

/// Gives out the numbers of tracks, from 1 on. Its copies share one count, so no number comes twice.
#[derive(Clone, Default)]
pub struct TrackNumbers(Arc<AtomicU64>);

impl TrackNumbers {
    /// A number that has not been given out yet.
    pub fn take(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }
}

/// What one model, with one set of parameters, remembers.
struct Memory {
    decoding: Decoding,
    parameters: Parameters,
    follow: Option<Follow<AnyAnswer>>,
}

/// What is remembered of one stream's answers.
#[derive(Default)]
pub struct Sequence {
    numbers: TrackNumbers,
    memory: Option<Memory>,
}

impl Sequence {
    /// A sequence whose tracks take their numbers from `numbers`.
    pub fn numbered_by(numbers: TrackNumbers) -> Self {
        Self { numbers, memory: None }
    }

    /// Completes the `prediction` for the frame at `moment`, which was made with `parameters`.
    /// Another model or other parameters end all tracks, and the new ones get new numbers.
    pub fn follow(&mut self, moment: Moment, parameters: &Parameters, prediction: &mut Prediction) {
        let Prediction { decoding, answer, .. } = prediction;
        self.memory
            .take_if(|own| !Arc::ptr_eq(&own.decoding.0, &decoding.0) || own.parameters != *parameters);
        let memory = self.memory.get_or_insert_with(|| Memory {
            decoding: decoding.clone(),
            parameters: parameters.clone(),
            follow: decoding.0.follower(parameters, self.numbers.clone()),
        });
        if let Some(follow) = &mut memory.follow {
            follow(moment, &mut **answer);
        }
    }
}

//! What is remembered from one frame of a stream to the next.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use tasks::detect::{Detections, Detector, Tracker};
use tasks::parameters::Parameters;
use tasks::{Moment, Prediction, TrackNumbers};
use vision::card::Size;

use crate::gallery::{Gallery, Sighting};
use crate::votes::Ballot;
use crate::{PipelineInterface, View};

/// Tells one stream's recurrent state from another's. A stage drops a state once its stream's ID is gone.
#[derive(Clone, Default)]
pub(crate) struct StreamId(Arc<()>);

/// One stage's recurrent states, one for each stream.
pub(crate) struct States<T>(Vec<(Weak<()>, T)>);

impl<T> Default for States<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> States<T> {
    /// Removes and gives the state of `stream`. The caller puts the next state back only if the frame succeeds.
    pub fn take(&mut self, stream: Option<&StreamId>) -> Option<T> {
        self.0.retain(|(id, _)| id.strong_count() > 0);
        let wanted = Arc::as_ptr(&stream?.0);
        let place = self.0.iter().position(|(id, _)| id.as_ptr() == wanted)?;
        Some(self.0.swap_remove(place).1)
    }

    /// Stores `state` for the next frame of `stream`.
    pub fn put(&mut self, stream: &StreamId, state: T) {
        self.0.push((Arc::downgrade(&stream.0), state));
    }
}

/// What is remembered about one camera or video: its tracks, its label votes, and the ID of its recurrent state.
#[derive(Default)]
pub struct Stream {
    pub(crate) id: StreamId,
    /// The size of the last frame. A new size discards the recurrent state.
    size: Option<Size>,
    /// The source of new track IDs.
    numbers: TrackNumbers,
    /// The pipeline, view and parameters of the last frame. A change in any of them ends all tracks.
    made_with: Option<(Weak<PipelineInterface>, View, Parameters)>,
    /// Each whole-frame detector's tracker, by stage index; `None` if tracking is off.
    trackers: HashMap<usize, Option<Tracker>>,
    /// The votes on each track's label, by stage index and track ID.
    ballots: HashMap<(usize, u64), Ballot>,
    /// Each embedding stage's gallery, by stage index.
    galleries: HashMap<usize, Gallery>,
}

impl Stream {
    /// A stream whose tracks take their numbers from `numbers`.
    pub fn numbered_by(numbers: TrackNumbers) -> Self {
        Self { numbers, ..Self::default() }
    }

    /// Forgets the recurrent state and the tracks. Track IDs are never reused.
    pub fn reset(&mut self) {
        *self = Self::numbered_by(self.numbers.clone());
    }

    /// Begins a frame. A new `size` discards the recurrent state.
    /// A change of `pipeline`, `view` or `parameters` since the last frame ends all tracks.
    pub(crate) fn begin(
        &mut self,
        size: Size,
        pipeline: &Arc<PipelineInterface>,
        view: View,
        parameters: &Parameters,
    ) {
        if self.size.replace(size) != Some(size) {
            self.id = StreamId::default();
        }
        let is_alike = self.made_with.as_ref().is_some_and(|(last_pipeline, last_view, last_parameters)| {
            last_pipeline.as_ptr() == Arc::as_ptr(pipeline)
                && *last_view == view
                && last_parameters == parameters
        });
        if !is_alike {
            self.made_with = Some((Arc::downgrade(pipeline), view, parameters.clone()));
            self.trackers.clear();
            self.ballots.clear();
            self.galleries.clear();
        }
    }

    /// Assigns track IDs to the detections in `prediction`, if `parameters` ask for tracking.
    /// `stage` is the index of the detector's stage. The votes of tracks that have ended are dropped.
    pub(crate) fn track(
        &mut self,
        stage: usize,
        detector: &Detector,
        parameters: &Parameters,
        moment: Moment,
        prediction: &mut Prediction,
    ) {
        let tracker =
            self.trackers.entry(stage).or_insert_with(|| detector.tracker(parameters, self.numbers.clone()));
        let detections = prediction.answer_mut().and_then(|answer| answer.get_mut::<Detections>());
        let Some(detections) = detections else { return };
        detections.is_of_stream = true;
        let Some(tracker) = tracker else { return };
        tracker.update(moment, detections.size, &mut detections.all);
        if !self.ballots.is_empty() {
            let live: HashSet<u64> = self.trackers.values().flatten().flat_map(Tracker::numbers).collect();
            self.ballots.retain(|(_, track), _| live.contains(track));
        }
    }

    /// Re-identifies the tracks of the stage `detector` by their embeddings from the stage `embedder`.
    /// Renumbers each new track that matches a lost one, and gives those as (new ID, lost ID).
    pub(crate) fn recognise(
        &mut self,
        [detector, embedder]: [usize; 2],
        moment: Moment,
        sightings: &[Sighting],
        same_above: f32,
    ) -> Vec<(u64, u64)> {
        let Some(Some(tracker)) = self.trackers.get_mut(&detector) else { return Vec::new() };
        let found = self.galleries.entry(embedder).or_default().update(moment.time, sightings, same_above);
        found.iter().for_each(|&(new, old)| tracker.renumber(new, old));
        found
    }

    /// The answer that has won the vote for `track` in `stage`; `None` while the vote is undecided.
    pub(crate) fn settled(&self, stage: usize, track: u64) -> Option<Prediction> {
        self.ballots
            .get(&(stage, track))?
            .leader()
            .filter(|leader| leader.tally.is_some_and(|tally| tally.is_settled))
    }

    /// Counts `prediction` as a vote for `track` in `stage`, and gives the leading answer with this frame's crop.
    pub(crate) fn vote(&mut self, stage: usize, track: u64, prediction: Prediction) -> Prediction {
        let ballot = self.ballots.entry((stage, track)).or_default();
        ballot.cast(&prediction);
        let Some(mut leader) = ballot.leader() else { return prediction };
        leader.crop = prediction.crop;
        leader
    }
}

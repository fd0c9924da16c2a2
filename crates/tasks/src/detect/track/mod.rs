//! Follows objects from frame to frame with ByteTrack.
//!
//! Strong detections, whose scores are over the threshold, are matched with the tracks first.
//! Weak ones can then continue the tracks that are left, but never start one.
//! A track is lost while it has no match. An answered frame is one that the model ran on, and that was not dropped.

mod index;
mod kalman;
mod matching;
pub mod score;

use std::collections::HashSet;
use std::time::Duration;

use super::Detection;
use super::overlap::{area, iou, shared};
use crate::{Moment, TrackNumbers};
use index::BoxIndex;
use kalman::Motion;

/// A track ends once it has gone unmatched in this many answered frames.
const MOST_MISSES: u64 = 30;
/// A track also ends after this many frames without a match, dropped frames included.
const MOST_FRAMES: u64 = 150;
/// A track also ends after this time without a match.
const MOST_TIME: Duration = Duration::from_secs(5);
/// In a stream that is too slow for [`MOST_TIME`], a track lasts for this many frame intervals instead.
const MOST_INTERVALS: u32 = 2;
/// A lost track and a matched one are the same object if their IoU is over this.
const DUPLICATE: f32 = 0.85;
/// Two boxes are nested if they share this much of the smaller one's area.
/// The newer box may then be only a part of an object, or a group of objects.
const NESTED: f32 = 0.7;
/// A detection is faint compared with a track if its score is less than this share of the track's.
const FAINT: f32 = 0.75;
/// A new track waits this many frames for its number if its box is nested, or is faint compared with the median track.
const DOUBT_FRAMES: u64 = 5;
/// The least IoU for matching a weak detection, or for matching a lost track with a comparatively faint detection.
const CLOSE: f32 = 0.5;
/// An overlay shows a track's positions in this many answered frames.
const TRAIL_POINTS: usize = 30;

/// One object that is being followed.
struct Track {
    /// The track's number. It is given at the second match, or later if the track is nested or faint.
    /// In a stream's first frame it is given at once.
    id: Option<u64>,
    motion: Motion,
    /// The number of the first frame that it was seen in.
    first_seen: u64,
    last_seen: Moment,
    /// The score of the last matched detection.
    score: f32,
    /// The answered frames since the last match.
    misses: u64,
    /// The centres of its last detections, oldest first.
    trail: Vec<[f32; 2]>,
}

impl Track {
    /// Whether the track had no match in the last answered frame.
    fn is_lost(&self) -> bool {
        self.misses > 0
    }

    /// Whether this track, which overlaps `other`, is a duplicate of it and should be dropped.
    /// The one that has been followed for less time is the duplicate.
    /// Tracks that existed together for several frames are two objects, one behind the other, so both stay.
    fn yields_to(&self, other: &Self) -> bool {
        let age = |track: &Self| track.last_seen.number - track.first_seen;
        let were_apart =
            self.first_seen.max(other.first_seen) + 2 < self.last_seen.number.min(other.last_seen.number);
        !were_apart && (age(self), self.misses) < (age(other), other.misses)
    }
}

fn centre([left, top, right, bottom]: [f32; 4]) -> [f32; 2] {
    [(left + right) / 2.0, (top + bottom) / 2.0]
}

/// One round of matching.
struct Round {
    /// Whether it is for strong detections or for weak ones.
    strong: bool,
    /// Whether a track can be matched in this round.
    takes_part: fn(&Track) -> bool,
    /// A match must overlap by more than this, whatever the detection's score.
    least_iou: f32,
}

/// The rounds of matching, in order.
/// A lost track's position is only predicted, so the tracks that are in sight are matched first.
/// New tracks, which have no number yet, come last.
const ROUNDS: [Round; 4] = [
    Round { strong: true, takes_part: |track| track.id.is_some() && !track.is_lost(), least_iou: 0.2 },
    Round { strong: true, takes_part: |track| track.id.is_some(), least_iou: 0.2 },
    Round { strong: false, takes_part: |track| track.id.is_some() && !track.is_lost(), least_iou: CLOSE },
    Round { strong: true, takes_part: |track| track.id.is_none(), least_iou: 0.3 },
];

/// The tracks of one stream.
pub struct Tracker {
    /// A detection with a higher score is a strong one.
    threshold: f32,
    numbers: TrackNumbers,
    tracks: Vec<Track>,
    last_frame: Option<Moment>,
    /// The width and the height of the last frame.
    size: [usize; 2],
    /// The times between the last few answered frames, latest first.
    intervals: [Option<Duration>; 3],
}

impl Tracker {
    /// A tracker with no tracks, for a detector with this `threshold`.
    pub fn new(threshold: f32, numbers: TrackNumbers) -> Self {
        Self { threshold, numbers, tracks: Vec::new(), last_frame: None, size: [0; 2], intervals: [None; 3] }
    }

    /// The numbers of the tracks that have not ended.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.tracks.iter().filter_map(|track| track.id)
    }

    /// Gives the track numbered `new` the number `old`, since it has turned out to show that earlier object.
    /// Any track that still has the number `old` is ended.
    pub fn renumber(&mut self, new: u64, old: u64) {
        self.tracks.retain(|track| track.id != Some(old));
        self.tracks.iter_mut().filter(|track| track.id == Some(new)).for_each(|track| track.id = Some(old));
    }

    /// Matches the `detections` of the frame at `now` with the tracks, and writes each one's track number into it.
    /// Strong detections with no match start new tracks. Weak ones with no match are removed from `detections`.
    /// `size` is the frame's width and height.
    pub fn update(&mut self, now: Moment, size: [usize; 2], detections: &mut Vec<Detection>) {
        // The tracks' boxes mean nothing in a frame of another size.
        if std::mem::replace(&mut self.size, size) != size {
            self.tracks.clear();
            self.last_frame = None;
        }
        let earlier = self.last_frame.replace(now);
        if let Some(earlier) = earlier {
            self.advance(earlier, now);
        }
        // For each detection, the index of its track.
        let mut assigned = vec![None; detections.len()];
        ROUNDS.iter().for_each(|round| self.assign(round, detections, &mut assigned));

        let doubtful = self.doubtful(now, detections, &assigned);
        self.tracks.iter_mut().for_each(|track| track.misses += 1);
        for (at, (detection, track_index)) in detections.iter_mut().zip(assigned).enumerate() {
            if let Some(track_index) = track_index {
                let track = &mut self.tracks[track_index];
                track.motion.correct(detection.bounds);
                track.last_seen = now;
                track.score = detection.score;
                track.misses = 0;
                track.id = track.id.or_else(|| (!doubtful.contains(&at)).then(|| self.numbers.take()));
                detection.track = track.id;
                if track.trail.len() == TRAIL_POINTS {
                    track.trail.remove(0);
                }
                track.trail.push(centre(detection.bounds));
                if track.id.is_some() {
                    detection.trail.clone_from(&track.trail);
                }
            } else if detection.score > self.threshold {
                detection.track = earlier.is_none().then(|| self.numbers.take());
                self.tracks.push(Track {
                    id: detection.track,
                    motion: Motion::new(detection.bounds),
                    first_seen: now.number,
                    last_seen: now,
                    score: detection.score,
                    misses: 0,
                    trail: vec![centre(detection.bounds)],
                });
            }
        }
        detections.retain(|detection| detection.track.is_some() || detection.score > self.threshold);
        self.tracks.retain(|track| track.id.is_some() || !track.is_lost());
        self.drop_duplicates();
    }

    /// The indices of the detections whose new tracks must wait longer for a number.
    /// Such a detection is faint compared with the median track, or is nested with a numbered one of its class.
    /// `assigned` holds the index of each detection's track.
    fn doubtful(&self, now: Moment, detections: &[Detection], assigned: &[Option<usize>]) -> HashSet<usize> {
        let matched = || {
            assigned
                .iter()
                .enumerate()
                .filter_map(|(at, track_index)| Some((at, &self.tracks[(*track_index)?])))
        };
        let is_young = |track: &Track| track.id.is_none() && now.number < track.first_seen + DOUBT_FRAMES;
        let mut young: HashSet<usize> =
            matched().filter(|(_, track)| is_young(track)).map(|(at, _)| at).collect();
        if young.is_empty() {
            return young;
        }
        let numbered = matched().filter(|(_, track)| track.id.is_some());
        let numbered = BoxIndex::new(numbered.map(|(at, _)| (at, detections[at].bounds)));
        let in_sight = self.tracks.iter().filter(|track| track.id.is_some() && !track.is_lost());
        let mut scores: Vec<f32> = in_sight.map(|track| track.score).collect();
        scores.sort_by(f32::total_cmp);
        let median = scores.get(scores.len() / 2).copied().unwrap_or(0.0);
        young.retain(|&at| {
            let Detection { id, score, bounds, .. } = detections[at];
            let is_nested = |&(other, other_bounds): &(usize, [f32; 4])| {
                detections[other].id == id
                    && shared(bounds, other_bounds) > NESTED * area(bounds).min(area(other_bounds))
            };
            let mut is_doubtful = score < FAINT * median;
            numbered.near(bounds, |others| is_doubtful |= others.iter().any(is_nested));
            is_doubtful
        });
        young
    }

    /// Ends the tracks that have been unmatched for too long, and moves the others on to `now`.
    fn advance(&mut self, earlier: Moment, now: Moment) {
        // The shortest recent interval is taken as the stream's pace, so that an outage does not count as the pace.
        let pace = self.intervals.iter().flatten().min().copied().unwrap_or_default();
        let timeout = MOST_TIME.max(pace.saturating_mul(MOST_INTERVALS));
        self.intervals.rotate_right(1);
        self.intervals[0] = Some(now.time.saturating_sub(earlier.time));
        self.tracks.retain(|track| {
            track.misses <= MOST_MISSES
                && now.number.saturating_sub(track.last_seen.number) <= MOST_FRAMES
                && now.time.saturating_sub(track.last_seen.time) <= timeout
        });
        // Objects also move during dropped frames, so each of those gets a prediction step.
        for track in &mut self.tracks {
            (earlier.number..now.number).for_each(|_| track.motion.predict(track.is_lost()));
        }
    }

    /// A spatial index of the tracks that `is_chosen` accepts, given their index and the track.
    fn index(&self, is_chosen: impl Fn(usize, &Track) -> bool) -> BoxIndex {
        let chosen =
            self.tracks.iter().enumerate().filter(|(track_index, track)| is_chosen(*track_index, track));
        BoxIndex::new(chosen.map(|(track_index, track)| (track_index, track.motion.bounds())))
    }

    /// Matches the round's detections and tracks that are still free, and records each match in `assigned`.
    /// A match's gain is its IoU over the round's least, times the score, so a higher score wins a contested track.
    fn assign(&self, round: &Round, detections: &[Detection], assigned: &mut [Option<usize>]) {
        let is_free =
            |&at: &usize| assigned[at].is_none() && (detections[at].score > self.threshold) == round.strong;
        let free_detections: Vec<usize> = (0..detections.len()).filter(is_free).collect();
        if free_detections.is_empty() {
            return;
        }
        let mut is_taken = vec![false; self.tracks.len()];
        assigned.iter().flatten().for_each(|&track_index| is_taken[track_index] = true);
        let free_tracks =
            self.index(|track_index, track| !is_taken[track_index] && (round.takes_part)(track));
        let matches = matching::best_matches(free_detections.len(), self.tracks.len(), |free, candidates| {
            let Detection { bounds, score, .. } = detections[free_detections[free]];
            free_tracks.near(bounds, |tracks| {
                for &(track, track_bounds) in tracks {
                    let is_unlike = self.tracks[track].is_lost() && score < FAINT * self.tracks[track].score;
                    let gain =
                        (iou(track_bounds, bounds) - if is_unlike { CLOSE } else { round.least_iou }) * score;
                    if gain > 0.0 {
                        candidates.push((track, gain));
                    }
                }
            });
        });
        for (detection, track) in free_detections.into_iter().zip(matches) {
            assigned[detection] = track;
        }
    }

    /// Where a lost track and a matched one nearly coincide, drops the one that has been followed for less time.
    fn drop_duplicates(&mut self) {
        if !self.tracks.iter().any(Track::is_lost) {
            return;
        }
        let live_tracks = self.index(|_, track| !track.is_lost());
        let mut stays = vec![true; self.tracks.len()];
        for (track_index, lost) in self.tracks.iter().enumerate().filter(|(_, track)| track.is_lost()) {
            let bounds = lost.motion.bounds();
            live_tracks.near(bounds, |tracks| {
                for &(live, _) in
                    tracks.iter().filter(|(_, live_bounds)| iou(bounds, *live_bounds) > DUPLICATE)
                {
                    stays[track_index] &= !lost.yields_to(&self.tracks[live]);
                    stays[live] &= !self.tracks[live].yields_to(lost);
                }
            });
        }
        let mut stays = stays.into_iter();
        self.tracks.retain(|_| stays.next().unwrap_or(true));
    }
}

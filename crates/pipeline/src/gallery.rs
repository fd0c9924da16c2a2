//! Re-identification: matches a new track to a lost one by the embeddings of their crops.

use std::collections::BTreeMap;
use std::time::Duration;

/// The cosine similarity above which two embeddings show the same object: the default for a stage's `same_above`.
pub const SAME_ABOVE: f32 = 0.85;
/// A lost track is forgotten after this long.
const MEMORY: Duration = Duration::from_secs(30);
/// A lost track is also forgotten after this many frames, which covers pictures that have no times.
const MEMORY_FRAMES: u64 = 3000;
/// The most lost tracks that are remembered. This bounds the work of matching a new track.
const MOST_LOST: usize = 256;
/// A new track is compared with the lost ones in this many sightings, since it may be partly hidden at first.
const MATCH_SIGHTINGS: u32 = 10;
/// The running mean of a track's embeddings covers about this many sightings.
const WINDOW: u32 = 30;

/// A tracked object in one frame.
pub struct Sighting<'a> {
    pub track: u64,
    pub class: usize,
    /// `None` if the embedding stage did not run on it.
    pub embedding: Option<&'a [f32]>,
}

/// What one tracked object looks like, and when it was seen.
struct Appearance {
    class: usize,
    /// The running mean of the track's embeddings, each normalised to length 1 first.
    mean: Vec<f32>,
    /// The number of embeddings in `mean`, up to [`WINDOW`].
    sightings: u32,
    /// The highest cosine similarity that it has had with another object in the same frame. A match must exceed it.
    impostor_similarity: f32,
    first_frame: u64,
    last_frame: u64,
    last_time: Duration,
}

/// The Euclidean length of `vector`. It is never zero, so it is safe to divide by.
fn length(vector: &[f32]) -> f32 {
    vector.iter().map(|part| part * part).sum::<f32>().sqrt().max(f32::MIN_POSITIVE)
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>() / length(a) / length(b)
}

/// The appearances of one detector's tracks in one stream.
#[derive(Default)]
pub struct Gallery {
    by_track: BTreeMap<u64, Appearance>,
    frames: u64,
}

impl Gallery {
    /// Adds the tracked objects of the frame at `time`. Gives (new ID, lost ID) for each track that is re-identified.
    pub fn update(&mut self, time: Duration, tracked: &[Sighting], same_above: f32) -> Vec<(u64, u64)> {
        self.frames += 1;
        tracked.iter().for_each(|sighting| self.see(time, sighting));
        self.forget(time);
        let is_young = |track: &u64| {
            self.by_track.get(track).is_some_and(|appearance| appearance.sightings <= MATCH_SIGHTINGS)
        };
        let young: Vec<u64> = tracked.iter().map(|sighting| sighting.track).filter(is_young).collect();
        young.iter().for_each(|&track| self.record_impostors(track, tracked));

        let mut pairs: Vec<_> =
            young.into_iter().filter_map(|new| Some((new, self.match_of(new, same_above)?))).collect();
        // Where two new tracks match the same lost track, only the more similar one takes over its ID.
        pairs.sort_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        pairs.dedup_by_key(|(_, (old, _))| *old);
        for &(new, (old, _)) in &pairs {
            self.by_track.remove(&new);
            let found = self.by_track.get_mut(&old).expect("it was matched");
            found.last_frame = self.frames;
            found.last_time = time;
            found.sightings = found.sightings.max(MATCH_SIGHTINGS + 1);
        }
        pairs.into_iter().map(|(new, (old, _))| (new, old)).collect()
    }

    /// Adds `sighting` to its track's running mean, and marks the track as seen in this frame.
    fn see(&mut self, time: Duration, sighting: &Sighting) {
        if let Some(embedding) = sighting.embedding {
            let appearance = self.by_track.entry(sighting.track).or_insert_with(|| Appearance {
                class: sighting.class,
                mean: vec![0.0; embedding.len()],
                sightings: 0,
                impostor_similarity: -1.0,
                first_frame: self.frames,
                last_frame: self.frames,
                last_time: time,
            });
            appearance.sightings = WINDOW.min(appearance.sightings + 1);
            let length = length(embedding);
            let weight = 1.0 / appearance.sightings as f32;
            appearance
                .mean
                .iter_mut()
                .zip(embedding)
                .for_each(|(mean, part)| *mean += weight * (part / length - *mean));
        }
        if let Some(appearance) = self.by_track.get_mut(&sighting.track) {
            appearance.last_frame = self.frames;
            appearance.last_time = time;
        }
    }

    /// Drops the lost tracks that are too old, and the oldest of those beyond [`MOST_LOST`].
    fn forget(&mut self, now: Duration) {
        let mut lost: Vec<u64> = self
            .by_track
            .values()
            .map(|appearance| appearance.last_frame)
            .filter(|&last| last < self.frames)
            .collect();
        lost.sort_unstable();
        let oldest = lost.len().checked_sub(MOST_LOST).map_or(0, |surplus| lost[surplus]);
        let oldest = oldest.max(self.frames.saturating_sub(MEMORY_FRAMES));
        self.by_track.retain(|_, appearance| {
            appearance.last_frame >= oldest && now.saturating_sub(appearance.last_time) <= MEMORY
        });
    }

    /// Records how similar `track` is to the other objects in its frame.
    /// The other objects are certainly not `track`, so a lost track that is no more similar than they are is no match.
    fn record_impostors(&mut self, track: u64, tracked: &[Sighting]) {
        for other in tracked.iter().map(|sighting| sighting.track).filter(|&other| other != track) {
            let Some(similarity) = self
                .by_track
                .get(&other)
                .map(|neighbour| cosine(&neighbour.mean, &self.by_track[&track].mean))
            else {
                continue;
            };
            for number in [track, other] {
                self.by_track.entry(number).and_modify(|appearance| {
                    appearance.impostor_similarity = appearance.impostor_similarity.max(similarity)
                });
            }
        }
    }

    /// The lost track of the same class that the track `new` looks most like, and their cosine similarity.
    /// `None` unless the similarity exceeds `same_above` and the impostor similarity of both tracks.
    fn match_of(&self, new: u64, same_above: f32) -> Option<(u64, f32)> {
        let newcomer = &self.by_track[&new];
        let lost = self
            .by_track
            .iter()
            .filter(|(_, old)| old.last_frame < newcomer.first_frame && old.class == newcomer.class);
        let similarities = lost.map(|(&track, old)| {
            (track, cosine(&newcomer.mean, &old.mean).min(1.0), old.impostor_similarity)
        });
        let (track, similarity, impostor_similarity) = similarities.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let threshold = same_above.max(impostor_similarity).max(newcomer.impostor_similarity);
        (similarity > threshold).then_some((track, similarity))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows tracks whose embeddings point in the given directions, in degrees.
    fn show(gallery: &mut Gallery, second: u64, tracks: &[(u64, f32)]) -> Vec<(u64, u64)> {
        let vectors: Vec<[f32; 2]> =
            tracks.iter().map(|(_, angle)| angle.to_radians().sin_cos().into()).collect();
        let tracked: Vec<_> = tracks
            .iter()
            .zip(&vectors)
            .map(|(&(track, _), vector)| Sighting { track, class: 0, embedding: Some(vector) })
            .collect();
        gallery.update(Duration::from_secs(second), &tracked, SAME_ABOVE)
    }

    #[test]
    fn a_lost_track_goes_to_the_likeliest_newcomer_within_the_memory() {
        let mut gallery = Gallery::default();
        show(&mut gallery, 0, &[(1, 0.0), (2, 180.0)]);
        assert_eq!(show(&mut gallery, 20, &[(3, -20.0), (4, 10.0), (5, 90.0)]), [(4, 1)]);
        assert_eq!(show(&mut gallery, 31, &[(6, 180.0)]), []);
    }

    #[test]
    fn an_embedding_that_cannot_tell_neighbours_apart_joins_nobody() {
        let mut gallery = Gallery::default();
        show(&mut gallery, 0, &[(1, 0.0), (2, 5.0)]);
        assert_eq!(show(&mut gallery, 1, &[(3, -8.0)]), []);
    }
}

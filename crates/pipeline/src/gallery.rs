//! Finds a lost track again by its appearance, as an embedding stage gives that.

use std::collections::BTreeMap;
use std::time::Duration;

/// The cosine above which two appearances are one object's, unless the stage's `same_above` says.
pub const SAME_ABOVE: f32 = 0.85;
/// A lost track is forgotten after this long, or after so many frames, for pictures that have no times.
const MEMORY: Duration = Duration::from_secs(30);
const MEMORY_FRAMES: u64 = 3000;
/// So many lost tracks are remembered, which bounds the work for a new one.
const MOST_LOST: usize = 256;
/// A new track may take a lost one's number in its first so many sightings, while it comes out of hiding.
const YOUNG: u32 = 10;
/// An appearance is the mean of about so many sightings.
const WINDOW: u32 = 30;

/// A tracked object in one frame.
pub struct Look<'a> {
    pub track: u64,
    pub class: usize,
    /// `None` if the embedding stage did not run on it.
    pub embedding: Option<&'a [f32]>,
}

struct Appearance {
    class: usize,
    /// The mean of its embeddings, each of length 1.
    mean: Vec<f32>,
    sightings: u32,
    /// The highest cosine that it has had with another object in the same frame. A match must be better.
    rival: f32,
    first_frame: u64,
    last_frame: u64,
    last_time: Duration,
}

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
    /// Takes the `looks` of the frame at `time`. Gives each new track that is a lost one, with the lost one's number.
    pub fn update(&mut self, time: Duration, looks: &[Look], same_above: f32) -> Vec<(u64, u64)> {
        self.frames += 1;
        looks.iter().for_each(|look| self.see(time, look));
        self.forget(time);
        let is_young = |track: &u64| self.by_track.get(track).is_some_and(|own| own.sightings <= YOUNG);
        let young: Vec<u64> = looks.iter().map(|look| look.track).filter(is_young).collect();
        young.iter().for_each(|&track| self.note_rivals(track, looks));

        let mut pairs: Vec<_> =
            young.into_iter().filter_map(|new| Some((new, self.match_of(new, same_above)?))).collect();
        // Where two new tracks look like one lost one, the likelier gets its number.
        pairs.sort_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        pairs.dedup_by_key(|(_, (old, _))| *old);
        for &(new, (old, _)) in &pairs {
            self.by_track.remove(&new);
            let found = self.by_track.get_mut(&old).expect("it was matched");
            found.last_frame = self.frames;
            found.last_time = time;
            found.sightings = found.sightings.max(YOUNG + 1);
        }
        pairs.into_iter().map(|(new, (old, _))| (new, old)).collect()
    }

    fn see(&mut self, time: Duration, look: &Look) {
        if let Some(embedding) = look.embedding {
            let own = self.by_track.entry(look.track).or_insert_with(|| Appearance {
                class: look.class,
                mean: vec![0.0; embedding.len()],
                sightings: 0,
                rival: -1.0,
                first_frame: self.frames,
                last_frame: self.frames,
                last_time: time,
            });
            own.sightings = WINDOW.min(own.sightings + 1);
            let (length, weight) = (length(embedding), 1.0 / own.sightings as f32);
            own.mean
                .iter_mut()
                .zip(embedding)
                .for_each(|(mean, part)| *mean += weight * (part / length - *mean));
        }
        if let Some(own) = self.by_track.get_mut(&look.track) {
            own.last_frame = self.frames;
            own.last_time = time;
        }
    }

    fn forget(&mut self, now: Duration) {
        let mut lost: Vec<u64> =
            self.by_track.values().map(|own| own.last_frame).filter(|&last| last < self.frames).collect();
        lost.sort_unstable();
        let oldest = lost.len().checked_sub(MOST_LOST).map_or(0, |surplus| lost[surplus]);
        let oldest = oldest.max(self.frames.saturating_sub(MEMORY_FRAMES));
        self.by_track
            .retain(|_, own| own.last_frame >= oldest && now.saturating_sub(own.last_time) <= MEMORY);
    }

    /// Objects in one frame are different ones, so their cosines show how little the embeddings tell apart.
    fn note_rivals(&mut self, track: u64, looks: &[Look]) {
        for other in looks.iter().map(|look| look.track).filter(|&other| other != track) {
            let Some(likeness) =
                self.by_track.get(&other).map(|own| cosine(&own.mean, &self.by_track[&track].mean))
            else {
                continue;
            };
            for number in [track, other] {
                self.by_track.entry(number).and_modify(|own| own.rival = own.rival.max(likeness));
            }
        }
    }

    /// The lost track that the track `new` looks most like, and their cosine.
    fn match_of(&self, new: u64, same_above: f32) -> Option<(u64, f32)> {
        let own = &self.by_track[&new];
        let lost = self
            .by_track
            .iter()
            .filter(|(_, old)| old.last_frame < own.first_frame && old.class == own.class);
        let likenesses = lost.map(|(&track, old)| (track, cosine(&own.mean, &old.mean).min(1.0), old.rival));
        let (track, likeness, rival) = likenesses.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (likeness > same_above.max(rival).max(own.rival)).then_some((track, likeness))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows tracks whose embeddings point in the given directions, in degrees.
    fn show(gallery: &mut Gallery, second: u64, tracks: &[(u64, f32)]) -> Vec<(u64, u64)> {
        let vectors: Vec<[f32; 2]> =
            tracks.iter().map(|(_, angle)| angle.to_radians().sin_cos().into()).collect();
        let looks: Vec<_> = tracks
            .iter()
            .zip(&vectors)
            .map(|(&(track, _), own)| Look { track, class: 0, embedding: Some(own) })
            .collect();
        gallery.update(Duration::from_secs(second), &looks, SAME_ABOVE)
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

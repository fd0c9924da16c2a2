//! Settles a track's class or text by a vote over its frames.

use tasks::{Prediction, Tally};

/// A track is settled once its leading answer has this many votes,
const LEAST_VOTES: u32 = 3;
/// and this share of all that it has cast.
const MAJORITY: f64 = 0.6;
/// A track keeps so many different answers. Unreadable text gives a new one at every frame.
const MOST_CANDIDATES: usize = 32;

/// One class or text that a track has had.
struct Candidate {
    votes: u32,
    /// The sum of its scores, which decides a tie.
    weight: f32,
    /// The surest of the answers that gave it.
    best: Prediction,
}

/// The votes of one track in one stage.
#[derive(Default)]
pub(crate) struct Ballot {
    /// The leader comes first.
    candidates: Vec<Candidate>,
    total: u32,
}

impl Ballot {
    /// Counts `prediction`, unless it has no label.
    pub fn cast(&mut self, prediction: &Prediction) {
        let Some((label, score)) = prediction.answer().label() else { return };
        self.total = self.total.saturating_add(1);
        let rival = self.candidates.iter_mut().find_map(|candidate| {
            let (own, best_score) = candidate.best.answer().label()?;
            (own == label).then_some((candidate, best_score))
        });
        if let Some((candidate, best_score)) = rival {
            candidate.votes = candidate.votes.saturating_add(1);
            candidate.weight += score;
            if score > best_score {
                candidate.best = prediction.clone();
            }
        } else {
            self.candidates.truncate(MOST_CANDIDATES - 1);
            self.candidates.push(Candidate { votes: 1, weight: score, best: prediction.clone() });
        }
        self.candidates.sort_by(|a, b| b.votes.cmp(&a.votes).then(b.weight.total_cmp(&a.weight)));
    }

    /// The leading answer with its tally, and with no crop: that lay in an earlier frame.
    pub fn leader(&self) -> Option<Prediction> {
        let Candidate { votes, best, .. } = self.candidates.first()?;
        let is_settled = *votes >= LEAST_VOTES && f64::from(*votes) >= MAJORITY * f64::from(self.total);
        let mut leader = best.clone();
        leader.tally = Some(Tally { votes: *votes, is_settled });
        leader.crop = None;
        Some(leader)
    }
}

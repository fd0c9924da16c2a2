//! Decides a track's class or text by a vote over its frames. A track whose vote is decided is "settled".

use tasks::{Prediction, Tally};

/// The votes that a track's leading answer needs before the track is settled.
const LEAST_VOTES: u32 = 3;
/// The fraction of all of a track's votes that its leading answer needs too.
const MAJORITY: f64 = 0.6;
/// The most different answers that are kept for a track. Unreadable text gives a new one at every frame.
const MOST_CANDIDATES: usize = 32;

/// One class or text that a track has had.
struct Candidate {
    votes: u32,
    /// The sum of the scores of its votes, which breaks a tie.
    weight: f32,
    /// The highest-scoring of the answers that had this class or text.
    best: Prediction,
}

/// The votes of one track in one stage.
#[derive(Default)]
pub(crate) struct Ballot {
    /// The leader comes first.
    candidates: Vec<Candidate>,
    /// The number of all votes, including those for candidates that were dropped.
    total: u32,
}

impl Ballot {
    /// Counts `prediction` as one vote for its class or text. A prediction with neither is ignored.
    pub fn cast(&mut self, prediction: &Prediction) {
        let Some((label, score)) = prediction.answer().label() else { return };
        self.total = self.total.saturating_add(1);
        let same_label = self.candidates.iter_mut().find_map(|candidate| {
            let (candidate_label, best_score) = candidate.best.answer().label()?;
            (candidate_label == label).then_some((candidate, best_score))
        });
        if let Some((candidate, best_score)) = same_label {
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

    /// The leading answer with its tally. Its crop is removed, since that belongs to an earlier frame.
    pub fn leader(&self) -> Option<Prediction> {
        let Candidate { votes, best, .. } = self.candidates.first()?;
        let is_settled = *votes >= LEAST_VOTES && f64::from(*votes) >= MAJORITY * f64::from(self.total);
        let mut leader = best.clone();
        leader.tally = Some(Tally { votes: *votes, is_settled });
        leader.crop = None;
        Some(leader)
    }
}

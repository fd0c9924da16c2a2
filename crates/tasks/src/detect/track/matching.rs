//! Matches detections with tracks for the greatest total gain, by shortest augmenting paths.
//!
//! No table of gains is built, since a crowd's would take its size squared.
//! If a detection's best track is free, its candidates are listed only once.
//! This is the Hungarian method, in which each track has a price that rises as detections contend for it.

/// A track that a detection could continue, and how good that match is. The gain must be above 0.
pub type Candidate = (usize, f32);

/// For each of `detections`, its track among `tracks`, if it gets one.
/// `candidates` adds the candidates of a detection to a list, and may be asked more than once.
pub fn best_matches(
    detections: usize,
    tracks: usize,
    candidates: impl Fn(usize, &mut Vec<Candidate>),
) -> Vec<Option<usize>> {
    let mut matching = Matching {
        matches: vec![None; detections],
        tracks: vec![Claim::default(); tracks],
        steps: vec![None; tracks],
    };
    let mut list = Vec::new();
    for detection in 0..detections {
        list.clear();
        candidates(detection, &mut list);
        if !matching.take_free_track(detection, &list) {
            matching.displace_others(detection, &mut list, &candidates);
        }
    }
    matching.matches
}

/// The state of the search.
/// Each matched detection holds the track that gives it the most profit, which is the gain less the track's price.
struct Matching {
    /// The track that each detection holds.
    matches: Vec<Option<usize>>,
    tracks: Vec<Claim>,
    /// For each track that the running search has reached, the cheapest way there.
    steps: Vec<Option<Step>>,
}

/// The detection that holds a track, and the track's price.
#[derive(Clone, Copy, Default)]
struct Claim {
    holder: Option<usize>,
    /// The holder's gain.
    gain: f32,
    /// The track's dual variable, which rises as detections contend for the track.
    price: f64,
}

/// The last edge of an augmenting path: a detection moves to a track, and displaces its holder.
#[derive(Clone, Copy)]
struct Step {
    detection: usize,
    gain: f32,
    /// The profit that the whole path gives up.
    cost: f64,
    /// Whether no cheaper path can lead to the track.
    is_final: bool,
}

impl Matching {
    /// Gives `detection` its most profitable track if that is free, or no track if none is profitable.
    /// Returns false if another detection holds that track, so that a search is needed.
    fn take_free_track(&mut self, detection: usize, candidates: &[Candidate]) -> bool {
        let mut best = None;
        let mut best_profit = 0.0;
        let mut is_free = true;
        for &(track, gain) in candidates {
            let claim = &self.tracks[track];
            let profit = f64::from(gain) - claim.price;
            if profit > best_profit || profit == best_profit && !is_free && claim.holder.is_none() {
                best = Some((track, gain));
                best_profit = profit;
                is_free = claim.holder.is_none();
            }
        }
        if is_free && let Some((track, gain)) = best {
            self.give(track, detection, gain);
        }
        is_free
    }

    /// Gives `track` to `detection`, and returns the track that the detection held before.
    fn give(&mut self, track: usize, detection: usize, gain: f32) -> Option<usize> {
        self.tracks[track].holder = Some(detection);
        self.tracks[track].gain = gain;
        self.matches[detection].replace(track)
    }

    /// Finds the cheapest augmenting path that starts with `newcomer`, by Dijkstra's search, and makes its moves.
    /// A path ends at a free track, or with a detection that goes without. `list` has the newcomer's candidates.
    fn displace_others(
        &mut self,
        newcomer: usize,
        list: &mut Vec<Candidate>,
        candidates: impl Fn(usize, &mut Vec<Candidate>),
    ) {
        let mut open = Vec::new();
        let mut settled = Vec::new();
        // The detection that is cheapest to leave with no track, and the cost of that path.
        let mut left_unmatched = newcomer;
        let mut end_cost = 0.0;
        let mut free_track = None;
        self.reach(newcomer, 0.0, list, &mut open);
        while let Some((track, cost)) = self.settle_cheapest(&mut open, end_cost) {
            settled.push((track, cost));
            let Claim { holder, gain, price } = self.tracks[track];
            let Some(holder) = holder else {
                free_track = Some(track);
                end_cost = cost;
                break;
            };
            let cost_without_track = cost + f64::from(gain) - price;
            if cost_without_track < end_cost {
                left_unmatched = holder;
                end_cost = cost_without_track;
            }
            list.clear();
            candidates(holder, list);
            self.reach(holder, cost_without_track, list, &mut open);
        }

        // Walk the path backwards: each detection moves to the vacant track, and vacates its own.
        let mut vacant = free_track.or_else(|| self.matches[left_unmatched].take());
        while let Some(track) = vacant {
            let Step { detection, gain, .. } = self.steps[track].expect("the search came this way");
            vacant = self.give(track, detection, gain);
        }
        for (track, cost) in settled {
            self.tracks[track].price += end_cost - cost;
            self.steps[track] = None;
        }
        open.into_iter().for_each(|track| self.steps[track] = None);
    }

    /// Relaxes the edges from `detection` to its candidate tracks, and adds each newly reached track to `open`.
    /// `cost_so_far` is the cost of the augmenting path that has left `detection` with no track.
    fn reach(&mut self, detection: usize, cost_so_far: f64, candidates: &[Candidate], open: &mut Vec<usize>) {
        for &(track, gain) in candidates {
            let cost = cost_so_far - f64::from(gain) + self.tracks[track].price;
            match &self.steps[track] {
                Some(known) if known.is_final || known.cost <= cost => continue,
                Some(_) => {}
                None => open.push(track),
            }
            self.steps[track] = Some(Step { detection, gain, cost, is_final: false });
        }
    }

    /// Takes the cheapest track out of `open`, if its cost is under `limit`. Of equals, a free track comes first.
    /// Returns that track and its cost, which is then final.
    fn settle_cheapest(&mut self, open: &mut Vec<usize>, limit: f64) -> Option<(usize, f64)> {
        let mut cheapest = None;
        let mut least = limit;
        for (at, &track) in open.iter().enumerate() {
            let cost = self.steps[track].as_ref()?.cost;
            if cost < least || cost == least && self.tracks[track].holder.is_none() {
                cheapest = Some(at);
                least = cost;
            }
        }
        let track = open.swap_remove(cheapest?);
        self.steps[track].as_mut()?.is_final = true;
        Some((track, least))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn the_total_gain_is_the_greatest_though_the_best_pair_is_given_up() {
        let gains: [&[Candidate]; 5] =
            [&[(0, 0.9), (1, 0.6)], &[(0, 0.6)], &[], &[(7, 0.1), (8, 0.2)], &[(8, 0.05)]];
        let matches = best_matches(5, 9, |detection, list| list.extend(gains[detection]));
        assert_eq!(matches, [Some(1), Some(0), None, Some(8), None]);
    }

    #[test]
    fn the_total_gain_is_that_of_a_dense_solver() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let detections = random.usize(1..20);
            let tracks = random.usize(1..20);
            let density = random.f32();
            // Few levels make many ties.
            let levels = [3, 1000][random.usize(..2)];
            let mut gain = |_| if random.f32() < density { f64::from(random.u16(1..levels)) } else { 0.0 };
            let table: Vec<f64> = (0..detections * tracks).map(&mut gain).collect();
            let gain = |(detection, track): (usize, usize)| table[detection * tracks + track];
            let matches = best_matches(detections, tracks, |detection, list| {
                let all = (0..tracks).map(|track| (track, gain((detection, track)) as f32));
                list.extend(all.filter(|(_, gain)| *gain > 0.0));
            });
            let pairs =
                matches.iter().enumerate().filter_map(|(detection, track)| Some((detection, (*track)?)));
            let (rows, columns) = lsap::solve(detections, tracks, &table, true).unwrap();
            assert_eq!(pairs.map(gain).sum::<f64>(), rows.into_iter().zip(columns).map(gain).sum::<f64>());
            let mut taken: Vec<usize> = matches.into_iter().flatten().collect();
            taken.sort_unstable();
            assert!(taken.is_sorted_by(|a, b| a < b));
        }
    }

    #[test]
    fn a_heap_of_equal_boxes_takes_one_look_for_each_detection() {
        let looks = Cell::new(0);
        let matches = best_matches(300, 300, |_, list| {
            looks.set(looks.get() + 1);
            list.extend((0..300).map(|track| (track, 0.5)));
        });
        assert_eq!((matches.iter().flatten().count(), looks.get()), (300, 300));
    }
}

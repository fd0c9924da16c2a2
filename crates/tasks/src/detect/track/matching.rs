//! Matches tracks with detections. Only boxes that overlap are compared, so a crowd costs little more for each
//! object than a few objects do.

use std::collections::BTreeMap;

use crate::detect::overlap::shared;

/// A box, with the place of its track or detection.
pub type Placed = (usize, [f32; 4]);

/// A possible match.
pub struct Candidate {
    pub track: usize,
    pub detection: usize,
    /// How good it is. It must be above 0.
    pub gain: f32,
}

/// The places of each box of `first` and each of `second` that overlap.
pub fn overlapping(mut first: Vec<Placed>, mut second: Vec<Placed>) -> Vec<(usize, usize)> {
    for boxes in [&mut first, &mut second] {
        boxes.sort_by(|a, b| a.1[0].total_cmp(&b.1[0]));
    }
    // Of two boxes that overlap, the one whose left side comes first finds the other within its own width.
    let mut pairs = Vec::new();
    for &(place, bounds) in &first {
        let start = second.partition_point(|(_, other)| other[0] < bounds[0]);
        pairs.extend(met_by(bounds, &second[start..]).map(|other| (place, other)));
    }
    for &(place, bounds) in &second {
        let start = first.partition_point(|(_, other)| other[0] <= bounds[0]);
        pairs.extend(met_by(bounds, &first[start..]).map(|other| (other, place)));
    }
    pairs
}

/// The places of those `others`, which are sorted by their left sides, that `bounds` overlaps.
fn met_by(bounds: [f32; 4], others: &[Placed]) -> impl Iterator<Item = usize> {
    let within_reach = others.iter().take_while(move |(_, other)| other[0] < bounds[2]);
    within_reach.filter(move |(_, other)| shared(bounds, *other) > 0.0).map(|(place, _)| *place)
}

/// The pairs of track and detection with the greatest total gain, in which none appears twice.
pub fn best_matches(candidates: &[Candidate]) -> Vec<(usize, usize)> {
    rivals(candidates).values().flat_map(|group| solve(group)).collect()
}

/// The candidates in groups that share no track and no detection, and so can each be solved alone.
fn rivals(candidates: &[Candidate]) -> BTreeMap<usize, Vec<&Candidate>> {
    // A disjoint-set forest. Tracks have the even nodes, and detections the odd ones.
    let nodes = |candidate: &Candidate| [2 * candidate.track, 2 * candidate.detection + 1];
    let last_node = candidates.iter().flat_map(nodes).max().unwrap_or(0);
    let mut parents: Vec<usize> = (0..=last_node).collect();
    for candidate in candidates {
        let [track, detection] = nodes(candidate).map(|node| root(&mut parents, node));
        parents[detection] = track;
    }
    let mut groups: BTreeMap<usize, Vec<&Candidate>> = BTreeMap::new();
    for candidate in candidates {
        groups.entry(root(&mut parents, nodes(candidate)[0])).or_default().push(candidate);
    }
    groups
}

fn root(parents: &mut [usize], mut node: usize) -> usize {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}

/// Solves the assignment problem of one group.
fn solve(group: &[&Candidate]) -> Vec<(usize, usize)> {
    if let [only] = group {
        return vec![(only.track, only.detection)];
    }
    let distinct = |place: fn(&Candidate) -> usize| {
        let mut places: Vec<usize> = group.iter().map(|candidate| place(candidate)).collect();
        places.sort_unstable();
        places.dedup();
        places
    };
    let tracks = distinct(|candidate| candidate.track);
    let detections = distinct(|candidate| candidate.detection);
    let mut gains = vec![0.0; tracks.len() * detections.len()];
    for candidate in group {
        let row = tracks.partition_point(|&track| track < candidate.track);
        let column = detections.partition_point(|&detection| detection < candidate.detection);
        gains[row * detections.len() + column] = f64::from(candidate.gain);
    }
    let (rows, columns) =
        lsap::solve(tracks.len(), detections.len(), &gains, true).expect("every gain is finite");
    let chosen =
        rows.into_iter().zip(columns).filter(|(row, column)| gains[row * detections.len() + column] > 0.0);
    chosen.map(|(row, column)| (tracks[row], detections[column])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sweep_finds_what_comparing_every_pair_finds() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut boxes = || -> Vec<Placed> {
            let mut one = |place| {
                let [x, y, width, height] = [60, 60, 25, 25].map(|most| f32::from(dice.u8(..most)));
                (place, [x, y, x + width, y + height])
            };
            (0..200).map(&mut one).collect()
        };
        let first = boxes();
        let second = boxes();
        let every_pair = first.iter().flat_map(|a| second.iter().map(move |b| (a, b)));
        let expected: Vec<_> =
            every_pair.filter(|(a, b)| shared(a.1, b.1) > 0.0).map(|(a, b)| (a.0, b.0)).collect();
        let mut found = overlapping(first, second);
        found.sort_unstable();
        assert!(found.len() > 1000);
        assert_eq!(found, expected);
    }

    #[test]
    fn the_total_gain_is_the_greatest_though_the_best_pair_is_given_up() {
        let gains = [(0, 0, 0.9), (0, 1, 0.6), (1, 0, 0.6), (7, 3, 0.1), (8, 3, 0.2), (9, 9, 0.5)];
        let mut matches =
            best_matches(&gains.map(|(track, detection, gain)| Candidate { track, detection, gain }));
        matches.sort_unstable();
        assert_eq!(matches, [(0, 1), (1, 0), (8, 3), (9, 9)]);
    }
}

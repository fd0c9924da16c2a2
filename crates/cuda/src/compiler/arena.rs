//! Packs buffers into one allocation, reusing the space of those that are no longer needed.

use std::ops::RangeInclusive;

/// A buffer's size in bytes, and the waves from its first use to its last.
/// A wave is a level of the dependency graph, whose steps may run at the same time.
pub(super) type LiveRange = (usize, RangeInclusive<usize>);

/// Returns each buffer's offset, and the arena's size. The largest buffers are placed first, each in the lowest gap.
pub(super) fn pack(ranges: &[LiveRange]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..ranges.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(ranges[index].0));
    let mut offsets = vec![0; ranges.len()];
    let mut total = 0;
    for (placed, &index) in order.iter().enumerate() {
        let (size, waves) = &ranges[index];
        let overlaps = |&&other: &&usize| {
            ranges[other].1.start() <= waves.end() && waves.start() <= ranges[other].1.end()
        };
        let mut taken: Vec<(usize, usize)> = order[..placed]
            .iter()
            .filter(overlaps)
            .map(|&other| (offsets[other], offsets[other] + ranges[other].0))
            .collect();
        taken.sort_unstable();
        for (start, end) in taken {
            if offsets[index] + size <= start {
                break;
            }
            // Every buffer starts on 256 bytes, as an allocation of its own would.
            offsets[index] = end.next_multiple_of(256).max(offsets[index]);
        }
        total = total.max(offsets[index] + size);
    }
    (offsets, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_two_buffers() {
        let ranges: Vec<LiveRange> = (0..10).map(|wave| (1024, wave..=wave + 1)).collect();
        assert_eq!(pack(&ranges).1, 2048);
    }

    #[test]
    fn buffers_that_live_together_never_share_a_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut live_range = |_| {
                let first = random.usize(..12);
                (random.usize(1..3000), first..=first + random.usize(..4))
            };
            let ranges: Vec<LiveRange> = (0..30).map(&mut live_range).collect();
            let (offsets, total) = pack(&ranges);
            for (a, b) in (0..30).flat_map(|a| (0..a).map(move |b| (a, b))) {
                let together = ranges[a].1.clone().any(|wave| ranges[b].1.contains(&wave));
                let apart = offsets[a] + ranges[a].0 <= offsets[b] || offsets[b] + ranges[b].0 <= offsets[a];
                assert!(apart || !together);
                assert!(offsets[a] % 256 == 0 && offsets[a] + ranges[a].0 <= total);
            }
        }
    }
}

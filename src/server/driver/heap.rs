//! When to give free memory back to the system: after a burst, and while memory is short.
//!
//! Freeing is not enough for that. glibc shrinks a heap only from its top, so one small block that
//! is still in use keeps all below it resident: 400 MiB after a hundred 4 MiB bodies, in the
//! `bodies` trial of the soak. And each worker has a heap of its own, so what one gives back to the
//! budget stays resident there while another takes as much again.

use crate::server::core::stats::Stats;

/// Roughly what each keeps resident. A connection is smaller, but with TLS may be all that is left
/// on a page.
const CONNECTION_BYTES: u64 = 4096;
const CONTEXT_BYTES: u64 = 32 * 1024;
/// Less than this is not worth a walk through the allocator's heaps.
const NOTABLE_BYTES: u64 = 4 << 20;
/// A handler's client closes the connections that a burst has left idle only after 10 s, and no sign
/// shows that. So the heap is trimmed once more, so many looks later.
const LOOKS_TO_REPEAT: u8 = 12;

/// Watches four signs of memory in use: connections, contexts, and since the last look the peak of
/// the memory budget and the traffic, which stands for other large buffers that have come and gone.
pub(crate) struct HeapTrimmer {
    memory_budget: u64,
    /// The highest level of each since it last fell.
    high_water: [u64; 4],
    traffic: u64,
    /// The looks until the last trim is repeated, or zero.
    repeat_in: u8,
}

impl HeapTrimmer {
    pub(crate) fn new(memory_budget: u64) -> Self {
        Self { memory_budget, high_water: [0; 4], traffic: 0, repeat_in: 0 }
    }

    /// Whether over half of the budget was `reserved`, or any sign has fallen to a quarter of its
    /// high water.
    pub(crate) fn should_trim(&mut self, stats: &Stats, reserved: u64) -> bool {
        let connections = stats.connections_open * CONNECTION_BYTES;
        let contexts = (stats.contexts_busy + stats.contexts_pooled) * CONTEXT_BYTES;
        let traffic = stats.bytes_read + stats.bytes_written;
        let recent = traffic - std::mem::replace(&mut self.traffic, traffic);

        let mut should_trim = reserved > (self.memory_budget / 2).max(NOTABLE_BYTES);
        for (high, level) in
            self.high_water.iter_mut().zip([connections, contexts, reserved, recent])
        {
            let has_fallen = *high >= NOTABLE_BYTES && level <= *high / 4;
            *high = if has_fallen { level } else { level.max(*high) };
            should_trim |= has_fallen;
        }
        let is_repeat = self.repeat_in == 1;
        self.repeat_in =
            if should_trim { LOOKS_TO_REPEAT } else { self.repeat_in.saturating_sub(1) };
        should_trim || is_repeat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The looks at which the heap is trimmed, given connections, contexts and MiB of traffic at each.
    fn trims(looks: &[(u64, u64, u64)]) -> Vec<usize> {
        let (mut trimmer, mut stats) = (HeapTrimmer::new(256 << 20), Stats::default());
        let should_trim = |&index: &usize| {
            let (connections, contexts, traffic) = looks[index];
            (stats.connections_open, stats.contexts_pooled) = (connections, contexts);
            stats.bytes_read += traffic << 20;
            trimmer.should_trim(&stats, 0)
        };
        (0..looks.len()).filter(should_trim).collect()
    }

    /// Whether the heap is trimmed at each look, given the budget and its peak at each, in MiB.
    fn trims_by_budget<const N: usize>(budget: u64, peaks: [u64; N]) -> [bool; N] {
        let mut trimmer = HeapTrimmer::new(budget << 20);
        peaks.map(|peak| trimmer.should_trim(&Stats::default(), peak << 20))
    }

    #[test]
    fn each_burst_is_trimmed_once() {
        assert_eq!(trims(&[(1, 1, 0), (9, 9, 400), (9, 9, 0), (9, 1, 0), (1, 1, 0)]), [2]);
        let crowd = [(15_000, 15_000, 0), (15_000, 1, 0), (15_000, 1, 0), (0, 1, 0), (0, 0, 0)];
        assert_eq!(trims(&crowd), [1, 3]);
        // The pool lets its share of the contexts go later than the rest.
        assert_eq!(trims(&[(15_000, 15_000, 0), (15_000, 1024, 0), (15_000, 1, 0)]), [1, 2]);
    }

    #[test]
    fn the_last_trim_is_repeated_once_clients_have_closed_their_connections() {
        assert_eq!(trims(&[&[(9, 9, 400)][..], &[(1, 1, 0); 40]].concat()), [1, 13]);
    }

    #[test]
    fn bodies_that_time_out_without_traffic_are_a_burst_too() {
        assert_eq!(trims_by_budget(256, [100, 100, 0, 0]), [false, false, true, false]);
    }

    #[test]
    fn each_look_trims_while_over_half_of_a_notable_budget_is_in_use() {
        assert_eq!(trims_by_budget(256, [128, 129, 256, 128]), [false, true, true, false]);
        assert_eq!(trims_by_budget(2, [2, 2]), [false, false]);
    }

    #[test]
    fn steady_or_slight_load_is_never_trimmed() {
        assert!(trims(&[(9000, 900, 500), (5000, 400, 200), (9000, 900, 600)]).is_empty());
        assert!(trims(&[(100, 100, 3), (0, 0, 0), (100, 100, 3), (0, 0, 0)]).is_empty());
    }
}

//! Noticing that a burst is over, which is the time to give its memory back to the system.
//!
//! Freeing is not enough for that. glibc shrinks a heap only from its top, so one small block that
//! is still in use keeps all below it resident: 400 MiB after a hundred 4 MiB bodies, in the
//! `bodies` trial of the soak.

use crate::server::Stats;

/// Roughly what each keeps resident. A connection is smaller, but may be all that is left on a page.
const CONNECTION_BYTES: u64 = 4096;
const CONTEXT_BYTES: u64 = 32 * 1024;
/// Less than this is not worth a walk through the allocator's heaps.
const NOTABLE_BYTES: u64 = 4 << 20;

/// Watches two signs of memory in use: what is held now, and the traffic since the last look,
/// which stands for large buffers that have come and gone.
#[derive(Default)]
pub(super) struct Ebb {
    /// The highest level of each since it last fell.
    high_water: [u64; 2],
    traffic: u64,
}

impl Ebb {
    /// Whether either sign has fallen to a quarter of its high water.
    pub(super) fn has_come(&mut self, stats: &Stats) -> bool {
        let held = stats.connections_open * CONNECTION_BYTES
            + (stats.contexts_busy + stats.contexts_pooled) * CONTEXT_BYTES;
        let traffic = stats.bytes_read + stats.bytes_written;
        let recent = traffic - std::mem::replace(&mut self.traffic, traffic);

        let mut has_come = false;
        for (high, level) in self.high_water.iter_mut().zip([held, recent]) {
            let has_fallen = *high >= NOTABLE_BYTES && level <= *high / 4;
            *high = if has_fallen { level } else { level.max(*high) };
            has_come |= has_fallen;
        }
        has_come
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The looks at which the ebb comes, given connections, contexts and MiB of traffic at each.
    fn ebbs(looks: &[(u64, u64, u64)]) -> Vec<usize> {
        let (mut ebb, mut stats) = (Ebb::default(), Stats::default());
        let has_come = |&index: &usize| {
            let (connections, contexts, traffic) = looks[index];
            (stats.connections_open, stats.contexts_pooled) = (connections, contexts);
            stats.bytes_read += traffic << 20;
            ebb.has_come(&stats)
        };
        (0..looks.len()).filter(has_come).collect()
    }

    #[test]
    fn each_burst_ebbs_once() {
        assert_eq!(ebbs(&[(1, 1, 0), (9, 9, 400), (9, 9, 0), (9, 1, 0), (1, 1, 0)]), [2]);
        let crowd = [(15_000, 15_000, 0), (15_000, 1, 0), (15_000, 1, 0), (0, 1, 0), (0, 0, 0)];
        assert_eq!(ebbs(&crowd), [1, 3]);
    }

    #[test]
    fn steady_or_slight_load_never_ebbs() {
        assert!(ebbs(&[(9000, 900, 500), (5000, 400, 200), (9000, 900, 600)]).is_empty());
        assert!(ebbs(&[(100, 100, 3), (0, 0, 0), (100, 100, 3), (0, 0, 0)]).is_empty());
    }
}

//! [`Pool`]: which large buffers are kept, and for how long.

use std::collections::VecDeque;

use super::kept::KeptBuffers;

/// Bounds the search for one that fits.
const MAX_COUNT: usize = 256;

pub(super) struct Pool {
    /// The oldest is at the front.
    spares: VecDeque<Vec<u8>>,
    /// The room in all of them.
    bytes: usize,
    /// How many at the front have lain unused since the last [trim](Self::trim).
    unused: usize,
    /// A bit for each power of two that has been asked for: since the last trim, and in the period before.
    /// A buffer of another size is freed, so that the allocator can use it again while it is warm.
    wanted: [u64; 2],
    kept: KeptBuffers,
}

impl Pool {
    pub(super) fn new(kept: KeptBuffers) -> Self {
        Self { spares: VecDeque::new(), bytes: 0, unused: 0, wanted: [0; 2], kept }
    }

    /// The smallest with room for `size` bytes, and of equals the newest. It has at most twice that,
    /// since a message may be kept for long.
    pub(super) fn take(&mut self, size: usize) -> Option<Vec<u8>> {
        self.wanted[0] |= 0b11 << size.ilog2();
        let capacities = self.spares.iter().map(Vec::capacity).enumerate().rev();
        let fitting = capacities.filter(|&(_, room)| room >= size && room / 2 <= size);
        let (index, _) = fitting.min_by_key(|&(_, room)| room)?;
        let spare = self.remove(index);
        self.count();
        spare
    }

    /// Keeps `buffer` if its size is in demand. The oldest go to make room.
    pub(super) fn give(&mut self, mut buffer: Vec<u8>) {
        let is_wanted = (self.wanted[0] | self.wanted[1]) >> buffer.capacity().ilog2() & 1 == 1;
        if is_wanted && buffer.capacity() <= self.kept.max() {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.spares.push_back(buffer);
            self.count();
        }
    }

    /// Frees those that have not been needed since the last call. False if it has been out of use.
    pub(super) fn trim(&mut self) -> bool {
        while self.unused > 0 {
            self.remove(0);
        }
        self.count();
        self.unused = self.spares.len();
        self.wanted = [0, self.wanted[0]];
        self.wanted[1] != 0 || !self.spares.is_empty()
    }

    fn remove(&mut self, index: usize) -> Option<Vec<u8>> {
        let spare = self.spares.remove(index)?;
        self.bytes -= spare.capacity();
        self.unused -= usize::from(index < self.unused);
        Some(spare)
    }

    fn count(&mut self) {
        while self.spares.len() > MAX_COUNT || !self.kept.keep(self.bytes) {
            self.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool of `max` bytes that has been asked for each of `sizes`, and then given it.
    fn pool_of(max: usize, sizes: &[usize]) -> Pool {
        let mut pool = Pool::new(KeptBuffers::new(max));
        for &size in sizes {
            assert_eq!(pool.take(size), None);
        }
        for &size in sizes {
            pool.give(vec![1; size]);
        }
        pool
    }

    fn sizes(pool: &Pool) -> Vec<usize> {
        pool.spares.iter().map(Vec::capacity).collect()
    }

    #[test]
    fn the_smallest_that_fits_is_lent_empty_unless_it_is_over_twice_the_need() {
        let mut pool = pool_of(10_000, &[300, 150, 200, 900]);
        let taken = [140, 140, 140, 901, 450].map(|size| pool.take(size));
        assert!(taken.iter().flatten().all(Vec::is_empty));
        let taken = taken.map(|spare| spare.map(|it| it.capacity()));
        assert_eq!(taken, [Some(150), Some(200), None, None, Some(900)]);
    }

    #[test]
    fn the_oldest_go_to_stay_within_a_bound_that_others_share() {
        let mut pool = pool_of(1000, &[400, 300, 200, 1001, 250]);
        assert_eq!(sizes(&pool), [300, 200, 250]);
        let mut other = pool.kept.new_part();
        assert!(!other.keep(251) && other.keep(250));
        pool.give(Vec::with_capacity(400));
        assert_eq!(sizes(&pool), [250, 400]);
        drop(pool);
        assert!(other.keep(1000));

        assert_eq!(sizes(&pool_of(usize::MAX, &[10; 300])).len(), MAX_COUNT);
    }

    #[test]
    fn what_nobody_asks_for_is_freed() {
        let mut pool = pool_of(10_000, &[100, 1000]);
        pool.give(Vec::with_capacity(4000));
        assert!(pool.trim());
        assert_eq!(sizes(&pool), [100, 1000]);
        let used = pool.take(100).unwrap();
        pool.give(used);
        assert!(pool.trim());
        assert_eq!(sizes(&pool), [100]);
        assert!(!pool.trim());
        pool.give(Vec::with_capacity(100));
        assert_eq!(sizes(&pool), [0; 0]);
    }
}

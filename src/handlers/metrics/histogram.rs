//! [`Histogram`]: how many values have fallen into each of some ranges.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::handlers::util::lock;
use crate::server::Sharded;

/// Counts values by size, for [`Report::histogram`](super::Report::histogram).
///
/// ```
/// use zerohttp::handlers::{Histogram, Metrics};
///
/// let basket = Histogram::new([1.0, 5.0, 20.0]);
/// basket.observe(3.0);
/// let metrics = Metrics::new().collect(move |report| {
///     report.histogram("basket_items", "Items in each order.", &[], &basket);
/// });
/// ```
///
/// Each thread counts by itself, and allocates nothing for it. Clones share the counts.
#[derive(Clone)]
pub struct Histogram(Arc<Shared>);

struct Shared {
    bounds: Bounds,
    counts: Sharded<Mutex<Counts>>,
}

impl Histogram {
    /// A histogram with a bucket up to each of `bounds`, and one for all values. They may come in any
    /// order, and those that are not finite are left out.
    pub fn new(bounds: impl IntoIterator<Item = f64>) -> Self {
        let bounds = Bounds::new(bounds);
        let counts = Sharded::new(|| Mutex::new(Counts::new(&bounds)));
        Self(Arc::new(Shared { bounds, counts }))
    }

    /// Counts `value`, unless that is not a number.
    pub fn observe(&self, value: f64) {
        if !value.is_nan() {
            lock(self.0.counts.local()).observe(value);
        }
    }

    pub(super) fn total(&self) -> Counts {
        let mut total = Counts::new(&self.0.bounds);
        self.0.counts.iter().for_each(|shard| total.add(&lock(shard)));
        total
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.total().fmt(f)
    }
}

/// The buckets' upper bounds, which rise to infinity.
pub(super) struct Bounds(Vec<f64>);

impl Bounds {
    pub(super) fn new(bounds: impl IntoIterator<Item = f64>) -> Self {
        let mut bounds =
            Vec::from_iter(bounds.into_iter().filter(|it| it.is_finite()).chain([f64::INFINITY]));
        bounds.sort_by(f64::total_cmp);
        bounds.dedup();
        Self(bounds)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Counts {
    /// Each bound, and the values between it and the one before.
    buckets: Box<[(f64, u64)]>,
    sum: f64,
}

impl Counts {
    pub(super) fn new(bounds: &Bounds) -> Self {
        Self { buckets: bounds.0.iter().map(|&bound| (bound, 0)).collect(), sum: 0.0 }
    }

    pub(super) fn observe(&mut self, value: f64) {
        self.buckets[self.buckets.partition_point(|&(bound, _)| bound < value)].1 += 1;
        self.sum += value;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(own, other)| own.1 += other.1);
        self.sum += other.sum;
    }

    /// Each bound, and all the values up to it.
    pub(super) fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        self.buckets.iter().scan(0, |total, &(bound, count)| {
            *total += count;
            Some((bound, *total))
        })
    }

    pub(super) fn sum(&self) -> f64 {
        self.sum
    }

    pub(super) fn count(&self) -> u64 {
        self.buckets.iter().map(|&(_, count)| count).sum()
    }
}

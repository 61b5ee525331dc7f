//! The samples of one race, and the medians and ratios that are taken from them.

use crate::contenders::OURS;
use crate::sample::{Figure, Sample};
use crate::stats::Median;
use crate::testbed::Cores;
use crate::workloads::{Mode, Schedule, Workload};

pub struct Results {
    pub workload: &'static Workload,
    pub schedule: Schedule,
    pub cores: Cores,
    pub entries: Vec<Entry>,
}

/// One contender's sample from each round, or why it failed.
pub struct Entry {
    pub name: &'static str,
    pub samples: Result<Vec<Sample>, String>,
}

impl Results {
    /// The figure that decides the race, where less is better, and its heading.
    pub fn decisive(&self) -> (&'static str, Figure) {
        match self.workload.mode {
            Mode::Idle(_) => ("Resident bytes/connection", |sample| sample.idle_bytes),
            Mode::Paced(_) => ("p99 µs", |sample| Some(sample.p99? / 1e3)),
            Mode::Blocked(_) => ("Open connections, ms", |sample| Some(sample.open_wait? / 1e6)),
            _ => ("CPU ns/request", |sample| sample.cpu),
        }
    }

    /// The entry of this name, if it finished.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.finished().find(|entry| entry.name == name)
    }

    /// What ratios are taken to: zerohttp, or without it the first entry that finished.
    pub fn baseline(&self) -> Option<&Entry> {
        self.entry(OURS).or_else(|| self.finished().next())
    }

    /// The entries that finished, best first by their ratio to the baseline.
    pub fn ranked(&self) -> Vec<&Entry> {
        let ratio = |entry: &Entry| entry.ratio_to(self.baseline()?, self.decisive().1);
        let score = |entry: &Entry| ratio(entry).map_or(f64::MAX, |ratio| ratio.value);
        let mut ranked: Vec<_> = self.finished().collect();
        ranked.sort_by(|a, b| score(a).total_cmp(&score(b)));
        ranked
    }

    fn finished(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.samples.is_ok())
    }
}

impl Entry {
    pub fn median(&self, figure: Figure) -> Option<f64> {
        Some(Median::of(self.figures(figure))?.value)
    }

    pub fn greatest(&self, figure: Figure) -> Option<f64> {
        self.figures(figure).reduce(f64::max)
    }

    /// Divides figures of the same round, which cancels the machine's changes of pace.
    pub fn ratio_to(&self, base: &Self, figure: Figure) -> Option<Median> {
        Median::of(self.figures(figure).zip(base.figures(figure)).map(|(own, base)| own / base))
    }

    /// All CPU time over all requests. Unlike the median, it includes a cost that few slices have.
    pub fn mean_cpu(&self) -> Option<f64> {
        let samples = self.samples.as_ref().ok()?;
        let cpu: Option<f64> = samples.iter().map(|each| Some(each.cpu? * each.requests)).sum();
        Some(cpu? / samples.iter().map(|each| each.requests).sum::<f64>())
    }

    fn figures(&self, figure: Figure) -> impl Iterator<Item = f64> {
        self.samples.iter().flatten().filter_map(figure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_untouched_by_drift_that_both_sides_share() {
        let entry = |cost: f64| {
            let sample = |pace| Sample { cpu: Some(cost * pace), ..Sample::default() };
            Entry { name: "", samples: Ok([1.0, 4.0, 2.0, 9.0, 1.0, 3.0].map(sample).into()) }
        };
        let ratio = entry(150.0).ratio_to(&entry(100.0), |sample| sample.cpu).unwrap();
        assert_eq!((ratio.value, ratio.interval), (1.5, Some((1.5, 1.5))));
    }
}

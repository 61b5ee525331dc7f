//! Medians, spreads and ratios, as Markdown.

use std::fmt;

use crate::contenders::{Contender, FLOOR, OURS};
use crate::measure::Sample;
use crate::options::Options;
use crate::system;
use crate::workloads::{Mode, Workload};

/// Picks one figure out of a sample.
pub type Figure = fn(&Sample) -> Option<f64>;

/// One contender's runs on one workload, or why one of them failed.
pub struct Entry {
    pub contender: &'static Contender,
    pub samples: Result<Vec<Sample>, String>,
}

/// The result of one workload. It displays as a table, best first.
pub struct Standings {
    pub workload: &'static Workload,
    pub entries: Vec<Entry>,
}

pub fn preamble(options: &Options) -> String {
    let cpu = system::proc_field("/proc/cpuinfo", "model name");
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!(
        "{}, Linux {}. Medians of {} rounds of {} s. Spread is the interquartile range of the \
         figure before it, as a share of the median. Ratios are of that figure too: the median of \
         those within each round.\n",
        cpu.as_deref().unwrap_or(std::env::consts::ARCH),
        kernel.trim(),
        options.rounds,
        options.duration.as_secs_f64(),
    )
}

impl Entry {
    pub fn new(contender: &'static Contender) -> Self {
        Self { contender, samples: Ok(Vec::new()) }
    }

    pub fn median(&self, figure: Figure) -> Option<f64> {
        self.quantile(figure, 0.5)
    }

    fn spread(&self, figure: Figure) -> Option<f64> {
        self.samples.as_ref().ok().filter(|samples| samples.len() > 1)?;
        Some((self.quantile(figure, 0.75)? - self.quantile(figure, 0.25)?) / self.median(figure)?)
    }

    /// Compares runs of the same round, which cancels the machine's slower changes of pace.
    fn ratio_to(&self, base: &Self, figure: Figure) -> Option<f64> {
        let rounds = self.figures(figure).zip(base.figures(figure));
        quantile(rounds.map(|(own, base)| own / base).collect(), 0.5)
    }

    fn quantile(&self, figure: Figure, share: f64) -> Option<f64> {
        quantile(self.figures(figure).collect(), share)
    }

    fn figures(&self, figure: Figure) -> impl Iterator<Item = f64> {
        self.samples.iter().flatten().filter_map(figure)
    }
}

fn quantile(mut values: Vec<f64>, share: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let rank = values.len().checked_sub(1)? as f64 * share;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

impl Standings {
    /// The figure that decides the race, where less is better, and its heading.
    fn decisive(&self) -> (&'static str, Figure) {
        match self.workload.mode {
            Mode::Idle(_) => ("Resident bytes/connection", |sample| sample.idle_bytes),
            Mode::Paced(_) => ("p99 µs", |sample| Some(sample.p99? / 1e3)),
            _ => ("CPU ns/request", |sample| sample.cpu),
        }
    }

    /// The entries that finished, best first.
    pub fn ranked(&self) -> Vec<&Entry> {
        let score = |entry: &Entry| entry.median(self.decisive().1).unwrap_or(f64::MAX);
        let mut ranked: Vec<_> = self.entries.iter().filter(|e| e.samples.is_ok()).collect();
        ranked.sort_by(|a, b| score(a).total_cmp(&score(b)));
        ranked
    }

    /// Headings with their cells. A column that applies to nobody is left out.
    fn columns(&self) -> Vec<(String, Vec<String>)> {
        let (ranked, (heading, decisive)) = (self.ranked(), self.decisive());
        let mut columns = Vec::new();
        let mut add = |heading: &str, cell: &dyn Fn(&Entry) -> Option<String>| {
            if let Some(cells) = ranked.iter().map(|entry| cell(entry)).collect() {
                columns.push((heading.to_owned(), cells));
            }
        };
        add("Contender", &|entry| Some(entry.contender.name.to_owned()));
        add(heading, &|entry| entry.median(decisive).map(number));
        add("Spread", &|entry| Some(format!("{:.1}%", entry.spread(decisive)? * 100.0)));
        for name in [OURS, FLOOR.name] {
            let base = ranked.iter().find(|entry| entry.contender.name == name);
            let ratio = |entry: &Entry| entry.ratio_to(base?, decisive);
            add(&format!("× {name}"), &|entry| Some(format!("{:.2}", ratio(entry)?)));
        }
        let others: [(_, Figure); 6] = [
            ("p50 µs", |sample| Some(sample.p50? / 1e3)),
            ("p99.9 µs", |sample| Some(sample.p999? / 1e3)),
            ("CPU ns/request", |sample| sample.cpu),
            ("Requests/s", |sample| sample.requests_per_second),
            ("Load's CPU ns/request", |sample| sample.load_cpu),
            ("Response bytes", |sample| sample.response_bytes),
        ];
        for (other, figure) in others.into_iter().filter(|other| other.0 != heading) {
            add(other, &|entry| entry.median(figure).map(number));
        }
        columns
    }
}

impl fmt::Display for Standings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {} (`{}`)\n", self.workload.title, self.workload.name)?;
        if !self.ranked().is_empty() {
            write_table(f, &self.columns())?;
        }
        for entry in &self.entries {
            if let Err(error) = &entry.samples {
                writeln!(f, "\n**{} failed:** {error}", entry.contender.name)?;
            }
        }
        Ok(())
    }
}

/// Pads the cells so that the table reads well in a terminal too: names left, figures right.
fn write_table(f: &mut fmt::Formatter<'_>, columns: &[(String, Vec<String>)]) -> fmt::Result {
    for row in 0..columns[0].1.len() + 2 {
        for (index, (heading, cells)) in columns.iter().enumerate() {
            let width = cells.iter().map(String::len).fold(heading.chars().count(), usize::max);
            let text = if row < 2 { heading } else { &cells[row - 2] };
            match (row, index) {
                (1, 0) => write!(f, "| {:-<width$} ", "")?,
                (1, _) => write!(f, "| {:->width$} ", ":")?,
                (_, 0) => write!(f, "| {text:<width$} ")?,
                (_, _) => write!(f, "| {text:>width$} ")?,
            }
        }
        writeln!(f, "|")?;
    }
    Ok(())
}

/// At least three digits, with commas between the thousands.
fn number(value: f64) -> String {
    if value < 100.0 {
        return format!("{value:.1}");
    }
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

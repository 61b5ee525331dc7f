//! The results as Markdown.

use std::fmt;

use crate::contenders::FLOOR;
use crate::results::{Entry, Results};
use crate::sample::Figure;
use crate::stats::Median;
use crate::system;
use crate::testbed::{CONGESTION_FILE, Cores};
use crate::workloads::Mode;

pub fn preamble() -> String {
    let cpu = system::proc_field("/proc/cpuinfo", "model name");
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let congestion = std::fs::read_to_string(CONGESTION_FILE);
    format!(
        "{}, Linux {}, TCP with {}. Figures are medians over the rounds. A ratio is of the figure to its left: \
         the median of the ratios within each round, with its 95% confidence interval if there \
         were six rounds or more.\n",
        cpu.as_deref().unwrap_or(std::env::consts::ARCH),
        kernel.trim(),
        congestion.unwrap_or_default().trim(),
    )
}

/// A heading, how the race was run, a table with the best first, and any failures.
impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {} (`{}`)\n", self.workload.title, self.workload.name)?;
        let (rounds, slice) = (self.schedule.rounds, self.schedule.slice);
        match (self.workload.mode, self.cores) {
            (Mode::Idle(_), _) => writeln!(f, "{rounds} rounds, each with a new process.\n")?,
            (Mode::Returning(_), _) => writeln!(f, "{rounds} rounds, each over every file.\n")?,
            (Mode::InProcess(_), _) => writeln!(f, "{rounds} rounds of {slice:?}.\n")?,
            (_, Cores::Shared) => writeln!(f, "{rounds} rounds of {slice:?}, on a shared core.\n")?,
            (_, Cores::Separate) => writeln!(f, "{rounds} rounds of {slice:?}, on two cores.\n")?,
        }
        if let Some(baseline) = self.baseline() {
            write_table(f, &columns(self, baseline))?;
        }
        for entry in &self.entries {
            if let Err(error) = &entry.samples {
                writeln!(f, "\n**{} failed:** {error}", entry.name)?;
            }
        }
        Ok(())
    }
}

/// Headings with their cells. A column that applies to nobody is left out.
fn columns(results: &Results, baseline: &Entry) -> Vec<(String, Vec<String>)> {
    let (ranked, (heading, decisive)) = (results.ranked(), results.decisive());
    let mut columns = Vec::new();
    let mut add = |heading: &str, cell: &dyn Fn(&Entry) -> Option<String>| {
        if let Some(cells) = ranked.iter().map(|entry| cell(entry)).collect() {
            columns.push((heading.to_owned(), cells));
        }
    };
    // Adds a figure's medians, and then its ratios to each of `bases`.
    let mut add_figure = |heading: &str, figure: Figure, bases: &[&Entry]| {
        add(heading, &|entry| entry.median(figure).map(number));
        for base in bases {
            add(&format!("× {}", base.name), &|entry| {
                let ratio = entry.ratio_to(base, figure)?;
                Some(if entry.name == base.name { "1".to_owned() } else { with_interval(ratio) })
            });
        }
    };
    let floor = results.entry(FLOOR.name).filter(|floor| floor.name != baseline.name);
    add_figure(heading, decisive, &Vec::from_iter([baseline].into_iter().chain(floor)));
    if let Mode::Paced(_) = results.workload.mode {
        add_figure("p50 µs", |sample| Some(sample.p50? / 1e3), &[baseline]);
        add_figure("p99.9 µs", |sample| Some(sample.p999? / 1e3), &[]);
        add_figure("CPU ns/request", |sample| sample.cpu, &[]);
    }
    add_figure("New connections, ms", |sample| Some(sample.new_wait? / 1e6), &[baseline]);
    // On a shared core the rate says as much about the load as about the contender.
    if results.cores == Cores::Separate {
        add_figure("Requests/s", |sample| sample.requests_per_second, &[]);
        add_figure("Load's CPU ns/request", |sample| sample.load_cpu, &[]);
    }
    let longer_wait: Figure = |sample| Some(sample.open_wait?.max(sample.new_wait?) / 1e6);
    add("Worst of all, ms", &|entry| entry.greatest(longer_wait).map(number));
    add("Mean CPU ns/request", &|entry| entry.mean_cpu().map(number));
    add("Response bytes", &|entry| entry.median(|sample| sample.response_bytes).map(number));
    let names = ranked.iter().map(|entry| entry.name.to_owned());
    columns.insert(0, ("Contender".to_owned(), names.collect()));
    columns
}

fn with_interval(Median { value, interval }: Median) -> String {
    match interval {
        Some((low, high)) => format!("{value:.3} ({low:.3}-{high:.3})"),
        None => format!("{value:.3}"),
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

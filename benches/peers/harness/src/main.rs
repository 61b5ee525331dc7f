//! Builds the contenders, races them over loopback and prints the results as Markdown.
//!
//! [`workloads`] and [`contenders`] are the two tables that say what is raced.

mod chart;
mod contenders;
mod exchange;
mod load;
mod measure;
mod options;
mod process;
mod programs;
mod report;
mod stage;
mod system;
mod workloads;

use std::process::ExitCode;
use std::time::Instant;

use crate::measure::Heat;
use crate::options::Options;
use crate::report::{Entry, Standings};
use crate::stage::Stage;
use crate::workloads::{Mode, Workload};

/// A failure is only ever shown, so its text is all it needs.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("race: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let Some(options) = Options::parse(std::env::args().skip(1))? else {
        print!("{}", options::help());
        return Ok(());
    };
    let workloads = options.workloads()?;
    let field = workloads.iter().flat_map(|workload| options.contenders(workload));
    let mut needed: Vec<_> = field.map(|contender| contender.program).collect();
    needed.extend(workloads.iter().filter_map(|w| w.mode.helper()).map(|helper| helper.program));
    programs::build(&needed)?;
    if options.build_only {
        return Ok(());
    }

    let stage = Stage::prepare()?;
    let start = Instant::now();
    println!("{}", report::preamble(&options));
    let mut results = Vec::new();
    for workload in workloads {
        let standings = race(workload, &stage, &options)?;
        println!("{standings}");
        results.push(standings);
    }
    eprintln!("The races took {} s.", start.elapsed().as_secs());

    if let Some(svg) = chart::draw(&results) {
        let path = &options.chart;
        std::fs::write(path, svg).map_err(|error| format!("{}: {error}", path.display()))?;
        eprintln!("The chart is in {}.", path.display());
    }
    match results.iter().flat_map(|s| &s.entries).filter(|e| e.samples.is_err()).count() {
        0 => Ok(()),
        failed => Err(format!("{failed} of the entries failed; the tables say why").into()),
    }
}

/// Runs the contenders in turn, each round starting one further on, so that drift in the
/// machine's speed falls on all of them alike.
fn race(workload: &'static Workload, stage: &Stage, options: &Options) -> Result<Standings> {
    let heat = Heat::prepare(workload, stage, options.duration)?;
    let mut entries: Vec<_> = options.contenders(workload).map(Entry::new).collect();
    // Memory comes out the same every time.
    let rounds = if matches!(workload.mode, Mode::Idle(_)) { 1 } else { options.rounds };
    let count = entries.len();
    for round in 0..rounds {
        for turn in 0..count {
            let entry = &mut entries[(round + turn) % count];
            let Ok(samples) = &mut entry.samples else { continue };
            match heat.run(entry.contender) {
                Ok(sample) => samples.push(sample),
                Err(error) => entry.samples = Err(error.to_string()),
            }
        }
    }
    Ok(Standings { workload, entries })
}

//! Builds the contenders, races them over loopback and prints the results as Markdown.
//!
//! [`workloads`] and [`contenders`] are the two tables that say what is raced, and [`race`] runs
//! one workload.

mod blocked;
mod chart;
mod contenders;
mod exchange;
mod idle;
mod load;
mod options;
mod placeholders;
mod process;
mod programs;
mod race;
mod report;
mod results;
mod sample;
mod self_driven;
mod server;
mod stats;
mod system;
mod testbed;
mod tls;
mod workloads;

use std::process::ExitCode;
use std::time::Instant;

use crate::options::Options;
use crate::testbed::Testbed;

/// A failure is only ever shown, so its text is all it needs.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &args[..] {
        [flag, args @ ..] if flag == load::process::FLAG => {
            load::process::main(args).map_err(|error| println!("{error}"))
        }
        _ => run(args).map_err(|error| eprintln!("race: {error}")),
    };
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(args: Vec<String>) -> Result<()> {
    let Some(options) = Options::parse(args.into_iter())? else {
        print!("{}", options::help());
        return Ok(());
    };
    let workloads = options.workloads()?;
    let field = workloads.iter().flat_map(|workload| options.contenders(workload));
    let mut needed: Vec<_> = field.map(|contender| contender.program).collect();
    needed.extend(workloads.iter().filter_map(|w| w.helper()).map(|helper| helper.program));
    programs::build(&needed)?;
    if options.build_only {
        return Ok(());
    }

    let testbed = Testbed::prepare(options.congestion.as_deref())?;
    let start = Instant::now();
    println!("{}", report::preamble());
    let mut races = Vec::new();
    for workload in workloads {
        let results = race::run(workload, &testbed, &options)?;
        println!("{results}");
        races.push(results);
    }
    eprintln!("The races took {} s.", start.elapsed().as_secs());

    if let Some(svg) = chart::draw(&races) {
        let path = &options.chart;
        std::fs::write(path, svg).map_err(|error| format!("{}: {error}", path.display()))?;
        eprintln!("The chart is in {}.", path.display());
    }
    match races.iter().flat_map(|race| &race.entries).filter(|e| e.samples.is_err()).count() {
        0 => Ok(()),
        failed => Err(format!("{failed} of the entries failed; the tables say why").into()),
    }
}

//! The command line.

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::contenders::Contender;
use crate::programs;
use crate::workloads::{WORKLOADS, Workload};

const USAGE: &str = "\
Races zerohttp against its peers over loopback and prints Markdown tables.

  --workloads A,B   only workloads whose names start with A or B
  --contenders A,B  only contenders whose names start with A or B
  --without A,B     no contender whose name starts with A or B
  --rounds N        runs of each contender on each workload (default 5)
  --seconds S       measured length of a run, after a warm-up of S/5 (default 0.4)
  --chart FILE      where to draw the chart (default target/race.svg)
  --build-only      build the contenders and stop

Workloads and their contenders:
";

pub fn help() -> String {
    WORKLOADS.iter().fold(USAGE.to_owned(), |mut help, workload| {
        let names: Vec<_> = workload.field.iter().map(|contender| contender.name).collect();
        _ = writeln!(help, "  {:<28}{}", workload.name, names.join(", "));
        help
    })
}

pub struct Options {
    workloads: Vec<String>,
    contenders: Vec<String>,
    without: Vec<String>,
    pub rounds: usize,
    pub duration: Duration,
    pub chart: PathBuf,
    pub build_only: bool,
}

impl Options {
    /// Gives `None` when help is asked for.
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let mut options = Self {
            workloads: Vec::new(),
            contenders: Vec::new(),
            without: Vec::new(),
            rounds: 5,
            duration: Duration::from_millis(400),
            chart: programs::target_dir().join("race.svg"),
            build_only: false,
        };
        let workloads: Vec<_> = WORKLOADS.iter().map(|workload| workload.name).collect();
        let contenders: Vec<_> = WORKLOADS.iter().flat_map(|w| w.field).map(|c| c.name).collect();
        while let Some(flag) = args.next() {
            let mut value = || args.next().ok_or_else(|| format!("{flag} needs a value"));
            match flag.as_str() {
                "--workloads" => options.workloads = prefixes(&value()?, &workloads)?,
                "--contenders" => options.contenders = prefixes(&value()?, &contenders)?,
                "--without" => options.without = prefixes(&value()?, &contenders)?,
                "--rounds" => {
                    let rounds = value()?.parse::<NonZeroUsize>();
                    options.rounds = rounds.or(Err("--rounds needs a whole number above 0"))?.get();
                }
                "--seconds" => {
                    let seconds = value()?.parse().ok().filter(|s| (0.01..=3600.0).contains(s));
                    let seconds = seconds.ok_or("--seconds needs a number from 0.01 to 3600")?;
                    options.duration = Duration::from_secs_f64(seconds);
                }
                "--chart" => options.chart = value()?.into(),
                "--build-only" => options.build_only = true,
                "--help" | "-h" => return Ok(None),
                _ => return Err(format!("unknown flag {flag}; try --help").into()),
            }
        }
        Ok(Some(options))
    }

    /// The chosen workloads that have a chosen contender.
    pub fn workloads(&self) -> Result<Vec<&'static Workload>> {
        let chosen: Vec<_> = WORKLOADS
            .iter()
            .filter(|workload| self.workloads.is_empty() || covers(&self.workloads, workload.name))
            .filter(|workload| self.contenders(workload).next().is_some())
            .collect();
        if chosen.is_empty() {
            return Err("none of those contenders runs those workloads; try --help".into());
        }
        Ok(chosen)
    }

    pub fn contenders(&self, workload: &Workload) -> impl Iterator<Item = &'static Contender> {
        (workload.field.iter())
            .filter(|entrant| self.contenders.is_empty() || covers(&self.contenders, entrant.name))
            .filter(|entrant| !covers(&self.without, entrant.name))
    }
}

fn prefixes(list: &str, names: &[&str]) -> Result<Vec<String>> {
    match list.split(',').find(|prefix| !names.iter().any(|name| name.starts_with(prefix))) {
        Some(unknown) => Err(format!("no name starts with {unknown:?}; try --help").into()),
        None => Ok(list.split(',').map(str::to_owned).collect()),
    }
}

fn covers(prefixes: &[String], name: &str) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

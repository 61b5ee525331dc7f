//! The command line.

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::contenders::Contender;
use crate::programs;
use crate::testbed::Cores;
use crate::workloads::{Mode, Schedule, WORKLOADS, Workload};

const USAGE: &str = "\
Races zerohttp against its peers over loopback and prints Markdown tables.

  --workloads A,B          only workloads whose names start with A or B
  --contenders A,B         only contenders whose names start with A or B
  --without A,B            no contender whose name starts with A or B
  --command NAME=COMMAND   one more contender; {program} and {args} stand for zerohttp's
  --cores shared|separate  whether the load runs on the contender's core (default shared)
  --congestion NAME|host   TCP's congestion control (default reno), or the machine's network as it is
  --rounds N               measured rounds (default 60; 15 with long slices; 6 for memory)
  --seconds S              length of a slice (default 0.03; 0.2 for latency and 10,000 clients; 0.3 for a block)
  --chart FILE             where to draw the chart (default target/race.svg)
  --build-only             build the contenders and stop

Workloads and their contenders:
";

pub fn help() -> String {
    WORKLOADS.iter().fold(USAGE.to_owned(), |mut help, workload| {
        let names: Vec<_> = workload.field.iter().map(|contender| contender.name).collect();
        _ = writeln!(help, "  {:<32}{}", workload.name, names.join(", "));
        help
    })
}

pub struct Options {
    workloads: Vec<String>,
    contenders: Vec<String>,
    without: Vec<String>,
    /// The names and commands of the contenders that are not in the table.
    commands: Vec<(&'static str, &'static str)>,
    cores: Cores,
    rounds: Option<usize>,
    slice: Option<Duration>,
    /// `None` leaves the network as it is.
    pub congestion: Option<String>,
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
            commands: Vec::new(),
            cores: Cores::Shared,
            rounds: None,
            slice: None,
            // BBR paces even on loopback, and its timers can cost more than all else in a large body.
            congestion: Some("reno".to_owned()),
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
                "--command" => {
                    let (name, command) = name_and_command(value()?.leak())?;
                    if contenders.contains(&name) || options.commands.iter().any(|c| c.0 == name) {
                        return Err(format!("there is already a contender called {name}").into());
                    }
                    options.commands.push((name, command));
                }
                "--cores" => {
                    let cores = Cores::from_name(&value()?);
                    options.cores = cores.ok_or("--cores needs `shared` or `separate`")?;
                }
                "--congestion" => options.congestion = Some(value()?).filter(|name| name != "host"),
                "--rounds" => {
                    let rounds = value()?.parse::<NonZeroUsize>();
                    let rounds = rounds.or(Err("--rounds needs a whole number above 0"))?;
                    options.rounds = Some(rounds.get());
                }
                "--seconds" => {
                    let seconds = value()?.parse().ok().filter(|s| (0.001..=5.0).contains(s));
                    let seconds = seconds.ok_or("--seconds needs a number from 0.001 to 5")?;
                    options.slice = Some(Duration::from_secs_f64(seconds));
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
            .filter(|workload| self.listed_contenders(workload).next().is_some())
            .collect();
        if chosen.is_empty() {
            return Err("none of those contenders runs those workloads; try --help".into());
        }
        Ok(chosen)
    }

    /// The chosen contenders of the table, and then those given as commands.
    pub fn contenders(&self, workload: &Workload) -> Vec<Contender> {
        let given = (self.commands.iter())
            .map(|(name, command)| Contender::from_command(name, command, workload.field));
        self.listed_contenders(workload).copied().chain(given).collect()
    }

    pub fn schedule(&self, Workload { schedule, mode, .. }: &Workload) -> Schedule {
        Schedule {
            rounds: self.rounds.unwrap_or(schedule.rounds),
            slice: self
                .slice
                .filter(|_| !matches!(mode, Mode::Returning(_)))
                .unwrap_or(schedule.slice),
            ..*schedule
        }
    }

    pub fn cores(&self, workload: &Workload) -> Cores {
        match workload.mode {
            // A paced load has to send on time, and the other two do not time a load at all.
            Mode::Paced(_) | Mode::Idle(_) | Mode::InProcess(_) => Cores::Separate,
            // A wait would include the time that the load has the core.
            Mode::Blocked(_) => Cores::Separate,
            _ => self.cores,
        }
    }

    fn listed_contenders(&self, workload: &Workload) -> impl Iterator<Item = &'static Contender> {
        (workload.field.iter())
            .filter(|entrant| self.contenders.is_empty() || covers(&self.contenders, entrant.name))
            .filter(|entrant| !covers(&self.without, entrant.name))
    }
}

fn name_and_command(text: &str) -> Result<(&str, &str)> {
    match text.split_once('=') {
        Some((name, command)) if !name.is_empty() && !command.trim().is_empty() => {
            Ok((name, command))
        }
        _ => Err("--command needs NAME=COMMAND".into()),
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

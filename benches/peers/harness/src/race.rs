//! One workload's race: the contenders start, and then take turns, round after round.

use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::contenders::{Contender, HYPER};
use crate::load::{LoadProcess, Pool};
use crate::options::Options;
use crate::placeholders::Placeholders;
use crate::results::{Entry, Results};
use crate::sample::Sample;
use crate::self_driven::SelfDriven;
use crate::server::Server;
use crate::testbed::{Cores, Testbed};
use crate::workloads::{ABSENCE, Mode, Schedule, Workload};
use crate::{Result, blocked, idle};

pub fn run(workload: &'static Workload, testbed: &Testbed, options: &Options) -> Result<Results> {
    let (schedule, cores) = (options.schedule(workload), options.cores(workload));
    let race = Race::prepare(workload, testbed, schedule, cores)?;
    let contenders = options.contenders(workload);
    let mut running: Vec<_> = contenders.iter().map(|contender| race.start(contender)).collect();
    let mut samples = vec![Vec::new(); contenders.len()];
    for round in 0..schedule.warm_up_rounds + schedule.rounds {
        if let Mode::Returning(_) = workload.mode {
            thread::sleep(ABSENCE);
        }
        for index in order(round, contenders.len()) {
            let Ok(contender) = &mut running[index] else { continue };
            match race.take_turn(contender) {
                Ok(_) if round < schedule.warm_up_rounds => {}
                Ok(sample) => samples[index].push(sample),
                Err(error) => running[index] = Err(error),
            }
        }
    }
    let outcomes = running.into_iter().zip(samples).map(|(running, samples)| match running {
        Ok(_) => Ok(samples),
        Err(error) => Err(error.to_string()),
    });
    let entries = contenders.iter().zip(outcomes);
    let entries = entries.map(|(contender, samples)| Entry { name: contender.name, samples });
    Ok(Results { workload, schedule, cores, entries: entries.collect() })
}

/// Each round starts one contender further on, so that none always has the same place in it.
///
/// Two contenders just alternate. Rotating them would give one a second turn in a row, with warm
/// caches, and so tilt every round one way or the other.
fn order(round: usize, contenders: usize) -> impl Iterator<Item = usize> {
    let first = if contenders > 2 { round } else { 0 };
    (first..first + contenders).map(move |index| index % contenders)
}

/// What the contenders of one workload share.
struct Race<'a> {
    workload: &'a Workload,
    testbed: &'a Testbed,
    slice: Duration,
    cores: Cores,
    placeholders: Placeholders,
    /// Requests per second, in the paced mode.
    rate: Option<f64>,
    _upstream: Option<Server>,
}

/// A contender that is ready for its turn.
enum Running {
    /// The server is dropped first, or it would log the connections that break.
    Loaded(Server, LoadProcess),
    SelfDriven(SelfDriven),
    /// Starts anew in each round, to hold so many connections.
    Idle(Contender, usize),
    /// Gets so many new clients in each round.
    Blocked(Server, usize),
}

impl<'a> Race<'a> {
    fn prepare(
        workload: &'a Workload,
        testbed: &'a Testbed,
        Schedule { slice, .. }: Schedule,
        cores: Cores,
    ) -> Result<Self> {
        let mut placeholders = Placeholders::prepare(workload, testbed)?;
        let mut _upstream = None;
        if let Some(upstream) = workload.upstream() {
            let placement = testbed.load_placement(cores);
            let upstream = Server::start(upstream, &placeholders, placement, testbed)?;
            placeholders.set_upstream(upstream.addr);
            _upstream = Some(upstream);
        }
        let mut race =
            Self { workload, testbed, slice, cores, placeholders, rate: None, _upstream };
        if let Mode::Paced(_) = workload.mode {
            race.rate = Some(race.greatest_rate(&HYPER)? / 2.0);
        }
        Ok(race)
    }

    fn greatest_rate(&self, contender: &Contender) -> Result<f64> {
        let mut running = self.start(contender)?;
        (0..5).try_fold(0.0, |greatest: f64, _| {
            Ok(greatest.max(self.take_turn(&mut running)?.requests_per_second.unwrap_or_default()))
        })
    }

    fn start(&self, contender: &Contender) -> Result<Running> {
        let Self { workload, testbed, cores, rate, .. } = *self;
        match workload.mode {
            Mode::Idle(connections) => Ok(Running::Idle(*contender, connections)),
            Mode::Blocked(clients) => {
                Ok(Running::Blocked(self.start_server(contender, clients)?, clients))
            }
            Mode::Client(args) | Mode::InProcess(args) => {
                let mut command = Command::new(contender.program.path()?);
                command.args(self.placeholders.args(contender.args));
                command.args(self.placeholders.args(args));
                let placement = testbed.contender_placement(cores);
                Ok(Running::SelfDriven(SelfDriven::start(command, placement, testbed)?))
            }
            mode => {
                let server = self.start_server(contender, mode.connections())?;
                let load = LoadProcess::start(workload, server.addr, cores, rate, testbed)?;
                Ok(Running::Loaded(server, load))
            }
        }
    }

    fn start_server(&self, contender: &Contender, connections: usize) -> Result<Server> {
        self.testbed.check_descriptor_limit(connections)?;
        let placement = self.testbed.contender_placement(self.cores);
        Server::start(contender, &self.placeholders, placement, self.testbed)
    }

    fn take_turn(&self, running: &mut Running) -> Result<Sample> {
        match running {
            Running::Loaded(server, load) => {
                let before = server.cpu_time()?;
                let sample = load.run_slice(self.slice)?;
                let cpu = server.cpu_time()? - before;
                Ok(Sample { cpu: Some(cpu.as_nanos() as f64 / sample.requests), ..sample })
            }
            Running::SelfDriven(contender) => contender.run_slice(self.slice),
            Running::Idle(contender, connections) => {
                let total = idle::WARM_UP_CONNECTIONS + *connections;
                let server = self.start_server(contender, total)?;
                let mut pool = self.new_pool(&server)?;
                idle::measure(server, &mut pool, *connections)
            }
            Running::Blocked(server, clients) => {
                blocked::measure(server, || self.new_pool(server), *clients, self.slice)
            }
        }
    }

    fn new_pool(&self, server: &Server) -> Result<Pool> {
        Pool::new(self.workload, server.addr, &self.testbed.path("cert.pem"))
    }
}

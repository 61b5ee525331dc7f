//! One run of one contender: start it, warm it, load it, and take its figures.

use std::time::Duration;
use std::{fs, thread};

use crate::Result;
use crate::contenders::{Contender, HYPER, UPSTREAM};
use crate::exchange::Exchange;
use crate::load::{Load, Tally, Waiting};
use crate::process::{self, Server, Words};
use crate::stage::Stage;
use crate::workloads::{Mode, Workload};

/// The figures of one run. Times are in nanoseconds, and a figure that does not apply is `None`.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub requests_per_second: Option<f64>,
    pub cpu: Option<f64>,
    pub load_cpu: Option<f64>,
    pub response_bytes: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub idle_bytes: Option<f64>,
}

/// A workload, ready to be run against one contender after another.
pub struct Heat<'a> {
    workload: &'a Workload,
    stage: &'a Stage,
    words: Words,
    warm_up: Duration,
    measured: Duration,
    /// Requests per second, in the paced mode.
    rate: f64,
    _upstream: Option<Server>,
}

impl<'a> Heat<'a> {
    pub fn prepare(workload: &'a Workload, stage: &'a Stage, measured: Duration) -> Result<Self> {
        let Workload { exchange, mode, .. } = *workload;
        let document = stage.path("root").join(exchange.file_name());
        fs::write(&document, exchange.body())?;
        fs::write(stage.path("reply"), exchange.canned_reply())?;
        let path = |name| stage.path(name).display().to_string();
        let mut words = Words(vec![
            ("{depth}", mode.depth().to_string()),
            ("{request-len}", exchange.request().len().to_string()),
            ("{reply}", path("reply")),
            ("{root}", path("root")),
            ("{document}", document.display().to_string()),
            ("{cert}", path("cert.pem")),
            ("{key}", path("key.pem")),
        ]);
        let mut _upstream = None;
        if let Mode::Proxied(_) | Mode::Client(_) = mode {
            let upstream = Server::start(&UPSTREAM, &words, stage.load_core, stage)?;
            words.0.push(("{upstream}", upstream.addr.to_string()));
            _upstream = Some(upstream);
        }
        let warm_up = measured / 5;
        let mut heat = Self { workload, stage, words, warm_up, measured, rate: 0.0, _upstream };
        if let Mode::Paced(connections) = mode {
            heat.rate = heat.greatest_rate(&HYPER, connections)? / 2.0;
        }
        Ok(heat)
    }

    pub fn run(&self, contender: &Contender) -> Result<Sample> {
        match self.workload.mode {
            Mode::KeepAlive(count) | Mode::Pipelined(count) | Mode::Proxied(count) => {
                self.loaded(contender, count, Load::repeat)
            }
            Mode::Reconnect(count) => self.loaded(contender, count, Load::reconnect),
            Mode::Paced(count) => {
                self.loaded(contender, count, |load, span| load.pace(self.rate, span))
            }
            Mode::Idle(count) => self.idle(contender, count),
            Mode::Client(args) | Mode::InProcess(args) => self.self_timed(contender, args),
        }
    }

    fn greatest_rate(&self, contender: &Contender, connections: usize) -> Result<f64> {
        (0..3).try_fold(0.0, |greatest: f64, _| {
            let sample = self.loaded(contender, connections, Load::repeat)?;
            Ok(greatest.max(sample.requests_per_second.unwrap_or_default()))
        })
    }

    fn loaded(
        &self,
        contender: &Contender,
        connections: usize,
        drive: impl Fn(&mut Load, Duration) -> Result<Tally>,
    ) -> Result<Sample> {
        let (server, mut load) = self.start(contender, connections)?;
        load.open(connections)?;
        drive(&mut load, self.warm_up)?;
        let before = server.cpu_time()?;
        let mut tally = drive(&mut load, self.measured)?;
        let cpu = server.cpu_time()? - before;
        // The server goes first, or it would log the connections that are about to break.
        drop(server);

        let each = |total: f64| Some(total / tally.responses as f64);
        tally.latencies.sort_unstable();
        let percentile = |share: f64| {
            let rank = (tally.latencies.len() as f64 * share) as usize;
            tally.latencies.get(rank).map(|latency| latency.as_nanos() as f64)
        };
        Ok(Sample {
            requests_per_second: Some(tally.responses as f64 / tally.elapsed.as_secs_f64()),
            cpu: each(cpu.as_nanos() as f64),
            load_cpu: each(tally.cpu.as_nanos() as f64),
            response_bytes: each(tally.bytes as f64),
            p50: percentile(0.5),
            p99: percentile(0.99),
            p999: percentile(0.999),
            idle_bytes: None,
        })
    }

    fn idle(&self, contender: &Contender, connections: usize) -> Result<Sample> {
        const FIRST: usize = 64;
        let (server, mut load) = self.start(contender, FIRST + connections)?;
        let settled = || {
            thread::sleep(Duration::from_millis(100));
            server.resident_bytes()
        };
        // The first connections page the code in. They stay open, so that no later one moves
        // into memory which they have freed.
        load.open(FIRST)?;
        load.repeat(self.warm_up)?;
        let before = settled()?;
        load.open(connections)?;
        let grown = settled()?.saturating_sub(before);
        // A server that had closed them would look very lean.
        load.repeat(Duration::ZERO)?;
        drop(server);
        Ok(Sample { idle_bytes: Some(grown as f64 / connections as f64), ..Sample::default() })
    }

    fn start(&self, contender: &Contender, connections: usize) -> Result<(Server, Load)> {
        let Self { stage, workload: &Workload { exchange, mode, .. }, .. } = *self;
        let needed = connections + 64;
        if needed > stage.descriptor_limit {
            return Err(format!("needs {needed} descriptors; raise `ulimit -Hn`").into());
        }
        let server = Server::start(contender, &self.words, stage.contender_core, stage)?;
        let tls = (exchange == Exchange::Tls).then(|| stage.tls.clone());
        let waiting = if let Mode::Proxied(_) = mode { Waiting::Sleep } else { Waiting::Spin };
        let load = Load::new(server.addr, tls, exchange, mode.depth(), waiting)?;
        Ok((server, load))
    }

    fn self_timed(&self, contender: &Contender, args: &str) -> Result<Sample> {
        let (core, spans) = (self.stage.contender_core, [self.warm_up, self.measured]);
        let line = process::self_timed(contender, args, &self.words, core, spans)?;
        let figures: Vec<f64> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
        match figures[..] {
            [requests, wall, cpu] if requests > 0.0 => Ok(Sample {
                requests_per_second: Some(1e9 / wall),
                cpu: Some(cpu),
                ..Sample::default()
            }),
            _ => Err(format!("finished no request, or printed no figures: {line:?}").into()),
        }
    }
}

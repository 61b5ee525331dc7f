//! The process that loads one server, and the lines that it exchanges with the race.
//!
//! Each server's load is a process because the limit on descriptors is per process, and all
//! servers keep their connections for the whole race. It is this program again, run with [`FLAG`].
//!
//! It prints `ok` once its connections are open. Then it reads the length of a slice in
//! nanoseconds, runs the slice, and prints `ok` with the figures. Any other line is an error.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use libc::SIGKILL;

use super::polling::{Poller, Waiting};
use super::{Ask, Pool, waves};
use crate::process::Process;
use crate::sample::Sample;
use crate::testbed::{Cores, Testbed};
use crate::workloads::{Mode, WORKLOADS, Workload};
use crate::{Result, system};

/// The first argument of a load process.
pub const FLAG: &str = "--load-process";

/// How late a line may be. The load gives up on a silent server sooner, and says so.
const LINE_TIMEOUT: Duration = Duration::from_secs(60);

/// The race's end of a load process.
pub struct LoadProcess(Process);

impl LoadProcess {
    /// With a `rate`, in requests per second, the load is paced.
    pub fn start(
        workload: &Workload,
        server: SocketAddr,
        cores: Cores,
        rate: Option<f64>,
        testbed: &Testbed,
    ) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.args([FLAG, workload.name, &server.to_string(), cores.name()]);
        command.arg(testbed.path("cert.pem")).args(rate.map(|rate| rate.to_string()));
        command.stdin(Stdio::piped());
        let mut load = Self(Process::spawn(command, testbed.load_placement(cores), SIGKILL)?);
        load.read_figures(LINE_TIMEOUT)?;
        Ok(load)
    }

    /// Gives every figure but the server's CPU time.
    pub fn run_slice(&mut self, span: Duration) -> Result<Sample> {
        let stdin = self.0.stdin().ok_or("the load has no input")?;
        stdin.write_all(format!("{}\n", span.as_nanos()).as_bytes())?;
        let figures = self.read_figures(span + LINE_TIMEOUT)?;
        let [requests, bytes, elapsed, cpu, ref percentiles @ ..] = figures[..] else {
            return Err("the load printed too few figures".into());
        };
        Ok(Sample {
            requests,
            requests_per_second: Some(requests / elapsed * 1e9),
            load_cpu: Some(cpu / requests),
            response_bytes: Some(bytes / requests),
            p50: percentiles.first().copied(),
            p99: percentiles.get(1).copied(),
            p999: percentiles.get(2).copied(),
            ..Sample::default()
        })
    }

    fn read_figures(&mut self, timeout: Duration) -> Result<Vec<f64>> {
        let line = self.0.read_line(timeout)?;
        let Some(figures) = line.strip_prefix("ok") else { return Err(line.into()) };
        figures.split_whitespace().map(|figure| Ok(figure.parse()?)).collect()
    }
}

/// The load's end. It takes the arguments after [`FLAG`], and returns when its input ends.
pub fn main(args: &[String]) -> Result<()> {
    let [workload, server, cores, cert_file, rate @ ..] = args else {
        return Err(format!("{FLAG} is only for the race's own use").into());
    };
    let workload =
        WORKLOADS.iter().find(|known| known.name == workload).ok_or("no such workload")?;
    let rate = rate.first().map(|rate| rate.parse()).transpose()?;
    let mut pool = Pool::new(workload, server.parse()?, Path::new(cert_file))?;
    waves::open(&mut pool, workload.mode.connections())?;
    pool.take_received();
    let mut poller = match (Cores::from_name(cores).ok_or("no such cores")?, workload.mode) {
        (Cores::Shared, _) => None,
        (Cores::Separate, Mode::Proxied(_)) => Some(Poller::new(&mut pool, Waiting::Sleep)?),
        (Cores::Separate, _) => Some(Poller::new(&mut pool, Waiting::Spin)?),
    };
    let ask: Ask = match workload.mode {
        Mode::Reconnect(_) => Pool::reconnect_and_send,
        _ => Pool::send,
    };
    // A slice of no length asks once on each connection.
    let repeats = match workload.mode {
        Mode::Returning(connections) => workload.exchange.file_count() / connections,
        _ => 1,
    };
    println!("ok");
    for line in io::stdin().lines() {
        let span = Duration::from_nanos(line?.parse()?);
        println!("ok {}", run_slice(&mut pool, poller.as_mut(), span, repeats, ask, rate)?);
    }
    Ok(())
}

/// Returns the figures in the order that [`LoadProcess::run_slice`] reads them.
fn run_slice(
    pool: &mut Pool,
    mut poller: Option<&mut Poller>,
    span: Duration,
    repeats: usize,
    ask: Ask,
    rate: Option<f64>,
) -> Result<String> {
    let (cpu_before, start) = (system::cpu_time(process::id())?, Instant::now());
    let mut latencies = Vec::new();
    let mut spun = Duration::ZERO;
    for _ in 0..repeats {
        match (&mut poller, rate) {
            (None, _) => waves::repeat(pool, span, ask)?,
            (Some(poller), None) => poller.repeat(pool, span, ask)?,
            (Some(poller), Some(rate)) => latencies = poller.pace(pool, span, rate)?,
        }
        spun += poller.as_ref().map_or(Duration::ZERO, |poller| poller.spun());
    }
    let elapsed = start.elapsed();
    let spun = spun.div_duration_f64(elapsed);
    let cpu = (system::cpu_time(process::id())? - cpu_before).mul_f64(1.0 - spun);

    latencies.sort_unstable();
    let percentile = |share: f64| latencies.get((latencies.len() as f64 * share) as usize);
    let percentiles = [0.5, 0.99, 0.999].into_iter().filter_map(percentile);
    let times = [&elapsed, &cpu].into_iter().chain(percentiles);
    let times: Vec<_> = times.map(|time| time.as_nanos().to_string()).collect();
    let received = pool.take_received();
    Ok(format!("{} {} {}", received.responses, received.bytes, times.join(" ")))
}

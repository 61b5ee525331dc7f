//! The list of trials, and their verdict.

#[cfg(feature = "http2")]
mod blocked;
mod bursts;
mod descriptors;
mod exposed;
mod gateway;
mod healthy;
#[cfg(feature = "http2")]
mod http2;
mod memory;
mod mixed;
mod neighbours;
mod peer;
mod process;
mod stand_in;
mod stopping;

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const MINUTE: Duration = Duration::from_secs(60);

const TRIALS: &[&str] = &[
    "neighbours",
    "descriptors",
    "shutdown",
    "restart",
    "bodies",
    "connections",
    "memory",
    "memory-tls",
    #[cfg(feature = "http2")]
    "http2",
    #[cfg(feature = "http2")]
    "http2-shutdown",
    #[cfg(all(feature = "http2", feature = "websocket"))]
    "http2-stalls",
    #[cfg(feature = "http2")]
    "blocked",
    "gateway",
    "gateway-bodies",
    "gateway-log",
    "mixed",
];

pub fn run(args: &[String]) -> Result<ExitCode> {
    if let [flag, directory] = args
        && flag == exposed::FLAG
    {
        return exposed::serve(directory.as_ref()).map(|()| ExitCode::SUCCESS);
    }
    if let [flag, ledger, addr] = args
        && flag == gateway::upstream::FLAG
    {
        return gateway::upstream::serve(ledger, addr).map(|()| ExitCode::SUCCESS);
    }
    #[cfg(all(feature = "http2", feature = "websocket"))]
    if args.first().is_some_and(|flag| flag == http2::stalls::servers::FLAG) {
        return http2::stalls::servers::serve(args.get(1)).map(|()| ExitCode::SUCCESS);
    }
    let (mut names, mut length) = (Vec::new(), None);
    let way = args.iter().find_map(|arg| arg.strip_prefix("--way=")).unwrap_or_default();
    for arg in args.iter().filter(|arg| arg.strip_prefix("--way=") != Some(way)) {
        match (arg.as_str(), arg.strip_prefix("--seconds=")) {
            (_, Some(seconds)) => length = Some(Duration::from_secs(seconds.parse()?)),
            (stand_in::FLAG, _) => return stand_in::serve().map(|()| ExitCode::SUCCESS),
            ("all", _) => names.extend(TRIALS.iter().copied()),
            (name, _) if TRIALS.contains(&name) => names.push(name),
            (name, _) => return Err(format!("no trial is called {name:?}; try {TRIALS:?}").into()),
        }
    }
    if names.is_empty() {
        println!(
            "usage: soak [--seconds=LENGTH_OF_BLOCKED_AND_MIXED] [--way=WORD_OF_A_STALL] all|{}...",
            TRIALS.join("|")
        );
    }

    process::raise_descriptor_limit()?;
    let mut verdict = Verdict::default();
    for name in names {
        println!("{name}");
        // A runtime of its own, so that no client outlives its trial.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            match name {
                "neighbours" => neighbours::run(&mut verdict).await,
                "descriptors" => descriptors::run(&mut verdict).await,
                "shutdown" => stopping::shutdown(&mut verdict).await,
                "restart" => stopping::restart(&mut verdict).await,
                "bodies" => bursts::bodies(&mut verdict).await,
                "connections" => bursts::connections(&mut verdict).await,
                "memory" => memory::run(&mut verdict, false).await,
                "memory-tls" => memory::run(&mut verdict, true).await,
                #[cfg(feature = "http2")]
                "http2" => http2::limits(&mut verdict).await,
                #[cfg(feature = "http2")]
                "http2-shutdown" => http2::shutdown(&mut verdict).await,
                #[cfg(all(feature = "http2", feature = "websocket"))]
                "http2-stalls" => http2::stalls::run(&mut verdict, way).await,
                #[cfg(feature = "http2")]
                "blocked" => blocked::run(&mut verdict, length.unwrap_or(MINUTE)).await,
                "gateway" => gateway::churn(&mut verdict).await,
                "gateway-bodies" => gateway::bodies(&mut verdict).await,
                "gateway-log" => gateway::full_log(&mut verdict).await,
                _ => mixed::run(&mut verdict, length.unwrap_or(10 * MINUTE)).await,
            }
        });
        if let Err(error) = outcome {
            verdict.check(false, error);
        }
    }
    Ok(if verdict.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

#[derive(Default)]
struct Verdict {
    has_failed: bool,
}

impl Verdict {
    /// Prints what was measured, and whether that is good enough.
    fn check(&mut self, holds: bool, measured: impl Display) {
        self.has_failed |= !holds;
        println!("  {} {measured}", if holds { "ok    " } else { "FAILED" });
    }

    fn note(&self, measured: impl Display) {
        println!("         {measured}");
    }
}

async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

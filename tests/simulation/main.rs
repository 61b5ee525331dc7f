//! Clients and a server together, in memory and on a paused clock, under faults drawn from a seed.
//!
//! A run has three parts, on the same pools. In the storm anything may fail, but no answer may be
//! wrong or cut. In the calm after it everything has to work. Then the server shuts down in the
//! middle of things, and all that was lent has to come back.
//!
//! `ZEROHTTP_SEEDS=0..5000` runs more seeds, and `ZEROHTTP_SEEDS=17` one.

mod caller;
mod findings;
mod footprint;
mod handler;
#[cfg(feature = "http2")]
mod honest;
#[cfg(feature = "http2")]
mod http2;
#[path = "../support/memory.rs"]
mod memory;
mod network;
mod plan;
#[cfg(target_os = "linux")]
mod slow_readers;
#[path = "../support/mod.rs"]
mod support;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use memory::Gauge;

/// How often each kind of thing has happened.
type Census = BTreeMap<&'static str, u64>;

const DEFAULT_SEEDS: Range<u64> = 0..if cfg!(feature = "http2") { 120 } else { 60 };

fn seeds() -> Range<u64> {
    seeds_or(DEFAULT_SEEDS)
}

fn seeds_or(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("ZEROHTTP_SEEDS") else { return default };
    let number = |text: &str| text.parse::<u64>().expect("ZEROHTTP_SEEDS is N or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn no_fault_mixes_up_cuts_or_leaks_anything() {
    let mut total = Census::new();
    for seed in seeds() {
        let run = std::panic::catch_unwind(|| {
            let gauge = Gauge::new();
            let census = world::run(seed);
            let held = gauge.held() - weight_of(&census);
            (census, held)
        });
        let (census, held) = run.unwrap_or_else(|_| panic!("rerun with ZEROHTTP_SEEDS={seed}"));
        if held > 0 {
            // A thread keeps a few things once it has used them. Only a leak grows again.
            let gauge = Gauge::new();
            world::run(seed);
            assert!(gauge.held() <= 0, "seed {seed} leaks {} bytes", gauge.held());
        }
        census.into_iter().for_each(|(event, count)| *total.entry(event).or_default() += count);
    }
    println!("{total:#?}");
    if seeds().count() >= DEFAULT_SEEDS.count() {
        for event in ["whole", "cancelled", "failed", "timed out", "408", "413", "500", "cut"] {
            assert!(total.contains_key(event), "no run had anything {event}");
        }
        #[cfg(feature = "http2")]
        for limit in http2::LIMITS {
            assert!(total.contains_key(limit), "no run passed {limit}");
        }
    }
}

#[test]
fn a_seed_always_runs_the_same_way() {
    assert_eq!(world::run(1), world::run(1));
    assert_ne!(world::run(1), world::run(2));
}

fn weight_of(census: &Census) -> isize {
    let gauge = Gauge::new();
    let _copy = census.clone();
    gauge.held()
}

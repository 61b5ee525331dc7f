//! What the server and the client share: messages and the values in them.

mod args;
mod lazy;
mod percent;
mod twin;
mod uri;

pub use self::{
    args::Args,
    uri::{Uri, UriError},
};

/// Settings that make a property test repeat exactly.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

//! Overloads and soaks real servers on loopback, and fails if one of them falters. Linux only.
//!
//! ```text
//! cargo build --release --features http2 --examples
//! cargo bench --features http2 --bench soak -- all
//! ```

#[cfg(target_os = "linux")]
mod trials;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    trials::run(&args).unwrap_or_else(|error| {
        eprintln!("soak: {error}");
        std::process::ExitCode::FAILURE
    })
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the soak reads /proc, so it runs on Linux only");
}

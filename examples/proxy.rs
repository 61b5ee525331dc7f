//! A streaming reverse proxy: `proxy UPSTREAM [ADDR]`.
//!
//! Bodies of any size pass in both directions at once, and so do WebSockets. A path in the URL
//! `UPSTREAM` goes before every request's own. Requests that fail are logged to standard error.

use std::process::ExitCode;
use std::time::Duration;

use zerohttp::handlers::{AccessLog, LogFormat, ReverseProxy};
use zerohttp::{Result, Server};

fn run(upstream: &str, addr: &str) -> Result {
    // It guards no path, so an encoded slash has nothing to slip past.
    let proxy = ReverseProxy::new(upstream)?.pass_encoded_slashes(true);
    let log = AccessLog::new(std::io::stderr(), LogFormat::Combined)?;
    let log = log.flush_timeout(Duration::from_secs(1));
    let server = Server::new(proxy).max_body_size(u64::MAX).on_complete(move |done| {
        if done.error().is_some() {
            log.record(done);
        }
    });
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());
    let server = server.stop_on_signals().start(addr)?;
    println!("listening on http://{}", server.local_addr());
    Ok(server.wait()?)
}

fn main() -> ExitCode {
    let args = std::env::args_os().skip(1).map(|arg| arg.into_string());
    let result = match args.collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([upstream]) => run(upstream, "127.0.0.1:8080"),
        Ok([upstream, addr]) => run(upstream, addr),
        Err(arg) => Err(format!("{arg:?} is not UTF-8").into()),
        _ => Err("usage: proxy UPSTREAM [ADDR]".into()),
    };
    result.inspect_err(|error| eprintln!("proxy: {error}")).map_or(ExitCode::FAILURE, |()| 0.into())
}

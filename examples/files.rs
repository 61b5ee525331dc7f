//! Serves a directory, with `index.html`, ranges, validators and compression: `files ROOT [ADDR]`.

use std::process::ExitCode;

use zerohttp::{Server, coding::Level, handlers::Files};

fn serve(root: &std::ffi::OsStr, addr: &str) -> std::io::Result<()> {
    let files = Files::new(root)?
        .precompressed(true)
        .compress(Level::Default)
        // Browsers then ask each time, and get a 304 unless the file has changed.
        .cache_control("no-cache");
    let server = Server::new(files).stop_on_signals();
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());
    let server = server.start(addr)?;
    println!("listening on http://{}", server.local_addr());
    server.wait()
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let served = match &args[..] {
        [root] => serve(root, "127.0.0.1:8080"),
        [root, addr] => serve(root, &addr.to_string_lossy()),
        _ => {
            eprintln!("usage: files ROOT [ADDR]");
            return ExitCode::from(2);
        }
    };
    served
        .inspect_err(|error| eprintln!("files: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

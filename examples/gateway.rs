//! An edge gateway: `gateway SITES [ADDR]`. It reads the file `SITES` again on SIGHUP.
//!
//! Each line of that has a host, the PEM files of its certificate and its key, and its upstreams:
//!
//! ```text
//! example.com        www.pem  www.key  10.0.0.1:8080 10.0.0.2:8080  # a comment
//! *.api.example.com  api.pem  api.key  h2c://10.0.1.1:9000 h2c://10.0.1.2:9000
//! ```

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use zerohttp::handlers::{AccessLog, Hosts, LogFormat, RateLimit, Reloadable, ReverseProxy};
use zerohttp::server::{Tls, TlsBuilder};
use zerohttp::{Error, Handler, Next, RequestCtx, Result, Server, StatusCode};

fn load(path: &Path) -> Result<(Hosts, TlsBuilder)> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| format!("{name}: {error}"))?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let mut sites = (Hosts::new(), Tls::builder());
    for (number, line) in (1..).zip(bytes.split(|&byte| byte == b'\n')) {
        sites = add_site(sites, line).map_err(|error| format!("{name}:{number}: {error}"))?;
    }
    Ok(sites)
}

fn add_site((hosts, tls): (Hosts, TlsBuilder), line: &[u8]) -> Result<(Hosts, TlsBuilder)> {
    let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let words = words.take_while(|word| !word.starts_with(b"#")).map(str::from_utf8);
    let words: Vec<_> = words.collect::<Result<_, _>>().map_err(|_| "the line is not UTF-8")?;
    let (host, chain, key) = match words[..] {
        [] => return Ok((hosts, tls)),
        [host, chain, key, _, ..] => (host, chain, key),
        _ => return Err("expected HOST CHAIN KEY UPSTREAM...".into()),
    };
    let pool = ReverseProxy::upstreams(&words[3..])?.probe("/health", Duration::from_secs(2))?;
    let hosts = hosts.try_host(host, ReverseProxy::over(pool).keep_host(true))?;
    // The builder reads all the files at the end, when it is too late to name a line.
    Tls::from_pem_files(chain, key)?;
    Ok((hosts, tls.add_certificate_files(chain, key)))
}

/// Looks into forms and JSON only, so that it holds up no stream.
async fn no_scripts(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    let media_type = ctx.request.media_type();
    if media_type.is_some_and(|it| it.is_json() || it.is("application/x-www-form-urlencoded")) {
        let start = ctx.peek_body(16 * 1024).await?;
        let has = |text: &[u8]| start.windows(text.len()).any(|it| it.eq_ignore_ascii_case(text));
        if has(b"<script") || has(b"%3Cscript") {
            return Err(Error::public(StatusCode::FORBIDDEN, "the body has a script in it"));
        }
    }
    next.run(ctx).await
}

#[tokio::main(flavor = "current_thread")]
async fn run(path: &Path, addr: &str) -> Result {
    let (hosts, tls) = load(path)?;
    let (sites, tls) = (Reloadable::new(hosts), tls.build()?);
    let handler = RateLimit::new(sites.clone().around(no_scripts), 1000, Duration::from_secs(1));
    let log = AccessLog::new(std::io::stdout(), LogFormat::Json)?.show_upstream(true);
    let server = Server::new(handler).tls(tls.clone()).on_complete(log.hook());
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());

    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut hangups, path) = (signal(SignalKind::hangup())?, path.to_owned());
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                match load(&path).and_then(|(hosts, new)| Ok(tls.replace(new).map(|()| hosts)?)) {
                    Ok(hosts) => sites.replace(hosts),
                    Err(error) => eprintln!("gateway: keeping the old sites: {error}"),
                }
            }
        });
    }
    let server = server.max_body_size(1 << 30).stop_on_signals().start(addr)?;
    println!("listening on https://{}", server.local_addr());
    Ok(server.stopped().await?)
}

fn main() -> ExitCode {
    let result = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [path] => run(path.as_ref(), "127.0.0.1:8080"),
        [path, addr] => run(path.as_ref(), &addr.to_string_lossy()),
        _ => Err("usage: gateway SITES [ADDR]".into()),
    };
    result
        .inspect_err(|error| eprintln!("gateway: {error}"))
        .map_or(ExitCode::FAILURE, |()| 0.into())
}

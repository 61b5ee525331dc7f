//! HTTPS: `tls [CHAIN KEY] [ADDR]`. It needs `--features self-signed`.
//!
//! `CHAIN` and `KEY` are PEM files, which are read again on SIGHUP. Without them it makes a
//! certificate for this run, and prints a curl command that trusts it.

use std::io::{self, Write};

use zerohttp::server::Tls;
use zerohttp::testing::TestCertificate;
use zerohttp::{RequestCtx, Server};

async fn describe(ctx: &mut RequestCtx) {
    let Some(tls) = ctx.tls() else { return };
    let (version, cipher) = (tls.version(), tls.cipher_suite());
    writeln!(ctx.response, "Hello over {version:?} with {cipher:?}!");
}

#[tokio::main(flavor = "current_thread")]
async fn run() -> io::Result<()> {
    let mut args: Vec<_> = std::env::args_os().skip(1).collect();
    let addr = if args.len() % 2 == 1 { args.pop() } else { None };
    let addr = addr.unwrap_or_else(|| "127.0.0.1:8080".into());
    let (tls, own_certificate) = match &args[..] {
        [chain, key] => (Tls::from_pem_files(chain, key)?, None),
        [] => {
            let certificate = TestCertificate::new(["localhost", "127.0.0.1", "::1"])?;
            let mut file = tempfile::Builder::new().suffix(".pem").tempfile()?;
            file.write_all(certificate.pem().as_bytes())?;
            (Tls::from_pem(certificate.pem(), certificate.key_pem())?, Some(file))
        }
        _ => {
            eprintln!("usage: tls [CHAIN KEY] [ADDR]");
            std::process::exit(2);
        }
    };
    #[cfg(unix)]
    reload_on_hangup(tls.clone())?;

    let server = Server::new(describe).tls(tls).stop_on_signals();
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());
    let server = server.start(&*addr.to_string_lossy())?;
    println!("listening on https://{}", server.local_addr());
    if let Some(file) = &own_certificate {
        println!("try: curl --cacert {} https://{}/", file.path().display(), server.local_addr());
    }
    server.stopped().await
}

#[cfg(unix)]
fn reload_on_hangup(tls: Tls) -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            // This blocks the main thread only. The workers serve on.
            match tls.reload() {
                Ok(()) => println!("reloaded the certificate"),
                Err(error) => eprintln!("keeping the old certificate: {error}"),
            }
        }
    });
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("tls: {error}");
        std::process::exit(1);
    }
}

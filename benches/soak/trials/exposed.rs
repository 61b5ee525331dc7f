//! A server on its default settings, with a route for each thing that can take much memory.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use zerohttp::coding::Level;
use zerohttp::handlers::{Compress, Files, Router};
use zerohttp::server::Tls;
use zerohttp::{RequestCtx, Server, StatusCode, streaming};

use super::Result;
use super::peer::{Peer, get, text};
use super::process::Process;

/// The argument that makes this program the server. A directory follows it.
pub const FLAG: &str = "--exposed";
pub const FILES: usize = 16;

pub fn serve(directory: &Path) -> Result {
    let words = text(0, 1 << 20);
    let endless = async move |ctx: &mut RequestCtx| -> zerohttp::Result {
        let mut body = ctx.stream().await?;
        loop {
            body.write_all(&words).await?;
        }
    };
    let router = Router::new()
        .post("/", echo)
        .post("/form", streaming(form))
        .get("/endless", Compress::new(endless))
        .get("/used", used)
        .any("/unread", streaming(unread))
        .nest("/files", Files::new(directory.join("files"))?.compress(Level::Default));
    let mut server = Server::new(router);
    if directory.join("key.pem").exists() {
        let (chain, key) = (directory.join("chain.pem"), directory.join("key.pem"));
        server = server.tls(Tls::from_pem_files(chain, key)?);
    }
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());
    let server = server.start("127.0.0.1:0")?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}

async fn echo(ctx: &mut RequestCtx) {
    ctx.response.set_body(ctx.request.body());
}

async fn form(ctx: &mut RequestCtx) -> zerohttp::Result {
    let form = ctx.form().await?;
    let files: u64 = form.files().iter().map(|file| file.len()).sum();
    write!(ctx.response, "{}", form.field("a").map_or(0, str::len) as u64 + files);
    Ok(())
}

async fn unread(ctx: &mut RequestCtx) {
    super::pause(8000).await;
    ctx.response.set_status(StatusCode::NO_CONTENT);
}

async fn used(ctx: &mut RequestCtx) {
    let used = ctx.server_stats().memory_used;
    write!(ctx.response, "{used}");
}

/// The way to that server.
#[derive(Clone)]
pub struct Target {
    addr: SocketAddr,
    tls: Option<Arc<rustls::ClientConfig>>,
}

impl Target {
    /// Fills `directory`, and starts the server on it with 1 GiB of address space.
    pub fn start(directory: &Path, is_tls: bool) -> Result<(Process, Self)> {
        std::fs::create_dir(directory.join("files"))?;
        for index in 0..FILES {
            let path = directory.join(format!("files/{index}.txt"));
            std::fs::write(path, text(index as u64, 8 << 20))?;
        }
        let tls = is_tls.then(|| certify(directory)).transpose()?;
        let process = Process::own("ulimit -v 1048576", [FLAG.as_ref(), directory.as_os_str()])?;
        let addr = process.addr;
        Ok((process, Self { addr, tls }))
    }

    pub async fn connect(&self) -> io::Result<Peer> {
        Peer::connect_with(self.addr, self.tls.clone()).await
    }

    /// The bytes of the memory budget that are in use.
    pub async fn memory_used(&self) -> Result<u64> {
        let answer = self.connect().await?.ask(get("/used", "")).await?;
        Ok(str::from_utf8(&answer.body)?.parse()?)
    }
}

/// Writes a certificate and its key, and returns the settings of a client that trusts it.
pub fn certify(directory: &Path) -> Result<Arc<rustls::ClientConfig>> {
    let made = rcgen::generate_simple_self_signed(["soak.test".into()])?;
    std::fs::write(directory.join("chain.pem"), made.cert.pem())?;
    std::fs::write(directory.join("key.pem"), made.signing_key.serialize_pem())?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    Ok(config.with_root_certificates(roots).with_no_client_auth().into())
}

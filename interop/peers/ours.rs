//! zerohttp as a program of the interoperability suite: `server`, `proxy` or `client`.
//! `interop/protocol.go` says what each has to do.
//!
//! It keeps to the API of 0.1.0, so that it also builds as an example of that release.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::{sleep, timeout};
use zerohttp::client::ClientBuilder;
use zerohttp::handlers::tower::ServiceHandler;
use zerohttp::handlers::{Files, ReverseProxy, Router};
use zerohttp::rustls::{self, crypto::hash};
use zerohttp::server::Tls;
use zerohttp::{
    Client, Http2Settings, Method, Request, RequestCtx, Response, Server, StatusCode, Version,
    streaming,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["server", protocol, port] => serve(Server::new(site()?), protocol, port),
        ["proxy", protocol, port, upstream_protocol, upstream] => {
            let client = speaking(ReverseProxy::client_builder(), upstream_protocol)?;
            let proxy = ReverseProxy::over(client.build_host(upstream)?);
            // Each worker dials for itself, and the visitors are meant to share connections.
            serve(Server::new(proxy).workers(1), protocol, port)
        }
        ["client"] => visit(),
        _ => Err("usage: server PROTOCOL PORT | proxy PROTOCOL PORT PROTOCOL URL | client".into()),
    }
}

fn serve(server: Server, protocol: &str, port: &str) -> Result {
    let mut server = server.http2(Http2Settings::new()).max_body_size(1 << 30).stop_on_signals();
    if protocol == "h2" {
        server = server.tls(Tls::from_pem_files("cert.pem", "key.pem")?);
    }
    let server = server.on_complete(|done| {
        if let Some(error) = done.error() {
            eprintln!("{error}");
        }
    });
    Ok(server.serve(format!("127.0.0.1:{port}"))?)
}

fn site() -> Result<Router> {
    Ok(Router::new()
        .get("/agent", agent)
        .post("/echo", streaming(echo))
        .post("/Echo/{method}", ServiceHandler::new(axum::routing::post::<_, _, ()>(grpc)))
        .fallback(Files::new("www")?))
}

async fn agent(ctx: &mut RequestCtx) {
    ctx.response.set_body(ctx.request.header("user-agent").unwrap_or(""));
}

async fn echo(ctx: &mut RequestCtx) -> zerohttp::Result {
    let number = |name| ctx.parse_query(name).map(Option::unwrap_or_default);
    let pace = Pace { fast: number("fast")?, slow: number("slow")?, rate: number("rate")? };
    let wait = Duration::from_millis(number("wait")?);

    let mut reader = ctx.body_reader();
    let mut body = Vec::new();
    let mut buffer = vec![0; 16 << 10];
    while let len @ 1.. = reader.read(&mut buffer).await? {
        body.extend_from_slice(&buffer[..len]);
        pace.pause(body.len() as u64, len).await;
    }
    drop(reader);
    _ = timeout(wait, ctx.client_left()).await;
    *ctx.response.body_mut() = body;
    Ok(())
}

/// gRPC frames messages alike in both directions, so an echo need not parse them.
async fn grpc(request: http::Request<Body>) -> impl axum::response::IntoResponse {
    let mut trailers = HeaderMap::new();
    if request.uri().path() == "/Echo/Deny" {
        trailers.insert("grpc-status", HeaderValue::from(16));
        trailers.insert("www-authenticate", HeaderValue::from_static("Bearer"));
    } else {
        trailers.insert("grpc-status", HeaderValue::from(0));
    }
    let end = stream::iter([Ok(Frame::trailers(trailers))]);
    let frames = BodyStream::new(request.into_body()).chain(end);
    ([("content-type", "application/grpc")], Body::new(StreamBody::new(frames)))
}

struct Pace {
    fast: u64,
    slow: u64,
    rate: u64,
}

impl Pace {
    async fn pause(&self, total: u64, len: usize) {
        if total > self.fast && total <= self.fast + self.slow {
            sleep(Duration::from_secs_f64(len as f64 / self.rate as f64)).await;
        }
    }
}

fn speaking(builder: ClientBuilder, protocol: &str) -> Result<ClientBuilder> {
    let builder = builder.platform_roots(false).add_roots_pem(std::fs::read("cert.pem")?)?;
    Ok(match protocol {
        "h2" => builder.http2(Http2Settings::new()),
        "h2c" => builder.http2_prior_knowledge(Http2Settings::new()),
        _ => builder,
    })
}

#[tokio::main]
async fn visit() -> Result {
    let mut clients = HashMap::new();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let call = Call::parse(&line)?;
        if !clients.contains_key(&call.client) {
            let client = speaking(Client::builder(), &call.protocol)?.build();
            clients.insert(call.client.clone(), client);
        }
        let client = clients[&call.client].clone();
        tokio::spawn(async move {
            match timeout(call.leave, call.make(&client)).await {
                Ok(Ok(sum)) => println!("{} done {sum}", call.id),
                Ok(Err(error)) => println!("{} failed {error}", call.id),
                Err(_) => println!("{} failed left", call.id),
            }
        });
    }
    Ok(())
}

struct Call {
    id: String,
    client: String,
    protocol: String,
    url: String,
    upload: String,
    header: String,
    read: usize,
    pace: Pace,
    stop: u64,
    leave: Duration,
}

impl Call {
    fn parse(line: &str) -> Result<Self> {
        let mut fields = line.split('\t');
        let mut next = || fields.next().unwrap_or_default().to_owned();
        Ok(Self {
            id: next(),
            client: next(),
            protocol: next(),
            url: next(),
            upload: next(),
            header: next(),
            read: next().parse()?,
            pace: Pace { fast: next().parse()?, slow: next().parse()?, rate: next().parse()? },
            stop: next().parse()?,
            leave: Duration::from_millis(next().parse()?),
        })
    }

    async fn make(&self, client: &Client) -> Result<String> {
        let mut request = Request::new();
        request.set_uri(&self.url)?;
        if let Some((name, value)) = self.header.split_once(": ") {
            request.set_header(name, value);
        }
        if !self.upload.is_empty() {
            let file = tokio::fs::File::open(&self.upload).await?;
            let len = file.metadata().await?.len();
            request.set_method(Method::POST).set_body_reader(file, Some(len));
        }
        let mut response = Response::new();
        let mut download = client.send_streaming(&mut request, &mut response).await?;
        // One route asks for HTTP/1.1 in place of HTTP/2.
        let is_http1 = self.protocol == "h1" || self.url.ends_with("/http1-only");
        let version = if is_http1 { Version::HTTP_11 } else { Version::HTTP_2 };
        if response.status() != StatusCode::OK || response.version() != version {
            return Err(format!("{:?} {}", response.version(), response.status()).into());
        }
        println!("{} began", self.id);

        let mut sum = sha256().start();
        let mut buffer = vec![0; self.read];
        let mut total = 0;
        while total < self.stop
            && let len @ 1.. = download.read(&mut buffer).await?
        {
            sum.update(&buffer[..len]);
            total += len as u64;
            self.pace.pause(total, len).await;
        }
        Ok(sum.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// The one of rustls is in assembly, and so is fast in a debug build too.
fn sha256() -> &'static dyn hash::Hash {
    #[allow(deprecated, reason = "its successor has to name the provider, which 0.1.0 lacks")]
    let config = rustls::ClientConfig::builder();
    let suites = config.crypto_provider().cipher_suites.iter().filter_map(|suite| suite.tls13());
    let mut hashes = suites.map(|suite| suite.common.hash_provider);
    hashes.find(|it| it.algorithm() == hash::HashAlgorithm::SHA256).expect("TLS 1.3 needs it")
}

//! The production stack on axum. tower-http has the request id, the span, CORS, compression and the
//! timeout. The limit for each visitor, the histogram and the log are the least code that does them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, BufWriter, Sink, Write};
use std::net::{IpAddr, TcpListener};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use common::{Error, ORIGIN, RATE, TIMEOUT};
use hyper::body::{Body, Incoming};
use hyper::header::{HeaderValue, REFERER, USER_AGENT};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::Serialize;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::{DefaultPredicate, Predicate, SizeAbove};
use tower_http::cors::CorsLayer;
use tower_http::request_id::{
    MakeRequestId, PropagateRequestIdLayer, RequestId, SetRequestIdLayer,
};
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;

use crate::hyper::{accept, acceptor};

/// zerohttp's default, so that both leave the same bodies alone.
const COMPRESS_FROM: u16 = 200;

pub fn serve(cert: &str, key: &str, listener: TcpListener) -> Result<(), Error> {
    let worthwhile = DefaultPredicate::new().and(SizeAbove::new(COMPRESS_FROM));
    // Around the router, since `Router::layer` would box each layer's future.
    let app = ServiceBuilder::new()
        .layer(SetRequestIdLayer::x_request_id(RandomId))
        .layer(PropagateRequestIdLayer::x_request_id())
        .layer(TraceLayer::new_for_http())
        .layer(CorsLayer::new().allow_origin([HeaderValue::from_static(ORIGIN)]))
        .layer(CompressionLayer::new().compress_when(worthwhile))
        .layer(TimeoutLayer::with_status_code(StatusCode::SERVICE_UNAVAILABLE, TIMEOUT))
        .service(common::api::axum_app());
    let records: &Mutex<_> = Box::leak(Box::new(Mutex::new(Records::new())));
    let acceptor = acceptor(cert, key, Some("h2"))?;
    accept(listener, |stream| {
        let remote = stream.peer_addr();
        let handshake = Box::pin(acceptor.accept(stream));
        let app = app.clone();
        async move {
            let remote = remote?.ip();
            let service = service_fn(move |request: Request<Incoming>| {
                let app = app.clone();
                async move {
                    let start = Instant::now();
                    if !records.lock().unwrap().admit(remote, start) {
                        return Err(Error::from("the load met the rate limit"));
                    }
                    let (method, uri) = (request.method().clone(), request.uri().clone());
                    let [referer, user_agent] =
                        [REFERER, USER_AGENT].map(|name| request.headers().get(name).cloned());
                    let outcome: Result<_, Infallible> = app.oneshot(request).await;
                    let Ok(response) = outcome;
                    records.lock().unwrap().add(&Line {
                        time: SystemTime::UNIX_EPOCH.elapsed()?.as_millis(),
                        remote,
                        method: method.as_str(),
                        target: uri.path_and_query().map(|target| target.as_str()),
                        host: uri.host(),
                        referer: referer.as_ref().and_then(|value| value.to_str().ok()),
                        user_agent: user_agent.as_ref().and_then(|value| value.to_str().ok()),
                        status: response.status().as_u16(),
                        sent: response.body().size_hint().exact(),
                        micros: start.elapsed().as_micros(),
                    })?;
                    Ok(response)
                }
            });
            let stream = TokioIo::new(Box::new(handshake.await?));
            let http = http2::Builder::new(TokioExecutor::new());
            Ok::<_, Error>(http.serve_connection(stream, service).await?)
        }
    })
}

/// Cheaper than tower-http's UUIDs, which ask the system for randomness.
#[derive(Clone)]
struct RandomId;

impl MakeRequestId for RandomId {
    fn make_request_id<B>(&mut self, _: &Request<B>) -> Option<RequestId> {
        HeaderValue::try_from(format!("{:032x}", fastrand::u128(..))).ok().map(RequestId::new)
    }
}

struct Records {
    /// When each visitor's requests so far will have been paid off.
    paid_off: HashMap<IpAddr, Instant>,
    /// Counts of requests, by the number of bits in their microseconds.
    times: [u64; 129],
    log: BufWriter<Sink>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: u128,
    remote: IpAddr,
    method: &'a str,
    target: Option<&'a str>,
    host: Option<&'a str>,
    referer: Option<&'a str>,
    user_agent: Option<&'a str>,
    status: u16,
    sent: Option<u64>,
    micros: u128,
}

impl Records {
    fn new() -> Self {
        Self { paid_off: HashMap::new(), times: [0; _], log: BufWriter::new(io::sink()) }
    }

    fn admit(&mut self, visitor: IpAddr, now: Instant) -> bool {
        let second = Duration::from_secs(1);
        let paid_off = self.paid_off.entry(visitor).or_insert(now);
        *paid_off = now.max(*paid_off) + second / RATE;
        *paid_off <= now + second
    }

    fn add(&mut self, line: &Line<'_>) -> io::Result<()> {
        self.times[(u128::BITS - line.micros.leading_zeros()) as usize] += 1;
        serde_json::to_writer(&mut self.log, line)?;
        self.log.write_all(b"\n")
    }
}

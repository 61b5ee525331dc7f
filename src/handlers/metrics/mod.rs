//! [`Metrics`]: counters as Prometheus text or JSON.
//!
//! What works on the maps is `#[inline]`, so that it is compiled only into the programs that use it. It
//! would be a twentieth of the crate.

mod histogram;
mod report;
mod times;

use std::fmt;

pub use self::histogram::Histogram;
pub use self::report::Report;
pub use self::times::RequestTimes;
#[cfg(feature = "client")]
use crate::{Client, client};
use crate::{Error, Handler, RequestCtx, Result, StatusCode, server};

type Collector = dyn Fn(&mut Report) + Send + Sync;

/// Answers with the server's counters, those of clients, and the application's own.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// use zerohttp::handlers::{Metrics, Router};
///
/// static ORDERS: AtomicU64 = AtomicU64::new(0);
///
/// let payments = zerohttp::Client::new();
/// let metrics = Metrics::new().client("payments", &payments).collect(|report| {
///     report.counter("orders_total", "Orders placed.", &[], ORDERS.load(Relaxed));
/// });
/// let router = Router::new().get("/metrics", metrics);
/// ```
///
/// The answer is Prometheus text, or JSON for `?format=json` or an `Accept` that starts with
/// `application/json`. `?name=TEXT` keeps the metrics whose names contain the text. Anybody who can
/// reach the handler can read it all, so guard it with middleware where that matters.
#[derive(Default)]
#[must_use]
pub struct Metrics {
    collectors: Vec<Box<Collector>>,
}

impl Metrics {
    /// Reports the [counters](server::Stats) of the server that it runs on, as `zerohttp_server_*`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also reports the [pool](client::Stats) of `client`, as `zerohttp_client_*` with the label
    /// `client="name"`.
    #[cfg(feature = "client")]
    #[inline]
    pub fn client(self, name: &str, client: &Client) -> Self {
        let name = name.to_owned();
        let client = client.clone();
        self.collect(move |report| report_client(report, &name, &client.stats()))
    }

    /// Also reports the histograms of `times`.
    #[inline]
    pub fn request_times(self, times: &RequestTimes) -> Self {
        let times = times.clone();
        self.collect(move |report| times.report(report))
    }

    /// Calls `collector` for each request, to add the application's own numbers. It runs on a
    /// worker, so it must not block.
    pub fn collect(mut self, collector: impl Fn(&mut Report) + Send + Sync + 'static) -> Self {
        self.collectors.push(Box::new(collector));
        self
    }
}

impl Handler for Metrics {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let accept = ctx.request.header("accept").unwrap_or_default();
        let as_json = match ctx.request.query("format") {
            None => accept.starts_with("application/json"),
            Some("json") => true,
            Some("prometheus") => false,
            Some(_) => {
                let cause = "`format` must be `json` or `prometheus`";
                return Err(Error::public(StatusCode::BAD_REQUEST, cause));
            }
        };

        let mut report = Report::new();
        report_server(&mut report, &ctx.server_stats());
        self.collectors.iter().for_each(|collect| collect(&mut report));
        report.finish(ctx.request.query("name").unwrap_or_default())?;

        let response = ctx.response.set_header("Cache-Control", "no-store");
        if as_json {
            report.write_json(response.set_content_type("application/json").body_mut());
        } else {
            response.set_content_type("text/plain; version=0.0.4; charset=utf-8");
            report.write_prometheus(response.body_mut());
        }
        Ok(())
    }
}

#[inline]
fn report_server(report: &mut Report, stats: &server::Stats) {
    let numbers = [
        ("connections_accepted_total", "Connections accepted.", stats.connections_accepted),
        ("connections_rejected_total", "Connections over a cap.", stats.connections_rejected),
        ("handshakes_failed_total", "Failed TLS and PROXY handshakes.", stats.handshakes_failed),
        ("connections_open", "Connections open now.", stats.connections_open),
        ("connections_moved_total", "Moves to another worker.", stats.connections_moved),
        ("worker_stalls_total", "Times that a worker was stuck.", stats.worker_stalls),
        ("contexts_busy", "Request contexts in use.", stats.contexts_busy),
        ("contexts_pooled", "Request contexts kept for reuse.", stats.contexts_pooled),
        ("panics_total", "Panics contained.", stats.panics),
        ("read_bytes_total", "HTTP bytes read.", stats.bytes_read),
        ("written_bytes_total", "HTTP bytes written.", stats.bytes_written),
        ("requests_total", "Requests begun, refused ones included.", stats.requests),
        ("requests_shed_total", "Requests that waited for a turn in vain.", stats.requests_shed),
        ("blocking_jobs_running", "Blocking jobs that run.", stats.blocking_jobs_running),
        ("blocking_jobs_waiting", "Blocking jobs that wait.", stats.blocking_jobs_waiting),
        ("memory_used_bytes", "Bytes of the memory budget in use.", stats.memory_used),
        ("memory_waiting", "Requests that wait for memory.", stats.memory_waiting),
        ("memory_refusals_total", "Requests that got no memory in time.", stats.memory_refusals),
        ("compressions_skipped_total", "Encoders denied memory.", stats.compressions_skipped),
    ];
    add(report, "server", &[], &numbers);
    for (class, count) in ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(stats.responses) {
        add(report, "server", &[("class", class)], &[("responses_total", "Responses.", count)]);
    }
}

#[cfg(feature = "client")]
#[inline]
fn report_client(report: &mut Report, name: &str, stats: &client::Stats) {
    let numbers = [
        ("connections_open", "Connections in use, idle or being dialled.", stats.connections_open),
        ("connections_idle", "Connections that are idle.", stats.connections_idle),
        ("calls_waiting", "Calls that wait for a connection.", stats.calls_waiting),
        ("requests_total", "Requests begun.", stats.requests),
        ("retries_total", "Further attempts after a failed one.", stats.retries),
        ("timeouts_total", "Calls and streams that timed out.", stats.timeouts),
        ("late_responses_total", "Responses read after their call ended.", stats.late_responses),
        ("dials_total", "Connections dialled.", stats.dials),
        ("dials_failed_total", "Dials that failed.", stats.dials_failed),
    ];
    add(report, "client", &[("client", name)], &numbers);
}

/// By Prometheus's convention, the name says which numbers are counters.
#[inline]
fn add(report: &mut Report, side: &str, labels: &[(&str, &str)], numbers: &[(&str, &str, u64)]) {
    for &(name, help, value) in numbers {
        let name = format!("zerohttp_{side}_{name}");
        if name.ends_with("_total") {
            report.counter(&name, help, labels, value)
        } else {
            report.gauge(&name, help, labels, value as f64)
        };
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

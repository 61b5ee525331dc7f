//! [`RequestTimes`]: a histogram for each route, method and status.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::histogram::{Bounds, Counts};
use super::report::Report;
use crate::handlers::util::{CLIENT_CLOSED_REQUEST, lock};
use crate::server::Completion;
use crate::server::Sharded;

/// Any other is counted as `other`, so that a client cannot make up labels.
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

/// Times every request, as `zerohttp_server_request_duration_seconds` with the labels `route`, `method`
/// and `status`.
///
/// ```
/// use zerohttp::Server;
/// use zerohttp::handlers::{Metrics, RequestTimes, Router};
///
/// let times = RequestTimes::new();
/// let app = Router::new().get("/metrics", Metrics::new().request_times(&times));
/// let server = Server::new(app).on_complete(times.hook());
/// ```
///
/// The route is the [pattern that matched](crate::Request::route), or empty. A request that got no
/// response has the status 499. Clones share the counts.
#[derive(Clone)]
pub struct RequestTimes(Arc<Shared>);

struct Shared {
    bounds: Bounds,
    routes: Sharded<Mutex<ByRoute>>,
}

type ByRoute = BTreeMap<Box<str>, BTreeMap<(&'static str, u16), Counts>>;

impl RequestTimes {
    /// With buckets in steps of 1, 2.5 and 5, from 1 ms to 10 s.
    pub fn new() -> Self {
        Self::with_bounds([
            0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
        ])
    }

    /// With a bucket up to each of these `seconds`.
    pub fn with_bounds(seconds: impl IntoIterator<Item = f64>) -> Self {
        Self(Arc::new(Shared { bounds: Bounds::new(seconds), routes: Sharded::default() }))
    }

    /// A hook for [`Server::on_complete`](crate::Server::on_complete) that counts every request.
    pub fn hook(&self) -> impl Fn(&Completion<'_>) + Send + Sync + use<> {
        let times = self.clone();
        move |done| times.record(done)
    }

    /// Counts one request. Call it from a hook of your own to count only some.
    #[inline]
    pub fn record(&self, done: &Completion<'_>) {
        let method = done.received_request().map_or("", |request| request.method().as_str());
        let method = METHODS.into_iter().find(|known| *known == method).unwrap_or("other");
        let route = done.route().unwrap_or_default();
        let status = done.status().map_or(CLIENT_CLOSED_REQUEST, u16::from);
        let mut routes = lock(self.0.routes.local());
        let series = match routes.get_mut(route) {
            Some(series) => series,
            None => routes.entry(route.into()).or_default(),
        };
        let counts = series.entry((method, status)).or_insert_with(|| Counts::new(&self.0.bounds));
        counts.observe(done.duration().as_secs_f64());
    }

    #[inline]
    pub(super) fn report(&self, report: &mut Report) {
        let mut totals = BTreeMap::new();
        for shard in self.0.routes.iter() {
            for (route, series) in &*lock(shard) {
                for (&key, counts) in series {
                    totals
                        .entry((route.clone(), key))
                        .or_insert_with(|| Counts::new(&self.0.bounds))
                        .add(counts);
                }
            }
        }
        for ((route, (method, status)), counts) in totals {
            let labels = [("route", &*route), ("method", method), ("status", &status.to_string())];
            let help = "Time from a request's head to the end of its response.";
            report.counts("zerohttp_server_request_duration_seconds", help, &labels, counts);
        }
    }
}

impl Default for RequestTimes {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for RequestTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestTimes").finish_non_exhaustive()
    }
}

//! What one contender did in one round.

/// Times are in nanoseconds, and a figure that does not apply is `None`.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub requests: f64,
    pub requests_per_second: Option<f64>,
    /// The contender's CPU time for each request.
    pub cpu: Option<f64>,
    /// The load's CPU time for each request.
    pub load_cpu: Option<f64>,
    pub response_bytes: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    /// Resident bytes for each idle connection.
    pub idle_bytes: Option<f64>,
    /// The longest wait behind a handler that blocks, on connections that are open and on new ones.
    pub open_wait: Option<f64>,
    pub new_wait: Option<f64>,
}

/// Picks one figure out of a sample.
pub type Figure = fn(&Sample) -> Option<f64>;

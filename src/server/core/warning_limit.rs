//! Keeping a lasting trouble from flooding the log.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// Allows one warning a minute.
#[derive(Default)]
pub(crate) struct WarningLimit(Cell<Option<Instant>>);

impl WarningLimit {
    pub(crate) fn allows_another(&self) -> bool {
        let now = Instant::now();
        let is_due = self.0.get().is_none_or(|last| now - last >= Duration::from_secs(60));
        if is_due {
            self.0.set(Some(now));
        }
        is_due
    }
}

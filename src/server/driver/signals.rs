//! Shutting a server down on SIGINT or SIGTERM, or on Ctrl-C on Windows.

use std::future::pending;
use std::io;
use std::time::Duration;

use crate::server::core::shared::ServerShared;

/// Never returns.
pub(super) async fn stop_on(signals: Option<Signals>, server: &ServerShared) {
    let Some(mut signals) = signals else { return pending().await };
    for timeout in [server.config().shutdown_timeout, Duration::ZERO] {
        signals.next().await;
        server.shut_down_within(timeout);
        tracing::info!(?timeout, "shutting down on a signal");
    }
    pending().await
}

#[cfg(unix)]
pub(super) struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    pub(super) fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        crate::select::race(interrupt.recv(), terminate.recv()).await;
    }
}

#[cfg(windows)]
pub(super) struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub(super) fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}

//! The interim responses that a client comes across, for a gateway that passes them on.

use std::sync::{Arc, Mutex};

use http::StatusCode;

use super::Headers;
use crate::sync::lock;

const MAX_WAITING: usize = 16;

/// The interim (1xx) responses that have come before a final one. See
/// [`Response::collect_interims`](super::Response::collect_interims).
///
/// It is a queue that its clones share, so that it can be read while a call has borrowed the response.
#[derive(Clone, Debug, Default)]
pub struct Interims(Arc<Mutex<InterimList>>);

#[derive(Debug, Default)]
pub(crate) struct InterimList(Vec<(StatusCode, Headers)>);

impl Interims {
    #[cold]
    pub(crate) fn push(&self, status: StatusCode, headers: Headers) {
        lock(&self.0).push(status, headers);
    }

    /// Takes out those that have come. Up to 16 wait for this, and any more are dropped.
    pub fn take(&self) -> impl Iterator<Item = (StatusCode, Headers)> + use<> {
        lock(&self.0).take()
    }
}

impl InterimList {
    pub(crate) fn push(&mut self, status: StatusCode, headers: Headers) {
        if self.0.len() < MAX_WAITING {
            self.0.push((status, headers));
        }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> impl Iterator<Item = (StatusCode, Headers)> + use<> {
        std::mem::take(&mut self.0).into_iter()
    }
}

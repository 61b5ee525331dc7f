//! The interim responses that a client comes across, for a gateway that passes them on.

use std::sync::{Arc, Mutex};

use http::StatusCode;

use super::Headers;
use crate::sync::lock;

/// The most that wait to be passed on. Any more are dropped.
const MAX_WAITING: usize = 16;

/// A queue that its clones share, since it is read while a call has borrowed the response.
#[derive(Clone, Default)]
pub(crate) struct Interims(Arc<Mutex<InterimList>>);

#[derive(Default)]
pub(crate) struct InterimList(Vec<(StatusCode, Headers)>);

impl Interims {
    #[cold]
    pub(crate) fn push(&self, status: StatusCode, headers: Headers) {
        lock(&self.0).push(status, headers);
    }

    pub(crate) fn take(&self) -> impl Iterator<Item = (StatusCode, Headers)> + use<> {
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

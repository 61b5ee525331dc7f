//! A request's fields as HTTP/2 has them, and whether the server can take so many.

use std::io;

use super::connection::State;
use super::learned::Learned;
use super::trial::HeadSize;
use crate::client::exchange::head;
use crate::client::settings::Settings;
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Headers, Known, Request};
use crate::wire::http2::is_connection_specific;
use crate::wire::misuse;

/// Why a head has not been queued on a stream.
pub(in crate::client) enum Unfit {
    /// It is over the limit that the server has named.
    TooLarge(Error),
    /// The server might end the connection for its size, and other calls are on that.
    Untried(HeadSize),
    /// The server has asked for HTTP/1.1.
    NeedsHttp1,
}

pub(super) struct Head<'a> {
    pub(super) request: &'a Request,
    pub(super) scheme: &'a str,
    /// The head as HTTP/1.1 would send it.
    pub(super) text: &'a [u8],
}

impl Head<'_> {
    #[inline]
    pub(super) fn for_each_field(&self, mut field: impl FnMut(&[u8], &[u8])) {
        let is_host = |name: &[u8]| Known::of(name) == Known::HOST;
        field(b":method", self.request.method().as_str().as_bytes());
        field(b":scheme", self.scheme.as_bytes());
        if let Some((_, host)) = head::field_lines(self.text).find(|(name, _)| is_host(name)) {
            field(b":authority", host);
        }
        field(b":path", self.request.target());
        for (name, value) in head::field_lines(self.text) {
            if !is_host(name) && !is_connection_specific(name, value) {
                field(name, value);
            }
        }
    }

    /// Fails unless it may be sent on the connection. Returns its size if that takes a trial.
    #[inline]
    pub(super) fn check_size(
        &self,
        state: &State,
        learned: &Learned,
        settings: &Settings,
    ) -> Result<Option<HeadSize>, Unfit> {
        let limit = state.endpoint.session().peer_max_head_size();
        let max_field = settings.http2.max_shared_field_size;
        if HeadSize::at_most(self.text) <= limit.unwrap_or(max_field) {
            return Ok(None);
        }
        let mut size = HeadSize::default();
        self.for_each_field(|name, value| size.add(name, value));
        match limit {
            Some(limit) if size.list > limit => {
                let cause = over_limit("head has", size, limit);
                Err(Unfit::TooLarge(Error::new(ErrorKind::HeadTooLarge, Phase::Prepare, cause)))
            }
            Some(_) => Ok(None),
            None if learned.takes_head(size, max_field) => Ok(None),
            None if state.endpoint.stream_count() == 1 => Ok(Some(size)),
            None => Err(Unfit::Untried(size)),
        }
    }
}

pub(super) fn check_trailers_size(trailers: &Headers, state: &State) -> io::Result<()> {
    let mut size = HeadSize::default();
    for (name, value) in trailers.iter_bytes() {
        size.add(name, value);
    }
    match state.endpoint.session().peer_max_head_size() {
        Some(limit) if size.list > limit => Err(misuse(over_limit("trailers have", size, limit))),
        _ => Ok(()),
    }
}

#[cold]
fn over_limit(subject: &str, size: HeadSize, limit: usize) -> String {
    format!(
        "the {subject} {} bytes, and the server takes {limit} (HTTP/2 SETTINGS_MAX_HEADER_LIST_SIZE)",
        size.list
    )
}

//! Small things that several handlers need.

use std::future::poll_fn;
use std::io::{self, Write as _};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, ready};

use crate::Response;

/// The status that is recorded for a request that got no response. It is nginx's, and is never sent.
pub(super) const CLIENT_CLOSED_REQUEST: u16 = 499;

/// Locks `mutex`, even if it is poisoned. For data that is never half changed while code that may
/// panic runs.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error for a setting that cannot be used.
pub(super) fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause)
}

/// The output of `main`, or `None` if `stop` ends while `main` waits.
pub(super) fn until<F: Future + Unpin>(
    mut stop: Option<impl Future + Unpin>,
    mut main: F,
) -> impl Future<Output = Option<F::Output>> {
    poll_fn(move |cx| {
        // Once the task has spent tokio's budget, `main` would seem to wait when it need not.
        drop(ready!(tokio::task::coop::poll_proceed(cx)));
        match (Pin::new(&mut main).poll(cx), &mut stop) {
            (Poll::Pending, Some(stop)) => Pin::new(stop).poll(cx).map(|_| None),
            (polled, _) => polled.map(Some),
        }
    })
}

pub(super) fn starts_in_any_case(text: &str, prefix: &str) -> bool {
    text.as_bytes().get(..prefix.len()).is_some_and(|it| it.eq_ignore_ascii_case(prefix.as_bytes()))
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    response.media_type().is_some_and(|it| it.is("text/event-stream"))
}

/// Appends `text` as a JSON string. What is not UTF-8 becomes U+FFFD, and whatever a terminal or a
/// reader of lines might act on is escaped.
pub(super) fn json_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    if needs_no_escape(text) {
        out.extend_from_slice(text);
    } else {
        escape_json(out, text);
    }
    out.push(b'"');
}

/// Whether `text` is printable ASCII, without a quote or a backslash.
#[inline]
pub(super) fn needs_no_escape(text: &[u8]) -> bool {
    // Without an early exit the compiler checks a whole vector at a time.
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    text.iter().fold(true, |all, &byte| all & is_plain(byte))
}

#[cold]
fn escape_json(out: &mut Vec<u8>, text: &[u8]) {
    for c in String::from_utf8_lossy(text).chars() {
        match c {
            '"' | '\\' => out.extend_from_slice(&[b'\\', c as u8]),
            ' '..='~' => out.push(c as u8),
            // Line separators, and the marks that reverse the direction of text.
            '\0'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                _ = write!(out, "\\u{:04x}", u32::from(c));
            }
            _ => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

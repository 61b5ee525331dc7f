//! What a line of the access log looks like. Writing to a `Vec` cannot fail.

use std::cell::Cell;
use std::io::Write as _;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::handlers::util::{CLIENT_CLOSED_REQUEST, json_string};
use crate::server::{Completion, UpstreamInfo};
use crate::text::HttpDate;
use crate::{Request, StatusCode, Version};

/// The form of an [`AccessLog`](super::AccessLog)'s lines. Times are UTC, at the request's end. The
/// request is shown as it arrived, whatever a handler has made of it.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum LogFormat {
    /// The combined format of Apache and nginx, followed by the seconds taken and the error:
    ///
    /// ```text
    /// 192.0.2.7 - - [06/Nov/1994:08:49:37 +0000] "GET /a HTTP/1.1" 200 5 "-" "curl/8" 0.000214 "-"
    /// ```
    ///
    /// Inside the quotes, `"`, `\` and every byte that is not printable ASCII become `\xHH`. A
    /// request that got no response has the status 499. A note about lost lines starts with `#`.
    Combined,
    /// One object per line, with `time`, `remote`, `method`, `target`, `version`, `host`,
    /// `referer`, `user_agent`, `status`, `received`, `sent`, `seconds`, `whole` and `error`. What
    /// is absent is `null`. A note about lost lines has `time` and `dropped`.
    Json,
}

/// What follows a line's usual fields.
#[derive(Clone, Default)]
pub(super) struct Extras {
    pub(super) shows_upstream: bool,
    pub(super) fields: Vec<(Box<str>, Arc<WriteField>)>,
}

type WriteField = dyn Fn(&Completion<'_>, &mut String) + Send + Sync;

thread_local!(static TEXT: Cell<String> = const { Cell::new(String::new()) });

impl LogFormat {
    pub(super) fn write_request(
        self,
        out: &mut Vec<u8>,
        done: &Completion<'_>,
        now: SystemTime,
        Extras { shows_upstream, fields }: &Extras,
    ) {
        match self {
            Self::Combined => combined(out, done, now),
            Self::Json => json(out, done, now),
        }
        match self {
            Self::Combined if *shows_upstream => combined_upstream(out, done.upstream()),
            Self::Json if *shows_upstream => json_upstream(out, done.upstream()),
            _ => {}
        }
        for (name, write) in fields {
            let mut text = TEXT.take();
            text.clear();
            write(done, &mut text);
            self.write_extra(out, name, &text);
            TEXT.set(text);
        }
        out.extend_from_slice(if self == Self::Json { b"}\n" } else { b"\n" });
    }

    fn write_extra(self, out: &mut Vec<u8>, name: &str, text: &str) {
        if self == Self::Combined {
            return quoted(out, &[if text.is_empty() { b"-" } else { text.as_bytes() }]);
        }
        out.push(b',');
        json_string(out, name.as_bytes());
        out.push(b':');
        if text.is_empty() {
            out.extend_from_slice(b"null")
        } else {
            json_string(out, text.as_bytes())
        }
    }

    pub(super) fn write_dropped(self, out: &mut Vec<u8>, lines: u64, now: SystemTime) {
        match self {
            Self::Combined => _ = writeln!(out, "# {lines} lines dropped"),
            Self::Json => {
                json_time(out, now);
                _ = writeln!(out, r#","dropped":{lines}}}"#);
            }
        }
    }
}

fn combined(out: &mut Vec<u8>, done: &Completion<'_>, now: SystemTime) {
    _ = write!(out, "{} - - [", done.remote_addr().ip());
    let date = Date::new(now);
    for part in [date.day(), b"/", date.month(), b"/", date.year(), b":", date.time()] {
        out.extend_from_slice(part);
    }
    out.extend_from_slice(b" +0000]");
    match done.received_request() {
        Some(it) => {
            quoted(out, &[it.method().as_str().as_bytes(), b" ", it.target(), b" ", version(it)]);
        }
        None => quoted(out, &[b"-"]),
    }
    let status = done.status().map_or(CLIENT_CLOSED_REQUEST, u16::from);
    _ = write!(out, " {status} {}", done.bytes_sent());
    for name in ["referer", "user-agent"] {
        quoted(out, &[request_field(done, name).unwrap_or(b"-")]);
    }
    out.push(b' ');
    seconds(out, done.duration());
    match done.error() {
        Some(error) => quoted(out, &[error.with_sources().as_bytes()]),
        None if done.is_whole() => quoted(out, &[b"-"]),
        None => quoted(out, &[b"the response was not completed"]),
    }
}

fn combined_upstream(out: &mut Vec<u8>, upstream: Option<&UpstreamInfo>) {
    let Some(upstream) = upstream else { return out.extend_from_slice(br#" "-" - 0 - -"#) };
    quoted(out, &[upstream.address().as_bytes()]);
    let status = upstream.status();
    _ = write!(out, " {} {}", status.as_ref().map_or("-", StatusCode::as_str), upstream.attempts());
    for time in [upstream.time_to_head(), Some(upstream.duration())] {
        out.push(b' ');
        seconds_or(out, time, "-");
    }
}

fn quoted(out: &mut Vec<u8>, parts: &[&[u8]]) {
    out.extend_from_slice(b" \"");
    for &byte in parts.iter().copied().flatten() {
        match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => _ = write!(out, "\\x{byte:02X}"),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

fn json(out: &mut Vec<u8>, done: &Completion<'_>, now: SystemTime) {
    json_time(out, now);
    _ = write!(out, r#","remote":"{}""#, done.remote_addr().ip());
    let request = done.received_request();
    let error = done.error().map(crate::Error::with_sources);
    let texts = [
        ("method", request.map(|it| it.method().as_str().as_bytes())),
        ("target", request.map(Request::target)),
        ("version", request.map(version)),
        ("host", request.and_then(Request::host).map(str::as_bytes)),
        ("referer", request_field(done, "referer")),
        ("user_agent", request_field(done, "user-agent")),
        ("error", error.as_deref().map(str::as_bytes)),
    ];
    for (name, text) in texts {
        _ = write!(out, r#","{name}":"#);
        match text {
            Some(text) => json_string(out, text),
            None => out.extend_from_slice(b"null"),
        }
    }
    let status = done.status();
    let status = status.as_ref().map_or("null", |status| status.as_str());
    let received = done.bytes_received();
    let sent = done.bytes_sent();
    let whole = done.is_whole();
    _ = write!(out, r#","status":{status},"received":{received},"sent":{sent},"seconds":"#);
    seconds(out, done.duration());
    _ = write!(out, r#","whole":{whole}"#);
}

fn json_upstream(out: &mut Vec<u8>, upstream: Option<&UpstreamInfo>) {
    out.extend_from_slice(br#","upstream":"#);
    let Some(upstream) = upstream else { return out.extend_from_slice(b"null") };
    out.extend_from_slice(br#"{"address":"#);
    json_string(out, upstream.address().as_bytes());
    let status = upstream.status();
    let attempts = upstream.attempts();
    let status = status.as_ref().map_or("null", StatusCode::as_str);
    _ = write!(out, r#","status":{status},"attempts":{attempts},"head_seconds":"#);
    seconds_or(out, upstream.time_to_head(), "null");
    out.extend_from_slice(br#","seconds":"#);
    seconds(out, upstream.duration());
    out.push(b'}');
}

/// Opens an object with the time in the form of RFC 3339.
fn json_time(out: &mut Vec<u8>, now: SystemTime) {
    const MONTHS: &[u8] = b"JanFebMarAprMayJunJulAugSepOctNovDec";
    let date = Date::new(now);
    let month = MONTHS.chunks(3).take_while(|name| *name != date.month()).count() as u8 + 1;
    let month = [b'0' + month / 10, b'0' + month % 10];
    for part in [br#"{"time":""#, date.year(), b"-", &month, b"-", date.day(), b"T", date.time()] {
        out.extend_from_slice(part);
    }
    let millis = now.duration_since(UNIX_EPOCH).unwrap_or_default().subsec_millis();
    _ = write!(out, r#".{millis:03}Z""#);
}

fn seconds(out: &mut Vec<u8>, time: Duration) {
    _ = write!(out, "{}.{:06}", time.as_secs(), time.subsec_micros());
}

fn seconds_or(out: &mut Vec<u8>, time: Option<Duration>, absent: &str) {
    match time {
        Some(time) => seconds(out, time),
        None => out.extend_from_slice(absent.as_bytes()),
    }
}

fn request_field<'a>(done: &'a Completion<'_>, name: &str) -> Option<&'a [u8]> {
    done.received_request()?.headers().get_bytes(name)
}

fn version(request: &Request) -> &[u8] {
    match request.version() {
        Version::HTTP_10 => b"HTTP/1.0",
        Version::HTTP_2 => b"HTTP/2.0",
        _ => b"HTTP/1.1",
    }
}

/// `Sun, 06 Nov 1994 08:49:37 GMT`, whose parts both formats rearrange.
struct Date([u8; 29]);

impl Date {
    fn new(time: SystemTime) -> Self {
        let mut text = [0; 29];
        _ = write!(&mut text[..], "{}", HttpDate(time));
        Self(text)
    }

    fn day(&self) -> &[u8] {
        &self.0[5..7]
    }

    fn month(&self) -> &[u8] {
        &self.0[8..11]
    }

    fn year(&self) -> &[u8] {
        &self.0[12..16]
    }

    fn time(&self) -> &[u8] {
        &self.0[17..25]
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn json_times_follow_rfc_3339() {
        let mut out = Vec::new();
        LogFormat::Json.write_dropped(
            &mut out,
            3,
            UNIX_EPOCH + Duration::from_millis(784_111_777_042),
        );
        assert_eq!(out, b"{\"time\":\"1994-11-06T08:49:37.042Z\",\"dropped\":3}\n");
    }
}

//! What a line of the access log looks like. Writing to a `Vec` cannot fail.
//!
//! What every line has is written without `write!`, which would be most of its cost.

use std::cell::Cell;
use std::io::Write as _;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::handlers::util::{CLIENT_CLOSED_REQUEST, json_string, needs_no_escape};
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
    address(out, done.remote_addr().ip());
    out.extend_from_slice(b" - - [");
    out.extend_from_slice(&Second::of(since_epoch(now)).combined);
    out.extend_from_slice(b" +0000]");
    match done.received_request() {
        Some(it) => {
            quoted(out, &[it.method().as_str().as_bytes(), b" ", it.target(), b" ", version(it)]);
        }
        None => quoted(out, &[b"-"]),
    }
    let status = done.status().map_or(CLIENT_CLOSED_REQUEST, u16::from);
    number(out, b" ", status.into());
    number(out, b" ", done.bytes_sent());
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
    for &part in parts {
        if needs_no_escape(part) {
            out.extend_from_slice(part);
            continue;
        }
        for &byte in part {
            if needs_no_escape(&[byte]) {
                out.push(byte);
            } else {
                _ = write!(out, "\\x{byte:02X}");
            }
        }
    }
    out.push(b'"');
}

fn json(out: &mut Vec<u8>, done: &Completion<'_>, now: SystemTime) {
    json_time(out, now);
    out.extend_from_slice(br#","remote":""#);
    address(out, done.remote_addr().ip());
    out.push(b'"');
    let request = done.received_request();
    let error = done.error().map(crate::Error::with_sources);
    json_text(out, br#","method":"#, request.map(|it| it.method().as_str().as_bytes()));
    json_text(out, br#","target":"#, request.map(Request::target));
    json_text(out, br#","version":"#, request.map(version));
    json_text(out, br#","host":"#, request.and_then(Request::host).map(str::as_bytes));
    json_text(out, br#","referer":"#, request_field(done, "referer"));
    json_text(out, br#","user_agent":"#, request_field(done, "user-agent"));
    json_text(out, br#","error":"#, error.as_deref().map(str::as_bytes));
    match done.status() {
        Some(status) => number(out, br#","status":"#, status.as_u16().into()),
        None => out.extend_from_slice(br#","status":null"#),
    }
    number(out, br#","received":"#, done.bytes_received());
    number(out, br#","sent":"#, done.bytes_sent());
    out.extend_from_slice(br#","seconds":"#);
    seconds(out, done.duration());
    out.extend_from_slice(if done.is_whole() { br#","whole":true"# } else { br#","whole":false"# });
}

/// Appends `before`, and `text` or `null`. Inlined, so that a literal is copied without a call.
#[inline(always)]
fn json_text(out: &mut Vec<u8>, before: &[u8], text: Option<&[u8]>) {
    out.extend_from_slice(before);
    match text {
        Some(text) => json_string(out, text),
        None => out.extend_from_slice(b"null"),
    }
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
    let now = since_epoch(now);
    out.extend_from_slice(br#"{"time":""#);
    out.extend_from_slice(&Second::of(now).rfc_3339);
    fraction::<3>(out, now.subsec_millis());
    out.extend_from_slice(b"Z\"");
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn address(out: &mut Vec<u8>, address: IpAddr) {
    let IpAddr::V4(address) = address else {
        _ = write!(out, "{address}");
        return;
    };
    let [first, rest @ ..] = address.octets();
    number(out, b"", first.into());
    for octet in rest {
        number(out, b".", octet.into());
    }
}

/// Appends `before` and `value`.
#[inline(always)]
fn number(out: &mut Vec<u8>, before: &[u8], value: u64) {
    out.extend_from_slice(before);
    match value {
        ..10 => out.push(b'0' + value as u8),
        _ => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

/// Appends a point, and `value` with zeros before it.
fn fraction<const DIGITS: usize>(out: &mut Vec<u8>, mut value: u32) {
    let mut digits = [b'0'; DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    out.push(b'.');
    out.extend_from_slice(&digits);
}

fn seconds(out: &mut Vec<u8>, time: Duration) {
    number(out, b"", time.as_secs());
    fraction::<6>(out, time.subsec_micros());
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

/// A whole second, as each format writes it.
#[derive(Clone, Copy)]
struct Second {
    since_epoch: u64,
    /// `06/Nov/1994:08:49:37`
    combined: [u8; 20],
    /// `1994-11-06T08:49:37`
    rfc_3339: [u8; 19],
}

impl Second {
    fn of(since_epoch: Duration) -> Self {
        thread_local!(static LAST: Cell<Option<Second>> = const { Cell::new(None) });
        let since_epoch = since_epoch.as_secs();
        LAST.get().filter(|last| last.since_epoch == since_epoch).unwrap_or_else(|| {
            let second = Self::new(since_epoch);
            LAST.set(Some(second));
            second
        })
    }

    #[cold]
    fn new(since_epoch: u64) -> Self {
        const MONTHS: &[u8] = b"JanFebMarAprMayJunJulAugSepOctNovDec";
        // Both forms rearrange `Sun, 06 Nov 1994 08:49:37 GMT`.
        let mut date = [0; 29];
        _ = write!(&mut date[..], "{}", HttpDate(UNIX_EPOCH + Duration::from_secs(since_epoch)));
        let day = &date[5..7];
        let name = &date[8..11];
        let year = &date[12..16];
        let time = &date[17..25];
        let month = MONTHS.chunks(3).take_while(|other| *other != name).count() as u8 + 1;
        let month = [b'0' + month / 10, b'0' + month % 10];
        Self {
            since_epoch,
            combined: join(&[day, b"/", name, b"/", year, b":", time]),
            rfc_3339: join(&[year, b"-", &month, b"-", day, b"T", time]),
        }
    }
}

fn join<const LEN: usize>(parts: &[&[u8]]) -> [u8; LEN] {
    let mut bytes = parts.iter().copied().flatten();
    std::array::from_fn(|_| bytes.next().copied().unwrap_or_default())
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

    #[test]
    fn each_second_has_its_own_text() {
        let combined = |seconds| Second::of(Duration::from_secs(seconds)).combined;
        assert_eq!(&combined(784_111_777), b"06/Nov/1994:08:49:37");
        assert_eq!(&combined(784_111_778), b"06/Nov/1994:08:49:38");
        assert_eq!(&combined(0), b"01/Jan/1970:00:00:00");
    }

    #[test]
    fn addresses_and_durations_read_as_usual() {
        for text in ["0.9.10.255", "192.0.2.7", "2001:db8::1"] {
            let mut out = Vec::new();
            address(&mut out, text.parse().unwrap());
            assert_eq!(out, text.as_bytes());
        }
        for (micros, text) in [(0, "0.000000"), (214, "0.000214"), (12_999_999, "12.999999")] {
            let mut out = Vec::new();
            seconds(&mut out, Duration::from_micros(micros));
            assert_eq!(out, text.as_bytes());
        }
    }
}

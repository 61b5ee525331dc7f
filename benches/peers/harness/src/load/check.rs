//! Checks every byte of every HTTP/1.1 response, at about the cost of comparing it.
//!
//! A head is parsed only when it differs from the last good one, which is once a second, when
//! `Date` changes. Likewise a compressed body is inflated only when it differs from the last.

use std::io::Read;
use std::mem;

use flate2::read::GzDecoder;
use memchr::memmem;

use crate::Result;
use crate::exchange::Exchange;

/// The most of one head, or of one compressed response, that is kept while waiting for its end.
const MAX_CARRY: usize = 64 * 1024;

/// How far one connection has got in its current response.
#[derive(Default)]
pub struct Progress {
    /// The start of a head, or of a compressed response.
    carry: Vec<u8>,
    /// How much of a plain body is still to come.
    body_left: usize,
}

pub struct Checker {
    exchange: Exchange,
    body: Vec<u8>,
    good_head: Vec<u8>,
    /// The `Content-Length` of `good_head`, or `None` if it announces chunks.
    good_length: Option<usize>,
    /// The last compressed body that inflated to `body`.
    good_gzip: Vec<u8>,
}

impl Checker {
    pub fn new(exchange: Exchange) -> Self {
        let body = exchange.body();
        Self { exchange, body, good_head: Vec::new(), good_length: None, good_gzip: Vec::new() }
    }

    /// Checks the next bytes of a connection, and counts the responses that end in them.
    pub fn check(&mut self, progress: &mut Progress, input: &[u8]) -> Result<usize> {
        let mut joined = mem::take(&mut progress.carry);
        let mut input = if joined.is_empty() {
            input
        } else {
            joined.extend_from_slice(input);
            &joined
        };
        let mut responses = 0;
        while !input.is_empty() {
            if progress.body_left > 0 {
                let expected = &self.body[self.body.len() - progress.body_left..];
                let len = expected.len().min(input.len());
                if input[..len] != expected[..len] {
                    return Err("wrong body".into());
                }
                input = &input[len..];
                progress.body_left -= len;
                responses += usize::from(progress.body_left == 0);
                continue;
            }
            let Some(after_head) = self.head(input)? else { break };
            if self.exchange == Exchange::Gzip {
                let Some(after_body) = self.gzip_body(after_head)? else { break };
                (input, responses) = (after_body, responses + 1);
            } else {
                (input, progress.body_left) = (after_head, self.body.len());
            }
        }
        if input.len() > MAX_CARRY {
            return Err(format!("a response did not end within {MAX_CARRY} bytes").into());
        }
        progress.carry.extend_from_slice(input);
        Ok(responses)
    }

    /// Returns what follows the head at the front of `input`, if all of it is there.
    fn head<'a>(&mut self, input: &'a [u8]) -> Result<Option<&'a [u8]>> {
        if self.good_head.is_empty() || !input.starts_with(&self.good_head) {
            let Some(end) = memmem::find(input, b"\r\n\r\n") else { return Ok(None) };
            let head = &input[..end + 4];
            let text = String::from_utf8_lossy(head);
            self.good_length = self.judge(&text).map_err(|fault| format!("{fault}: {text:?}"))?;
            self.good_head = head.to_vec();
        }
        Ok(Some(&input[self.good_head.len()..]))
    }

    /// Returns the head's `Content-Length`, or what is wrong with the head.
    fn judge(&self, head: &str) -> std::result::Result<Option<usize>, &'static str> {
        let field = |name: &str| {
            let mut fields = head.lines().filter_map(|line| line.split_once(':'));
            fields.find(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1.trim())
        };
        let compressed = self.exchange == Exchange::Gzip;
        let expected_type = self.exchange.content_type().unwrap_or_default();
        if !head.starts_with("HTTP/1.1 200 ") {
            return Err("wrong status");
        } else if field("date").is_none() {
            return Err("no Date");
        } else if !field("content-type").unwrap_or_default().starts_with(expected_type) {
            return Err("wrong Content-Type");
        } else if field("content-encoding") != compressed.then_some("gzip") {
            return Err("wrong Content-Encoding");
        }
        match (field("content-length").map(str::parse), field("transfer-encoding")) {
            (Some(Ok(length)), None) if compressed || length == self.body.len() => Ok(Some(length)),
            (None, Some("chunked")) if compressed => Ok(None),
            _ => Err("wrong length"),
        }
    }

    /// Returns what follows the compressed body at the front of `input`, if all of it is there.
    fn gzip_body<'a>(&mut self, input: &'a [u8]) -> Result<Option<&'a [u8]>> {
        let whole = match self.good_length {
            Some(length) => input.split_at_checked(length).map(|(data, rest)| (data.into(), rest)),
            None => dechunk(input)?,
        };
        let Some((data, rest)) = whole else { return Ok(None) };
        if data.is_empty() || data != self.good_gzip {
            let mut plain = Vec::new();
            GzDecoder::new(&data[..]).take(self.body.len() as u64 + 1).read_to_end(&mut plain)?;
            if plain != self.body {
                return Err("wrong body".into());
            }
            self.good_gzip = data;
        }
        Ok(Some(rest))
    }
}

/// Splits a whole chunked body into its data and what follows it.
fn dechunk(mut input: &[u8]) -> Result<Option<(Vec<u8>, &[u8])>> {
    let mut data = Vec::new();
    loop {
        let Some(end) = memmem::find(input, b"\r\n") else { return Ok(None) };
        let size = u32::from_str_radix(str::from_utf8(&input[..end])?, 16)? as usize;
        let Some((chunk, rest)) = input[end + 2..].split_at_checked(size + 2) else {
            return Ok(None);
        };
        data.extend_from_slice(chunk.strip_suffix(b"\r\n").ok_or("a chunk has no CRLF after it")?);
        if size == 0 {
            return Ok(Some((data, rest)));
        }
        input = rest;
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    fn count(exchange: Exchange, reads: [&[u8]; 2]) -> Result<usize> {
        let (mut checker, mut progress) = (Checker::new(exchange), Progress::default());
        reads.iter().map(|read| checker.check(&mut progress, read)).sum()
    }

    fn chunked_gzip(body: &[u8]) -> Vec<u8> {
        let mut data = Vec::new();
        GzEncoder::new(body, Compression::fast()).read_to_end(&mut data).unwrap();
        let head = "HTTP/1.1 200 OK\r\nDate: x\r\nContent-Type: application/json\r\n\
                    Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n";
        [format!("{head}{:x}\r\n", data.len()).as_bytes(), &data, b"\r\n0\r\n\r\n"].concat()
    }

    #[test]
    fn good_responses_are_counted_wherever_the_read_ends() {
        let plain = (Exchange::Plaintext, Exchange::Plaintext.canned_reply(), 1);
        let compressed = (Exchange::Gzip, chunked_gzip(&Exchange::Gzip.body()), 97);
        for (exchange, reply, step) in [plain, compressed] {
            let wire = reply.repeat(3);
            for cut in (0..=wire.len()).step_by(step) {
                assert_eq!(count(exchange, wire.split_at(cut).into()).unwrap(), 3, "cut at {cut}");
            }
            assert_eq!(count(exchange, [&wire[..wire.len() - 1], b""]).unwrap(), 2);
        }
    }

    #[test]
    fn a_bad_response_is_caught_even_after_a_good_one() {
        let good = String::from_utf8(Exchange::Plaintext.canned_reply()).unwrap();
        for (right, wrong, fault) in [
            ("200 OK", "404 OK", "wrong status"),
            ("date", "data", "no Date"),
            ("text/plain", "text/html", "wrong Content-Type"),
            ("length: 13", "length: 12", "wrong length"),
            ("World!", "World?", "wrong body"),
        ] {
            let bad = good.replace(right, wrong);
            let error = count(Exchange::Plaintext, [good.as_bytes(), bad.as_bytes()]).unwrap_err();
            assert!(error.to_string().starts_with(fault), "{error}");
        }
        let (good, bad) = (chunked_gzip(&Exchange::Gzip.body()), chunked_gzip(b"[]"));
        assert_eq!(count(Exchange::Gzip, [&good, &bad]).unwrap_err().to_string(), "wrong body");
    }
}

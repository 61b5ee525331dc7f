//! Checks every byte of every HTTP/1.1 response, at about the cost of comparing it.
//!
//! A head is parsed only when it differs from the last good one, which is once a second, when
//! `Date` changes. Likewise a compressed body is decoded only when it differs from the last.

use std::io::Read;
use std::mem;

use flate2::read::GzDecoder;
use memchr::memmem;

use crate::Result;
use crate::exchange::Exchange;

/// The most of one head, or of one body that is checked whole, that is kept while waiting for its end.
const MAX_CARRY: usize = 64 * 1024;

/// How far one connection has got in its current response.
#[derive(Default)]
pub struct Progress {
    /// The number of the request that it answers.
    pub number: usize,
    /// The start of a head, or of a response that is checked whole.
    carry: Vec<u8>,
    /// How much of a plain body is still to come.
    body_left: usize,
}

pub struct Checker {
    exchange: Exchange,
    body: Vec<u8>,
    good_head: Vec<u8>,
    /// How `good_head` says that its body comes.
    framing: Framing,
    /// The last compressed body that decoded to `body`.
    good_coded: Vec<u8>,
}

#[derive(Default)]
pub struct Framing {
    /// `None` for chunks.
    length: Option<usize>,
    /// Empty for none.
    coding: &'static str,
}

/// Holds a head of either protocol against what `exchange` asks for. A plain body has `len` bytes.
pub fn judge(exchange: Exchange, len: usize, fields: &[(&str, &str)]) -> Result<Framing> {
    let field = |name: &str| {
        fields.iter().find(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1.trim())
    };
    let has = |name: &str, start: &str| field(name).is_some_and(|value| value.starts_with(start));
    if field(":status") != Some(exchange.status()) {
        return Err("wrong status".into());
    } else if field("date").is_none() {
        return Err("no Date".into());
    } else if exchange.content_type().is_some_and(|start| !has("content-type", start)) {
        return Err("wrong Content-Type".into());
    } else if let Some((name, _)) = exchange.fields().iter().find(|it| !has(&it.0, it.1)) {
        return Err(format!("wrong {name}").into());
    }
    let coding = field("content-encoding").unwrap_or_default();
    let coding = exchange.codings().iter().find(|allowed| **allowed == coding);
    let coding = *coding.ok_or("wrong Content-Encoding")?;
    let is_free = has_free_length(exchange, coding);
    let length = match (field("content-length").map(str::parse), field("transfer-encoding")) {
        (Some(Ok(length)), None) if is_free || length == len => Some(length),
        (None, Some("chunked")) if is_free => None,
        _ => return Err("wrong length".into()),
    };
    Ok(Framing { length, coding })
}

/// Each server compresses in its own way, and has its own words for a 404.
fn has_free_length(exchange: Exchange, coding: &str) -> bool {
    !coding.is_empty() || exchange == Exchange::Missing
}

impl Checker {
    pub fn new(exchange: Exchange) -> Self {
        Self {
            exchange,
            body: exchange.body(),
            good_head: Vec::new(),
            framing: Framing::default(),
            good_coded: Vec::new(),
        }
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
            let body = self.exchange.part(&self.body, progress.number);
            let body_len = body.len();
            if progress.body_left > 0 {
                let expected = &body[body_len - progress.body_left..];
                let len = expected.len().min(input.len());
                if input[..len] != expected[..len] {
                    return Err("wrong body".into());
                }
                input = &input[len..];
                progress.body_left -= len;
                responses += usize::from(progress.body_left == 0);
                continue;
            }
            let Some(after_head) = self.head(input, body_len)? else { break };
            if has_free_length(self.exchange, self.framing.coding) {
                let Some(after_body) = self.whole_body(after_head)? else { break };
                (input, responses) = (after_body, responses + 1);
            } else {
                (input, progress.body_left) = (after_head, body_len);
            }
        }
        if input.len() > MAX_CARRY {
            return Err(format!("a response did not end within {MAX_CARRY} bytes").into());
        }
        progress.carry.extend_from_slice(input);
        Ok(responses)
    }

    /// Returns what follows the head at the front of `input`, if all of it is there.
    fn head<'a>(&mut self, input: &'a [u8], body_len: usize) -> Result<Option<&'a [u8]>> {
        if self.good_head.is_empty() || !input.starts_with(&self.good_head) {
            let Some(end) = memmem::find(input, b"\r\n\r\n") else { return Ok(None) };
            let head = &input[..end + 4];
            let text = String::from_utf8_lossy(head);
            let status = text.strip_prefix("HTTP/1.1 ").and_then(|rest| rest.split(' ').next());
            let mut fields = vec![(":status", status.unwrap_or_default())];
            fields.extend(text.lines().filter_map(|line| line.split_once(':')));
            self.framing = judge(self.exchange, body_len, &fields)
                .map_err(|fault| format!("{fault}: {text:?}"))?;
            self.good_head = head.to_vec();
        }
        Ok(Some(&input[self.good_head.len()..]))
    }

    /// Returns what follows the body at the front of `input`, if all of it is there.
    fn whole_body<'a>(&mut self, input: &'a [u8]) -> Result<Option<&'a [u8]>> {
        let whole = match self.framing.length {
            Some(length) => input.split_at_checked(length).map(|(data, rest)| (data.into(), rest)),
            None => dechunk(input)?,
        };
        let Some((data, rest)) = whole else { return Ok(None) };
        if data.is_empty() || data != self.good_coded {
            let decoder: Box<dyn Read> = match self.framing.coding {
                "gzip" => Box::new(GzDecoder::new(&data[..])),
                "br" => Box::new(brotli_decompressor::Decompressor::new(&data[..], 4096)),
                "zstd" => Box::new(zstd::Decoder::new(&data[..])?),
                _ => return Ok(Some(rest)),
            };
            let mut plain = Vec::new();
            decoder.take(self.body.len() as u64 + 1).read_to_end(&mut plain)?;
            if plain != self.body {
                return Err("wrong body".into());
            }
            self.good_coded = data;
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

    #[test]
    fn a_response_that_skips_its_work_is_caught() {
        for (exchange, fault) in [
            (Exchange::Fields(2), "wrong x-detail-0"),
            (Exchange::CrossOrigin, "wrong access-control-allow-origin"),
            (Exchange::Negotiated, "wrong Content-Encoding"),
            (Exchange::Missing, "wrong status"),
        ] {
            let error = count(exchange, [&exchange.canned_reply(), b""]).unwrap_err();
            assert!(error.to_string().starts_with(fault), "{error}");
        }
    }

    #[test]
    fn one_file_does_not_pass_for_another() {
        let first = Exchange::File(100).canned_reply();
        for (number, passes) in [(0, true), (1, false), (3, true)] {
            let mut progress = Progress { number, ..Progress::default() };
            let outcome = Checker::new(Exchange::Files(3, 100)).check(&mut progress, &first);
            assert_eq!(outcome.is_ok(), passes, "request {number}");
        }
    }
}

//! The load's end of an HTTP/2 connection: it writes requests, and checks what comes back.

use std::mem;

use loona_hpack::Decoder;

use crate::Result;
use crate::exchange::Exchange;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// `:path: /plaintext` in Huffman's code. It is never indexed, since real paths vary.
const PATH: &[u8] = b"\x04\x87\x62\xba\x06\x6a\x92\x5f\x29";
/// `:authority`, `user-agent` and `accept`, which the first request adds to the server's table.
const NEW_FIELDS: &[u8] = b"\x41\x09localhost\x7a\x04race\x53\x03*/*";
const INDEXED_FIELDS: &[u8] = b"\xc0\xbf\xbe";

pub struct Session {
    exchange: Exchange,
    body: Vec<u8>,
    next_id: u32,
    /// The streams that are still owed a response.
    open: Vec<Stream>,
    /// The start of a frame.
    carry: Vec<u8>,
    /// Acknowledgements, which leave with the next requests.
    replies: Vec<u8>,
    decoder: Decoder<'static>,
    /// A block that repeats this one is taken to say the same, and is not decoded.
    good_block: Vec<u8>,
}

struct Stream {
    id: u32,
    /// How much of the body has come, once the head has.
    received: Option<usize>,
}

impl Session {
    pub fn new(exchange: Exchange) -> Self {
        let mut replies = PREFACE.to_vec();
        write_frame(&mut replies, SETTINGS, 0, 0, &[]);
        // Enough credit for the life of the connection.
        write_frame(&mut replies, WINDOW_UPDATE, 0, 0, &[&(1_u32 << 30).to_be_bytes()]);
        Self {
            exchange,
            body: exchange.body(),
            next_id: 1,
            open: Vec::new(),
            carry: Vec::new(),
            replies,
            decoder: Decoder::new(),
            good_block: Vec::new(),
        }
    }

    /// Replaces the contents of `output` with so many requests.
    pub fn write_requests(&mut self, count: usize, output: &mut Vec<u8>) {
        output.clear();
        output.append(&mut self.replies);
        let method_and_scheme = [0x82, if self.exchange.is_tls() { 0x87 } else { 0x86 }];
        for _ in 0..count {
            let id = self.next_id;
            let fields = if id == 1 { NEW_FIELDS } else { INDEXED_FIELDS };
            let block = [&method_and_scheme, PATH, fields];
            write_frame(output, HEADERS, END_STREAM | END_HEADERS, id, &block);
            self.open.push(Stream { id, received: None });
            self.next_id += 2;
        }
    }

    /// Checks the next bytes of the connection, and counts the responses that end in them.
    pub fn check(&mut self, input: &[u8]) -> Result<usize> {
        let mut joined = mem::take(&mut self.carry);
        joined.extend_from_slice(input);
        let (mut rest, owed) = (&joined[..], self.open.len());
        while let Some((&[a, b, c, kind, flags, id @ ..], tail)) = rest.split_first_chunk::<9>()
            && let len = u32::from_be_bytes([0, a, b, c]) as usize
            && let Some((payload, tail)) = tail.split_at_checked(len)
        {
            self.check_frame(kind, flags, u32::from_be_bytes(id), payload)?;
            rest = tail;
        }
        joined.drain(..joined.len() - rest.len());
        self.carry = joined;
        Ok(owed - self.open.len())
    }

    fn check_frame(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) -> Result<()> {
        match kind {
            HEADERS | DATA => {}
            SETTINGS | PING if flags & ACK == 0 => {
                let echoed = if kind == PING { payload } else { &[] };
                write_frame(&mut self.replies, kind, ACK, 0, &[echoed]);
                return Ok(());
            }
            RST_STREAM => return Err(format!("the server reset a stream: {payload:?}").into()),
            GOAWAY => return Err(format!("the server sent GOAWAY: {payload:?}").into()),
            _ => return Ok(()),
        }
        let index = self.open.iter().position(|it| it.id == id).ok_or("an unasked response")?;
        let received = match (kind, self.open[index].received) {
            (HEADERS, None) if flags == END_HEADERS => self.check_head(payload).map(|()| 0)?,
            (DATA, Some(at)) if self.body[at..].starts_with(payload) => at + payload.len(),
            _ => return Err("wrong body".into()),
        };
        self.open[index].received = Some(received);
        if flags & END_STREAM != 0 {
            if received < self.body.len() {
                return Err("wrong body".into());
            }
            self.open.remove(index);
        }
        Ok(())
    }

    fn check_head(&mut self, block: &[u8]) -> Result<()> {
        if !block.is_empty() && block == self.good_block {
            return Ok(());
        }
        let fields = self.decoder.decode(block)?;
        let field = |name: &str| {
            let found = fields.iter().find(|field| field.0 == name.as_bytes());
            found.map(|field| String::from_utf8_lossy(&field.1)).unwrap_or_default()
        };
        let expected_type = self.exchange.content_type().unwrap_or_default();
        if field(":status") != "200" {
            return Err("wrong status".into());
        } else if field("date").is_empty() {
            return Err("no Date".into());
        } else if !field("content-type").starts_with(expected_type) {
            return Err("wrong Content-Type".into());
        } else if field("content-length") != self.body.len().to_string() {
            return Err("wrong length".into());
        }
        block.clone_into(&mut self.good_block);
        Ok(())
    }
}

fn write_frame(output: &mut Vec<u8>, kind: u8, flags: u8, id: u32, payload: &[&[u8]]) {
    let len: usize = payload.iter().map(|part| part.len()).sum();
    output.extend_from_slice(&(len as u32).to_be_bytes()[1..]);
    output.extend_from_slice(&[kind, flags]);
    output.extend_from_slice(&id.to_be_bytes());
    payload.iter().for_each(|part| output.extend_from_slice(part));
}

#[cfg(test)]
mod tests {
    use loona_hpack::Encoder;

    use super::*;

    const GOOD: &str = ":status=200|date=x|content-type=text/plain|content-length=13|Hello, World!";

    /// Answers streams 1, 3 and so on. A response is its fields, and then its body.
    fn wire(responses: [&str; 2]) -> Vec<u8> {
        let (mut encoder, mut wire) = (Encoder::new(), Vec::new());
        for (id, response) in (1..).step_by(2).zip(responses) {
            let (fields, body) = response.rsplit_once('|').unwrap();
            let fields = fields.split('|').filter_map(|field| field.split_once('='));
            let block = encoder.encode(fields.map(|(n, v)| (n.as_bytes(), v.as_bytes())));
            write_frame(&mut wire, HEADERS, END_HEADERS, id, &[&block]);
            write_frame(&mut wire, DATA, END_STREAM, id, &[body.as_bytes()]);
        }
        wire
    }

    fn count(reads: [&[u8]; 2]) -> Result<usize> {
        let mut session = Session::new(Exchange::Http2);
        session.write_requests(2, &mut Vec::new());
        reads.iter().map(|read| session.check(read)).sum()
    }

    #[test]
    fn the_request_has_the_fields_of_the_plaintext_one() {
        let mut decoder = Decoder::new();
        for fields in [NEW_FIELDS, INDEXED_FIELDS] {
            let fields = decoder.decode(&[PATH, fields].concat()).unwrap();
            let fields = fields.iter().map(|(name, value)| [name, &b"="[..], value].concat());
            let text = String::from_utf8(fields.collect::<Vec<_>>().join(&b'|')).unwrap();
            assert_eq!(text, ":path=/plaintext|:authority=localhost|user-agent=race|accept=*/*");
        }
    }

    #[test]
    fn good_responses_are_counted_wherever_the_read_ends() {
        let wire = wire([GOOD; 2]);
        for cut in 0..=wire.len() {
            assert_eq!(count(wire.split_at(cut).into()).unwrap(), 2, "cut at {cut}");
        }
        assert_eq!(count([&wire[..wire.len() - 1], b""]).unwrap(), 1);
    }

    #[test]
    fn a_bad_response_is_caught_even_after_a_good_one() {
        for (right, wrong, fault) in [
            ("200", "404", "wrong status"),
            ("date", "data", "no Date"),
            ("text/plain", "text/html", "wrong Content-Type"),
            ("13", "12", "wrong length"),
            ("World!", "World?", "wrong body"),
            ("World!", "World", "wrong body"),
        ] {
            let error = count([&wire([GOOD, &GOOD.replace(right, wrong)]), b""]).unwrap_err();
            assert_eq!(error.to_string(), fault);
        }
    }
}

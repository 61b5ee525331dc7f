//! The load's end of an HTTP/2 connection: it writes requests, and checks what comes back.

use std::mem;
use std::rc::Rc;

use httlib_hpack::{Decoder, Encoder};

use super::check::judge;
use crate::Result;
use crate::exchange::{Exchange, Protocol};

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

const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_HEADER_LIST_SIZE: u16 = 6;

/// What holds until a peer says otherwise (RFC 9113 §6.5.2).
const DEFAULT_WINDOW: i64 = 65_535;
const MAX_FRAME: usize = 16 * 1024;

// These are Chrome's. No body outgrows a stream's window, so only the connection's is renewed.
const TABLE_SIZE: u32 = 64 * 1024;
const CONNECTION_WINDOW: u32 = 15 << 20;
const OUR_SETTINGS: [(u16, u32); 4] = [
    (HEADER_TABLE_SIZE, TABLE_SIZE),
    (ENABLE_PUSH, 0),
    (INITIAL_WINDOW_SIZE, 6 << 20),
    (MAX_HEADER_LIST_SIZE, 256 * 1024),
];

/// An exchange as HTTP/2 carries it, which all connections share.
pub struct Script {
    exchange: Exchange,
    /// The first request adds its fields to the server's table, and the later ones refer to them.
    first_block: Vec<u8>,
    later_block: Vec<u8>,
    upload: Vec<u8>,
    body: Vec<u8>,
}

impl Script {
    pub fn new(exchange: Exchange, protocol: Protocol) -> Result<Self> {
        let head = exchange.head(0);
        let mut words = head.split(' ');
        let mut fields = vec![
            (":method".to_owned(), words.next().unwrap_or_default()),
            (":scheme".to_owned(), if protocol.is_tls() { "https" } else { "http" }),
            (":path".to_owned(), words.next().unwrap_or_default()),
        ];
        for (name, value) in head.lines().filter_map(|line| line.split_once(": ")) {
            match name {
                "Host" => fields.push((":authority".to_owned(), value)),
                "Connection" => {}
                // Browsers send each cookie by itself (RFC 9113 §8.2.3).
                "Cookie" => fields.extend(value.split("; ").map(|it| ("cookie".to_owned(), it))),
                _ => fields.push((name.to_ascii_lowercase(), value)),
            }
        }
        let mut encoder = Encoder::default();
        let mut encode = || -> Result<Vec<u8>> {
            let mut block = Vec::new();
            for (name, value) in &fields {
                // The path is never indexed, since real paths vary.
                let indexing = if name == ":path" { 0 } else { Encoder::WITH_INDEXING };
                let form = Encoder::BEST_FORMAT | Encoder::HUFFMAN_NAME | Encoder::HUFFMAN_VALUE;
                let field = (name.as_bytes().to_vec(), value.as_bytes().to_vec(), form | indexing);
                encoder.encode(field, &mut block)?;
            }
            Ok(block)
        };
        Ok(Self {
            exchange,
            first_block: encode()?,
            later_block: encode()?,
            upload: exchange.upload().into_bytes(),
            body: exchange.body(),
        })
    }
}

pub struct Session {
    script: Rc<Script>,
    next_id: u32,
    /// The streams that are still owed a response.
    open: Vec<Stream>,
    /// The start of a frame.
    carry: Vec<u8>,
    /// The frames that have yet to be taken.
    output: Vec<u8>,
    /// How much more the server lets the connection send, and a stream to begin with.
    window: i64,
    initial_window: i64,
    /// How much has come since the server's window was last renewed.
    unrenewed: u32,
    decoder: Decoder<'static>,
    /// A block that repeats this one is taken to say the same, and is not decoded.
    good_block: Vec<u8>,
}

struct Stream {
    id: u32,
    /// How much of the upload has left, and what the server has added to the initial window.
    sent: usize,
    granted: i64,
    /// How much of the body has come, once the head has.
    received: Option<usize>,
}

impl Session {
    pub fn new(script: Rc<Script>) -> Self {
        let mut output = PREFACE.to_vec();
        let settings =
            OUR_SETTINGS.map(|(id, value)| [&id.to_be_bytes()[..], &value.to_be_bytes()].concat());
        write_frame(&mut output, SETTINGS, 0, 0, &settings.concat());
        let more = CONNECTION_WINDOW - DEFAULT_WINDOW as u32;
        write_frame(&mut output, WINDOW_UPDATE, 0, 0, &more.to_be_bytes());
        Self {
            script,
            next_id: 1,
            open: Vec::new(),
            carry: Vec::new(),
            output,
            window: DEFAULT_WINDOW,
            initial_window: DEFAULT_WINDOW,
            unrenewed: 0,
            decoder: Decoder::with_dynamic_size(TABLE_SIZE),
            good_block: Vec::new(),
        }
    }

    /// Opens so many streams.
    pub fn ask(&mut self, count: usize) {
        let Script { first_block, later_block, upload, .. } = &*self.script;
        let flags = if upload.is_empty() { END_STREAM | END_HEADERS } else { END_HEADERS };
        for _ in 0..count {
            let id = self.next_id;
            let block = if id == 1 { first_block } else { later_block };
            write_frame(&mut self.output, HEADERS, flags, id, block);
            self.open.push(Stream { id, sent: 0, granted: 0, received: None });
            self.next_id += 2;
        }
    }

    /// Takes what there is to send, with as much of the uploads as the server's windows allow.
    pub fn take_output(&mut self) -> Vec<u8> {
        let upload = &self.script.upload;
        for stream in &mut self.open {
            let room = self.window.min(self.initial_window + stream.granted - stream.sent as i64);
            let end = upload.len().min(stream.sent + room.max(0) as usize);
            for data in upload[stream.sent..end].chunks(MAX_FRAME) {
                stream.sent += data.len();
                self.window -= data.len() as i64;
                let flags = if stream.sent == upload.len() { END_STREAM } else { 0 };
                write_frame(&mut self.output, DATA, flags, stream.id, data);
            }
        }
        mem::take(&mut self.output)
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
            HEADERS | DATA => self.check_response(kind, flags, id, payload)?,
            SETTINGS if flags & ACK == 0 => {
                for &[a, b, value @ ..] in payload.as_chunks::<6>().0 {
                    if u16::from_be_bytes([a, b]) == INITIAL_WINDOW_SIZE {
                        self.initial_window = u32::from_be_bytes(value).into();
                    }
                }
                write_frame(&mut self.output, SETTINGS, ACK, 0, &[]);
            }
            PING if flags & ACK == 0 => write_frame(&mut self.output, PING, ACK, 0, payload),
            WINDOW_UPDATE => {
                let more = i64::from(u32::from_be_bytes(payload.try_into()?));
                if id == 0 {
                    self.window += more;
                } else if let Some(stream) = self.open.iter_mut().find(|it| it.id == id) {
                    stream.granted += more;
                }
            }
            RST_STREAM => return Err(format!("the server reset a stream: {payload:?}").into()),
            GOAWAY => return Err(format!("the server sent GOAWAY: {payload:?}").into()),
            _ => {}
        }
        if kind == DATA {
            self.unrenewed += payload.len() as u32;
            if self.unrenewed >= CONNECTION_WINDOW / 2 {
                let more = mem::take(&mut self.unrenewed);
                write_frame(&mut self.output, WINDOW_UPDATE, 0, 0, &more.to_be_bytes());
            }
        }
        Ok(())
    }

    fn check_response(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) -> Result<()> {
        let index = self.open.iter().position(|it| it.id == id).ok_or("an unasked response")?;
        let received = match (kind, self.open[index].received) {
            (HEADERS, None) if flags == END_HEADERS => self.check_head(payload).map(|()| 0)?,
            (DATA, Some(at)) if self.script.body[at..].starts_with(payload) => at + payload.len(),
            _ => return Err("wrong body".into()),
        };
        self.open[index].received = Some(received);
        if flags & END_STREAM != 0 {
            if received < self.script.body.len() {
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
        let mut decoded = Vec::new();
        self.decoder.decode(&mut block.to_vec(), &mut decoded)?;
        let mut fields = Vec::new();
        for (name, value, _) in &decoded {
            fields.push((str::from_utf8(name)?, str::from_utf8(value)?));
        }
        judge(self.script.exchange, self.script.body.len(), &fields)?;
        block.clone_into(&mut self.good_block);
        Ok(())
    }
}

fn write_frame(output: &mut Vec<u8>, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    output.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    output.extend_from_slice(&[kind, flags]);
    output.extend_from_slice(&id.to_be_bytes());
    output.extend_from_slice(payload);
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = ":status=200|date=x|content-type=text/plain|content-length=13|Hello, World!";

    /// Answers streams 1, 3 and so on. A response is its fields, and then its body.
    fn wire(responses: [&str; 2]) -> Vec<u8> {
        let (mut encoder, mut wire) = (Encoder::default(), Vec::new());
        for (id, response) in (1..).step_by(2).zip(responses) {
            let (fields, body) = response.rsplit_once('|').unwrap();
            let mut block = Vec::new();
            for (name, value) in fields.split('|').filter_map(|field| field.split_once('=')) {
                encoder.encode((Vec::from(name), Vec::from(value), 0), &mut block).unwrap();
            }
            write_frame(&mut wire, HEADERS, END_HEADERS, id, &block);
            write_frame(&mut wire, DATA, END_STREAM, id, body.as_bytes());
        }
        wire
    }

    fn session(exchange: Exchange) -> Session {
        Session::new(Script::new(exchange, Protocol::Http2).unwrap().into())
    }

    fn count(reads: [&[u8]; 2]) -> Result<usize> {
        let mut session = session(Exchange::Plaintext);
        session.ask(2);
        reads.iter().map(|read| session.check(read)).sum()
    }

    #[test]
    fn a_later_request_has_only_its_path_outside_the_table() {
        let script = Script::new(Exchange::Plaintext, Protocol::Http2).unwrap();
        assert_eq!(script.later_block, b"\x82\x86\x04\x87\x62\xba\x06\x6a\x92\x5f\x29\xc0\xbf\xbe");
    }

    #[test]
    fn an_upload_keeps_within_both_windows() {
        let mut session = session(Exchange::Upload(100_000));
        session.ask(1);
        for (id, more, sent) in [(1, 10, 65_535), (0, 50_000, 65_545), (1, 50_000, 100_000)] {
            let mut update = Vec::new();
            write_frame(&mut update, WINDOW_UPDATE, 0, id, &u32::to_be_bytes(more));
            session.check(&update).unwrap();
            session.take_output();
            assert_eq!(session.open[0].sent, sent);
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

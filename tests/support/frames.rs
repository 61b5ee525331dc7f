//! HTTP/2 frame by frame, for what no library would send.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use zerohttp::internals::http2::hpack::Decoder;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub fn frame(kind: u8, flags: u8, id: u32, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let len = (payload.as_ref().len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &id.to_be_bytes(), payload.as_ref()].concat()
}

/// Encodes `name=value|name=value` as plain literals.
pub fn block(fields: &str) -> Vec<u8> {
    let string = |text: &str| match text.len().checked_sub(127) {
        None => [&[text.len() as u8], text.as_bytes()].concat(),
        Some(rest) => {
            let len = [127, rest as u8 | 128, (rest >> 7) as u8 | 128, (rest >> 14) as u8];
            [&len, text.as_bytes()].concat()
        }
    };
    let fields = fields.split('|').filter_map(|field| field.split_once('='));
    fields.flat_map(|(name, value)| [vec![0], string(name), string(value)].concat()).collect()
}

pub fn headers(id: u32, fields: &str, ends: bool) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | u8::from(ends), id, block(fields))
}

/// The fields of `line`, which is a method and a path, and may go on with `|name=value`.
pub fn request_fields(line: &str) -> String {
    let (method, rest) = line.split_once(' ').unwrap();
    format!(":method={method}|:scheme=http|:authority=a|:path={rest}")
}

/// A request's head. Only a GET ends with it.
pub fn open(id: u32, line: &str) -> Vec<u8> {
    headers(id, &request_fields(line), line.starts_with("GET"))
}

pub fn cancel(id: u32) -> Vec<u8> {
    frame(RST_STREAM, 0, id, 8_u32.to_be_bytes())
}

pub fn credit(id: u32, bytes: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, id, bytes.to_be_bytes())
}

pub fn setting(name: u16, value: u32) -> Vec<u8> {
    frame(SETTINGS, 0, 0, [&name.to_be_bytes()[..], &value.to_be_bytes()].concat())
}

pub fn go_away(last_id: u32, code: u32) -> Vec<u8> {
    frame(GOAWAY, 0, 0, [last_id.to_be_bytes(), code.to_be_bytes()].concat())
}

/// One input for each way to pass a default limit that ends the connection, and the word by which
/// the GOAWAY names that limit. `path` has a handler that waits for its body.
pub fn floods(path: &str) -> Vec<(&'static str, Vec<u8>, &'static str)> {
    let post = |id| open(id, &format!("POST {path}"));
    let each =
        |frames: &dyn Fn(u32) -> Vec<u8>| (0..2400).flat_map(|n| frames(2 * n + 1)).collect();
    let unended = frame(HEADERS, 0, 1, block(":method=GET"));
    let continued = |payload: &[u8], count| {
        [&unended[..], &frame(CONTINUATION, 0, 1, payload).repeat(count)].concat()
    };
    vec![
        ("cancelled streams", each(&|id| [post(id), cancel(id)].concat()), "max_resets"),
        ("provoked resets", each(&|id| [post(id), credit(id, 0)].concat()), "max_resets"),
        ("malformed heads", each(&|id| headers(id, ":method=GET", true)), "max_resets"),
        ("refused streams", each(&post), "max_resets"),
        ("pings", each(&|_| frame(PING, 0, 0, [0; 8])), "max_control_frames"),
        ("settings", each(&|id| setting(4, id)), "max_control_frames"),
        ("priorities", each(&|id| frame(PRIORITY, 0, id, [0; 5])), "max_control_frames"),
        ("window updates", each(&|_| credit(0, 1)), "max_control_frames"),
        ("unknown frames", each(&|_| frame(99, 0, 0, "x")), "max_control_frames"),
        ("empty data", [post(1), each(&|_| frame(DATA, 0, 1, ""))].concat(), "max_control_frames"),
        ("empty continuations", continued(b"", 100), "max_continuation_frames"),
        (
            "an endless head",
            continued(&block(&format!("a={}", "b".repeat(16_000))), 8),
            "max_head_size",
        ),
    ]
}

/// One end of a connection.
pub struct Frames<S> {
    pub stream: BufReader<S>,
    decoder: Decoder,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Frames<S> {
    /// Leaves the preface to its caller.
    pub fn over(stream: S) -> Self {
        Self { stream: BufReader::new(stream), decoder: Decoder::default() }
    }

    pub async fn client(stream: S) -> Self {
        let mut this = Self::over(stream);
        this.send([PREFACE, &frame(SETTINGS, 0, 0, "")].concat()).await;
        this
    }

    /// Reads a client's preface, and sends `settings`.
    pub async fn server(stream: S, settings: Vec<u8>) -> Self {
        let mut this = Self::over(stream);
        this.stream.read_exact(&mut [0; PREFACE.len()]).await.unwrap();
        this.send(settings).await;
        this
    }

    /// The peer may have closed, which shows in what it has sent.
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        _ = self.stream.write_all(bytes.as_ref()).await;
    }

    /// The kind, flags, stream and payload of the next frame, or `None` at a close.
    pub async fn raw(&mut self) -> Option<(u8, u8, u32, Vec<u8>)> {
        let mut header = [0; 9];
        self.stream.read_exact(&mut header).await.ok()?;
        let [a, b, c, kind, flags, id @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        self.stream.read_exact(&mut payload).await.ok()?;
        Some((kind, flags, u32::from_be_bytes(id), payload))
    }

    /// The next frame that is no setting, window update or request for a receipt, in words. A `.`
    /// marks a stream's end.
    pub async fn next(&mut self) -> String {
        loop {
            let Some((kind, flags, id, payload)) = self.raw().await else { return "closed".into() };
            let end = if flags & END_STREAM != 0 { "." } else { "" };
            let word = |at: usize| u32::from_be_bytes(payload[at..at + 4].try_into().unwrap());
            return match kind {
                DATA if payload.len() > 100 => format!("{id}: {} bytes{end}", payload.len()),
                DATA => format!("{id}: {:?}{end}", String::from_utf8_lossy(&payload)),
                HEADERS => format!("{id}: {}{end}", self.fields(&payload)),
                RST_STREAM => format!("{id}: reset {}", word(0)),
                PING if payload.starts_with(b"read") => continue,
                PING if flags == 0 => {
                    format!("ping {}", String::from_utf8_lossy(&payload).trim_matches('\0'))
                }
                PING => "pong".into(),
                GOAWAY => {
                    let cause = String::from_utf8_lossy(&payload[8..]);
                    format!("goaway {} after {} {cause}", word(4), word(0)).trim().into()
                }
                _ => continue,
            };
        }
    }

    /// Leaves out those that a server or a client adds to every message.
    fn fields(&mut self, block: &[u8]) -> String {
        const USUAL: [&str; 6] =
            [":scheme", ":authority", "date", "content-type", "content-length", "user-agent"];
        let mut fields = Vec::new();
        let keep =
            |name: &[u8], value: &[u8]| match [name, value].map(|it| str::from_utf8(it).unwrap()) {
                [name, _] if USUAL.contains(&name) => {}
                [name, value] if name.starts_with(':') => fields.push(value.to_owned()),
                [name, value] => fields.push(format!("{name}={value}")),
            };
        self.decoder.decode(block, &mut Vec::new(), keep).unwrap();
        fields.join(" ")
    }

    #[track_caller]
    pub fn expect(&mut self, frames: &[&str]) -> impl Future<Output = ()> {
        let caller = std::panic::Location::caller();
        async move {
            for expected in frames {
                assert_eq!(self.next().await, *expected, "at {caller}");
            }
        }
    }

    /// Sends `bytes` while it reads, and returns the last GOAWAY before the close.
    pub async fn last_words(self, bytes: &[u8]) -> String {
        let (reader, mut writer) = tokio::io::split(self.stream);
        let stream = BufReader::new(tokio::io::join(reader, tokio::io::sink()));
        let (mut reading, mut last) = (Frames { stream, decoder: self.decoder }, String::new());
        let read = async {
            loop {
                match reading.next().await {
                    frame if frame == "closed" => break,
                    frame if frame.starts_with("goaway") => last = frame,
                    _ => {}
                }
            }
        };
        _ = tokio::join!(biased; writer.write_all(bytes), read);
        last
    }
}

//! WebSocket frames, through a server that echoes. Wherever the reads end, it reads the messages that
//! tungstenite does and fails where that does, and tungstenite can read all that it writes.

#![no_main]

use std::io::{self, Read, Write};
use std::time::Duration;

use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Error, Message, WebSocket};
use zerohttp::websocket::Settings;
use zerohttp::{RequestCtx, Server};
use zerohttp_fuzz::{Case, Cuts, Script, run_paused};

const MAX_MESSAGE: usize = 600;
const HANDSHAKE: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    // tungstenite cannot inflate, so with compression only the cuts are compared.
    let compresses = case.knob & 1 != 0;
    let output = serve(case.bytes, compresses, Cuts::NONE);
    assert!(output == serve(case.bytes, compresses, case.cuts));
    if compresses {
        return;
    }
    let (sent, sent_end) = read(case.bytes, Role::Server);
    let (echoed, echoed_end) = read(&output, Role::Client);
    assert_eq!(sent, echoed);
    match (sent_end, echoed_end) {
        // tungstenite takes a code that may not be sent for 1002, and does not know the latest, 1014.
        (End::Close(Some(1002)), End::Close(Some(1014))) => {}
        (End::Close(sent), End::Close(echoed)) => assert_eq!(sent, echoed),
        (End::Fault, End::Close(Some(1002 | 1007 | 1009))) => {}
        // It waits for a whole frame, where the server refuses the start of a bad one.
        (End::Cut, End::Cut | End::Close(Some(1002 | 1007 | 1009))) => {}
        ends => panic!("{ends:?}"),
    }
});

/// What the server writes behind its 101.
fn serve(frames: &[u8], compresses: bool, cuts: Cuts) -> Vec<u8> {
    let offer = if compresses { "Sec-WebSocket-Extensions: permessage-deflate\r\n" } else { "" };
    let input = [HANDSHAKE.as_bytes(), offer.as_bytes(), b"\r\n", frames].concat();
    let script = Script::new(&input, cuts.for_len(input.len()));
    let (output, settings) =
        (script.output(), Settings::new().compress(true).max_message_size(MAX_MESSAGE));
    let server = Server::new(async move |ctx: &mut RequestCtx| {
        ctx.websocket_with(&settings, async |mut socket| {
            while let Some(message) = socket.recv().await? {
                assert!(message.bytes().len() <= MAX_MESSAGE);
                socket.send(message).await?;
            }
            Ok(())
        })
    });
    let stats = run_paused(async {
        let server = server.into_local();
        // The input ends only once the server waits. A client that leaves before its 101 gets no socket.
        let ((input, output), (end, open)) = (tokio::io::split(script), tokio::io::duplex(1));
        let leave = async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            drop(open);
        };
        tokio::join!(
            server.serve_connection(tokio::io::join(
                tokio::io::AsyncReadExt::chain(input, end),
                output
            )),
            leave
        );
        server.stats()
    });
    assert_eq!((stats.connections_open, stats.panics), (0, 0));
    let output = output.lock().unwrap();
    let head = output.windows(4).position(|it| it == b"\r\n\r\n").expect("there is no 101");
    output[head + 4..].to_vec()
}

#[derive(Debug)]
enum End {
    Close(Option<u16>),
    Fault,
    Cut,
}

/// The messages in `wire`, with each ping as the pong that it calls for.
fn read(wire: &[u8], role: Role) -> (Vec<Message>, End) {
    let config = WebSocketConfig::default().read_buffer_size(4096);
    let config = config.max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
    let (mut socket, mut messages) =
        (WebSocket::from_raw_socket(Wire(wire), role, Some(config)), vec![]);
    let end = loop {
        match socket.read() {
            Ok(Message::Close(frame)) => break End::Close(frame.map(|it| it.code.into())),
            Ok(Message::Ping(payload)) => messages.push(Message::Pong(payload)),
            Ok(Message::Pong(_)) if role == Role::Server => {}
            Ok(message) => messages.push(message),
            Err(Error::Io(_)) => break End::Cut,
            Err(_) => break End::Fault,
        }
    };
    (messages, end)
}

struct Wire<'a>(&'a [u8]);

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            self.0.read(buffer)
        }
    }
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

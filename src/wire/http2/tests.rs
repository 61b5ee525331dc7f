//! Endpoints against literal frames and against each other, wherever the reads end.

use std::time::Instant;

use proptest::prelude::*;

use super::frame::{self, PREFACE};
use super::*;
use crate::wire::HeadLimits;

fn endpoint(role: Role) -> Endpoint<()> {
    let settings = Http2Settings::new().max_window_size(100_000);
    let mut endpoint =
        Endpoint::new(Session::new(role, settings, HeadLimits::default(), Instant::now()));
    endpoint.resume(Instant::now());
    endpoint
}

/// Takes what it can of `input`, and leaves the rest there.
fn feed(endpoint: &mut Endpoint<()>, input: &mut Vec<u8>) -> Result<Vec<Event>, Fault> {
    let mut rest = &input[..];
    let events = std::iter::from_fn(|| endpoint.receive(&mut rest).transpose()).collect();
    input.drain(..input.len() - rest.len());
    events
}

#[test]
fn a_fault_of_the_connection_has_its_code_wherever_the_read_ends() {
    use ErrorCode as E;
    const GET: &[u8] = b"\x82\x86\x84\x01\x01a";
    let frames = |frames: &[(u8, u8, u32, &[u8])]| {
        let mut out = [PREFACE, &frame::header(0, frame::SETTINGS, 0, 0)].concat();
        frames.iter().for_each(|&(kind, flags, id, payload)| {
            frame::write(&mut out, kind, flags, id, payload)
        });
        out
    };
    let cases = [
        ("a wrong preface", b"PRI * HTTP/2.0\r\n\r\nXX".to_vec(), E::PROTOCOL_ERROR),
        (
            "no settings",
            [PREFACE, &frame::header(8, frame::PING, 0, 0)].concat(),
            E::PROTOCOL_ERROR,
        ),
        (
            "a large frame",
            [&frames(&[])[..], &frame::header(16_385, 0, 0, 1)].concat(),
            E::FRAME_SIZE_ERROR,
        ),
        ("a short ping", frames(&[(6, 0, 0, b"x")]), E::FRAME_SIZE_ERROR),
        ("a ping on a stream", frames(&[(6, 0, 1, &[0; 8])]), E::PROTOCOL_ERROR),
        ("an even stream", frames(&[(1, 5, 2, GET)]), E::PROTOCOL_ERROR),
        ("an id that goes back", frames(&[(1, 5, 5, GET), (1, 5, 3, GET)]), E::STREAM_CLOSED),
        ("data on an idle stream", frames(&[(0, 0, 1, b"x")]), E::PROTOCOL_ERROR),
        ("too much padding", frames(&[(1, 4, 1, GET), (0, 8, 1, b"\x02x")]), E::PROTOCOL_ERROR),
        ("a frame in a block", frames(&[(1, 1, 1, GET), (6, 0, 0, &[0; 8])]), E::PROTOCOL_ERROR),
        ("a stray continuation", frames(&[(1, 5, 1, GET), (9, 4, 1, b"")]), E::PROTOCOL_ERROR),
        ("a broken block", frames(&[(1, 1, 1, GET), (9, 4, 1, b"\x80")]), E::COMPRESSION_ERROR),
        ("a window past 31 bits", frames(&[(8, 0, 0, b"\x7f\xff\xff\xff")]), E::FLOW_CONTROL_ERROR),
        ("a small frame size", frames(&[(4, 0, 0, b"\0\x05\0\0\0\x01")]), E::PROTOCOL_ERROR),
    ];
    for (name, wire, code) in cases {
        for cut in 0..wire.len() {
            let (mut server, mut input) = (endpoint(Role::Server), wire[..cut].to_vec());
            let fed = feed(&mut server, &mut input).and_then(|_| {
                input.extend_from_slice(&wire[cut..]);
                feed(&mut server, &mut input)
            });
            assert_eq!(fed.map_err(|fault| fault.code), Err(code), "{name}, cut at {cut}");
            assert_eq!(server.session().closing(), Closing::Closed);
        }
    }
}

/// Moves up to `max` bytes from one side to the other. `wire` holds those that are on their way.
fn carry(
    from: &mut Endpoint<()>,
    wire: &mut [Vec<u8>; 2],
    to: &mut Endpoint<()>,
    max: usize,
) -> Vec<Event> {
    let [in_flight, input] = wire;
    from.grant(150_000);
    from.sender().take_turns();
    if in_flight.is_empty() {
        from.take_output(in_flight);
    }
    input.extend(in_flight.drain(..max.min(in_flight.len())));
    feed(to, input).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::message::seeded() })]

    #[test]
    fn bodies_pass_whole_through_small_windows_at_any_pace(
        lens in prop::collection::vec(0..200_000usize, 1..5),
        paces in prop::collection::vec(1000..70_000usize, 1..7),
    ) {
        let (mut client, mut server) = (endpoint(Role::Client), endpoint(Role::Server));
        let bodies: Vec<Vec<u8>> = lens.iter().map(|&len| (0..len).map(|at| (at % 251) as u8).collect()).collect();
        for _ in &bodies {
            let key = client.open();
            client.sender().send_request(key, false, false, |block| {
                let fields = [(":method", "PUT"), (":scheme", "http"), (":authority", "a"), (":path", "/")];
                fields.iter().for_each(|(name, value)| block.field(name.as_bytes(), value.as_bytes()));
            });
        }
        let mut unsent: Vec<_> = bodies.iter().map(Vec::as_slice).collect();
        let (mut received, mut opened) = (vec![Vec::new(); bodies.len()], 0);
        let (mut up, mut down) = Default::default();
        for &pace in paces.iter().cycle().take(1500) {
            for (key, rest) in (0..).zip(&mut unsent) {
                if client[key].outbox.is_open() && client[key].outbox.is_empty() {
                    let piece = &rest[..rest.len().min(pace)];
                    *rest = &rest[client.sender().write(key, piece, piece.len() == rest.len())..];
                }
            }
            opened += carry(&mut client, &mut up, &mut server, pace).len();
            for (key, body) in (0..).zip(&mut received).take(opened) {
                server.read(key, body, pace / 2, |_| true);
            }
            prop_assert!(server.totals().unread <= 150_000);
            carry(&mut server, &mut down, &mut client, pace);
        }
        prop_assert!(received == bodies);
        prop_assert!((0..opened as StreamKey).all(|key| server[key].inbox.is_done()));
    }
}

use super::handshake::{Deflate, accept_for};
use super::*;

/// What a client reads in `wire` if that arrives in two pieces.
fn read(wire: &[u8], cut: usize) -> Result<String, Fault> {
    let (mut decoder, mut input, mut text) = (Decoder::new(Role::Client, false), vec![], vec![]);
    for piece in [&wire[..cut], &wire[cut..]] {
        input.extend_from_slice(piece);
        loop {
            let (step, len) = decoder.step(&mut input, 5)?;
            match step {
                Step::NeedMore => break,
                Step::Data(part) => {
                    text.extend(part.bytes.iter().chain(part.is_last.then_some(&b'.')))
                }
                Step::Ping(payload) => text.extend([b"?", payload].concat()),
                Step::Pong => text.push(b'!'),
                Step::Close(code, reason) => text.extend(format!("{code}{reason}").bytes()),
            }
            input.drain(..len);
        }
    }
    Ok(String::from_utf8(text).unwrap())
}

#[test]
fn frames_read_alike_wherever_a_read_ends() {
    let cases: &[(&[u8], Result<&str, &str>)] = &[
        (b"\x81\x02hi\x82\x00", Ok("hi..")),
        (b"\x01\x01a\x89\x01p\x00\x00\x8a\x00\x80\x01b", Ok("a?p!b.")),
        (b"\x81\x7e\0\x01a\x81\x7f\0\0\0\0\0\0\0\x01b", Ok("a.b.")),
        (b"\x88\x00\x88\x05\x03\xe8bye", Ok("10051000bye")),
        (b"\x81\x06", Err("TooLarge")),
        (b"\x01\x03abc\x80\x03", Err("TooLarge")),
        (b"\x01\x01a\x80\x7f\xff\xff\xff\xff\xff\xff\xff\xff", Err("TooLarge")),
        (b"\x83\x00", Err("reserved")),
        (b"\xa1\x00", Err("reserved")),
        (b"\xc1\x00", Err("compressed")),
        (b"\x81\x80mask", Err("masked")),
        (b"\x80\x00", Err("continues no message")),
        (b"\x01\x00\x81\x00", Err("inside another")),
        (b"\x09\x00", Err("control frame")),
        (b"\x89\x7e\0\x7e", Err("control frame")),
        (b"\x88\x01\x03", Err("no valid code")),
        (b"\x88\x02\x03\xed", Err("no valid code")),
        (b"\x88\x03\x03\xe8\xff", Err("InvalidUtf8")),
    ];
    for (wire, expected) in cases {
        for cut in 0..=wire.len() {
            match (read(wire, cut), expected) {
                (Ok(text), Ok(expected)) if text == *expected => {}
                (Err(fault), Err(part)) if format!("{fault:?}").contains(part) => {}
                (other, _) => panic!("{} cut at {cut}: {other:?}", wire.escape_ascii()),
            }
        }
    }
}

#[test]
fn masked_frames_of_each_length_form_come_back_in_any_pieces() {
    for (len, header_len) in [(0, 6), (125, 6), (126, 8), (65_535, 8), (65_536, 14)] {
        let (payload, mut wire) = (Vec::from_iter((0..len).map(|n| n as u8)), Vec::new());
        write_header(&mut wire, Opcode::Binary, false, len, Some(*b"mask"));
        assert_eq!(wire.len(), header_len);
        wire.extend(payload.iter().zip(b"mask".iter().cycle()).map(|(byte, key)| byte ^ key));
        let (mut decoder, mut read) = (Decoder::new(Role::Server, false), Vec::new());
        for piece in wire.chunks_mut(37) {
            let (Step::Data(part), _) = decoder.step(piece, len).unwrap() else { panic!() };
            read.extend_from_slice(part.bytes);
            assert_eq!(part.is_last, read.len() == len);
        }
        assert_eq!(read, payload);
    }
}

#[test]
fn the_key_of_the_rfc_gets_its_answer() {
    assert_eq!(accept_for(b"dGhlIHNhbXBsZSBub25jZQ==").unwrap(), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    assert_eq!(accept_for(b"c2hvcnQ="), None);
}

#[test]
fn the_first_offer_that_makes_sense_is_taken() {
    let cases = [
        ("permessage-deflate; client_max_window_bits", Some("takeover")),
        ("x-webkit, permessage-deflate;server_max_window_bits=\"10\"", Some("bits=10")),
        ("permessage-deflate; server_max_window_bits=7, permessage-deflate", Some("takeover")),
        ("permessage-deflate; server_max_window_bits", None),
        ("permessage-deflate; client_no_context_takeover; client_no_context_takeover", None),
        ("permessage-deflate; level=9", None),
    ];
    for (offer, end) in cases {
        let answer = Deflate::choose([offer.as_bytes()].into_iter()).map(|(_, answer)| answer);
        assert_eq!(answer.map(|it| it.ends_with(end.unwrap())), end.map(|_| true), "{offer}");
    }
    assert_eq!(Deflate::agreed(b"permessage-deflate"), None);
    let small = b"permessage-deflate; server_no_context_takeover; client_max_window_bits=9";
    assert_eq!([512, 513].map(|len| Deflate::agreed(small).unwrap().admits(len)), [true, false]);
}

use proptest::prelude::*;

use super::*;
use crate::wire::{HeadLimits, RequestParser};

fn received(head: &[u8]) -> Headers {
    let (mut headers, mut fields) = (Headers::new(), Vec::new());
    RequestParser::default().parse(head, &mut fields, HeadLimits::default()).unwrap().unwrap();
    headers.adopt(head, &mut fields);
    headers
}

fn lines(headers: &Headers) -> String {
    let mut out = Vec::new();
    headers.encode(&mut out, Known::NONE);
    String::from_utf8(out).unwrap()
}

#[test]
fn bad_bytes_are_never_stored_and_the_refusal_is_kept() {
    let cases = [
        ("a", "1\r\nInjected: yes", InvalidField::Value),
        ("a", "1\n", InvalidField::Value),
        ("a", "\0", InvalidField::Value),
        ("a b", "1", InvalidField::Name),
        ("a:", "1", InvalidField::Name),
        ("", "1", InvalidField::Name),
    ];
    for (name, value, refusal) in cases {
        let mut headers = Headers::new();
        assert_eq!(headers.try_set(name, value), Err(refusal));
        assert_eq!(headers.try_append(name, value), Err(refusal));
        assert_eq!(headers.check(), Ok(()));
        for setter in 0..3 {
            match setter {
                0 => headers.set(name, value),
                1 => headers.append(name, value),
                _ => headers.set_display(name, value),
            };
            assert_eq!((headers.check(), lines(&headers)), (Err(refusal), String::new()));
            headers.clear();
        }
    }
}

#[test]
fn a_value_that_is_not_utf8_is_still_there() {
    let mut headers = received(b"GET / HTTP/1.1\r\nHost: a\r\nCity: Besan\xe7on\r\n\r\n");
    assert_eq!(headers.get("city"), Some("Besan\u{fffd}on"));
    assert_eq!(headers.get_bytes("city"), Some(&b"Besan\xe7on"[..]));
    headers.remove("host");
    assert_eq!(headers.get("city"), Some("Besan\u{fffd}on"));
}

#[test]
fn many_fields_are_still_found_after_some_are_overruled() {
    let others: String = (0..60).map(|number| format!("X-{number}: {number}\r\n")).collect();
    let repeats = "Content-Type: a\r\n".repeat(2);
    let head = format!("GET / HTTP/1.1\r\nHost: a\r\n{repeats}{others}\r\n");
    let mut headers = received(head.as_bytes());
    headers.merge_repeats().unwrap();
    assert_eq!(headers.get("x-59"), Some("59"));
    headers.override_host("b");
    assert_eq!([headers.get("x-0"), headers.get("host")], [Some("0"), Some("b")]);
    for city in [&b"Besan\xe7on"[..], b"K\xf6ln"] {
        assert_eq!(headers.set("City", city).get("city").unwrap(), String::from_utf8_lossy(city));
    }
}

#[test]
fn an_edit_displaces_a_visitors_twins_among_any_number_of_fields() {
    for count in [0, 60] {
        let others: String = (0..count).map(|number| format!("X-{number}: 1\r\n")).collect();
        let twins = "x_user: a\r\nX.USER: b\r\nX~Role: c\r\nConnection: x-user\r\n";
        let mut headers =
            received(format!("GET / HTTP/1.1\r\nHost: a\r\n{others}{twins}\r\n").as_bytes());
        headers.mark_as_peers();
        headers.set("X-User", "ours").remove("X-Role");
        assert_eq!(lines(&headers), format!("Host: a\r\n{others}X-User: ours\r\n"));
    }
}

#[test]
fn hop_by_hop_fields_include_those_that_connection_lists() {
    let mut headers = received(
        b"GET / HTTP/1.1\r\nX-Hop: 1\r\nHost:a\r\nConnection: x-hop, Upgrade\r\nUpgrade: b\r\n\
          Keep: 2\r\nconnection: X-Other\r\nx-other: 3\r\nTE: trailers\r\n\r\n",
    );
    headers.strip_hop_by_hop();
    assert_eq!(lines(&headers), "Host: a\r\nKeep: 2\r\n");
}

#[test]
fn a_long_list_of_hop_by_hop_fields_is_honoured_too() {
    let mut headers = Headers::new();
    headers.set("X-Hop", "1").set("Keep", "2").set("TE", "trailers");
    headers.set("Connection", "filler, ".repeat(100) + "x-HOP").strip_hop_by_hop();
    assert_eq!(lines(&headers), "Keep: 2\r\n");
}

#[test]
fn editing_a_reused_message_does_not_grow_it() {
    let mut headers = Headers::new();
    for id in 1000..2000 {
        headers.set("a", "1").set_display("id", id).set("b", "2");
    }
    assert_eq!(headers.as_lines(Known::NONE).unwrap(), b"a: 1\r\nb: 2\r\nid: 1999\r\n");
}

#[test]
fn debug_output_hides_credentials() {
    let mut headers = Headers::new();
    headers.set("Authorization", "Bearer secret").set("Accept", "*/*");
    assert_eq!(format!("{headers:?}"), r#"{"Authorization": "(hidden)", "Accept": "*/*"}"#);
}

proptest! {
    #![proptest_config(crate::message::seeded())]

    #[test]
    fn edits_agree_with_a_list(
        parsed: bool,
        others in prop::sample::select(&[0, 20, 60][..]),
        edits in prop::collection::vec((0..3, "[aA]|bb|[dD]ate|Host", "[a-z]{0,9}"), 0..20),
    ) {
        let (mut headers, mut model) = (Headers::new(), Vec::<(String, String)>::new());
        if parsed {
            headers = received(b"GET / HTTP/1.1\r\nHost:h\r\na:  1 \r\nA:\r\n\r\n");
            model = [("Host", "h"), ("a", "1"), ("A", "")].map(|(n, v)| (n.into(), v.into())).into();
        }
        for name in (0..others).map(|number| format!("X-Other-{number}")) {
            headers.set(&name, &name);
            model.push((name.clone(), name));
        }
        for (edit, name, value) in edits {
            let first = model.iter().position(|(other, _)| other.eq_ignore_ascii_case(&name));
            let kept = first.map(|index| (index, model[index].0.clone()));
            if edit != 0 {
                model.retain(|(other, _)| !other.eq_ignore_ascii_case(&name));
            }
            match (edit, kept) {
                (0, _) => _ = (headers.append(&name, &value), model.push((name, value))),
                (1, None) => _ = (headers.set(&name, &value), model.push((name, value))),
                (1, Some((at, old))) => _ = (headers.set(&name, &value), model.insert(at, (old, value))),
                _ => prop_assert_eq!(headers.remove(&name), first.is_some()),
            }
            let expected: String = model.iter().map(|(n, v)| format!("{n}: {v}\r\n")).collect();
            prop_assert_eq!(lines(&headers), expected);
            prop_assert_eq!(headers.known().has(Known::DATE), headers.contains("date"));
        }
        for (name, _) in &model {
            let values = model.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
            prop_assert!(headers.get_all(name.to_uppercase()).eq(values.map(|(_, value)| value)));
        }
    }
}

//! URIs from the outside: what goes in, and what each getter then says.

use proptest::prelude::*;

use super::{UriError::*, *};
use crate::message::seeded;

fn uri(text: &str) -> Uri {
    text.parse().unwrap()
}

fn received(target: &[u8]) -> Uri {
    let mut uri = Uri::new();
    uri.set_received(target, false).unwrap();
    uri
}

#[test]
fn splits_a_url() {
    let uri = uri("HTTPS://me%40home:p%3Aw@Example.COM:08443/a?b#c");
    assert_eq!((uri.scheme(), uri.host(), uri.port()), ("https", Some("example.com"), Some(8443)));
    assert_eq!((uri.username(), uri.password()), (Some("me@home"), Some("p:w")));
    assert_eq!((uri.target(), uri.fragment()), (&b"/a?b"[..], Some("c")));
    assert_eq!(uri.to_string(), "https://example.com:8443/a?b#c");
    assert_eq!(format!("{uri:?}"), "https://(hidden)@example.com:8443/a?(hidden)#(hidden)");
    assert_eq!(uri.clone(), uri);
}

#[test]
fn keeps_a_url_as_given() {
    let cases = [
        ("http://h", "http://h/"),
        ("http://h:?q", "http://h/?q"),
        ("http://[FE80::1%25Eth0]:81", "http://[fe80::1%25Eth0]:81/"),
        ("http://[::1]/pkg/a%2Fb//v1%2B2/../", "http://[::1]/pkg/a%2Fb//v1%2B2/../"),
        ("http://h/f?sig=YQ==&e=&flag", "http://h/f?sig=YQ==&e=&flag"),
        ("http://h/é?é", "http://h/%C3%A9?%C3%A9"),
        ("//not/a/host", "/.//not/a/host"),
        ("*", "*"),
    ];
    for (given, written) in cases {
        let uri = uri(given);
        let _ = (uri.path(), uri.args());
        assert_eq!(uri.to_string(), written);
    }
}

#[test]
fn a_bad_url_changes_nothing() {
    let cases = [
        ("", MissingScheme),
        ("example.com/a", MissingScheme),
        ("localhost:8080", MissingScheme),
        ("mailto:me@example.com", MissingHost),
        ("http:///a", MissingHost),
        ("http://:80", MissingHost),
        ("http://::1/", InvalidHost),
        ("http://[::g]/", InvalidHost),
        ("http://[::1]x/", InvalidHost),
        ("http://bücher.example/", InvalidHost),
        ("http://h:65536/", InvalidPort),
        ("http://h:+80/", InvalidPort),
        ("http://a\\@b/", InvalidUserinfo),
        ("/a b", ForbiddenByte { offset: 2 }),
        ("/a\r\nx:y", ForbiddenByte { offset: 2 }),
    ];
    for (given, error) in cases {
        let mut old = uri("http://old/x");
        assert_eq!(old.set(given), Err(error), "{given}");
        assert_eq!(old, uri("http://old/x"));
    }
}

#[test]
fn cleans_the_path() {
    let cases: [(&str, &str, &[&str]); 12] = [
        ("/", "/", &[]),
        ("/a/b.txt/?x=/../%41", "/a/b.txt/", &["a", "b.txt"]),
        ("//a///b", "/a/b", &["a", "b"]),
        ("/a/./b/../c/.", "/a/c/", &["a", "c"]),
        ("/../../etc", "/etc", &["etc"]),
        ("/a/%2e%2E/.%2e?q", "/", &[]),
        ("/.well-known/...", "/.well-known/...", &[".well-known", "..."]),
        ("/a%2fb/..%2F", "/a%2Fb/..%2F", &["a/b", "../"]),
        ("/a%252Fb", "/a%2Fb", &["a%2Fb"]),
        ("/50%25+a%20b%zz", "/50%+a b%zz", &["50%+a b%zz"]),
        ("/caf%C3%A9/caf%E9", "/café/caf\u{fffd}", &["café", "caf\u{fffd}"]),
        ("*", "*", &[]),
    ];
    for (target, path, segments) in cases {
        let uri = received(target.as_bytes());
        assert_eq!(uri.path(), path, "{target}");
        assert_eq!(uri.segments().collect::<Vec<_>>(), segments, "{target}");
    }
    let raw = received(b"/caf\xe9?q=\xe9");
    assert_eq!((raw.path(), raw.path_bytes()), ("/caf\u{fffd}", &b"/caf\xe9"[..]));
    assert_eq!(raw.query("q"), Some("\u{fffd}"));
}

#[test]
fn a_received_host_is_never_a_destination() {
    let mut uri = received(b"HTTPS://Visitor:22?a=1");
    assert_eq!((uri.authority(), uri.target()), (Some("visitor:22"), &b"/?a=1"[..]));
    uri.resolve("/elsewhere").unwrap();
    let mut copy = Uri::new();
    copy.set_origin(&uri);
    assert!(!uri.has_destination() && !uri.clone().has_destination() && !copy.has_destination());

    uri.set_host("upstream").unwrap();
    assert!(uri.has_destination());
    assert_eq!(uri.to_string(), "http://upstream/elsewhere");
    uri.set_received(b"/next", false).unwrap();
    assert!(!uri.has_destination());
}

#[test]
fn takes_the_rare_forms_of_target() {
    let mut uri = Uri::new();
    uri.set_received(b"db:5432", true).unwrap();
    assert_eq!((uri.host(), uri.port(), uri.path()), (Some("db"), Some(5432), ""));
    assert_eq!(uri.target(), b"db:5432");
    assert_eq!(uri.set_received(b"db", true), Err(InvalidPort));
    assert_eq!(uri.set_received(b"/a", true), Err(InvalidHost));
    assert_eq!(uri.set_received(b"index.html", false), Err(MissingScheme));
    assert_eq!(uri.set_received(b"http://me@h/", false), Err(InvalidUserinfo));
}

#[test]
fn resolves_the_references_of_rfc_3986() {
    let cases = [
        ("g", "http://a/b/c/g"),
        ("./g/", "http://a/b/c/g/"),
        ("/g", "http://a/g"),
        ("//g", "http://g/"),
        ("?y", "http://a/b/c/d;p?y"),
        ("g?y#s", "http://a/b/c/g?y#s"),
        ("#s", "http://a/b/c/d;p?q#s"),
        ("", "http://a/b/c/d;p?q"),
        (".", "http://a/b/c/"),
        ("..", "http://a/b/"),
        ("../..", "http://a/"),
        ("../../../g", "http://a/g"),
        ("/./g", "http://a/g"),
        ("..g", "http://a/b/c/..g"),
        ("g;x=1/../y", "http://a/b/c/y"),
        ("g?y/../x", "http://a/b/c/g?y/../x"),
        ("https://z?k", "https://z/?k"),
        ("/a%2Fb//c d?u=http://x", "http://a/a%2Fb//c%20d?u=http://x"),
    ];
    for (reference, expected) in cases {
        let mut uri = uri("http://me:pw@a/b/c/d;p?q");
        uri.resolve(reference).unwrap();
        assert_eq!(uri.to_string(), expected, "{reference}");
        assert_eq!(uri.password().is_some(), uri.host() == Some("a"), "{reference}");
    }
}

#[test]
fn setters_change_their_own_part() {
    let mut uri = uri("http://h/old%20?sig=YQ==");
    assert_eq!((uri.path(), uri.args().len()), ("/old ", 1));
    uri.set_path("notes#2 50%.txt");
    uri.append_query("a b", "&");
    uri.set_port(Some(81)).unwrap();
    assert_eq!(uri.to_string(), "http://h:81/notes%232%2050%25.txt?sig=YQ==&a+b=%26");
    assert_eq!((uri.path(), uri.query("a b")), ("/notes#2 50%.txt", Some("&")));
    uri.set_raw_path("/a%2Fb");
    uri.edit_args(Args::clear);
    assert_eq!((uri.target(), uri.args().len()), (&b"/a%2Fb"[..], 0));
}

#[test]
fn the_scheme_the_user_and_the_fragment_can_be_set() {
    let mut uri = uri("http://h/a?b");
    uri.set_scheme("HTTPS").unwrap();
    uri.set_userinfo("a:n", Some("p@ss %41"));
    uri.set_fragment(Some("top"));
    assert_eq!((uri.to_string().as_str(), uri.port_or_default()), ("https://h/a?b#top", 443));
    assert_eq!((uri.username(), uri.password()), (Some("a:n"), Some("p@ss %41")));
    assert_eq!(uri.set_scheme("1x"), Err(InvalidScheme));
    uri.remove_userinfo();
    uri.set_fragment(None);
    assert_eq!((uri.username(), uri.fragment(), uri.raw_query()), (None, None, Some(&b"b"[..])));
}

#[test]
fn only_the_default_port_of_a_scheme_is_left_out() {
    for (url, port) in [
        ("http://a:80", None),
        ("https://a:443", None),
        ("ws://a:80", None),
        ("wss://a:443", None),
        ("wss://a:80", Some(80)),
        ("socks5://a:80", Some(80)),
    ] {
        assert_eq!(Uri::parse_lenient(url).unwrap().port(), port, "{url}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_setter_breaks_the_request_line(text in "[a/.%?#:@ \r\n\0é]{0,12}", setter in 0..6) {
        let mut uri = uri("http://h/a/b?c");
        match setter {
            0 => drop(uri.set(&text)),
            1 => drop(uri.resolve(&text)),
            2 => uri.set_path(&text),
            3 => uri.set_raw_path(&text),
            4 => uri.set_raw_query(&text),
            _ => uri.append_query(&text, &text),
        }
        prop_assert!(uri.target().starts_with(b"/"));
        prop_assert!(uri.target().iter().all(|&byte| byte.is_ascii_graphic() && byte != b'#'));
        prop_assert_eq!(self::uri(&uri.to_string()).to_string(), uri.to_string());
    }

    #[test]
    fn the_shortcuts_agree_with_full_decoding(target in "/(a|b|/|\\.|%2e|%61|\\?|&|=|\\+){0,12}") {
        let uri = received(target.as_bytes());
        prop_assert_eq!(uri.path(), uri.clean_path().text());
        prop_assert!(uri.segments().eq(uri.clean_path().segments()));
        for name in ["a", "b", "a+", "a ", ""] {
            prop_assert_eq!(uri.query(name), uri.args().get(name));
        }
    }
}

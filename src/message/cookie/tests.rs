//! Cookies as browsers and servers send them.

use std::time::UNIX_EPOCH;

use proptest::prelude::*;

use super::*;
use crate::message::{InvalidField, Request, Response, seeded};

#[test]
fn a_bad_attribute_is_skipped_alone() {
    let cases = [
        (
            "k=v; Expires=Tue, 01-Jan-2030 00:00:00 GMT; Path=/",
            "k=v; Expires=Tue, 01 Jan 2030 00:00:00 GMT; Path=/",
        ),
        ("k=; Max-Age=-1; Path=/", "k=; Max-Age=0; Path=/"),
        ("k=; Max-Age=0", "k=; Max-Age=0"),
        ("k=v; max-age=5; Max-Age=+6; Expires=never; path=relative; x=y", "k=v; Max-Age=5"),
        (
            " k = \"a=b\" ;DOMAIN=.a.example;domain=;httponly",
            "k=\"a=b\"; Domain=a.example; HttpOnly",
        ),
        ("k=v; samesite=none", "k=v; Secure; SameSite=None"),
        ("k=v; Partitioned; SameSite=odd", "k=v; Secure; Partitioned"),
    ];
    for (given, written) in cases {
        assert_eq!(Cookie::parse(given).unwrap().to_string(), written);
    }
    for nameless in ["", "flag", "=v", "flag; k=v"] {
        assert_eq!(Cookie::parse(nameless), None);
    }
}

#[test]
fn reads_dates_of_many_shapes() {
    let cases = [
        ("Sunday, 06-Nov-94 08:49:37 GMT", Some(784_111_777)),
        ("Sun Nov  6 8:49:37 1994", Some(784_111_777)),
        ("29 february 00 0:0:0", Some(951_782_400)),
        ("Mon, 01 Jan 1900 00:00:01 GMT", Some(0)),
        ("29 Feb 2100 00:00:00", None),
        ("01 Jan 1600 00:00:00", None),
        ("01 Jan 2030 24:00:00", None),
        ("01 Jan 2030", None),
    ];
    for (text, seconds) in cases {
        let expected = seconds.map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds));
        assert_eq!(date::parse(text.as_bytes()), expected, "{text}");
    }
}

#[test]
fn one_odd_cookie_hides_no_other() {
    let mut request = Request::new();
    request.set_header("Cookie", b"sid=7; flag;; theme=%zz%e9; old=caf\xe9; new=caf\xc3\xa9");
    request.headers_mut().append("cookie", "sid=8;q=\"a b\"");
    let expected = [
        ("sid", "7"),
        ("", "flag"),
        ("theme", "%zz%e9"),
        ("old", "caf\u{fffd}"),
        ("new", "café"),
        ("sid", "8"),
        ("q", "a b"),
    ];
    assert_eq!(request.cookies().collect::<Vec<_>>(), expected);
    assert_eq!((request.cookie("sid"), request.cookie("old")), (Some("7"), Some("caf\u{fffd}")));
    assert_eq!(request.cookie_bytes("old"), Some(&b"caf\xe9"[..]));
}

#[test]
fn editing_a_request_leaves_one_field() {
    let mut request = Request::new();
    request.headers_mut().append("Cookie", "a=1; b=\"2\"").append("Cookie", "a=3");
    request.set_cookie("a", "4");
    assert!(request.headers().get_all("cookie").eq(["b=\"2\"; a=4"]));
    assert!(
        request.remove_cookie("a") && request.remove_cookie("b") && !request.remove_cookie("b")
    );
    assert!(request.headers().is_empty());
}

#[test]
fn a_response_tells_cookies_apart_by_name_domain_and_path() {
    let mut response = Response::new();
    let at_root = Cookie::new("k", "1").with_path("/").with_domain("a.example").with_secure(true);
    response.set_cookie(&at_root).set_cookie(Cookie::new("k", "2").with_path("/app"));
    response.expire_cookie(at_root.with_domain(".A.example"));
    let expected = ["k=2; Path=/app", "k=; Max-Age=0; Domain=.A.example; Path=/; Secure"];
    assert_eq!(response.headers().get_all("set-cookie").collect::<Vec<_>>(), expected);
    assert!(response.remove_cookie("k") && response.headers().is_empty());
}

#[test]
fn a_prefixed_name_is_set_and_expired_with_what_it_promises() {
    let named = |name| Cookie::new(name, "7");
    let cases = [
        (named("__Secure-sid"), "; Secure"),
        (
            named("__secure-sid").with_domain("a.test").with_path("/a"),
            "; Domain=a.test; Path=/a; Secure",
        ),
        (named("__Host-sid"), "; Path=/; Secure"),
        (named("__HOST-sid").with_path("/"), "; Path=/; Secure"),
        (named("__Http-sid"), "; Secure; HttpOnly"),
        (named("__Host-Http-sid"), "; Path=/; Secure; HttpOnly"),
        (named("__Hosté"), ""),
        (named("_Secure-sid"), ""),
    ];
    for (cookie, attributes) in cases {
        let (name, mut response) = (cookie.name(), Response::new());
        let set = format!("{name}=7{attributes}");
        assert_eq!(response.set_cookie(&cookie).header("set-cookie"), Some(&*set));
        let expired = format!("{name}=; Max-Age=0{attributes}");
        assert_eq!(response.expire_cookie(&cookie).header("set-cookie"), Some(&*expired));
    }
}

#[test]
fn text_cannot_add_an_attribute_or_a_cookie() {
    let sly = [
        Cookie::new("k", "v; Domain=other.example"),
        Cookie::new("k=v", ""),
        Cookie::new("", "v"),
        Cookie::new(" __Host-k", "v"),
        Cookie::new("k", "v").with_path("/\r\nX: y"),
    ];
    for cookie in &sly {
        let mut response = Response::new();
        assert_eq!(response.set_cookie(cookie).headers().check(), Err(InvalidField::Cookie));
        assert!(response.headers().is_empty());
    }
    assert_eq!(sly[0].to_string(), "k=v%3B Domain=other.example");
    assert_eq!(format!("{:?}", sly[0]), "k=(hidden)");
    let mut request = Request::new();
    assert_eq!(request.set_cookie("k", "v; admin=1").headers().check(), Err(InvalidField::Cookie));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_expiry_survives_writing(seconds in 0..253_402_300_800_u64) {
        let cookie = Cookie::new("k", "v").with_expires(UNIX_EPOCH + Duration::from_secs(seconds));
        let written = cookie.to_string();
        prop_assert_eq!(Cookie::parse(&written), Some(cookie));
    }
}

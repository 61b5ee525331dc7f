//! URIs, arguments, cookies, forms and codings allocate nothing once they are warm.
//!
//! The zstd library calls `malloc` itself, which this count cannot see.

use std::time::SystemTime;

use zerohttp::coding::{self, Coding, Decoder, Encoder, Level};
use zerohttp::{Args, Cookie, Request, Response, Uri};

use crate::counting::Allocations;

fn allocations_once_warm(mut work: impl FnMut()) -> u64 {
    (0..2).for_each(|_| work());
    let allocations = Allocations::new();
    allocations.watch_this_thread();
    (0..3).for_each(|_| work());
    allocations.count()
}

#[test]
fn the_count_sees_an_allocation() {
    assert_eq!(allocations_once_warm(|| drop(std::hint::black_box(Box::new(1)))), 3);
}

#[test]
fn reading_and_editing_a_uri() {
    let upstream: Uri = "https://me:pw@upstream:8443".parse().unwrap();
    let (mut uri, mut copy) = (Uri::new(), Uri::new());
    let work = || {
        uri.set("http://Example.com/a/../caf%E9/x%2Fy?q=a+b&page=1#top").unwrap();
        assert_eq!((uri.path(), uri.segments().count()), ("/caf\u{fffd}/x%2Fy", 2));
        assert_eq!(uri.query("q"), Some("a b"));
        uri.set_origin(&upstream);
        uri.set_path("/new path");
        uri.edit_args(|args| args.set_display("page", 2).sort());
        copy.clone_from(&uri);
        copy.resolve("../next?x").unwrap();
    };
    assert_eq!(allocations_once_warm(work), 0);
}

#[test]
fn cookies_and_a_urlencoded_form() {
    let fields = Args::from("user=Ann+Lee&tag=a");
    let (mut request, mut response) = (Request::new(), Response::new());
    let work = || {
        request.reset();
        response.reset();
        request.set_form(&fields).set_cookie("a", "1").set_cookie("sid", "7");
        assert_eq!(request.form().unwrap().get("user"), Some("Ann Lee"));
        for (name, value) in request.cookies() {
            response.set_cookie(Cookie::new(name, value).with_expires(SystemTime::now()));
        }
        response.expire_cookie(Cookie::new("a", ""));
        assert_eq!(response.cookie("sid").unwrap().value(), request.cookie("sid").unwrap());
    };
    assert_eq!(allocations_once_warm(work), 0);
}

#[test]
fn compressing_and_decoding() {
    let text: String = (0..2000).map(|number| format!("{number} ")).collect();
    for &coding in Coding::ALL {
        let mut response = Response::new();
        let whole = || {
            response.set_body(&text).encode_body(coding, Level::Default);
            response.decode_body(1 << 20).unwrap();
        };
        assert_eq!(allocations_once_warm(whole), 0, "{coding}, whole");

        let mut out = Vec::new();
        let streamed = || {
            out.clear();
            let mut encoder = Encoder::new(coding, Level::Default);
            for piece in text.as_bytes().chunks(4000) {
                encoder.write(piece, &mut out);
                encoder.flush(&mut out);
            }
            encoder.finish(&mut out);
        };
        assert_eq!(allocations_once_warm(streamed), 0, "{coding}, streamed");
    }
}

#[test]
fn abandoning_streams() {
    let text: String = (0..2000).map(|number| format!("{number} ")).collect();
    for &coding in Coding::ALL {
        for level in [Level::Fastest, Level::Default] {
            let (mut wire, mut out) = (Vec::new(), Vec::new());
            coding::encode(coding, level, text.as_bytes(), &mut wire);
            let work = || {
                out.clear();
                Encoder::new(coding, level).write(text.as_bytes(), &mut out);
                Decoder::new(coding, 1 << 20).write(&wire[..wire.len() / 2], &mut out).unwrap();
                Decoder::new(coding, 100).write(&wire, &mut out).unwrap_err();
            };
            assert_eq!(allocations_once_warm(work), 0, "{coding} at {level:?}");
        }
    }
}

#[cfg(feature = "json")]
#[test]
fn queries_and_forms_as_structs_that_borrow() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Search<'a> {
        q: &'a str,
        page: Option<u32>,
    }
    let mut request = Request::new();
    let work = || {
        let expected = Ok(Search { q: "a b", page: Some(2) });
        request.set_uri("/?q=a+b&page=2&other").unwrap();
        assert_eq!(request.query_as(), expected);
        request.set_content_type("application/x-www-form-urlencoded").set_body("page=2&q=a%20b");
        assert_eq!(request.form_as(), expected);
    };
    assert_eq!(allocations_once_warm(work), 0);
}

#[test]
fn many_fields() {
    let names = Vec::from_iter((0..100).map(|number| format!("x-field-{number}")));
    let mut headers = zerohttp::Headers::new();
    let work = || {
        headers.clear();
        names.iter().for_each(|name| _ = headers.set(name, name));
        assert!(names.iter().all(|name| headers.get(name) == Some(name)));
        assert!(names.iter().all(|name| headers.remove(name)));
    };
    assert_eq!(allocations_once_warm(work), 0);
}

#[cfg(feature = "json")]
#[test]
fn large_json() {
    let mut response = Response::new();
    let numbers = vec![1_000_000; 100_000];
    let work =
        || assert_eq!(response.set_json(&numbers).map(|()| response.body().len()), Ok(800_001));
    assert_eq!(allocations_once_warm(work), 0);
}

#[cfg(feature = "json")]
#[test]
fn json_that_borrows() {
    let mut request = Request::new();
    let work = || {
        request.set_json(&("text", 1)).unwrap();
        assert_eq!(request.json::<(&str, u8)>().unwrap(), ("text", 1));
    };
    assert_eq!(allocations_once_warm(work), 0);
}

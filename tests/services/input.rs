//! Typed queries, forms and JSON, and what a client is told about them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::Deserialize;
use zerohttp::coding::{self, Coding, Level};
use zerohttp::multipart::Writer;
use zerohttp::{Handler, Method, Request, RequestCtx, Response, Result, Server};

use crate::support::*;

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "it is read through `Debug`")]
struct Person {
    age: u8,
    role: Option<Role>,
    #[serde(default)]
    tag: Vec<String>,
    #[serde(default)]
    pets: BTreeMap<String, Vec<u8>>,
}

#[derive(Debug, Deserialize)]
enum Role {
    Admin,
}

async fn read(ctx: &mut RequestCtx) -> Result {
    let person: Person = match ctx.request.path() {
        "/query" => ctx.request.query_as()?,
        "/form" => ctx.request.form_as()?,
        "/json" => ctx.request.json()?,
        "/fields" => {
            let len = ctx.request.form()?.len();
            write!(ctx.response, "{len} fields");
            return Ok(());
        }
        _ => {
            let limit = ctx.parse_query::<u8>("limit")?;
            write!(ctx.response, "{limit:?}");
            return Ok(());
        }
    };
    write!(ctx.response, "{person:?}");
    Ok(())
}

#[test]
fn a_refusal_names_the_field_and_what_was_expected_and_quotes_no_value() {
    let cases = [
        ("/?limit=7", "", "", 200, "Some(7)"),
        ("/?limit=", "", "", 200, "None"),
        ("/?limit=secret", "", "", 400, "query parameter `limit` is invalid: invalid digit"),
        (
            "/query?age=7&tag=a+b&tag=%C3%A9",
            "",
            "",
            200,
            r#"age: 7, role: None, tag: ["a b", "é"]"#,
        ),
        ("/query?age=7&tag=a", "", "", 200, r#"tag: ["a"]"#),
        ("/query", "", "", 400, "the query is invalid: missing field `age`"),
        ("/query?age=300", "", "", 400, "invalid in `age`: number too large"),
        ("/query?age=1&role=secret", "", "", 400, "invalid in `role`: expected `Admin`"),
        ("/query?age=1&age=2", "", "", 400, "invalid in `age`: it is given more than once"),
        ("/query?age=1&role=", "", "", 200, "role: None"),
        ("/form", FORM, "age=7&role=Admin", 200, "Some(Admin)"),
        ("/form", FORM, "age=secret", 400, "the form is invalid in `age`"),
        ("/form", JSON, "age=7", 415, "urlencoded"),
        ("/json", JSON, r#"{"age":300}"#, 400, "line 1 column 10, in `age`: expected u8"),
        ("/json", JSON, r#"{"age":"a, expected secret"}"#, 400, "in `age`: expected u8"),
        ("/json", JSON, r#"{"age":1,"role":"secret"}"#, 400, "in `role`: expected `Admin`"),
        ("/json", JSON, r#"{"aeg":1}"#, 400, "in `aeg`: expected one of `age`"),
        ("/json", JSON, r#"{"pets":{"<b>\n":[1,-1]}}"#, 400, "in `pets.?b??[1]`: expected u8"),
        ("/json", JSON, r#"{"age":1,"age":1}"#, 400, "duplicate field `age`"),
        ("/json", JSON, r#""secret""#, 400, "expected struct Person"),
        ("/json", JSON, "{}", 400, "has a missing field `age` at line 1 column 2"),
    ];
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(read));
        for (target, content_type, body, status, part) in cases {
            let mut call = request(Method::POST, target);
            let response = server.request(call.set_content_type(content_type).set_body(body)).await;
            let (seen, text) = brief(&response);
            assert!(
                seen == status && text.contains(part) && !text.contains("secret"),
                "{target} {body}: {text}"
            );
        }
    });
}

/// What the query is read as, or why it is not.
fn query<T: for<'a> Deserialize<'a> + std::fmt::Debug>(query: &str) -> String {
    match request(Method::GET, format!("/?{query}")).query_as::<T>() {
        Ok(value) => format!("{value:?}"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_ticked_box_is_true_however_a_framework_sends_it() {
    let cases = [
        ("news=false&news=true", true),
        ("news=0&news=1", true),
        ("news=true&news=false", true),
        ("news=&news=on", true),
        ("news=1", true),
        ("news=On", true),
        ("news=0", false),
        ("news=false", false),
    ];
    for (sent, expected) in cases {
        assert_eq!(query::<BTreeMap<String, bool>>(sent), format!(r#"{{"news": {expected}}}"#));
        assert_eq!(zerohttp::Args::from(sent).is_true("news"), expected, "{sent}");
    }
    for sent in ["news=maybe", "news", "news=1&news=maybe"] {
        assert!(query::<BTreeMap<String, bool>>(sent).contains("in `news`: expected"), "{sent}");
    }
}

#[test]
fn an_option_of_an_option_tells_a_blank_from_an_absent_name() {
    assert_eq!(query::<BTreeMap<String, Option<Option<u8>>>>("a="), r#"{"a": Some(None)}"#);
    assert_eq!(query::<BTreeMap<String, Option<Option<String>>>>("a="), r#"{"a": Some(Some(""))}"#);
}

#[test]
fn a_flattened_struct_is_read_as_any_other() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "it is read through `Debug`")]
    struct Page {
        limit: u32,
        q: Option<String>,
        near: Option<f64>,
        shift: Option<i8>,
        all: Option<bool>,
        id: Option<Vec<u8>>,
        tag: Option<Vec<String>>,
        role: Option<Role>,
        from: Option<Ipv4Addr>,
        to: Option<Ipv4Addr>,
        note: Option<String>,
    }
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "it is read through `Debug`")]
    struct Search {
        #[serde(flatten)]
        page: Page,
    }
    let cases = [
        ("limit=12", "limit: 12,"),
        ("q=12&limit=12", r#"limit: 12, q: Some("12"),"#),
        ("limit=1&near=1.5&shift=-2", "near: Some(1.5), shift: Some(-2),"),
        ("limit=1&near=&q=", r#"q: Some(""), near: None,"#),
        ("limit=1&all=1", "all: Some(true),"),
        ("limit=1&all=false&all=true", "all: Some(true),"),
        ("limit=1&id=7&tag=7", r#"id: Some([7]), tag: Some(["7"])"#),
        ("limit=1&id=7&id=8&tag=7&tag=8", r#"id: Some([7, 8]), tag: Some(["7", "8"])"#),
        ("limit=1&role=&q=", r#"q: Some(""), near: None,"#),
        ("limit=1&role=secret", "invalid in `role`: expected `Admin`"),
        ("limit=1&from=", "from: None"),
        ("q=&from=&limit=1&note=&to=", r#"limit: 1, q: Some(""),"#),
        ("q=&from=&limit=1&note=&to=", r#"from: None, to: None, note: Some("")"#),
        ("limit=1&q=&from=secret", "the query is invalid"),
        ("limit=&q=", "invalid in `limit`: expected u32"),
        ("q=x&limit=x", "invalid in `limit`: expected u32"),
        ("limit=-1", "invalid in `limit`: expected u32"),
        ("limit=1&limit=2", "invalid in `limit`: expected u32"),
        ("shift=1", "missing field `limit`"),
    ];
    for (sent, part) in cases {
        let read = query::<Search>(sent);
        assert!(read.contains(part), "{sent}: {read}");
    }
}

#[test]
fn a_field_that_is_not_optional_gets_its_blank_as_text() {
    #[derive(Debug, Deserialize)]
    #[serde(tag = "by")]
    #[expect(dead_code, reason = "it is read through `Debug`")]
    enum Filter {
        Peer { name: String, role: Role, from: Option<Ipv4Addr> },
    }
    let read = query::<Filter>("by=Peer&name=&from=&role=Admin");
    assert_eq!(read, r#"Peer { name: "", role: Admin, from: None }"#);
    let read = query::<Filter>("by=Peer&name=&from=&role=");
    assert_eq!(read, "the query is invalid in `role`: expected `Admin`");
}

#[test]
fn the_input_is_read_again_at_most_64_times() {
    thread_local!(static READS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    #[derive(Debug)]
    struct Counted<T>(T);
    impl<'a, T: Deserialize<'a>> Deserialize<'a> for Counted<T> {
        fn deserialize<D: serde::Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
            READS.set(READS.get() + 1);
            T::deserialize(input).map(Self)
        }
    }
    #[derive(Debug, Deserialize)]
    struct Flat<T> {
        #[serde(flatten)]
        _all: BTreeMap<String, T>,
    }
    fn reads<T: for<'a> Deserialize<'a> + std::fmt::Debug>(
        count: usize,
        value: &str,
    ) -> (bool, usize) {
        let sent = String::from_iter((0..count).map(|name| format!("{name}={value}&")));
        (query::<Counted<Flat<T>>>(&sent).starts_with("Counted"), READS.take())
    }
    assert_eq!([reads::<u8>(64, "1"), reads::<u8>(999, "1")], [(true, 65), (false, 65)]);
    assert_eq!(reads::<Option<Ipv4Addr>>(32, ""), (true, 65));
    assert_eq!(reads::<Option<Ipv4Addr>>(999, ""), (false, 33));
    assert!(matches!(reads::<Ipv4Addr>(999, ""), (false, ..=65)));
}

fn posted(target: &str, content_type: &str, coding: Coding, body: &str) -> Request {
    let (mut call, mut packed) = (request(Method::POST, target), Vec::new());
    coding::encode(coding, Level::Fastest, body.as_bytes(), &mut packed);
    call.set_content_type(content_type).set_header("Content-Encoding", coding.as_str());
    call.set_body(packed);
    call
}

#[test]
fn a_plain_handler_reads_coded_json_and_forms_under_the_limit() {
    let inputs = [
        ("/json", JSON, r#"{"age":7}"#, " ", "age: 7"),
        ("/form", FORM, "age=7", "&", "age: 7"),
        ("/fields", FORM, "age=7", "&", "1 fields"),
    ];
    in_each_setup(async |setup| {
        let handler = read.around(async |ctx, next| {
            if ctx.request.query("early").is_some() {
                ctx.read_body().await?;
            }
            next.run(ctx).await
        });
        let server = setup.serve(Server::new(handler).max_body_size(100_000));
        for (path, content_type, body, padding, part) in inputs {
            for &coding in Coding::ALL {
                for target in [path.to_owned(), format!("{path}?early")] {
                    let mut call = posted(&target, content_type, coding, body);
                    let answer = summary(&server.request(&mut call).await);
                    assert!(answer.starts_with("200") && answer.contains(part), "{answer}");

                    call.body_mut().pop();
                    assert_eq!(server.request(&mut call).await.status(), 400, "{target}");

                    let bomb = body.to_owned() + &padding.repeat(100_000);
                    let mut call = posted(&target, content_type, coding, &bomb);
                    assert_eq!(server.request(&mut call).await.status(), 413, "{target}");
                }
            }
            // Some clients name their charset there.
            for (label, status) in [("lzma", 415), ("UTF-8", 200)] {
                let mut call = posted(path, content_type, Coding::Identity, body);
                call.set_header("Content-Encoding", label);
                assert_eq!(server.request(&mut call).await.status(), status, "{path} {label}");
            }
        }
    });
}

#[test]
fn a_form_that_cannot_be_read_never_passes_for_an_empty_one() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(read));
        let many = "a=1&".repeat(1001);
        let mut call = posted("/fields", FORM, Coding::Identity, &many);
        assert_eq!(brief(&server.request(&mut call).await), (200, "1001 fields"));

        call.set_multipart((0..1001).fold(Writer::new(), |form, _| form.field("a", "1")));
        assert_eq!(server.request(&mut call).await.status(), 415);
        call.body_mut().truncate(100);
        assert_eq!(server.request(&mut call).await.status(), 415);
        call.set_content_type("text/plain").set_body("a=1");
        assert_eq!(server.request(&mut call).await.status(), 415);

        assert_eq!(server.text("/fields").await, "0 fields");
    });
}

#[test]
fn asking_for_an_unread_body_is_an_error_that_names_the_cure() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(read.around(async |ctx, _| {
            let error = read(ctx).await.unwrap_err();
            write!(ctx.response, "{}: {error}", error.status().as_u16());
            Ok(())
        })));
        for (target, content_type) in [("/json", JSON), ("/form", FORM), ("/fields", FORM)] {
            let mut call = posted(target, content_type, Coding::Identity, "1");
            let answer = summary(&server.request(&mut call).await);
            assert!(answer.starts_with("200 500: ") && answer.contains("read_body"), "{answer}");
        }
    });
}

#[test]
fn a_response_that_is_a_stream_is_neither_parsed_nor_recoded() {
    let mut response = Response::new();
    response.set_body_reader(&b"1"[..], Some(1));
    assert!(response.json::<u8>().unwrap_err().to_string().contains("stream"));
    assert!(response.decode_body(10).unwrap_err().to_string().contains("stream"));
    response.encode_body(Coding::ALL[0], Level::Fastest);
    assert_eq!((response.header("content-encoding"), response.body_len()), (None, Some(1)));
}

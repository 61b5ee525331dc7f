//! Responses and URLs that break the rules, but that curl and browsers read.

use zerohttp::client::ErrorKind;
use zerohttp::{Method, Uri, UriError};

use crate::support::*;

#[tokio::test]
async fn odd_framing_is_read_and_passed_on_well_formed_unless_the_end_is_in_doubt() {
    let chunks = "4\r\nbody\r\n0\r\n\r\n";
    // The fields, the body, and the fields that are left with whether the connection is kept.
    let cases = [
        ("CL: 4|CL: 4", "body", Some(("CL: 4", true))),
        ("CL: 4, 4", "body", Some(("CL: 4", true))),
        ("CL: ,04,|A: 1|CL: 4", "body", Some(("CL: 04|A: 1", true))),
        ("TE: Identity", "body", Some(("", false))),
        ("TE: identity|CL: 4", "body", Some(("CL: 4", false))),
        ("TE: chunked|TE: chunked", chunks, Some(("TE: chunked", false))),
        ("TE: identity, chunked|CL: 9", chunks, Some(("TE: chunked", false))),
        ("CL: 4|CL: 5", "body", None),
        ("CL: 4, 5", "body", None),
        ("CL: 4, x", "body", None),
        ("CL: ,", "body", None),
        ("TE: identity, gzip", "body", None),
    ];
    let spell = |it: &str| it.replace("CL", "Content-Length").replace("TE", "Transfer-Encoding");
    for (fields, body, expected) in cases {
        let wire =
            format!("HTTP/1.1 200 OK\r\n{}\r\n\r\n{body}", spell(fields).replace('|', "\r\n"));
        let client = closing_after(wire).build();
        let (result, Some((left, is_kept))) = (client.get("http://a/").await, expected) else {
            assert_eq!(failure(client.get("http://a/").await).0, ErrorKind::Protocol, "{fields}");
            continue;
        };
        let mut response = result.unwrap();
        let lines =
            response.headers().iter().map(|(name, value)| [name.as_bytes(), b": ", value].concat());
        assert_eq!(lines.collect::<Vec<_>>().join(&b'|'), spell(left).as_bytes(), "{fields}");
        assert_eq!((brief(&response).1, client.stats().connections_idle), ("body", is_kept.into()));
        response.headers_mut().strip_hop_by_hop();
        assert!(response.to_bytes().unwrap().ends_with(b"\r\n\r\nbody"));
    }
}

#[tokio::test]
async fn a_pasted_url_is_fetched_as_a_browser_would() {
    let (client, log) = answering(|_| ok(""));
    let client = client.build();
    let cases = [
        (" http://a.test/x \r\n", "a.test /x"),
        ("\u{feff}http://a.test/x\u{a0}", "a.test /x"),
        ("http://a.test/x\u{200b}", "a.test /x"),
        ("http://a.test/long\n\tpath", "a.test /longpath"),
        ("http://a.test/x\r\nInjected: 1", "a.test /xInjected:%201"),
        ("HTTP://A.test:80/my file?q=a b#c d", "a.test /my%20file?q=a%20b"),
        ("http://a.test:443", "a.test:443 /"),
        ("http:\\\\a.test\\x", "a.test /x"),
        ("http://a.test\\@b.test/", "a.test /@b.test/"),
        ("http://%61.test/é", "a.test /%C3%A9"),
        ("http://[::1]:80/ x", "[::1] /%20x"),
    ];
    for (url, expected) in cases {
        client.get(url).await.unwrap();
        let seen = log.last();
        assert_eq!(format!("{} {}", seen.field("host").unwrap(), seen.target()), expected);
    }
    for url in ["http://a b/", "http://a%2Fb.test/", "http://a%40b/", "http://a／b/", "http://a/\0"]
    {
        assert_eq!(failure(client.get(url).await).0, ErrorKind::InvalidUrl, "{url}");
    }
    let strict = request(Method::GET, "/").set_uri("http://a/b c");
    assert_eq!(strict, Err(UriError::ForbiddenByte { offset: 10 }));
}

#[test]
fn a_link_leads_where_it_does_in_a_browser() {
    let cases = [
        (" /lead", "http://a/lead"),
        ("g \n", "http://a/b/c/g"),
        ("/\\b.test/x", "http://b.test/x"),
        ("\\\\b.test\\x", "http://b.test/x"),
        ("/\t/b.test", "http://b.test/"),
        ("https:/\\b.test?x", "https://b.test/?x"),
    ];
    for (link, expected) in cases {
        let mut uri: Uri = "http://a/b/c/d".parse().unwrap();
        uri.resolve(link).unwrap();
        assert_eq!(uri.to_string(), expected, "{link:?}");
    }
}

#[tokio::test]
async fn an_international_name_needs_its_feature() {
    let (client, _) = answering(|seen| match seen.field("host").unwrap() {
        "a" => reply(302, "Location: http://Bücher.test:81/\r\n", ""),
        host => ok(host),
    });
    let client = client.build();
    for url in ["http://bücher.test:81/", "http://b%C3%BCcher.test:81/", "http://a/"] {
        let result = client.get(url).await;
        match cfg!(feature = "idna") {
            true => assert_eq!(text(result), "xn--bcher-kva.test:81"),
            false => assert!(result.unwrap_err().to_string().contains("`idna` feature")),
        }
    }
}

#[test]
fn a_reference_leads_to_the_host_that_a_browser_would_reach() {
    let cases = [
        (r"/\\b.test/x", "http://b.test/x"),
        (r"/\/b.test/x", "http://b.test/x"),
        ("///b.test/x", "http://b.test/x"),
        (r"https:\\\b.test", "https://b.test/"),
        (r"\lead", "http://a/lead"),
        ("/x\u{3000}", "http://a/x%E3%80%80"),
    ];
    for (reference, expected) in cases {
        let mut uri: zerohttp::Uri = "http://a/b/c/d".parse().unwrap();
        uri.resolve(reference).unwrap();
        assert_eq!(uri.to_string(), expected, "{reference}");
    }
}

#[cfg(feature = "json")]
#[test]
fn json_is_read_under_a_content_encoding_that_is_none() {
    let mut response = zerohttp::Response::new();
    response.set_body("7").set_header("Content-Encoding", "UTF-8");
    assert_eq!(response.json::<u8>().unwrap(), 7);
    assert!(response.set_header("Content-Encoding", "br").json::<u8>().is_err());
}

#[cfg(feature = "idna")]
#[tokio::test]
async fn an_address_may_be_an_international_name() {
    let client = answering(|seen| ok(seen.field("host").unwrap())).0.build_host("bücher.test");
    assert_eq!(text(client.unwrap().get("/").await), "xn--bcher-kva.test");
}

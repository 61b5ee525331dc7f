//! Cookies and the other field values that we read: they come back as they were set, and no text
//! turns into a second cookie, attribute or field.

#![no_main]

use zerohttp::text::{HttpDate, MediaType, parse_http_date};
use zerohttp::{Cookie, Request, Response};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    set_cookie_field(data);
    cookie_field(data);
    other_fields(data);
    let text = String::from_utf8_lossy(data);
    if let [name, value, path] = text.splitn(3, '|').collect::<Vec<_>>()[..] {
        untrusted_text(name, value, path);
    }
});

fn set_cookie_field(field: &[u8]) {
    let Some(cookie) = Cookie::parse(field) else { return };
    let mut response = Response::new();
    if response.set_cookie(&cookie).headers().check().is_err() {
        return assert!(response.headers().is_empty());
    }
    let again = response.cookie(cookie.name()).expect("the cookie was set");
    assert_eq!(again.value(), cookie.value());
    let name = cookie.name().to_ascii_lowercase();
    let path = cookie.path().or(name.starts_with("__host-").then_some("/"));
    assert_eq!((again.path(), again.max_age()), (path, cookie.max_age()));
    assert_eq!(again.same_site(), cookie.same_site());
    let is_for_http = name.starts_with("__http-") || name.starts_with("__host-http-");
    assert_eq!(again.is_http_only(), cookie.is_http_only() || is_for_http);
    assert!(again.is_secure() || !cookie.is_secure());
    assert!(again.max_age().is_some() || again.expires() == cookie.expires());
}

fn cookie_field(field: &[u8]) {
    let mut request = Request::new();
    if request.headers_mut().try_append("Cookie", field).is_err() {
        return;
    }
    let all = |request: &Request| -> Vec<(String, String)> {
        request.cookies().map(|(name, value)| (name.into(), value.into())).collect()
    };
    let mut expected = all(&request);
    let items = field.split(|&byte| byte == b';').filter(|item| !item.trim_ascii().is_empty());
    assert_eq!(expected.len(), items.count());
    if let Some((name, value)) = expected.first().filter(|(name, _)| name.is_ascii()) {
        assert_eq!(request.cookie(name), Some(value.as_str()));
    }

    request.set_cookie("sid", "7");
    expected.retain(|(name, _)| name != "sid");
    expected.push(("sid".into(), "7".into()));
    assert_eq!(all(&request), expected);
}

fn untrusted_text(name: &str, value: &str, path: &str) {
    let cookie = Cookie::new(name, value).with_path(path);
    let text = cookie.to_string();
    // Browsers keep a tab in a value.
    assert!(!text.bytes().any(|byte| byte != b'\t' && byte.is_ascii_control()));
    let plain = Cookie::new(name, "").with_path("/").to_string();
    assert_eq!(text.matches(';').count(), plain.matches(';').count());
    assert!(name.starts_with("__") || text.matches(';').count() == 1);

    let mut request = Request::new();
    if request.set_cookie(name, value).headers().check().is_ok() {
        assert!(request.cookies().map(|(name, _)| name).eq([name]));
    }
}

fn other_fields(value: &[u8]) {
    if let Some(time) = parse_http_date(value) {
        assert_eq!(parse_http_date(HttpDate(time).to_string()), Some(time));
    }
    let media_type = MediaType::new(value);
    let lengths = media_type.params().map(|param| param.name().len() + param.value_bytes().len());
    assert!(media_type.essence().len() + lengths.sum::<usize>() <= value.len());

    if let Some(name) = Response::new().set_header("Content-Disposition", value).file_name() {
        assert!(!name.contains(['/', '\\', '\0']) && !matches!(&*name, "" | "." | ".."));
    }

    let mut request = Request::new();
    request.set_header("Accept-Encoding", value).set_header("Connection", value);
    assert!(request.encoding_weight("gzip") <= 1000);
    let is_listed = request.headers().has_token("connection", "x-hop");
    request.set_header("X-Hop", "1").headers_mut().strip_hop_by_hop();
    assert_eq!(request.headers().contains("x-hop"), !is_listed);
    assert!(!request.headers().contains("connection"));
}

//! The jar against the cases of RFC 6265bis.

use super::*;

fn set(jar: &CookieJar, url: &str, field: &str) {
    jar.receive(&url.parse().unwrap(), field.as_bytes());
}

fn sent(jar: &CookieJar, url: &str) -> String {
    let cookies = jar.cookies(&url.parse().unwrap());
    let pairs: Vec<_> = cookies.iter().map(|it| format!("{}={}", it.name(), it.value())).collect();
    pairs.join("; ")
}

#[test]
fn a_cookie_goes_back_only_where_it_belongs() {
    let cases = [
        ("http://a.com/", "k=v", "http://a.com:81/x", true),
        ("http://a.com/", "k=v", "http://www.a.com/", false),
        ("http://www.a.com/", "k=v; Domain=.A.com", "http://api.a.com/", true),
        ("http://bada.com/", "k=v; Domain=a.com", "http://a.com/", false),
        ("http://a.com/", "k=v; Domain=com", "http://b.com/", false),
        ("http://a.com./", "k=v; Domain=com.", "http://b.com./", false),
        ("http://10.0.0.1/", "k=v; Domain=0.0.1", "http://11.0.0.1/", false),
        ("http://localhost/", "k=v; Domain=localhost", "http://localhost/", true),
        ("http://a.com/docs/page", "k=v", "http://a.com/docs", true),
        ("http://a.com/docs/page", "k=v", "http://a.com/docs2", false),
        ("https://a.com/", "k=v; Secure", "http://a.com/", false),
        ("https://a.com/", "k=v; Secure", "https://a.com/", true),
        ("http://a.com/", "k=v; Secure", "https://a.com/", false),
        ("https://a.com/", "__Host-k=v; Secure; Domain=a.com", "https://a.com/", false),
        ("https://a.com/", "__Host-k=v; Secure", "https://a.com/", false),
        ("https://a.com/", "__Host-k=v; Secure; Path=/", "https://a.com/", true),
        ("https://a/", "__Host-k=v; Secure; Path=/; Domain=a", "https://a/", false),
        ("http://a.com/", "k=v; Domain=..a.com", "http://a.com/", false),
        ("http://a.com/", "k=v; Domain=.", "http://a.com/", true),
        ("http://localhost/", "k=v; Secure", "http://localhost:81/", true),
        ("http://app.localhost/", "k=v; Secure", "http://app.localhost/", true),
        ("http://127.0.0.1/", "k=v; Secure", "http://127.0.0.1/", true),
        ("http://[::1]/", "k=v; Secure", "http://[::1]/", true),
        ("http://localhost.a.com/", "k=v; Secure", "http://localhost.a.com/", false),
        ("http://a.com/", "k=v; Expires=Tue, 01-Jan-1980 00:00:00 GMT", "http://a.com/", false),
        ("http://a.com/", "k=v; Max-Age=99999999999999999999", "http://a.com/", true),
    ];
    for (from, field, to, is_sent) in cases {
        let jar = CookieJar::new();
        set(&jar, from, field);
        assert_eq!(!sent(&jar, to).is_empty(), is_sent, "{field} from {from} to {to}");
    }
}

#[test]
fn cookies_are_ordered_replaced_and_deleted() {
    let jar = CookieJar::new();
    for field in ["a=1", "b=2; Path=/x", "c=3", "a=4", "c=; Max-Age=0", "s=1; Secure"] {
        set(&jar, "https://a.com/", field);
    }
    set(&jar, "http://a.com/", "s=2");
    assert_eq!(sent(&jar, "https://a.com/x"), "b=2; a=4; s=1");
}

#[test]
fn the_cookie_used_longest_ago_makes_room() {
    let jar = CookieJar::with_limits(3, 2);
    for (url, field) in [("a", "x=1"), ("a", "y=2"), ("a", "z=3"), ("b", "x=4"), ("c", "x=5")] {
        set(&jar, &format!("http://{url}/"), field);
    }
    assert_eq!(
        ["a", "b", "c"].map(|it| sent(&jar, &format!("http://{it}/"))),
        ["z=3", "x=4", "x=5"]
    );
}

#[test]
fn longer_paths_come_first_and_then_older_cookies_whatever_their_domain() {
    let jar = CookieJar::new();
    for field in
        ["a=1; Domain=a.test", "s=wide", "s=narrow; Domain=a.test; Path=/app", "a=2; Domain=a.test"]
    {
        set(&jar, "http://www.a.test/", field);
    }
    assert_eq!(sent(&jar, "http://www.a.test/app"), "s=narrow; a=2; s=wide");
}

#[test]
fn plain_http_cannot_crowd_out_a_secure_cookie() {
    for spread in [1, 100] {
        let jar = CookieJar::with_limits(200, 150);
        set(&jar, "https://0.a.test/", "sid=secret; Secure");
        (0..400)
            .for_each(|n| set(&jar, &format!("http://{}.a.test/", n % spread), &format!("c{n}=")));
        set(&jar, "http://0.a.test/", "sid=plain");
        let sent = sent(&jar, "https://0.a.test/");
        assert!(sent.starts_with("sid=secret") && !sent.contains("plain"), "{sent}");
    }
}

#[test]
fn sizes_and_ages_have_their_limits() {
    for (len, is_kept) in [(4095, true), (4096, false)] {
        let jar = CookieJar::new();
        set(&jar, "http://a.test/", &format!("k={}; Domain=a.test; Path=/", "v".repeat(len)));
        assert_eq!(!sent(&jar, "http://a.test/").is_empty(), is_kept);
    }
    for (len, is_ignored) in [(1023, false), (1024, true)] {
        let jar = CookieJar::new();
        set(&jar, "http://a.test/", &format!("k=v; Path=/{}", "p".repeat(len)));
        assert_eq!(!sent(&jar, "http://a.test/").is_empty(), is_ignored);
    }
}

#[test]
fn a_public_suffix_gets_no_cookies() {
    let cases = [
        ("a.co.uk", "co.uk", "b.co.uk", false),
        ("a.github.io", "github.io", "b.github.io", false),
        ("a.co.uk.", "co.uk.", "b.co.uk.", false),
        ("github.io", "github.io", "b.github.io", false),
        ("github.io", "github.io", "github.io", true),
        ("www.a.co.uk", "a.co.uk", "api.a.co.uk", true),
        ("www.a.internal", "a.internal", "api.a.internal", true),
    ];
    for (from, domain, to, is_sent) in cases {
        let jar = CookieJar::new();
        set(&jar, &format!("http://{from}/"), &format!("k=v; Domain={domain}"));
        assert_eq!(!sent(&jar, &format!("http://{to}/")).is_empty(), is_sent, "{domain} {to}");
    }
}

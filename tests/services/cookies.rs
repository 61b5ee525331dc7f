use std::time::{Duration, SystemTime};

use zerohttp::{Cookie, CookieKey, Request, Response, SameSite};

fn key(byte: u8) -> CookieKey {
    CookieKey::new([byte; 32]).unwrap()
}

/// What is read of `cookie` if a browser sends it back as `name`: as signed, and as encrypted.
fn read(cookie: &Cookie<'_>, name: &str, key: &CookieKey) -> [Option<String>; 2] {
    let (mut response, mut request) = (Response::new(), Request::new());
    let value = response.set_cookie(cookie).cookie(cookie.name()).unwrap().value().to_owned();
    request.set_header("Cookie", format!("{name}=stale; {name}={value}"));
    [request.signed_cookie(name, key), request.encrypted_cookie(name, key)]
}

#[test]
fn any_text_comes_back_under_its_own_name_and_key_alone() {
    for text in ["", "plain", " é;\"%41\r\n:="] {
        let cookie = Cookie::new("user", text).with_max_age(Duration::from_secs(600));
        let (signed, encrypted) = (key(1).sign(cookie.clone()), key(1).encrypt(cookie));
        assert!(!encrypted.value().contains("plain"));
        for (sealed, expected) in [(signed, [Some(text), None]), (encrypted, [None, Some(text)])] {
            assert_eq!(
                read(&sealed, "user", &key(2).or_older(key(1))),
                expected.map(|it| it.map(Into::into))
            );
            assert_eq!(read(&sealed, "user", &key(2)), [None, None]);
            assert_eq!(read(&sealed, "use", &key(1)), [None, None]);
            let edited = sealed.clone().with_value(format!("{}A", sealed.value()));
            assert_eq!(read(&edited, "user", &key(1)), [None, None]);
        }
    }
    assert!(CookieKey::new([0; 31]).is_err());
}

#[test]
fn one_that_has_expired_is_not_read() {
    let past = SystemTime::now() - Duration::from_secs(5);
    for cookie in [
        Cookie::new("a", "b").with_expires(past),
        Cookie::new("a", "b").with_max_age(Duration::ZERO),
    ] {
        assert_eq!(read(&key(1).sign(cookie.clone()), "a", &key(1)), [None, None]);
        assert_eq!(read(&key(1).encrypt(cookie), "a", &key(1)), [None, None]);
    }
}

#[test]
fn a_lifetime_that_is_set_after_sealing_holds_too() {
    let plain = || Cookie::new("a", "b");
    let past = SystemTime::now() - Duration::from_secs(5);
    for sealed in [key(1).sign(plain()), key(1).encrypt(plain())] {
        let for_an_hour = sealed.clone().with_max_age(Duration::from_secs(3600));
        assert_eq!(read(&for_an_hour, "a", &key(1)), read(&sealed, "a", &key(1)));
        assert_eq!(read(&for_an_hour.with_max_age(Duration::ZERO), "a", &key(1)), [None, None]);
        assert_eq!(read(&sealed.into_owned().with_expires(past), "a", &key(1)), [None, None]);
    }
}

/// Version 0.1.0 sealed these. Browsers hold such cookies, so every release has to read them.
#[test]
fn those_of_the_first_format_are_read() {
    let vectors = [
        (
            "user",
            Some("a b"),
            "0/bpE2O7VWAhCkXiYEbdd4EbZ8ffEHVhe404r0ae6dw=user=:a%20b",
            "4HsAH0c3rnCDu2Oal7uw6swLiTIJ4Ef+omL1S0IgtQ5eBpS7F8iV",
        ),
        (
            "user",
            Some(""),
            "cpR+OMMEhXhuGiy+Z9Y4Xj39Jy0TKYXIx0Jko0U0ypg=user=:",
            "dzHOGbikND0TFZoy+g0/IJ38kw9Yo87oO58TkhTGL1w3SQ==",
        ),
        (
            "user",
            Some(".."),
            "bwfp8kQXXlAhdk0ct62QLRVeVL5UuSArjlU8X5OV834=user=:..",
            "vFLIDknp5qZ5jg12df2rpS4uS6vsrX0bG+toeUuhzHgPtvra",
        ),
        (
            "__Host-user",
            Some("Zoë; 日本=\"%41\""),
            "Rt2IKYwUkUBNmHB77qYA+kL2HzvvJ7CxnmSvzKVYQGM=__Host-user=:Zo%C3%AB%3B%20%E6%97%A5%E6%9C%AC%3D%22%2541%22",
            "2hZmrandWL3SzNKBlJNMpYpYwrWqhk74kHW/A7Suk9dHvjNPXxiX6vOnPT815VkdTZbubDSF3UtwWrJszWV8mjqj2L7Ue1T5lguW4xZmahcEH/ePlNYw",
        ),
        (
            "user",
            Some("ann"),
            "hq2U0+vNeB3xN5aJ/ZBQHNpSeE4AYQ54rOkcd+Lmk0A=user=32503680000:ann",
            "gRJXbfBTgKPGwkgvqEWvcDobbaM7ZjGffBxJWrqBJvrrdaakbGQxDytS1awJ6wng",
        ),
        (
            "user",
            Some("rotated"),
            "cg7Pvja87fX65H5WljQd5i0S6pcA3NxnlZnCCAKvLPg=user=:rotated",
            "7VdW20RIti7oMmAvAsFK3JpRtCZVaeFm/dDIZCn8WE7ZUGO1EQKxk5g=",
        ),
        (
            "user",
            None,
            "fsLhRPrd1KVP6NgAN4Q6AokfXWxos2dkZpAoxxJzOtM=user=1000000000:late",
            "Js8pbEyWCuxQicCgwwPv9Q8Bh5JFZy2QQJgjjsjxvWZZ4Q7+jxZ0JiMHMn3pQ9qm",
        ),
    ];
    // The one called "rotated" has the older key.
    let key = key(1).or_older(key(2));
    for (name, value, signed, encrypted) in vectors {
        assert_eq!(read(&Cookie::new(name, signed), name, &key)[0].as_deref(), value);
        assert_eq!(read(&Cookie::new(name, encrypted), name, &key)[1].as_deref(), value);
    }
}

fn written(cookie: Cookie<'_>) -> Result<String, zerohttp::InvalidField> {
    let mut response = Response::new();
    response.set_cookie(cookie).headers().check()?;
    Ok(response.header("set-cookie").unwrap().to_owned())
}

#[test]
fn they_get_safe_attributes_unless_others_are_set() {
    let plain = || Cookie::new("user", "ann");
    let cases = [
        (plain(), "Path=/; HttpOnly; SameSite=Lax"),
        (plain().with_path("/app"), "Path=/app; HttpOnly; SameSite=Lax"),
        (plain().with_http_only(false), "Path=/; SameSite=Lax"),
        (plain().with_same_site(SameSite::None), "Path=/; Secure; HttpOnly; SameSite=None"),
    ];
    for (cookie, attributes) in cases {
        for sealed in [key(1).sign(cookie.clone()), key(1).encrypt(cookie)] {
            assert_eq!(written(sealed).unwrap().split_once("; ").unwrap().1, attributes);
        }
    }
}

#[test]
fn expiring_by_name_reaches_the_path_that_sealing_gives() {
    let mut response = Response::new();
    response.expire_cookie(Cookie::new("user", ""));
    let fields: Vec<_> = response.headers().get_all("set-cookie").collect();
    assert_eq!(fields, ["user=; Max-Age=0", "user=; Max-Age=0; Path=/"]);

    // One that this response sets there stays.
    response.set_cookie(Cookie::new("user", "ann").with_path("/"));
    response.expire_cookie(Cookie::new("user", ""));
    let fields: Vec<_> = response.headers().get_all("set-cookie").collect();
    assert_eq!(fields, ["user=ann; Path=/", "user=; Max-Age=0"]);
}

#[test]
fn a_cookie_that_browsers_would_drop_is_an_error() {
    let text = |len| "x".repeat(len);
    assert!(written(Cookie::new("a", text(4095)).with_path(format!("/{}", text(1023)))).is_ok());
    let cases = [
        (Cookie::new("a", text(4096)), "4096 bytes"),
        (key(1).encrypt(Cookie::new("user", text(3120))), "4096 bytes"),
        (key(1).sign(Cookie::new("user", "é".repeat(700))), "4096 bytes"),
        (Cookie::new("a", "1").with_path(format!("/{}", text(1024))), "1024"),
        (Cookie::new("__Host-a", "1").with_domain("a.test"), "`__Host-`"),
        (Cookie::new("__Host-a", "1").with_path("/app"), "`__Host-`"),
    ];
    for (cookie, cause) in cases {
        assert!(written(cookie).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_cookie_that_is_parsed_and_sent_on_is_unchanged() {
    for field in [&b"a=caf\xe9"[..], b"\xe9=1; Path=/caf\xe9", b"my cart=a\tb"] {
        let mut response = Response::new();
        response.set_cookie(Cookie::parse(field).unwrap().into_owned());
        assert_eq!(response.headers().get_bytes("set-cookie"), Some(field));
    }
}

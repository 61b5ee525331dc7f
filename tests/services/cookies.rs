use std::time::{Duration, SystemTime};

use zerohttp::{Cookie, CookieKey, Request, Response};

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

/// Browsers hold such cookies, so every release has to read them.
#[test]
fn those_of_the_first_format_are_read() {
    let signed = Cookie::new("user", "0/bpE2O7VWAhCkXiYEbdd4EbZ8ffEHVhe404r0ae6dw=user=:a%20b");
    let encrypted = Cookie::new("user", "4HsAH0c3rnCDu2Oal7uw6swLiTIJ4Ef+omL1S0IgtQ5eBpS7F8iV");
    assert_eq!(read(&signed, "user", &key(1))[0].as_deref(), Some("a b"));
    assert_eq!(read(&encrypted, "user", &key(1))[1].as_deref(), Some("a b"));
}

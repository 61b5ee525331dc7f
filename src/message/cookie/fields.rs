//! Cookies in messages: `Cookie` in a request, and `Set-Cookie` in a response.

use std::borrow::Borrow;
use std::time::Duration;

use super::{Attributes, Cookie, Text, is_name, is_value};
use crate::message::lossy::as_utf8;
use crate::message::text::split_at_first;
use crate::message::{InvalidField, Request, Response};
use crate::spare_buffers::with_scratch;

/// Cookies.
impl Request {
    /// The value of the first cookie called `name`.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_cookie("sid", "7").set_cookie("theme", "dark");
    /// assert_eq!(request.header("cookie"), Some("sid=7; theme=dark"));
    /// assert_eq!(request.cookie("theme"), Some("dark"));
    /// ```
    ///
    /// Quotes around it are dropped, and nothing is percent-decoded. What is not UTF-8 reads as
    /// U+FFFD, which allocates.
    pub fn cookie(&self, name: &str) -> Option<&str> {
        let lossy = || self.cookies().find(|(other, _)| *other == name).map(|(_, text)| text);
        as_utf8(self.cookie_bytes(name)?).or_else(lossy)
    }

    /// Like [`cookie`](Self::cookie), as exact bytes.
    pub fn cookie_bytes(&self, name: &str) -> Option<&[u8]> {
        let mut pairs = self.headers().get_all_bytes("cookie").flat_map(items).map(pair);
        pairs.find(|(other, _)| *other == name.as_bytes()).map(|(_, value)| value)
    }

    /// The name and value of every cookie, in order, duplicates included. An item without `=` is
    /// a value with an empty name, as browsers mean it.
    pub fn cookies(&self) -> impl Iterator<Item = (&str, &str)> {
        // Text that is cut at ASCII bytes is still text.
        let text = |bytes| as_utf8(bytes).unwrap_or_default();
        let pairs = self.headers().get_all("cookie").map(str::as_bytes).flat_map(items).map(pair);
        pairs.map(move |(name, value)| (text(name), text(value)))
    }

    /// Sends the cookie `name` with this one value.
    ///
    /// A `;` or a control byte in either, or a `=` in the name, is
    /// [refused](crate::Headers#refused-fields).
    pub fn set_cookie(&mut self, name: &str, value: impl AsRef<[u8]>) -> &mut Self {
        if is_name(name.as_bytes()) && is_value(value.as_ref()) {
            self.rewrite_cookies(name, Some(value.as_ref()));
        } else {
            self.headers_mut().remember(Err(InvalidField::Cookie));
        }
        self
    }

    /// Removes every cookie called `name`, and says whether there was one.
    pub fn remove_cookie(&mut self, name: &str) -> bool {
        let present = self.cookie_bytes(name).is_some();
        if present {
            self.rewrite_cookies(name, None);
        }
        present
    }

    /// Joins all cookies in one field (RFC 6265 §5.4), with `name` last or left out.
    fn rewrite_cookies(&mut self, name: &str, value: Option<&[u8]>) {
        with_scratch(|line| {
            let old = self.headers().get_all_bytes("cookie").flat_map(items);
            for item in old.filter(|item| pair(item).0 != name.as_bytes()) {
                line.extend(b"; ".iter().chain(item));
            }
            if let Some(value) = value {
                line.extend([b"; ", name.as_bytes(), b"=", value].into_iter().flatten());
            }
            match line.strip_prefix(b"; ") {
                Some(line) => _ = self.headers_mut().set("Cookie", line),
                None => _ = self.headers_mut().remove("cookie"),
            }
        });
    }
}

fn items(field: &[u8]) -> impl Iterator<Item = &[u8]> {
    field.split(|&byte| byte == b';').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn pair(item: &[u8]) -> (&[u8], &[u8]) {
    let (name, value) = match split_at_first(item, b'=') {
        (name, Some(value)) => (name.trim_ascii(), value.trim_ascii()),
        (value, None) => (&[][..], value),
    };
    if let [b'"', inner @ .., b'"'] = value { (name, inner) } else { (name, value) }
}

/// Cookies.
impl Response {
    /// The cookie called `name` that this response sets; the last, if there are several.
    pub fn cookie(&self, name: &str) -> Option<Cookie<'_>> {
        self.cookies().filter(|cookie| cookie.name() == name).last()
    }

    /// Every cookie that this response sets, in order. A field that names none is skipped.
    pub fn cookies(&self) -> impl Iterator<Item = Cookie<'_>> {
        self.headers().get_all_bytes("set-cookie").filter_map(Cookie::parse)
    }

    /// Sets a cookie, in place of an earlier one with the same name, domain and path.
    ///
    /// A `;` or a control byte anywhere in it, or a `=` in its name, is
    /// [refused](crate::Headers#refused-fields). So is a cookie that browsers would drop: one with over
    /// 4096 bytes of name and value, over 1024 of path or domain, or a scope that its
    /// [prefix](Cookie#prefixes) forbids.
    pub fn set_cookie<'a>(&mut self, cookie: impl Borrow<Cookie<'a>>) -> &mut Self {
        let cookie = cookie.borrow();
        match cookie.check() {
            Ok(()) => {
                self.remove_cookies(|other| cookie.replaces(other));
                let write = |out: &mut Vec<u8>| cookie.write(out, cookie.value_bytes());
                self.headers_mut().claim_addition(b"Set-Cookie");
                self.headers_mut().append_with(b"Set-Cookie", write);
            }
            refusal => _ = self.headers_mut().remember(refusal),
        }
        self
    }

    /// Tells the client to delete the cookie of this name, domain and path. Its value and lifetime do
    /// not matter.
    ///
    /// Without a path, it is deleted both in the request's directory and at `/`, where signed and
    /// encrypted ones are, unless this response sets it there.
    pub fn expire_cookie<'a>(&mut self, cookie: impl Borrow<Cookie<'a>>) -> &mut Self {
        let cookie = cookie.borrow();
        let expired = Cookie {
            domain: cookie.domain.as_ref().map(Text::borrowed),
            path: cookie.path.as_ref().map(Text::borrowed),
            attributes: Attributes { max_age: Some(Duration::ZERO), ..cookie.attributes },
            ..Cookie::of(cookie.name.borrowed(), Text::new(""))
        };
        self.set_cookie(&expired);
        if expired.path.is_none() {
            let at_root = expired.with_path("/");
            if !self.cookies().any(|other| at_root.replaces(&other)) {
                self.set_cookie(at_root);
            }
        }
        self
    }

    /// Takes every cookie called `name` out of this response, and says whether there was one. The
    /// client keeps what it has; see [`expire_cookie`](Self::expire_cookie).
    pub fn remove_cookie(&mut self, name: &str) -> bool {
        self.remove_cookies(|cookie| cookie.name() == name)
    }

    fn remove_cookies(&mut self, is_unwanted: impl Fn(&Cookie<'_>) -> bool) -> bool {
        let present = self.cookies().any(|cookie| is_unwanted(&cookie));
        if present {
            self.headers_mut().retain(|name, value| {
                !name.eq_ignore_ascii_case("set-cookie")
                    || !Cookie::parse(value).is_some_and(|cookie| is_unwanted(&cookie))
            });
        }
        present
    }
}

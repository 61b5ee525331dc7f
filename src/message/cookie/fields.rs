//! Cookies in messages: `Cookie` in a request, and `Set-Cookie` in a response.

use std::borrow::{Borrow, Cow};
use std::io::Write as _;
use std::time::Duration;

use super::{Attributes, Cookie, is_name, is_value};
use crate::message::text::split_at_first;
use crate::message::{InvalidField, Request, Response, dual, with_scratch};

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
    /// Quotes around it are dropped, and nothing is percent-decoded. A value that is not UTF-8 is
    /// read as Latin-1, which allocates.
    pub fn cookie(&self, name: &str) -> Option<&str> {
        let as_latin1 = || self.cookies().find(|(other, _)| *other == name).map(|(_, text)| text);
        str::from_utf8(self.cookie_bytes(name)?).ok().or_else(as_latin1)
    }

    /// Like [`cookie`](Self::cookie), as exact bytes.
    pub fn cookie_bytes(&self, name: &str) -> Option<&[u8]> {
        let mut pairs = self.headers().get_all_bytes("cookie").flat_map(items).map(pair);
        pairs.find(|(other, _)| *other == name.as_bytes()).map(|(_, value)| value)
    }

    /// The name and value of every cookie, in order, duplicates included. An item without `=` is
    /// a value with an empty name, as browsers mean it.
    pub fn cookies(&self) -> impl Iterator<Item = (&str, &str)> {
        // One Latin-1 cookie makes its whole field read as Latin-1, which must not garble the rest.
        let exact = self.headers().get_all_bytes("cookie").flat_map(items);
        let text = self.headers().get_all("cookie").map(str::as_bytes).flat_map(items);
        exact.zip(text).map(|(exact, text)| {
            let (name, value) = pair(if str::from_utf8(exact).is_ok() { exact } else { text });
            (dual::text(name), dual::text(value))
        })
    }

    /// Sends the cookie `name` with this one value.
    ///
    /// A `;` or a control byte in either, or a `=` or a space in the name, is
    /// [refused](crate::Headers#refused-fields).
    pub fn set_cookie(&mut self, name: &str, value: &str) -> &mut Self {
        if is_name(name) && is_value(value) {
            self.rewrite_cookies(name, Some(value));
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
    fn rewrite_cookies(&mut self, name: &str, value: Option<&str>) {
        with_scratch(|line| {
            let old = self.headers().get_all_bytes("cookie").flat_map(items);
            for item in old.filter(|item| pair(item).0 != name.as_bytes()) {
                line.extend(b"; ".iter().chain(item));
            }
            if let Some(value) = value {
                line.extend(["; ", name, "=", value].into_iter().flat_map(str::bytes));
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
    /// A `;` or a control byte anywhere in it, or a `=` or a space in its name, is
    /// [refused](crate::Headers#refused-fields).
    pub fn set_cookie<'a>(&mut self, cookie: impl Borrow<Cookie<'a>>) -> &mut Self {
        let cookie = cookie.borrow();
        if cookie.is_valid() {
            self.remove_cookies(|other| cookie.replaces(other));
            self.headers_mut().append_with(b"Set-Cookie", |out| {
                write!(out, "{cookie}").expect("writing to a Vec cannot fail");
            });
        } else {
            self.headers_mut().remember(Err(InvalidField::Cookie));
        }
        self
    }

    /// Tells the client to delete a cookie. Give it the domain and path that it was set with, or
    /// the client takes it for another; its value and lifetime do not matter. A name such as
    /// `__Host-sid` gets the attributes that its [prefix](Cookie#prefixes) calls for.
    pub fn expire_cookie<'a>(&mut self, cookie: impl Borrow<Cookie<'a>>) -> &mut Self {
        let cookie = cookie.borrow();
        self.set_cookie(Cookie {
            domain: cookie.domain().map(Cow::from),
            path: cookie.path().map(Cow::from),
            attributes: Attributes { max_age: Some(Duration::ZERO), ..cookie.attributes },
            ..Cookie::new(cookie.name(), "")
        })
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

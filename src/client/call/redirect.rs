//! Following redirects (RFC 9110 §15.4), on a copy of the caller's request.

use http::Method;

use crate::client::destination::Key;
use crate::client::exchange::head::is_credential;
use crate::client::settings::Settings;
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Request, Response};

/// Fields that describe a body, and go when it does.
const ABOUT_BODY: [&str; 10] = [
    "content-digest",
    "content-encoding",
    "content-language",
    "content-length",
    "content-location",
    "content-type",
    "digest",
    "expect",
    "trailer",
    "transfer-encoding",
];

/// Where `response` redirects to. Without a `Location` it is a response like any other.
#[inline]
pub(super) fn location(response: &Response) -> Option<&[u8]> {
    match response.status().as_u16() {
        301..=303 | 307 | 308 => response.headers().get_bytes("location"),
        _ => None,
    }
}

/// The redirects of one call.
pub(super) struct Redirects<'a> {
    followed: usize,
    max: usize,
    keeps_post: bool,
    settings: &'a Settings,
}

/// Where the next request goes.
pub(super) enum Next {
    /// Nowhere: the response is final.
    Stop,
    SameOrigin,
    OtherOrigin,
}

impl<'a> Redirects<'a> {
    pub(super) fn new(max: usize, keeps_post: bool, settings: &'a Settings) -> Self {
        Self { followed: 0, max, keeps_post, settings }
    }

    /// Turns `request` into the one that `response` asks for.
    pub(super) fn next(
        &mut self,
        request: &mut Request,
        response: &Response,
    ) -> Result<Next, Error> {
        let Some(location) = location(response) else { return Ok(Next::Stop) };
        let from = request.uri().authority().map(Box::<str>::from);
        let next = match self.followed < self.max {
            true => self.redirect(request, response.status().as_u16(), location),
            false => Err(format!("got more than {} redirects; see `max_redirects`", self.max)),
        };
        self.followed += 1;
        next.map_err(|cause| {
            Error::new(ErrorKind::Redirect, Phase::Redirect, cause).named(from).sent(true)
        })
    }

    fn redirect(
        &self,
        request: &mut Request,
        status: u16,
        location: &[u8],
    ) -> Result<Next, String> {
        let mut uri = request.uri().clone();
        uri.resolve(location).map_err(|cause| format!("Location is not usable: {cause}"))?;
        uri.remove_default_port();
        let to = Key::of(&uri).map_err(|_| "Location is not an http or https URL")?;

        // The addresses of a fixed host are one service.
        let is_fixed = |key| self.settings.fixed.as_ref().is_some_and(|it| it.includes(key));
        let is_same = |from| from == to || (is_fixed(from) && is_fixed(to));
        let next = if Key::of(request.uri()).is_ok_and(is_same) {
            if uri.username().is_none() {
                uri.copy_userinfo(request.uri());
            }
            Next::SameOrigin
        } else if self.settings.fixed.is_some() {
            return Ok(Next::Stop);
        } else {
            request.headers_mut().retain(|name, _| !is_credential(name));
            Next::OtherOrigin
        };
        if uri.fragment().is_none() {
            uri.set_fragment(request.uri().fragment());
        }
        *request.uri_mut() = uri;

        let becomes_get = match status {
            301 | 302 => *request.method() == Method::POST && !self.keeps_post,
            status => status == 303,
        };
        if becomes_get {
            if *request.method() != Method::HEAD {
                request.set_method(Method::GET);
            }
            request.parts_mut().clear_content();
            request.headers_mut().retain(|name, _| !is_about_body(name));
        } else if request.parts.body.is_spent() {
            return Err(format!("a {status} asks for the body again, but it was a stream"));
        }
        Ok(next)
    }
}

fn is_about_body(name: &str) -> bool {
    ABOUT_BODY.iter().any(|it| it.eq_ignore_ascii_case(name))
}

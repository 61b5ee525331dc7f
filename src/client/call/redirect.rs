//! Following redirects (RFC 9110 §15.4), on a copy of the caller's request.

use http::Method;

use crate::client::destination::Key;
use crate::client::exchange::cross_origin::is_about_body;
use crate::client::settings::Settings;
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Request, Response};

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
        let is_same = |from| match self.settings.fixed {
            Some(_) => from == to || (is_fixed(from) && is_fixed(to)),
            None => from == to || is_upgrade(from, to),
        };
        let next = if Key::of(request.uri()).is_ok_and(is_same) {
            if uri.username().is_none() {
                uri.copy_userinfo(request.uri());
            }
            Next::SameOrigin
        } else if self.settings.fixed.is_some() {
            return Ok(Next::Stop);
        } else {
            let fields = request.headers_mut();
            fields.retain(|name, _| self.settings.harmless_fields.include(name));
            if self.settings.verbatim_headers {
                fields.set("Host", uri.authority().unwrap_or_default());
            }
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

/// Whether a redirect only moves the host from port 80 to HTTPS. Whoever is there could already read
/// the request.
fn is_upgrade(from: Key<'_>, to: Key<'_>) -> bool {
    from == Key { tls: false, port: 80, ..to } && to.tls && to.port == 443
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_follows_its_own_host_to_https_and_nowhere_else() {
        let cases = [
            ("http://a/", "https://a/", true),
            ("https://a/", "http://a/", false),
            ("http://a/", "https://a:444/", false),
            ("http://a:81/", "https://a/", false),
            ("http://a/", "https://www.a/", false),
        ];
        for (from, to, is_kept) in cases {
            let mut request = Request::new();
            request.set_header("X-Api-Key", "1").set_uri(from).unwrap();
            let settings = Settings::default();
            Redirects::new(1, false, &settings).redirect(&mut request, 301, to.as_bytes()).unwrap();
            assert_eq!(request.headers().contains("x-api-key"), is_kept, "{from} to {to}");
        }
    }
}

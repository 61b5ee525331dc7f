//! Following redirects (RFC 9110 §15.4), on a copy of the caller's request.

use http::Method;

use super::run::Next;
use crate::client::attempt::AttemptState;
use crate::client::cross_origin::is_about_body;
use crate::client::destination::Key;
use crate::client::settings::Settings;
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Request, Response, Uri};

#[inline]
pub(super) fn is_redirect(response: &Response) -> bool {
    location(response).is_some()
}

/// Where `response` redirects to. Without a `Location` it is a response like any other.
#[inline]
fn location(response: &Response) -> Option<&[u8]> {
    match response.status().as_u16() {
        301..=303 | 307 | 308 => response.headers().get_bytes("location"),
        _ => None,
    }
}

/// The redirects of one call.
pub(super) struct Redirects {
    /// The request that the last of them has asked for.
    pub(super) request: Request,
    /// Its whole URL.
    url: Uri,
    /// Whether it is sent with a bare target, so that each of a fixed host's addresses gets its own `Host`.
    is_hostless: bool,
    followed: usize,
    max: usize,
    keeps_post: bool,
}

/// Where a redirect leads.
enum Hop {
    /// Away from a fixed host, so it is not followed.
    Outside,
    SameOrigin,
    OtherOrigin,
}

impl Redirects {
    pub(super) fn new(
        first: &Request,
        max: usize,
        keeps_post: bool,
        settings: &Settings,
    ) -> Box<Self> {
        Box::new(Self {
            request: first.clone(),
            url: settings.url_of(first).into_owned(),
            is_hostless: settings.fixed.is_some() && !first.uri().has_destination(),
            followed: 0,
            max,
            keeps_post,
        })
    }

    /// Makes the request that `response` asks for. If that is the last response, it gets its URL.
    pub(super) fn follow(
        &mut self,
        state: &mut AttemptState<'_>,
        response: &mut Response,
    ) -> Result<Next, Error> {
        // An interceptor has sent the request elsewhere.
        if let Some(sent) = response.uri() {
            self.url.clone_from(sent);
        }
        match self.next_hop(response, &state.connector().settings)? {
            None | Some(Hop::Outside) => {
                std::mem::swap(response.uri_slot(), &mut self.url);
                return Ok(Next::Done);
            }
            Some(Hop::SameOrigin) => {}
            Some(Hop::OtherOrigin) => state.leave_origin(),
        }
        if self.is_hostless {
            self.request.set_uri(self.url.target())?
        } else {
            self.request.uri_mut().clone_from(&self.url)
        }
        state.discard_body(response);
        Ok(Next::Redirect)
    }

    fn next_hop(&mut self, response: &Response, settings: &Settings) -> Result<Option<Hop>, Error> {
        let Some(location) = location(response) else { return Ok(None) };
        let from = self.url.authority().map(Box::<str>::from);
        let hop = if self.followed < self.max {
            self.redirect(response.status().as_u16(), location, settings)
        } else {
            Err(format!("got more than {} redirects; see `max_redirects`", self.max))
        };
        self.followed += 1;
        hop.map(Some).map_err(|cause| {
            Error::new(ErrorKind::Redirect, Phase::Redirect, cause).named(from).sent(true)
        })
    }

    fn redirect(
        &mut self,
        status: u16,
        location: &[u8],
        settings: &Settings,
    ) -> Result<Hop, String> {
        let request = &mut self.request;
        let mut uri = self.url.clone();
        uri.resolve(location).map_err(|cause| format!("Location is not usable: {cause}"))?;
        uri.remove_default_port();
        let to = Key::of(&uri).map_err(|_| "Location is not an http or https URL")?;

        // The addresses of a fixed host are one service.
        let is_fixed = |key| settings.fixed.as_ref().is_some_and(|it| it.includes(key));
        let is_same = |from| match settings.fixed {
            Some(_) => from == to || (is_fixed(from) && is_fixed(to)),
            None => from == to || is_upgrade(from, to),
        };
        let hop = if Key::of(&self.url).is_ok_and(is_same) {
            if uri.username().is_none() {
                uri.copy_userinfo(&self.url);
            }
            Hop::SameOrigin
        } else if settings.fixed.is_some() {
            return Ok(Hop::Outside);
        } else {
            let fields = request.headers_mut();
            fields.retain(|name, _| settings.harmless_fields.include(name));
            if settings.verbatim_headers {
                fields.set("Host", uri.authority().unwrap_or_default());
            }
            Hop::OtherOrigin
        };
        if uri.fragment().is_none() {
            uri.set_fragment(self.url.fragment());
        }
        self.url = uri;

        let becomes_get = match status {
            301 | 302 => *request.method() == Method::POST && !self.keeps_post,
            status => status == 303,
        };
        if becomes_get {
            if *request.method() != Method::HEAD {
                request.set_method(Method::GET);
            }
            request.clear_content();
            request.headers_mut().retain(|name, _| !is_about_body(name));
        } else if request.body_state().is_spent() {
            return Err(format!("a {status} asks for the body again, but it was a stream"));
        }
        Ok(hop)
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
            let mut redirects = Redirects::new(&request, 1, false, &settings);
            redirects.redirect(301, to.as_bytes(), &settings).unwrap();
            assert_eq!(
                redirects.request.headers().contains("x-api-key"),
                is_kept,
                "{from} to {to}"
            );
        }
    }
}

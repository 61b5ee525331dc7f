//! Following redirects (RFC 9110 §15.4), on a copy of the caller's request.

use std::future::poll_fn;

use http::{Method, StatusCode};

use super::call::{Call, Delivery, poll_into};
use super::destination::Key;
use super::{Error, ErrorKind, Phase};
use crate::message::{Request, Response, Source};
use crate::transport::now_or_never;

/// Fields that were meant for one origin alone.
const CREDENTIALS: [&str; 7] = [
    "authorization",
    "cookie",
    "cookie2",
    "host",
    "proxy-authenticate",
    "proxy-authorization",
    "www-authenticate",
];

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

#[inline]
pub(super) fn is_redirect(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301..=303 | 307 | 308)
}

pub(super) fn is_credential(name: &str) -> bool {
    CREDENTIALS.iter().any(|it| it.eq_ignore_ascii_case(name))
}

/// Follows the redirect in `response`, and up to `max` in all.
pub(super) async fn follow(
    call: &mut Call<'_>,
    first: &Request,
    response: &mut Response,
    max: usize,
) -> Result<(), Error> {
    let mut request = first.clone();
    if let Some(upstream) = &call.shared.upstream {
        *request.uri_mut() = upstream.url_of(first);
    }
    for followed in 0.. {
        if !is_redirect(response.status()) {
            break;
        }
        let from = request.uri().authority().map(Box::<str>::from);
        let refuse = |cause: String| {
            Error::new(ErrorKind::Redirect, Phase::Redirect, cause).named(from.clone()).sent(true)
        };
        if followed == max {
            return Err(refuse(format!("got more than {max} redirects; see `max_redirects`")));
        }
        if !redirect(&mut request, response, call).map_err(refuse)? {
            break;
        }
        release(call, response);
        call.hop(&mut request, response).await.map_err(|error| error.sent(true))?;
    }
    std::mem::swap(response.uri_slot(), request.uri_mut());
    Ok(())
}

/// Turns `request` into the one that `response` asks for. False if that is beyond this client.
fn redirect(
    request: &mut Request,
    response: &Response,
    call: &mut Call<'_>,
) -> Result<bool, String> {
    let shared = call.shared;
    let status = response.status().as_u16();
    let location = response.headers().get_bytes("location");
    let location = location.ok_or_else(|| format!("the {status} response has no Location"))?;
    let mut uri = request.uri().clone();
    uri.resolve(location).map_err(|cause| format!("Location is not usable: {cause}"))?;
    let to = Key::of(&uri).map_err(|_| "Location is not an http or https URL")?;

    if Key::of(request.uri()).ok() == Some(to) {
        if let (None, Some(user)) = (uri.username(), request.uri().username()) {
            uri.set_userinfo(user, request.uri().password());
        }
    } else if shared.upstream.is_some() {
        return Ok(false);
    } else {
        remove(request, &CREDENTIALS);
        call.is_foreign = true;
    }
    if uri.fragment().is_none() {
        uri.set_fragment(request.uri().fragment());
    }
    *request.uri_mut() = uri;

    let becomes_get = match status {
        301 | 302 => *request.method() == Method::POST && !shared.settings.keep_post_on_redirect,
        status => status == 303,
    };
    if becomes_get {
        if *request.method() != Method::HEAD {
            request.set_method(Method::GET);
        }
        request.parts_mut().clear_content();
        remove(request, &ABOUT_BODY);
    } else if let Source::Spent = request.parts.body.source {
        return Err(format!("a {status} asks for the body again, but it was a stream"));
    }
    Ok(true)
}

fn remove(request: &mut Request, names: &[&str]) {
    request.headers_mut().retain(|name, _| !names.iter().any(|it| it.eq_ignore_ascii_case(name)));
}

/// Pools the connection of a streamed redirect if the rest of its body has arrived already.
fn release(call: &mut Call<'_>, response: &mut Response) {
    let Some(mut connection) = call.connection.take() else { return };
    let settings = &call.shared.settings;
    if connection.reader.remaining().is_none_or(|left| left <= 64 * 1024) {
        now_or_never(poll_fn(|cx| {
            poll_into(cx, &mut connection, response, Delivery::Buffered, settings)
        }));
    }
    if connection.is_reusable() {
        call.shared.pool.park(connection, call.now());
    }
}

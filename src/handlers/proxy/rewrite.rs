//! Making an upstream's `Location` and cookies hold for the visitor.

use super::settings::{HostField, Rewrites, Settings};
use crate::client::Destination;
use crate::{Headers, RequestCtx, Response, Uri};

/// Allocates for a response that has a `Location`, or a cookie while there are rules for those.
#[inline]
pub(super) fn apply(
    settings: &Settings,
    ctx: &RequestCtx,
    upstream: &Destination,
    response: &mut Response,
) {
    let rules = &settings.rewrites;
    if let Some(location) = response.headers().get_bytes("location") {
        let ruled = rules.locations.iter().find_map(|(from, to)| {
            location.strip_prefix(from.as_bytes()).map(|rest| [to.as_bytes(), rest].concat())
        });
        let mapped =
            || (!rules.keeps_location).then(|| map_location(settings, ctx, upstream, location))?;
        if let Some(location) = ruled.or_else(mapped) {
            response.set_header("Location", location);
        }
    }
    if !rules.cookie_domains.is_empty() || !rules.cookie_paths.is_empty() {
        rewrite_cookies(rules, response.headers_mut());
    }
}

fn rewrite_cookies(rules: &Rewrites, headers: &mut Headers) {
    let cookies: Vec<_> =
        headers.get_all_bytes("set-cookie").map(|it| rewrite_cookie(rules, it)).collect();
    headers.remove("set-cookie");
    headers.extend(cookies.iter().map(|cookie| ("Set-Cookie", cookie)));
}

/// All but the attributes that a rule covers stays byte for byte.
fn rewrite_cookie(rules: &Rewrites, cookie: &[u8]) -> Vec<u8> {
    let mut items = cookie.split(|&byte| byte == b';');
    let mut out = items.next().unwrap_or_default().to_vec();
    for item in items {
        let (name, value) = item.split_at(memchr::memchr(b'=', item).unwrap_or(item.len()));
        let value = value.get(1..).unwrap_or_default().trim_ascii();
        let new = match name.trim_ascii() {
            it if it.eq_ignore_ascii_case(b"domain") => cookie_domain(rules, value),
            it if it.eq_ignore_ascii_case(b"path") => cookie_path(rules, value),
            _ => None,
        };
        match new {
            Some(value) if value.is_empty() => {}
            Some(value) => out.extend([b";", name, b"=", &value].concat()),
            None => out.extend([b";", item].concat()),
        }
    }
    out
}

fn cookie_domain(rules: &Rewrites, domain: &[u8]) -> Option<Vec<u8>> {
    let domain = domain.strip_prefix(b".").unwrap_or(domain);
    let fits = |from: &str| from.trim_start_matches('.').as_bytes().eq_ignore_ascii_case(domain);
    rules.cookie_domains.iter().find(|(from, _)| fits(from)).map(|(_, to)| to.as_bytes().to_vec())
}

fn cookie_path(rules: &Rewrites, path: &[u8]) -> Option<Vec<u8>> {
    rules.cookie_paths.iter().find_map(|(from, to)| {
        let [from, to] = [from, to].map(|it| it.trim_end_matches('/').as_bytes());
        // `/app/` would not cover `/app` itself, as `/` has covered all of the upstream.
        let rest = below(path, from).map(|rest| if path == b"/" { b"" } else { rest })?;
        Some(if to.is_empty() && rest.is_empty() { b"/".to_vec() } else { [to, rest].concat() })
    })
}

/// Where the visitor finds what `location` names, if that is within the upstream's prefix.
#[cold]
fn map_location(
    settings: &Settings,
    ctx: &RequestCtx,
    upstream: &Destination,
    location: &[u8],
) -> Option<Vec<u8>> {
    let (origin, path) = location.split_at(origin_len(location)?);
    let own_host = ctx.request.host().filter(|host| !host.is_empty());
    let own_origin = || Some(format!("{}://{}", ctx.scheme(), own_host?).into_bytes());
    let owner =
        if origin.is_empty() { Owner::Proxy } else { owner_of(settings, ctx, upstream, origin)? };
    let mut received = ctx.request.uri().clone();
    received.remove_dot_segments();
    let mount = raw_prefix(&received, settings.stripped_segments(&ctx.request));
    let mut mapped = match owner {
        Owner::Upstream => own_origin()?,
        // The upstream has heeded `X-Forwarded-Prefix`.
        Owner::Proxy if !mount.is_empty() && below(path, mount).is_some() => return None,
        Owner::Proxy => origin.to_vec(),
    };
    let mut path = [mount, below(path, settings.prefix())?].concat();
    match path[..] {
        // On its own, a browser would take this for another host.
        [b'/', b'/' | b'\\', ..] if mapped.is_empty() => mapped = own_origin()?,
        [b'/', ..] => {}
        _ => path.insert(0, b'/'),
    }
    Some([mapped, path].concat())
}

enum Owner {
    Upstream,
    Proxy,
}

/// Who `origin` is, if it is not a third party.
fn owner_of(
    settings: &Settings,
    ctx: &RequestCtx,
    upstream: &Destination,
    origin: &[u8],
) -> Option<Owner> {
    let mut url = Uri::new();
    // `origin` replaces the host, and may leave the scheme.
    url.set_host("upstream").ok()?;
    url.set_scheme(upstream.scheme()).ok()?;
    url.resolve(origin).ok()?;
    let is = |host: &str| url.authority().is_some_and(|it| it.eq_ignore_ascii_case(host));
    let is_address = url.host()?.trim_matches(['[', ']']) == upstream.host()
        && url.port_or_default() == upstream.port();
    match &settings.host {
        // Its scheme stays, or a redirect to HTTPS would never end.
        _ if ctx.request.host().is_some_and(is) => Some(Owner::Proxy),
        HostField::Fixed(host) if is(host) && url.scheme() == upstream.scheme() => {
            Some(Owner::Upstream)
        }
        _ => is_address.then_some(Owner::Upstream),
    }
}

/// Where the path of `location` starts, unless it is relative to the request's own.
fn origin_len(location: &[u8]) -> Option<usize> {
    let after_slashes = match location {
        [b'/', b'/', ..] => 2,
        [b'/', b'\\', ..] => return None,
        [b'/', ..] => return Some(0),
        _ => [&b"http://"[..], b"https://"].into_iter().find_map(|scheme| {
            location.get(..scheme.len())?.eq_ignore_ascii_case(scheme).then_some(scheme.len())
        })?,
    };
    let len = memchr::memchr3(b'/', b'?', b'#', &location[after_slashes..]);
    Some(len.map_or(location.len(), |len| after_slashes + len))
}

/// What follows `prefix` in `path`, if the prefix is whole segments of it.
fn below<'a>(path: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(prefix).filter(|rest| matches!(rest, [] | [b'/' | b'?' | b'#', ..]))
}

/// The raw path of `uri`, which has no dot segments, up to the end of its first `count` segments.
pub(super) fn raw_prefix(uri: &Uri, count: usize) -> &[u8] {
    let path = uri.raw_path();
    let is_end =
        |&at: &usize| path[at - 1] != b'/' && path.get(at).is_none_or(|&byte| byte == b'/');
    let end = (2..=path.len()).filter(is_end).take(count).last();
    &path[..end.unwrap_or(0)]
}

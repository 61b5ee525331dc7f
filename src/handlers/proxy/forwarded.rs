//! Telling an upstream who the client is, in `Forwarded` (RFC 7239) and `X-Forwarded-*`.

use std::cell::Cell;
use std::io::Write as _;
use std::net::IpAddr;

use crate::handlers::trusted_proxies::Vouched;
use crate::{Headers, RequestCtx};

/// Whether the request has come from a proxy that is trusted with all [reserved](super::reserved) fields.
pub(super) fn is_vouched_for(ctx: &RequestCtx) -> bool {
    ctx.values.get().is_some_and(Vouched::covers_all_fields)
}

/// Adds the fields that tell an upstream of the client, and of the trusted proxies behind it. `host`
/// is the request's own, and is [plain](crate::handlers::hosts::is_plain_host).
#[inline]
pub(super) fn write(ctx: &RequestCtx, host: Option<&str>, out: &mut Headers) {
    let received = ctx.request.headers();
    let vouched = ctx.values.get::<Vouched>();
    let vouched_host = vouched.and_then(|it| it.host(received));
    let host = vouched_host.or(host.map(str::as_bytes));
    let proxies = || {
        vouched.into_iter().flat_map(|vouched| {
            let hops = vouched.addresses(received).chain([ctx.connection().remote_addr()]);
            // The first of them is the client.
            hops.skip(1).map(|address| address.ip())
        })
    };
    let client = ctx.remote_addr().ip();
    let scheme = ctx.scheme();

    append_with(out, "Forwarded", |out| {
        write_node(out, client);
        if let Some(host) = host {
            [b";host=\"", host, b"\""].iter().for_each(|part| out.extend_from_slice(part));
        }
        [";proto=", scheme].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        for proxy in proxies() {
            out.extend_from_slice(b", ");
            write_node(out, proxy);
        }
    });
    append_with(out, "X-Forwarded-For", |out| {
        write_ip(out, client);
        for proxy in proxies() {
            out.extend_from_slice(b", ");
            write_ip(out, proxy);
        }
    });
    if let Some(host) = host {
        out.append("X-Forwarded-Host", host);
    }
    out.append("X-Forwarded-Proto", scheme);
}

/// Adds a field with the value that `write` makes, in a buffer that the thread reuses.
pub(super) fn append_with(headers: &mut Headers, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
    thread_local!(static VALUE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

    let mut value = VALUE.take();
    value.clear();
    write(&mut value);
    headers.append(name, &value);
    VALUE.set(value);
}

fn write_node(out: &mut Vec<u8>, ip: IpAddr) {
    let (open, close): (&[u8], &[u8]) =
        if ip.is_ipv6() && !ip.is_unspecified() { (b"for=\"[", b"]\"") } else { (b"for=", b"") };
    out.extend_from_slice(open);
    write_ip(out, ip);
    out.extend_from_slice(close);
}

/// A peer on a Unix socket has no address. Writing to a `Vec` cannot fail.
fn write_ip(out: &mut Vec<u8>, ip: IpAddr) {
    match ip {
        _ if ip.is_unspecified() => out.extend_from_slice(b"unknown"),
        // The formatter would take 1.3% of a small proxied request's time.
        IpAddr::V4(ip) => {
            for octet in ip.octets() {
                if octet >= 100 {
                    out.push(b'0' + octet / 100);
                }
                if octet >= 10 {
                    out.push(b'0' + octet / 10 % 10);
                }
                out.extend_from_slice(&[b'0' + octet % 10, b'.']);
            }
            out.pop();
        }
        IpAddr::V6(ip) => _ = write!(out, "{ip}"),
    }
}

//! Tidying a URL as people paste it and servers send it, so that it reads as in a browser.

use std::borrow::Cow;

use super::{UriError, syntax};
use crate::message::{percent, text::split_at_first};

/// Whether `input` starts with a scheme and a slash, as a whole URL does.
pub(crate) fn is_whole_url(input: &[u8]) -> bool {
    let input = strip(trim_pasted(input));
    let len = scheme_len(&input);
    len > 0 && input.get(len).is_some_and(is_slash)
}

/// `reference` as a browser reads it. Allocates only if that takes more than trimming.
pub(super) fn tidy(reference: &[u8]) -> Result<Cow<'_, [u8]>, UriError> {
    let mut reference = tidy_authority(strip(reference))?;
    if reference.starts_with(b"\\") {
        reference.to_mut()[0] = b'/';
    }
    Ok(reference)
}

/// Text that was copied from a page or a file may end in a no-break space, or start with a byte
/// order mark.
pub(super) fn trim_pasted(input: &[u8]) -> &[u8] {
    let is_blank = |it: char| it.is_whitespace() || matches!(it, '\u{feff}' | '\u{200b}');
    str::from_utf8(input).map_or(input, |text| text.trim_matches(is_blank).as_bytes())
}

/// Removes white space from the ends, and the tabs and line breaks of wrapped text from within.
pub(super) fn strip(input: &[u8]) -> Cow<'_, [u8]> {
    let input = input.trim_ascii();
    let is_break = |byte: &u8| b"\t\r\n".contains(byte);
    if input.iter().any(is_break) {
        input.iter().copied().filter(|byte| !is_break(byte)).collect()
    } else {
        input.into()
    }
}

/// Puts plain slashes around the authority, if there is one, and its host in ASCII.
pub(super) fn tidy_authority(input: Cow<'_, [u8]>) -> Result<Cow<'_, [u8]>, UriError> {
    let (scheme, rest) = input.split_at(scheme_len(&input));
    let (slashes, rest) = rest.split_at(rest.iter().take_while(|byte| is_slash(byte)).count());
    // `http:///a` more likely lacks its host than has a slash too many.
    let lacks_host = slashes.len() > 2 && !scheme.is_empty() && !slashes.contains(&b'\\');
    if slashes.len() < 2 || lacks_host {
        return Ok(input);
    }
    let len = rest.iter().position(|byte| b"/\\?#".contains(byte)).unwrap_or(rest.len());
    let (authority, rest) = rest.split_at(len);
    let host_start = memchr::memrchr(b'@', authority).map_or(0, |at| at + 1);
    let (userinfo, host_and_port) = authority.split_at(host_start);
    let (host, _) = split_at_first(host_and_port, b':');
    let is_plain = host.starts_with(b"[") || (host.is_ascii() && !host.contains(&b'%'));
    let after_colon = escape_zone(&host_and_port[host.len()..]);
    let is_tidy = is_plain && matches!(after_colon, Cow::Borrowed(_));
    if is_tidy && slashes == b"//" && !rest.starts_with(b"\\") {
        return Ok(input);
    }
    let ascii = if is_plain { host.to_vec() } else { to_ascii(host)? };
    let (slash, rest) = rest.strip_prefix(b"\\").map_or((&b""[..], rest), |rest| (b"/", rest));
    Ok([scheme, b"//", userinfo, &ascii, &after_colon, slash, rest].concat().into())
}

/// `ip` and `ping` write an IPv6 zone as `%eth0`, and curl takes that for `%25eth0` (RFC 6874 §2).
fn escape_zone(address: &[u8]) -> Cow<'_, [u8]> {
    match split_at_first(address, b'%') {
        (before, Some(zone)) if !zone.starts_with(b"25") => [before, b"%25", zone].concat().into(),
        _ => address.into(),
    }
}

/// Undoes the escapes in a name, and applies IDNA (UTS #46).
fn to_ascii(host: &[u8]) -> Result<Vec<u8>, UriError> {
    let mut name = Vec::new();
    percent::decode(&mut name, host);
    #[cfg(feature = "idna")]
    let name = idna::domain_to_ascii_cow(&name, idna::AsciiDenyList::URL)
        .map_err(|_| UriError::InvalidHost)?
        .into_owned()
        .into_bytes();
    // The name goes back into the URL, where a delimiter in it would end the host.
    let is_valid = name.iter().all(|&byte| percent::HOST.contains(byte));
    if is_valid { Ok(name) } else { Err(UriError::InvalidHost) }
}

/// The length of the scheme with its colon, or zero.
fn scheme_len(input: &[u8]) -> usize {
    match split_at_first(input, b':') {
        (scheme, Some(_)) if syntax::check_scheme(scheme).is_ok() => scheme.len() + 1,
        _ => 0,
    }
}

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

//! Origins, as a browser writes them in the `Origin` field.

use super::Uri;

/// `origin` in lower case, without a final slash or its scheme's own port (RFC 6454 §6.2).
/// `None` if it is no origin.
pub(crate) fn normalize_origin(origin: &str) -> Option<String> {
    let uri: Uri = origin.parse().ok()?;
    let is_bare = uri.target() == b"/" && uri.username().is_none() && uri.fragment().is_none();
    let host = match (uri.scheme(), uri.port()) {
        ("http", Some(80)) | ("https", Some(443)) => uri.host()?,
        _ => uri.authority()?,
    };
    let is_valid = is_bare && origin.contains("://") && !host.contains('*');
    is_valid.then(|| format!("{}://{host}", uri.scheme()))
}

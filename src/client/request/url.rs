//! What a call takes for a URL, and how a base URL completes it.

use crate::client::Error;
use crate::message::{Uri, UriError, is_whole_url};

/// A URL as text or bytes, which is [parsed leniently](Uri::parse_lenient), or as a [`Uri`].
pub trait IntoUrl: Sealed {}

impl<T: AsRef<[u8]>> IntoUrl for T {}
impl IntoUrl for Uri {}
impl IntoUrl for &Uri {}

pub trait Sealed {
    /// The URL, under `base` unless it is whole.
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error>;
}

impl<T: AsRef<[u8]>> Sealed for T {
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error> {
        let url = self.as_ref();
        let parsed = match base {
            Some(base) if !is_whole_url(url) => join(base, url.trim_ascii()),
            _ => Uri::parse_lenient(url),
        };
        parsed.map_err(|cause| Error::unparsed(url, cause))
    }
}

impl Sealed for Uri {
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error> {
        match base {
            Some(base) if self.host().is_none() => Ok(join(base, self.target())?),
            _ => Ok(self),
        }
    }
}

impl Sealed for &Uri {
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error> {
        self.clone().complete(base)
    }
}

/// Appends `relative` to the path of `base`, with one slash between them. Nothing in it can change
/// the host.
fn join(base: &Uri, relative: &[u8]) -> Result<Uri, UriError> {
    let path = base.raw_path();
    let target = match relative {
        [] | [b'?' | b'#', ..] => [path, relative].concat(),
        [b'/', rest @ ..] | rest => [path.strip_suffix(b"/").unwrap_or(path), b"/", rest].concat(),
    };
    let mut uri = Uri::parse_lenient(target)?;
    uri.set_origin(base);
    Ok(uri)
}

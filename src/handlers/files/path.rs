//! From a request to a path within the tree.
//!
//! Such a path is bytes: a `/` before each name, and one at the end if it asks for a directory's
//! page. So the root itself is empty, and its page is `/`.

use std::sync::Arc;
use std::{fmt, mem};

use crate::Request;

pub(super) type Rewrite = dyn Fn(&Request, &mut String) + Send + Sync;

/// Why a path is not looked up.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PathRefusal {
    /// It has a NUL, or a `.` or `..` that a rewrite put there: 400.
    Malformed,
    /// It has a name that is never served: 404.
    Unserved,
    /// It is a virtual host's own name, which has to be asked for with a final slash.
    BareHost,
}

/// The rules that turn a request's path into a file's.
#[derive(Clone, Default)]
pub struct PathMapping {
    pub(super) strip_segments: usize,
    pub(super) virtual_hosts: bool,
    pub(super) dotfiles: bool,
    pub(super) rewrite: Option<Arc<Rewrite>>,
}

impl PathMapping {
    /// Replaces `path` with the one that `request` asks for.
    pub fn map(&self, request: &Request, path: &mut Vec<u8>) -> Result<(), PathRefusal> {
        path.clear();
        if self.virtual_hosts {
            path.push(b'/');
            path.extend_from_slice(host_directory(request).as_bytes());
        }
        let whole = request.uri().path_bytes();
        let skipped = request.mount_depth().saturating_add(self.strip_segments);
        if !whole.starts_with(b"/") {
            return Err(PathRefusal::Unserved);
        } else if skipped == 0 && !whole.contains(&b'%') {
            path.extend_from_slice(whole);
        } else {
            let mut names = request.uri().segments_bytes();
            if names.by_ref().take(skipped).count() < skipped {
                return Err(PathRefusal::Unserved);
            }
            for name in names {
                // This slash was sent as `%2F`, and the router did not take it for a separator.
                if name.contains(&b'/') {
                    return Err(PathRefusal::Unserved);
                }
                path.push(b'/');
                path.extend_from_slice(name);
            }
            if whole.ends_with(b"/") {
                path.push(b'/');
            } else if self.is_bare_host(request, path) {
                return Err(PathRefusal::BareHost);
            }
        }
        if let Some(rewrite) = &self.rewrite {
            let mut text = String::from_utf8(mem::take(path)).or(Err(PathRefusal::Unserved))?;
            rewrite(request, &mut text);
            *path = text.into_bytes();
            normalize_slashes(path);
            if self.is_bare_host(request, path) {
                path.push(b'/');
            }
        }
        self.check(path)
    }

    /// Such a path must not be looked up, or `Host` could name a file beside the hosts' directories.
    fn is_bare_host(&self, request: &Request, path: &[u8]) -> bool {
        self.virtual_hosts && path.get(1..) == Some(host_directory(request).as_bytes())
    }

    /// Whether every name in `path` may be served.
    pub(super) fn check(&self, path: &[u8]) -> Result<(), PathRefusal> {
        names(path).try_for_each(|name| match name {
            b"." | b".." => Err(PathRefusal::Malformed),
            _ if name.contains(&0) => Err(PathRefusal::Malformed),
            _ if name.contains(&b'\\') || (cfg!(windows) && is_windows_alias(name)) => {
                Err(PathRefusal::Unserved)
            }
            _ if !self.dotfiles && is_hidden(name) => Err(PathRefusal::Unserved),
            _ => Ok(()),
        })
    }
}

impl fmt::Debug for PathMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PathMapping").finish_non_exhaustive()
    }
}

/// Gives a path that the program wrote its leading slash, and no doubled ones.
pub(super) fn normalize_slashes(path: &mut Vec<u8>) {
    if path.first().is_some_and(|&first| first != b'/') {
        path.insert(0, b'/');
    }
    path.dedup_by(|this, before| *this == b'/' && *before == b'/');
}

pub(super) fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

/// Whether `name` is a dotfile. RFC 8615 reserves `.well-known` for things that are meant to be fetched.
pub(super) fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(b".") && name != b".well-known"
}

/// Whether Windows would read `name` as a drive, a stream, or another spelling of some name:
/// `a.txt.` is `a.txt`, and `GIT~1` is `.git`.
fn is_windows_alias(name: &[u8]) -> bool {
    name.contains(&b':')
        || matches!(name, [.., b'.' | b' '])
        || name.windows(2).any(|pair| matches!(pair, [b'~', b'0'..=b'9']))
}

fn host_directory(request: &Request) -> &str {
    let host = request.host().and_then(|host| host.split(':').next()).unwrap_or_default();
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_usable = host.starts_with(|first: char| first.is_ascii_alphanumeric())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if is_usable { host } else { "invalid-host" }
}

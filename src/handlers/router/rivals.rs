//! Keeping a path from getting round a route's guard by a spelling that something further in reads
//! differently, as with `/admin%2Fusers` or `/admin;x/users`.
//!
//! A router cannot tell a guard from any other handler. So it only notes whether another reading of
//! the path has another handler: a rival. What passes the path on whole then refuses it, while a
//! handler that takes `{id}` for a name is not troubled.

use super::below;
use super::pattern::Piece;
use super::tree::{Node, Route, Scope};
use crate::message::{PathReading, Rival};
use crate::{Error, Request, Result, StatusCode};

/// The strongest rival of `chosen` among the routes of `root`. `None` stands for the fallback.
pub(super) fn find<H>(
    root: &Node<H>,
    has_fallback: bool,
    chosen: Option<&Route<H>>,
    request: &Request,
) -> Rival {
    let judge = |reading: PathReading, path: &str| match (chosen, root.find(request.method(), path))
    {
        (Some(chosen), Some(other)) if std::ptr::eq(chosen, other) => Rival::None,
        // 405 keeps a method from the fallback, as a guard would.
        (None, None) if root.allowed(path).is_empty() => Rival::None,
        (None, _) => Rival::Strong,
        // A value may hold a slash, but is never meant to be cut short: `/secret;.css` is no `/{name}.css`.
        _ if !reading.splits() => Rival::Strong,
        (Some(chosen), Some(other)) if !is_looser(other, chosen) => Rival::Strong,
        (_, None) if !has_fallback => Rival::None,
        _ => Rival::Loose,
    };
    let depth = request.mount_depth();
    let mut strongest = Rival::None;
    // An upstream may get the whole path, in which a reading can move the end of the prefix.
    request.uri().for_other_readings(0, |reading, path| {
        strongest = strongest.max(judge(reading, below(path, depth)));
    });
    if depth > 0 {
        request.uri().for_other_readings(depth, |reading, path| {
            strongest = strongest.max(judge(reading, path));
        });
    }
    strongest
}

/// Whether `other` matches by its shape alone, as `/{package}/{version}` or `/{*page}` does when the
/// `@scope%2Fname` of `/{package}` is split.
fn is_looser<H>(other: &Route<H>, chosen: &Route<H>) -> bool {
    let (theirs, ours) = (&other.pattern.pieces, &chosen.pattern.pieces);
    let is_new_text = |piece: &Piece| piece.has_text() && !ours.iter().any(|it| it.is_like(piece));
    let first_difference = theirs.iter().zip(ours).find(|(their, our)| !their.is_like(our));
    other.scope != Scope::Subtree
        && !theirs.iter().any(is_new_text)
        && first_difference.is_none_or(|(their, our)| their.rank() < our.rank())
}

/// Fails if whoever is given the whole path of `request` might find in it a place that the routers
/// have not let it into.
#[inline]
pub(crate) fn check_path(request: &Request) -> Result {
    let cause = if !request.uri().has_other_readings() {
        return Ok(());
    } else if request.uri().hides_dot_segment() {
        "the path has a disguised `.` or `..` in it"
    } else if request.rival() == Rival::Strong {
        ANOTHER_ROUTE
    } else {
        return Ok(());
    };
    Err(Error::public(StatusCode::BAD_REQUEST, cause))
}

/// Fails if `file` might be one that the routers have not let `request` have. A file's path is sure to be
/// split at a slash that came in a parameter, so here any rival counts.
#[inline]
pub(crate) fn check_file(request: &Request, file: &str) -> Result {
    if !request.uri().has_encoded_slash() {
        return Ok(());
    }
    let is_split = |(_, value): (_, &str)| value.contains('/') && file.contains(value);
    if request.rival() == Rival::Loose && request.params().iter().any(is_split) {
        return Err(Error::public(StatusCode::BAD_REQUEST, ANOTHER_ROUTE));
    }
    check_path(request)
}

const ANOTHER_ROUTE: &str =
    "the path has an encoded slash, a backslash or a `;` by which it could be another route's";

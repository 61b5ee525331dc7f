//! Keeping a path from getting round a route's guard by a spelling that something further in reads
//! differently, as with `/admin%2Fusers`, `/admin;x/users` or `/ADMIN`.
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
    let by_route =
        |reading: PathReading, path: &str, other: Option<&Route<H>>| match (chosen, other) {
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
    let judge = |reading: PathReading, path: &str| {
        let mut had_near_miss = false;
        let rival = by_route(reading, path, root.find(request.method(), path, &mut had_near_miss));
        match had_near_miss && root.has_route_in_other_case(path, false) {
            true => rival.max(Rival::InOtherCase),
            false => rival,
        }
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

/// Notes if the path itself has a route of `root` in another case.
#[cold]
pub(super) fn note_other_case<H>(root: &Node<H>, request: &mut Request) {
    if root.has_route_in_other_case(below(request.path(), request.mount_depth()), false) {
        request.note_rival(Rival::InOtherCase);
    }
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

/// Fails if whoever ignores case, as Express, ASP.NET and some file systems do, might find such a place.
#[inline]
pub(crate) fn check_case(request: &Request) -> Result {
    if request.rival() == Rival::InOtherCase {
        let cause = "the path differs from another route's only in upper and lower case";
        return Err(Error::public(StatusCode::BAD_REQUEST, cause));
    }
    Ok(())
}

/// [`check_case`], on the systems whose files have names like that by default.
#[inline]
pub(crate) fn check_case_on_disk(request: &Request) -> Result {
    if cfg!(any(windows, target_os = "macos")) { check_case(request) } else { Ok(()) }
}

/// Fails if `file` might be one that the routers have not let `request` have. A file's path is sure to be
/// split at a slash that came in a parameter, so here any rival counts.
#[inline]
pub(crate) fn check_file(request: &Request, file: &str) -> Result {
    check_case_on_disk(request)?;
    if !request.uri().has_encoded_slash() {
        return Ok(());
    }
    let is_split = |(_, value): (_, &str)| value.contains('/') && file.contains(value);
    if request.rival() != Rival::None && request.params().iter().any(is_split) {
        return Err(Error::public(StatusCode::BAD_REQUEST, ANOTHER_ROUTE));
    }
    check_path(request)
}

const ANOTHER_ROUTE: &str =
    "the path has an encoded slash, a backslash or a `;` by which it could be another route's";

//! Keeping a path from getting round a route's guard by a spelling that something further in reads
//! differently, as with `/admin%2Fusers`, `/admin;x/users` or `/ADMIN`.
//!
//! A router cannot tell a guard from any other handler. So it only notes whether another reading of
//! the path has another handler: a rival. What passes the path on whole then refuses it, while a
//! handler that takes `{id}` for a name is not troubled.

use super::pattern::{Piece, below};
use super::readings::{PathReading, for_other_readings, has_other_readings, hides_dot_segment};
use super::tree::{Node, Route, Scope};
use crate::{Error, PathRival, Request, RequestCtx, Result, StatusCode};

/// The strongest rival of `chosen` among the routes of `root`. `None` stands for the fallback.
pub(super) fn find<H>(
    root: &Node<H>,
    has_fallback: bool,
    chosen: Option<&Route<H>>,
    request: &Request,
) -> PathRival {
    let by_route =
        |reading: PathReading, path: &str, other: Option<&Route<H>>| match (chosen, other) {
            (Some(chosen), Some(other)) if std::ptr::eq(chosen, other) => PathRival::None,
            // 405 keeps a method from the fallback, as a guard would.
            (None, None) if root.allowed(path).is_empty() => PathRival::None,
            (None, _) => PathRival::Strong,
            // A value may hold a slash, but is never meant to be cut short: `/secret;.css` is no `/{name}.css`.
            _ if !reading.splits() => PathRival::Strong,
            (Some(chosen), Some(other)) if !is_looser(other, chosen) => PathRival::Strong,
            (_, None) if !has_fallback => PathRival::None,
            _ => PathRival::Loose,
        };
    let judge = |reading: PathReading, path: &str| {
        let mut had_near_miss = false;
        let rival = by_route(reading, path, root.find(request.method(), path, &mut had_near_miss));
        if had_near_miss && root.has_route_in_other_case(path, false) {
            rival.max(PathRival::InOtherCase)
        } else {
            rival
        }
    };
    let depth = request.mount_depth();
    let mut strongest = PathRival::None;
    // An upstream may get the whole path, in which a reading can move the end of the prefix.
    for_other_readings(request.uri(), 0, |reading, path| {
        strongest = strongest.max(judge(reading, below(path, depth)));
    });
    if depth > 0 {
        for_other_readings(request.uri(), depth, |reading, path| {
            strongest = strongest.max(judge(reading, path));
        });
    }
    strongest
}

/// Notes if the path itself has a route of `root` in another case.
#[cold]
pub(super) fn note_other_case<H>(root: &Node<H>, ctx: &mut RequestCtx) {
    if root.has_route_in_other_case(below(ctx.request.path(), ctx.request.mount_depth()), false) {
        ctx.request.note_path_rival(PathRival::InOtherCase);
    }
}

/// Whether `other` matches by its shape alone, as `/{package}/{version}` or `/{*page}` does when the
/// `@scope%2Fname` of `/{package}` is split.
fn is_looser<H>(other: &Route<H>, chosen: &Route<H>) -> bool {
    let theirs = &other.pattern.pieces;
    let ours = &chosen.pattern.pieces;
    let is_new_text = |piece: &Piece| piece.has_text() && !ours.iter().any(|it| it.is_like(piece));
    let first_difference = theirs.iter().zip(ours).find(|(their, our)| !their.is_like(our));
    other.scope != Scope::Subtree
        && !theirs.iter().any(is_new_text)
        && first_difference.is_none_or(|(their, our)| their.rank() < our.rank())
}

/// Fails with 400 if another server might read the request's path as one that the routers have not let it
/// into, as `/admin%2Fusers`, `/admin;x/users` and `/ADMIN/users` are beside a guarded `/admin`.
///
/// [`ReverseProxy`](crate::handlers::ReverseProxy) checks this. Call it in a handler of your own that passes
/// the path on.
///
/// ```
/// async fn forward(ctx: &mut zerohttp::RequestCtx) -> zerohttp::Result {
///     zerohttp::handlers::check_forwarded_path(ctx)?;
///     // The path can now be sent to an upstream.
///     Ok(())
/// }
/// ```
pub fn check_forwarded_path(ctx: &RequestCtx) -> Result {
    check_case(ctx)?;
    check_path(ctx)
}

/// Fails if whoever is given the whole path might find in it a place that the routers
/// have not let it into.
pub(crate) fn check_path(ctx: &RequestCtx) -> Result {
    let cause = if !has_other_readings(ctx.request.uri()) {
        return Ok(());
    } else if hides_dot_segment(ctx.request.uri()) {
        "the path has a disguised `.` or `..` in it"
    } else if ctx.request.path_rival() == PathRival::Strong {
        ANOTHER_ROUTE
    } else {
        return Ok(());
    };
    Err(Error::public(StatusCode::BAD_REQUEST, cause))
}

/// Fails if whoever ignores case, as Express, ASP.NET and some file systems do, might find such a place.
pub(crate) fn check_case(ctx: &RequestCtx) -> Result {
    if ctx.request.path_rival() == PathRival::InOtherCase {
        let cause = "the path differs from another route's only in upper and lower case";
        return Err(Error::public(StatusCode::BAD_REQUEST, cause));
    }
    Ok(())
}

/// [`check_case`], on the systems whose files have names like that by default.
pub(crate) fn check_case_on_disk(ctx: &RequestCtx) -> Result {
    if cfg!(any(windows, target_os = "macos")) { check_case(ctx) } else { Ok(()) }
}

/// Fails if `file` might be one that the routers have not let the request have. A file's path is sure to be
/// split at a slash that came in a parameter, so here any rival counts.
pub(crate) fn check_file(ctx: &RequestCtx, file: &str) -> Result {
    check_case_on_disk(ctx)?;
    if !ctx.request.uri().has_encoded_slash() {
        return Ok(());
    }
    let is_split = |(_, value): (_, &str)| value.contains('/') && file.contains(value);
    if ctx.request.path_rival() != PathRival::None && ctx.request.params().iter().any(is_split) {
        return Err(Error::public(StatusCode::BAD_REQUEST, ANOTHER_ROUTE));
    }
    check_path(ctx)
}

const ANOTHER_ROUTE: &str =
    "the path has an encoded slash, a backslash or a `;` by which it could be another route's";

//! A route's pattern: parsing it, and taking its parameters from a path that matches.

use std::fmt;

use crate::handlers::util::starts_in_any_case;
use crate::{PathParams, Request, text};

pub(super) struct Pattern {
    text: Box<str>,
    /// One per segment. A final slash gives an empty literal.
    pub(super) pieces: Vec<Piece>,
    /// How many pieces there are up to the last that has a name.
    named: usize,
}

pub(super) enum Piece {
    Literal(Box<str>),
    /// `{name}`, perhaps with text around it.
    Param(Box<str>, Affixes),
    /// `{*name}`.
    Rest(Box<str>),
}

/// The text before and after a parameter in its segment.
#[derive(Clone, Eq, PartialEq)]
pub(super) struct Affixes {
    prefix: Box<str>,
    suffix: Box<str>,
}

impl Pattern {
    /// The error says what is wrong with `text`.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let path = text.strip_prefix('/').ok_or("it must start with `/`")?;
        let pieces: Vec<_> = path.split('/').map(Piece::parse).collect::<Result<_, _>>()?;
        for (index, piece) in pieces.iter().enumerate() {
            let later = &pieces[index + 1..];
            match piece {
                Piece::Rest(_) if !later.is_empty() => return Err("`{*name}` must come last"),
                Piece::Literal(text) if text.is_empty() && !later.is_empty() => {
                    return Err("paths are matched without `//`");
                }
                _ if piece.name().is_some() && later.iter().any(|it| it.name() == piece.name()) => {
                    return Err("two parameters have the same name");
                }
                _ => {}
            }
        }
        let named = pieces.iter().rposition(|piece| piece.name().is_some()).map_or(0, |at| at + 1);
        Ok(Self { text: text.into(), pieces, named })
    }

    /// Adds the parameters in `path` to `params`. `path` is what matched of the request's.
    #[inline]
    pub(super) fn capture(&self, mut path: &str, request: &Request, params: &mut PathParams) {
        for (index, piece) in self.pieces[..self.named].iter().enumerate() {
            let rest = &path[1..];
            let segment;
            (segment, path) = split_segment(rest);
            // In a clean path `%2F` may stand for a slash or for itself. The segments know which.
            let exact = || request.uri().segments().skip(request.mount_depth() + index);
            let is_exact = |text: &str| !text.bytes().any(|byte| byte == b'%');
            match piece {
                Piece::Literal(_) => {}
                Piece::Param(name, affixes) => {
                    let segment = if is_exact(segment) { Some(segment) } else { exact().next() };
                    params.push(name, segment.and_then(|it| affixes.strip(it)).unwrap_or_default());
                }
                Piece::Rest(name) if is_exact(rest) => params.push(name, rest),
                Piece::Rest(name) => {
                    let segments = exact().chain(rest.ends_with('/').then_some(""));
                    params.push(name, &Vec::from_iter(segments).join("/"));
                }
            }
        }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn has_params(&self) -> bool {
        self.named > 0
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Piece {
    fn parse(segment: &str) -> Result<Self, &'static str> {
        if segment.starts_with([':', '*']) {
            return Err("write a parameter as `{name}`, and the rest of the path as `{*name}`");
        }
        let Some((prefix, rest)) = segment.split_once('{') else {
            return match literal(segment)? {
                dots if matches!(&*dots, "." | "..") => {
                    Err("paths are matched without `.` and `..`")
                }
                text => Ok(Self::Literal(text)),
            };
        };
        let (name, suffix) = rest.split_once('}').ok_or("a `{` is not closed")?;
        let bare = name.strip_prefix('*').unwrap_or(name);
        if bare.is_empty() || !bare.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) {
            return Err("a parameter's name is made of letters, digits, `_` and `-`");
        }
        match (bare == name, prefix, suffix) {
            (true, ..) => {
                let affixes = Affixes { prefix: literal(prefix)?, suffix: literal(suffix)? };
                Ok(Self::Param(name.into(), affixes))
            }
            (false, "", "") => Ok(Self::Rest(bare.into())),
            (false, ..) => Err("`{*name}` must be a whole segment"),
        }
    }

    /// Whether the two match the same segments.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(ours), Self::Literal(theirs)) => ours == theirs,
            (Self::Param(_, ours), Self::Param(_, theirs)) => ours == theirs,
            (Self::Rest(_), Self::Rest(_)) => true,
            _ => false,
        }
    }

    /// Whether it asks for any particular text.
    pub(super) fn has_text(&self) -> bool {
        match self {
            Self::Literal(_) => true,
            Self::Param(_, affixes) => affixes.weight() > (0, 0),
            Self::Rest(_) => false,
        }
    }

    /// Of two that fit the same segment, the higher is tried first.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        match self {
            Self::Literal(_) => (2, (0, 0)),
            Self::Param(_, affixes) => (1, affixes.weight()),
            Self::Rest(_) => (0, (0, 0)),
        }
    }

    fn name(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Param(name, _) | Self::Rest(name) => Some(name),
        }
    }
}

/// Decodes `text`, since the path that it is compared with is decoded.
fn literal(text: &str) -> Result<Box<str>, &'static str> {
    if text.contains(['{', '}']) {
        return Err("a segment has one `{name}` at most; write other braces as `%7B` and `%7D`");
    } else if text.contains(['?', '#']) {
        return Err("only the path is matched, not a query or a fragment");
    }
    let mut decoded = Vec::new();
    text::percent_decode(text, &mut decoded);
    let decoded = String::from_utf8(decoded).ok().filter(|text| !text.contains('/'));
    decoded.map(Box::from).ok_or("its escapes must stand for UTF-8, and not for `/`")
}

impl Affixes {
    /// The parameter's value in `segment`, which is never empty.
    #[inline]
    pub(super) fn strip<'a>(&self, segment: &'a str) -> Option<&'a str> {
        let value = match self.weight() {
            (0, _) => segment,
            _ => segment.strip_prefix(&*self.prefix)?.strip_suffix(&*self.suffix)?,
        };
        Some(value).filter(|value| !value.is_empty())
    }

    /// Whether `segment` would have a value if case were ignored.
    pub(super) fn fits_in_any_case(&self, segment: &str) -> bool {
        let suffix = self.suffix.as_bytes();
        segment.len() > self.weight().0
            && starts_in_any_case(segment, &self.prefix)
            && segment.as_bytes()[segment.len() - suffix.len()..].eq_ignore_ascii_case(suffix)
    }

    /// Of two that fit the same segment, the heavier is tried first.
    #[inline]
    pub(super) fn weight(&self) -> (usize, usize) {
        (self.prefix.len() + self.suffix.len(), self.prefix.len())
    }
}

/// Splits before the first slash. Segments are too short for a vectorised search to pay.
#[inline(always)]
pub(super) fn split_segment(path: &str) -> (&str, &str) {
    path.split_at(path.bytes().position(|byte| byte == b'/').unwrap_or(path.len()))
}

/// What follows the first `depth` segments of `path`, which are the prefix at which a router is nested.
#[inline]
pub(super) fn below(mut path: &str, depth: usize) -> &str {
    for _ in 0..depth {
        match split_segment(path.get(1..).unwrap_or_default()) {
            (_, "") => return "/",
            (_, rest) => path = rest,
        }
    }
    path
}

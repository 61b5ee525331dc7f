//! The routes as a tree with one level per segment. It knows nothing of handlers.
//!
//! A search backtracks, but a node is reached by one way only, so none is visited twice.

use std::cmp::Reverse;
use std::fmt;

use super::pattern::{Affixes, Pattern, Piece, split_segment};
use crate::Method;

pub(super) struct Route<H> {
    pub(super) scope: Scope,
    pub(super) pattern: Pattern,
    pub(super) handler: H,
}

/// The requests that a route takes, of those that match its pattern.
#[derive(PartialEq)]
pub(super) enum Scope {
    Method(Method),
    AnyMethod,
    /// Every method, and every path below the pattern too.
    Subtree,
}

pub(super) struct Node<H> {
    /// The routes that end here. One for a subtree is alone in its node.
    routes: Vec<Route<H>>,
    /// Sorted by their [`fingerprint`], and then by their text.
    literals: Vec<((u32, Box<str>), Self)>,
    /// The most specific first.
    params: Vec<(Affixes, Self)>,
    rest: Option<Box<Self>>,
}

impl<H> Node<H> {
    pub(super) const fn new() -> Self {
        Self { routes: Vec::new(), literals: Vec::new(), params: Vec::new(), rest: None }
    }

    /// Describes the conflict of `route` with one that is here, if it has any.
    pub(super) fn check(&self, route: &Route<H>) -> Result<(), String> {
        let inside = |inner: &Route<H>, outer: &Route<H>| {
            format!("{inner} conflicts with {outer}, which takes every path under its prefix")
        };
        let mut node = self;
        for piece in &route.pattern.pieces {
            let Some(child) = node.child(piece) else { return Ok(()) };
            node = child;
            if let Some(outer) = node.subtree() {
                return Err(inside(route, outer));
            }
        }
        if let Some(twin) = node.routes.iter().find(|other| other.scope == route.scope) {
            return Err(format!("{route} conflicts with {twin}: they match the same requests"));
        }
        if route.scope == Scope::Subtree
            && let Some(inner) = node.routes().first()
        {
            return Err(inside(inner, route));
        }
        Ok(())
    }

    /// Adds a `route` that has been [checked](Self::check).
    pub(super) fn insert(&mut self, route: Route<H>) {
        let mut node = self;
        for piece in &route.pattern.pieces {
            node = node.child_or_insert(piece);
        }
        node.routes.push(route);
    }

    fn child(&self, piece: &Piece) -> Option<&Self> {
        match piece {
            Piece::Literal(text) => Some(&self.literals[self.literal(text, &mut false).ok()?].1),
            Piece::Param(_, affixes) => {
                self.params.iter().find(|(other, _)| other == affixes).map(|(_, child)| child)
            }
            Piece::Rest(_) => self.rest.as_deref(),
        }
    }

    fn child_or_insert(&mut self, piece: &Piece) -> &mut Self {
        match piece {
            Piece::Literal(text) => {
                let at = self.literal(text, &mut false).unwrap_or_else(|at| {
                    self.literals.insert(at, ((fingerprint(text), text.clone()), Self::new()));
                    at
                });
                &mut self.literals[at].1
            }
            Piece::Param(_, affixes) => {
                let at = self.params.iter().position(|(other, _)| other == affixes);
                let at = at.unwrap_or_else(|| {
                    let rank = |affixes: &Affixes| Reverse(affixes.weight());
                    let at = self.params.partition_point(|(other, _)| rank(other) < rank(affixes));
                    self.params.insert(at, (affixes.clone(), Self::new()));
                    at
                });
                &mut self.params[at].1
            }
            Piece::Rest(_) => self.rest.get_or_insert_with(|| Box::new(Self::new())),
        }
    }

    /// The most specific route for `method` and `path`. Sets `had_near_miss` if a segment may differ from
    /// a route's only by case.
    #[inline]
    pub(super) fn find(
        &self,
        method: &Method,
        path: &str,
        had_near_miss: &mut bool,
    ) -> Option<&Route<H>> {
        self.search(path, had_near_miss, &mut |routes| {
            let by_method = |method: &Method| routes.iter().find(|it| it.method() == Some(method));
            by_method(method)
                .or_else(|| if method == Method::HEAD { by_method(&Method::GET) } else { None })
                .or_else(|| routes.iter().find(|route| route.method().is_none()))
        })
    }

    /// The handler of the most specific route for `path` that `is_wanted`, whatever its method.
    pub(super) fn find_any(&self, path: &str, is_wanted: impl Fn(&H) -> bool) -> Option<&H> {
        let route = self.search(path, &mut false, &mut |routes| {
            routes.iter().find(|it| is_wanted(&it.handler))
        });
        route.map(|route| &route.handler)
    }

    /// The methods that have a route for `path`, in alphabetical order.
    pub(super) fn allowed(&self, path: &str) -> Vec<&str> {
        let mut allowed = Vec::new();
        self.search(path, &mut false, &mut |routes| {
            allowed.extend(routes.iter().filter_map(Route::method).map(Method::as_str));
            None
        });
        if allowed.contains(&"GET") {
            allowed.push("HEAD");
        }
        allowed.sort_unstable();
        allowed.dedup();
        allowed
    }

    /// Offers `choose` the routes of each node that matches `path`, the most specific first.
    fn search<'a>(
        &'a self,
        path: &str,
        had_near_miss: &mut bool,
        choose: &mut impl FnMut(&'a [Route<H>]) -> Option<&'a Route<H>>,
    ) -> Option<&'a Route<H>> {
        let Some(path) = path.strip_prefix('/').filter(|_| self.subtree().is_none()) else {
            return choose(&self.routes);
        };
        let (segment, below) = split_segment(path);
        if !self.literals.is_empty()
            && let Ok(at) = self.literal(segment, had_near_miss)
            && let Some(route) = self.literals[at].1.search(below, had_near_miss, choose)
        {
            return Some(route);
        }
        let route = self.params.iter().find_map(|(affixes, child)| {
            if affixes.strip(segment).is_none() {
                *had_near_miss |= self.is_missed_by_case(affixes, segment);
                return None;
            }
            child.search(below, had_near_miss, choose)
        });
        route.or_else(|| choose(&self.rest.as_ref()?.routes))
    }

    /// Whether `segment` fits `affixes` only in another case, and has no parameter in its own.
    fn is_missed_by_case(&self, affixes: &Affixes, segment: &str) -> bool {
        let is_own = |it: &Affixes| it.weight() == affixes.weight() && it.strip(segment).is_some();
        affixes.fits_in_any_case(segment) && !self.params.iter().any(|(it, _)| is_own(it))
    }

    /// Whether `path` would have a route if the case of some segment were changed. `is_changed` says that
    /// one has been on the way here.
    pub(super) fn has_route_in_other_case(&self, path: &str, is_changed: bool) -> bool {
        let Some(path) = path.strip_prefix('/').filter(|_| self.subtree().is_none()) else {
            return is_changed && !self.routes.is_empty();
        };
        let (segment, below) = split_segment(path);
        let by_literal = self.literals.iter().any(|((_, text), child)| {
            text.eq_ignore_ascii_case(segment)
                && child.has_route_in_other_case(below, is_changed || **text != *segment)
        });
        let by_param = self.params.iter().any(|(affixes, child)| {
            let is_changed = is_changed || affixes.strip(segment).is_none();
            affixes.fits_in_any_case(segment) && child.has_route_in_other_case(below, is_changed)
        });
        by_literal || by_param || (is_changed && self.rest.is_some())
    }

    #[inline]
    fn literal(&self, segment: &str, had_near_miss: &mut bool) -> Result<usize, usize> {
        let key = fingerprint(segment);
        let first = self.literals.partition_point(|((other, _), _)| *other < key);
        match self.literals.get(first) {
            None => Err(first),
            Some(((other, _), _)) if *other != key => Err(first),
            Some(((_, text), _)) if **text == *segment => Ok(first),
            _ => (self.literals.binary_search_by_key(&(key, segment), |((key, it), _)| (*key, it)))
                .inspect_err(|_| *had_near_miss = true),
        }
    }

    #[inline]
    fn subtree(&self) -> Option<&Route<H>> {
        self.routes.first().filter(|route| matches!(route.scope, Scope::Subtree))
    }

    /// The routes here and below.
    pub(super) fn routes(&self) -> Vec<&Route<H>> {
        let children = (self.literals.iter().map(|(_, child)| child))
            .chain(self.params.iter().map(|(_, child)| child))
            .chain(self.rest.as_deref());
        self.routes.iter().chain(children.flat_map(Self::routes)).collect()
    }

    pub(super) fn into_routes(self) -> Vec<Route<H>> {
        let children = (self.literals.into_iter().map(|(_, child)| child))
            .chain(self.params.into_iter().map(|(_, child)| child))
            .chain(self.rest.map(|child| *child));
        self.routes.into_iter().chain(children.flat_map(Self::into_routes)).collect()
    }
}

/// The length and the two ends, which tell most segments apart without a call to `memcmp`. It ignores
/// case, so that a segment in another case shows at no cost to the others.
#[inline]
fn fingerprint(text: &str) -> u32 {
    let end = |byte: Option<u8>| u32::from(byte.unwrap_or(0));
    (text.len() as u32) << 16 | end(text.bytes().next()) << 8 | end(text.bytes().last()) | 0x2020
}

impl<H> Route<H> {
    #[inline]
    fn method(&self) -> Option<&Method> {
        if let Scope::Method(method) = &self.scope { Some(method) } else { None }
    }
}

impl<H> fmt::Display for Route<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.scope {
            Scope::Method(method) => write!(f, "`{method} {}`", self.pattern),
            Scope::AnyMethod => write!(f, "`{}` for any method", self.pattern),
            Scope::Subtree => write!(f, "the handler nested at `{}`", self.pattern),
        }
    }
}

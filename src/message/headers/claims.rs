//! Editing a head that a peer has written: a visitor's request, or a response that is relayed. A name that
//! the program sets, adds to or removes is *claimed*: nothing that the peer has written elsewhere in the head
//! can undo that edit.

use std::ops::Range;

use super::{Headers, is_hop_by_hop};
use crate::wire::short::eq_ignore_case;
use crate::wire::{is_cgi_twin, list_items};

/// Who has written the fields.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) enum Author {
    #[default]
    Program,
    Peer,
    /// Only then are the [`Claims`] current, so that a request which is not edited never touches them.
    Both,
}

/// What an edit does with the values that a name has.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Edit {
    Replaces,
    Adds,
}

#[derive(Default)]
pub(super) struct Claims {
    /// The names, end to end.
    names: Vec<u8>,
    entries: Vec<Claim>,
}

#[derive(Clone)]
struct Claim {
    name: Range<usize>,
    /// Which of the name's values are still the peer's.
    peers: Range<usize>,
}

impl Claims {
    fn iter(&self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        self.entries.iter().map(|claim| (&self.names[claim.name.clone()], claim.peers.clone()))
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        self.iter().position(|(other, _)| eq_ignore_case(other, name))
    }

    fn clear(&mut self) {
        self.names.clear();
        self.entries.clear();
    }

    fn push(&mut self, name: &[u8], peers: Range<usize>) {
        let start = self.names.len();
        self.names.extend_from_slice(name);
        self.entries.push(Claim { name: start..self.names.len(), peers });
    }
}

impl Headers {
    /// Notes that all the fields so far are a peer's.
    #[inline(always)]
    pub(crate) fn mark_as_peers(&mut self) {
        self.author = Author::Peer;
    }

    /// Appends the fields of a response that was made elsewhere, such as a service's. An error that takes the
    /// response's place later has none of them.
    ///
    /// A field that is here already, as from middleware, stays unless `theirs` has one of its name. `Set-Cookie`
    /// and `Vary` always stay, and so does the `Cache-Control` beside a cookie.
    ///
    /// ```
    /// use zerohttp::Headers;
    ///
    /// let mut headers = Headers::from_iter([("Server", "ours"), ("Vary", "Origin")]);
    /// headers.extend_relayed(&Headers::from_iter([("Server", "theirs"), ("Vary", "Accept")]));
    /// assert!(headers.get_all("server").eq(["theirs"]));
    /// assert!(headers.get_all("vary").eq(["Origin", "Accept"]));
    /// ```
    pub fn extend_relayed(&mut self, theirs: &Self) {
        self.yield_to(theirs);
        let ours = self.len();
        self.extend(theirs.iter());
        self.mark_as_peers();
        if ours == 0 {
            return;
        }
        let mut claims = self.claims.take().unwrap_or_default();
        claims.clear();
        for (name, _) in self.iter_bytes().take(ours) {
            if claims.position(name).is_none() {
                let own = self.positions(name).take_while(|&index| index < ours).count();
                claims.push(name, own..self.positions(name).count());
            }
        }
        self.claims = Some(claims);
        self.author = Author::Both;
    }

    /// Keeps the fields that [stay](Self::extend_relayed) beside those of a relayed response.
    pub(crate) fn yield_to(&mut self, theirs: &Self) {
        // What keeps our cookie out of shared caches is not for the upstream to lift.
        let has_cookie = self.contains("set-cookie");
        self.retain(|name, _| {
            let is = |other: &str| other.eq_ignore_ascii_case(name);
            is("set-cookie")
                || is("vary")
                || (has_cookie && is("cache-control"))
                || !theirs.contains(name)
        });
    }

    /// The names and values that the program has set or appended since a peer's fields were received or
    /// [relayed](Self::extend_relayed). A gateway can trust these where it would not trust a visitor's own.
    pub fn added_by_program(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.claimed().flat_map(|(name, peers)| {
            let values = self.get_all_bytes(name).enumerate();
            values
                .filter(move |(index, _)| !peers.contains(index))
                .map(move |(_, value)| (name, value))
        })
    }

    /// Drops the fields that are a peer's.
    #[cold]
    pub(crate) fn keep_only_programs(&mut self) {
        if self.author == Author::Program {
            return;
        }
        let mut kept = Self::from_iter(self.added_by_program());
        // This is set without a claim, and a peer's own is never relayed.
        if self.has_token("connection", "close") {
            kept.set("Connection", "close");
        }
        self.clone_from(&kept);
    }

    /// Comes before a field is added by [`Self::append_with`].
    pub(crate) fn claim_addition(&mut self, name: &[u8]) {
        self.claim(name, Edit::Adds);
    }

    /// Whether the program has set, appended or removed `name` among a peer's fields, in
    /// [any spelling](Self#a-visitors-fields).
    pub fn is_edited(&self, name: impl AsRef<[u8]>) -> bool {
        self.claimed().any(|(claimed, _)| is_cgi_twin(claimed, name.as_ref()))
    }

    fn claimed(&self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        self.claims
            .as_deref()
            .filter(|_| self.author == Author::Both)
            .into_iter()
            .flat_map(Claims::iter)
    }

    #[inline]
    pub(super) fn copy_claims(&mut self, source: &Self) {
        self.author = source.author;
        if let (Author::Both, Some(theirs)) = (source.author, &source.claims) {
            let ours = self.claims.get_or_insert_default();
            ours.names.clone_from(&theirs.names);
            ours.entries.clone_from(&theirs.entries);
        }
    }

    /// Comes before each edit of the fields called `name`.
    #[inline(always)]
    pub(super) fn claim(&mut self, name: &[u8], edit: Edit) {
        if self.author != Author::Program {
            self.claim_from_peer(name, edit);
        }
    }

    #[inline(never)]
    fn claim_from_peer(&mut self, name: &[u8], edit: Edit) {
        let mut claims = self.claims.take().unwrap_or_default();
        if std::mem::replace(&mut self.author, Author::Both) == Author::Peer {
            claims.clear();
        }
        let is_concerned =
            |other: &[u8]| is_cgi_twin(other, name) || eq_ignore_case(other, b"connection");
        match claims.position(name) {
            Some(index) if edit == Edit::Replaces => claims.entries[index].peers = 0..0,
            Some(_) => {}
            // One pass settles the usual case, as a proxy's forwarding fields are: the name is a new one.
            None if !self.iter_bytes().any(|(other, _)| is_concerned(other)) => {
                claims.push(name, 0..0)
            }
            None => {
                let was_listed = self.unlist(name);
                let is_displaced = |other: &[u8]| match eq_ignore_case(other, name) {
                    true => was_listed,
                    // PHP and WSGI would read the visitor's `X_User` as our `X-User`.
                    false => is_cgi_twin(other, name) && claims.position(other).is_none(),
                };
                if self.iter_bytes().any(|(other, _)| is_displaced(other)) {
                    self.retain_bytes(|other, _| !is_displaced(other));
                }
                let kept = if edit == Edit::Adds { self.positions(name).count() } else { 0 };
                claims.push(name, 0..kept);
            }
        }
        self.claims = Some(claims);
    }

    /// Takes `name` out of `Connection`, where it would have the next proxy drop the program's field
    /// (RFC 9110 §7.6.1). Says whether it was there.
    fn unlist(&mut self, name: &[u8]) -> bool {
        let is_name = |other: &[u8]| eq_ignore_case(other, name);
        let options = || self.get_all_bytes("connection").flat_map(list_items);
        // These mean something to the connection itself.
        if !options().any(is_name) || is_name(b"close") || is_hop_by_hop(name) {
            return false;
        }
        let others = Vec::from_iter(options().filter(|it| !is_name(it))).join(&b", "[..]);
        self.retain_bytes(|other, _| !eq_ignore_case(other, b"connection"));
        if !others.is_empty() {
            self.append_literal("Connection", &others);
        }
        true
    }
}

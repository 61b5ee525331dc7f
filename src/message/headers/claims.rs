//! Editing a head that a peer has written: a visitor's request, or a response that is relayed. A name that
//! the program sets, adds to or removes is *claimed*: nothing that the peer has written elsewhere in the head
//! can undo that edit.

use std::ops::Range;

use super::list::{FieldList, is_hop_by_hop};
use crate::wire::short::{eq_ignore_case, tag};
use crate::wire::{is_cgi_twin, list_items};

/// Who has written the fields.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) enum Author {
    #[default]
    Program,
    Peer,
    /// Only then are the [`Names`] current, so that a request which is not edited never touches them.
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
    author: Author,
    names: Option<Box<Names>>,
}

impl Claims {
    pub(super) fn author(&self) -> Author {
        self.author
    }

    /// Notes that all the fields so far are by `author`.
    #[inline(always)]
    pub(super) fn set_author(&mut self, author: Author) {
        self.author = author;
    }

    /// Each claimed name, and which of its values are still the peer's.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        let current = self.names.as_deref().filter(|_| self.author == Author::Both);
        current.into_iter().flat_map(Names::iter)
    }

    /// Notes that the first `count` fields of `list` are the program's, and the rest a peer's.
    pub(super) fn claim_first(&mut self, list: &FieldList, count: usize) {
        if count == 0 {
            return self.set_author(Author::Peer);
        }
        self.author = Author::Both;
        let claims = self.names.get_or_insert_default();
        claims.clear();
        for (name, _) in list.iter_bytes().take(count) {
            if claims.position(name).is_none() {
                let own = list.positions(name).take_while(|&index| index < count).count();
                claims.push(name, own..list.positions(name).count());
            }
        }
    }

    #[inline]
    pub(super) fn copy_from(&mut self, source: &Self) {
        self.author = source.author;
        if let (Author::Both, Some(theirs)) = (source.author, &source.names) {
            let ours = self.names.get_or_insert_default();
            ours.names.clone_from(&theirs.names);
            ours.entries.clone_from(&theirs.entries);
            ours.tags.clone_from(&theirs.tags);
        }
    }

    /// Comes before each edit of the fields in `list` that are called `name`.
    #[inline(always)]
    pub(super) fn claim(&mut self, list: &mut FieldList, name: &[u8], edit: Edit) {
        if self.author != Author::Program {
            self.claim_from_peer(list, name, edit);
        }
    }

    #[inline(never)]
    fn claim_from_peer(&mut self, list: &mut FieldList, name: &[u8], edit: Edit) {
        let claims = self.names.get_or_insert_default();
        if std::mem::replace(&mut self.author, Author::Both) == Author::Peer {
            claims.clear();
        }
        match claims.position(name) {
            Some(index) if edit == Edit::Replaces => claims.entries[index].peers = 0..0,
            Some(_) => {}
            None => {
                let was_listed = unlist(list, name);
                let is_displaced = |other: &[u8]| {
                    if eq_ignore_case(other, name) {
                        was_listed
                    } else {
                        // PHP and WSGI would read the visitor's `X_User` as our `X-User`.
                        is_cgi_twin(other, name) && claims.position(other).is_none()
                    }
                };
                if list.any_twin(name, is_displaced) {
                    list.retain_bytes(|other, _| !is_displaced(other));
                }
                let kept = if edit == Edit::Adds { list.positions(name).count() } else { 0 };
                claims.push(name, 0..kept);
            }
        }
    }
}

/// Takes `name` out of `Connection`, where it would have the next proxy drop the program's field
/// (RFC 9110 §7.6.1). Says whether it was there.
fn unlist(list: &mut FieldList, name: &[u8]) -> bool {
    let is_name = |other: &[u8]| eq_ignore_case(other, name);
    let options = || list.get_all_bytes("connection").flat_map(list_items);
    // These mean something to the connection itself.
    if !options().any(is_name) || is_name(b"close") || is_hop_by_hop(name) {
        return false;
    }
    let others = Vec::from_iter(options().filter(|it| !is_name(it))).join(&b", "[..]);
    list.retain_bytes(|other, _| !eq_ignore_case(other, b"connection"));
    if !others.is_empty() {
        list.append_literal("Connection", &others);
    }
    true
}

#[derive(Default)]
struct Names {
    /// The names, end to end.
    names: Vec<u8>,
    entries: Vec<Claim>,
    /// The [`tag`] of each name, so that a search among many is quick.
    tags: Vec<u8>,
}

#[derive(Clone)]
struct Claim {
    name: Range<usize>,
    /// Which of the name's values are still the peer's.
    peers: Range<usize>,
}

impl Names {
    fn iter(&self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        self.entries.iter().map(|claim| (&self.names[claim.name.clone()], claim.peers.clone()))
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        memchr::memchr_iter(tag(name), &self.tags)
            .find(|&index| eq_ignore_case(&self.names[self.entries[index].name.clone()], name))
    }

    fn clear(&mut self) {
        self.names.clear();
        self.entries.clear();
        self.tags.clear();
    }

    fn push(&mut self, name: &[u8], peers: Range<usize>) {
        let start = self.names.len();
        self.names.extend_from_slice(name);
        self.entries.push(Claim { name: start..self.names.len(), peers });
        self.tags.push(tag(name));
    }
}

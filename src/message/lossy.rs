//! Lending a peer's bytes as text, with U+FFFD for what is not UTF-8, as the URL standard reads them.

use crate::wire::short::ascii;

/// The text of those pieces of some buffer that are not UTF-8, and so cannot be lent from it. A piece is
/// known by where it starts.
#[derive(Default)]
pub(super) struct Lossy {
    text: String,
    /// In ascending order.
    pieces: Vec<Piece>,
}

struct Piece {
    start_in_buffer: usize,
    end_in_text: usize,
}

impl Lossy {
    /// The bytes that each piece takes, beside its text.
    pub(super) const PIECE_SIZE: usize = size_of::<Piece>();

    pub(super) const fn new() -> Self {
        Self { text: String::new(), pieces: Vec::new() }
    }

    /// Takes note of `piece`, which starts later than all before it.
    #[inline]
    pub(super) fn add(&mut self, start: usize, piece: &[u8]) {
        if as_utf8(piece).is_none() {
            self.replace(start, piece);
        }
    }

    /// What `String::from_utf8_lossy` does, into storage that is reused.
    #[cold]
    fn replace(&mut self, start: usize, piece: &[u8]) {
        for chunk in piece.utf8_chunks() {
            self.text.push_str(chunk.valid());
            if !chunk.invalid().is_empty() {
                self.text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        self.pieces.push(Piece { start_in_buffer: start, end_in_text: self.text.len() });
    }

    /// The text of a `piece` that has been added.
    #[inline]
    pub(super) fn text<'a>(&'a self, start: usize, piece: &'a [u8]) -> &'a str {
        as_utf8(piece).unwrap_or_else(|| self.replacement(start))
    }

    #[cold]
    fn replacement(&self, start: usize) -> &str {
        let index = self.pieces.partition_point(|piece| piece.start_in_buffer < start);
        let from = index.checked_sub(1).map_or(0, |before| self.pieces[before].end_in_text);
        &self.text[from..self.pieces[index].end_in_text]
    }

    /// Whether every piece is UTF-8.
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.pieces.clear();
    }

    /// The heap bytes held.
    pub(super) fn capacity(&self) -> usize {
        self.text.capacity() + self.pieces.capacity() * Self::PIECE_SIZE
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.text.shrink_to_fit();
        self.pieces.shrink_to_fit();
    }
}

/// `bytes` as text, if they are UTF-8. Short ASCII is the usual case, and has a quicker check.
#[inline]
pub(super) fn as_utf8(bytes: &[u8]) -> Option<&str> {
    ascii(bytes).or_else(|| str::from_utf8(bytes).ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::message::seeded())]

        #[test]
        fn every_piece_reads_as_in_the_standard_library(pieces: Vec<Vec<u8>>) {
            let mut lossy = Lossy::new();
            for (start, piece) in pieces.iter().enumerate() {
                lossy.add(start, piece);
            }
            for (start, piece) in pieces.iter().enumerate() {
                prop_assert_eq!(lossy.text(start, piece), String::from_utf8_lossy(piece));
            }
        }
    }
}

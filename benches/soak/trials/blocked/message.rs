//! What a request says of itself, and the answer that follows from that.

use std::hash::{DefaultHasher, Hasher};
use std::io;

use super::dice::Dice;
use crate::trials::peer::text;

/// The bounds on the lengths of bodies, each as likely as the others.
pub const SMALL: &[usize] = &[1, 100, 2_000];
pub const ANY: &[usize] = &[1, 100, 100, 100, 2_000, 2_000, 20_000, 200_000];
pub const LARGE: &[usize] = &[200_000, 2_000_000];

/// It travels in the request's path.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    /// The client's name for the connection.
    pub connection: u64,
    /// The request's number on it, from 1.
    pub sequence: u64,
    /// Of the request's body.
    pub checksum: u64,
    pub answer_len: u64,
}

impl Label {
    /// A request's label and body.
    pub fn roll(
        dice: &mut Dice,
        connection: u64,
        sequence: u64,
        [up, down]: [&[usize]; 2],
    ) -> (Self, Vec<u8>) {
        let body = text(dice.roll(), dice.scaled(up));
        let answer_len = dice.scaled(down) as u64;
        (Self { connection, sequence, checksum: checksum(&body), answer_len }, body)
    }

    pub fn from_path(path: &str) -> Option<Self> {
        let mut numbers = path.split('/').skip(1);
        let mut next = || numbers.next()?.parse().ok();
        Some(Self {
            connection: next()?,
            sequence: next()?,
            checksum: next()?,
            answer_len: next()?,
        })
    }

    pub fn path(&self) -> String {
        format!("/{}/{}/{}/{}", self.connection, self.sequence, self.checksum, self.answer_len)
    }

    /// A body that no other request gets.
    pub fn answer(&self) -> Vec<u8> {
        let path = self.path().into_bytes();
        let filler = text(checksum(&path), self.answer_len as usize);
        [path, filler].concat()
    }

    pub fn check_answer(&self, status: u16, body: &[u8]) -> io::Result<()> {
        if status == 200 && body == self.answer() {
            return Ok(());
        }
        let start = String::from_utf8_lossy(&body[..body.len().min(80)]);
        Err(io::Error::other(format!("{self:?} got {status} with {} bytes: {start:?}", body.len())))
    }
}

pub fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

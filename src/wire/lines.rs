//! Finds the lines of a head and vets their bytes, in one pass.
//!
//! Line ends and forbidden bytes are both control bytes, so one mask per 64 bytes finds them all.
//! In an ordinary head every set bit belongs to a CRLF, and no other byte is looked at.

use super::scan::{CONTROL, Scan, WIDTH};

const BLOCK: usize = 2 * WIDTH;

/// One line, without its ending.
#[derive(Clone, Copy)]
pub struct Line {
    pub start: usize,
    pub end: usize,
}

/// Why there is no next line.
#[derive(Clone, Copy)]
pub enum Stop {
    /// The input ends inside the line.
    NeedMore,
    /// The line holds a control byte that is neither a tab nor its ending.
    ControlByte,
}

/// Where a walk stopped, so that the next one rescans nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    line_start: u32,
    scanned: u32,
    bare_line_feeds: u32,
}

/// A walk over the lines of `input`, which is no longer than `u32::MAX`.
pub struct Lines<'a, S> {
    scan: S,
    input: &'a [u8],
    line_start: usize,
    /// The offset that bit 0 of `controls` stands for.
    block: usize,
    /// The control bytes of this block that are still to be visited.
    controls: u64,
    bare_line_feeds: u32,
}

impl<'a, S: Scan> Lines<'a, S> {
    #[inline(always)]
    pub fn resume(scan: S, input: &'a [u8], bookmark: Bookmark) -> Self {
        let Bookmark { line_start, scanned, bare_line_feeds } = bookmark;
        let (line_start, block) = (line_start as usize, scanned as usize);
        let controls = controls(scan, input, block);
        Self { scan, input, line_start, block, controls, bare_line_feeds }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Line, Stop> {
        loop {
            while self.controls == 0 {
                // A CRLF across the edge of the block has been passed already, LF included.
                self.block = (self.block + BLOCK).max(self.line_start);
                if self.block >= self.input.len() {
                    return Err(Stop::NeedMore);
                }
                self.controls = controls(self.scan, self.input, self.block);
            }
            let at = self.block + self.controls.trailing_zeros() as usize;
            self.pass_control();
            if self.input.get(at..at + 2) == Some(b"\r\n") {
                self.pass_control();
                return Ok(self.end_line(at, 2));
            }
            rarely();
            match self.input[at..] {
                [b'\t', ..] => {}
                [b'\n', ..] => {
                    self.bare_line_feeds += 1;
                    return Ok(self.end_line(at, 1));
                }
                [b'\r'] => return Err(Stop::NeedMore),
                _ => return Err(Stop::ControlByte),
            }
        }
    }

    /// The length of the lines so far, with their endings.
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.line_start
    }

    /// How many of the lines so far ended in an LF without a CR.
    #[inline(always)]
    pub fn bare_line_feeds(&self) -> usize {
        self.bare_line_feeds as usize
    }

    /// Where to resume after [`Stop::NeedMore`]. A final CR is visited again, with what follows it.
    #[inline(always)]
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            line_start: self.line_start as u32,
            scanned: (self.input.len() - usize::from(self.input.ends_with(b"\r"))) as u32,
            bare_line_feeds: self.bare_line_feeds,
        }
    }

    #[inline(always)]
    fn pass_control(&mut self) {
        self.controls &= self.controls.wrapping_sub(1);
    }

    #[inline(always)]
    fn end_line(&mut self, end: usize, ending_len: usize) -> Line {
        Line { start: std::mem::replace(&mut self.line_start, end + ending_len), end }
    }
}

/// Sets bit `i` where `input[at + i]` exists and is a control byte.
#[inline(always)]
fn controls(scan: impl Scan, input: &[u8], at: usize) -> u64 {
    let (front, back) = match input.get(at..at + BLOCK) {
        Some(block) => (scan.window(block, 0, CONTROL), scan.window(block, WIDTH, CONTROL)),
        None => (scan.window(input, at, CONTROL), scan.window(input, at + WIDTH, CONTROL)),
    };
    u64::from(front) | u64::from(back) << WIDTH
}

/// Tells the optimiser that the branch it stands in is seldom taken.
#[cold]
#[inline]
pub fn rarely() {}

//! What every scan shares: the classes of bytes, the searches built on a mask, and the scalar scan.

/// How many bytes one mask covers.
pub const WIDTH: usize = 32;

/// A set of bytes, as inclusive ranges. Always a constant, so it compiles to a few comparisons.
pub type Class = &'static [(u8, u8)];

/// What ends a line or is forbidden in one, and the tab.
pub const CONTROL: Class = &[(0, 0x1f), (0x7f, 0x7f)];
/// What nearly every field line is made of.
pub const PRINTABLE: Class = &[(b' ', b'~')];
/// What nearly every request target is made of.
pub const VISIBLE: Class = &[(b'!', b'~')];
/// What ends a request target.
pub const BLANK: Class = &[(0, b' ')];
/// What nearly every field name is made of.
pub const COMMON_NAME: Class = &[(b'A', b'Z'), (b'a', b'z'), (b'-', b'-')];
/// What nearly every host name and every IPv4 address is made of.
pub const COMMON_HOST: Class = &[(b'a', b'z'), (b'0', b'9'), (b'-', b'.')];
/// Decimal digits.
pub const DIGIT: Class = &[(b'0', b'9')];

/// An instruction set. Holding a value proves that the processor has it.
pub trait Scan: Copy {
    /// Sets bit `i` where `block[i]` is in `class`.
    fn classify(self, block: &[u8; WIDTH], class: Class) -> u32;

    /// Sets bit `i` where `input[at + i]` exists and is in `class`.
    #[inline(always)]
    fn window(self, input: &[u8], at: usize, class: Class) -> u32 {
        if let Some(block) = array_at(input, at) {
            self.classify(block, class)
        } else if let Some(last) = input.last_chunk() {
            // Near the end, look at the last whole block and shift out what lies before `at`.
            let before = (at + WIDTH - input.len()).min(WIDTH);
            (u64::from(self.classify(last, class)) >> before) as u32
        } else {
            classify_bytes(input.get(at..).unwrap_or_default(), class)
        }
    }

    /// Counts the bytes in `class` from `input[at]` on, up to [`WIDTH`] of them.
    #[inline(always)]
    fn run_len(self, input: &[u8], at: usize, class: Class) -> usize {
        self.window(input, at, class).trailing_ones() as usize
    }

    /// Finds where the bytes in `class` from `input[at]` on end.
    #[inline(always)]
    fn skip(self, input: &[u8], mut at: usize, class: Class) -> usize {
        while let Some(block) = array_at(input, at) {
            match self.classify(block, class) {
                u32::MAX => at += WIDTH,
                mask => return at + mask.trailing_ones() as usize,
            }
        }
        at + self.run_len(input, at, class)
    }

    /// Finds the first byte in `class` from `input[at]` on.
    #[inline(always)]
    fn find(self, input: &[u8], mut at: usize, class: Class) -> Option<usize> {
        while at < input.len() {
            match self.window(input, at, class) {
                0 => at += WIDTH,
                mask => return Some(at + mask.trailing_zeros() as usize),
            }
        }
        None
    }
}

/// Work that is generic over the instruction set: a closure with a type parameter.
pub trait Job {
    /// What the work yields.
    type Output;

    /// Does the work. Mark it and all that handles `scan` `#[inline(always)]`: only code inlined
    /// into [`with_best`](super::with_best) is compiled with the wider instructions enabled.
    fn run(self, scan: impl Scan) -> Self::Output;
}

/// The scalar twin: the definition, the fallback and the tests' oracle.
#[allow(dead_code, reason = "only tests use it on processors that have a vector scan")]
#[derive(Clone, Copy)]
pub struct Portable;

impl Scan for Portable {
    #[inline(always)]
    fn classify(self, block: &[u8; WIDTH], class: Class) -> u32 {
        mask_of(block, class)
    }
}

/// The `N` bytes from `input[at]` on, if there are that many.
///
/// Unlike `get(at..at + N)` this is one comparison, with a bound that a loop computes once.
#[inline(always)]
pub fn array_at<const N: usize>(input: &[u8], at: usize) -> Option<&[u8; N]> {
    // SAFETY: `at < len - (N - 1)` without wrapping means `at + N <= len`, so the array lies within
    // `input`, whose lifetime it takes. Byte arrays need no alignment.
    (at < input.len().saturating_sub(N - 1)).then(|| unsafe { &*input.as_ptr().add(at).cast() })
}

/// For input that is shorter than one block.
#[cold]
#[inline(never)]
fn classify_bytes(bytes: &[u8], class: Class) -> u32 {
    mask_of(bytes, class)
}

#[inline(always)]
fn mask_of(bytes: &[u8], class: Class) -> u32 {
    let is_in_class = |byte| class.iter().any(|&(low, high)| (low..=high).contains(byte));
    bytes.iter().rev().fold(0, |mask, byte| mask << 1 | u32::from(is_in_class(byte)))
}

//! What the fuzz targets share: cutting input, a scripted stream, a second reading of messages,
//! the trials of a content coding, and a measure of memory.

pub mod coding;
pub mod frames;
#[path = "../../tests/support/memory.rs"]
mod memory;
pub mod oracle;
mod script;

pub use script::{Output, Script, run_paused, run_paused_within};
use zerohttp::internals::{Field, HeadLimits};

/// One input. Its first byte says where reads end, and its second picks among settings.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub cuts: Cuts,
    pub knob: u8,
    pub bytes: &'a [u8],
}

impl<'a> Case<'a> {
    pub fn new(data: &'a [u8]) -> Option<Self> {
        let (&[cuts, knob], bytes) = data.split_first_chunk()?;
        Some(Self { cuts: Cuts { longest: 1 << (cuts % 8), state: cuts.into() }, knob, bytes })
    }

    /// The defaults for an ASCII knob, as in the seeds, and otherwise limits that inputs can reach.
    pub fn head_limits(self) -> HeadLimits {
        match usize::from(self.knob) {
            ..128 => HeadLimits::default(),
            knob => HeadLimits { max_size: (knob - 128) * 2, max_fields: knob % 8 },
        }
    }
}

/// An endless, repeatable series of lengths.
#[derive(Clone, Copy)]
pub struct Cuts {
    longest: u32,
    state: u32,
}

impl Cuts {
    /// As few cuts as there can be.
    pub const NONE: Self = Self { longest: u32::MAX, state: 0 };

    /// Longer ones if need be, so that `len` bytes take some dozens of them.
    pub fn for_len(self, len: usize) -> Self {
        Self { longest: self.longest.max(len as u32 / 16), ..self }
    }

    /// The next length, which is `at_most` or less, and zero only if that is.
    pub fn take(&mut self, at_most: usize) -> usize {
        if self.longest == u32::MAX {
            return at_most;
        }
        self.state = self.state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        at_most.min(1 + ((self.state >> 16) % self.longest) as usize)
    }

    /// Where each read of `len` bytes ends.
    pub fn ends(mut self, len: usize) -> impl Iterator<Item = usize> {
        let first = self.take(len);
        std::iter::successors(Some(first), move |&end| {
            (end < len).then(|| end + self.take(len - end))
        })
    }

    pub fn pieces(mut self, mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            bytes.split_off(..self.take(bytes.len())).filter(|piece| !piece.is_empty())
        })
    }
}

/// Names and values, in a form that compares and prints.
pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

/// Copies `fields` out of `input`, after checking that each is safe to send on.
pub fn sound_fields(fields: &[Field], input: &[u8]) -> Fields {
    let copy = |field: &Field| {
        let (name, value) = (field.name.of(input), field.value.of(input));
        assert!(oracle::is_token(name), "a name is no token");
        assert!(value.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control()));
        assert_eq!(value, value.trim_ascii());
        (name.to_vec(), value.to_vec())
    };
    fields.iter().map(copy).collect()
}

/// Runs `work`, and fails if it ever holds more than `max` bytes.
#[track_caller]
pub fn within_memory<T>(max: usize, work: impl FnOnce() -> T) -> T {
    let gauge = memory::Gauge::new();
    let output = work();
    assert!(gauge.peak() <= max, "{} bytes were held, where {max} should do", gauge.peak());
    output
}

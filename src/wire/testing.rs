//! What the tests of this module share: every scan, seeded runs, damaged input and a guard page.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::scan::{self, BASELINE, Job, Portable};

/// One of the scans that this processor can run.
#[derive(Clone, Copy, Debug)]
pub enum AnyScan {
    Portable,
    Baseline,
    Best,
}

impl AnyScan {
    pub const ALL: [Self; 3] = [Self::Portable, Self::Baseline, Self::Best];

    pub fn run<J: Job>(self, job: J) -> J::Output {
        match self {
            Self::Portable => job.run(Portable),
            Self::Baseline => job.run(BASELINE),
            Self::Best => scan::with_best(job),
        }
    }
}

/// Runs `test` on the same `cases` values every time, and shrinks a value that fails.
#[track_caller]
pub fn for_all<S: Strategy>(cases: u32, values: S, test: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let outcome = TestRunner::new_with_rng(config, random).run(&values, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

/// `messages`, with up to two bytes replaced, inserted or removed.
pub fn damaged(messages: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![3 => select(b"\r\n\t :;,=\"\\\0\x7f\xff".as_slice()), 1 => any::<u8>()];
    (messages, vec((0..3, any::<Index>(), byte), 0..3)).prop_map(|(mut message, edits)| {
        for (kind, at, byte) in edits {
            let at = at.index(message.len());
            match kind {
                0 => message[at] = byte,
                1 => message.insert(at, byte),
                _ => drop(message.remove(at)),
            }
        }
        message
    })
}

/// Bytes as text, one character for each, so that a failure can be read.
pub fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// Calls `test` with a copy of `bytes` directly after a page that cannot be read, and with one
/// directly before such a page. Reading outside the copy ends the process.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn at_page_edges(bytes: &[u8], mut test: impl FnMut(&mut [u8])) {
    // A multiple of every page size in use.
    const PAGE: usize = 64 * 1024;

    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    let writable = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new anonymous mapping aliases nothing. Its middle third is made writable, starts
    // as zeros, and is the only part that a reference is made to; that ends before the unmapping.
    unsafe {
        let mapping = libc::mmap(std::ptr::null_mut(), 3 * PAGE, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(mapping, libc::MAP_FAILED);
        assert_eq!(libc::mprotect(mapping.byte_add(PAGE), PAGE, writable), 0);
        let page = std::slice::from_raw_parts_mut(mapping.byte_add(PAGE).cast::<u8>(), PAGE);
        for start in [0, PAGE - bytes.len()] {
            let copy = &mut page[start..start + bytes.len()];
            copy.copy_from_slice(bytes);
            test(copy);
        }
        assert_eq!(libc::munmap(mapping, 3 * PAGE), 0);
    }
}

//! The x86-64 scans: AVX2 where the processor has it, and otherwise SSE2.
//!
//! Both compare signed bytes only, so a range is first slid up until it ends at `i8::MAX`.

use std::arch::x86_64::*;
use std::sync::LazyLock;

use super::portable::{Class, Job, Scan, WIDTH};

/// The scan that needs no detection.
pub const BASELINE: Sse2 = Sse2;

/// Runs `job` with the widest scan that this processor has.
#[inline(always)]
pub fn with_best<J: Job>(job: J) -> J::Output {
    match Avx2::detect() {
        // SAFETY: an `Avx2` exists only where every feature that `with_avx2` enables was detected.
        Some(avx2) => unsafe { with_avx2(job, avx2) },
        None => with_sse2(job),
    }
}

#[target_feature(enable = "avx2,bmi1,bmi2")]
fn with_avx2<J: Job>(job: J, avx2: Avx2) -> J::Output {
    job.run(avx2)
}

#[inline(never)]
fn with_sse2<J: Job>(job: J) -> J::Output {
    job.run(Sse2)
}

/// AVX2, with the bit manipulation instructions that came with it.
#[derive(Clone, Copy)]
struct Avx2(());

impl Avx2 {
    #[inline(always)]
    fn detect() -> Option<Self> {
        static DETECTED: LazyLock<bool> = LazyLock::new(|| {
            is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
        });
        DETECTED.then_some(Self(()))
    }
}

impl Scan for Avx2 {
    #[inline(always)]
    fn classify(self, block: &[u8; WIDTH], class: Class) -> u32 {
        // SAFETY: `self` proves that AVX2 was detected, and the unaligned load reads exactly `block`.
        unsafe {
            let bytes = _mm256_loadu_si256(block.as_ptr().cast());
            let mut found = _mm256_setzero_si256();
            for &(low, high) in class {
                let (slide, floor) = slide_and_floor(low, high);
                let slid = _mm256_add_epi8(bytes, _mm256_set1_epi8(slide));
                found = _mm256_or_si256(found, _mm256_cmpgt_epi8(slid, _mm256_set1_epi8(floor)));
            }
            _mm256_movemask_epi8(found) as u32
        }
    }
}

/// SSE2, which every x86-64 processor has.
#[derive(Clone, Copy)]
pub struct Sse2;

impl Scan for Sse2 {
    #[inline(always)]
    fn classify(self, block: &[u8; WIDTH], class: Class) -> u32 {
        let mut mask = 0;
        for (index, half) in block.as_chunks::<16>().0.iter().enumerate() {
            // SAFETY: this module is built only with SSE2 enabled, and the unaligned load reads
            // exactly `half`.
            let bits = unsafe {
                let bytes = _mm_loadu_si128(half.as_ptr().cast());
                let mut found = _mm_setzero_si128();
                for &(low, high) in class {
                    let (slide, floor) = slide_and_floor(low, high);
                    let slid = _mm_add_epi8(bytes, _mm_set1_epi8(slide));
                    found = _mm_or_si128(found, _mm_cmpgt_epi8(slid, _mm_set1_epi8(floor)));
                }
                _mm_movemask_epi8(found) as u32
            };
            mask |= bits << (16 * index);
        }
        mask
    }
}

/// What to add to a byte, and what the sum exceeds exactly when the byte is in `low..=high`.
#[inline(always)]
fn slide_and_floor(low: u8, high: u8) -> (i8, i8) {
    (i8::MAX.wrapping_sub_unsigned(high), i8::MAX.wrapping_sub_unsigned(high - low + 1))
}

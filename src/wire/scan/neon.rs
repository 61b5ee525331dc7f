//! The AArch64 scan.

use std::arch::aarch64::*;

use super::portable::{Class, Job, Scan, WIDTH};

/// The scan that needs no detection.
pub const BASELINE: Neon = Neon;

/// Runs `job` with NEON, which is part of the target and needs no detection.
#[inline]
pub fn with_best<J: Job>(job: J) -> J::Output {
    job.run(Neon)
}

/// NEON, 16 bytes at a time.
#[derive(Clone, Copy)]
pub struct Neon;

impl Scan for Neon {
    #[inline(always)]
    fn classify(self, block: &[u8; WIDTH], class: Class) -> u32 {
        const BITS: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128];

        // SAFETY: this module is built only with NEON enabled, and the loads read exactly `block`
        // and `BITS`, at any alignment.
        unsafe {
            let uint8x16x2_t(front, back) = vld1q_u8_x2(block.as_ptr());
            let mut in_front = vdupq_n_u8(0);
            let mut in_back = vdupq_n_u8(0);
            for &(low, high) in class {
                let (low, span) = (vdupq_n_u8(low), vdupq_n_u8(high - low));
                in_front = vorrq_u8(in_front, vcleq_u8(vsubq_u8(front, low), span));
                in_back = vorrq_u8(in_back, vcleq_u8(vsubq_u8(back, low), span));
            }
            // NEON cannot gather one bit per lane. Give each lane its own bit, then add
            // neighbours until eight lanes have become one byte.
            let bits = vld1q_u8(BITS.as_ptr());
            let pairs = vpaddq_u8(vandq_u8(in_front, bits), vandq_u8(in_back, bits));
            let fours = vpaddq_u8(pairs, pairs);
            let eights = vpaddq_u8(fours, fours);
            vgetq_lane_u32::<0>(vreinterpretq_u32_u8(eights))
        }
    }
}

//! Every scan against a definition that looks at one byte at a time.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::wire::testing::{AnyScan, for_all};

const CLASSES: [Class; 7] = [CONTROL, PRINTABLE, VISIBLE, BLANK, COMMON_NAME, COMMON_HOST, DIGIT];

/// What `window`, `skip` and `find` say at one offset.
type Answers = (u32, usize, Option<usize>);

struct Ask<'a>(&'a [u8], usize, Class);

impl Job for Ask<'_> {
    type Output = Answers;

    #[inline(always)]
    fn run(self, scan: impl Scan) -> Answers {
        let Self(input, at, class) = self;
        (scan.window(input, at, class), scan.skip(input, at, class), scan.find(input, at, class))
    }
}

fn check(input: &[u8], at: usize, class: Class) {
    let holds = |index: &usize| {
        input.get(*index).is_some_and(|byte| class.iter().any(|(lo, hi)| lo <= byte && byte <= hi))
    };
    let expected = (
        (at..at + WIDTH).filter(holds).map(|index| 1 << (index - at)).sum(),
        (at..).find(|index| !holds(index)).unwrap(),
        (at..input.len()).find(holds),
    );
    for scan in AnyScan::ALL {
        let answers = scan.run(Ask(input, at, class));
        assert_eq!(answers, expected, "{scan:?} for {class:?} at {at} of {input:?}");
    }
}

#[test]
fn every_byte_is_classified_at_every_position() {
    for class in CLASSES {
        for first in 0..=255_u8 {
            let block: [u8; WIDTH] =
                std::array::from_fn(|at| first.wrapping_add(37 * (at % 7) as u8));
            check(&block, 0, class);
        }
    }
}

#[test]
fn every_position_has_its_own_bit() {
    for at in 0..3 * WIDTH {
        let mut input = [b'a'; 3 * WIDTH];
        input[at] = b'\n';
        check(&input, 0, CONTROL);
        check(&input, 0, PRINTABLE);
    }
}

#[test]
fn scans_agree_on_any_input_at_any_offset() {
    let byte = prop_oneof![20 => b'a'..=b'z', 1 => any::<u8>()];
    let inputs = prop_oneof![vec(byte, 0..100), vec(any::<u8>(), 0..100)];
    for_all(300, (inputs, 0..140_usize), |(input, at)| {
        CLASSES.into_iter().for_each(|class| check(&input, at, class));
    });
}

#[test]
fn an_array_is_lent_exactly_when_it_fits() {
    let input = [1, 2, 3, 4];
    for len in 0..=input.len() {
        for at in [0, 1, 2, 3, 4, 5, usize::MAX - 2, usize::MAX] {
            let expected = input[..len].get(at..).and_then(<[u8]>::first_chunk);
            assert_eq!(array_at::<3>(&input[..len], at), expected, "at {at} of {len}");
        }
    }
}

#[cfg(unix)]
#[test]
fn no_scan_reads_outside_its_input() {
    for len in 0..=2 * WIDTH + 1 {
        crate::wire::testing::at_page_edges(&vec![b'a'; len], |input| {
            (0..=len + 1).for_each(|at| check(input, at, PRINTABLE));
        });
    }
}

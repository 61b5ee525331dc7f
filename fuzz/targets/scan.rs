//! Each vector scan and its scalar twin, against a definition that looks at one byte at a time.

#![no_main]

// The scans are private to the crate and depend on nothing in it, so they are compiled in here.
#[path = "../../src/wire/scan/mod.rs"]
mod scan;

use scan::*;

const CLASSES: [Class; 7] = [CONTROL, PRINTABLE, VISIBLE, BLANK, COMMON_NAME, COMMON_HOST, DIGIT];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[at, class], input)) = data.split_first_chunk() else { return };
    // An allocation of its own, so that the sanitizer guards both of its ends.
    let input = Box::<[u8]>::from(input);
    let (at, class) = (usize::from(at), CLASSES[usize::from(class) % CLASSES.len()]);

    let holds = |index: &usize| {
        input.get(*index).is_some_and(|byte| class.iter().any(|(lo, hi)| lo <= byte && byte <= hi))
    };
    let expected = Answers {
        window: (at..at + WIDTH).filter(holds).map(|index| 1 << (index - at)).sum(),
        skip: (at..).find(|index| !holds(index)).unwrap(),
        find: (at..input.len()).find(holds),
    };
    let ask = || Ask { input: &input, at, class };
    assert_eq!(ask().run(Portable), expected);
    assert_eq!(ask().run(BASELINE), expected);
    assert_eq!(with_best(ask()), expected);
});

#[derive(Debug, PartialEq)]
struct Answers {
    window: u32,
    skip: usize,
    find: Option<usize>,
}

struct Ask<'a> {
    input: &'a [u8],
    at: usize,
    class: Class,
}

impl Job for Ask<'_> {
    type Output = Answers;

    #[inline(always)]
    fn run(self, scan: impl Scan) -> Answers {
        let Self { input, at, class } = self;
        Answers {
            window: scan.window(input, at, class),
            skip: scan.skip(input, at, class),
            find: scan.find(input, at, class),
        }
    }
}

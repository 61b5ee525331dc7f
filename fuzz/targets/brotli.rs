//! The br coding: the same at any cuts, within the limit and the bound on memory, never whole when
//! cut short, and there and back again.

#![no_main]

use zerohttp::coding::{Coding, Level};
use zerohttp_fuzz::{Case, coding};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    // The largest window and tables, the window that it grows from, and what the thread keeps.
    let [whole, cut] = coding::decode_both_ways(Coding::Brotli, case, (21 + 8 + 16) << 20);
    assert_eq!(whole, cut);

    // Compressing is by far the slower half.
    match case.knob % 16 {
        0 => coding::there_and_back(Coding::Brotli, Level::Fastest, case),
        1 => coding::there_and_back(Coding::Brotli, Level::Default, case),
        _ => {}
    }
});

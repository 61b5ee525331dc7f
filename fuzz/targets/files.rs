//! What picks the bytes that are served: no target leads out of the root or to a hidden name, and
//! a range is the one that a plain reading finds.
//!
//! The input is read both as a target and as a length, a space and a `Range` field.

#![no_main]

use std::path::{Component, Path};

use zerohttp::ByteRange;
use zerohttp::Request;
use zerohttp::internals::PathMapping;
use zerohttp_fuzz::oracle;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_path(data);
    let text = String::from_utf8_lossy(data);
    if let Some((Ok(len), value)) = text.split_once(' ').map(|(len, value)| (len.parse(), value)) {
        let expected = range(value, len).unwrap_or(ByteRange::Whole);
        assert_eq!(ByteRange::parse(value.as_bytes(), len), expected);
    }
});

fn check_path(target: &[u8]) {
    let (mut request, mut path) = (Request::new(), b"left over".to_vec());
    if request.set_uri(target).is_err() || !request.target().starts_with(b"/") {
        return;
    }
    let names = oracle::segments(request.uri().raw_path());
    let is_served = |name: &Vec<u8>| {
        (name[0] != b'.' || name == b".well-known") && !name.iter().any(|it| b"/\\\0".contains(it))
    };
    let mapped = PathMapping::default().map(&request, &mut path);
    assert_eq!(mapped.is_ok(), names.iter().all(is_served));
    if mapped.is_ok() {
        let relative = path.strip_prefix(b"/").unwrap();
        assert_eq!(relative.strip_suffix(b"/").unwrap_or(relative), names.join(&b'/'));
        let relative = String::from_utf8_lossy(relative);
        assert!(Path::new(&*relative).components().all(|it| matches!(it, Component::Normal(_))));
    }
}

/// RFC 9110 §14.1.2, for one range. `None` if the field is to be ignored.
fn range(value: &str, len: u64) -> Option<ByteRange> {
    let (_, list) = value.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let items: Vec<_> = list.split(',').map(str::trim_ascii).filter(|it| !it.is_empty()).collect();
    let [item] = items[..] else { return None };
    let number = |digits: &str| {
        let step = |sum: u64, digit: char| {
            Some(sum.saturating_mul(10).saturating_add(digit.to_digit(10)?.into()))
        };
        digits.chars().try_fold(0, step).filter(|_| !digits.is_empty())
    };
    let (first, last) = match item.split_once('-')? {
        ("", suffix) if number(suffix)? == 0 => return Some(ByteRange::Unsatisfiable),
        ("", suffix) => (len.saturating_sub(number(suffix)?), len.checked_sub(1)?),
        (first, "") => (number(first)?, u64::MAX),
        (first, last) => (number(first)?, number(last)?),
    };
    (first <= last).then(|| match first < len {
        true => ByteRange::Part(first..last.min(len - 1) + 1),
        false => ByteRange::Unsatisfiable,
    })
}

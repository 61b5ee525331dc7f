//! The dates in `Expires`, which come in far more shapes than HTTP's own (RFC 6265 §5.1.1).

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const MONTHS: [&[u8]; 12] = [
    b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec",
];

/// Takes the first word that looks like a time, a day, a month and a year, in whatever order.
pub(super) fn parse(date: &[u8]) -> Option<SystemTime> {
    let mut time = None;
    let mut day = None;
    let mut month = None;
    let mut year = None;
    let is_delimiter = |byte: &u8| matches!(byte, b'\t' | b' ') || byte.is_ascii_punctuation();
    for word in date.split(|byte| is_delimiter(byte) && *byte != b':') {
        if let (None, found @ Some(_)) = (time, parse_time(word)) {
            time = found;
        } else if let (None, Some((found, _))) = (day, leading_number(word, 1..=2)) {
            day = Some(found);
        } else if let (None, found @ Some(_)) = (month, parse_month(word)) {
            month = found;
        } else if let (None, Some((found, _))) = (year, leading_number(word, 2..=4)) {
            year = Some(found);
        }
    }

    let year = match year? {
        year @ 0..70 => year + 2000,
        year @ 70..100 => year + 1900,
        year => year,
    };
    let [hour, minute, second] = time?;
    let day = day?;
    let month = month?;
    if year < 1601 {
        return None;
    }
    let lengths = month_lengths(year);
    if day == 0 || day > lengths[month] || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let days = days_before(year) + lengths[..month].iter().sum::<u64>() + day - 1;
    let Some(days) = days.checked_sub(days_before(1970)) else { return Some(UNIX_EPOCH) };
    UNIX_EPOCH.checked_add(Duration::from_secs(((days * 24 + hour) * 60 + minute) * 60 + second))
}

fn parse_time(word: &[u8]) -> Option<[u64; 3]> {
    let (hour, rest) = leading_number(word, 1..=2)?;
    let (minute, rest) = leading_number(rest.strip_prefix(b":")?, 1..=2)?;
    let (second, _) = leading_number(rest.strip_prefix(b":")?, 1..=2)?;
    Some([hour, minute, second])
}

fn parse_month(word: &[u8]) -> Option<usize> {
    let start = word.get(..3)?;
    MONTHS.iter().position(|month| start.eq_ignore_ascii_case(month))
}

/// The number that `word` starts with, if it has that many `digits`, and what follows it.
fn leading_number(word: &[u8], digits: RangeInclusive<usize>) -> Option<(u64, &[u8])> {
    let (number, rest) = word.split_at(word.iter().take_while(|b| b.is_ascii_digit()).count());
    digits.contains(&number.len()).then_some((crate::wire::parse_decimal(number)?, rest))
}

fn month_lengths(year: u64) -> [u64; 12] {
    let february = days_before(year + 1) - days_before(year) - 337;
    [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
}

/// The days from the start of year 1 to the start of `year`.
fn days_before(year: u64) -> u64 {
    let past = year - 1;
    past * 365 + past / 4 - past / 100 + past / 400
}

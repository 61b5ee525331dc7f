//! Reading `Accept-Encoding` (RFC 9110 §12.5.3).

use crate::wire::list_items;

/// How much the `Accept-Encoding` fields in `values` want the coding `name`, from 0 (not at all)
/// to 1000.
///
/// No field means no coding. The RFC allows any, but clients that send none decode none.
pub(crate) fn weight<'a>(values: impl IntoIterator<Item = &'a [u8]>, name: &str) -> u16 {
    let mut wildcard = None;
    for item in items(values) {
        let end = item.iter().position(|&byte| byte == b';').unwrap_or(item.len());
        let (coding, parameters) = item.split_at(end);
        let coding = coding.trim_ascii_end();
        if is_name(coding, name) {
            return weight_in(parameters);
        } else if coding == b"*" {
            wildcard = Some(weight_in(parameters));
        }
    }
    // Unless it is refused, identity will do, though anything that was asked for is better.
    wildcard.unwrap_or(name.eq_ignore_ascii_case("identity").into())
}

/// The weight that the `parameters` of an item give it.
fn weight_in(parameters: &[u8]) -> u16 {
    let mut parts = parameters.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    let quality = parts.find_map(|part| part.strip_prefix(b"q=").or(part.strip_prefix(b"Q=")));
    quality.map_or(1000, |quality| thousandths(quality).unwrap_or(0))
}

/// The items of a list that may span several fields.
pub(super) fn items<'a>(
    values: impl IntoIterator<Item = &'a [u8]>,
) -> impl Iterator<Item = &'a [u8]> {
    values.into_iter().flat_map(list_items)
}

/// Compares the names of codings. `x-gzip` is an alias (RFC 9110 §8.4.1.3).
pub(super) fn is_name(given: &[u8], name: &str) -> bool {
    given.eq_ignore_ascii_case(name.as_bytes())
        || (given.eq_ignore_ascii_case(b"x-gzip") && name.eq_ignore_ascii_case("gzip"))
}

/// Reads a quality value. Java writes `.5` for `0.5`, so any decimal from 0 to 1 passes.
fn thousandths(quality: &[u8]) -> Option<u16> {
    let quality: f32 = str::from_utf8(quality).ok()?.parse().ok()?;
    (0.0..=1.0).contains(&quality).then(|| (quality * 1000.0).round() as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weighs_a_coding() {
        let cases = [
            ("br,gzip", "gzip", 1000),
            ("deflate, GZIP ; q=0.8", "gzip", 800),
            ("x-gzip;Q=.5", "gzip", 500),
            ("gzip;q=0, *", "gzip", 0),
            ("*;q=0.001, br", "gzip", 1),
            ("notgzip, gzipped", "gzip", 0),
            ("gzip;q=2", "gzip", 0),
            ("gzip;q=NaN", "gzip", 0),
            ("", "gzip", 0),
            ("", "identity", 1),
            ("gzip, *;q=0", "identity", 0),
        ];
        for (value, name, expected) in cases {
            assert_eq!(weight([value.as_bytes()], name), expected, "{name} in {value:?}");
        }
        assert_eq!(weight([&b"br"[..], b"gzip;q=0.3"], "gzip"), 300);
    }
}

//! The parts of serde's errors that are safe to send back or to log: none quotes a peer's value.

use serde_path_to_error::Path;

/// `path` as in `items[2].price`, or empty at the top. A key is a client's text, so it is kept plain and short.
pub(super) fn field_name(path: &Path) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "._-[]".contains(c) { c } else { '?' };
    let text = path.iter().next().map(|_| path.to_string()).unwrap_or_default();
    text.chars().take(200).map(plain).collect()
}

/// The part of one of serde's or the standard library's messages that has only the program's own words.
pub(super) fn quotable(message: &str) -> Option<&str> {
    let starts = |starts: &[&str]| starts.iter().any(|start| message.starts_with(start));
    const NOT_A_NUMBER: [&str; 6] = [
        "invalid digit found in string",
        "invalid float literal",
        "number too large to fit in target type",
        "number too small to fit in target type",
        "cannot parse integer from empty string",
        "cannot parse float from empty string",
    ];
    if starts(&["missing field `", "duplicate field `"]) || NOT_A_NUMBER.contains(&message) {
        Some(message)
    } else if starts(&[
        "invalid type: ",
        "invalid value: ",
        "invalid length ",
        "unknown field `",
        "unknown variant `",
    ]) {
        // What was found comes first.
        let expected =
            message.rfind(", expected ").filter(|_| !message.contains(", there are no "))?;
        Some(&message[expected + ", ".len()..])
    } else {
        None
    }
}

//! A file's media type, from its name or else from its first bytes.

use std::collections::HashMap;

/// Types by extension, in lower case, that come before the built-in ones.
pub(super) type Overrides = HashMap<String, String>;

const SIGNATURES: [(&[u8], &str); 8] = [
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF87a", "image/gif"),
    (b"GIF89a", "image/gif"),
    (b"%PDF-", "application/pdf"),
    (b"PK\x03\x04", "application/zip"),
    (b"\x1f\x8b\x08", "application/gzip"),
    (b"\0asm", "application/wasm"),
];

/// The type of the file called `name`, whose content starts with `sample`.
pub(super) fn media_type(name: &[u8], sample: &[u8], overrides: &Overrides) -> Box<str> {
    let extension = memchr::memrchr(b'.', name).map_or(&[][..], |dot| &name[dot + 1..]);
    let extension = String::from_utf8_lossy(extension).to_ascii_lowercase();
    if let Some(chosen) = overrides.get(&extension) {
        return chosen.as_str().into();
    }
    let essence = match extension.as_str() {
        // RFC 9239 made the other names obsolete.
        "js" | "mjs" | "cjs" => "text/javascript",
        other => mime_guess::from_ext(other).first_raw().unwrap_or_else(|| sniff(sample)),
    };
    // A page in some other encoding is left to declare it itself.
    if essence.starts_with("text/") && is_utf8(sample) {
        format!("{essence}; charset=utf-8").into()
    } else {
        essence.into()
    }
}

/// Never says HTML or SVG: an upload must not become a script on the strength of its content.
fn sniff(sample: &[u8]) -> &'static str {
    let front = &sample[..sample.len().min(512)];
    let is_binary = |byte: &u8| matches!(byte, 0..=8 | 0x0e..=0x1a | 0x1c..=0x1f);
    match SIGNATURES.iter().find(|(signature, _)| front.starts_with(signature)) {
        Some((_, media_type)) => media_type,
        None if front.iter().any(is_binary) => "application/octet-stream",
        None => "text/plain",
    }
}

/// A sample may end in the middle of a character.
fn is_utf8(sample: &[u8]) -> bool {
    str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none())
}

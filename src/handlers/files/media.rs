//! A file's media type, from its name or else from its first bytes.

use std::collections::HashMap;
use std::io;

/// Types by extension, in lower case, that come before the built-in ones.
pub(super) type Overrides = HashMap<String, String>;

/// How many bytes decide the type of a file whose name does not.
const SNIFF_LEN: u64 = 512;
const GZIP: &[u8] = b"\x1f\x8b\x08";

const SIGNATURES: [(&[u8], &str); 8] = [
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF87a", "image/gif"),
    (b"GIF89a", "image/gif"),
    (b"%PDF-", "application/pdf"),
    (b"PK\x03\x04", "application/zip"),
    (GZIP, "application/gzip"),
    (b"\0asm", "application/wasm"),
];

#[derive(Clone)]
pub(super) struct Media {
    pub(super) content_type: Box<str>,
    /// Whether the bytes are that type in gzip, as those of `logo.svgz` are.
    pub(super) is_gzipped: bool,
}

impl Media {
    /// Describes the file called `name`. If that takes its content, `read_front` gets so many bytes.
    pub(super) fn of(
        name: &[u8],
        read_front: impl Fn(u64) -> io::Result<Vec<u8>>,
        types: &Overrides,
    ) -> io::Result<Self> {
        let extension = memchr::memrchr(b'.', name).map_or(&[][..], |dot| &name[dot + 1..]);
        let extension = String::from_utf8_lossy(extension).to_ascii_lowercase();
        let content_type = match (types.get(&extension), guess(&extension)) {
            (Some(chosen), _) => chosen.as_str().into(),
            (None, Some(guessed)) => with_charset(guessed),
            (None, None) => with_charset(sniff(&read_front(SNIFF_LEN)?)),
        };
        let is_gzipped = is_svg(&content_type) && read_front(SNIFF_LEN)?.starts_with(GZIP);
        Ok(Self { content_type, is_gzipped })
    }
}

fn with_charset(media_type: &str) -> Box<str> {
    match media_type {
        // These name their own encoding, which a charset here would overrule.
        "text/html" | "text/xml" => media_type.into(),
        text if text.starts_with("text/") => [text, "; charset=utf-8"].concat().into(),
        other => other.into(),
    }
}

pub(super) fn is_svg(content_type: &str) -> bool {
    content_type.split(';').next().is_some_and(|it| it.trim().eq_ignore_ascii_case("image/svg+xml"))
}

fn guess(extension: &str) -> Option<&'static str> {
    match extension {
        // RFC 9239 made the other names obsolete.
        "js" | "mjs" | "cjs" => Some("text/javascript"),
        other => mime_guess::from_ext(other).first_raw(),
    }
}

/// Never says HTML or SVG: an upload must not become a script on the strength of its content.
fn sniff(front: &[u8]) -> &'static str {
    let is_binary = |byte: &u8| matches!(byte, 0..=8 | 0x0e..=0x1a | 0x1c..=0x1f);
    match SIGNATURES.iter().find(|(signature, _)| front.starts_with(signature)) {
        Some((_, media_type)) => media_type,
        None if front.iter().any(is_binary) => "application/octet-stream",
        None => "text/plain",
    }
}

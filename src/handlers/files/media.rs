//! A file's media type, from its name or else from its first bytes.

use std::collections::HashMap;
use std::io::{self, Read};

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
    /// Describes the file called `name`. Blocks.
    pub(super) fn of(name: &[u8], content: impl Read, types: &Overrides) -> io::Result<Self> {
        let extension = memchr::memrchr(b'.', name).map_or(&[][..], |dot| &name[dot + 1..]);
        let extension = String::from_utf8_lossy(extension).to_ascii_lowercase();
        let mut front = Vec::with_capacity(SNIFF_LEN as usize);
        content.take(SNIFF_LEN).read_to_end(&mut front)?;

        let content_type = match types.get(&extension) {
            Some(chosen) => chosen.as_str().into(),
            None => match guess(&extension, &front) {
                // These name their own encoding, which a charset here would overrule.
                own @ ("text/html" | "text/xml") => own.into(),
                text if text.starts_with("text/") => format!("{text}; charset=utf-8").into(),
                other => Box::<str>::from(other),
            },
        };
        Ok(Self { is_gzipped: is_svg(&content_type) && front.starts_with(GZIP), content_type })
    }
}

pub(super) fn is_svg(content_type: &str) -> bool {
    content_type.split(';').next().is_some_and(|it| it.trim().eq_ignore_ascii_case("image/svg+xml"))
}

fn guess(extension: &str, front: &[u8]) -> &'static str {
    match extension {
        // RFC 9239 made the other names obsolete.
        "js" | "mjs" | "cjs" => "text/javascript",
        other => mime_guess::from_ext(other).first_raw().unwrap_or_else(|| sniff(front)),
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

//! The head of one part, and the names in its `Content-Disposition`.

use super::FormError;
use super::transfer::Decoder;
use crate::message::Headers;
use crate::message::disposition::{choose_name, make_safe};
use crate::message::params::Item;
use crate::message::text::{MediaType, Param, split_at_first};

/// What a part says about itself.
#[derive(Clone, Debug, Default)]
pub struct PartHead {
    name: String,
    file: Option<FileName>,
    headers: Headers,
}

#[derive(Clone, Debug)]
struct FileName {
    raw: String,
    safe: String,
}

impl PartHead {
    /// The name of the form's field.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// If the part is a file, its name, made safe to join to a directory: only what follows the
    /// last `/` or `\`, with `_` for each control character or override of the text's direction.
    /// On Windows it also has none of `:<>"|?*`, no dot or space at its end, and a `_` before the
    /// name of a device.
    ///
    /// It is empty if the user chose no file, or if it would be `.` or `..`. It is still the
    /// sender's choice: it may be `.htaccess`, or the name of a file that exists.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_ref().map(|name| name.safe.as_str())
    }

    /// If the part is a file, its name as it was sent, with any directories.
    pub fn raw_file_name(&self) -> Option<&str> {
        self.file.as_ref().map(|name| name.raw.as_str())
    }

    /// The `Content-Type` that the sender claims.
    pub fn content_type(&self) -> Option<&str> {
        self.headers.get("content-type")
    }

    /// The header fields of the part, which describe the bytes that it yields. A part that is
    /// decoded has lost its `Content-Transfer-Encoding` and its `Content-Length`. With any encoding
    /// but base64 and quoted-printable, the bytes and the fields are as they were sent.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Becomes the head in `lines`, each of which ends in CRLF, and returns the decoder that the
    /// content needs.
    pub(super) fn parse(&mut self, lines: &[u8]) -> Result<Option<Decoder>, FormError> {
        self.headers.clear();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let line = line.strip_suffix(b"\r\n").ok_or(FormError::InvalidPartHead)?;
            let (name, value) = split_at_first(line, b':');
            let value = value.ok_or(FormError::InvalidPartHead)?.trim_ascii();
            self.headers.try_append(name, value).map_err(|_| FormError::InvalidPartHead)?;
        }
        let [name, file_name, extended] =
            disposition(&self.headers).ok_or(FormError::InvalidDisposition)?;
        self.name = unescape(name.ok_or(FormError::InvalidDisposition)?);
        // RFC 7578 forbids `filename*`, but .NET sends it.
        let raw = choose_name(extended, file_name.map(unescape));
        self.file = raw.map(|raw| FileName { safe: make_safe(&raw), raw });
        Decoder::take_from(&mut self.headers)
    }
}

/// The parameters `name`, `filename` and `filename*`. Anything that a filter in front of us might
/// read in another way, such as a repeated one, gives `None`.
fn disposition(headers: &Headers) -> Option<[Option<Param<'_>>; 3]> {
    let mut values = headers.get_all_bytes("content-disposition");
    let value = MediaType::new(values.next()?);
    let mut params = value.params();
    let mut found = [None; 3];
    let index = |name: &str| {
        ["name", "filename", "filename*"].iter().position(|known| name.eq_ignore_ascii_case(known))
    };
    while let Some(item) = params.next_item() {
        let is_ambiguous = match item {
            Item::Param(param) => {
                index(param.name()).is_some_and(|index| found[index].replace(param).is_some())
            }
            Item::Flag(name) => index(name).is_some(),
            Item::Malformed => true,
        };
        if is_ambiguous {
            return None;
        }
    }
    (value.is("form-data") && values.next().is_none()).then_some(found)
}

/// Undoes the only three escapes that browsers write (HTML, "multipart/form-data encoding").
fn unescape(param: Param<'_>) -> String {
    let text = param.value();
    if !text.contains('%') {
        return text.into_owned();
    }
    text.replace("%22", "\"").replace("%0D", "\r").replace("%0A", "\n")
}

//! The head of one part, and the names in its `Content-Disposition`.

use super::FormError;
use crate::message::Headers;
use crate::message::percent::{self, split_at_first};
use crate::message::text::{MediaType, Param, latin1_if_not_utf8};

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
    /// last `/` or `\`, with `_` for each control character (and each `:` on Windows).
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

    /// Every header field of the part.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Becomes the head in `lines`, each of which ends in CRLF.
    pub(super) fn parse(&mut self, lines: &[u8]) -> Result<(), FormError> {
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
        self.file = extended.and_then(unextend).or(file_name.map(unescape)).map(FileName::new);
        Ok(())
    }
}

impl FileName {
    fn new(raw: String) -> Self {
        let is_unsafe = |letter: char| letter.is_control() || (cfg!(windows) && letter == ':');
        let safe = match raw.rsplit(['/', '\\']).next() {
            None | Some("." | "..") => String::new(),
            Some(base) => base.replace(is_unsafe, "_"),
        };
        Self { raw, safe }
    }
}

/// The parameters `name`, `filename` and `filename*`. Anything that a filter in front of us might
/// read in another way, such as a repeated one, gives `None`.
fn disposition(headers: &Headers) -> Option<[Option<Param<'_>>; 3]> {
    let mut values = headers.get_all_bytes("content-disposition");
    let value = MediaType::new(values.next()?);
    let (mut params, mut found) = (value.params(), [None; 3]);
    for param in params.by_ref() {
        let is_this = |name: &&str| param.name().eq_ignore_ascii_case(name);
        let index = ["name", "filename", "filename*"].iter().position(is_this);
        if index.is_some_and(|index| found[index].replace(param).is_some()) {
            return None;
        }
    }
    (value.is("form-data") && params.is_exhausted() && values.next().is_none()).then_some(found)
}

/// Undoes the only three escapes that browsers write (HTML, "multipart/form-data encoding").
fn unescape(param: Param<'_>) -> String {
    let text = param.value();
    if !text.contains('%') {
        return text.into_owned();
    }
    text.replace("%22", "\"").replace("%0D", "\r").replace("%0A", "\n")
}

/// Reads `UTF-8''na%C3%AFve` (RFC 8187). RFC 7578 forbids the form, but .NET sends it.
fn unextend(param: Param<'_>) -> Option<String> {
    let mut name = Vec::new();
    percent::decode(&mut name, param.value_bytes().splitn(3, |&byte| byte == b'\'').nth(2)?);
    Some(latin1_if_not_utf8(&name).into_owned())
}

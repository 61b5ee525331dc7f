//! The file name in a `Content-Disposition` field, of a response or of a form's part.

use super::percent;
use super::text::{Param, Params};

/// The safe name in a response's `Content-Disposition`, unless nothing is left of it.
pub(super) fn file_name(field: &[u8]) -> Option<String> {
    let params = Params::of_disposition(field);
    let find = |name| params.clone().find(|param| param.name().eq_ignore_ascii_case(name));
    let plain = find("filename").map(|param| param.value().into_owned());
    let name = make_safe(&choose_name(find("filename*"), plain)?);
    (!name.is_empty()).then_some(name)
}

/// Chooses between `filename*` and `filename`. The first is `UTF-8''na%C3%AFve` (RFC 8187), and
/// wins unless it is empty or is neither UTF-8 nor declared as ISO-8859-1 (RFC 5987 §3.2.1).
pub(super) fn choose_name(extended: Option<Param<'_>>, plain: Option<String>) -> Option<String> {
    let Some(value) = extended.map(|param| param.value_bytes()) else { return plain };
    let mut pieces = value.splitn(3, |&byte| byte == b'\'');
    let (Some(charset), Some(encoded)) = (pieces.next(), pieces.nth(1)) else { return plain };
    let mut bytes = Vec::new();
    percent::decode(&mut bytes, encoded);
    let exact = if charset.eq_ignore_ascii_case(b"iso-8859-1") {
        Some(bytes.iter().copied().map(char::from).collect())
    } else {
        str::from_utf8(&bytes).ok().map(str::to_owned)
    };
    let lossy = || Some(String::from_utf8_lossy(&bytes).into_owned());
    exact.filter(|name| !name.is_empty()).or(plain).or_else(lossy)
}

/// What is left of `name` that can only mean an entry of the directory that it is joined to.
pub(super) fn make_safe(name: &str) -> String {
    // An override of the text's direction can make `fdp.exe` look like `exe.pdf`.
    let is_unsafe = |letter: char| letter.is_control() || matches!(letter, '\u{202D}' | '\u{202E}');
    let name = match name.rsplit(['/', '\\']).next() {
        None | Some("." | "..") => String::new(),
        Some(base) => base.replace(is_unsafe, "_"),
    };
    if cfg!(windows) { make_safe_on_windows(&name) } else { name }
}

/// Windows drops the dots and spaces that end a name, reads a `:` as a drive or a stream, and takes
/// `NUL` or `com1.txt` for a device in any directory.
fn make_safe_on_windows(name: &str) -> String {
    let name = name.trim_end_matches(['.', ' ']).replace([':', '<', '>', '"', '|', '?', '*'], "_");
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let port = stem.strip_suffix(|last| matches!(last, '0'..='9' | '¹' | '²' | '³'));
    let is_device = matches!(&*stem, "AUX" | "CON" | "CONIN$" | "CONOUT$" | "NUL" | "PRN")
        || matches!(port, Some("COM" | "LPT"));
    if is_device { format!("_{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Response;

    #[test]
    fn a_download_is_named_as_servers_write_it() {
        let cases: &[(&[u8], _)] = &[
            (b"attachment; filename*=UTF-8''caf%C3%A9.pdf", Some("café.pdf")),
            (b"attachment; filename=cafe.pdf; FILENAME*=utf-8'fr'caf%c3%a9.pdf", Some("café.pdf")),
            (b"inline; filename*=\"UTF-8''l'%C3%A9t%C3%A9+1\"; filename=x", Some("l'été+1")),
            (b"attachment; filename*=ISO-8859-1''%C3%A9; filename=x", Some("Ã©")),
            (b"attachment; filename*=Shift_JIS''%82%A0; filename=a", Some("a")),
            (b"attachment; filename*=UTF-8''%E9; filename=a", Some("a")),
            (b"attachment; filename*=UTF-8''; filename=a", Some("a")),
            (b"attachment; filename*=b; filename=a", Some("a")),
            (b"attachment; filename*=utf8''%C3%A9", Some("é")),
            (b"attachment; filename=\"caf\xc3\xa9; 50%22.pdf\"", Some("café; 50%22.pdf")),
            (b"attachment; filename=caf\xe9.pdf", Some("caf\u{fffd}.pdf")),
            (b"attachment;flag;filename=Lee, Ann.pdf ;size=1", Some("Lee, Ann.pdf")),
            (b"filename=a.txt", Some("a.txt")),
            (b"attachment filename=\"a.txt\" size=1", Some("a.txt")),
            (b"attachment; filename*=UTF-8''..%2F..%5Ca%00%0A%E2%80%AEb", Some("a___b")),
            (b"attachment; filename=\"/etc/passwd\"", Some("passwd")),
            (b"attachment; filename*=UTF-8''%2E%2E", None),
            (b"attachment; filename=\"a/\"", None),
            (b"attachment; filename=\"open", None),
            (b"attachment; note=\"; filename=a\"", None),
            (b"attachment", None),
        ];
        assert_eq!(Response::new().file_name(), None);
        for &(value, expected) in cases {
            let name = Response::new().set_header("Content-Disposition", value).file_name();
            assert_eq!(name.as_deref(), expected, "{}", value.escape_ascii());
        }
    }

    #[test]
    fn a_name_on_windows_is_no_drive_stream_or_device() {
        let cases = [
            ("C:a.txt:hidden", "C_a.txt_hidden"),
            ("a?.exe. ", "a_.exe"),
            (".. ", ""),
            ("nul", "_nul"),
            ("Com1 .tar.gz", "_Com1 .tar.gz"),
            ("console.com1", "console.com1"),
        ];
        for (name, expected) in cases {
            assert_eq!(make_safe_on_windows(name), expected);
        }
    }
}

//! Certificates and keys from PEM text (RFC 7468).
//!
//! rustls's parser passes over whatever it does not recognise, such as a `BEGIN` that `cat` has put on
//! the line of an `END`. So the sections are found here, and it only decodes them. No error quotes
//! the text, which may be a key.

use std::{fmt, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::x509::{self, Certificate};

const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";
const MAX_LABEL_LEN: usize = 40;

/// Every certificate in `pem`, of which there must be at least one.
pub(crate) fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let text = tidy(pem);
    let mut found = Vec::new();
    for section in sections(&text)? {
        match section.label {
            "CERTIFICATE" | "X509 CERTIFICATE" | "TRUSTED CERTIFICATE" => {
                found.push(section.certificate()?);
            }
            "X509 CRL" => {
                let cause = "a revocation list takes effect only in a rustls configuration";
                return Err(section.start.fault(cause));
            }
            // These often share a file with a chain, and hold no certificate.
            label if ["KEY", "PARAMETERS", "REQUEST"].iter().any(|it| label.ends_with(it)) => {}
            label => {
                let cause = format!("a {label} section is not read; convert it to CERTIFICATE");
                return Err(section.start.fault(cause));
            }
        }
    }
    if found.is_empty() {
        return Err(invalid("the PEM text has no CERTIFICATE section"));
    }
    Ok(found)
}

/// The first private key in `pem`.
pub(crate) fn private_key(pem: &[u8]) -> io::Result<PrivateKeyDer<'static>> {
    let text = tidy(pem);
    let key = sections(&text)?.iter().find_map(|section| section.decode_as(section.label));
    key.ok_or_else(|| invalid("the PEM text has no unencrypted PRIVATE KEY section"))
}

/// Drops comments, byte order marks, the spaces around lines and a C string's end. Each line keeps its
/// number.
fn tidy(pem: &[u8]) -> String {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "").replace("\r\n", "\n");
    let lines = text.trim_end_matches('\0').split(['\n', '\r']).map(str::trim);
    let lines: Vec<_> = lines.map(|line| if line.starts_with('#') { "" } else { line }).collect();
    lines.join("\n")
}

fn sections(text: &str) -> io::Result<Vec<Section<'_>>> {
    let mut sections = Vec::new();
    let mut at = Position { text, offset: 0 };
    loop {
        let begin = at.rest().find(BEGIN);
        let prose = &at.rest()[..begin.unwrap_or(at.rest().len())];
        check_prose(prose, at)?;
        if begin.is_none() {
            return Ok(sections);
        }
        at = at.after(prose.len());
        // OpenSSL would pass over such a section, so it may be a root that was meant to be disabled.
        if prose.rsplit('\n').next().is_some_and(|line| !line.trim().is_empty()) {
            return Err(at.fault("there is text before BEGIN on the same line"));
        }
        let (section, end) = Section::read(at)?;
        sections.push(section);
        at = end;
    }
}

/// Tools describe certificates around the sections. That is fine, unless it is itself a certificate.
fn check_prose(prose: &str, start: Position<'_>) -> io::Result<()> {
    // DER always has some of these, and so has UTF-16.
    if let Some(offset) = prose.find(|it| it < '\t') {
        return Err(start.after(offset).fault("this is binary data or UTF-16; convert it to PEM"));
    }
    let markers = ["BEGIN CERTIFICATE", "END CERTIFICATE", "-----BEGIN", "-----END"];
    match markers.iter().filter_map(|marker| prose.find(marker)).min() {
        Some(offset) => Err(start.after(offset).fault("a BEGIN line is damaged or missing")),
        None => Ok(()),
    }
}

struct Section<'a> {
    start: Position<'a>,
    label: &'a str,
    base64: &'a str,
}

impl<'a> Section<'a> {
    /// The section whose `BEGIN` is at `start`, and where it ends.
    fn read(start: Position<'a>) -> io::Result<(Self, Position<'a>)> {
        let is_label = |label: &str| {
            label.len() <= MAX_LABEL_LEN
                && label.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' ' | b'.'))
        };
        let (label, rest) = start.rest()[BEGIN.len()..]
            .split_once(DASHES)
            .filter(|(label, _)| is_label(label))
            .ok_or_else(|| start.fault("the BEGIN line is damaged"))?;
        let (base64, rest) = rest.split_at(rest.find(DASHES).unwrap_or(rest.len()));
        let rest = rest
            .strip_prefix(&format!("-----END {label}-----"))
            .ok_or_else(|| start.fault(format_args!("the {label} section has no END line")))?;
        Ok((Self { start, label, base64 }, start.after(start.rest().len() - rest.len())))
    }

    fn certificate(&self) -> io::Result<CertificateDer<'static>> {
        let der = self.decode_as::<CertificateDer<'_>>("CERTIFICATE");
        match der.filter(|der| Certificate::parse(der).is_some()) {
            Some(der) if x509::is_one_value(&der) => Ok(der),
            // They can forbid the very use that the certificate is loaded for.
            Some(_) if self.label == "TRUSTED CERTIFICATE" => Err(self.start.fault(
                "a TRUSTED CERTIFICATE's trust settings cannot be honoured; \
                 `openssl x509 -in FILE` drops them",
            )),
            _ => Err(self.start.fault("the certificate is malformed")),
        }
    }

    fn decode_as<T: PemObject>(&self, label: &str) -> Option<T> {
        let pem = format!("{BEGIN}{label}-----\n{}\n-----END {label}-----\n", self.base64);
        T::from_pem_slice(pem.as_bytes()).ok()
    }
}

#[derive(Clone, Copy)]
struct Position<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Position<'a> {
    fn rest(self) -> &'a str {
        &self.text[self.offset..]
    }

    fn after(self, len: usize) -> Self {
        Self { offset: self.offset + len, ..self }
    }

    fn fault(self, cause: impl fmt::Display) -> io::Error {
        let line = 1 + self.text[..self.offset].matches('\n').count();
        invalid(format!("line {line} of the PEM text: {cause}"))
    }
}

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(all(test, feature = "self-signed"))]
mod tests {
    use super::*;

    #[test]
    fn a_cut_or_damaged_text_never_loses_a_certificate_in_silence() {
        let issue = || rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        let first = issue();
        let pem = (first.clone() + &issue()).into_bytes();
        for at in 0..pem.len() {
            if at >= first.len() + BEGIN.len() && at < pem.len() - 1 {
                assert!(certificates(&pem[..at]).is_err(), "cut at {at}");
            }
            for byte in [0x00, b'\n', b' ', b'#', b'-', b'A', 0xe2] {
                let mut damaged = pem.clone();
                damaged[at] = byte;
                let count = certificates(&damaged).map(|found| found.len());
                assert!(matches!(count, Ok(2) | Err(_)), "{byte} at {at}");
            }
        }
    }
}

//! The fields of the opening handshake (RFC 6455 §4), and of permessage-deflate (RFC 7692 §7.1).
//!
//! Neither side ever takes context over from one message to the next, so that all of a thread's
//! connections can share one encoder and one decoder.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use crate::wire::{list_items, parse_decimal};

const NO_TAKEOVER: &str =
    "permessage-deflate; server_no_context_takeover; client_no_context_takeover";

/// The `Sec-WebSocket-Accept` for `key`, unless that is not 16 bytes in base64.
pub(crate) fn accept_for(key: &[u8]) -> Option<String> {
    BASE64_STANDARD.decode(key).ok().filter(|nonce| nonce.len() == 16)?;
    let mut hash = sha1_smol::Sha1::from(key);
    hash.update(b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    Some(BASE64_STANDARD.encode(hash.digest().bytes()))
}

/// Compression, as it has been agreed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Deflate {
    /// The window that the peer has asked this side to keep to, if it has.
    window_bits: Option<u8>,
}

impl Deflate {
    /// What a client offers.
    pub(crate) fn offer() -> String {
        format!("{NO_TAKEOVER}; client_max_window_bits")
    }

    /// Takes the first of a client's offers that it can, and returns the answer too.
    pub(crate) fn choose<'a>(fields: impl Iterator<Item = &'a [u8]>) -> Option<(Self, String)> {
        let offer = fields.flat_map(list_items).find_map(Parameters::parse)?;
        let window_bits = offer.server_window;
        let window = window_bits.map(|bits| format!("; server_max_window_bits={bits}"));
        Some((Self { window_bits }, [NO_TAKEOVER, &window.unwrap_or_default()].concat()))
    }

    /// Reads a server's `answer` to the [offer](Self::offer). `None` if it does not fit that.
    pub(crate) fn agreed(answer: &[u8]) -> Option<Self> {
        let answer = Parameters::parse(answer).filter(|it| it.server_no_takeover)?;
        Some(Self { window_bits: answer.client_window.flatten() })
    }

    /// Whether a message of `len` bytes may be compressed. The shared encoder has the largest window,
    /// but cannot refer back further than a message is long.
    pub(crate) fn admits(self, len: usize) -> bool {
        self.window_bits.is_none_or(|bits| bits == 15 || len <= 1 << bits)
    }
}

#[derive(Default)]
struct Parameters {
    server_no_takeover: bool,
    client_no_takeover: bool,
    server_window: Option<u8>,
    /// An offer may name it without a value.
    client_window: Option<Option<u8>>,
}

impl Parameters {
    /// `None` for another extension, or a parameter that is unknown, repeated or out of range.
    fn parse(extension: &[u8]) -> Option<Self> {
        use std::mem::replace;
        let mut items = str::from_utf8(extension).ok()?.split(';').map(str::trim);
        items.next().filter(|name| name.eq_ignore_ascii_case("permessage-deflate"))?;
        let bits = |value: &str| {
            let bits = parse_decimal(value.trim().trim_matches('"').as_bytes())?;
            (8..=15).contains(&bits).then_some(bits as u8)
        };
        let mut found = Self::default();
        for item in items {
            let (name, value) = item.split_once('=').map_or((item, None), |it| (it.0, Some(it.1)));
            let is_repeated = match (name.trim(), value) {
                ("server_no_context_takeover", None) => {
                    replace(&mut found.server_no_takeover, true)
                }
                ("client_no_context_takeover", None) => {
                    replace(&mut found.client_no_takeover, true)
                }
                ("server_max_window_bits", Some(value)) => {
                    found.server_window.replace(bits(value)?).is_some()
                }
                ("client_max_window_bits", None) => found.client_window.replace(None).is_some(),
                ("client_max_window_bits", Some(value)) => {
                    found.client_window.replace(Some(bits(value)?)).is_some()
                }
                _ => return None,
            };
            if is_repeated {
                return None;
            }
        }
        Some(found)
    }
}

//! Why a URI was refused.

use std::fmt;

/// Why a URI was refused. It quotes nothing from the input, which may hold a password.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum UriError {
    /// The input is neither a URL such as `http://host/` nor a target such as `/path`.
    MissingScheme,
    /// The scheme is not a letter followed by letters, digits, `+`, `-` or `.`.
    InvalidScheme,
    /// No host follows the scheme.
    MissingHost,
    /// The host is not a name in ASCII, an IPv4 address or an IPv6 address in brackets.
    InvalidHost,
    /// The port is not a number up to 65535, or a `CONNECT` target has none.
    InvalidPort,
    /// There is a user name or password where none may be, or one with a bare `\`.
    InvalidUserinfo,
    /// A scheme or a port was set on a bare target, where it would be lost.
    NoHostYet,
    /// The input holds a space or a control byte.
    ForbiddenByte {
        /// Where it is, counted in bytes from 0.
        offset: usize,
    },
}

impl fmt::Display for UriError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MissingScheme => "URI starts with neither a scheme such as `http://` nor `/`",
            Self::InvalidScheme => "URI has an invalid scheme",
            Self::MissingHost => "URI has no `//host` after its scheme",
            Self::InvalidHost if cfg!(feature = "idna") => {
                "URI has an invalid host; IPv6 needs brackets, and non-ASCII names need Punycode \
                 or `Uri::parse_lenient`"
            }
            Self::InvalidHost => {
                "URI has an invalid host; IPv6 needs brackets, and non-ASCII names need Punycode \
                 or the `idna` feature of zerohttp"
            }
            Self::InvalidPort => "URI needs a port from 0 to 65535 after its host",
            Self::InvalidUserinfo => "URI has a misplaced or unescaped user name or password",
            Self::NoHostYet => "URI has no host for a scheme or a port; call `set_host` first",
            Self::ForbiddenByte { offset } => {
                return write!(
                    f,
                    "URI has a space or control byte at offset {offset}; percent-encode it"
                );
            }
        })
    }
}

impl std::error::Error for UriError {}

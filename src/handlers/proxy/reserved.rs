//! The fields that an upstream takes for its gateway's own word, and that a visitor may not send it.

/// What becomes of such a field.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Reserved {
    /// The proxy writes it anew.
    Rewritten,
    /// It goes on only if the program has set it.
    Dropped,
    /// It also goes on from a proxy that is trusted with all fields.
    Trusted,
}

/// Each name, and what becomes of it as it is spelled here. In any other spelling it is dropped.
const NAMES: &[(&str, Option<Reserved>)] = {
    const REWRITTEN: Option<Reserved> = Some(Reserved::Rewritten);
    const DROPPED: Option<Reserved> = Some(Reserved::Dropped);
    const TRUSTED: Option<Reserved> = Some(Reserved::Trusted);
    &[
        // The proxy reads or drops these by other rules, which their twins would escape. They come first,
        // since most requests with a body have two of them.
        ("content-encoding", None),
        ("content-length", None),
        ("content-type", None),
        ("proxy-authorization", None),
        ("transfer-encoding", None),
        // The proxy says who has asked.
        ("forwarded", REWRITTEN),
        ("x-forwarded-for", REWRITTEN),
        ("x-forwarded-host", REWRITTEN),
        ("x-forwarded-proto", REWRITTEN),
        ("x-real-ip", DROPPED),
        // CGI makes it `HTTP_PROXY`, by which the upstream's own clients choose their proxy.
        ("proxy", DROPPED),
        // The client's address.
        ("cf-connecting-ip", TRUSTED),
        ("cf-connecting-ipv6", TRUSTED),
        ("cf-pseudo-ipv4", TRUSTED),
        ("client-ip", TRUSTED),
        ("cloudfront-viewer-address", TRUSTED),
        ("fastly-client-ip", TRUSTED),
        ("fly-client-ip", TRUSTED),
        ("forwarded-for", TRUSTED),
        ("true-client-ip", TRUSTED),
        ("x-appengine-user-ip", TRUSTED),
        ("x-azure-clientip", TRUSTED),
        ("x-client-ip", TRUSTED),
        ("x-cluster-client-ip", TRUSTED),
        ("x-envoy-external-address", TRUSTED),
        ("x-forwarded", TRUSTED),
        ("x-original-for", TRUSTED),
        ("x-original-forwarded-for", TRUSTED),
        ("x-originating-ip", TRUSTED),
        ("x-remote-addr", TRUSTED),
        ("x-remote-ip", TRUSTED),
        // The path and the host, by which an upstream would route in place of those that guards saw.
        ("script-name", TRUSTED),
        ("x-envoy-original-path", TRUSTED),
        ("x-host", TRUSTED),
        ("x-http-host-override", TRUSTED),
        ("x-original-host", TRUSTED),
        ("x-original-uri", TRUSTED),
        ("x-original-url", TRUSTED),
        ("x-rewrite-url", TRUSTED),
        ("x-script-name", TRUSTED),
        // The scheme, and the client's certificate (RFC 9440 §2.4).
        ("cf-visitor", TRUSTED),
        ("client-cert", TRUSTED),
        ("client-cert-chain", TRUSTED),
        ("front-end-https", TRUSTED),
        ("ssl-client-cert", TRUSTED),
        ("x-arr-clientcert", TRUSTED),
        ("x-arr-ssl", TRUSTED),
        ("x-client-cert", TRUSTED),
        ("x-original-proto", TRUSTED),
        ("x-scheme", TRUSTED),
        ("x-ssl-client-cert", TRUSTED),
        ("x-url-scheme", TRUSTED),
    ]
};

/// Any name that starts so is [`Reserved::Trusted`].
const FAMILY: &[u8] = b"x-forwarded-";

/// For each initial, a bit for each length that a name with it has. It rules out most fields at once.
static LENGTHS: [u32; 32] = {
    let mut lengths = [0; 32];
    let mut index = 0;
    while index < NAMES.len() {
        let name = NAMES[index].0.as_bytes();
        lengths[name[0] as usize % 32] |= 1 << name.len();
        index += 1;
    }
    lengths[FAMILY[0] as usize % 32] |= u32::MAX << FAMILY.len();
    lengths
};

impl Reserved {
    #[inline]
    pub(super) fn of(name: &[u8]) -> Option<Self> {
        let lengths = LENGTHS[usize::from(*name.first()?) % 32];
        if lengths >> name.len().min(31) & 1 == 0 { None } else { Self::look_up(name) }
    }

    fn look_up(name: &[u8]) -> Option<Self> {
        let fate = match NAMES.iter().find(|(known, _)| reads_as(name, known.as_bytes())) {
            Some(&(_, fate)) => fate,
            None if reads_as(name.get(..FAMILY.len())?, FAMILY) => Some(Self::Trusted),
            None => return None,
        };
        let is_twin = name.iter().any(|&byte| byte != b'-' && !byte.is_ascii_alphanumeric());
        if is_twin { Some(Self::Dropped) } else { fate }
    }
}

/// Whether a server that follows CGI takes `name` for `known`. It ignores case, and makes `_` of `-`
/// (RFC 3875 §4.1.18). Some do so with every other sign too.
fn reads_as(name: &[u8], known: &[u8]) -> bool {
    let fold =
        |byte: &u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' };
    name.len() == known.len() && name.iter().map(fold).eq(known.iter().copied())
}

//! Which fields follow a redirect to another origin. A secret can have any name, so only those that
//! are known to hold none do.

/// Fields that describe a body, and go when it does.
const ABOUT_BODY: [&str; 14] = [
    "content-digest",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-length",
    "content-location",
    "content-md5",
    "content-range",
    "content-type",
    "digest",
    "expect",
    "repr-digest",
    "trailer",
    "transfer-encoding",
];

/// Fields that say which answer is wanted, and how.
const ABOUT_ANSWER: [&str; 23] = [
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "connection",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "last-event-id",
    "pragma",
    "prefer",
    "priority",
    "range",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-version",
    "te",
    "upgrade",
    "user-agent",
];

/// The names that a program has added to the harmless ones.
#[derive(Clone, Default)]
pub(in crate::client) struct HarmlessFields(Vec<Box<str>>);

impl HarmlessFields {
    pub(in crate::client) fn add(&mut self, name: &str) {
        self.0.push(name.into());
    }

    pub(in crate::client) fn include(&self, name: &str) -> bool {
        is_about_body(name) || is_among(name, &ABOUT_ANSWER) || is_among(name, &self.0)
    }
}

pub(in crate::client) fn is_about_body(name: &str) -> bool {
    is_among(name, &ABOUT_BODY)
}

fn is_among(name: &str, names: &[impl AsRef<str>]) -> bool {
    names.iter().any(|known| known.as_ref().eq_ignore_ascii_case(name))
}

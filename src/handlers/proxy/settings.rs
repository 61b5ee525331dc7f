//! What a proxy has been set to. The methods of `ReverseProxy` say what each means.

use std::time::Duration;

use crate::{Request, Uri};

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) host: HostField,
    pub(super) strips_prefix: bool,
    /// Percent-encoded, with a slash at its start and none at its end. It may be empty.
    prefix: Box<[u8]>,
    pub(super) passes_encoded_slashes: bool,
    pub(super) max_replay_size: usize,
    pub(super) rewrites: Rewrites,
    pub(super) timeouts: Timeouts,
}

/// Whose name the upstream is sent as `Host`.
#[derive(Clone)]
pub(super) enum HostField {
    Upstream,
    Visitor,
    Fixed(Box<str>),
}

/// Each is what to replace, and with what.
type Rules = Vec<(Box<str>, Box<str>)>;

#[derive(Clone, Default)]
pub(super) struct Rewrites {
    pub(super) keeps_location: bool,
    pub(super) locations: Rules,
    pub(super) cookie_domains: Rules,
    pub(super) cookie_paths: Rules,
}

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub(super) stall: Duration,
    pub(super) quiet: Duration,
    pub(super) half_close: Duration,
    pub(super) expect: Duration,
}

impl Settings {
    pub(super) fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// How many segments of the path of `request` the upstream does not get.
    pub(super) fn stripped_segments(&self, request: &Request) -> usize {
        if self.strips_prefix { request.mount_depth() } else { 0 }
    }

    pub(super) fn set_prefix(&mut self, prefix: &str) {
        let mut root = Uri::new();
        root.prepend_path(prefix.trim_end_matches('/'));
        self.prefix = root.target().strip_suffix(b"/").unwrap_or_default().into();
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: HostField::Upstream,
            strips_prefix: false,
            prefix: Box::default(),
            passes_encoded_slashes: false,
            max_replay_size: 64 * 1024,
            rewrites: Rewrites::default(),
            timeouts: Timeouts {
                stall: Duration::from_secs(30),
                quiet: Duration::from_secs(3600),
                half_close: Duration::from_secs(1),
                expect: Duration::from_secs(1),
            },
        }
    }
}

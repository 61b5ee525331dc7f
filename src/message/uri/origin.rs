//! The part of a URI before its path: scheme, user, host and port.

use super::syntax::Authority;
use crate::message::{lossy::Lossy, percent, text::split_at_first};

/// Who supplied a part. Only the program may say where the client connects.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) enum SetBy {
    #[default]
    Peer,
    Program,
}

#[derive(Default)]
pub(super) struct Origin {
    /// In lower case; empty if none was given.
    pub(super) scheme: String,
    pub(super) scheme_set_by: SetBy,
    /// `host[:port]` in lower case; empty if none was given.
    pub(super) authority: String,
    pub(super) authority_set_by: SetBy,
    pub(super) port: Option<u16>,
    pub(super) username: OptionalText,
    pub(super) password: OptionalText,
}

impl Origin {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.scheme.clear();
        self.authority.clear();
        self.port = None;
        self.username.clear();
        self.password.clear();
    }

    #[inline]
    pub(super) fn host(&self) -> &str {
        match self.port {
            Some(_) => self.authority.rsplit_once(':').map_or("", |(host, _)| host),
            None => &self.authority,
        }
    }

    pub(super) fn set_scheme(&mut self, scheme: &str, set_by: SetBy) {
        scheme.clone_into(&mut self.scheme);
        self.scheme.make_ascii_lowercase();
        self.scheme_set_by = set_by;
    }

    /// Replaces the user too: credentials belong to the host they were written for.
    pub(super) fn set_authority(&mut self, authority: &Authority<'_>, set_by: SetBy) {
        authority.host.clone_into(&mut self.authority);
        // An IPv6 zone is the name of an interface, in which case matters.
        let zone = self.authority.find('%').unwrap_or(self.authority.len());
        self.authority[..zone].make_ascii_lowercase();
        self.authority_set_by = set_by;
        self.port = None;
        self.set_port(authority.port);

        let user = authority.userinfo.map(|userinfo| split_at_first(userinfo, b':'));
        self.username.set(user.map(|(name, _)| name), percent::decode);
        self.password.set(user.and_then(|(_, password)| password), percent::decode);
    }

    pub(super) fn set_port(&mut self, port: Option<u16>) {
        self.authority.truncate(self.host().len());
        self.port = port.filter(|_| !self.authority.is_empty());
        if let Some(port) = self.port {
            self.authority.push(':');
            self.authority.push_str(itoa::Buffer::new().format(port));
        }
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        self.scheme.clone_from(&other.scheme);
        self.scheme_set_by = other.scheme_set_by;
        self.authority.clone_from(&other.authority);
        self.authority_set_by = other.authority_set_by;
        self.port = other.port;
        self.username.copy_from(&other.username);
        self.password.copy_from(&other.password);
    }
}

/// Bytes that can be read as text. They may be absent, and keep their storage while they are.
#[derive(Default)]
pub(super) struct OptionalText {
    /// Boxed, since most URIs never have any, and three of them would be a quarter of a request.
    storage: Option<Box<Text>>,
    present: bool,
}

#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    lossy: Lossy,
}

impl OptionalText {
    pub(super) fn text(&self) -> Option<&str> {
        self.get().map(|text| text.lossy.text(0, &text.bytes))
    }

    #[inline]
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        self.get().map(|text| &text.bytes[..])
    }

    fn get(&self) -> Option<&Text> {
        self.storage.as_deref().filter(|_| self.present)
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.present = false;
    }

    pub(super) fn set(&mut self, value: Option<&[u8]>, copy: impl FnOnce(&mut Vec<u8>, &[u8])) {
        self.present = value.is_some();
        if let Some(value) = value {
            let text = self.storage.get_or_insert_default();
            text.bytes.clear();
            copy(&mut text.bytes, value);
            text.lossy.clear();
            text.lossy.add(0, &text.bytes);
        }
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        self.set(other.bytes(), Vec::extend_from_slice);
    }
}

//! The fields of a head or a trailer section. [`list`] stores them, and [`claims`] knows who wrote them.

mod claims;
mod known;
mod list;

use std::fmt::{self, Write as _};

use self::claims::{Author, Claims, Edit};
pub(crate) use self::known::Known;
pub use self::list::InvalidField;
use self::list::{FieldList, name_text};
use super::text::HIDDEN;
use crate::wire::short::eq_ignore_case;
use crate::wire::{self, Field, ProtocolError, is_cgi_twin};

/// The header or trailer fields of a message.
///
/// ```
/// let mut headers = zerohttp::Headers::new();
/// headers.set("Cache-Control", "no-store").append("Vary", "Origin").append("Vary", "Accept");
///
/// assert_eq!(headers.get("cache-control"), Some("no-store"));
/// assert!(headers.get_all("vary").eq(["Origin", "Accept"]));
/// ```
///
/// Case, order and duplicates are kept, and lookups ignore case. A name is any bytes or text,
/// the constants in [`header`](crate::header) included. `Debug` shows every name, but only values
/// that hold no secret, such as those of `Host` and `Content-Type`.
///
/// # A visitor's fields
///
/// On a request that was received, what the program does to a name holds however the visitor has spelled
/// it. To set, append or remove `X-User` also drops the visitor's `X_User` and `X.User`, which PHP and
/// WSGI read as the same. It takes that name out of `Connection` too, so that no proxy drops the
/// program's field. [`retain`](Self::retain) is shown each name as it was sent.
///
/// # Refused fields
///
/// A name or value that would break framing is never stored. The plain setters remember the
/// refusal instead of returning it, and the message then cannot be sent until it is cleared: a
/// server answers 500 and logs the cause, and a client returns it. [`try_set`](Self::try_set)
/// and [`try_append`](Self::try_append) report it on the spot and leave the message sendable.
#[derive(Default)]
pub struct Headers {
    list: FieldList,
    claims: Claims,
}

impl Headers {
    /// No fields. Allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The first value of `name` as text.
    ///
    /// What is not UTF-8 reads as U+FFFD, which allocates. So a field that is there is never `None`.
    #[inline]
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&str> {
        self.list.find(name.as_ref(), 0).map(|index| self.list.text(index))
    }

    /// The first value of `name`, exactly as it stands.
    #[inline]
    pub fn get_bytes(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.get_all_bytes(name).next()
    }

    /// Every value of `name` as text, in order.
    pub fn get_all(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &str> {
        self.list.positions(name).map(|index| self.list.text(index))
    }

    /// Every value of `name`, exactly as it stands, in order.
    #[inline]
    pub fn get_all_bytes(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &[u8]> {
        self.list.get_all_bytes(name)
    }

    /// The items of the comma-separated list in the `name` fields, trimmed and without the empty ones
    /// (RFC 9110 §5.6.1). It is meant for tokens: a comma inside a quoted string separates too.
    ///
    /// ```
    /// let headers = zerohttp::Headers::from_iter([("Vary", "Origin, Accept"), ("Vary", "Cookie")]);
    /// assert!(headers.get_list("vary").eq([&b"Origin"[..], b"Accept", b"Cookie"]));
    /// ```
    pub fn get_list(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &[u8]> {
        self.get_all_bytes(name).flat_map(wire::list_items)
    }

    /// Whether there is a field called `name`.
    #[inline]
    pub fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        self.list.find(name.as_ref(), 0).is_some()
    }

    /// Whether the comma-separated list in the `name` fields has `token`, in any case.
    pub fn has_token(&self, name: impl AsRef<[u8]>, token: &str) -> bool {
        let is_token = |item: &[u8]| eq_ignore_case(item, token.as_bytes());
        // Most lists have one item.
        self.get_all_bytes(name).any(|list| is_token(list) || wire::list_items(list).any(is_token))
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> {
        self.list.iter()
    }

    /// The number of fields, duplicates included.
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether there is no field.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Gives `name` this one value, in the place of its first value if it has any.
    #[inline]
    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        let result = self.try_set(name, value);
        self.remember(result)
    }

    /// Like [`set`](Self::set), for a number or other formatted value, with no `String` between. The
    /// field goes after all others.
    pub fn set_display(&mut self, name: impl AsRef<[u8]>, value: impl fmt::Display) -> &mut Self {
        self.set_formatted(name.as_ref(), &value)
    }

    fn set_formatted(&mut self, name: &[u8], value: &dyn fmt::Display) -> &mut Self {
        let mut formatted = Ok(());
        self.remove(name);
        self.append_with(name, |out| formatted = write!(Appender(out), "{value}"));
        if formatted.is_err() {
            self.remove(name);
        }
        self.remember(formatted.map_err(|_| InvalidField::Value))
    }

    /// Adds a field after all others, whether or not `name` has values already.
    #[inline]
    pub fn append(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        let result = self.try_append(name, value);
        self.remember(result)
    }

    /// Like [`set`](Self::set), but a refused field is an error here and changes nothing.
    #[inline]
    pub fn try_set(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), InvalidField> {
        let name = name.as_ref();
        let value = value.as_ref();
        self.list.validate(name, value)?;
        self.claims.claim(&mut self.list, name, Edit::Replaces);
        match self.list.find(name, 0) {
            None => self.list.push(name, value),
            Some(index) => self.list.replace(index, name, value),
        }
        Ok(())
    }

    /// Like [`append`](Self::append), but a refused field is an error here and changes nothing.
    #[inline]
    pub fn try_append(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), InvalidField> {
        let name = name.as_ref();
        let value = value.as_ref();
        self.list.validate(name, value)?;
        self.claims.claim(&mut self.list, name, Edit::Adds);
        self.list.push(name, value);
        Ok(())
    }

    /// Removes every field called `name`, and says whether there was one.
    pub fn remove(&mut self, name: impl AsRef<[u8]>) -> bool {
        let name = name.as_ref();
        let present = self.contains(name);
        self.claims.claim(&mut self.list, name, Edit::Replaces);
        if present {
            self.list.remove(name);
        }
        present
    }

    /// Keeps the fields for which `keep(name, value)` is true, in order.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &[u8]) -> bool) {
        self.list.retain_bytes(|name, value| keep(name_text(name), value));
    }

    /// Removes the fields that concern one connection only, as a gateway must before it sends a
    /// message on: `Connection`, those that it lists, and the other hop-by-hop fields (RFC 9110 §7.6.1).
    /// Allocates if the list is longer than 256 bytes.
    pub fn strip_hop_by_hop(&mut self) {
        self.strip_hop_by_hop_and(|_| false);
    }

    /// In the same pass, also removes the fields whose name `is_unwanted`.
    pub(crate) fn strip_hop_by_hop_and(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        self.list.strip_hop_by_hop(is_unwanted);
    }

    /// Removes every field and forgets a refusal. Keeps capacity.
    #[inline]
    pub fn clear(&mut self) {
        self.list.clear();
        self.claims.set_author(Author::Program);
    }

    /// The first refusal that a plain setter met since the fields were last cleared.
    #[inline]
    pub fn check(&self) -> Result<(), InvalidField> {
        self.list.check()
    }
}

/// Fields that a peer has written.
impl Headers {
    /// Notes that all the fields so far are a peer's.
    #[inline(always)]
    pub(crate) fn mark_as_peers(&mut self) {
        self.claims.set_author(Author::Peer);
    }

    /// Appends the fields of a response that was made elsewhere, such as a service's. An error that takes the
    /// response's place later has none of them.
    ///
    /// A field that is here already, as from middleware, stays unless `theirs` has one of its name. `Set-Cookie`
    /// and `Vary` always stay, and so does the `Cache-Control` beside a cookie.
    ///
    /// ```
    /// use zerohttp::Headers;
    ///
    /// let mut headers = Headers::from_iter([("Server", "ours"), ("Vary", "Origin")]);
    /// headers.extend_relayed(&Headers::from_iter([("Server", "theirs"), ("Vary", "Accept")]));
    /// assert!(headers.get_all("server").eq(["theirs"]));
    /// assert!(headers.get_all("vary").eq(["Origin", "Accept"]));
    /// ```
    pub fn extend_relayed(&mut self, theirs: &Self) {
        self.yield_to(theirs);
        let ours = self.len();
        self.extend(theirs.iter());
        self.claims.claim_first(&self.list, ours);
    }

    /// Keeps the fields that [stay](Self::extend_relayed) beside those of a relayed response.
    pub(crate) fn yield_to(&mut self, theirs: &Self) {
        // What keeps our cookie out of shared caches is not for the upstream to lift.
        let has_cookie = self.contains("set-cookie");
        self.retain(|name, _| {
            let is = |other: &str| other.eq_ignore_ascii_case(name);
            is("set-cookie")
                || is("vary")
                || (has_cookie && is("cache-control"))
                || !theirs.contains(name)
        });
    }

    /// The names and values that the program has set or appended since a peer's fields were received or
    /// [relayed](Self::extend_relayed). A gateway can trust these where it would not trust a visitor's own.
    pub fn added_by_program(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.claims.iter().flat_map(|(name, peers)| {
            let values = self.get_all_bytes(name).enumerate();
            values
                .filter(move |(index, _)| !peers.contains(index))
                .map(move |(_, value)| (name, value))
        })
    }

    /// Drops the fields that are a peer's.
    #[cold]
    pub(crate) fn keep_only_programs(&mut self) {
        if self.claims.author() == Author::Program {
            return;
        }
        let mut kept = Self::from_iter(self.added_by_program());
        // This is set without a claim, and a peer's own is never relayed.
        if self.has_token("connection", "close") {
            kept.set_out_of_line("Connection", b"close");
        }
        self.clone_from(&kept);
    }

    /// Comes before a field is added by [`Self::append_with`].
    pub(crate) fn claim_addition(&mut self, name: &[u8]) {
        self.claims.claim(&mut self.list, name, Edit::Adds);
    }

    /// Whether the program has set, appended or removed `name` among a peer's fields, in
    /// [any spelling](Self#a-visitors-fields).
    pub fn is_edited(&self, name: impl AsRef<[u8]>) -> bool {
        self.claims.iter().any(|(claimed, _)| is_cgi_twin(claimed, name.as_ref()))
    }
}

/// For the parsers, the encoders and the other message types.
impl Headers {
    /// Like [`set`](Self::set), for a name in the crate's own code that is [known](Known). Its
    /// checks fold to constants, and the first such field is added without a search.
    #[inline(always)]
    pub(crate) fn set_known(&mut self, name: &'static str, value: &[u8]) {
        let is_new = self.list.is_known_to_lack(Known::of(name.as_bytes()));
        debug_assert!(Known::of(name.as_bytes()) != Known::NONE);
        if is_new && self.list.validate_value(name.len(), value).is_ok() {
            self.list.push(name.as_bytes(), value);
        } else {
            self.set_out_of_line(name, value);
        }
    }

    /// [`set`](Self::set) for a rare path, where a copy of its code would only lengthen the build.
    #[inline(never)]
    pub(super) fn set_out_of_line(&mut self, name: &str, value: &[u8]) {
        self.set(name, value);
    }

    #[inline(never)]
    fn append_out_of_line(&mut self, name: &[u8], value: &[u8]) {
        self.append(name, value);
    }

    /// Adds a field whose value is whatever `value` appends to the buffer.
    #[inline]
    pub(crate) fn append_with(&mut self, name: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
        self.list.append_with(name, value);
    }

    /// Makes the message unsendable if `result` is the first refusal.
    #[inline]
    pub(crate) fn remember(&mut self, result: Result<(), InvalidField>) -> &mut Self {
        self.list.remember(result);
        self
    }

    /// Makes the message sendable again. What was refused has never been stored.
    pub(crate) fn forget_refusal(&mut self) {
        self.list.forget_refusal();
    }

    /// Becomes the fields that a parser found in `head`, and swaps its list of offsets with the parser's.
    #[inline]
    pub(crate) fn adopt(&mut self, head: &[u8], fields: &mut Vec<Field>) {
        self.list.adopt(head, fields);
        self.claims.set_author(Author::Program);
    }

    /// Becomes a copy of the lines of a `section` and the fields in them, which have been vetted.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn copy_lines(&mut self, section: (&[u8], &[Field])) {
        self.list.copy_lines(section);
        self.claims.set_author(Author::Program);
    }

    /// Leaves one line of each field that may have only one, or fails if they differ.
    #[inline(always)]
    pub(crate) fn merge_repeats(&mut self) -> Result<(), ProtocolError> {
        self.list.merge_repeats()
    }

    /// Makes `Host` the host of the request's target (RFC 9112 §3.2.2), for whoever reads only the fields.
    pub(crate) fn override_host(&mut self, authority: &str) {
        self.list.override_host(authority);
    }

    /// The whole head that these fields came in, if they are unchanged.
    pub(crate) fn as_received(&self) -> Option<&[u8]> {
        self.list.as_received()
    }

    /// The names and the values, without the check that makes text of a name.
    #[inline]
    pub(crate) fn iter_bytes(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.list.iter_bytes()
    }

    /// Which of the known names are present.
    #[inline(always)]
    pub(crate) fn known(&self) -> Known {
        self.list.known()
    }

    /// The heap bytes held.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.list.capacity()
    }

    /// The length that the `Content-Length` fields declare, if there are any.
    pub(crate) fn declared_length(&self) -> Result<Option<u64>, InvalidField> {
        let mut lengths = self.get_all_bytes("content-length").map(wire::parse_decimal);
        match lengths.next() {
            None => Ok(None),
            Some(Some(len)) if lengths.all(|other| other == Some(len)) => Ok(Some(len)),
            Some(_) => Err(InvalidField::ContentLength),
        }
    }

    /// The field lines, if they are stored as they are sent and none is named in `skip`.
    #[inline(always)]
    pub(crate) fn as_lines(&self, skip: Known) -> Option<&[u8]> {
        self.list.as_lines(skip)
    }

    /// Appends the field lines to `out`, except those named in `skip`.
    #[inline(always)]
    pub(crate) fn encode(&self, out: &mut Vec<u8>, skip: Known) {
        self.list.encode(out, skip);
    }
}

impl Clone for Headers {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.list.copy_from(&source.list);
        self.claims.copy_from(&source.claims);
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(N, V)> for Headers {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, fields: I) {
        for (name, value) in fields {
            self.append_out_of_line(name.as_ref(), value.as_ref());
        }
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        let mut headers = Self::new();
        headers.extend(fields);
        headers
    }
}

/// This output ends up in logs, and any field may hold a key. So only values that are known to be
/// harmless are shown.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HARMLESS: [&str; 26] = [
            "accept",
            "accept-encoding",
            "accept-language",
            "accept-ranges",
            "age",
            "allow",
            "cache-control",
            "connection",
            "content-encoding",
            "content-language",
            "content-length",
            "content-range",
            "content-type",
            "date",
            "etag",
            "expect",
            "host",
            "last-modified",
            "origin",
            "range",
            "retry-after",
            "server",
            "transfer-encoding",
            "upgrade",
            "user-agent",
            "vary",
        ];
        let entries = self.iter().enumerate().map(|(index, (name, _))| {
            let is_harmless = HARMLESS.iter().any(|it| it.eq_ignore_ascii_case(name));
            (name, if is_harmless { self.list.text(index) } else { HIDDEN })
        });
        f.debug_map().entries(entries).finish()
    }
}

/// Formats into bytes. `io::Write` would panic where a `Display` implementation reports an error.
struct Appender<'a>(&'a mut Vec<u8>);

impl fmt::Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

#[cfg(test)]
mod tests;

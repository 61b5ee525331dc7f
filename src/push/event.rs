//! [`Event`]: one server-sent event, and how it is written (HTML Standard §9.2).

use std::borrow::Cow;
use std::io::Write as _;
use std::time::Duration;

use crate::wire::short::append;

/// A server-sent event, for an [`EventStream`](crate::server::EventStream). A string converts to one.
///
/// No text can end the event or add a field. The data may have any lines, and each line break arrives
/// as `\n`. In a name or an id, a line break or a NUL becomes a space.
#[derive(Clone, Debug)]
#[must_use]
pub struct Event<'a> {
    data: Cow<'a, str>,
    name: Option<Cow<'a, str>>,
    id: Option<Cow<'a, str>>,
    retry: Option<Duration>,
}

impl<'a> Event<'a> {
    /// An event that a browser gives to `onmessage`.
    pub fn new(data: impl Into<Cow<'a, str>>) -> Self {
        Self { data: data.into(), name: None, id: None, retry: None }
    }

    /// Gives it to the listeners for `name` instead.
    pub fn name(self, name: impl Into<Cow<'a, str>>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// What the browser sends as [`Last-Event-ID`](crate::server::EventStream::last_event_id) when it
    /// connects again.
    pub fn id(self, id: impl Into<Cow<'a, str>>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// How long the browser is to wait before it connects again.
    pub fn retry(self, delay: Duration) -> Self {
        Self { retry: Some(delay), ..self }
    }

    /// About how long it is once encoded, unless that is sure to be at most `small`.
    pub(crate) fn len_over(&self, small: usize) -> Option<usize> {
        const LINE: usize = "data: \n".len();
        /// The names of the other fields, and a delay.
        const FIXED: usize = 80;
        let fields = [&self.name, &self.id].into_iter().flatten().map(|it| it.len()).sum::<usize>();
        let len = |breaks: usize| FIXED + fields + self.data.len() + LINE * breaks;
        let breaks = || memchr::memchr2_iter(b'\r', b'\n', self.data.as_bytes()).count();
        (len(self.data.len()) > small).then(|| len(breaks())).filter(|&len| len > small)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for (field, value) in [("event: ", &self.name), ("id: ", &self.id)] {
            let Some(value) = value else { continue };
            let plain = |byte| if matches!(byte, b'\r' | b'\n' | 0) { b' ' } else { byte };
            out.extend(field.bytes().chain(value.bytes().map(plain)).chain([b'\n']));
        }
        if let Some(delay) = self.retry {
            _ = writeln!(out, "retry: {}", delay.as_millis());
        }
        let mut rest = self.data.as_bytes();
        while let Some(end) = memchr::memchr2(b'\r', b'\n', rest) {
            append(out, [b"data: ", &rest[..end], b"\n"]);
            rest = rest[end..].strip_prefix(b"\r\n").unwrap_or(&rest[end + 1..]);
        }
        append(out, [b"data: ", rest, b"\n\n"]);
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Event<'a> {
    fn from(data: &'a T) -> Self {
        Self::new(data.as_ref())
    }
}

impl From<String> for Event<'_> {
    fn from(data: String) -> Self {
        Self::new(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_where_it_was_put() {
        let cases = [
            (Event::new(""), "data: \n\n"),
            (
                Event::new(" a\r\nb\r\rid: 1\n"),
                "data:  a\ndata: b\ndata: \ndata: id: 1\ndata: \n\n",
            ),
            (
                Event::new("x").name("a\ndata: b").id("1\0\r"),
                "event: a data: b\nid: 1  \ndata: x\n\n",
            ),
            (Event::new("x").retry(Duration::from_secs(2)), "retry: 2000\ndata: x\n\n"),
        ];
        for (event, wire) in cases {
            let mut out = Vec::new();
            event.encode(&mut out);
            assert_eq!(String::from_utf8(out).unwrap(), wire);
        }
    }
}

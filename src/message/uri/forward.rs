//! Preparing a received path for an upstream. Escapes always stay as they were sent.

use super::{Uri, path};
use crate::message::{percent::RAW_PATH, text::split_at_first};

/// Forwarding.
impl Uri {
    /// Makes a path that has a `.` or `..` segment, escaped or not, into the one that
    /// [`path`](Self::path) reads. Any other is left byte for byte, double slashes included.
    ///
    /// `/admin/../x` passes a guard on `/admin`, and an upstream may still route it there. So
    /// [`set_origin`](Self::set_origin) does this to a received path, and a client does not send one without.
    ///
    /// ```
    /// let mut uri: zerohttp::Uri = "/admin/%2e%2e/a%3Bb?q".parse()?;
    /// uri.remove_dot_segments();
    /// assert_eq!(uri.target(), b"/a%3Bb?q");
    /// # Ok::<(), zerohttp::UriError>(())
    /// ```
    pub fn remove_dot_segments(&mut self) {
        if !self.has_dot_segments() {
            return;
        }
        let len = self.raw_path().len();
        let target = self.target_mut();
        let mut read = 0;
        let mut written = 0;
        let mut ends_in_slash = false;
        while read < len {
            let (segment, _) = split_at_first(&target[read + 1..len], b'/');
            let end = read + 1 + segment.len();
            let dots = dots(segment);
            ends_in_slash = segment.is_empty() || dots > 0;
            if dots == 2 {
                written = memchr::memrchr(b'/', &target[..written]).unwrap_or(0);
            } else if !ends_in_slash {
                target.copy_within(read..end, written);
                written += end - read;
            }
            read = end;
        }
        target.splice(written..len, ends_in_slash.then_some(b'/'));
    }

    /// [Removes dot segments](Self::remove_dot_segments), and then the first `count`
    /// [segments](Self::segments). With a request's [mount depth](crate::Request::mount_depth),
    /// that leaves the path below the prefix.
    pub fn strip_segments(&mut self, count: usize) {
        self.remove_dot_segments();
        let len = self.raw_prefix(count).len();
        if len > 0 {
            let is_all = len == self.raw_path().len();
            self.target_mut().drain(usize::from(is_all)..len);
        }
    }

    /// [Removes dot segments](Self::remove_dot_segments), so that the path cannot climb, and puts
    /// `prefix` before it. That is escaped as by [`set_raw_path`](Self::set_raw_path).
    ///
    /// ```
    /// let mut uri: zerohttp::Uri = "/api/../api/a%2Fb".parse()?;
    /// uri.strip_segments(1);
    /// uri.prepend_path("/v2/");
    /// assert_eq!(uri.target(), b"/v2/a%2Fb");
    /// # Ok::<(), zerohttp::UriError>(())
    /// ```
    pub fn prepend_path(&mut self, prefix: impl AsRef<[u8]>) {
        self.remove_dot_segments();
        let prefix = prefix.as_ref().strip_suffix(b"/").unwrap_or(prefix.as_ref());
        if prefix.is_empty() || !self.target().starts_with(b"/") {
            return;
        }
        let target = self.target_mut();
        if target.is_empty() {
            target.push(b'/');
        }
        path::prepend(target, prefix, &RAW_PATH);
    }

    /// Whether the path has a `%2F`, a `%5C` or a backslash. None of them ends a segment here, but
    /// some servers take them for slashes.
    pub fn has_encoded_slash(&self) -> bool {
        let path = self.raw_path();
        memchr::memchr2_iter(b'%', b'\\', path).any(|at| {
            matches!(
                path[at..],
                [b'\\', ..] | [_, b'2', b'f' | b'F', ..] | [_, b'5', b'c' | b'C', ..]
            )
        })
    }

    pub(super) fn has_dot_segments(&self) -> bool {
        path::plain(&self.target).is_none() && pieces(self.raw_path()).any(|it| dots(it) > 0)
    }

    /// The raw path up to the end of its first `count` segments. It has no dot segments.
    fn raw_prefix(&self, count: usize) -> &[u8] {
        let path = self.raw_path();
        let mut end = 0;
        let ends = pieces(path).filter_map(|piece| {
            end += 1 + piece.len();
            (!piece.is_empty()).then_some(end)
        });
        &path[..ends.take(count).last().unwrap_or(0)]
    }

    /// Takes the path and query of `other`, and has no origin.
    pub(crate) fn copy_target(&mut self, other: &Self) {
        self.reset();
        self.target.extend_from_slice(&other.target);
    }
}

/// What follows each slash.
fn pieces(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').skip(1)
}

/// 1 for a raw segment that stands for `.`, 2 for `..`, and 0 for any other.
fn dots(mut segment: &[u8]) -> usize {
    for count in 1..=2 {
        match segment {
            [b'.'] | [b'%', b'2', b'e' | b'E'] => return count,
            [b'.', rest @ ..] | [b'%', b'2', b'e' | b'E', rest @ ..] => segment = rest,
            _ => break,
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn edited(target: &str, edit: impl FnOnce(&mut Uri)) -> String {
        let mut uri: Uri = target.parse().unwrap();
        edit(&mut uri);
        String::from_utf8(uri.target().to_vec()).unwrap()
    }

    #[test]
    fn only_a_path_with_dot_segments_changes() {
        for (sent, forwarded) in [
            ("/admin/../x", "/x"),
            ("/admin/%2e%2E/x?a=/../b", "/x?a=/../b"),
            ("/a//../b", "/b"),
            ("/a/.//b%2Fc%3B/", "/a/b%2Fc%3B/"),
            ("/a/b/..", "/a/"),
            ("/../..?", "/?"),
            ("//a//b/", "//a//b/"),
            ("/.../.a/..b/%252e%252e/", "/.../.a/..b/%252e%252e/"),
            ("*", "*"),
        ] {
            assert_eq!(edited(sent, Uri::remove_dot_segments), forwarded);
        }
    }

    #[test]
    fn a_prefix_is_stripped_or_added_with_the_escapes_kept() {
        for (sent, count, prefix, forwarded) in [
            ("/api/a%2Fb//c?d", 1, "", "/a%2Fb//c?d"),
            ("//%61pi//a%3Bb", 1, "/", "//a%3Bb"),
            ("/api?q", 1, "", "/?q"),
            ("/a/b", 5, "", "/"),
            ("/x/../api/y", 1, "v 1", "/v%201/y"),
            ("/../../y", 0, "/base/", "/base/y"),
            ("*", 1, "/base", "*"),
        ] {
            let edit = |uri: &mut Uri| {
                uri.strip_segments(count);
                uri.prepend_path(prefix);
            };
            assert_eq!(edited(sent, edit), forwarded);
        }
    }

    proptest! {
        #![proptest_config(crate::message::seeded())]

        #[test]
        fn the_forwarded_path_reads_as_the_received_one(
            target in r"/(/|\.|%2e|%2E|%2F|a|%|\?){0,14}",
            count in 0..3_usize,
        ) {
            let sent: Uri = target.parse().unwrap();
            let mut uri = sent.clone();
            uri.remove_dot_segments();
            prop_assert_eq!((uri.path(), uri.raw_query()), (sent.path(), sent.raw_query()));
            prop_assert!(pieces(uri.raw_path()).all(|piece| dots(piece) == 0));
            uri.strip_segments(count);
            prop_assert!(uri.segments().eq(sent.segments().skip(count)));
        }
    }
}

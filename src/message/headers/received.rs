//! Leaving a received request one value for each field that has only one. The lines that lose are taken
//! out of the index alone, so that the head can still be had as it came.

use super::{Headers, Layout};
use crate::wire::short::eq_ignore_case;
use crate::wire::{Field, ProtocolError};

/// Those by which a guard judges a request or its body. It reads the first line, and an upstream may
/// read the last. Others, such as `User-Agent`, are repeated by real clients and decide nothing.
const SINGLETONS: [&[u8]; 4] =
    [b"content-type", b"authorization", b"content-range", b"content-length"];

impl Headers {
    /// Leaves one line of each such field, or fails if they differ.
    #[inline(always)]
    pub(crate) fn merge_repeats(&mut self) -> Result<(), ProtocolError> {
        // A repeat has the length and the initial of an earlier name. The length alone would send every
        // browser's `Sec-Fetch-*` fields the slow way, which cost 290 ns in the `pipelined-browser` race.
        let mut seen = 0;
        for Field { name, .. } in &self.fields {
            let len = name.end - name.start;
            if !(12..=14).contains(&len) {
                continue;
            }
            let bit: u32 = match self.bytes[name.start as usize] {
                b'c' | b'C' => 1 << len,
                b'a' | b'A' if len == 13 => 1,
                _ => continue,
            };
            if seen & bit != 0 {
                return self.merge_singletons();
            }
            seen |= bit;
        }
        Ok(())
    }

    #[inline(never)]
    fn merge_singletons(&mut self) -> Result<(), ProtocolError> {
        for name in SINGLETONS {
            let mut values = self.get_all_bytes(name);
            let (Some(first), Some(second)) = (values.next(), values.next()) else { continue };
            let agree = second == first && values.all(|value| value == first);
            drop(values);
            if !agree {
                return Err(ProtocolError::ConflictingFields);
            }
            let mut is_first = true;
            self.fields.retain(|field| {
                !eq_ignore_case(field.name.of(&self.bytes), name) || std::mem::take(&mut is_first)
            });
        }
        Ok(())
    }

    /// Makes `Host` the host of the request's target (RFC 9112 §3.2.2), for whoever reads only the fields.
    #[cold]
    pub(crate) fn override_host(&mut self, authority: &str) {
        if self.get_bytes("host").is_some_and(|it| eq_ignore_case(it, authority.as_bytes())) {
            return;
        }
        let is_as_received = matches!(self.layout, Layout::Received);
        self.fields.retain(|field| !eq_ignore_case(field.name.of(&self.bytes), b"host"));
        self.push(b"Host", authority.as_bytes());
        if is_as_received {
            self.layout = Layout::ReceivedAndHost;
        }
    }
}

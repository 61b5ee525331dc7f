//! Leaving a received request one value for each field that has only one. The lines that lose are taken
//! out of the index alone, so that the head can still be had as it came.

use super::{Headers, Layout};
use crate::wire::ProtocolError;
use crate::wire::short::eq_ignore_case;

/// Those by which a guard judges a request or its body. It reads the first line, and an upstream may
/// read the last. Others, such as `User-Agent`, are repeated by real clients and decide nothing.
const SINGLETONS: [&[u8]; 4] =
    [b"content-type", b"authorization", b"content-range", b"content-length"];

impl Headers {
    /// Leaves one line of each such field, or fails if they differ.
    #[inline(always)]
    pub(crate) fn merge_repeats(&mut self) -> Result<(), ProtocolError> {
        // One bit for each length that a name has had. A repeat has the length of an earlier name.
        const LENGTHS: u32 = 1 << 12 | 1 << 13 | 1 << 14;
        let (mut seen, mut repeated) = (0, 0);
        for field in &self.fields {
            let bit = 1_u32.wrapping_shl(field.name.end - field.name.start);
            repeated |= seen & bit;
            seen |= bit;
        }
        if repeated & LENGTHS == 0 { Ok(()) } else { self.merge_singletons() }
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

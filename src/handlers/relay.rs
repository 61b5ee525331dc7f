//! Rules for a response that was made elsewhere: by a proxy's upstream, or by a tower service.

use crate::Response;

/// Whether a field that middleware has set stays beside the relayed response's own of that `name`.
/// Any other is replaced.
pub(super) fn is_additive(name: &str) -> bool {
    ["set-cookie", "vary"].iter().any(|it| it.eq_ignore_ascii_case(name))
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    response.media_type().is_some_and(|it| it.is("text/event-stream"))
}

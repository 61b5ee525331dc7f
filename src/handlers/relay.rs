//! Rules for a response that was made elsewhere: by a proxy's upstream, or by a tower service.

use crate::Headers;

/// Leaves in `ours`, which middleware has set, what stays beside the fields of a relayed response.
/// `is_theirs` says whether that has a field of some name, which then replaces ours as a rule.
pub(super) fn yield_to_relayed(ours: &mut Headers, is_theirs: impl Fn(&str) -> bool) {
    // What keeps our cookie out of shared caches is not for the upstream to lift.
    let has_cookie = ours.contains("set-cookie");
    ours.retain(|name, _| {
        let is = |other: &str| other.eq_ignore_ascii_case(name);
        is("set-cookie") || is("vary") || (has_cookie && is("cache-control")) || !is_theirs(name)
    });
}

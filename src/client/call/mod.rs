//! One call: attempts at a request until one is final, over redirects and upstreams.

mod attempts;
pub(super) mod probe;
mod redirect;
mod whole;

pub(super) use self::attempts::{Call, Limits, Target, Transfer};
pub(super) use self::whole::WholeRequest;

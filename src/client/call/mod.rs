//! One call: attempts at a request until one is final, over redirects and upstreams.

pub(super) mod probe;
mod redirect;
mod run;
mod whole;

pub(super) use self::run::{Call, Limits, Target, Transfer};
pub(super) use self::whole::WholeRequest;

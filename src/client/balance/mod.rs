//! Spreading calls over a set of upstreams, and keeping them from those that fail.

mod balancer;
mod failover;
mod member;

pub(super) use self::balancer::{Balancer, MemberSet, Probe, Strategy};
pub(super) use self::failover::Failover;
pub use self::failover::UpstreamLog;
pub(super) use self::member::{Choice, HealthRules, Upstream};

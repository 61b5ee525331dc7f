//! The HTTP client: pooled, safe to cancel, and free of allocation once it is warm.
//!
//! | To | Use |
//! |---|---|
//! | make a call in one expression | [`Client::get`] and its like, which give a [`RequestBuilder`] |
//! | reuse a request and a response | [`Client::send`] |
//! | read a long body as it comes | [`Client::send_streaming`] |
//! | write a body while reading the response | [`Client::open`] |
//! | talk to one service at fixed addresses | [`HostClient`] |
//! | send without waiting for earlier responses | [`PipelineClient`] |
//! | spread calls of any form over several services, and fail over | [`BalancedClient`] |
//! | log in by NTLM or Negotiate | [`LoginSession`] |
//! | call without a runtime (feature `blocking`) | `blocking::Client` |

// Each of these imports only from those that are named before it:
//
//   error, time, auth, cross_origin, destination, jar, settings
//   dial        making a connection
//   exchange    one request and its response, over HTTP/1 or HTTP/2
//   pool        keeping connections
//   connector   getting a connection or a stream, from the pool or by dialling
//   attempt     one attempt at a request, and the rules for repeating it
//   balance     a set of upstreams, their health, and the choice among them
//   call        the loop that retries, follows redirects and fails over
//   stream      bodies that outlive the call
//   api         the clients and their builders

mod api;
mod attempt;
mod auth;
mod balance;
mod call;
mod connector;
mod cross_origin;
mod destination;
mod dial;
mod error;
mod exchange;
#[cfg(feature = "cookie-jar")]
mod jar;
mod pool;
mod settings;
mod stream;
mod time;

#[cfg(feature = "blocking")]
pub use self::api::blocking;
pub use self::api::{
    BalancedClient, Client, ClientBuilder, HostClient, IntoBody, IntoUrl, PipelineBuilder,
    PipelineClient, RequestBuilder,
};
pub use self::attempt::{Attempt, Intercepted, Interceptor};
pub use self::auth::LoginSession;
pub use self::balance::UpstreamLog;
pub use self::destination::Destination;
pub use self::dial::{Proxy, is_public_address};
pub use self::error::{Error, ErrorKind, Phase};
#[cfg(feature = "cookie-jar")]
pub use self::jar::CookieJar;
pub use self::pool::{PoolSettings, ReuseOrder, Stats};
pub use self::stream::{Download, Exchange, Reply, Upload};
pub use crate::message::Timings;

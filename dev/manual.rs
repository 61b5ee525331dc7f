//! Makes doctests of the code in the manual.

#[cfg(all(doctest, unix, feature = "blocking", feature = "charset"))]
#[cfg(all(feature = "json", feature = "self-signed", feature = "tower"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/files.md")]
    struct Files;
    #[doc = include_str!("../docs/routing.md")]
    struct Routing;
    #[doc = include_str!("../docs/server.md")]
    struct Server;
    #[doc = include_str!("../docs/client.md")]
    struct Client;
    #[cfg(all(feature = "axum", feature = "secure-cookies"))]
    #[doc = include_str!("../docs/services.md")]
    struct Services;
    #[cfg(feature = "websocket")]
    #[doc = include_str!("../docs/push.md")]
    struct Push;
    #[doc = include_str!("../docs/gateway.md")]
    struct Gateway;
    #[doc = include_str!("../docs/extending.md")]
    struct Extending;
    #[cfg(feature = "http2")]
    #[doc = include_str!("../docs/http2.md")]
    struct Http2;
    #[doc = include_str!("../docs/deployment.md")]
    struct Deployment;
    #[doc = include_str!("../docs/limits.md")]
    struct Limits;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../docs/from-fasthttp.md")]
    struct FromFasthttp;
    #[doc = include_str!("../docs/from-reqwest.md")]
    struct FromReqwest;
}

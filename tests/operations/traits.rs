//! Traits that public types have by inference, which a new private field could silently take away.

use std::fmt::Debug;

use zerohttp::{
    Args, BadResponse, Client, Cookie, FormError, Headers, InvalidField, MessageReader,
    ProtocolError, Request, Response, Server, Upgraded, Uri, UriError, client, coding, handlers,
    multipart, server,
};

fn is_send<T: Debug + Send + 'static>() {}
fn is_sync<T: Debug + Send + Sync + 'static>() {}
fn is_shared<T: Clone + Debug + Send + Sync + 'static>() {}
fn is_error<T: std::error::Error + Send + Sync + 'static>() {}

/// The compiler makes these checks, so there is nothing to run.
const _: &[fn()] = &[
    is_shared::<(Request, Response, Headers, Uri, Args, Cookie<'static>)>,
    is_shared::<(Client, client::HostClient, client::PipelineClient, client::BalancedClient)>,
    is_shared::<(client::CookieJar, client::Proxy, client::Stats, server::Stats, server::Tls)>,
    is_shared::<(handlers::Files, handlers::AccessLog, multipart::Limits)>,
    is_sync::<(Server, server::ServerHandle, server::Listener, server::BoxHandler)>,
    is_sync::<(client::ClientBuilder, handlers::Router, handlers::Metrics)>,
    is_sync::<(zerohttp::Error, multipart::Form)>,
    is_send::<(client::Exchange, client::Upload, client::Reply, client::Download, Upgraded)>,
    is_send::<(MessageReader, multipart::Writer, multipart::Parser)>,
    is_send::<(coding::Encoder, coding::Decoder)>,
    is_shared::<(zerohttp::push::Broadcast, zerohttp::Trace, handlers::RequestTimes)>,
    #[cfg(feature = "websocket")]
    is_sync::<(zerohttp::websocket::WebSocket, zerohttp::websocket::Message)>,
    #[cfg(feature = "websocket")]
    is_sync::<(zerohttp::websocket::Sender, zerohttp::websocket::Receiver)>,
    #[cfg(feature = "websocket")]
    is_shared::<zerohttp::websocket::Settings>,
    #[cfg(feature = "websocket")]
    is_error::<zerohttp::websocket::Error>,
    #[cfg(feature = "http2")]
    is_shared::<zerohttp::Http2Settings>,
    #[cfg(feature = "secure-cookies")]
    is_shared::<zerohttp::CookieKey>,
    is_shared::<(handlers::ReverseProxy, handlers::Histogram, zerohttp::State<u8>)>,
    is_shared::<(client::Timings, server::UpstreamInfo)>,
    is_sync::<handlers::Hosts>,
    #[cfg(feature = "blocking")]
    is_shared::<client::blocking::Client>,
    is_error::<client::Error>,
    is_error::<ProtocolError>,
    is_error::<UriError>,
    is_error::<InvalidField>,
    is_error::<FormError>,
    is_error::<BadResponse<coding::DecodeError>>,
];

/// A caller may poll these futures by reference, which an `async` block in their place would forbid.
const _: fn(&server::LocalServer, &zerohttp::RequestCtx) = |server, ctx| {
    fn is_unpin(_: impl Future + Unpin) {}
    is_unpin(server.serve_connection(tokio::io::empty()));
    is_unpin(server.serve_connection_from(tokio::io::empty(), ctx.remote_addr()));
    is_unpin(ctx.client_left());
};

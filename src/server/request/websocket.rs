//! The server's side of a WebSocket's opening handshake (RFC 6455 §4.2).

use http::{Method, StatusCode};

use super::ctx::RequestCtx;
use crate::Request;
use crate::server::core::error::{Error, Result};
use crate::server::protocol::websocket::WebSocketConnection;
use crate::trace::Trace;
use crate::websocket::{Agreed, Settings, WebSocket};
use crate::wire::list_items;
use crate::wire::websocket::handshake::{Deflate, accept_for};

/// WebSockets. Needs the feature `websocket`.
impl RequestCtx {
    /// Whether the request asks for a WebSocket.
    pub fn wants_websocket(&self) -> bool {
        self.request.upgrade().is_some() && self.request.headers().has_token("upgrade", "websocket")
    }

    /// Accepts a WebSocket, with the default [`Settings`]. See the [module](crate::websocket) for an
    /// example.
    ///
    /// The `101` is sent when the handler and its middleware have returned, unless they fail or set
    /// another status. That completes the request, and `function` then gets the socket.
    ///
    /// When the function returns, the socket is closed: with 1000 after `Ok`, with 1008 after an error
    /// whose status is 4xx, and with 1011 after any other. A shutdown closes it with 1001.
    ///
    /// When the socket ends first, the function has the [`function_timeout`](Settings::function_timeout)
    /// to finish. One that only sends, and so would not learn of the end, is dropped after the
    /// [`close_timeout`](Settings::close_timeout).
    ///
    /// # Errors
    ///
    /// 426 if the request asks for no WebSocket or for another version, 400 if it is malformed, and 403
    /// if it comes from [another origin](Settings::allow_origin).
    pub fn websocket(
        &mut self,
        function: impl AsyncFnOnce(WebSocket) -> Result + 'static,
    ) -> Result {
        self.websocket_with(&Settings::new(), function)
    }

    /// Like [`websocket`](Self::websocket), with other settings.
    pub fn websocket_with(
        &mut self,
        settings: &Settings,
        function: impl AsyncFnOnce(WebSocket) -> Result + 'static,
    ) -> Result {
        let agreed = self.accept_websocket(settings)?;
        let trace = self.values.get::<Trace>().cloned();
        self.detach_with_values(async move |reply| {
            if reply.response().status() == StatusCode::SWITCHING_PROTOCOLS {
                reply
                    .hand_over(|io, worker| {
                        WebSocketConnection::new(io, worker, agreed, trace, function)
                    })
                    .await?;
            }
            Ok(())
        });
        Ok(())
    }

    fn accept_websocket(&mut self, settings: &Settings) -> Result<Agreed> {
        settings.check()?;
        let request = &self.request;
        let values = settings.values();
        let fields = request.headers();
        if !self.wants_websocket() || fields.get("sec-websocket-version") != Some("13") {
            self.response.set_header("Sec-WebSocket-Version", "13");
            self.response.set_header("Connection", "upgrade").set_header("Upgrade", "websocket");
            let cause = "this is a WebSocket of version 13, over HTTP/1.1";
            return Err(Error::public(StatusCode::UPGRADE_REQUIRED, cause));
        }
        let is_plain_get = request.method() == Method::GET && request.body_len() == Some(0);
        let key = fields.get_bytes("sec-websocket-key").filter(|_| is_plain_get);
        let accept = key.and_then(accept_for).ok_or_else(|| {
            let cause = "send a GET without a body, with 16 bytes in base64 as `Sec-WebSocket-Key`";
            Error::public(StatusCode::BAD_REQUEST, cause)
        })?;
        if let Some((origin, allowed)) = request.header("origin").zip(values.origins.as_ref())
            && !is_own(origin, request, self.scheme())
            && !allowed.iter().any(|it| it.eq_ignore_ascii_case(origin))
        {
            let cause = "this `Origin` is neither the server's own nor given to `allow_origin`";
            return Err(Error::public(StatusCode::FORBIDDEN, cause));
        }

        let response = self.response.set_status(StatusCode::SWITCHING_PROTOCOLS).set_body("");
        response.set_header("Connection", "Upgrade").set_header("Upgrade", "websocket");
        response.set_header("Sec-WebSocket-Accept", accept);
        let offered = || fields.get_all_bytes("sec-websocket-protocol").flat_map(list_items);
        let protocol =
            values.protocols.iter().position(|own| offered().any(|it| it == own.as_bytes()));
        if let Some(index) = protocol {
            response.set_header("Sec-WebSocket-Protocol", &*values.protocols[index]);
        }
        let offers = fields.get_all_bytes("sec-websocket-extensions").filter(|_| values.compresses);
        let deflate = Deflate::choose(offers).map(|(deflate, answer)| {
            response.set_header("Sec-WebSocket-Extensions", answer);
            deflate
        });
        Ok(Agreed { settings: settings.clone(), protocol, deflate })
    }
}

/// Whether `origin` has the request's host and port. A page on `https` may reach a plain server, since a
/// proxy may end TLS unannounced. The reverse is refused, since anybody on the path can forge such a page.
fn is_own(origin: &str, request: &Request, scheme: &str) -> bool {
    let (authority, default_port) = match origin.split_once("://") {
        Some(("https", authority)) => (authority, ":443"),
        Some(("http", authority)) if scheme == "http" => (authority, ":80"),
        _ => return false,
    };
    let [own, theirs] = [request.host().unwrap_or_default(), authority]
        .map(|authority| authority.strip_suffix(default_port).unwrap_or(authority));
    own.eq_ignore_ascii_case(theirs)
}

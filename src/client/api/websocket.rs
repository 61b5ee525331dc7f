//! The client's side of a WebSocket's opening handshake (RFC 6455 §4.1).

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::{Method, StatusCode};

use super::client::Client;
use super::request::IntoUrl;
use crate::budget::Budget;
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Headers, Request, Response};
use crate::websocket::{Agreed, Settings, WebSocket};
use crate::wire::websocket::Role;
use crate::wire::websocket::handshake::{Deflate, accept_for};

/// WebSockets. Needs the feature `websocket`.
impl Client {
    /// Opens a WebSocket to a `ws`, `wss`, `http` or `https` URL, with the default [`Settings`]. See the
    /// [module](crate::websocket) for an example.
    ///
    /// The handshake is a call like any other, with the client's timeout, proxy, cookies and fields.
    ///
    /// # Errors
    ///
    /// Also if the server answers with another status than 101. The error then has the
    /// [response's](Error::response) head.
    pub async fn websocket(&self, url: impl IntoUrl) -> Result<WebSocket, Error> {
        let mut request = Request::new();
        *request.uri_mut() = url.complete(self.base_url().as_deref())?;
        self.websocket_with(&Settings::new(), &mut request, &mut Response::new()).await
    }

    /// Like [`websocket`](Self::websocket), with other settings, and a `request` that may have fields of
    /// its own. Those of the handshake are set in it, and `response` gets the server's.
    pub async fn websocket_with(
        &self,
        settings: &Settings,
        request: &mut Request,
        response: &mut Response,
    ) -> Result<WebSocket, Error> {
        let key = offer(settings, request)?;
        let download = self.send_streaming(request, response).await?;
        let about = |error: Error| error.named(request.uri().host()).sent(true);
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let mut head = response.clone();
            head.body_state_mut().clear();
            return Err(about(Error::for_status(head)));
        }
        let agreed = check_answer(settings, &key, response.headers())
            .map_err(|cause| about(Error::new(ErrorKind::Protocol, Phase::Head, cause)))?;
        Ok(WebSocket::new(download.upgrade()?.into_io(), Role::Client, agreed, Budget::current()))
    }
}

/// Makes a handshake of `request`, and returns its key.
fn offer(settings: &Settings, request: &mut Request) -> Result<String, Error> {
    settings.check().map_err(Error::other)?;
    match request.uri().scheme() {
        "ws" => request.uri_mut().set_scheme("http")?,
        "wss" => request.uri_mut().set_scheme("https")?,
        _ => {}
    }
    let mut nonce = [0; 16];
    getrandom::fill(&mut nonce).map_err(Error::other)?;
    let key = BASE64_STANDARD.encode(nonce);
    let values = settings.values();
    let fields = request.set_method(Method::GET).headers_mut();
    fields.set("Connection", "Upgrade").set("Upgrade", "websocket");
    fields.set("Sec-WebSocket-Version", "13").set("Sec-WebSocket-Key", &key);
    if !values.protocols.is_empty() {
        fields.set("Sec-WebSocket-Protocol", values.protocols.join(", "));
    }
    if values.compresses {
        fields.set("Sec-WebSocket-Extensions", Deflate::offer());
    }
    Ok(key)
}

fn check_answer(settings: &Settings, key: &str, fields: &Headers) -> Result<Agreed, &'static str> {
    if !fields.has_token("upgrade", "websocket")
        || !fields.has_token("connection", "upgrade")
        || fields.get("sec-websocket-accept") != accept_for(key.as_bytes()).as_deref()
    {
        return Err("the server switched protocols, but not to the WebSocket that was asked for");
    }
    let values = settings.values();
    let protocol = fields.get("sec-websocket-protocol").filter(|it| !it.is_empty()).map(|chosen| {
        let index = values.protocols.iter().position(|own| **own == *chosen);
        index.ok_or("the server chose a subprotocol that was not offered")
    });
    let mut extensions =
        fields.get_all_bytes("sec-websocket-extensions").filter(|it| !it.is_empty());
    let deflate = extensions.next().map(|answer| {
        let deflate =
            Deflate::agreed(answer).filter(|_| values.compresses && extensions.next().is_none());
        deflate.ok_or("the server chose an extension that was not offered in that form")
    });
    Ok(Agreed {
        settings: settings.clone(),
        protocol: protocol.transpose()?,
        deflate: deflate.transpose()?,
    })
}

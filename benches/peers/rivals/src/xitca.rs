//! xitca-web, as a bare service: its router and extractors would only add to its time.

use std::net::TcpListener;
use std::time::Duration;

use common::{Error, GREETING};
use xitca_web::HttpServer;
use xitca_web::body::{BodyExt, ResponseBody};
use xitca_web::bytes::{Bytes, BytesMut};
use xitca_web::error::BodyError;
use xitca_web::http::header::{CONTENT_TYPE, HeaderValue};
use xitca_web::http::{IntoResponse, Method, WebRequest, WebResponse};
use xitca_web::service::fn_service;

pub fn echo(listener: TcpListener) -> Result<(), Error> {
    let server = HttpServer::serve(fn_service(reply))
        .worker_threads(1)
        .disable_vectored_write()
        .keep_alive_timeout(Duration::from_secs(75));
    Ok(server.listen(listener)?.run().wait()?)
}

async fn reply(mut request: WebRequest) -> Result<WebResponse, BodyError> {
    if request.method() == Method::GET && request.uri().path() == "/plaintext" {
        // `into_response` reuses the request's header map.
        let greeting = ResponseBody::bytes(Bytes::from_static(GREETING.as_bytes()));
        let mut response = request.into_response(greeting);
        response
            .headers_mut()
            .insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
        return Ok(response);
    }
    let mut body = BytesMut::new();
    while let Some(chunk) = request.body_mut().data().await {
        body.unsplit(chunk?.into());
    }
    Ok(request.into_response(ResponseBody::bytes(body)))
}

//! Making the crate's own requests, and looking at what came of them.

use zerohttp::client::{Error, ErrorKind, Phase};
use zerohttp::{Client, Method, Request, Response};

pub fn request(method: Method, url: impl AsRef<[u8]>) -> Request {
    let mut request = Request::new();
    request.set_method(method).set_uri(url).unwrap();
    request
}

pub async fn send(client: &Client, request: &mut Request) -> Result<Response, Error> {
    let mut response = Response::new();
    client.send(request, &mut response).await.map(|()| response)
}

#[track_caller]
pub fn text(result: Result<Response, Error>) -> String {
    String::from_utf8(result.unwrap().body().to_vec()).unwrap()
}

#[track_caller]
pub fn failure<T: std::fmt::Debug>(result: Result<T, Error>) -> (ErrorKind, Phase) {
    let error = result.unwrap_err();
    (error.kind(), error.phase())
}

/// The status and the body.
pub fn brief(response: &Response) -> (u16, &str) {
    (response.status().as_u16(), str::from_utf8(response.body()).unwrap())
}

/// The body with its `Content-Encoding` undone.
pub fn decoded(response: &Response) -> Vec<u8> {
    let mut copy = response.clone();
    copy.decode_body(u64::MAX).unwrap();
    copy.body().to_vec()
}

pub fn etag(response: &Response) -> String {
    response.header("etag").unwrap().into()
}

/// [`brief`] as one line.
pub fn summary(response: &Response) -> String {
    let (status, body) = brief(response);
    format!("{status} {}", body.trim_end())
}

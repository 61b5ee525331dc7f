//! A client that behaves, on the `h2` crate.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::net::TcpStream;

use crate::trials::healthy::Echo;

/// Its copies share one connection.
#[derive(Clone)]
pub struct Client(SendRequest<Bytes>);

impl Client {
    pub async fn connect(addr: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(addr).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = h2::client::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Opens a stream. An error means that nothing was sent.
    pub fn open(&mut self) -> Result<Call, h2::Error> {
        let request = http::Request::post("http://soak.test/").body(()).expect("it is valid");
        self.0.send_request(request, false).map(|(response, body)| Call { response, body })
    }
}

impl Echo for Client {
    async fn check_echo(&mut self, body: &[u8]) -> io::Result<()> {
        self.open().map_err(io::Error::other)?.echo(body).await
    }
}

/// A POST whose head has been sent.
pub struct Call {
    response: h2::client::ResponseFuture,
    body: h2::SendStream<Bytes>,
}

impl Call {
    /// Sends `body`, and fails unless it comes back.
    pub async fn echo(mut self, body: &[u8]) -> io::Result<()> {
        self.body.send_data(Bytes::copy_from_slice(body), true).map_err(io::Error::other)?;
        let (head, mut chunks) = self.response.await.map_err(io::Error::other)?.into_parts();
        let mut echoed = Vec::new();
        while let Some(chunk) = chunks.data().await.transpose().map_err(io::Error::other)? {
            chunks.flow_control().release_capacity(chunk.len()).map_err(io::Error::other)?;
            echoed.extend(chunk);
        }
        if head.status == 200 && echoed == body {
            return Ok(());
        }
        Err(io::Error::other(format!("a wrong answer of {} bytes: {head:?}", echoed.len())))
    }
}

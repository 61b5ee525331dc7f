//! What a balancer can send requests through.

use crate::client::{Client, Error, HostClient, PipelineClient};
use crate::message::{Request, Response};

/// Something that a [`BalancedClient`](super::BalancedClient) can send requests through.
pub trait Backend: Send + Sync {
    /// Sends `request` and reads the whole answer into `response`.
    fn send(
        &self,
        request: &mut Request,
        response: &mut Response,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// What [consistent hashing](super::BalancedClient::consistent_hash) knows it by: for a
    /// [`HostClient`], its first address. Without a name it is known by the order of adding.
    fn hashing_name(&self) -> Option<String> {
        None
    }
}

impl Backend for Client {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Self::send(self, request, response).await
    }
}

impl Backend for HostClient {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Client::send(self, request, response).await
    }

    fn hashing_name(&self) -> Option<String> {
        Some(self.destination().to_string())
    }
}

impl Backend for PipelineClient {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Self::send(self, request, response).await
    }

    fn hashing_name(&self) -> Option<String> {
        self.host().hashing_name()
    }
}

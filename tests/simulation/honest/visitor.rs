//! The side that makes the calls.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use tokio::time::sleep;
use zerohttp::client::HostClient;
use zerohttp::{Method, Request, Response};

use super::credit::Policy;
use super::link::Address;
use super::peer::Peer;
use super::plan::{Cancel, Plan};
use crate::support::frames::request_fields;

#[derive(Clone)]
pub enum Visitor {
    Ours(HostClient),
    Foreign(Rc<Foreign>),
}

/// It has one connection, and dials again only when that was closed for being idle.
pub struct Foreign {
    address: Address,
    policy: Policy,
    connection: RefCell<Peer>,
}

impl Visitor {
    pub fn foreign(address: Address, policy: Policy) -> Self {
        let connection = Peer::client(address.dial(true), policy).into();
        Self::Foreign(Rc::new(Foreign { address, policy, connection }))
    }

    pub async fn call(&self, plan: &Plan) -> io::Result<()> {
        match self {
            Self::Ours(client) => call_with_ours(client, plan).await,
            Self::Foreign(foreign) => loop {
                match foreign.call(plan).await {
                    Err(error) if error.kind() == io::ErrorKind::NotConnected => {}
                    outcome => return outcome,
                }
            },
        }
    }
}

async fn call_with_ours(client: &HostClient, plan: &Plan) -> io::Result<()> {
    let (mut request, mut response) = (Request::new(), Response::new());
    request.set_uri(format!("/{}", plan.id)).unwrap();
    if !plan.has_upload() {
        let call = async {
            let body = client.send_streaming(&mut request, &mut response).await?;
            expect_success(response.status().as_str())?;
            plan.download.reader.read(body, plan.wanted()).await
        };
        return until_cancelled(plan, async { Ok(()) }, call).await;
    }
    request.set_method(Method::POST);
    if plan.upload.declares_length {
        request.set_content_length(plan.upload.writer.len as u64);
    }
    let (upload, reply) = client.open(&request).await?.split();
    let read = async {
        let body = reply.response(&mut response).await?;
        expect_success(response.status().as_str())?;
        plan.download.reader.read(body, plan.wanted()).await
    };
    until_cancelled(plan, plan.upload.writer.write(upload), read).await
}

impl Foreign {
    async fn call(&self, plan: &Plan) -> io::Result<()> {
        if !self.connection.borrow().takes_streams() {
            self.connection.replace(Peer::client(self.address.dial(true), self.policy));
        }
        let line = match plan.has_upload() {
            true => format!("POST /{}{}", plan.id, plan.upload.length_field()),
            false => format!("GET /{}", plan.id),
        };
        let connection = self.connection.borrow().clone();
        let stream = connection.open(&request_fields(&line), !plan.has_upload()).await?;
        let read = async {
            expect_success(&stream.head().await?)?;
            plan.download.reader.read(&stream, plan.wanted()).await
        };
        until_cancelled(plan, plan.upload.writer.write(&stream), read).await
    }
}

async fn until_cancelled(
    plan: &Plan,
    write: impl Future<Output = io::Result<()>>,
    read: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let cancel = async {
        match plan.cancel {
            Some(Cancel::After(wait)) if wait.is_zero() => {}
            Some(Cancel::After(wait)) => sleep(wait).await,
            _ => std::future::pending().await,
        }
    };
    let exchange = async {
        match plan.cancel {
            Some(Cancel::AtByte(_)) => {
                tokio::select! { biased; read = read => read, Err(error) = write => Err(error) }
            }
            _ => tokio::try_join!(biased; read, write).map(drop),
        }
    };
    tokio::select! { biased; outcome = exchange => outcome, () = cancel => Ok(()) }
}

fn expect_success(status: &str) -> io::Result<()> {
    if status == "200" { Ok(()) } else { Err(io::Error::other(format!("status {status}"))) }
}

//! A client that uploads while the others stall.

use std::cell::Cell;
use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::super::client::Client;
use crate::trials::healthy::Echo;
use crate::trials::pause;
use crate::trials::peer::{Peer, body};

#[derive(Default)]
pub struct Uploads {
    count: usize,
    longest: Duration,
    failures: Vec<String>,
}

/// Has 4 MiB echoed again and again, over each protocol in turn.
pub async fn upload_until(is_over: &Cell<bool>, addr: SocketAddr) -> Uploads {
    let (mut uploads, body) = (Uploads::default(), body(1, 4 << 20));
    while !is_over.get() {
        let start = Instant::now();
        let upload = async {
            match uploads.count % 2 {
                0 => Peer::connect(addr).await?.check_echo(&body).await,
                _ => Client::connect(addr).await?.check_echo(&body).await,
            }
        };
        if let Err(error) = upload.await {
            uploads.failures.push(error.to_string());
        }
        uploads.count += 1;
        uploads.longest = uploads.longest.max(start.elapsed());
        pause(250).await;
    }
    uploads
}

impl Uploads {
    pub fn are_whole(&self) -> bool {
        self.failures.is_empty()
    }
}

impl fmt::Display for Uploads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} uploads of 4 MiB, the longest in {:.1?}", self.count, self.longest)?;
        match self.failures.first() {
            Some(first) => write!(f, "; {} failed, first with {first}", self.failures.len()),
            None => Ok(()),
        }
    }
}

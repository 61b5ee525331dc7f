//! The network between two parties: it delays their bytes, and watches for a limit's marks in them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};
use zerohttp::Http2Settings;
use zerohttp::client::{ClientBuilder, HostClient};
use zerohttp::server::LocalServer;

use super::Faults;
use super::plan::Traffic;
use crate::support::Dice;
use crate::support::frames::{GOAWAY, PREFACE, RST_STREAM, WINDOW_UPDATE};

const SOCKET_BUFFER: usize = 64 * 1024;
const NO_ERROR: u32 = 0;
const CANCEL: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// One way.
    delay: Duration,
    bytes_per_second: Option<usize>,
}

impl Link {
    pub fn new(dice: &mut Dice, traffic: Traffic) -> Self {
        let delay = Duration::from_millis(dice.pick(&[0, 0, 1, 10, 100]));
        let is_narrow = dice.one_in(5);
        Self { delay, bytes_per_second: is_narrow.then_some(100_000 + 20_000 * traffic.callers) }
    }

    /// Carries one direction of a connection.
    async fn carry(
        self,
        mut from: ReadHalf<DuplexStream>,
        mut to: WriteHalf<DuplexStream>,
        mut watch: Option<Watch>,
    ) {
        let in_flight = Semaphore::new(self.bytes_per_second.map_or(4 << 20, |rate| rate / 2));
        let (sender, mut packets) = mpsc::unbounded_channel();
        let take = async {
            let (sender, mut buffer) = (sender, vec![0; 32 * 1024]);
            while let Ok(len @ 1..) = from.read(&mut buffer).await {
                watch.iter_mut().for_each(|watch| watch.see(&buffer[..len]));
                let room = in_flight.acquire_many(len as u32).await.unwrap();
                _ = sender.send((Instant::now() + self.delay, buffer[..len].to_vec(), room));
                let busy = self.bytes_per_second.map_or(0, |rate| len * 1000 / rate);
                if busy > 0 {
                    sleep(Duration::from_millis(busy as u64)).await;
                }
            }
        };
        let deliver = async {
            while let Some((due, bytes, _room)) = packets.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                _ = to.write_all(&bytes).await;
            }
            _ = to.shutdown().await;
        };
        tokio::join!(biased; take, deliver);
    }
}

/// Reports each GOAWAY with an error, and each reset that is no cancellation. A client that quietly
/// tried again would otherwise hide them.
struct Watch {
    sender: String,
    /// What is left of the preface.
    skip: usize,
    bytes: BytesMut,
    faults: Faults,
}

impl Watch {
    fn see(&mut self, bytes: &[u8]) {
        let skipped = self.skip.min(bytes.len());
        self.skip -= skipped;
        self.bytes.extend_from_slice(&bytes[skipped..]);
        while let [a, b, c, kind, _, _, _, _, _, rest @ ..] = &self.bytes[..]
            && let Some(payload) = rest.get(..u32::from_be_bytes([0, *a, *b, *c]) as usize)
        {
            let word = |at: usize| (&self.bytes[at..]).get_u32();
            let sender = &self.sender;
            if self.faults.tells_frames {
                let (id, len) = (word(5), payload.len());
                let size = if *kind == WINDOW_UPDATE { word(9) as usize } else { len };
                self.faults.tell(format_args!("{sender} sent frame {kind} on {id}, for {size}"));
            }
            if *kind == RST_STREAM && ![NO_ERROR, CANCEL].contains(&word(9)) {
                self.faults.add(format_args!("{sender} reset stream {} with {}", word(5), word(9)));
            } else if *kind == GOAWAY && word(13) != NO_ERROR {
                let cause = String::from_utf8_lossy(&payload[8..]);
                self.faults.add(format_args!("{sender} sent GOAWAY {}: {cause}", word(13)));
            }
            self.bytes.advance(9 + payload.len());
        }
    }
}

/// Where a server listens.
#[derive(Clone)]
pub struct Address {
    name: &'static str,
    link: Link,
    faults: Faults,
    dialled: mpsc::UnboundedSender<DuplexStream>,
    backlog: Arc<Mutex<mpsc::UnboundedReceiver<DuplexStream>>>,
}

impl Address {
    pub fn new(name: &'static str, link: Link, faults: &Faults) -> Self {
        let (dialled, backlog) = mpsc::unbounded_channel();
        Self { name, link, faults: faults.clone(), dialled, backlog: Arc::new(backlog.into()) }
    }

    pub async fn accept(&self) -> DuplexStream {
        self.backlog.lock().await.recv().await.unwrap()
    }

    pub fn serve(&self, server: &LocalServer) {
        let (address, server) = (self.clone(), server.clone());
        spawn_local(async move {
            loop {
                spawn_local(server.serve_connection(address.accept().await));
            }
        });
    }

    pub fn dial(&self, is_http2: bool) -> DuplexStream {
        let ((client, near), (server, far)) = (duplex(SOCKET_BUFFER), duplex(SOCKET_BUFFER));
        let ((from_client, to_client), (from_server, to_server)) = (split(near), split(far));
        let watch = |sender, skip| {
            let faults = self.faults.clone();
            is_http2.then(|| Watch { sender, skip, bytes: BytesMut::new(), faults })
        };
        let up = watch(format!("the {}'s client", self.name), PREFACE.len());
        tokio::spawn(self.link.carry(from_client, to_server, up));
        let down = watch(format!("the {}", self.name), 0);
        tokio::spawn(self.link.carry(from_server, to_client, down));
        _ = self.dialled.send(server);
        client
    }

    pub fn client(&self, builder: ClientBuilder) -> HostClient {
        self.build(builder.http2_prior_knowledge(Http2Settings::new()), true)
    }

    pub fn http1_client(&self, builder: ClientBuilder) -> HostClient {
        self.build(builder, false)
    }

    fn build(&self, builder: ClientBuilder, is_http2: bool) -> HostClient {
        let address = self.clone();
        let dial = move |_| std::future::ready(io::Result::Ok(address.dial(is_http2)));
        builder.dialer(dial).build_host(self.name).unwrap()
    }
}

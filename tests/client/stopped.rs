//! A process that is stopped for longer than its timeouts, while its servers answer.
//!
//! The test runs this program again as the client. Each call there has a thread and a runtime of
//! its own, so each finds its timer fired before its socket is seen. The servers stay in the
//! parent, and answer nothing until the child is stopped.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use socket2::SockRef;
use tokio::io::AsyncReadExt;
use zerohttp::client::{Attempt, ClientBuilder, Error, Intercepted, Interceptor, PipelineClient};
use zerohttp::handlers::Timeout;
use zerohttp::testing::TestServer;
use zerohttp::{Client, Method, Request, RequestCtx, Response};

const TIMEOUT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(30);
/// More than a socket takes in while nobody reads it.
const DOWNLOAD: usize = 1 << 20;
/// More than the buffers at both ends hold.
const UPLOAD: u64 = 16 << 20;

/// Tell the child where its servers are, and whom to trust.
const ADDRESSES: &str = "ZEROHTTP_TEST_ADDRESSES";
#[cfg(feature = "tls")]
const CERTIFICATE: &str = "ZEROHTTP_TEST_CERTIFICATE";

const CASES: &[&str] = &[
    "buffered",
    "large",
    "redirect",
    "streamed",
    "upload",
    "pipelined",
    "queued",
    "connect",
    "dialer",
    "streamed-dialer",
    "interceptor",
    "middleware",
    "silent",
    #[cfg(feature = "tls")]
    "tls",
];

#[test]
fn what_arrives_while_the_process_is_stopped_beats_the_deadline() {
    if let Ok(addresses) = env::var(ADDRESSES) {
        return call_all(&addresses);
    }
    let listeners: Vec<_> =
        CASES.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let addresses: Vec<_> =
        listeners.iter().map(|it| it.local_addr().unwrap().to_string()).collect();
    // With its queue full, a listener ignores the child's SYN, and the kernel sends it again later.
    let full = &listeners[CASES.iter().position(|&case| case == "connect").unwrap()];
    SockRef::from(full).listen(0).unwrap();
    let _filler = TcpStream::connect(full.local_addr().unwrap()).unwrap();

    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command.env(ADDRESSES, addresses.join(" ")).stdout(Stdio::null()).stderr(Stdio::piped());
    #[cfg(feature = "tls")]
    command.env(CERTIFICATE, tls::IDENTITY.cert.pem());
    let mut child = Reaped(command.spawn().unwrap());
    let mut reports = BufReader::new(child.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(reports.next().unwrap(), "calling");
    let accept = |listener: &TcpListener| {
        SockRef::from(listener).set_read_timeout(Some(PATIENCE)).unwrap();
        listener.accept().unwrap().0
    };
    let mut streams = Vec::new();
    for (&case, listener) in CASES.iter().zip(&listeners).filter(|(case, _)| **case != "connect") {
        let stream = accept(listener);
        stream.peek(&mut [0]).unwrap();
        streams.push((case, stream));
    }
    child.wait_until_every_thread_is('S');
    child.signal("STOP");
    child.wait_until_every_thread_is('T');

    drop(accept(full));
    streams.push(("connect", accept(full)));
    for (case, stream) in streams {
        thread::spawn(move || match case {
            "silent" => io::copy(&mut &stream, &mut io::sink()).map(drop),
            #[cfg(feature = "tls")]
            "tls" => serve(tls::accept(stream)),
            _ => serve(stream),
        });
    }
    thread::sleep(2 * TIMEOUT);
    child.signal("CONT");

    let expected = CASES.iter().map(|&case| match case {
        "silent" => "silent: Timeout in Head".to_owned(),
        _ => format!("{case}: 200"),
    });
    assert_eq!(reports.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

/// Ends the process, however the test ends.
struct Reaped(Child);

impl Reaped {
    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits until each thread has the letter `state` in proc(5): `S` sleeps, and `T` is stopped.
    fn wait_until_every_thread_is(&self, state: char) {
        let (end, mark) = (Instant::now() + PATIENCE, format!(") {state} "));
        let has_state = |thread: io::Result<fs::DirEntry>| {
            let stat = thread.and_then(|thread| fs::read_to_string(thread.path().join("stat")));
            stat.is_ok_and(|stat| stat.contains(&mark))
        };
        while !fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().all(has_state) {
            assert!(Instant::now() < end, "the child never reached state {state}");
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Reaped {
    fn drop(&mut self) {
        _ = self.0.kill().and(self.0.wait());
    }
}

fn serve(stream: impl Read + Write) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let (status, len) = match head.split(' ').nth(1).unwrap() {
            "/large" => ("200 OK", DOWNLOAD),
            "/redirect" => ("302 Found\r\nLocation: /", 0),
            "/upload" => {
                io::copy(&mut stream.by_ref().take(UPLOAD), &mut io::sink())?;
                ("200 OK", 0)
            }
            _ => ("200 OK", 2),
        };
        let answer = format!("HTTP/1.1 {status}\r\nContent-Length: {len}\r\n\r\n");
        stream.get_mut().write_all((answer + &"x".repeat(len)).as_bytes())?;
    }
}

/// The child: makes every call at once, and reports how each ended.
fn call_all(addresses: &str) {
    static START: Barrier = Barrier::new(CASES.len() + 1);
    let mut callers = Vec::new();
    for (&case, address) in CASES.iter().zip(addresses.split(' ')) {
        let address = address.parse().unwrap();
        callers.push(thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            START.wait();
            match runtime.unwrap().block_on(call(case, address)) {
                Ok(response) => format!("{case}: {}", response.status().as_u16()),
                Err(error) => format!("{case}: {:?} in {:?}", error.kind(), error.phase()),
            }
        }));
    }
    START.wait();
    eprintln!("calling");
    callers.into_iter().for_each(|caller| eprintln!("{}", caller.join().unwrap()));
}

async fn call(case: &str, address: SocketAddr) -> Result<Response, Error> {
    let hasty = Client::builder().timeout(TIMEOUT).connect_timeout(TIMEOUT).stall_timeout(TIMEOUT);
    let url = format!("http://{address}/{case}");
    let (mut request, mut response) = (Request::new(), Response::new());
    request.set_uri(&url).unwrap();
    // The client cannot see the socket inside such a stream.
    let wrapped = |builder: ClientBuilder| {
        builder.dialer(move |_| async move {
            tokio::net::TcpStream::connect(address).await.map(tokio::io::BufReader::new)
        })
    };
    match case {
        "large" => return hasty.max_body_size(DOWNLOAD as u64).build().get(url).await,
        "redirect" => return hasty.max_redirects(1).build().get(url).await,
        "dialer" => return wrapped(hasty).build().get(url).await,
        "interceptor" => return hasty.add_interceptor(OwnClient).build().get(url).await,
        "streamed" | "streamed-dialer" => {
            let client = if case == "streamed" { hasty } else { wrapped(hasty) }.build();
            let mut download = client.open(&request).await?.response(&mut response).await?;
            download.read_body(&mut response).await?;
        }
        "upload" => {
            let body = tokio::io::repeat(0).take(UPLOAD);
            request.set_method(Method::PUT).set_body_reader(body, Some(UPLOAD));
            hasty.build().send(&mut request, &mut response).await?;
        }
        "pipelined" => {
            let client = PipelineClient::new(hasty.build_host(&address.to_string())?);
            client.send(&request, &mut response).await?;
        }
        "queued" => {
            let client = hasty.max_connections_per_origin(1).build();
            let (first, second) = tokio::join!(client.get(&url), client.get(&url));
            return second.and(first);
        }
        "middleware" => {
            let fetch = async move |_: &mut RequestCtx| _ = Client::new().get(&url).await.unwrap();
            response = TestServer::new(Timeout::new(fetch, TIMEOUT)).get("/").await.unwrap();
        }
        #[cfg(feature = "tls")]
        "tls" => {
            let root = env::var(CERTIFICATE).unwrap();
            let client = hasty.platform_roots(false).add_roots_pem(root).unwrap().build();
            return client.get(format!("https://{address}/")).await;
        }
        _ => return hasty.build().get(url).await,
    }
    Ok(response)
}

/// Sends by its own means, so that only the timer around the interceptor is short.
struct OwnClient;

impl Interceptor for OwnClient {
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        _: Attempt<'a, '_>,
    ) -> Intercepted<'a> {
        Box::pin(async { Client::new().send(request, response).await })
    }
}

#[cfg(feature = "tls")]
mod tls {
    use std::net::TcpStream;
    use std::sync::{Arc, LazyLock};

    use rcgen::{CertifiedKey, KeyPair};
    use rustls::{ServerConfig, ServerConnection, StreamOwned};

    pub static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
        LazyLock::new(|| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());

    pub fn accept(stream: TcpStream) -> StreamOwned<ServerConnection, TcpStream> {
        let key = IDENTITY.signing_key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder_with_provider(crate::support::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![IDENTITY.cert.der().clone()], key)
            .unwrap();
        StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), stream)
    }
}

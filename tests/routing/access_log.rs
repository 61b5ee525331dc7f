use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::DuplexStream;
use zerohttp::client::BalancedClient;
use zerohttp::handlers::{AccessLog, LogFormat, ReverseProxy};
use zerohttp::testing::TestServer;
use zerohttp::{Client, Handler, Method, RequestCtx, Result, Server};

use crate::support::*;

/// A test stalls it by holding `gate`, and breaks it by setting that.
#[derive(Clone, Default)]
struct Sink {
    text: Arc<Mutex<Vec<u8>>>,
    gate: Arc<Mutex<bool>>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match *self.gate.lock().unwrap() {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => self.text.lock().unwrap().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink {
    fn log(&self, format: LogFormat) -> AccessLog {
        AccessLog::new(self.clone(), format).unwrap().flush_timeout(Duration::from_secs(120))
    }

    fn lines(&self) -> Vec<String> {
        str::from_utf8(&self.text.lock().unwrap()).unwrap().lines().map(Into::into).collect()
    }
}

fn logging_to(log: &AccessLog) -> Server {
    async fn handler(ctx: &mut RequestCtx) -> Result {
        match ctx.request.path() {
            "/panic" => panic!("two\nlines"),
            "/cut" => _ = ctx.stream().await?,
            _ => {
                ctx.response.set_body("hello");
                return Ok(());
            }
        }
        Err("gave up".into())
    }
    Server::new(handler).on_complete(log.hook())
}

#[tokio::test(start_paused = true)]
async fn a_line_has_what_the_visitor_sent_and_can_add_the_upstream() {
    let upstream = |mut peer: Peer| async move {
        peer.request().await?;
        tokio::time::sleep(secs(2)).await;
        peer.send("HTTP/1.1 404 X\r\nContent-Length: 1\r\n\r\n").await?;
        tokio::time::sleep(secs(1)).await;
        peer.send("x").await
    };
    let mut lines = Vec::new();
    for format in [LogFormat::Combined, LogFormat::Json] {
        let dead =
            Client::builder().dialer(async |_| Err::<DuplexStream, _>(io::Error::other("no")));
        let backends = [dead.build_host("dead"), in_memory(upstream).0.build_host("up:81")];
        let proxy = ReverseProxy::over(BalancedClient::new(backends.map(Result::unwrap)));
        let editing = proxy.around(async |ctx, next| {
            ctx.request.set_header("User-Agent", "edited").set_uri("http://edited/edited")?;
            if ctx.request.header("x-skip").is_none() { next.run(ctx).await } else { Ok(()) }
        });
        let sink = Sink::default();
        let log = sink.log(format).show_upstream(true);
        let server = TestServer::from(Server::new(editing).on_complete(log.hook()));
        for skip in ["X-Go", "X-Skip"] {
            let mut request = request(Method::GET, "http://h/a?b");
            server
                .send(request.set_header("User-Agent", "own").set_header(skip, "1"))
                .await
                .unwrap();
        }
        log.flush().unwrap();
        lines.extend(sink.lines());
    }
    let ending =
        r#""GET /a?b HTTP/1.1" 404 1 "-" "own" 3.000000 "-" "up:81" 404 2 2.000000 3.000000"#;
    assert!(lines[0].ends_with(ending) && lines[1].ends_with(r#" "-" - 0 - -"#), "{lines:#?}");
    let [proxied, own] = [2, 3].map(|index| serde_json::from_str::<Value>(&lines[index]).unwrap());
    let upstream = json!({"address": "up:81", "status": 404, "attempts": 2, "head_seconds": 2.0, "seconds": 3.0});
    assert_eq!([&proxied["host"], &proxied["upstream"]], [&json!("h"), &upstream]);
    assert_eq!(own.get("upstream"), Some(&Value::Null));
}

/// In memory only, where the peer has an address to log.
async fn every_kind_of_request(format: LogFormat) -> Vec<String> {
    let sink = Sink::default();
    let log = sink.log(format);
    let server = TestServer::from(logging_to(&log));
    let requests: [&[u8]; 4] = [
        b"POST /a%0A?\"q HTTP/1.0\r\nHost: h\r\nContent-Length: 2\r\nReferer: \xe9\\\r\n\
          User-Agent: x\" 200\t\xe2\x80\xae\xc2\x9b\r\n\r\nhi",
        b"GET /panic HTTP/1.1\r\nHost: h\r\n\r\n",
        b"GET /cut HTTP/1.1\r\nHost: h\r\n\r\n",
        b"GET / HTTP/1.1\r\n\r\n",
    ];
    for request in requests {
        server.exchange(request).await;
    }
    drop(log);
    sink.lines()
}

#[tokio::test(start_paused = true)]
async fn combined_lines_tell_the_truth_and_escape_the_visitor() {
    let expected = [
        r#""POST /a%0A?\x22q HTTP/1.0" 200 5 "\xE9\x5C" "x\x22 200\x09\xE2\x80\xAE\xC2\x9B" 0.000000 "-""#,
        r#""GET /panic HTTP/1.1" 500 22 "-" "-" 0.000000 "panicked: two\x0Alines""#,
        r#""GET /cut HTTP/1.1" 200 0 "-" "-" 0.000000 "gave up""#,
        r#""-" 400 "#,
    ];
    let lines = every_kind_of_request(LogFormat::Combined).await;
    assert_eq!(lines.len(), expected.len());
    for (line, expected) in lines.iter().zip(expected) {
        let (start, rest) = line.split_once(" +0000] ").unwrap();
        assert_eq!(start.len(), "127.0.0.1 - - [06/Nov/1994:08:49:37".len(), "{line}");
        assert!(start.starts_with("127.0.0.1 - - [") && rest.starts_with(expected), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn json_lines_parse_back() {
    let lines = every_kind_of_request(LogFormat::Json).await;
    assert!(!lines[0].contains(['\t', '\u{202e}', '\u{9b}']));
    let lines: Vec<Value> = lines.iter().map(|line| line.parse().unwrap()).collect();
    let expected = json!({
        "time": lines[0]["time"], "remote": "127.0.0.1", "method": "POST", "target": "/a%0A?\"q",
        "version": "HTTP/1.0", "host": "h", "referer": "\u{fffd}\\", "error": null, "status": 200,
        "user_agent": "x\" 200\t\u{202e}\u{9b}", "received": 2, "sent": 5, "seconds": 0.0,
        "whole": true,
    });
    assert_eq!(lines[0], expected);
    assert_eq!(lines[1]["error"], "panicked: two\nlines");
    assert_eq!(lines[2]["whole"], false);
    assert_eq!((&lines[3]["status"], &lines[3]["method"]), (&json!(400), &Value::Null));
}

#[test]
#[expect(clippy::await_holding_lock, reason = "the lock is what stalls the sink")]
fn a_stalled_sink_holds_up_no_request_and_the_log_counts_its_losses() {
    in_each_setup(async |setup| {
        let sink = Sink::default();
        let log = sink.log(LogFormat::Combined).max_backlog_size(1000);
        let (server, hasty) =
            (setup.serve(logging_to(&log)), log.clone().flush_timeout(Duration::ZERO));
        let stall = sink.gate.lock().unwrap();
        let answers = server.exchange("GET / HTTP/1.1\r\nHost: h\r\n\r\n".repeat(200)).await;
        assert_eq!(answers.matches("hello").count(), 200);
        assert_eq!(hasty.flush().unwrap_err().kind(), io::ErrorKind::TimedOut);
        drop(stall);
        log.flush().unwrap();

        let (notes, kept): (Vec<_>, Vec<_>) =
            sink.lines().into_iter().partition(|it| &it[..1] == "#");
        let noted =
            notes.iter().map(|note| note.split(' ').nth(1).unwrap().parse::<u64>().unwrap());
        assert!(kept.concat().len() <= 2 * 1000);
        assert_eq!((noted.sum::<u64>(), kept.len() as u64), (log.dropped(), 200 - log.dropped()));
    });
}

#[test]
fn a_failing_sink_is_reported_and_may_recover() {
    in_each_setup(async |setup| {
        let sink = Sink::default();
        let log = sink.log(LogFormat::Combined);
        let server = setup.serve(logging_to(&log));
        *sink.gate.lock().unwrap() = true;
        server.get("/lost").await;
        assert_eq!(
            (log.flush().unwrap_err().kind(), log.dropped()),
            (io::ErrorKind::StorageFull, 1)
        );

        *sink.gate.lock().unwrap() = false;
        server.get("/kept").await;
        log.flush().unwrap();
        let lines = sink.lines();
        assert!(lines[1].contains("/kept") && lines[2] == "# 1 lines dropped", "{lines:?}");
    });
}

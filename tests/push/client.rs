use futures_util::{SinkExt, StreamExt};
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use zerohttp::client::ErrorKind;
use zerohttp::websocket::{Error, Settings};
use zerohttp::{Client, Method, Response};

use crate::support::*;
use crate::{echo, next_text, serving};

/// A client whose server accepts the handshake with more `fields`, sends `frames`, and hangs, or hangs up
/// if they end with 1008.
fn accepted_with(fields: &'static str, frames: &'static [u8]) -> Client {
    let (client, _) = in_memory(move |mut peer| async move {
        let accept = derive_accept_key(peer.head().await?.field("sec-websocket-key")?.as_bytes());
        let head = format!(
            "HTTP/1.1 101 X\r\nUpgrade: websocket\r\nConnection: upgrade\r\n{fields}\
             Sec-WebSocket-Accept: {accept}\r\n\r\n"
        );
        peer.send([head.as_bytes(), frames].concat()).await?;
        if frames.ends_with(&1008_u16.to_be_bytes()) { None } else { peer.hang().await }
    });
    client.build()
}

#[tokio::test]
async fn it_talks_to_tungstenite() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}/a?b", listener.local_addr().unwrap());
    let server = async {
        let mut socket =
            tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await.unwrap();
        socket.send(Message::Ping("p".into())).await.unwrap();
        let mut seen = Vec::new();
        while let Some(message) = socket.next().await.transpose().unwrap() {
            if message.is_pong() {
                socket.close(None).await.unwrap();
            }
            seen.push(message);
        }
        seen
    };
    let client = async {
        let mut socket = Client::new().websocket(url).await.unwrap();
        socket.send(b"\xff").await.unwrap();
        socket.recv().await
    };
    let seen = vec![Message::binary(vec![0xff]), Message::Pong("p".into()), Message::Close(None)];
    assert_eq!(tokio::join!(server, client), (seen, Ok(None)));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_does_not_fit_the_offer_is_refused() {
    let settings = Settings::new().protocols(["a", "b"]).compress(true);
    let open = async |client: Client| {
        client
            .websocket_with(&settings, &mut request(Method::GET, "ws://a"), &mut Response::new())
            .await
    };
    assert_eq!(
        open(accepted_with("Sec-WebSocket-Protocol: b\r\n", b"")).await.unwrap().protocol(),
        Some("b")
    );
    for fields in [
        "Sec-WebSocket-Accept: forged\r\n",
        "Sec-WebSocket-Protocol: c\r\n",
        "Sec-WebSocket-Extensions: other\r\n",
        "Sec-WebSocket-Extensions: permessage-deflate\r\n",
    ] {
        assert_eq!(
            failure(open(accepted_with(fields, b"")).await).0,
            ErrorKind::Protocol,
            "{fields}"
        );
    }
    for status in [200, 401] {
        let error = open(answering(move |_| reply(status, "", "no")).0.build()).await.unwrap_err();
        assert_eq!(error.response().unwrap().status(), status);
        assert!(error.to_string().contains(&status.to_string()), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_gives_up_on_a_server_that_hangs() {
    let cases: [(&[u8], _, _); 3] = [
        (b"\x81\x01a", Err(Error::Timeout), 60),
        (b"\x81\x01a\x88\x00", Ok(None), 5),
        (b"\x81\x01a\x82\x7f\x7f\0\0\0\0\0\0\0", Err(Error::Closed), 5),
    ];
    for (frames, end, seconds) in cases {
        let (mut socket, start) =
            (accepted_with("", frames).websocket("ws://a").await.unwrap(), Instant::now());
        assert_eq!(next_text(&mut socket).await, "a");
        match socket.recv().await {
            Err(Error::TooLarge { limit, .. }) => {
                assert_eq!((limit, end), (4 << 20, Err(Error::Closed)))
            }
            other => assert_eq!(other, end),
        }
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_server_said_before_it_left_is_received_although_sending_fails() {
    let mut socket =
        accepted_with("", b"\x81\x01a\x81\x01b\x88\x02\x03\xf0").websocket("ws://a").await.unwrap();
    for text in ["a", "b"] {
        assert_eq!(next_text(&mut socket).await, text);
        assert!(matches!(socket.send("ack").await, Err(Error::Disconnected(_))));
    }
    assert_eq!((socket.recv().await, socket.peer_close().unwrap().0.as_u16()), (Ok(None), 1008));
}

#[cfg(all(feature = "self-signed", feature = "http2"))]
#[tokio::test]
async fn wss_works_where_both_sides_also_speak_http2() {
    let certificate = certificate("localhost");
    let server = serving(Settings::new(), echo).http2(Default::default());
    let server =
        start(server.tls(
            zerohttp::server::Tls::from_pem(certificate.pem(), certificate.key_pem()).unwrap(),
        ));
    let client =
        Client::builder().add_roots_pem(certificate.pem()).unwrap().http2(Default::default());
    let url = format!("wss://localhost:{}/", server.local_addr().port());
    let (mut socket, text) = (client.build().websocket(url).await.unwrap(), "a".repeat(1 << 20));
    socket.send(&text).await.unwrap();
    assert!(next_text(&mut socket).await == text);
    socket.close(zerohttp::websocket::CloseCode::NORMAL, "").await.unwrap();
}

#[tokio::test]
async fn it_fails_over_in_a_set_of_upstreams() {
    let (_socket, dead) = closed_port();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addresses = [dead, listener.local_addr().unwrap()].map(|address| address.to_string());
    let set = Client::builder().build_balanced(addresses).unwrap();
    let server = async {
        let mut socket =
            tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await.unwrap();
        socket.next().await.unwrap().unwrap()
    };
    let client = async { set.websocket("/chat").await.unwrap().send("hello").await.unwrap() };
    assert_eq!(tokio::join!(server, client).0, Message::text("hello"));
    assert_eq!(set.stats().dials_failed, 1);
}

//! HTTPS against rustls: trust, client certificates, unclean closes and tunnels.

use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;
use zerohttp::Client;
use zerohttp::client::{ClientBuilder, ErrorKind, Phase, Proxy};

use crate::support::*;

/// From rcgen, since these tests also run without the `self-signed` feature.
pub type Certificate = CertifiedKey<KeyPair>;

pub fn certificate(name: &str) -> Certificate {
    rcgen::generate_simple_self_signed([name.to_owned()]).unwrap()
}

fn trusting(certificate: &Certificate) -> ClientBuilder {
    Client::builder().platform_roots(false).add_roots_pem(certificate.cert.pem()).unwrap()
}

/// Like [`Mock::new`], over TLS. With a `visitor`, it admits only that certificate.
pub async fn secure<F>(
    own: &Certificate,
    visitor: Option<&Certificate>,
    script: fn(Peer) -> F,
) -> Mock
where
    F: Future<Output = Option<()>> + Send + 'static,
{
    let provider = provider();
    let verifier = visitor.map_or_else(WebPkiClientVerifier::no_client_auth, |visitor| {
        let mut roots = RootCertStore::empty();
        roots.add(visitor.cert.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(verifier);
    let config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    Mock::new(move |peer| {
        let handshake = acceptor.accept(peer.stream).into_fallible();
        async move {
            match handshake.await {
                Ok(stream) => script(Peer::new(stream)).await,
                // A close could overtake the alert.
                Err((_, stream)) => Peer::new(stream).hang().await,
            }
        }
    })
    .await
}

pub async fn echo(peer: Peer) -> Option<()> {
    peer.serve(|seen| ok(&format!("{}{}", seen.head, seen.body))).await
}

fn url(mock: &Mock, target: &str) -> String {
    format!("https://{}{target}", mock.addr)
}

#[tokio::test]
async fn a_trusted_server_is_reached_and_its_connection_reused() {
    let own = certificate("127.0.0.1");
    let (mock, client) = (secure(&own, None, echo).await, trusting(&own).build());
    for body in ["small".into(), "large".repeat(200_000), String::new()] {
        assert!(text(client.post(url(&mock, "/")).body(&body).await).ends_with(&body));
    }
    assert_eq!(mock.log.connections(), 1);
}

#[tokio::test]
async fn a_callers_configuration_replaces_the_roots() {
    let (own, mut roots) = (certificate("127.0.0.1"), RootCertStore::empty());
    roots.add(own.cert.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(provider());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let client = Client::builder().tls_config(config.with_no_client_auth()).build();
    let mock = secure(&own, None, echo).await;
    assert!(text(client.get(url(&mock, "/")).await).starts_with("GET / "));
}

#[tokio::test]
async fn a_bad_certificate_is_named_as_the_cause() {
    let (own, other) = (certificate("a.test"), certificate("b.test"));
    let (mock, plain) = (secure(&own, None, echo).await, Mock::new(greet_in_plain).await);
    let cases = [
        (trusting(&other), &mock, "not signed by a trusted root"),
        (trusting(&own), &mock, "not valid for name"),
        (Client::builder(), &mock, "certificate"),
        (Client::builder().platform_roots(false), &mock, "no root certificate"),
        (trusting(&own), &plain, "corrupt message"),
    ];
    for (client, mock, cause) in cases {
        let error = client.build().get(format!("https://me:hunter2@{}/", mock.addr)).await;
        let shown = format!("{:?}", error.unwrap_err());
        assert!(
            shown.starts_with(&format!("Tls({}: while setting up TLS: ", mock.addr)),
            "{shown}"
        );
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
    }
    trusting(&own).tls_server_name("a.test").build().get(url(&mock, "/")).await.unwrap();
}

#[tokio::test]
async fn a_self_signed_authority_passes_only_as_itself_in_date_and_by_name() {
    let authority = |name: &str, last_year| {
        let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let signing_key = KeyPair::generate().unwrap();
        Certificate { cert: params.self_signed(&signing_key).unwrap(), signing_key }
    };
    let (good, twin) = (authority("127.0.0.1", 4000), authority("127.0.0.1", 4000));
    let (expired, misnamed) = (authority("127.0.0.1", 2000), authority("a.test", 4000));
    let cases = [
        (&good, &good, "GET / "),
        (&twin, &good, "not signed by a trusted root"),
        (&expired, &expired, "expired"),
        (&misnamed, &misnamed, "not valid for name"),
    ];
    for (shown, trusted, expected) in cases {
        let result =
            trusting(trusted).build().get(url(&secure(shown, None, echo).await, "/")).await;
        let outcome = result.map_or_else(|error| error.to_string(), |page| text(Ok(page)));
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[tokio::test]
async fn a_pinned_certificate_has_to_allow_server_authentication() {
    use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    for is_ca in [rcgen::IsCa::NoCa, rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained)] {
        for (purposes, expected) in
            [(vec![ClientAuth, ServerAuth], "GET / "), (vec![ClientAuth], "server authentication")]
        {
            let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            (params.is_ca, params.extended_key_usages) = (is_ca, purposes);
            let signing_key = KeyPair::generate().unwrap();
            let own = Certificate { cert: params.self_signed(&signing_key).unwrap(), signing_key };
            let result =
                trusting(&own).build().get(url(&secure(&own, None, echo).await, "/")).await;
            let outcome = result.map_or_else(|error| error.to_string(), |page| text(Ok(page)));
            assert!(outcome.contains(expected), "{is_ca:?}: {outcome}");
        }
    }
}

async fn greet_in_plain(mut peer: Peer) -> Option<()> {
    peer.send(reply(400, "", "")).await?;
    peer.hang().await
}

#[tokio::test]
async fn a_client_certificate_is_shown_to_a_server_that_asks() {
    let (own, visitor) = (certificate("127.0.0.1"), certificate("visitor"));
    let mock = secure(&own, Some(&visitor), echo).await;
    let anonymous = trusting(&own).build().get(url(&mock, "/")).await;
    assert_eq!(anonymous.unwrap_err().kind(), ErrorKind::Tls);

    let (chain, key) = (visitor.cert.pem(), visitor.signing_key.serialize_pem());
    let client = trusting(&own).identity_pem(&chain, &key).unwrap().build();
    assert!(text(client.get(url(&mock, "/")).await).starts_with("GET / "));
    assert!(Client::builder().identity_pem(own.cert.pem(), &key).is_err());
    assert!(Client::builder().identity_pem(&chain, &chain).is_err());
    assert!(Client::builder().add_roots_pem(&key).is_err());
}

#[tokio::test]
async fn close_notify_matters_only_where_the_close_ends_the_body() {
    let own = certificate("127.0.0.1");
    let mock = secure(&own, None, |mut peer| async move {
        match peer.request().await?.target() {
            "/sized" => peer.send(ok("whole")).await,
            "/chunked" => peer.send(format!("{CHUNKED}5\r\nwhole\r\n0\r\n\r\n")).await,
            "/cut" => peer.send(format!("{CHUNKED}5\r\nwhole\r\n")).await,
            "/unclean" => peer.send("HTTP/1.1 200 OK\r\n\r\nwhole").await,
            _ => {
                peer.send("HTTP/1.1 200 OK\r\n\r\nwhole").await?;
                peer.stream.shutdown().await.ok()
            }
        }
    })
    .await;
    let client = trusting(&own).build();
    for target in ["/sized", "/chunked", "/clean"] {
        assert_eq!(text(client.get(url(&mock, target)).await), "whole");
    }
    let unclean = client.get(url(&mock, "/unclean")).await;
    assert_eq!(failure(unclean), (ErrorKind::MissingCloseNotify, Phase::Body));

    let lenient = trusting(&own).accept_missing_close_notify(true).build();
    assert_eq!(text(lenient.get(url(&mock, "/unclean")).await), "whole");
    assert_eq!(failure(lenient.get(url(&mock, "/cut")).await), (ErrorKind::Closed, Phase::Body));
}

#[tokio::test(start_paused = true)]
async fn a_silent_handshake_times_out() {
    let client = in_memory(Peer::hang).0.platform_roots(false);
    let client = client.add_roots_pem(certificate("a").cert.pem()).unwrap().build();
    assert_eq!(failure(client.get("https://a/").await), (ErrorKind::Timeout, Phase::Tls));
}

async fn connect_proxy(mut peer: Peer) -> Option<()> {
    let seen = peer.request().await?;
    assert_eq!(seen.line(), format!("CONNECT {} HTTP/1.1", seen.field("host")?));
    assert_eq!(seen.field("proxy-authorization"), Some("Basic bWU6cHc="));
    peer.send("HTTP/1.1 201 Tunnel\r\nContent-Length: 9\r\n\r\n").await?;
    let mut origin = tokio::net::TcpStream::connect(seen.target()).await.unwrap();
    tokio::io::copy_bidirectional(&mut peer.stream, &mut origin).await.ok().map(drop)
}

#[tokio::test]
async fn https_is_tunnelled_through_a_plain_or_a_secure_proxy() {
    let own = certificate("127.0.0.1");
    let origin = secure(&own, None, echo).await;
    let proxies = [
        ("http", Mock::new(connect_proxy).await),
        ("https", secure(&own, None, connect_proxy).await),
    ];
    for (scheme, proxy) in proxies {
        let settings = Proxy::all(&format!("{scheme}://me:pw@{}", proxy.addr)).unwrap();
        let client = trusting(&own).proxy(settings).build();
        for _ in 0..2 {
            let head = text(client.get(url(&origin, "/x")).await);
            assert!(head.starts_with("GET /x ") && !head.contains("Authorization"), "{head}");
        }
        assert_eq!(proxy.log.connections(), 1);
    }
}

#[tokio::test]
async fn bodies_of_many_records_pass_both_ways_through_tls_and_tls_in_tls() {
    let own = certificate("127.0.0.1");
    let origin = secure(&own, None, |peer| peer.serve(|seen| ok(&seen.body))).await;
    let proxy = secure(&own, None, connect_proxy).await;
    let settings = Proxy::all(&format!("https://me:pw@{}", proxy.addr)).unwrap();
    for client in [trusting(&own).build(), trusting(&own).proxy(settings).build()] {
        // Around the sizes of a record and of a read.
        for len in [16_383, 16_384, 16_385, 65_536, 65_537, 1_000_000] {
            let body: String = (0..)
                .flat_map(|n| format!("{n} ").into_bytes())
                .take(len)
                .map(char::from)
                .collect();
            let echoed = text(client.post(url(&origin, "/")).body(body.clone()).await);
            assert!(echoed == body, "{len}");
        }
    }
    assert_eq!((origin.log.connections(), proxy.log.connections()), (2, 1));
}

#[tokio::test]
async fn timings_have_the_handshake_of_a_new_connection() {
    let own = certificate("localhost");
    let mock = secure(&own, None, |peer| peer.serve(|_| ok(""))).await;
    let client = trusting(&own).tls_server_name("localhost").record_timings(true).build();
    for is_new in [true, false] {
        let response = client.get(format!("https://{}/", mock.addr)).await.unwrap();
        let timings = response.timings().unwrap();
        let parts = [timings.connect, timings.tls].map(|it| it.is_some_and(|it| !it.is_zero()));
        assert_eq!(parts, [is_new; 2], "{timings:?}");
    }
}

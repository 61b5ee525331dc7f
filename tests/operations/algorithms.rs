//! What the built-in provider agrees on: post-quantum key exchange, and each kind of key.

use std::sync::Arc;

use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use zerohttp::rustls::HandshakeKind::{Full, FullWithHelloRetryRequest};
use zerohttp::rustls::crypto::aws_lc_rs::kx_group::*;
use zerohttp::rustls::{ClientConfig, NamedGroup, RootCertStore};
use zerohttp::server::Tls;
use zerohttp::{RequestCtx, Server};

use crate::support::*;

#[test]
fn the_server_takes_the_strongest_group_and_an_ordinary_hello_needs_no_retry() {
    let browser = vec![X25519MLKEM768, X25519, SECP256R1, SECP384R1];
    let go =
        vec![X25519MLKEM768, SECP256R1MLKEM768, SECP384R1MLKEM1024, X25519, SECP256R1, SECP384R1];
    let cases = [
        ("a browser", browser.clone(), &Shares(&[0, 1]), X25519MLKEM768, Full),
        ("Go", go, &Shares(&[0, 3]), X25519MLKEM768, Full),
        ("only X25519", vec![X25519], &Shares(&[0]), X25519, Full),
        (
            "only the weaker share",
            browser,
            &Shares(&[1]),
            X25519MLKEM768,
            FullWithHelloRetryRequest,
        ),
        (
            "no post-quantum group",
            vec![X25519, SECP256R1, SECP384R1],
            &Shares(&[0]),
            SECP384R1,
            FullWithHelloRetryRequest,
        ),
    ];
    let own = certificate("localhost");
    over_http1(async |setup| {
        let tls = Tls::from_pem(own.pem(), own.key_pem()).unwrap();
        let server = setup.serve(Server::new(hello).tls(tls));
        for (name, groups, shares, group, kind) in cases.clone() {
            let mut provider = Arc::unwrap_or_clone(provider());
            provider.kx_groups = groups;
            let mut roots = RootCertStore::empty();
            roots.add(der(&own)).unwrap();
            let config = ClientConfig::builder_with_provider(provider.into());
            let config = config.with_safe_default_protocol_versions().unwrap();
            let mut config = config.with_root_certificates(roots).with_no_client_auth();
            config.kx_selector = shares;

            let mut stream = secure(&config, server.dial()).await;
            assert_eq!(status_of(&mut stream, GET).await, 200, "{name}");
            let session = stream.get_ref().1;
            let agreed = session.negotiated_key_exchange_group().unwrap().name();
            assert_eq!((agreed, session.handshake_kind()), (group.name(), Some(kind)), "{name}");
        }
    });
}

#[tokio::test]
async fn the_clients_first_hello_has_a_post_quantum_share() {
    let own = certificate("localhost");
    let acceptor = TlsAcceptor::from(Arc::new(serving_with(provider(), &own)));
    let (report, mut reports) = mpsc::unbounded_channel();
    let (client, _) = in_memory(move |peer| {
        let handshake = acceptor.accept(peer.stream);
        let report = report.clone();
        async move {
            let stream = handshake.await.unwrap();
            let session = stream.get_ref().1;
            let group = session.negotiated_key_exchange_group().unwrap().name();
            report.send((group, session.handshake_kind())).unwrap();
            Peer::new(stream).serve(|_| ok("")).await
        }
    });
    let client = client.platform_roots(false).add_roots_pem(own.pem()).unwrap().build();
    client.get("https://localhost/").await.unwrap();
    assert_eq!(reports.recv().await, Some((NamedGroup::X25519MLKEM768, Some(Full))));
}

#[test]
fn each_kind_of_key_serves_as_a_root_a_server_and_a_client() {
    async fn describe(ctx: &mut RequestCtx) {
        let tls = ctx.tls().unwrap().clone();
        write!(ctx.response, "{} {}", tls.peer_certificates().len(), tls.is_resumed());
    }
    for algorithm in [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ECDSA_P521_SHA256,
        &rcgen::PKCS_ECDSA_P521_SHA512,
        &rcgen::PKCS_ED25519,
        &rcgen::PKCS_RSA_SHA256,
    ] {
        let new_key = || KeyPair::generate_for(algorithm).unwrap();
        let root = CertifiedIssuer::self_signed(authority("root"), new_key()).unwrap();
        let key = new_key();
        let params = CertificateParams::new(["localhost".into()]).unwrap();
        let leaf = params.signed_by(&key, &root).unwrap().pem();
        let key = key.serialize_pem();
        over_http1(async |setup| {
            let tls = Tls::builder().add_certificate_pem(&leaf, &key);
            let tls = tls.add_client_roots_pem(root.pem()).build().unwrap();
            let server = setup.serve(Server::new(describe).tls(tls));
            let client = client_of(&server, &root.pem()).identity_pem(&leaf, &key).unwrap().build();
            for expected in ["1 false", "1 true"] {
                assert_eq!(text(client.get("https://localhost/").await), expected, "{algorithm:?}");
            }
        });
    }
}

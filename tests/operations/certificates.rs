//! Which certificate a client gets, which clients get in, and changing both while serving.

use std::fs;

use tracing::Level;
use zerohttp::rustls::{self, ClientConfig, ServerConfig};
use zerohttp::server::{Tls, TlsBuilder};
use zerohttp::testing::TestCertificate;
use zerohttp::{Client, RequestCtx, Server};

use crate::support::*;

fn with(certificate: &TestCertificate) -> TlsBuilder {
    Tls::builder().add_certificate_pem(certificate.pem(), certificate.key_pem())
}

fn serve(setup: Setup, tls: Tls) -> ServerUnderTest {
    async fn count_certificates(ctx: &mut RequestCtx) {
        let count = ctx.tls().unwrap().peer_certificates().len();
        write!(ctx.response, "{count}");
    }
    setup.serve(Server::new(count_certificates).tls(tls))
}

/// How many certificates the handler saw, if the client got as far as an answer.
async fn visit(server: &ServerUnderTest, name: &str, config: &ClientConfig) -> Option<String> {
    let stream = secure_as(name, config, server.dial()).await.ok()?;
    Some(Hyper::on(stream).await.try_get("/").await.ok()?.1)
}

fn showing(identity: &TestCertificate, server: &TestCertificate) -> ClientConfig {
    let builder = trusting_in(rustls::ALL_VERSIONS, server);
    builder.with_client_auth_cert(vec![der(identity)], key(identity)).unwrap()
}

fn own_config(certificate: &TestCertificate) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
    builder
        .with_no_client_auth()
        .with_single_cert(vec![der(certificate)], key(certificate))
        .unwrap()
}

#[test]
fn the_name_chooses_the_certificate() {
    in_each_setup(async |setup| {
        let all = ["192.0.2.1", "*.shop.test", "Pay.Shop.test", "blog.test"].map(certificate);
        let tls = all
            .iter()
            .fold(Tls::builder(), |tls, it| tls.add_certificate_pem(it.pem(), it.key_pem()));
        let server = serve(setup, tls.build().unwrap());
        for (name, chosen) in
            [("192.0.2.1", 0), ("www.shop.test", 1), ("pay.SHOP.test", 2), ("blog.test.", 3)]
        {
            assert!(visit(&server, name, &trusting(&all[chosen])).await.is_some(), "{name}");
        }
        for name in ["shop.test", "a.b.shop.test"] {
            let refused = secure_as(name, &trusting(&all[0]), server.dial()).await;
            let error = refused.map(drop).unwrap_err().to_string();
            assert!(error.contains("192.0.2.1"), "{name} got another than the first: {error}");
        }
    });
}

#[test]
fn a_client_certificate_is_required_or_optional_and_always_verified() {
    in_each_setup(async |setup| {
        let [own, staff, stranger] = ["localhost", "staff", "stranger"].map(certificate);
        for (required, anonymous) in [(None, None), (Some(false), Some("0"))] {
            let tls = with(&own).add_client_roots_pem(staff.pem());
            let server = serve(
                setup,
                required
                    .into_iter()
                    .fold(tls, TlsBuilder::require_client_certificate)
                    .build()
                    .unwrap(),
            );
            assert_eq!(
                visit(&server, "localhost", &showing(&staff, &own)).await.as_deref(),
                Some("1")
            );
            assert_eq!(visit(&server, "localhost", &showing(&stranger, &own)).await, None);
            assert_eq!(visit(&server, "localhost", &trusting(&own)).await.as_deref(), anonymous);
        }
    });
}

#[test]
fn a_reload_reaches_new_connections_and_a_bad_one_changes_nothing() {
    in_each_setup(async |setup| {
        let [old, new] = ["localhost"; 2].map(certificate);
        let directory = tempfile::tempdir().unwrap();
        let (chain, key) = (directory.path().join("chain.pem"), directory.path().join("key.pem"));
        fs::write(&chain, old.pem()).and(fs::write(&key, old.key_pem())).unwrap();
        let tls = Tls::from_pem_files(&chain, &key).unwrap();
        let server = serve(setup, tls.clone());
        let mut early = Hyper::on(secure(&trusting(&old), server.dial()).await).await;

        for bad in ["", &new.pem()[..200], new.pem()] {
            fs::write(&chain, bad).unwrap();
            assert!(tls.reload().unwrap_err().to_string().contains("chain.pem"));
            assert!(visit(&server, "localhost", &trusting(&old)).await.is_some());
        }
        assert!(tls.replace(Tls::builder()).is_err());
        fs::write(&key, new.key_pem()).unwrap();
        tls.reload().unwrap();
        assert!(visit(&server, "localhost", &trusting(&new)).await.is_some());
        assert!(visit(&server, "localhost", &trusting(&old)).await.is_none());
        assert_eq!(early.get("/").await, "0");
    });
}

#[test]
fn a_client_that_has_lost_its_trust_cannot_resume() {
    in_each_setup(async |setup| {
        let [own, former, present] = ["localhost", "former", "present"].map(certificate);
        let tls = with(&own).add_client_roots_pem(former.pem()).build().unwrap();
        let (server, client) = (serve(setup, tls.clone()), showing(&former, &own));
        for _ in 0..2 {
            assert_eq!(visit(&server, "localhost", &client).await.as_deref(), Some("1"));
        }
        tls.replace(with(&own).add_client_roots_pem(present.pem())).unwrap();
        tls.reload().unwrap();
        assert_eq!(visit(&server, "localhost", &client).await, None);
    });
}

/// A certificate without a version or extensions, as plain `openssl x509 -req` makes, and its key.
fn version_1() -> (String, String) {
    use der::asn1::{Any, BitStringRef};
    use der::{Decode, Encode};
    use rcgen::SigningKey;

    let key = rcgen::KeyPair::generate().unwrap();
    let modern = rcgen::CertificateParams::default().self_signed(&key).unwrap();
    let mut parts = Vec::<Any>::from_der(modern.der()).unwrap();
    let fields: Vec<Any> = parts[0].decode_as().unwrap();
    parts[0] = Any::encode_from(&fields[1..7].to_vec()).unwrap();
    let signature = key.sign(&parts[0].to_der().unwrap()).unwrap();
    parts[2] = Any::encode_from(&BitStringRef::from_bytes(&signature).unwrap()).unwrap();
    (pem_of("CERTIFICATE", &parts.to_der().unwrap()), key.serialize_pem())
}

#[test]
fn a_version_1_certificate_is_presented_and_a_peer_that_refuses_it_says_why() {
    let (own, (old, old_key)) = (certificate("localhost"), version_1());
    assert!(Tls::from_pem(&old, own.key_pem()).is_err());
    assert!(Client::builder().identity_pem(&old, own.key_pem()).is_err());

    in_each_setup(async |setup| {
        let log = LogCapture::new(Level::DEBUG);
        log.watch_this_thread();
        let server = serve(setup, with(&own).add_client_roots_pem(&old).build().unwrap());
        let client = client_of(&server, own.pem()).identity_pem(&old, &old_key).unwrap().build();
        client.get("https://localhost/").await.unwrap_err();
        eventually(|| log.text().contains("the client's certificate is of version 1")).await;

        let server = serve(setup, Tls::from_pem(&old, &old_key).unwrap());
        let error = client_of(&server, &old).build().get("https://localhost/").await.unwrap_err();
        assert!(error.to_string().contains("the server's certificate is of version 1"), "{error}");
        let cause = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
        assert!(cause.unwrap().get_ref().unwrap().is::<zerohttp::rustls::Error>());
    });
}

#[test]
fn an_authority_is_no_client_and_the_log_says_so() {
    in_each_setup(async |setup| {
        let log = LogCapture::new(Level::DEBUG);
        log.watch_this_thread();
        let (own, key) = (certificate("localhost"), rcgen::KeyPair::generate().unwrap());
        let authority = authority("staff").self_signed(&key).unwrap().pem();
        let server = serve(setup, with(&own).add_client_roots_pem(&authority).build().unwrap());
        let client = client_of(&server, own.pem()).identity_pem(authority, key.serialize_pem());
        client.unwrap().build().get("https://localhost/").await.unwrap_err();
        eventually(|| log.text().contains("reissue it with `CA:FALSE`")).await;
    });
}

#[test]
fn a_callers_configuration_is_honoured() {
    in_each_setup(async |setup| {
        let own = certificate("localhost");
        let server = serve(setup, Tls::builder().config(own_config(&own)).build().unwrap());
        let old_client = trusting_in(&[&rustls::version::TLS12], &own).with_no_client_auth();
        assert!(visit(&server, "localhost", &trusting(&own)).await.is_some());
        assert!(visit(&server, "localhost", &old_client).await.is_none());
    });
}

#[test]
fn bad_settings_name_their_fault_and_never_quote_a_key() {
    let [own, other] = ["localhost"; 2].map(certificate);
    let pair = |chain: &str, key: &str| Tls::builder().add_certificate_pem(chain, key);
    let (mut h2, mut early) = (own_config(&own), own_config(&own));
    (h2.alpn_protocols, early.max_early_data_size) = (vec![b"h2".into()], 1024);
    let cases = [
        (Tls::builder(), "needs a certificate"),
        (pair(own.key_pem(), own.pem()), "no CERTIFICATE"),
        (pair(own.pem(), own.pem()), "PRIVATE KEY"),
        (pair(own.pem(), other.key_pem()), "not usable"),
        (Tls::builder().add_certificate_files("missing.pem", "key.pem"), "missing.pem"),
        (with(&own).add_client_roots_pem(own.key_pem()), "client roots"),
        (with(&own).require_client_certificate(true), "takes client roots"),
        (with(&own).hand_off("", async |_, _| {}), "1 to 255 bytes"),
        (with(&own).config(own_config(&own)), "excludes"),
        (Tls::builder().config(own_config(&own)).crypto_provider(provider()), "own provider"),
        (pair(&pem_of("CERTIFICATE", b"junk"), own.key_pem()), "certificate is malformed"),
        (pair(own.pem(), &pem_of("PRIVATE KEY", b"junk")), "key is malformed"),
        (Tls::builder().config(h2), "`h2`"),
        (Tls::builder().config(early), "early data"),
    ];
    for (settings, fault) in cases {
        let shown = format!("{settings:?} {}", settings.clone().build().unwrap_err());
        assert!(shown.contains(fault), "{shown}");
        assert!(!shown.contains(own.key_pem().lines().nth(1).unwrap()));
    }
}

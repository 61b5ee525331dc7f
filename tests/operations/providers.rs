//! `crypto_provider`, with variations on the built-in one.

use std::sync::{Arc, OnceLock};

use zerohttp::client::ClientBuilder;
use zerohttp::rustls::crypto::aws_lc_rs::cipher_suite::*;
use zerohttp::rustls::crypto::{CryptoProvider, KeyProvider};
use zerohttp::rustls::pki_types::PrivateKeyDer;
use zerohttp::rustls::sign::SigningKey;
use zerohttp::rustls::{self, SupportedCipherSuite};
use zerohttp::server::{Tls, TlsBuilder};
use zerohttp::testing::TestCertificate;
use zerohttp::{Client, RequestCtx, Server};

use crate::support::*;

fn changed(change: impl FnOnce(&mut CryptoProvider)) -> CryptoProvider {
    let mut provider = Arc::unwrap_or_clone(provider());
    change(&mut provider);
    provider
}

fn only(suite: SupportedCipherSuite) -> CryptoProvider {
    changed(|provider| provider.cipher_suites = vec![suite])
}

fn with(own: &TestCertificate) -> TlsBuilder {
    Tls::builder().add_certificate_pem(own.pem(), own.key_pem())
}

fn serve(setup: Setup, tls: TlsBuilder) -> ServerUnderTest {
    async fn describe(ctx: &mut RequestCtx) {
        let tls = ctx.tls().unwrap().clone();
        write!(ctx.response, "{:?} {}", tls.cipher_suite(), tls.is_resumed());
    }
    setup.serve(Server::new(describe).tls(tls.build().unwrap()))
}

async fn error_of(client: ClientBuilder) -> String {
    client.build().get("https://localhost/").await.unwrap_err().to_string()
}

#[test]
fn either_sides_provider_decides_the_cipher_and_sessions_resume() {
    let own = certificate("localhost");
    in_each_setup(async |setup| {
        for suite in [
            TLS13_AES_256_GCM_SHA384,
            TLS13_CHACHA20_POLY1305_SHA256,
            TLS13_AES_128_GCM_SHA256,
            TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        ] {
            let narrow = serve(setup, with(&own).crypto_provider(only(suite)));
            let wide = serve(setup, with(&own));
            for client in [
                client_of(&narrow, own.pem()).build(),
                client_of(&wide, own.pem()).crypto_provider(only(suite)).build(),
            ] {
                for resumed in [false, true] {
                    let page = text(client.get("https://localhost/").await);
                    assert_eq!(page, format!("{:?} {resumed}", suite.suite()));
                }
            }
        }
    });
}

#[test]
fn either_sides_provider_verifies_the_other_sides_certificate() {
    let own = certificate("localhost");
    let blind = || changed(|provider| provider.signature_verification_algorithms.all = &[]);
    in_each_setup(async |setup| {
        let server = serve(setup, with(&own));
        let error = error_of(client_of(&server, own.pem()).crypto_provider(blind())).await;
        assert!(error.contains("unsupported algorithm"), "{error}");

        let server =
            serve(setup, with(&own).add_client_roots_pem(own.pem()).crypto_provider(blind()));
        let client = client_of(&server, own.pem()).identity_pem(own.pem(), own.key_pem());
        assert!(error_of(client.unwrap()).await.contains("fatal alert"));
    });
}

/// Gives its one key for any that it is asked to load, as a hardware module would for a handle.
#[derive(Debug)]
struct Vault(Arc<dyn SigningKey>);

impl KeyProvider for Vault {
    fn load_private_key(&self, _: PrivateKeyDer<'_>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::clone(&self.0))
    }
}

#[test]
fn the_provider_loads_the_keys() {
    static VAULT: OnceLock<Vault> = OnceLock::new();
    let own = certificate("localhost");
    let vault = Vault(provider().key_provider.load_private_key(key(&own)).unwrap());
    let vault = Arc::new(changed(|provider| provider.key_provider = VAULT.get_or_init(|| vault)));
    let handle = pem_of("PRIVATE KEY", b"\x30\x03\x02\x01\x07");
    let serving = |tls: TlsBuilder| {
        tls.add_certificate_pem(own.pem(), &handle).add_client_roots_pem(own.pem())
    };
    let showing = |client: ClientBuilder| client.identity_pem(own.pem(), &handle).unwrap();

    in_each_setup(async |setup| {
        for tls in [
            serving(Tls::builder()).crypto_provider(vault.clone()),
            serving(Tls::builder().crypto_provider(vault.clone())),
        ] {
            let server = serve(setup, tls);
            let client = showing(client_of(&server, own.pem()).crypto_provider(vault.clone()));
            client.build().get("https://localhost/").await.unwrap();
        }
    });
    let too_soon = Client::builder().identity_pem(own.pem(), &handle).unwrap_err();
    assert!(too_soon.to_string().contains("`crypto_provider`"));
    assert!(serving(Tls::builder()).build().unwrap_err().to_string().contains("`crypto_provider`"));
    assert!(
        Client::builder().crypto_provider(provider()).identity_pem(own.pem(), &handle).is_err()
    );
    assert!(Client::builder().identity_pem(own.pem(), pem_of("PRIVATE KEY", b"junk")).is_err());
}

#[test]
fn a_provider_without_ciphers_is_an_error() {
    let own = certificate("localhost");
    let empty = || changed(|provider| provider.cipher_suites.clear());
    let error = with(&own).crypto_provider(empty()).build().unwrap_err();
    assert!(error.to_string().contains("cipher suites"), "{error}");
    in_each_setup(async |setup| {
        let server = serve(setup, with(&own));
        let error = error_of(client_of(&server, own.pem()).crypto_provider(empty())).await;
        assert!(error.contains("cipher suites"), "{error}");
    });
}

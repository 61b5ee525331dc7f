//! A session does not outlast the certificates, or the trust, that it rests on.

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zerohttp::rustls::client::{ResolvesClientCert, Resumption, Tls12Resumption};
use zerohttp::rustls::crypto::aws_lc_rs::Ticketer;
use zerohttp::rustls::pki_types::pem::PemObject;
use zerohttp::rustls::pki_types::{CertificateDer, UnixTime};
use zerohttp::rustls::server::WebPkiClientVerifier;
use zerohttp::rustls::sign::CertifiedKey;
use zerohttp::rustls::time_provider::TimeProvider;
use zerohttp::rustls::version::{TLS12, TLS13};
use zerohttp::rustls::{
    ClientConfig, RootCertStore, ServerConfig, SignatureScheme, SupportedProtocolVersion,
};
use zerohttp::server::{Tls, TlsBuilder};
use zerohttp::testing::TestCertificate;
use zerohttp::{RequestCtx, Server};

use crate::support::*;

/// In Unix seconds, like all times here.
const YEAR_3000: u64 = 32_503_680_000;
const EXPIRED: &str = "received fatal alert: CertificateExpired";

/// How a client can ask to resume, and whether the server has to ask for its hello again.
const WAYS: [(&SupportedProtocolVersion, Tls12Resumption, bool); 4] = [
    (&TLS13, Tls12Resumption::Disabled, false),
    (&TLS13, Tls12Resumption::Disabled, true),
    (&TLS12, Tls12Resumption::SessionIdOrTickets, false),
    (&TLS12, Tls12Resumption::SessionIdOnly, false),
];

/// A root, and a certificate for `localhost` that it has issued through an intermediate.
struct Chain {
    root: String,
    pem: String,
    key: KeyPair,
}

impl Chain {
    fn until(leaf_end: u64, intermediate_end: u64) -> Self {
        let new_key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(authority("root"), new_key()).unwrap();
        let mut params = authority("intermediate");
        params.not_after = (UNIX_EPOCH + secs(intermediate_end)).into();
        let intermediate = CertifiedIssuer::signed_by(params, new_key(), &root).unwrap();
        let (mut params, key) = (CertificateParams::new(["localhost".into()]).unwrap(), new_key());
        params.not_after = (UNIX_EPOCH + secs(leaf_end)).into();
        let pem = params.signed_by(&key, &intermediate).unwrap().pem() + &intermediate.pem();
        Self { root: root.pem(), pem, key }
    }

    /// One whose leaf expires at `end`, and one whose intermediate does.
    fn each_until(end: u64) -> [Self; 2] {
        [Self::until(end, YEAR_3000), Self::until(YEAR_3000, end)]
    }

    fn certified(&self) -> CertifiedKey {
        let key = self.key.serialize_der().try_into().unwrap();
        CertifiedKey::from_der(certificates_in(&self.pem), key, &provider()).unwrap()
    }
}

fn certificates_in(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect()
}

/// A client's certificate, which it can change while it keeps its sessions.
#[derive(Debug)]
struct Renewable(Mutex<Arc<CertifiedKey>>);

impl ResolvesClientCert for Renewable {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().unwrap().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

struct Visitor {
    config: ClientConfig,
    identity: Arc<Renewable>,
}

impl Visitor {
    fn in_each_way(chain: &Chain, server: &TestCertificate) -> [Self; 4] {
        WAYS.map(|(version, way, is_retried)| {
            let identity = Arc::new(Renewable(Mutex::new(chain.certified().into())));
            let config = trusting_in(&[version], server);
            let mut config = config.with_client_cert_resolver(identity.clone());
            config.resumption = Resumption::default().tls12_resumption(way);
            if is_retried {
                config.kx_selector = &Shares(&[]);
            }
            Self { config, identity }
        })
    }

    /// The kind of handshake, or why there was no answer.
    async fn visit(&self, server: &ServerUnderTest) -> String {
        let visit = async {
            let mut stream = secure_as("localhost", &self.config, server.dial()).await?;
            // A refusal may close the connection first, and is then still there to be read.
            _ = stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await?;
            std::io::Result::Ok(answer.lines().last().unwrap().to_owned())
        };
        visit.await.unwrap_or_else(|error| error.to_string())
    }
}

async fn outcome(client: &zerohttp::Client) -> String {
    match client.get("https://localhost/").await {
        Ok(page) => text(Ok(page)),
        Err(error) => std::error::Error::source(&error).unwrap().to_string(),
    }
}

fn serve(setup: Setup, tls: Tls) -> ServerUnderTest {
    async fn name_the_handshake(ctx: &mut RequestCtx) {
        let kind = if ctx.tls().unwrap().is_resumed() { "resumed" } else { "full" };
        ctx.response.set_body(kind);
    }
    setup.serve(Server::new(name_the_handshake).tls(tls))
}

fn admitting(chain: &Chain, own: &TestCertificate) -> TlsBuilder {
    Tls::builder().add_certificate_pem(own.pem(), own.key_pem()).add_client_roots_pem(&chain.root)
}

#[derive(Debug)]
struct Clock(Mutex<u64>);

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(secs(*self.0.lock().unwrap())))
    }
}

#[test]
fn a_client_resumes_until_its_chain_expires_and_gets_in_again_once_it_is_renewed() {
    const END: u64 = 2_000_000_000;
    let (own, renewed) = (certificate("localhost"), Chain::until(YEAR_3000, YEAR_3000));
    let configure = |chain: &Chain, clock: Arc<Clock>| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates_in(&(chain.root.clone() + &renewed.root)));
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        let config = ServerConfig::builder_with_details(provider(), clock);
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(verifier.build().unwrap());
        config.with_single_cert(vec![der(&own)], key(&own)).unwrap()
    };
    in_each_setup(async |setup| {
        for (chain, has_tickets) in
            Chain::each_until(END).iter().flat_map(|it| [(it, true), (it, false)])
        {
            let clock = Arc::new(Clock(Mutex::new(END)));
            let mut config = configure(chain, clock.clone());
            if has_tickets {
                config.ticketer = Ticketer::new().unwrap();
            }
            let server = serve(setup, Tls::builder().config(config).build().unwrap());
            for (way, visitor) in Visitor::in_each_way(chain, &own).iter().enumerate() {
                let expect = async |now, expected| {
                    *clock.0.lock().unwrap() = now;
                    assert_eq!(visitor.visit(&server).await, expected, "{way}, {has_tickets}");
                };
                expect(END, "full").await;
                expect(END, "resumed").await;
                expect(END + 1, EXPIRED).await;
                *visitor.identity.0.lock().unwrap() = renewed.certified().into();
                expect(END + 1, "full").await;
                expect(END + 1, "resumed").await;
            }
            // One that has renewed in time, and still holds a session of its old chain.
            for (way, visitor) in Visitor::in_each_way(chain, &own).iter().enumerate() {
                *clock.0.lock().unwrap() = END;
                assert_eq!(visitor.visit(&server).await, "full");
                *visitor.identity.0.lock().unwrap() = renewed.certified().into();
                *clock.0.lock().unwrap() = END + 1;
                assert_eq!(visitor.visit(&server).await, "full", "{way}, {has_tickets}");
            }
        }
    });
}

#[test]
fn no_way_of_resuming_survives_a_change_of_the_client_roots() {
    let [former, present] = Chain::each_until(YEAR_3000);
    let (own, file) = (certificate("localhost"), tempfile::NamedTempFile::new().unwrap());
    let settings = Tls::builder().add_certificate_pem(own.pem(), own.key_pem());
    let settings = settings.add_client_roots_file(file.path());
    in_each_setup(async |setup| {
        for settings in [settings.clone(), settings.clone().crypto_provider(provider())] {
            for visitor in Visitor::in_each_way(&former, &own) {
                std::fs::write(&file, &former.root).unwrap();
                let tls = settings.clone().build().unwrap();
                let server = serve(setup, tls.clone());
                assert_eq!(visitor.visit(&server).await, "full");
                assert_eq!(visitor.visit(&server).await, "resumed");
                std::fs::write(&file, &present.root).and_then(|()| tls.reload()).unwrap();
                assert!(visitor.visit(&server).await.starts_with("received fatal alert"));
            }
        }
    });
}

#[test]
fn a_reload_ends_the_sessions_of_a_callers_configuration() {
    let own = certificate("localhost");
    let chain = Chain::until(YEAR_3000, YEAR_3000);
    over_http1(async |setup| {
        for has_tickets in [true, false] {
            let mut config = serving_with(provider(), &own);
            if has_tickets {
                config.ticketer = Ticketer::new().unwrap();
            }
            let tls = Tls::builder().config(config).build().unwrap();
            let server = serve(setup, tls.clone());
            for visitor in Visitor::in_each_way(&chain, &own) {
                for _ in 0..2 {
                    assert_eq!(visitor.visit(&server).await, "full");
                    assert_eq!(visitor.visit(&server).await, "resumed");
                    tls.reload().unwrap();
                }
            }
        }
    });
}

#[test]
fn a_client_with_its_own_configuration_resumes_only_until_the_servers_chain_expires() {
    const END: u64 = 2_000_000_000;
    in_each_setup(async |setup| {
        for chain in Chain::each_until(END) {
            let tls = Tls::from_pem(&chain.pem, chain.key.serialize_pem()).unwrap();
            let server = serve(setup, tls);
            for (version, way, _) in WAYS {
                let clock = Arc::new(Clock(Mutex::new(END)));
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates_in(&chain.root));
                let config = ClientConfig::builder_with_details(provider(), clock.clone());
                let config = config.with_protocol_versions(&[version]).unwrap();
                let config = config.with_root_certificates(roots).with_no_client_auth();
                let [client, never_resuming] =
                    [Resumption::default().tls12_resumption(way), Resumption::disabled()].map(
                        |it| {
                            let mut config = config.clone();
                            config.resumption = it;
                            server.client().idle_timeout(Duration::ZERO).tls_config(config).build()
                        },
                    );
                for expected in ["full", "resumed"] {
                    assert_eq!(outcome(&client).await, expected);
                    assert_eq!(outcome(&never_resuming).await, "full");
                }
                *clock.0.lock().unwrap() = END + 1;
                let after = outcome(&client).await;
                assert!(after.contains("certificate expired"), "{version:?}: {after}");
            }
        }
    });
}

/// The settings that are made from PEM follow the system's clock, so this waits for it. `prepare`
/// gets the time at which its certificates are to expire, and more of it whenever it was too slow.
async fn once_expired<T>(prepare: impl AsyncFn(u64) -> T) -> T {
    let now = || UnixTime::now().as_secs();
    let mut lifetime = 1;
    loop {
        let end = now() + lifetime;
        let prepared = prepare(end).await;
        if now() <= end {
            while now() <= end {
                std::thread::sleep(Duration::from_millis(20));
            }
            return prepared;
        }
        lifetime *= 2;
    }
}

#[test]
fn a_server_made_from_pem_refuses_a_session_whose_chain_has_expired() {
    let own = certificate("localhost");
    in_each_setup(async |setup| {
        let prepare = async |end| {
            let mut visits = Vec::new();
            for chain in Chain::each_until(end) {
                let settings = admitting(&chain, &own);
                for settings in [settings.clone(), settings.crypto_provider(provider())] {
                    for visitor in Visitor::in_each_way(&chain, &own) {
                        let server = serve(setup, settings.clone().build().unwrap());
                        let before = [visitor.visit(&server).await, visitor.visit(&server).await];
                        visits.push((server, visitor, before));
                    }
                }
            }
            visits
        };
        for (case, (server, visitor, before)) in once_expired(prepare).await.iter().enumerate() {
            assert_eq!(*before, ["full", "resumed"], "{case}");
            assert_eq!(visitor.visit(server).await, EXPIRED, "{case}");
        }
    });
}

#[test]
fn the_client_does_not_resume_with_a_server_whose_chain_has_expired() {
    in_each_setup(async |setup| {
        let prepare = async |end| {
            let mut calls = Vec::new();
            for chain in Chain::each_until(end) {
                for (version, has_tickets) in [(&TLS13, true), (&TLS12, true), (&TLS12, false)] {
                    let config = ServerConfig::builder_with_provider(provider());
                    let config = config.with_protocol_versions(&[version]).unwrap();
                    let key = chain.key.serialize_der().try_into().unwrap();
                    let config = config.with_no_client_auth();
                    let mut config =
                        config.with_single_cert(certificates_in(&chain.pem), key).unwrap();
                    if has_tickets {
                        config.ticketer = Ticketer::new().unwrap();
                    }
                    let server = serve(setup, Tls::builder().config(config).build().unwrap());
                    let client = client_of(&server, &chain.root).build();
                    let before = [outcome(&client).await, outcome(&client).await];
                    calls.push((server, client, before));
                }
            }
            calls
        };
        for (case, (_, client, before)) in once_expired(prepare).await.iter().enumerate() {
            assert_eq!(*before, ["full", "resumed"], "{case}");
            let after = outcome(client).await;
            assert!(after.contains("certificate expired"), "{case}: {after}");
        }
    });
}

//! The platform's root certificates, which are read once for the process.

use std::fs::{self, File};
use std::path::Path;

use zerohttp::client::ClientBuilder;
use zerohttp::server::Tls;
use zerohttp::testing::TestCertificate;
use zerohttp::{Client, RequestCtx, Server};

use crate::child::*;
use crate::support::*;

/// Runs `test` in a process whose roots are those in an empty directory, `SSL_CERT_DIR`, and in a
/// missing file there, `SSL_CERT_FILE`. It gets the directory, and a server with its certificate.
fn with_no_roots_yet(test: impl AsyncFnOnce(&Path, &TestCertificate, &dyn Fn() -> ClientBuilder)) {
    if !is_child() {
        let directory = tempfile::tempdir().unwrap();
        let mut child = this_test(r#"ulimit -n 64; exec "$@""#);
        child.env("SSL_CERT_DIR", directory.path());
        child.env("SSL_CERT_FILE", directory.path().join("bundle.pem"));
        return assert!(child.status().unwrap().success());
    }
    let own = certificate("localhost");
    let tls = Tls::from_pem(own.pem(), own.key_pem()).unwrap();
    let server = Server::new(async |_: &mut RequestCtx| {}).tls(tls);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        // In memory, so that a call takes no descriptor but for the roots.
        let server = Setup { driver: Driver::Task, is_http2: false }.serve(server);
        let directory = std::env::var_os("SSL_CERT_DIR").unwrap();
        test(directory.as_ref(), &own, &|| server.client()).await;
    });
}

async fn failure_of(client: &Client) -> String {
    client.get("https://localhost/").await.unwrap_err().to_string()
}

#[test]
fn a_shortage_of_descriptors_is_reported_and_not_remembered() {
    with_no_roots_yet(async |directory, own, client| {
        fs::write(directory.join("bundle.pem"), own.pem()).unwrap();
        let with_a_root = client().add_roots_pem(certificate("other").pem()).unwrap();
        let clients = [client().build(), with_a_root.build()];
        let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        for client in &clients {
            let error = failure_of(client).await;
            assert!(
                error.contains("root certificates") && error.contains("os error 24"),
                "{error}"
            );
        }
        drop(hoard);
        for client in &clients {
            client.get("https://localhost/").await.unwrap();
        }
    });
}

#[test]
fn missing_roots_are_looked_for_again_and_broken_files_are_skipped() {
    with_no_roots_yet(async |directory, own, client| {
        let with_its_root = client().add_roots_pem(own.pem()).unwrap().build();
        with_its_root.get("https://localhost/").await.unwrap();
        let client = client().build();
        assert!(failure_of(&client).await.contains("bundle.pem"));

        fs::write(directory.join("broken.pem"), &own.pem()[..100]).unwrap();
        fs::write(directory.join("good.pem"), own.pem()).unwrap();
        client.get("https://localhost/").await.unwrap();
    });
}

#[test]
fn a_bundle_that_lacks_a_line_break_is_read_whole() {
    with_no_roots_yet(async |directory, own, client| {
        let bundle = certificate("other").pem().trim_end().to_owned() + own.pem();
        fs::write(directory.join("bundle.pem"), bundle).unwrap();
        client().build().get("https://localhost/").await.unwrap();
    });
}

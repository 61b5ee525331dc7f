//! Every certificate in a PEM text is read, or the text is refused with the cause.

use zerohttp::server::Tls;
use zerohttp::testing::TestCertificate;
use zerohttp::{Client, Server};

use crate::support::*;

fn glued(first: &str, between: &str, second: &str) -> String {
    format!("{}{between}{second}", first.trim_end())
}

fn labelled(label: &str, certificate: &TestCertificate) -> String {
    certificate.pem().replace("CERTIFICATE", label)
}

#[test]
fn both_certificates_are_read_however_they_were_joined() {
    let [first, second] = ["localhost"; 2].map(certificate);
    let (one, two) = (first.pem(), second.pem());
    let commented: String = one.lines().map(|line| format!("# {line}\n")).collect();
    let texts = [
        glued(one, "", two),
        glued(one, " ", two),
        glued(one, "\u{feff}", two),
        glued(one, "# Issuer: caf\u{e9}\n", two),
        format!("{one}{}", labelled("TRUSTED CERTIFICATE", &second)),
        format!("{}{two}", labelled("X509 CERTIFICATE", &first)),
        format!("{one}{two}").replace('\n', " "),
        format!("{one}{two}").replace('\n', "\r"),
        format!("\u{feff}{one}\u{feff}{two}\0").replace('\n', "\r\n"),
        format!("{one}{two}").lines().map(|line| format!("    {line} \n")).collect(),
        format!("Bag Attributes\n    localKeyID: 01\n{one}---\n{commented}{two}"),
        glued(&glued(one, "", &pem_of("DH PARAMETERS", b"0")), "", two),
        format!("{one}{two}{}", pem_of("X9.42 DH PARAMETERS", b"0")),
    ];
    over_http1(async |setup| {
        let serve = |tls| setup.serve(Server::new(hello).tls(tls));
        let servers =
            [&first, &second].map(|it| serve(Tls::from_pem(it.pem(), it.key_pem()).unwrap()));
        for (case, pem) in texts.iter().enumerate() {
            let both = glued(pem.trim_end_matches('\0'), "", first.key_pem());
            let tls = Tls::builder().add_certificate_pem(&both, &both).add_client_roots_pem(pem);
            let server = serve(tls.build().unwrap_or_else(|error| panic!("{case}: {error}")));
            for own in [&first, &second] {
                let config = trusting_in(zerohttp::rustls::ALL_VERSIONS, &first);
                let config = config.with_client_auth_cert(vec![der(own)], key(own)).unwrap();
                let mut stream = secure(&config, server.dial()).await;
                let chain = stream.get_ref().1.peer_certificates().unwrap();
                assert!(chain == [der(&first), der(&second)], "{case}: {} read", chain.len());
                assert_eq!(status_of(&mut stream, GET).await, 200, "{case}");
            }
            for server in &servers {
                let page = client_of(server, pem).build().get("https://localhost/").await;
                assert_eq!(text(page), "hello", "{case}");
            }
        }
    });
}

#[test]
fn a_certificate_that_cannot_be_read_is_an_error_with_its_line() {
    let [first, second] = ["localhost"; 2].map(certificate);
    let two = second.pem();
    let followed_by = |rest: &[u8]| [&der(&second), rest].concat();
    // OpenSSL's way to say that an authority is not to be trusted for servers.
    let rejection = b"\x30\x0c\xa0\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01";
    let cases: [(Vec<u8>, _); 12] = [
        (pem_of("TRUSTED CERTIFICATE", &followed_by(rejection)).into(), "trust settings"),
        (pem_of("CERTIFICATE", &followed_by(&der(&first))).into(), "certificate is malformed"),
        (pem_of("CERTIFICATE", b"junk").into(), "certificate is malformed"),
        (labelled("PKCS7", &second).into(), "PKCS7"),
        (labelled("X509 CRL", &second).into(), "revocation list"),
        (format!("{}\n{two}", &two[..93]).into(), "no END"),
        (two[..93].into(), "no END"),
        (two[1..].into(), "damaged"),
        (two.replace("-----", "\u{2014}").into(), "damaged"),
        (format!("; {two}").into(), "before BEGIN"),
        (der(&second).to_vec(), "binary"),
        (two.encode_utf16().flat_map(u16::to_le_bytes).collect(), "binary"),
    ];
    let line = format!("line {}", first.pem().lines().count() + 1);
    for (rest, cause) in cases {
        let pem = [first.pem().as_bytes(), &rest].concat();
        let serving = Tls::builder().add_certificate_pem(first.pem(), first.key_pem());
        for error in [
            Tls::from_pem(&pem, first.key_pem()).err(),
            serving.add_client_roots_pem(&pem).build().err(),
            Client::builder().add_roots_pem(&pem).err(),
            Client::builder().identity_pem(&pem, first.key_pem()).err(),
        ] {
            let error = error.unwrap_or_else(|| panic!("{cause}: accepted")).to_string();
            assert!(error.contains(cause) && error.contains(&line), "{cause}: {error}");
        }
    }
}

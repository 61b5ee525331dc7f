//! The server's handshake, from the client's first bytes to a session.

use std::io;
use std::sync::Arc;

use super::names;
use super::resumption::Configs;
use crate::server::core::tls_info::TlsInfo;
use crate::transport::Stream;
use crate::transport::tls::x509::webpki_fault;
use crate::transport::tls::{Session, TlsStream, pem};

/// The most input that is kept to start over with. Two hellos with tickets take far less.
const MAX_KEPT: usize = 32 * 1024;

/// Shakes hands with a client that has sent `first_bytes` on `stream`.
pub(super) async fn accept(
    stream: Stream,
    first_bytes: Vec<u8>,
    configs: &Configs,
) -> io::Result<(Box<TlsStream<Stream>>, TlsInfo)> {
    let session = Session::server(Arc::clone(&configs.resuming), &first_bytes)?;
    let mut tls = TlsStream::new(stream, session);
    // A copy, since rustls consumes its input and changes it in place.
    let mut received = Some(first_bytes);
    let mut sent = 0;
    let mut server_name = None;
    // One step for each read and no more: rustls counts the early data that it skips in each step
    // against its limit.
    loop {
        names::noting(&mut server_name, || tls.step()).map_err(explain)?;
        // rustls shows whose session it resumes only once it has agreed to. But its answer has not left
        // yet, so the client can still get a full handshake in its place. That refuses it with the
        // proper alert, or admits its renewed certificate.
        if configs.is_stale(tls.info()) {
            let expired = || pem::invalid("the certificate of the client's session has expired");
            let received = received.take().ok_or_else(expired)?;
            let session = Session::server(Arc::clone(&configs.not_resuming), &received)?;
            names::noting(&mut server_name, || tls.start_over(session, sent))?;
        }
        sent += tls.send().await?;
        if !tls.info().is_handshaking() {
            let info = TlsInfo::of(tls.info(), server_name)?;
            return Ok((tls, info));
        }
        let bytes = tls.receive().await?;
        received.take_if(|received| received.len() + bytes.len() > MAX_KEPT);
        if let Some(received) = &mut received {
            received.extend_from_slice(bytes);
        }
    }
}

/// Puts into words the refusals of a client's certificate that rustls only has a code for.
fn explain(error: io::Error) -> io::Error {
    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref()) else { return error };
    let words = match webpki_fault(cause) {
        Some(webpki::Error::UnsupportedCertVersion) => {
            "the client's certificate is of version 1 or 2; reissue it with an extension"
        }
        Some(webpki::Error::CaUsedAsEndEntity) => {
            "the client's certificate is an authority's; reissue it with `CA:FALSE`"
        }
        _ => return error,
    };
    pem::invalid(words)
}

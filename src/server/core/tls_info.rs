//! [`TlsInfo`]: what a handshake settled.

use std::io;

use rustls::pki_types::CertificateDer;
use rustls::{CipherSuite, CommonState, HandshakeKind, ProtocolVersion};

/// The facts of a TLS session. See [`RequestCtx::tls`](crate::RequestCtx::tls).
#[derive(Clone, Debug)]
pub struct TlsInfo {
    version: ProtocolVersion,
    cipher_suite: CipherSuite,
    is_resumed: bool,
    server_name: Option<Box<str>>,
    alpn_protocol: Option<Box<[u8]>>,
    peer_certificates: Box<[CertificateDer<'static>]>,
}

impl TlsInfo {
    pub(crate) fn of(session: &CommonState, server_name: Option<Box<str>>) -> io::Result<Self> {
        let agreed = session.protocol_version().zip(session.negotiated_cipher_suite());
        let (version, suite) = agreed.ok_or(io::ErrorKind::NotConnected)?;
        Ok(Self {
            version,
            cipher_suite: suite.suite(),
            is_resumed: session.handshake_kind() == Some(HandshakeKind::Resumed),
            server_name,
            alpn_protocol: session.alpn_protocol().map(Box::from),
            peer_certificates: session.peer_certificates().unwrap_or_default().into(),
        })
    }

    /// The version of TLS.
    pub fn version(&self) -> ProtocolVersion {
        self.version
    }

    /// The cipher suite.
    pub fn cipher_suite(&self) -> CipherSuite {
        self.cipher_suite
    }

    /// Whether the client resumed an earlier session.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// The name that the client asked for (SNI), in lower case. Nothing makes it match `Host`.
    pub fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    /// The protocol that was agreed by ALPN, if the client offered any.
    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.alpn_protocol.as_deref()
    }

    /// The client's verified certificate chain, leaf first. Empty if it showed none.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        &self.peer_certificates
    }
}

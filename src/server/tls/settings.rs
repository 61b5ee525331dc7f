//! [`Tls`]: the settings in force, and the handshake under them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::{fmt, io};

use super::builder::{Loaded, TlsBuilder};
use super::hand_off::AlpnHandler;
use super::{dates, handshake};
use crate::server::core::tls_info::TlsInfo;
use crate::sync::lock;
use crate::transport::Stream;
use crate::transport::tls::read_first_bytes;

/// A server's certificates and TLS settings, which can be changed while it runs.
///
/// ```no_run
/// use zerohttp::{RequestCtx, Server, server::Tls};
///
/// let tls = Tls::from_pem_files("chain.pem", "key.pem")?;
/// let server = Server::new(async |_: &mut RequestCtx| {}).tls(tls.clone()).start("[::]:443")?;
///
/// // Later, when the files have been renewed:
/// if let Err(error) = tls.reload() {
///     eprintln!("keeping the old certificate: {error}");
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Clones share their settings. TLS 1.2 and 1.3 are offered, and sessions resume by tickets
/// for as long as the client's certificates, if it showed any, are valid.
#[derive(Clone)]
pub struct Tls {
    shared: Arc<Shared>,
}

struct Shared {
    /// Locked for the whole of a reload, so that two cannot finish out of order.
    builder: Mutex<TlsBuilder>,
    current: RwLock<Arc<Loaded>>,
}

pub(crate) enum TlsOutcome {
    /// With the function that takes the connection, if it is not for HTTP/1.
    Done(TlsInfo, Option<AlpnHandler>),
    /// The client has begun a request in the clear.
    PlainHttp,
}

impl Tls {
    /// One certificate chain, leaf first, and its key. See [`TlsBuilder::build`] for the errors.
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::builder().add_certificate_pem(chain, key).build()
    }

    /// Like [`from_pem`](Self::from_pem), from files that [`reload`](Self::reload) reads again.
    pub fn from_pem_files(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> io::Result<Self> {
        Self::builder().add_certificate_files(chain, key).build()
    }

    /// For several certificates, client certificates, other protocols or a rustls configuration.
    pub fn builder() -> TlsBuilder {
        TlsBuilder::default()
    }

    /// Reads the files again, which blocks. New connections get the result, and open ones carry
    /// on. Earlier sessions no longer resume, so a client that has lost its trust is shut out.
    ///
    /// # Errors
    ///
    /// Those of [`TlsBuilder::build`], and a certificate that has expired or is not valid yet, if a
    /// good one would go. Nothing has changed then.
    pub fn reload(&self) -> io::Result<()> {
        self.renew(None)
    }

    /// Like [`reload`](Self::reload), with `settings` in place of all the earlier ones.
    pub fn replace(&self, settings: TlsBuilder) -> io::Result<()> {
        self.renew(Some(settings))
    }

    fn new(builder: TlsBuilder) -> io::Result<Self> {
        let loaded = builder.load(0)?;
        dates::warn_if_out_of_date(&loaded.chains);
        let current = RwLock::new(Arc::new(loaded));
        Ok(Self { shared: Arc::new(Shared { builder: Mutex::new(builder), current }) })
    }

    fn renew(&self, replacement: Option<TlsBuilder>) -> io::Result<()> {
        let mut builder = lock(&self.shared.builder);
        let old = self.current();
        let new = replacement.as_ref().unwrap_or(&builder).load(old.generation + 1);
        let new = new
            .and_then(|new| dates::check_renewal(&old.chains, &new.chains).map(|()| new))
            .inspect_err(|error| tracing::warn!(%error, "TLS settings not renewed"))?;
        dates::warn_if_out_of_date(&new.chains);
        *self.shared.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(new);
        if let Some(replacement) = replacement {
            *builder = replacement;
        }
        tracing::info!("TLS settings renewed");
        Ok(())
    }

    fn current(&self) -> Arc<Loaded> {
        Arc::clone(&self.shared.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Does the handshake, and wraps `stream` in the session. The timeout is the caller's.
    pub(crate) async fn accept(
        &self,
        stream: &mut Stream,
        offers_http2: bool,
    ) -> io::Result<TlsOutcome> {
        let first_bytes = read_first_bytes(stream).await?;
        // A TLS record starts with a control byte, and a method with a capital.
        if first_bytes.first().is_some_and(u8::is_ascii_uppercase) {
            return Ok(TlsOutcome::PlainHttp);
        }
        let loaded = self.current();
        let configs = if offers_http2 { &loaded.http2_configs } else { &loaded.configs };
        let (secured, info) =
            handshake::accept(std::mem::take(stream), first_bytes, configs).await?;
        let handler =
            loaded.alpn_handlers.iter().find(|it| Some(it.protocol()) == info.alpn_protocol());
        *stream = Stream::Tls(secured);
        Ok(TlsOutcome::Done(info, handler.cloned()))
    }
}

impl TlsBuilder {
    /// Reads the files, which blocks, and checks the settings.
    ///
    /// # Errors
    ///
    /// If there is no certificate, a file cannot be read, PEM is malformed, a key is not its
    /// certificate's, or the settings contradict each other. A certificate that is out of date is
    /// served, with a warning in the log, so that it keeps no other name or listener from starting.
    pub fn build(self) -> io::Result<Tls> {
        Tls::new(self)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

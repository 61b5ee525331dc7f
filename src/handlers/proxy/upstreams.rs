//! Clients for upstreams that are named by a URL or an address.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use crate::client::{BalancedClient, ClientBuilder, Error, HostClient};
use crate::{Client, Uri};

pub(super) fn client() -> ClientBuilder {
    Client::builder().max_connections_per_origin(usize::MAX)
}

/// The client for the origin of `url`, and its path.
pub(super) fn from_url(url: &str) -> Result<(HostClient, String), Error> {
    let url = parse(url)?;
    let path = String::from_utf8_lossy(url.raw_path()).into_owned();
    Ok((builder_for(&url)?.build_host(&address_of(&url))?, path))
}

/// A set with an upstream for each of `addresses`.
pub(super) fn from_addresses(
    addresses: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<BalancedClient, Error> {
    let mut upstreams: Vec<(Uri, HostClient)> = Vec::new();
    for address in addresses {
        let address = address.as_ref().trim();
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = parse(&format!("{scheme}{address}"))?;
        if url.raw_path() != b"/" {
            return Err(Error::invalid_url("an upstream in a set has no path; use `add_prefix`"));
        }
        // Those that need the same settings share them, and so one DNS cache and TLS configuration.
        let alike = upstreams.iter().find(|(other, _)| {
            other.scheme() == url.scheme() && other.credentials() == url.credentials()
        });
        let client = match alike {
            Some((_, client)) => client.with_addresses(&address_of(&url))?,
            None => builder_for(&url)?.build_host(&address_of(&url))?,
        };
        upstreams.push((url, client));
    }
    Ok(BalancedClient::new(upstreams.into_iter().map(|(_, client)| client)))
}

fn parse(url: &str) -> Result<Uri, Error> {
    let url =
        Uri::parse_lenient(url).map_err(|cause| Error::unparsed_url(url.as_bytes(), cause))?;
    if url.authority().is_none() || url.raw_query().is_some() {
        return Err(Error::invalid_url("an upstream's URL has a host, and no query"));
    }
    Ok(url)
}

/// The settings that the scheme and the user of `url` call for.
fn builder_for(url: &Uri) -> Result<ClientBuilder, Error> {
    let builder = match url.scheme() {
        #[cfg(feature = "http2")]
        "h2" => client().http2(crate::Http2Settings::new()),
        #[cfg(feature = "http2")]
        "h2c" => client().http2_prior_knowledge(crate::Http2Settings::new()),
        #[cfg(not(feature = "http2"))]
        "h2" | "h2c" => return Err(Error::invalid_url("this scheme needs the feature `http2`")),
        _ => client(),
    };
    let Some((user, password)) = url.credentials() else { return Ok(builder) };
    let credentials = BASE64_STANDARD.encode([user, b":", password].concat());
    Ok(builder.default_header("Authorization", format!("Basic {credentials}")))
}

/// The origin of `url`, as a client takes it.
fn address_of(url: &Uri) -> String {
    let scheme = match url.scheme() {
        "h2" => "https",
        "h2c" => "http",
        scheme => scheme,
    };
    format!("{scheme}://{}", url.authority().unwrap_or_default())
}

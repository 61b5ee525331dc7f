//! Clients for upstreams that are named by a URL or an address.

use crate::client::{ClientBuilder, Error, HostClient, address_to_url, write_basic_value};
use crate::{Client, Uri};

pub(super) fn client() -> ClientBuilder {
    Client::builder().max_connections_per_origin(usize::MAX)
}

/// The client for the origin of `url`, and its path.
pub(super) fn from_url(url: &str) -> Result<(HostClient, String), Error> {
    let url = Uri::parse_lenient(url).map_err(|cause| Error::unparsed(url.as_bytes(), cause))?;
    let Some(authority) = url.authority().filter(|_| url.raw_query().is_none()) else {
        return Err(Error::invalid_url("an upstream's URL has a host, and no query"));
    };
    let (mut client, scheme) = match url.scheme() {
        #[cfg(feature = "http2")]
        "h2" => (client().http2(crate::Http2Settings::new()), "https"),
        #[cfg(feature = "http2")]
        "h2c" => (client().http2_prior_knowledge(crate::Http2Settings::new()), "http"),
        #[cfg(not(feature = "http2"))]
        "h2" | "h2c" => return Err(Error::invalid_url("this scheme needs the feature `http2`")),
        scheme => (client(), scheme),
    };
    if let Some((user, password)) = url.credentials() {
        let mut value = Vec::new();
        write_basic_value(&mut value, user, password);
        client = client.default_header("Authorization", value);
    }
    let path = String::from_utf8_lossy(url.raw_path()).into_owned();
    Ok((client.build_host(&format!("{scheme}://{authority}"))?, path))
}

pub(super) fn from_address(address: &str) -> Result<HostClient, Error> {
    match from_url(&address_to_url(address))? {
        (client, path) if path == "/" => Ok(client),
        _ => Err(Error::invalid_url("an upstream in a set has no path; use `add_prefix`")),
    }
}

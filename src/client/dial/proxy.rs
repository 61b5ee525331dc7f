//! Which proxy, if any, a destination is reached through.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::tunnel::Credentials;
use crate::client::auth::write_basic_field;
use crate::client::destination::{Key, is_within, parse_address};
use crate::client::{Destination, Error};
use crate::transport::Network;

/// The proxies of a client, and the hosts that are reached without one.
///
/// ```
/// use zerohttp::client::{Client, Proxy};
///
/// let proxy = Proxy::all("http://me:secret@proxy.example:3128")?.bypass("localhost, 10.0.0.0/8");
/// let client = Client::builder().proxy(proxy).build();
/// # Ok::<(), zerohttp::client::Error>(())
/// ```
///
/// | Scheme | Default port | How it is used |
/// |---|---|---|
/// | `http`, or none | 80 | It is sent `http` requests as they are, and `CONNECT` for `https`. |
/// | `https` | 443 | The same, over TLS. |
/// | `socks5` | 1080 | Names are resolved here. |
/// | `socks5h` | 1080 | Names are resolved by the proxy. |
///
/// A user name and password in the URL are sent to the proxy alone. Only a `%` in them has to be
/// escaped, so a Windows login can be written `ACME\pat`.
#[derive(Clone, Debug, Default)]
pub struct Proxy {
    /// A variable that is not usable fails only the calls that need it.
    http: Option<Result<Arc<Hop>, Error>>,
    https: Option<Result<Arc<Hop>, Error>>,
    bypass: Vec<Rule>,
}

impl Proxy {
    /// Sends everything through the proxy at `url`.
    pub fn all(url: &str) -> Result<Self, Error> {
        Self::by_scheme(Some(url), Some(url))
    }

    /// Chooses by the scheme of the request's URL. `None` connects directly.
    pub fn by_scheme(http: Option<&str>, https: Option<&str>) -> Result<Self, Error> {
        let hop =
            |url: Option<&str>| url.map(|url| Hop::parse(url.as_bytes()).map(Arc::new)).transpose();
        Ok(Self { http: hop(http)?.map(Ok), https: hop(https)?.map(Ok), bypass: Vec::new() })
    }

    /// Reads `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`, or else the same in capitals.
    ///
    /// Under CGI `HTTP_PROXY` is ignored, because there a visitor can set it. A variable that is
    /// malformed fails the calls that would use it, with its name.
    pub fn from_env() -> Self {
        Self::from_variables(|name| Some(std::env::var_os(name)?.into_encoded_bytes()))
    }

    fn from_variables(read: impl Fn(&str) -> Option<Vec<u8>>) -> Self {
        let read = |name: &str| {
            Some((name.to_owned(), read(name).filter(|it| !it.trim_ascii().is_empty())?))
        };
        let either = |name: &str| read(name).or_else(|| read(&name.to_ascii_uppercase()));
        let http = match read("REQUEST_METHOD") {
            // Windows does not tell the two spellings apart.
            Some(_) => read("http_proxy").filter(|_| !cfg!(windows)),
            None => either("http_proxy"),
        };
        let [http, https] = [http, either("https_proxy")].map(|variable| {
            let (name, url) = variable.or(either("all_proxy"))?;
            Some(Hop::parse(&url).map(Arc::new).map_err(|error| error.in_variable(&name)))
        });
        let (_, direct) = either("no_proxy").unwrap_or_default();
        Self { http, https, bypass: Vec::new() }.bypass(&String::from_utf8_lossy(&direct))
    }

    /// Connects directly to the hosts in `list`, which is written as `no_proxy` is.
    ///
    /// Entries are separated by commas or spaces. Each is `*`, a domain (which covers its
    /// subdomains), an address or a block such as `10.0.0.0/8`. A domain or an address may have a
    /// `:port`.
    #[must_use]
    pub fn bypass(mut self, list: &str) -> Self {
        let entries = list
            .split(|it: char| it == ',' || it.is_whitespace())
            .filter(|entry| !entry.is_empty());
        self.bypass.extend(entries.map(Rule::parse));
        self
    }

    pub(in crate::client) fn choose(
        &self,
        destination: &Destination,
    ) -> Result<Option<Arc<Hop>>, Error> {
        let hop = if destination.is_tls() { &self.https } else { &self.http };
        hop.clone().filter(|_| !self.bypass.iter().any(|rule| rule.covers(destination))).transpose()
    }
}

/// One proxy.
pub(in crate::client) struct Hop {
    pub(super) address: Destination,
    pub(super) protocol: Protocol,
}

pub(super) enum Protocol {
    /// `lines` are the field lines that every request to it carries.
    Http {
        lines: Vec<u8>,
    },
    Socks {
        resolves: bool,
        credentials: Option<Credentials>,
    },
}

impl Hop {
    fn parse(url: &[u8]) -> Result<Self, Error> {
        let uri = parse_address(&escape_credentials(url.trim_ascii()))?;
        let (protocol, default_port) = match uri.scheme() {
            "http" | "https" => {
                let mut lines = Vec::new();
                if let Some((user, password)) = uri.credentials() {
                    write_basic_field(&mut lines, "Proxy-Authorization", user, password);
                }
                (Protocol::Http { lines }, uri.port_or_default())
            }
            scheme @ ("socks5" | "socks5h") => {
                let credentials = uri.credentials().map(|(user, word)| (user.into(), word.into()));
                (Protocol::Socks { resolves: scheme == "socks5h", credentials }, 1080)
            }
            _ => {
                let cause = "a proxy's scheme must be `http`, `https`, `socks5` or `socks5h`";
                return Err(Error::invalid_url(cause).named(uri.host()));
            }
        };
        let tls = uri.scheme() == "https";
        let port = uri.port().unwrap_or(default_port);
        let address = Key { tls, port, host: uri.host().unwrap_or_default() }.to_destination();
        Ok(Self { address, protocol })
    }

    /// Whether it is given addresses, and never a name.
    pub(super) fn needs_address(&self) -> bool {
        matches!(self.protocol, Protocol::Socks { resolves: false, .. })
    }

    /// The field lines to add, if this proxy takes requests for `destination` rather than
    /// opening a tunnel to it.
    #[inline]
    pub(in crate::client) fn forwards(&self, destination: &Destination) -> Option<&[u8]> {
        match &self.protocol {
            Protocol::Http { lines } if !destination.is_tls() => Some(lines),
            _ => None,
        }
    }
}

/// Escapes what stands between the scheme and the last `@`. A proxy's URL has no path, so all of that is
/// the user and the password, whether it holds the `\` of a Windows domain or any other delimiter.
fn escape_credentials(url: &[u8]) -> String {
    let scheme_len = url.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let start = if url[scheme_len..].starts_with(b"://") { scheme_len + 3 } else { 0 };
    let end = memchr::memrchr(b'@', url).unwrap_or(start);
    let mut escaped = String::from_utf8_lossy(&url[..start]).into_owned();
    for &byte in &url[start..end] {
        if byte.is_ascii_alphanumeric() || b":%".contains(&byte) {
            escaped.push(byte.into())
        } else {
            escaped += &format!("%{byte:02X}")
        }
    }
    escaped + &String::from_utf8_lossy(&url[end..])
}

/// Leaves out the credentials.
impl fmt::Debug for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.address, f)
    }
}

#[derive(Clone, Debug)]
struct Rule {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    All,
    Domain(String),
    Block(Network),
}

impl Rule {
    fn parse(entry: &str) -> Self {
        let split = entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err());
        let split = split.and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        let (host, port) = split.unwrap_or((entry, None));
        let hosts = match Network::parse(host) {
            Some(network) => Hosts::Block(network),
            _ if host == "*" => Hosts::All,
            _ => Hosts::Domain(host.trim_matches(['*', '.']).to_ascii_lowercase()),
        };
        Self { hosts, port }
    }

    fn covers(&self, destination: &Destination) -> bool {
        let is_named = match (&self.hosts, destination.ip()) {
            (Hosts::All, _) => true,
            (Hosts::Domain(domain), None) => {
                is_within(destination.host().trim_end_matches('.'), domain)
            }
            (Hosts::Block(network), Some(ip)) => network.contains(ip),
            _ => false,
        };
        is_named && self.port.is_none_or(|port| port == destination.port())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(proxy: &Proxy, url: &str) -> Option<String> {
        let destination = Key::of(&url.parse().unwrap()).unwrap().to_destination();
        proxy.choose(&destination).unwrap().map(|hop| hop.address.to_string())
    }

    fn from(variables: &[(&str, &str)]) -> Proxy {
        let read = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        Proxy::from_variables(read)
    }

    #[test]
    fn the_scheme_chooses_and_not_the_port() {
        let proxy = from(&[("HTTP_PROXY", "plain:1"), ("https_proxy", "socks5h://secure")]);
        assert_eq!(chosen(&proxy, "http://a:443/").as_deref(), Some("plain:1"));
        assert_eq!(chosen(&proxy, "https://a:80/").as_deref(), Some("secure:1080"));
        let proxy = from(&[("ALL_PROXY", "any:2"), ("http_proxy", ""), ("NO_PROXY", "b")]);
        assert_eq!(chosen(&proxy, "http://a/").as_deref(), Some("any:2"));
        assert_eq!(chosen(&proxy, "http://b/"), None);
    }

    #[test]
    fn a_bad_variable_is_named_when_it_is_used() {
        for bad in ["socks://me:secret@127.0.0.1:1080/", "http://:3128", "http://p:port"] {
            let proxy = from(&[("ALL_PROXY", bad), ("http_proxy", "p:1"), ("no_proxy", "a,\nb\n")]);
            assert_eq!(chosen(&proxy, "http://c/").as_deref(), Some("p:1"));
            assert_eq!(chosen(&proxy, "https://b/"), None);
            let used = proxy.choose(&Key { tls: true, port: 443, host: "c" }.to_destination());
            let shown = used.unwrap_err().to_string();
            assert!(shown.contains("`ALL_PROXY`") && !shown.contains("secret"), "{shown}");
        }
    }

    #[test]
    fn a_password_in_a_variable_is_sent_in_its_own_bytes() {
        let url = b"http://ACME\\pat:caf\xe9@proxy";
        let proxy = Proxy::from_variables(|name| (name == "http_proxy").then(|| url.into()));
        let destination = Key { tls: false, port: 80, host: "a" }.to_destination();
        let hop = proxy.choose(&destination).unwrap().unwrap();
        let line = b"Proxy-Authorization: Basic QUNNRVxwYXQ6Y2Fm6Q==\r\n";
        assert_eq!(hop.forwards(&destination).unwrap(), line);
    }

    #[test]
    fn a_visitor_cannot_choose_the_proxy_of_a_cgi_program() {
        let proxy = from(&[("HTTP_PROXY", "theirs:1"), ("REQUEST_METHOD", "GET")]);
        assert_eq!(chosen(&proxy, "http://a/"), None);
    }

    #[test]
    fn bypass_rules() {
        let cases = [
            ("*", "http://a/", true),
            ("example.com", "http://example.com/", true),
            ("example.com", "http://www.example.com./", true),
            ("example.com", "http://badexample.com/", false),
            ("x, .Example.com", "http://a.example.com/", true),
            ("*.example.com", "http://a.example.com/", true),
            ("example.com:8080", "http://example.com/", false),
            ("example.com:8080", "http://example.com:8080/", true),
            ("10.0.0.0/8", "http://10.9.8.7/", true),
            ("10.0.0.0/8", "http://11.0.0.1/", false),
            ("0.0.1", "http://10.0.0.1/", false),
            ("127.0.0.1", "http://127.0.0.2/", false),
            ("::1", "http://[::1]:81/", true),
            ("[::1]:80", "http://[::1]:81/", false),
            ("fd00::/8", "http://[fd12::1]/", true),
        ];
        for (list, url, is_direct) in cases {
            let proxy = Proxy::all("proxy").unwrap().bypass(list);
            assert_eq!(chosen(&proxy, url).is_none(), is_direct, "{list} for {url}");
        }
    }

    #[test]
    fn no_output_shows_the_password() {
        let shown = format!("{:?}", Proxy::all("http://me:s3cr@t@proxy:1").unwrap());
        assert!(shown.contains("proxy:1") && !shown.contains("s3cr"), "{shown}");
        let shown = Proxy::all("http://me:s3/cr@proxy:port").unwrap_err().to_string();
        assert!(shown.starts_with("proxy: ") && !shown.contains("s3"), "{shown}");
    }
}

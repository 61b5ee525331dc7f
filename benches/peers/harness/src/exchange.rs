//! The requests that the load sends, and what must come back.

/// The 16 fields that Chrome sends when a signed-in visitor follows a link.
const BROWSER_FIELDS: &str = "\
Host: www.example.com\r\n\
Connection: keep-alive\r\n\
sec-ch-ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\", \"Google Chrome\";v=\"140\"\r\n\
sec-ch-ua-mobile: ?0\r\n\
sec-ch-ua-platform: \"Linux\"\r\n\
Upgrade-Insecure-Requests: 1\r\n\
User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
Chrome/140.0.0.0 Safari/537.36\r\n\
Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,\
*/*;q=0.8,application/signed-exchange;v=b3;q=0.7\r\n\
Sec-Fetch-Site: same-origin\r\n\
Sec-Fetch-Mode: navigate\r\n\
Sec-Fetch-User: ?1\r\n\
Sec-Fetch-Dest: document\r\n\
Referer: https://www.example.com/catalog/shoes?page=2\r\n\
Accept-Encoding: gzip, deflate, br, zstd\r\n\
Accept-Language: en-US,en;q=0.9\r\n\
Cookie: session=7f3a9c1e5b8d4f20a6c3e9b17d54f802; theme=dark; _ga=GA1.2.1846203957.1757000000\r\n";

/// The example of RFC 6455 §1.3.
const WEBSOCKET_KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
const HOST: &str = "Host: localhost\r\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Exchange {
    /// `GET /plaintext` with three fields.
    Plaintext,
    /// The same with a browser's fields.
    Browser,
    /// `Plaintext` over TLS.
    Tls,
    /// `Plaintext` over HTTP/2, by prior knowledge.
    Http2,
    /// `Plaintext` over HTTP/2 and TLS.
    Http2Tls,
    /// A POST of so many bytes, which come back.
    Echo(usize),
    /// A static file of so many bytes.
    File(usize),
    /// A route with two parameters, which come back as JSON.
    Routed,
    /// A JSON document, which comes back compressed.
    Gzip,
    /// A text on a WebSocket, which comes back.
    WebSocket,
    /// The same from one connection, and it comes to all.
    Chat,
}

impl Exchange {
    pub fn is_tls(self) -> bool {
        matches!(self, Self::Tls | Self::Http2Tls)
    }

    pub fn is_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Http2Tls)
    }

    pub fn is_websocket(self) -> bool {
        matches!(self, Self::WebSocket | Self::Chat)
    }

    /// The request as HTTP/1.1 writes it.
    pub fn request(self) -> Vec<u8> {
        let get = |target: &str, fields: &str| format!("GET {target} HTTP/1.1\r\n{fields}\r\n");
        let usual = format!("{HOST}User-Agent: race\r\nAccept: */*\r\n");
        match self {
            Self::Plaintext | Self::Tls | Self::Http2 | Self::Http2Tls => get("/plaintext", &usual),
            Self::Browser => get("/plaintext", BROWSER_FIELDS),
            Self::Echo(len) => {
                format!("POST /echo HTTP/1.1\r\n{usual}Content-Length: {len}\r\n\r\n{}", text(len))
            }
            Self::File(_) => get(&format!("/{}", self.file_name()), &usual),
            Self::Routed => get("/api/orders/1042/comments/7", &usual),
            Self::WebSocket | Self::Chat => get(
                "/chat",
                &format!(
                    "{HOST}Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                     Sec-WebSocket-Key: {WEBSOCKET_KEY}\r\n"
                ),
            ),
            Self::Gzip => get("/document", &format!("{usual}Accept-Encoding: gzip\r\n")),
        }
        .into_bytes()
    }

    /// The body of the response, before any compression.
    pub fn body(self) -> Vec<u8> {
        match self {
            Self::Plaintext | Self::Browser | Self::Tls | Self::Http2 | Self::Http2Tls => {
                "Hello, World!".to_owned()
            }
            Self::Echo(len) | Self::File(len) => text(len),
            Self::Routed => r#"{"resource":"orders","id":1042,"comment":7}"#.to_owned(),
            Self::WebSocket | Self::Chat => text(64),
            Self::Gzip => document(16 * 1024),
        }
        .into_bytes()
    }

    /// How the response's `Content-Type` starts, if it must have one.
    pub fn content_type(self) -> Option<&'static str> {
        match self {
            Self::Routed | Self::Gzip => Some("application/json"),
            Self::Echo(_) => None,
            _ => Some("text/plain"),
        }
    }

    /// What the body is called on disk, for the contenders that read it from there.
    pub fn file_name(self) -> &'static str {
        if self == Self::Gzip { "document.json" } else { "page.txt" }
    }

    /// A whole response with the fields that zerohttp sends, for the floor.
    pub fn canned_reply(self) -> Vec<u8> {
        let body = self.body();
        let head = format!(
            "HTTP/1.1 200 OK\r\ndate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
             content-type: {}\r\ncontent-length: {}\r\n\r\n",
            self.content_type().unwrap_or("text/plain; charset=utf-8"),
            body.len(),
        );
        [head.into_bytes(), body].concat()
    }
}

/// Numbered lines, so that bytes which are lost, repeated or moved cannot pass the check.
fn text(len: usize) -> String {
    let mut text: String = (0..len.div_ceil(8)).map(|line| format!("{line:07}\n")).collect();
    text.truncate(len);
    text
}

/// An array of records as an API sends them, padded with spaces to `len`.
fn document(len: usize) -> String {
    const CITIES: [&str; 5] = ["Lisbon", "Osaka", "Nairobi", "Quito", "Tallinn"];
    let mut json = String::from("[");
    for id in 1u64.. {
        let noise = id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
        let (city, total, paid) = (CITIES[noise as usize % 5], noise % 100_000, noise % 3 > 0);
        let record = format!(
            r#"{{"id":{id},"token":"{noise:012x}","city":"{city}","total":{total},"paid":{paid}}},"#
        );
        if json.len() + record.len() > len {
            break;
        }
        json += &record;
    }
    json.pop();
    format!("{json:width$}]", width = len - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exchanges_have_their_stated_sizes() {
        assert_eq!(BROWSER_FIELDS.lines().count(), 16);
        assert!((810..850).contains(&Exchange::Browser.request().len()));
        assert_eq!(Exchange::Gzip.body().len(), 16 * 1024);
    }
}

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

/// What curl sends, and with another name most libraries.
const LIBRARY_FIELDS: &str = "Host: localhost\r\nUser-Agent: curl/8.14.1\r\nAccept: */*\r\n";

/// With the key of RFC 6455 §1.3.
const WEBSOCKET_FIELDS: &str = "\
Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

/// The site that the production stack lets in. The contenders have their own copy.
const ORIGIN: &str = "https://shop.example.com";

const BOUNDARY: &str = "----WebKitFormBoundaryq7ZkT2mXw9LpB4cV";
const FORM_FIELDS: [(&str, &str); 3] = [("title", "March"), ("album", "17"), ("public", "on")];

/// The length of a line of [`text`].
const LINE: usize = 8;

/// What carries an exchange.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    Http1Tls,
    /// By prior knowledge.
    Http2,
    Http2Tls,
}

impl Protocol {
    pub fn is_tls(self) -> bool {
        matches!(self, Self::Http1Tls | Self::Http2Tls)
    }

    pub fn is_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Http2Tls)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exchange {
    /// `GET /plaintext` with a library's three fields.
    Plaintext,
    /// The same with a browser's fields.
    Browser,
    /// The greeting, with so many more fields in the response.
    Fields(usize),
    /// A POST of so many bytes, which come back.
    Echo(usize),
    /// A POST of so many bytes, whose count comes back.
    Upload(usize),
    /// A browser's form with a file of so many bytes. The length of all its values comes back.
    Form(usize),
    /// A static file of so many bytes.
    File(usize),
    /// So many static files of so many bytes each, one after the other.
    Files(usize, usize),
    /// A static file that is not there, under another name each time.
    Missing,
    /// A route with two parameters, which come back as JSON.
    Routed,
    /// The same from a browser on another site, through the production stack.
    CrossOrigin,
    /// A query of six typed values, which come back as JSON.
    Query,
    /// A JSON document of 16 KiB, which comes back in gzip.
    Gzip,
    /// The same to a browser, in whichever of its codings the server likes.
    Negotiated,
    /// A JSON document of 100 KiB, which is made in pieces and comes back in brotli.
    BrotliStream,
    /// So many bytes of ASCII on a WebSocket, which come back.
    WebSocket(usize),
    /// The same with characters of every length.
    Multilingual(usize),
    /// A short text from one WebSocket, which comes to all.
    Chat,
}

impl Exchange {
    pub fn is_websocket(self) -> bool {
        matches!(self, Self::WebSocket(_) | Self::Multilingual(_) | Self::Chat)
    }

    /// Whether a request's target depends on its number.
    pub fn varies(self) -> bool {
        matches!(self, Self::Files(..) | Self::Missing)
    }

    /// The request with this number, as HTTP/1.1 writes it.
    pub fn request(self, number: usize) -> Vec<u8> {
        (self.head(number) + &self.upload()).into_bytes()
    }

    pub fn head(self, number: usize) -> String {
        let library = |more: &str| format!("{LIBRARY_FIELDS}{more}");
        let browser = |more: &str| format!("{BROWSER_FIELDS}{more}");
        let (target, fields): (&str, _) = match self {
            Self::Plaintext => ("plaintext", library("")),
            Self::Browser => ("plaintext", browser("")),
            Self::Fields(count) => (&format!("fields/{count}"), browser("")),
            Self::Echo(_) => ("echo", library("")),
            Self::Upload(_) => ("upload", library("Content-Type: application/octet-stream\r\n")),
            Self::Form(_) => {
                let content_type = format!("multipart/form-data; boundary={BOUNDARY}");
                ("form", browser(&format!("Content-Type: {content_type}\r\n")))
            }
            Self::File(_) | Self::Files(..) => (&self.file_name(number), library("")),
            Self::Missing => (&format!("missing-{}.txt", number % 1000), library("")),
            Self::Routed => ("api/orders/1042/comments/7", library("")),
            Self::CrossOrigin => {
                ("api/orders/1042/comments/7", browser(&format!("Origin: {ORIGIN}\r\n")))
            }
            Self::Query => (
                "search?text=trail+shoes%2C+wide&brand=any&size=43&below=12000&stocked=true&page=2",
                library(""),
            ),
            Self::Gzip => ("document", library("Accept-Encoding: gzip\r\n")),
            Self::Negotiated => ("document", browser("")),
            Self::BrotliStream => ("pieces", library("Accept-Encoding: br\r\n")),
            Self::WebSocket(_) | Self::Multilingual(_) | Self::Chat => {
                ("chat", library(WEBSOCKET_FIELDS))
            }
        };
        match self.upload().len() {
            0 => format!("GET /{target} HTTP/1.1\r\n{fields}\r\n"),
            len => format!("POST /{target} HTTP/1.1\r\n{fields}Content-Length: {len}\r\n\r\n"),
        }
    }

    /// The body of the request.
    pub fn upload(self) -> String {
        let part = |name: &str, more: &str, value: &str| {
            let disposition = format!("Content-Disposition: form-data; name=\"{name}\"");
            format!("--{BOUNDARY}\r\n{disposition}{more}\r\n\r\n{value}\r\n")
        };
        match self {
            Self::Echo(len) | Self::Upload(len) => text(len),
            Self::Form(len) => {
                let fields = FORM_FIELDS.map(|(name, value)| part(name, "", value)).concat();
                let more = "; filename=\"notes.txt\"\r\nContent-Type: text/plain";
                format!("{fields}{}--{BOUNDARY}--\r\n", part("notes", more, &text(len)))
            }
            _ => String::new(),
        }
    }

    /// The body of the response, before any compression. For `Files`, the text that all are cut from.
    pub fn body(self) -> Vec<u8> {
        match self {
            Self::Plaintext | Self::Browser | Self::Fields(_) => "Hello, World!".to_owned(),
            Self::Echo(len) | Self::File(len) | Self::WebSocket(len) => text(len),
            Self::Upload(len) => len.to_string(),
            Self::Form(len) => {
                FORM_FIELDS.iter().fold(len, |sum, (_, value)| sum + value.len()).to_string()
            }
            Self::Files(count, len) => text(count * LINE + len),
            Self::Missing => String::new(),
            Self::Routed | Self::CrossOrigin => {
                r#"{"resource":"orders","id":1042,"comment":7}"#.to_owned()
            }
            Self::Query => concat!(
                r#"{"text":"trail shoes, wide","brand":"any","#,
                r#""size":43,"below":12000,"stocked":true,"page":2}"#,
            )
            .to_owned(),
            Self::Gzip | Self::Negotiated => document(16 * 1024),
            Self::BrotliStream => document(100 * 1024),
            Self::Multilingual(len) => multilingual(len),
            Self::Chat => text(64),
        }
        .into_bytes()
    }

    /// The part of `body` that answers the request with this number. Each of many files starts a
    /// line further on, so that none can pass for another.
    pub fn part(self, body: &[u8], number: usize) -> &[u8] {
        if let Self::Files(count, len) = self {
            &body[number % count * LINE..][..len]
        } else {
            body
        }
    }

    pub fn status(self) -> &'static str {
        if self == Self::Missing { "404" } else { "200" }
    }

    /// How the response's `Content-Type` starts, if it must have one.
    pub fn content_type(self) -> Option<&'static str> {
        match self {
            Self::Routed | Self::CrossOrigin | Self::Query => Some("application/json"),
            Self::Gzip | Self::Negotiated | Self::BrotliStream => Some("application/json"),
            Self::Echo(_) | Self::Missing => None,
            _ => Some("text/plain"),
        }
    }

    /// What the response's `Content-Encoding` may be, where empty is none.
    pub fn codings(self) -> &'static [&'static str] {
        match self {
            Self::Gzip => &["gzip"],
            Self::Negotiated => &["gzip", "br", "zstd"],
            Self::BrotliStream => &["br"],
            _ => &[""],
        }
    }

    /// The other fields that the response must have, and how their values start.
    pub fn fields(self) -> Vec<(String, &'static str)> {
        match self {
            Self::Fields(count) => {
                (0..count).map(|n| (format!("x-detail-{n}"), "max-age=600; scope=site")).collect()
            }
            Self::CrossOrigin => {
                vec![("access-control-allow-origin".into(), ORIGIN), ("x-request-id".into(), "")]
            }
            _ => Vec::new(),
        }
    }

    /// What a body is called on disk, for the contenders that read it from there.
    pub fn file_name(self, number: usize) -> String {
        match self {
            Self::Files(count, _) => {
                format!("shelf-{}/{}.txt", number % count % 64, number % count)
            }
            _ => "page.txt".to_owned(),
        }
    }

    /// How many files hold its bodies.
    pub fn file_count(self) -> usize {
        if let Self::Files(count, _) = self { count } else { 1 }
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
    let mut text: String = (0..len.div_ceil(LINE)).map(|line| format!("{line:07}\n")).collect();
    text.truncate(len);
    text
}

/// Numbered lines with characters of one to four bytes, padded with spaces to `len`.
fn multilingual(len: usize) -> String {
    let line = |number: usize| format!("{number:07} Grüße, καλημέρα, добрый день, 你好世界 🙂\n");
    let lines: String = (0..len / line(0).len()).map(line).collect();
    let padding = " ".repeat(len - lines.len());
    lines + &padding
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
    let padding = " ".repeat(len - 1 - json.len());
    json + &padding + "]"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exchanges_have_their_stated_sizes() {
        assert_eq!(BROWSER_FIELDS.lines().count(), 16);
        assert!((810..850).contains(&Exchange::Browser.request(0).len()));
        assert_eq!(Exchange::Gzip.body().len(), 16 * 1024);
        assert_eq!(Exchange::Multilingual(1000).body().len(), 1000);
    }
}

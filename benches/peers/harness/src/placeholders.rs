//! The values of the words in braces that [`crate::contenders`] lists.

use std::fs;
use std::net::SocketAddr;

use crate::Result;
use crate::exchange::Protocol;
use crate::testbed::Testbed;
use crate::workloads::Workload;

pub struct Placeholders(Vec<(&'static str, String)>);

impl Placeholders {
    /// Also writes the files that the values name.
    pub fn prepare(workload: &Workload, testbed: &Testbed) -> Result<Self> {
        let Workload { protocol, exchange, mode, .. } = *workload;
        let body = exchange.body();
        let file = |number| testbed.path("root").join(exchange.file_name(number));
        for number in 0..exchange.file_count() {
            let path = file(number);
            fs::create_dir_all(path.parent().ok_or("a file has no directory")?)?;
            fs::write(path, exchange.part(&body, number))?;
        }
        fs::write(testbed.path("reply"), exchange.canned_reply())?;
        fs::write(testbed.path("upload"), exchange.upload())?;
        let path = |name| testbed.path(name).display().to_string();
        Ok(Self(vec![
            ("{depth}", mode.depth().to_string()),
            ("{request-len}", exchange.request(0).len().to_string()),
            ("{reply}", path("reply")),
            ("{root}", path("root")),
            ("{document}", file(0).display().to_string()),
            ("{upload}", path("upload")),
            ("{scheme}", if protocol.is_tls() { "https" } else { "http" }.to_owned()),
            (
                "{nginx-protocol}",
                match protocol {
                    Protocol::Http1 => "",
                    Protocol::Http1Tls => "ssl",
                    Protocol::Http2 => "http2",
                    Protocol::Http2Tls => "ssl http2",
                }
                .to_owned(),
            ),
            ("{cert}", path("cert.pem")),
            ("{key}", path("cert.pem.key")),
        ]))
    }

    pub fn set_upstream(&mut self, addr: SocketAddr) {
        self.0.push(("{upstream}", addr.to_string()));
    }

    pub fn fill(&self, template: &str) -> String {
        self.0.iter().fold(template.to_owned(), |text, (word, value)| text.replace(word, value))
    }

    /// Splits `template` at its spaces first, so that a value with a space stays one argument.
    pub fn args(&self, template: &str) -> impl Iterator<Item = String> {
        template.split_whitespace().map(|arg| self.fill(arg))
    }
}

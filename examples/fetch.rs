//! Fetches URLs in order with one client, and streams their bodies to standard output:
//! `fetch [FLAGS] URL...`. The flags are some of curl's.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use zerohttp::client::{ClientBuilder, Proxy};
use zerohttp::{Client, Method, Request, Response, Uri};

const USAGE: &str = "usage: fetch [FLAGS] URL...

  -X, --request METHOD     the method
  -H, --header 'NAME: V'   a header field; may be repeated
      --data-binary DATA   a body to POST: text, @FILE, or @- for standard input
  -i, --include            print the response's head before its body
  -I, --head               ask for the head alone
  -L, --location           follow redirects
  -m, --max-time SECONDS   the time for each URL, body included
  -x, --proxy URL          an HTTP or SOCKS5 proxy, in place of those in the environment
      --compressed         ask for a compressed body, and decode it
      --cacert FILE        trust the certificates in this PEM file, and no others
      --http2              offer HTTP/2 to https URLs (with the feature `http2`)
      --http2-prior-knowledge  speak HTTP/2 to http URLs too";

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Default)]
struct Options {
    request: Request,
    method: Option<Method>,
    has_body: bool,
    shows_head: bool,
    max_time: Option<Duration>,
    proxy: Option<String>,
    urls: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // `eprintln!` would panic under `2>&1 | head`.
    let report = |failure: String| _ = writeln!(io::stderr(), "fetch: {failure}");
    let Ok(args) = std::env::args_os().skip(1).map(|arg| arg.into_string()).collect() else {
        report("an argument is not UTF-8; pass such data as @FILE".into());
        return 2.into();
    };
    run(args, &mut io::stdout(), report).await.into()
}

/// Returns the exit status: 1 if a URL failed, and 2 for a bad command line.
pub async fn run(args: Vec<String>, out: &mut impl Write, mut report: impl FnMut(String)) -> u8 {
    let (client, mut options) = match configure(args) {
        Ok(configured) => configured,
        Err(error) => {
            report(error.to_string());
            return 2;
        }
    };
    let mut status = 0;
    for url in std::mem::take(&mut options.urls) {
        let Err(error) = fetch(&client, &url, &mut options, out).await else { continue };
        report(format!("{}: {error}", without_password(&url)));
        status = 1;
        // The client has its own type of error, so this one is from the output.
        if error.is::<io::Error>() {
            break;
        }
    }
    status
}

async fn fetch(client: &Client, url: &str, options: &mut Options, out: &mut impl Write) -> Result {
    let (request, mut response) = (&mut options.request, Response::new());
    *request.uri_mut() = zerohttp::Uri::parse_lenient(url)?;
    let deadline = options.max_time.and_then(|time| Instant::now().checked_add(time));
    let client = deadline.map_or_else(|| client.clone(), |deadline| client.with_deadline(deadline));
    let mut download = client.send_streaming(request, &mut response).await?;

    if options.shows_head {
        print_head(&response, out)?;
    }
    let mut progress = Progress::new(download.remaining());
    while let Some(chunk) = download.chunk().await? {
        out.write_all(chunk)?;
        out.flush()?;
        progress.advance(chunk.len());
    }
    Ok(())
}

fn print_head(response: &Response, out: &mut impl Write) -> io::Result<()> {
    let (version, status) = (response.version(), response.status().as_u16());
    write!(out, "{version:?} {status} {}\r\n", response.reason())?;
    for (name, value) in response.headers().iter() {
        out.write_all(&[name.as_bytes(), b": ", value, b"\r\n"].concat())?;
    }
    out.write_all(b"\r\n")
}

/// Whatever stands before an `@` may be a password, unless a plain host ends before it.
fn without_password(url: &str) -> String {
    let origin = url.match_indices('/').nth(2).map_or(url, |(slash, _)| &url[..slash]);
    let shown = match url.parse::<Uri>() {
        Ok(uri) => uri.to_string(),
        Err(_) if origin.parse().is_ok_and(|it: Uri| it.username().is_none()) => url.to_owned(),
        Err(_) => url.rsplit('@').next().unwrap_or(url).to_owned(),
    };
    shown.escape_debug().to_string()
}

fn configure(mut args: Vec<String>) -> Result<(Client, Options)> {
    args.reverse();
    let (mut client, mut options) = (Client::builder().use_host_header(true), Options::default());
    while let Some(mut flag) = args.pop() {
        if !flag.starts_with('-') {
            let has_scheme = flag.split_once("://").is_some_and(|it| !it.0.contains(['/', '?']));
            options.urls.push(if has_scheme { flag } else { format!("http://{flag}") });
            continue;
        }
        // `-iL` is two flags, and `-XPUT` is a flag and its value.
        if let Some((short, rest)) = flag.split_at_checked(2).filter(|it| it.0 != "--") {
            match short {
                _ if rest.is_empty() => {}
                "-X" | "-H" | "-m" | "-x" => args.push(rest.to_owned()),
                _ => args.push(format!("-{rest}")),
            }
            flag.truncate(2);
        }
        let value = || args.pop().ok_or_else(|| "needs a value".into());
        client = apply(&flag, value, client, &mut options).map_err(|it| format!("{flag}: {it}"))?;
    }
    if options.urls.is_empty() {
        return Err(format!("no URL\n{USAGE}").into());
    }

    let usual = if options.has_body { Method::POST } else { Method::GET };
    let request = options.request.set_method(options.method.take().unwrap_or(usual));
    if options.has_body && request.content_type().is_none() {
        request.set_content_type("application/x-www-form-urlencoded");
    }
    let proxy = match options.proxy.as_deref() {
        None => Ok(Proxy::from_env()),
        Some("") => Ok(Proxy::default()),
        Some(url) => Proxy::all(url),
    };
    let proxy = proxy.map_err(|error| format!("bad proxy: {error}"))?;
    Ok((client.proxy(proxy).build(), options))
}

fn apply(
    flag: &str,
    value: impl FnOnce() -> Result<String>,
    mut client: ClientBuilder,
    options: &mut Options,
) -> Result<ClientBuilder> {
    match flag {
        "-X" | "--request" => options.method = Some(value()?.parse()?),
        "-H" | "--header" => {
            let field = value()?;
            let (name, value) = field.split_once(':').ok_or("expected `NAME: VALUE`")?;
            options.request.headers_mut().try_append(name, value.trim())?;
        }
        "--data-binary" if options.has_body => return Err("may be given only once".into()),
        "--data-binary" => {
            set_body(&mut options.request, &value()?)?;
            options.has_body = true;
        }
        "-i" | "--include" => options.shows_head = true,
        "-I" | "--head" => (options.method, options.shows_head) = (Some(Method::HEAD), true),
        "-L" | "--location" => client = client.max_redirects(16),
        "-m" | "--max-time" => {
            let time = Duration::try_from_secs_f64(value()?.parse()?)?;
            options.max_time = Some(time).filter(|time| !time.is_zero());
            // No pause in a body is too long before then.
            client = client.stall_timeout(options.max_time.unwrap_or(Duration::MAX));
        }
        "-x" | "--proxy" => options.proxy = Some(value()?),
        "--compressed" => client = client.decompress(true),
        #[cfg(feature = "http2")]
        "--http2" => client = client.http2(zerohttp::Http2Settings::new()),
        #[cfg(feature = "http2")]
        "--http2-prior-knowledge" => {
            client = client.http2_prior_knowledge(zerohttp::Http2Settings::new())
        }
        #[cfg(feature = "tls")]
        "--cacert" => {
            client = client.platform_roots(false).add_roots_pem(std::fs::read(value()?)?)?;
        }
        "-h" | "--help" => {
            _ = writeln!(io::stdout(), "{USAGE}");
            std::process::exit(0);
        }
        _ => return Err(format!("no such flag\n{USAGE}").into()),
    }
    Ok(client)
}

/// A file is sent from the disk. A pipe is read first, since every URL gets the same body.
fn set_body(request: &mut Request, data: &str) -> io::Result<()> {
    match data.strip_prefix('@') {
        None => _ = request.set_body(data),
        Some("-") => _ = io::stdin().read_to_end(request.body_mut())?,
        Some(path) => {
            let mut file = File::open(path)?;
            match file.metadata()? {
                // Files under /proc claim to be empty.
                it if it.is_file() && it.len() > 0 => _ = request.set_body_file(file, 0..it.len()),
                _ => _ = file.read_to_end(request.body_mut())?,
            }
        }
    }
    Ok(())
}

/// A line on the terminal for a download that takes a while and goes somewhere else.
struct Progress {
    total: Option<u64>,
    done: u64,
    start: Instant,
    /// When to draw next, if there is a terminal to draw on.
    due: Option<Instant>,
    is_drawn: bool,
}

impl Progress {
    fn new(total: Option<u64>) -> Self {
        let start = Instant::now();
        let is_wanted = io::stderr().is_terminal() && !io::stdout().is_terminal();
        let due = is_wanted.then(|| start + Duration::from_secs(1));
        Self { total, done: 0, start, due, is_drawn: false }
    }

    fn advance(&mut self, bytes: usize) {
        self.done += bytes as u64;
        let Some(due) = self.due.as_mut().filter(|due| **due <= Instant::now()) else { return };
        *due = Instant::now() + Duration::from_millis(200);
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let (done, total) = (mib(self.done), self.total.map(mib));
        let share = total.map(|total| format!(" of {total:.1} ({:.0}%)", 100.0 * done / total));
        let rate = done / self.start.elapsed().as_secs_f64();
        eprint!("\r{done:.1} MiB{} at {rate:.1} MiB/s\x1b[K", share.unwrap_or_default());
        self.is_drawn = true;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            eprint!("\r\x1b[K");
        }
    }
}

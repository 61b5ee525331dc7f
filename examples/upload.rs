//! Saves the files of a multipart form to a directory: `upload [--dir DIR] [ADDR]`. The default
//! is a new directory among the temporary files.
//!
//! Try it in a browser, or with `curl -F file=@photo.jpg http://127.0.0.1:8080/`. The default limit
//! of 4 MiB on a body applies; `Server::max_body_size` raises it, and memory use stays the same.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use tempfile::{Builder, TempPath};
use zerohttp::{Error, Method, RequestCtx, Result, Server, StatusCode, streaming};

const PAGE: &str = r#"<!doctype html>
<meta charset="utf-8">
<title>Upload</title>
<form method="post" enctype="multipart/form-data">
  <input type="file" name="file" multiple> <button>Upload</button>
</form>
"#;

/// File systems allow 255 bytes, and our prefix takes some.
const MAX_NAME: usize = 200;

async fn upload(ctx: &mut RequestCtx, directory: &Path) -> Result {
    if ctx.request.method() != Method::POST {
        ctx.response.set_content_type("text/html; charset=utf-8").set_body(PAGE);
        return Ok(());
    }
    // Nothing is kept unless the whole form is good: until then the files are temporary ones.
    let limits = zerohttp::multipart::Limits::new().max_parts(100).temp_dir(directory);
    let files = ctx.form_with(limits).await?.take_files();
    if files.iter().any(|file| file.file_name().unwrap_or("").len() > MAX_NAME) {
        return Err(Error::public(StatusCode::BAD_REQUEST, "a file name is too long"));
    }
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    for (index, file) in files.into_iter().enumerate() {
        let suffix = format!("-{index}-{}", file.file_name().unwrap_or(""));
        let path = reserve(directory.to_owned(), format!("{seconds}-"), suffix).await?;
        let len = file.len();
        file.save(&path).await?;
        let path = path.keep()?;
        let name = path.file_name().unwrap_or_default().display();
        writeln!(ctx.response, "saved {name} ({len} bytes)");
    }
    ctx.response.set_content_type("text/plain; charset=utf-8");
    Ok(())
}

/// Creates an empty file under an unused name, which no other upload can then get, even in another
/// process. It is removed again unless it is kept.
async fn reserve(directory: PathBuf, prefix: String, suffix: String) -> io::Result<TempPath> {
    let create = move || Builder::new().prefix(&prefix).suffix(&suffix).tempfile_in(directory);
    Ok(tokio::task::spawn_blocking(create).await??.into_temp_path())
}

fn run() -> io::Result<()> {
    let mut args = std::env::args_os().skip(1).peekable();
    let directory = args.next_if_eq("--dir").map(|_| args.next());
    let addr = args.next().unwrap_or_else(|| "127.0.0.1:8080".into());
    if directory == Some(None) || args.next().is_some() {
        eprintln!("usage: upload [--dir DIR] [ADDR]");
        std::process::exit(2);
    }
    let directory = match directory.flatten() {
        Some(directory) => PathBuf::from(directory),
        None => Builder::new().prefix("uploads-").tempdir()?.keep(),
    };
    std::fs::create_dir_all(&directory)
        .map_err(|error| io::Error::other(format!("{}: {error}", directory.display())))?;
    eprintln!("saving to {}", directory.display());

    let handler = streaming(async move |ctx: &mut RequestCtx| upload(ctx, &directory).await);
    let server = Server::new(handler).stop_on_signals().start(&*addr.to_string_lossy())?;
    println!("listening on http://{}", server.local_addr());
    server.wait()
}

fn main() {
    if let Err(error) = run() {
        eprintln!("upload: {error}");
        std::process::exit(1);
    }
}

//! Static files: [`Files`] and its settings. A request starts in [`serve`].

mod admission;
mod cache;
mod conditions;
mod content;
mod disk;
mod entry;
mod listing;
mod loader;
mod media;
pub(crate) mod path;
mod queue;
mod respond;
mod room;
mod serve;
mod site;
mod tree;
#[cfg_attr(not(all(target_os = "linux", not(miri))), path = "no_warm.rs")]
mod warm;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use bytes::Bytes;

use self::disk::Node;
use self::loader::Loader;
pub use self::serve::send_file;
use self::site::Site;
use self::tree::{Embedded, Tree};
use crate::coding::Level;
use crate::{Handler, Headers, Request, RequestCtx, Result};

/// A handler that serves the files under a directory, or files held in memory.
///
/// ```no_run
/// use zerohttp::{Server, coding::Level, handlers::Files};
///
/// let files = Files::new("public")?.precompressed(true).compress(Level::Default);
/// Server::new(files).serve("127.0.0.1:8080")?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// It answers GET and HEAD, with media types, `ETag`, `Last-Modified`, preconditions and ranges.
/// Any other method gets 405. Under a router it serves the part of the path after its
/// [mount](Request::mount_depth).
///
/// It never writes under the root and never serves what is outside it. Links that lead out,
/// dotfiles, pipes, devices, and names with a backslash or an encoded slash in them all count as
/// missing. A file that may not be read is 403.
///
/// Small files are kept in memory, and large ones are kept open and go by `sendfile`. A change on
/// disk shows within [a second](Self::max_staleness). A download whose file is written over is
/// aborted. Clones share one cache, until one of them is given another setting.
#[derive(Clone)]
#[must_use]
pub struct Files<N = NotFound> {
    loader: Arc<Loader>,
    not_found: N,
}

/// The handler that answers `404 Not Found`. See [`Files::not_found`].
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default)]
pub struct NotFound;

impl Handler for NotFound {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        ctx.response.not_found();
        Ok(())
    }
}

impl Files {
    /// Serves the directory `root`. If that is a link, pointing it elsewhere switches the site.
    ///
    /// # Errors
    ///
    /// If `root` is missing, is no directory or cannot be read. The message has its path.
    pub fn new(root: impl AsRef<Path>) -> io::Result<Self> {
        let root = root.as_ref();
        // The dot takes the right to search the directory, as the listing takes that to read it.
        let checked =
            std::path::absolute(root).and_then(|it| fs::read_dir(it.join(".")).map(|_| it));
        Ok(Self::of(Site::new(Tree::disk(checked.map_err(|error| error_with_path(root, &error))?))))
    }

    /// Serves the one file at `path`, whatever path the request has.
    ///
    /// ```no_run
    /// # use zerohttp::handlers::Files;
    /// let single_page_app = Files::new("dist")?.not_found(Files::single("dist/index.html")?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no regular file at `path`, or it cannot be read. The message has its path.
    pub fn single(path: impl AsRef<Path>) -> io::Result<Self> {
        let site = || {
            let path = std::path::absolute(&path)?;
            let (Node::File(_), Some(directory), Some(name)) =
                (disk::open_anywhere(&path)?, path.parent(), path.file_name())
            else {
                return Err(io::ErrorKind::IsADirectory.into());
            };
            let only_file = Some([b"/", name.as_encoded_bytes()].concat());
            Ok(Site { only_file, links_may_leave: true, ..Site::new(Tree::disk(directory.into())) })
        };
        site().map(Self::of).map_err(|error| error_with_path(path.as_ref(), &error))
    }

    /// Serves `files` from memory: each a path with `/` between its names, and its content. Static
    /// content is not copied. They have an `ETag` and no `Last-Modified`.
    ///
    /// ```
    /// let files = zerohttp::handlers::Files::embedded([
    ///     ("index.html", "<link rel=stylesheet href=css/site.css><h1>Hello</h1>"),
    ///     ("css/site.css", "h1 { color: teal }"), // or `include_str!`
    /// ]);
    /// ```
    pub fn embedded(files: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Bytes>)>) -> Self {
        let files = Embedded::from_iter(files.into_iter().map(|(path, content)| {
            let mut path = path.as_ref().trim_start_matches("./").as_bytes().to_vec();
            path::normalize_slashes(&mut path);
            (path, content.into())
        }));
        Self::of(Site { max_staleness: Duration::MAX, ..Site::new(Tree::Embedded(files.into())) })
    }

    fn of(site: Site) -> Self {
        Self { loader: Loader::new(site), not_found: NotFound }
    }
}

/// What is served.
impl<N> Files<N> {
    /// The files that stand for their directory, in the order they are tried. Default:
    /// `index.html`. A directory that has none of them counts as missing, unless it is
    /// [listed](Self::listings).
    pub fn index_files(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|site| site.index_files = names.into_iter().map(Into::into).collect())
    }

    /// Whether a directory with no index file gets a page that lists what can be served from it.
    /// Default: no.
    pub fn listings(self, list: bool) -> Self {
        self.with(|site| site.listings = list)
    }

    /// The most names in one listing. Default: 10,000. The page of a larger directory shows that
    /// many, and says that there are more.
    pub fn max_listing_entries(self, entries: usize) -> Self {
        self.with(|site| site.max_listing_entries = entries)
    }

    /// Whether names that start with a dot are served, and links that lead to them.
    /// Default: no, except for `.well-known`.
    pub fn dotfiles(self, serve: bool) -> Self {
        self.with(|site| site.mapping.dotfiles = serve)
    }

    /// Whether a symbolic link may lead out of the root. Default: no. Links that stay within it
    /// are followed, unless they lead to a [dotfile](Self::dotfiles).
    pub fn outside_links(self, follow: bool) -> Self {
        self.with(|site| site.links_may_leave = follow)
    }

    /// Lets `handler` answer when there is no file to serve. It gets the request as it came and
    /// the response untouched, so it sets the status itself. Default: a plain 404.
    pub fn not_found<H: Handler>(self, handler: H) -> Files<H> {
        Files { loader: self.loader, not_found: handler }
    }

    /// What has been cached under other settings does not hold under these.
    fn with(self, change: impl FnOnce(&mut Site)) -> Self {
        let mut site = self.loader.site.clone();
        change(&mut site);
        Self { loader: Loader::new(site), ..self }
    }
}

/// From the request's path to the file's. The steps come in this order.
impl<N> Files<N> {
    /// Leaves out the first `count` segments, after those of a router's mount. Default: 0. With 1,
    /// `/v42/app.js` is the file `app.js`.
    pub fn strip_segments(self, count: usize) -> Self {
        self.with(|site| site.mapping.strip_segments = count)
    }

    /// Whether each host has a directory of its own under the root, named in lower case and
    /// without the port. Default: no. A request whose host is missing, or is neither a name nor an
    /// IPv4 address, is served from `invalid-host`.
    pub fn virtual_hosts(self, by_host: bool) -> Self {
        self.with(|site| site.mapping.virtual_hosts = by_host)
    }

    /// Lets `rewrite` edit the decoded path, such as `/docs/intro`, before it is looked up. The
    /// result is confined like any other path, and a `.` or `..` segment in it is 400. A path that
    /// is not UTF-8 counts as missing.
    ///
    /// ```no_run
    /// # use zerohttp::handlers::Files;
    /// let pretty_urls = Files::new("public")?.rewrite(|_request, path| {
    ///     if !path.ends_with('/') && !path.contains('.') {
    ///         path.push_str(".html");
    ///     }
    /// });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn rewrite(self, rewrite: impl Fn(&Request, &mut String) + Send + Sync + 'static) -> Self {
        self.with(|site| site.mapping.rewrite = Some(Arc::new(rewrite)))
    }
}

/// The response's fields and coding.
impl<N> Files<N> {
    /// Gives files that end in `.extension` this `Content-Type`. An empty `extension` stands for
    /// names that have none. By default HTML and XML get no charset, and other text gets UTF-8.
    ///
    /// # Panics
    ///
    /// If `media_type` has a control character in it.
    #[track_caller]
    pub fn media_type(self, extension: &str, media_type: &str) -> Self {
        let extension = extension.trim_start_matches('.').to_ascii_lowercase();
        let media_type = field_value(media_type);
        self.with(|site| _ = site.media_types.insert(extension, media_type))
    }

    /// Sends this `Cache-Control` with every file and 304 that has none yet, and never with an
    /// error. Default: none, which lets a browser guess how long a file stays fresh.
    ///
    /// # Panics
    ///
    /// If `value` has a control character in it.
    #[track_caller]
    pub fn cache_control(self, value: &str) -> Self {
        let value = field_value(value);
        self.with(|site| site.cache_control = Some(value))
    }

    /// Whether `name.br`, `name.zst` or `name.gz` is sent for `name` to a client that accepts its
    /// coding. Default: no. One that is older than `name` is passed over. This needs none of the
    /// compression features.
    pub fn precompressed(self, serve: bool) -> Self {
        self.with(|site| site.precompressed = serve)
    }

    /// Compresses text and the like at `level`, once for each version and coding, and keeps the
    /// result in the cache. Default: off. A file that shrinks by less than a tenth is sent plain,
    /// and so is any range, and a file for which the [cache](Self::max_cache_size) has no room.
    /// Compressing takes twice the file's size and an encoder, so a file of over three eighths of the
    /// cache may never fit.
    ///
    /// Since the result is kept, [`Level::Default`] here means gzip's 6, brotli's 4 and zstd's 3.
    pub fn compress(self, level: Level) -> Self {
        self.with(|site| site.compress = Some(level))
    }

    /// The largest file to [compress](Self::compress), in bytes. Default: 8 MiB. A larger one is
    /// sent plain.
    pub fn max_compress_size(self, bytes: u64) -> Self {
        self.with(|site| site.max_compress_size = bytes)
    }
}

/// The cache.
impl<N> Files<N> {
    /// How long a file is served from the cache before it is looked up again. Default: 1 s. Until
    /// then a client may get the version before a change, whole. With zero, every request
    /// sees the disk as it is.
    pub fn max_staleness(self, duration: Duration) -> Self {
        self.with(|site| site.max_staleness = duration)
    }

    /// The most memory for cached files, their compressed copies and compressions under way, in
    /// bytes, for all workers together. Default: 64 MiB. Bytes count until the last response has
    /// sent them. At the limit, those that were used longest ago are dropped, or else the file is
    /// sent plain and from the disk. Zero turns the cache off, and [compression](Self::compress)
    /// with it.
    pub fn max_cache_size(self, bytes: usize) -> Self {
        self.with(|site| site.max_cache_size = bytes)
    }

    /// The largest file to serve from memory, in bytes. Default: 64 KiB. A larger one is sent from
    /// an open file.
    pub fn max_memory_file_size(self, bytes: u64) -> Self {
        self.with(|site| site.max_memory_file_size = bytes)
    }

    /// The most files that the cache keeps open. Default: 128. At the limit, those that were used
    /// longest ago are closed once their responses have been sent. Their compressed copies stay.
    pub fn max_open_files(self, files: usize) -> Self {
        self.with(|site| site.max_open_files = files)
    }

    /// The most lookups that one worker has waiting for a disk, each on a thread of its blocking pool.
    /// Default: 8, and at least 1. Further ones wait, so raise it for a disk across a network.
    pub fn max_lookups(self, lookups: usize) -> Self {
        self.with(|site| site.max_lookups = lookups)
    }
}

impl<N> fmt::Debug for Files<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut files = f.debug_struct("Files");
        match &self.loader.site.tree {
            Tree::Disk(root, _) => files.field("root", root),
            Tree::Embedded(embedded) => files.field("embedded", &embedded.len()),
        };
        files.finish_non_exhaustive()
    }
}

#[track_caller]
fn field_value(value: &str) -> String {
    let is_valid = Headers::new().try_set("Name", value).is_ok();
    assert!(is_valid, "{value:?} cannot be the value of a header field");
    value.into()
}

fn error_with_path(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot serve `{}`: {error}", path.display()))
}

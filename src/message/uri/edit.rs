//! Everything that changes a [`Uri`]. No way in lets a space or a control byte into the target.

use super::{
    Uri, UriError, lenient,
    origin::SetBy,
    path,
    syntax::{self, Authority, Reference},
};
use crate::message::{
    Args, args,
    percent::{PATH, RAW_PATH, RAW_TARGET, SafeBytes},
    text::split_at_first,
};

impl Uri {
    /// Goes back to the target `/`, and keeps the storage.
    #[inline]
    pub fn reset(&mut self) {
        self.target_mut().clear();
        self.is_path_received = false;
        self.origin.clear();
        self.fragment.clear();
    }

    /// Replaces everything with an absolute URL, a target that starts with `/`, or `*`.
    ///
    /// The path and query are kept as given, except that bytes beyond ASCII are percent-encoded.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, on a space, a control byte, or a bad scheme, host or port.
    pub fn set(&mut self, input: impl AsRef<[u8]>) -> Result<(), UriError> {
        let input = input.as_ref();
        syntax::forbid(input, |&byte| byte == b' ' || byte.is_ascii_control())?;
        self.set_checked(input)
    }

    /// Like [`Self::set`], but escapes spaces.
    pub(super) fn set_with_spaces(&mut self, input: &[u8]) -> Result<(), UriError> {
        syntax::forbid(input, u8::is_ascii_control)?;
        self.set_checked(input)
    }

    fn set_checked(&mut self, input: &[u8]) -> Result<(), UriError> {
        let parts = match input {
            [b'/', ..] | b"*" => Reference::of_target(input),
            _ => parse_absolute(input)?,
        };
        self.reset();
        self.take_origin(&parts, SetBy::Program);
        RAW_PATH.encode(&mut self.target, parts.path);
        self.take_query_and_fragment(&parts);
        Ok(())
    }

    /// Parses a URL, or a target that starts with `/`, as people paste it.
    ///
    /// Unlike [`set`](Self::set), it drops white space at the ends and any line breaks or tabs,
    /// escapes spaces and the `%` of an IPv6 zone, takes backslashes around the host for slashes, and
    /// leaves out a default port. With the feature `idna`, it turns an international name into Punycode.
    ///
    /// ```
    /// let uri = zerohttp::Uri::parse_lenient(" https://Example.com:443/my file.pdf\n")?;
    /// assert_eq!(uri.to_string(), "https://example.com/my%20file.pdf");
    /// # Ok::<(), zerohttp::UriError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails on any other control byte, or a bad scheme, host or port.
    pub fn parse_lenient(input: impl AsRef<[u8]>) -> Result<Self, UriError> {
        let mut uri = Self::new();
        let input = lenient::trim_pasted(input.as_ref());
        if uri.set(input).is_err() {
            let input = lenient::strip(input);
            let input =
                if input.starts_with(b"/") { input } else { lenient::tidy_authority(input)? };
            uri.set_with_spaces(&input)?;
        }
        uri.remove_default_port();
        Ok(uri)
    }

    /// `origin` as a browser writes it in the `Origin` field: in lower case, without a final slash or its
    /// scheme's own port (RFC 6454 §6.2). `None` if it is more or less than a scheme, a host and a port.
    ///
    /// ```
    /// # use zerohttp::Uri;
    /// assert_eq!(Uri::normalize_origin("HTTPS://Example.com:443/").unwrap(), "https://example.com");
    /// assert_eq!(Uri::normalize_origin("https://example.com/app"), None);
    /// ```
    pub fn normalize_origin(origin: &str) -> Option<String> {
        let uri: Self = origin.parse().ok()?;
        let is_bare = uri.target() == b"/" && uri.username().is_none() && uri.fragment().is_none();
        let host = match (uri.scheme(), uri.port()) {
            ("http", Some(80)) | ("https", Some(443)) => uri.host()?,
            _ => uri.authority()?,
        };
        let is_valid = is_bare && origin.contains("://") && !host.contains('*');
        is_valid.then(|| format!("{}://{host}", uri.scheme()))
    }

    pub(crate) fn remove_default_port(&mut self) {
        if let ("http" | "ws", Some(80)) | ("https" | "wss", Some(443)) =
            (self.scheme(), self.port())
        {
            self.origin.set_port(None);
        }
    }

    /// Replaces everything with the target of a request line (RFC 9112 §3.2), in which the parser
    /// has found no space or control byte.
    #[inline]
    pub(crate) fn set_received(&mut self, target: &[u8], connect: bool) -> Result<(), UriError> {
        self.reset();
        self.is_path_received = true;
        if connect || target.first() != Some(&b'/') {
            return self.set_received_rare(target, connect);
        }
        self.target.extend_from_slice(target);
        Ok(())
    }

    #[cold]
    fn set_received_rare(&mut self, mut target: &[u8], connect: bool) -> Result<(), UriError> {
        if connect {
            let authority = Authority::parse_without_userinfo(target)?;
            authority.port.ok_or(UriError::InvalidPort)?;
            self.origin.set_authority(&authority, SetBy::Peer);
        } else if target != b"*" {
            let parts = parse_absolute(target)?;
            // RFC 9110 §4.2.4: in a request it serves only to disguise the host.
            if parts.authority.as_ref().is_some_and(|authority| authority.userinfo.is_some()) {
                return Err(UriError::InvalidUserinfo);
            }
            self.take_origin(&parts, SetBy::Peer);
            let len = parts.path.len() + parts.query.map_or(0, |query| query.len() + 1);
            let (rest, _) = split_at_first(target, b'#');
            target = &rest[rest.len() - len..];
            if parts.path.is_empty() {
                self.target.push(b'/');
            }
        }
        self.target.extend_from_slice(target);
        Ok(())
    }

    /// Follows a link or a `Location` from this URI (RFC 3986 §5.2).
    ///
    /// The reference may be a whole URL, `//host/path`, `/path`, `../path`, `?query` or
    /// `#fragment`. White space, backslashes and international names are read as by
    /// [`parse_lenient`](Self::parse_lenient). One that names a host drops
    /// the old user name and password.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, on any other control byte, a bad host or port, or a scheme without a host.
    pub fn resolve(&mut self, reference: impl AsRef<[u8]>) -> Result<(), UriError> {
        let reference = &*lenient::tidy(reference.as_ref())?;
        syntax::forbid(reference, u8::is_ascii_control)?;
        let parts = Reference::parse(reference)?;
        self.take_origin(&parts, SetBy::Program);

        let base_len = self.path_len();
        let target = self.target_mut();
        if parts.authority.is_some() || !parts.path.is_empty() {
            let directory = match parts.path {
                [] | [b'/', ..] => 0,
                _ => memchr::memrchr(b'/', &target[..base_len]).map_or(0, |slash| slash + 1),
            };
            target.truncate(directory);
            RAW_PATH.encode(target, parts.path);
            path::resolve_dots(target);
        } else if parts.query.is_some() {
            target.truncate(base_len);
        }
        self.take_query_and_fragment(&parts);
        Ok(())
    }

    /// Takes the scheme, user, host and port of `other`, and keeps the path and query.
    ///
    /// This is how a gateway points a received request at its upstream. A received path loses its
    /// [dot segments](Self::remove_dot_segments), so that the upstream gets the one that guards have seen.
    pub fn set_origin(&mut self, other: &Self) {
        self.origin.copy_from(&other.origin);
        self.clean_received_path();
    }

    fn clean_received_path(&mut self) {
        if self.is_path_received {
            self.remove_dot_segments();
        }
    }

    /// Sets the scheme, such as `https`. A received request's URI usually needs a host first:
    ///
    /// ```
    /// use zerohttp::{RequestCtx, Result, StatusCode};
    ///
    /// async fn to_https(ctx: &mut RequestCtx) -> Result {
    ///     let mut url = ctx.request.uri().clone();
    ///     url.set_host("example.com")?;
    ///     url.set_scheme("https")?;
    ///     ctx.response.redirect(StatusCode::PERMANENT_REDIRECT, url.to_string());
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, if there is no host, or unless the scheme is a letter followed by
    /// letters, digits, `+`, `-` or `.`.
    pub fn set_scheme(&mut self, scheme: &str) -> Result<(), UriError> {
        let scheme = syntax::check_scheme(scheme.as_bytes())?;
        self.authority().ok_or(UriError::NoHostYet)?;
        self.origin.set_scheme(scheme, SetBy::Program);
        Ok(())
    }

    /// Sets the host and the port from `host` or `host:port`.
    ///
    /// The old port, user name and password go, and so do a scheme and dot segments that came in a request.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, on a bad host or port.
    pub fn set_host(&mut self, host: &str) -> Result<(), UriError> {
        let authority = Authority::parse_without_userinfo(host.as_bytes())?;
        self.origin.set_authority(&authority, SetBy::Program);
        if self.origin.scheme_set_by == SetBy::Peer {
            self.origin.scheme.clear();
        }
        self.clean_received_path();
        Ok(())
    }

    /// Sets or removes the port.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, if there is a port but no host.
    pub fn set_port(&mut self, port: Option<u16>) -> Result<(), UriError> {
        if port.is_some() && self.authority().is_none() {
            return Err(UriError::NoHostYet);
        }
        self.origin.set_port(port);
        Ok(())
    }

    /// Sets the user name and the password, both as plain text.
    pub fn set_userinfo(&mut self, username: &str, password: Option<&str>) {
        self.origin.username.set(Some(username.as_bytes()), Vec::extend_from_slice);
        self.origin.password.set(password.map(str::as_bytes), Vec::extend_from_slice);
    }

    /// Takes the user name and the password of `other`, byte for byte.
    pub(crate) fn copy_userinfo(&mut self, other: &Self) {
        self.origin.username.copy_from(&other.origin.username);
        self.origin.password.copy_from(&other.origin.password);
    }

    /// Removes the user name and the password.
    pub fn remove_userinfo(&mut self) {
        self.origin.username.clear();
        self.origin.password.clear();
    }

    /// Sets the path from plain text, and keeps the query: `/50% off?` is sent as
    /// `/50%25%20off%3F`. A missing first slash is added.
    pub fn set_path(&mut self, path: impl AsRef<[u8]>) {
        self.replace_path(path.as_ref(), &PATH);
    }

    /// Sets a path that is already percent-encoded, and keeps the query. Only what cannot be in a
    /// path at all is escaped: spaces, control bytes, `?`, `#` and bytes beyond ASCII.
    pub fn set_raw_path(&mut self, path: impl AsRef<[u8]>) {
        self.replace_path(path.as_ref(), &RAW_PATH);
    }

    /// Sets a query that is already percent-encoded, without its `?`; an empty one removes it.
    /// Only spaces, control bytes, `#` and bytes beyond ASCII are escaped.
    pub fn set_raw_query(&mut self, query: impl AsRef<[u8]>) {
        let path_len = self.path_len();
        self.target_mut().truncate(path_len);
        self.push_query(Some(query.as_ref()).filter(|query| !query.is_empty()));
    }

    /// Adds one argument to the query from plain text. The rest stays byte for byte.
    pub fn append_query(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let path_len = self.path_len();
        let target = self.target_mut();
        match target.len() - path_len {
            0 => target.push(b'?'),
            1 => {}
            _ => target.push(b'&'),
        }
        args::encode_pair(target, name.as_bytes(), Some(value.as_ref()));
    }

    /// Lets `edit` change the arguments, then writes the whole query anew from them.
    ///
    /// ```
    /// let mut uri: zerohttp::Uri = "/list?page=1&token=secret".parse()?;
    /// uri.edit_args(|args| args.set("page", "2").remove("token"));
    /// assert_eq!(uri.target(), b"/list?page=2");
    /// # Ok::<(), zerohttp::UriError>(())
    /// ```
    pub fn edit_args<T>(&mut self, edit: impl FnOnce(&mut Args) -> T) -> T {
        let path_len = self.path_len();
        let args = self.args.storage();
        args.parse(self.target.get(path_len + 1..).unwrap_or_default());
        let result = edit(args);
        self.target.truncate(path_len);
        if !args.is_empty() {
            self.target.push(b'?');
            args.encode_into(&mut self.target);
        }
        result
    }

    /// Sets or removes the fragment, which is already percent-encoded and has no `#`.
    pub fn set_fragment(&mut self, fragment: Option<&str>) {
        self.store_fragment(fragment.map(str::as_bytes));
    }

    /// The target, for a change that makes its decoded forms stale.
    #[inline]
    pub(super) fn target_mut(&mut self) -> &mut Vec<u8> {
        self.clean_path.reset();
        self.args.reset();
        &mut self.target
    }

    /// The length of the path, after turning a target that has none into `/`.
    fn path_len(&mut self) -> usize {
        if !self.target.starts_with(b"/") {
            b"/".as_slice().clone_into(self.target_mut());
        }
        self.raw_path().len()
    }

    fn replace_path(&mut self, path: &[u8], safe: &SafeBytes) {
        self.is_path_received = false;
        let old_len = self.path_len();
        let target = self.target_mut();
        target.drain(..old_len);
        path::prepend(target, path, safe);
    }

    fn take_origin(&mut self, parts: &Reference<'_>, set_by: SetBy) {
        if let Some(scheme) = parts.scheme {
            self.origin.set_scheme(scheme, set_by);
        }
        if let Some(authority) = &parts.authority {
            self.origin.set_authority(authority, set_by);
        }
    }

    fn take_query_and_fragment(&mut self, parts: &Reference<'_>) {
        self.push_query(parts.query);
        self.store_fragment(parts.fragment);
    }

    /// Appends `query` to a target that has none.
    fn push_query(&mut self, query: Option<&[u8]>) {
        if let Some(query) = query {
            self.target.extend_from_slice(if self.target.is_empty() { b"/?" } else { b"?" });
            RAW_TARGET.encode(&mut self.target, query);
        }
    }

    fn store_fragment(&mut self, fragment: Option<&[u8]>) {
        self.fragment.set(fragment, |out, fragment| RAW_TARGET.encode(out, fragment));
    }
}

fn parse_absolute(input: &[u8]) -> Result<Reference<'_>, UriError> {
    let parts = Reference::parse(input)?;
    if parts.scheme.is_some() { Ok(parts) } else { Err(UriError::MissingScheme) }
}

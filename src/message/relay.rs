//! Passing a head on, as a gateway does in both directions.

use super::{Request, Response, Source};

/// Relaying.
impl Request {
    /// Becomes the head that a gateway sends on for `received`: its method, its target
    /// [without dot segments](crate::Uri::remove_dot_segments), and its end-to-end fields.
    ///
    /// It has no origin and no `Host`, `Expect` or `HTTP2-Settings`, and no field whose name `is_withheld`. A client
    /// adds no `User-Agent` or `Content-Type` to it. Its body is [deferred](Self::defer_body), so set one.
    ///
    /// ```
    /// use zerohttp::Request;
    ///
    /// let mut received = Request::new();
    /// received.set_uri("/a/../b?c")?;
    /// received.headers_mut().extend([("Host", "a"), ("Keep-Alive", "5"), ("Cookie", "c"), ("Accept", "*/*")]);
    ///
    /// let mut upstream = Request::new();
    /// upstream.relay_from(&received, |name| name.eq_ignore_ascii_case(b"cookie")).set_body("");
    /// assert_eq!(upstream.target(), b"/b?c");
    /// assert!(upstream.headers().iter().eq([("Accept", &b"*/*"[..])]));
    /// # Ok::<(), zerohttp::UriError>(())
    /// ```
    pub fn relay_from(
        &mut self,
        received: &Self,
        is_withheld: impl Fn(&[u8]) -> bool,
    ) -> &mut Self {
        // `HTTP2-Settings` is the other half of `Upgrade: h2c`.
        const OWN: [&[u8]; 3] = [b"host", b"expect", b"http2-settings"];

        self.reset();
        self.set_method(received.method().clone());
        self.parts.is_relayed = true;
        self.parts.body.source = Source::Unread;
        self.uri_mut().copy_target(received.uri());
        self.uri_mut().remove_dot_segments();
        self.parts.headers.clone_from(received.headers());
        self.parts.headers.strip_hop_by_hop_and(|name| {
            OWN.iter().any(|own| own.eq_ignore_ascii_case(name)) || is_withheld(name)
        });
        self
    }
}

/// Relaying.
impl Response {
    /// Takes the status and the fields of `upstream`, and its body and trailers unless those are still on their
    /// way. Its own fields [that stay](crate::Headers::extend_relayed) follow. A server adds no `Content-Type` to it.
    ///
    /// [Strip the hop-by-hop fields](crate::Headers::strip_hop_by_hop) first. Buffers are swapped and not copied, so
    /// `upstream` is left fit only for reuse.
    ///
    /// ```
    /// use zerohttp::{Response, StatusCode};
    ///
    /// let mut upstream = Response::new();
    /// upstream.set_status(StatusCode::CREATED).set_header("Server", "theirs").set_body("made");
    ///
    /// let mut response = Response::new();
    /// response.set_header("Server", "ours").set_header("X-Request-Id", "7");
    /// response.relay_from(&mut upstream);
    /// assert_eq!((response.header("server"), response.header("x-request-id")), (Some("theirs"), Some("7")));
    /// assert_eq!((response.status(), response.body()), (StatusCode::CREATED, &b"made"[..]));
    /// ```
    pub fn relay_from(&mut self, upstream: &mut Self) -> &mut Self {
        self.set_status(upstream.status());
        std::mem::swap(&mut self.reason, &mut upstream.reason);
        self.parts.is_relayed = true;
        std::mem::swap(&mut self.parts.headers, &mut upstream.parts.headers);
        self.parts.headers.mark_as_peers();
        let earlier = &mut upstream.parts.headers;
        if !earlier.is_empty() {
            earlier.yield_to(&self.parts.headers);
            self.parts.headers.extend(earlier.iter());
        }
        if !matches!(upstream.parts.body.source, Source::Unread) {
            std::mem::swap(&mut self.parts.body, &mut upstream.parts.body);
            // A misreading of the old body still has to fail the request.
            self.parts.body.keep_misreading_of(&upstream.parts.body);
            self.parts.trailers.extend(upstream.trailers().iter());
        }
        self
    }
}

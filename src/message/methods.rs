//! The methods that requests and responses share.

/// Implements the shared methods for a type with a `parts` field, `parts_mut`, `buffer_mut` and `encode_head`.
macro_rules! message_methods {
    ($message:ty) => {
        impl $message {
            /// The protocol version: HTTP/1.1, or HTTP/1.0 or HTTP/2 if it came in that.
            pub fn version(&self) -> http::Version {
                self.parts.version
            }

            /// The header fields.
            pub fn headers(&self) -> &$crate::Headers {
                &self.parts.headers
            }

            /// The header fields, for editing.
            #[inline]
            pub fn headers_mut(&mut self) -> &mut $crate::Headers {
                &mut self.parts_mut().headers
            }

            /// The first value of the header field `name`.
            #[inline]
            pub fn header(&self, name: impl AsRef<[u8]>) -> Option<&str> {
                self.parts.headers.get(name)
            }

            /// Gives the header field `name` this one value. See
            /// [refused fields](crate::Headers#refused-fields).
            #[inline]
            pub fn set_header(
                &mut self,
                name: impl AsRef<[u8]>,
                value: impl AsRef<[u8]>,
            ) -> &mut Self {
                self.headers_mut().set(name, value);
                self
            }

            /// The `Content-Type` field.
            pub fn content_type(&self) -> Option<&str> {
                self.header("content-type")
            }

            /// Sets the `Content-Type` field.
            #[inline(always)]
            pub fn set_content_type(&mut self, media_type: impl AsRef<[u8]>) -> &mut Self {
                self.headers_mut().set_known("Content-Type", media_type.as_ref());
                self
            }

            /// The `Content-Type` field, split into its type and its parameters.
            pub fn media_type(&self) -> Option<$crate::text::MediaType<'_>> {
                self.parts.media_type()
            }

            /// Compresses the body and sets `Content-Encoding`. A body that has a coding already, or is
            /// not in memory, stays as it is.
            pub fn encode_body(
                &mut self,
                coding: $crate::coding::Coding,
                level: $crate::coding::Level,
            ) -> &mut Self {
                self.parts_mut().encode_body(coding, level);
                self
            }

            /// The length that the `Content-Length` field declares.
            pub fn content_length(&self) -> Option<u64> {
                self.parts.headers.declared_length().ok().flatten()
            }

            /// Declares the length of a body that will be streamed, or that a response to HEAD
            /// leaves out. A body whose length is known is always sent with that length.
            pub fn set_content_length(&mut self, len: u64) -> &mut Self {
                self.set_header("Content-Length", itoa::Buffer::new().format(len))
            }

            /// Whether the `Connection` field asks for a close after this message.
            pub fn connection_close(&self) -> bool {
                self.parts.headers.has_token("connection", "close")
            }

            /// Makes this the last exchange on its connection.
            pub fn set_connection_close(&mut self) -> &mut Self {
                self.headers_mut().set_known("Connection", b"close");
                self
            }

            /// The fields that followed a chunked body. Empty until the body has been read. Those
            /// that belong in a head, such as `Content-Type`, `Host` or `Vary`, are dropped.
            pub fn trailers(&self) -> &$crate::Headers {
                &self.parts.trailers
            }

            /// The fields to send after the body, which they make chunked. An HTTP/1.0 peer does
            /// not get them. `Content-Length` and `Transfer-Encoding` are
            /// [refused](crate::Headers#refused-fields). Others that belong in a head, such as
            /// `Content-Type`, `Host` or `Set-Cookie`, are left out.
            pub fn trailers_mut(&mut self) -> &mut $crate::Headers {
                &mut self.parts.trailers
            }

            /// The whole body.
            ///
            /// A plain handler's request has it in memory, and so has the response of a buffered call.
            /// Elsewhere it may be unread, a stream or a file: await
            /// [`read_body`](crate::RequestCtx::read_body) or
            /// [`read_response_body`](crate::RequestCtx::read_response_body) first, or use
            /// [`try_body`](Self::try_body).
            ///
            /// If it is not in memory, the slice is empty and an error with the caller's line is logged.
            /// So that nothing acts on that, the message then cannot be sent, and on a server its
            /// request goes no further and fails with 500.
            #[inline]
            #[track_caller]
            pub fn body(&self) -> &[u8] {
                self.parts.body.bytes_or_fail()
            }

            /// The whole body, if it is in memory.
            #[inline]
            pub fn try_body(&self) -> Option<&[u8]> {
                self.parts.body.bytes()
            }

            /// The length of the body that is set, unless it is a stream of unknown length or
            /// has not been read.
            pub fn body_len(&self) -> Option<u64> {
                self.parts.body.len()
            }

            /// The body's buffer, to append to or to swap with another.
            ///
            /// Shared bytes are copied into it first. A body that is not in memory fails the message, as
            /// for [`body`](Self::body).
            #[inline]
            #[track_caller]
            pub fn body_mut(&mut self) -> &mut Vec<u8> {
                self.buffer_mut()
            }

            /// Where appended bytes go.
            #[inline]
            #[track_caller]
            fn body_end(&mut self) -> &mut Vec<u8> {
                if self.parts.body.is_stream() {
                    &mut self.parts.body.tail
                } else {
                    self.buffer_mut()
                }
            }

            /// Replaces the body with a copy of `body`.
            #[inline]
            pub fn set_body(&mut self, body: impl AsRef<[u8]>) -> &mut Self {
                self.parts_mut().body.clear();
                $crate::large_buffers::append(&mut self.parts.body.buffer, body.as_ref());
                self
            }

            /// Appends a copy of `bytes` to the body, also behind a stream or a file.
            #[inline]
            #[track_caller]
            pub fn append_body(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
                $crate::large_buffers::append(self.body_end(), bytes.as_ref());
                self
            }

            /// Replaces the body with shared bytes. Large ones are sent without being copied.
            #[inline]
            pub fn set_body_shared(&mut self, body: impl Into<bytes::Bytes>) -> &mut Self {
                self.parts_mut().body.set_source($crate::message::Source::Shared(body.into()));
                self
            }

            /// Replaces the body with a stream, which is read while the message is sent and can
            /// be sent once. Allocates a box for it.
            ///
            /// With a `len` the message has a `Content-Length`; without, it is chunked. If the
            /// reader fails or does not match `len`, the connection is aborted, so that the peer
            /// does not take the part for the whole.
            pub fn set_body_reader(
                &mut self,
                reader: impl tokio::io::AsyncRead + Send + 'static,
                len: Option<u64>,
            ) -> &mut Self {
                self.parts_mut().body.set_reader(Box::pin(reader), len);
                self
            }

            /// Replaces the body with the bytes of `file` in `range`.
            ///
            /// Over 128 KiB go by `sendfile` where that is possible: over plain TCP on Linux, unless the
            /// program has put SIGPIPE back to its default. Elsewhere they are read in slices, on the blocking
            /// pool unless Linux has them in memory. The file's cursor is not relied on, so one handle can serve many
            /// messages. If the file turns out shorter, or is written to other than at its end while
            /// it is sent, the message is aborted.
            pub fn set_body_file(
                &mut self,
                file: impl Into<std::sync::Arc<std::fs::File>>,
                range: std::ops::Range<u64>,
            ) -> &mut Self {
                let source =
                    $crate::message::Source::File { file: file.into(), range, version: None };
                self.parts_mut().body.set_source(source);
                self
            }

            /// Like [`set_body_file`](Self::set_body_file), and the message is aborted unless the file is still
            /// that [`version`](crate::FileVersion).
            pub fn set_body_file_version(
                &mut self,
                file: std::sync::Arc<std::fs::File>,
                version: std::sync::Arc<$crate::FileVersion>,
                range: std::ops::Range<u64>,
            ) -> &mut Self {
                let source = $crate::message::Source::File { file, range, version: Some(version) };
                self.parts_mut().body.set_source(source);
                self
            }

            /// The whole body without a copy, if it is in memory. The message keeps it too, and gives up
            /// its buffer, so for a small body a copy is cheaper.
            pub fn share_body(&mut self) -> Option<bytes::Bytes> {
                self.parts.body.share()
            }

            /// Drops the body, and marks it as one that is still on its way. Until another is set, the message
            /// cannot be sent, and [`body`](Self::body) fails it.
            ///
            /// A gateway does this before it shows a head to a hook.
            pub fn defer_body(&mut self) -> &mut Self {
                self.parts_mut().body.defer();
                self
            }

            /// Whether the body is still on its way, and [no other has been set](Self::defer_body).
            ///
            /// # Errors
            ///
            /// If [`body`](Self::body) has taken it for an empty one meanwhile.
            pub fn is_body_deferred(&self) -> std::io::Result<bool> {
                self.parts.body.check_not_misread().map_err($crate::wire::misuse)?;
                Ok(self.parts.body.is_unread())
            }

            /// [Resets](Self::reset) the message, and frees the buffers of its fields, body and trailers that have
            /// grown past `max` bytes. Use it on one that is kept for reuse.
            pub fn reset_and_shrink(&mut self, max: usize) {
                self.reset();
                self.parts.release_over(max);
            }

            /// Appends formatted text to the body. This is what `write!` calls, and since it
            /// cannot fail there is no result to handle.
            ///
            /// # Panics
            ///
            /// If a `Display` implementation reports an error, as `format!` does.
            #[inline]
            #[track_caller]
            pub fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) {
                std::io::Write::write_fmt(self.body_end(), text)
                    .expect("a formatting trait reported an error");
            }
        }

        /// Serialising, for [`MessageReader`](crate::MessageReader) or any other parser. The only
        /// fields added are the one that frames the body, and a request's `Host` from its URL.
        /// Each fails on a [refused field](crate::Headers#refused-fields).
        impl $message {
            /// The head as it goes on the wire, with its empty line.
            pub fn head_to_bytes(&self) -> std::io::Result<Vec<u8>> {
                let mut head = Vec::new();
                self.encode_head(&mut head).map(|_| head)
            }

            /// The whole message as it goes on the wire. Fails unless the body is in memory.
            pub fn to_bytes(&self) -> std::io::Result<Vec<u8>> {
                let body = self
                    .try_body()
                    .ok_or_else(|| $crate::wire::misuse(self.parts.body.absence()))?;
                let mut out = Vec::new();
                let mut outgoing = self.encode_head(&mut out)?;
                outgoing.encode(&mut out, body)?;
                $crate::message::end_body(&mut out, outgoing, self.trailers()).map(|()| out)
            }

            /// Writes the whole message to `stream`, and flushes that. A body that is a reader is
            /// used up. After an error or a dropped future, part of it may have been written.
            pub async fn write_to(
                &mut self,
                stream: &mut (impl tokio::io::AsyncWrite + Unpin),
            ) -> std::io::Result<()> {
                self.parts.body.check().map_err($crate::wire::misuse)?;
                let mut out = Vec::new();
                let outgoing = self.encode_head(&mut out)?;
                $crate::message::send::write_message(stream, out, outgoing, &mut self.parts).await
            }
        }

        /// For the server and the client, which fill and send messages.
        #[allow(dead_code, reason = "each side needs some of these for only one kind of message")]
        impl $message {
            /// Where the body is: in memory, in a source, or still on the connection.
            pub(crate) fn body_state(&self) -> &$crate::message::Body {
                &self.parts.body
            }

            /// For moving the body, or its memory. What was parsed from its bytes stays as it is.
            pub(crate) fn body_state_mut(&mut self) -> &mut $crate::message::Body {
                &mut self.parts.body
            }

            /// Where the bytes of the body go as they arrive, and then its trailers.
            #[inline]
            pub(crate) fn content_mut(&mut self) -> (&mut Vec<u8>, &mut $crate::Headers) {
                let parts = self.parts_mut();
                (&mut parts.body.buffer, &mut parts.trailers)
            }

            /// Empties the body and the trailers.
            pub(crate) fn clear_content(&mut self) {
                self.parts_mut().clear_content();
            }

            /// Whether the fields and trailers may be sent.
            #[inline]
            pub(crate) fn check_fields(&self) -> Result<(), $crate::InvalidField> {
                self.parts.check()
            }
        }

        /// Appends to the body.
        impl std::io::Write for $message {
            #[inline]
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                self.append_body(bytes);
                Ok(bytes.len())
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    };
}

pub(super) use message_methods;

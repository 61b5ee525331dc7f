//! Reading a form from a request, whole or part by part.

use super::ctx::RequestCtx;
use super::reader::BodyReader;
use crate::coding::Coding;
use crate::multipart::{Form, FormError, Limits, Multipart, Parser};

/// Forms. These work whether or not the body has been read, and undo its `Content-Encoding`. In a
/// [`streaming`](crate::streaming) handler they take the body from the connection, and so can be
/// used once. `?` answers their errors with 400, 408, 413 or 415, and the cause. What they keep in
/// memory is drawn from the [budget](crate::Server::memory_budget), and 503 means that it had no room.
impl RequestCtx {
    /// Reads the whole form, multipart or urlencoded, under the default [`Limits`]. A request
    /// without a body has an empty one.
    ///
    /// ```
    /// use zerohttp::{RequestCtx, Result, Server, streaming};
    ///
    /// async fn summary(ctx: &mut RequestCtx) -> Result {
    ///     let form = ctx.form().await?;
    ///     let size: u64 = form.files().iter().map(|file| file.len()).sum();
    ///     write!(ctx.response, "{}: {size} bytes", form.field("title").unwrap_or("untitled"));
    ///     Ok(())
    /// }
    ///
    /// // Without `streaming`, the whole body would be in memory before `summary` is called.
    /// let server = Server::new(streaming(summary)).max_body_size(100 << 20);
    /// ```
    ///
    /// This allocates. [`Request::form`](crate::Request::form) gives the fields of a urlencoded
    /// form without doing so.
    pub async fn form(&mut self) -> Result<Form, FormError> {
        self.form_with(Limits::new()).await
    }

    /// Like [`form`](Self::form), under other limits.
    pub async fn form_with(&mut self, limits: Limits) -> Result<Form, FormError> {
        if self.request.lacks_form() {
            Ok(Form::default())
        } else if self.request.is_urlencoded() {
            let is_plain = self.request.content_coding()? == Coding::Identity;
            let left =
                self.state().borrow().exchange.body_left().filter(|_| self.has_unread_body());
            // One that is over the limit is refused at the first read, and waits for nothing.
            let len = left.filter(|&len| is_plain && len <= self.max_body_size());
            let account = self.account();
            Form::read_urlencoded(self.decode_on(account.clone())?, len, &limits, account).await
        } else {
            self.multipart_with(limits)?.into_form().await
        }
    }

    /// Starts to read a `multipart/form-data` body part by part, under the default [`Limits`].
    ///
    /// ```
    /// use tempfile::NamedTempFile;
    /// use tokio::task::spawn_blocking;
    /// use zerohttp::{RequestCtx, Result};
    ///
    /// async fn avatar(ctx: &mut RequestCtx) -> Result {
    ///     let mut form = ctx.multipart()?;
    ///     while let Some(mut part) = form.next_part().await? {
    ///         if part.name() == "avatar" {
    ///             // A new file holds the name, so that no other upload can get it.
    ///             let create = || NamedTempFile::with_prefix_in("avatar-", "avatars");
    ///             let path = spawn_blocking(create).await??.into_temp_path();
    ///             part.save(&path).await?;
    ///             writeln!(ctx.response, "{}", path.keep()?.file_name().unwrap().display());
    ///         }
    ///     }
    ///     Ok(())
    /// }
    ///
    /// let server = zerohttp::Server::new(zerohttp::streaming(avatar)).max_body_size(100 << 20);
    /// ```
    pub fn multipart(&mut self) -> Result<Multipart<BodyReader>, FormError> {
        self.multipart_with(Limits::new())
    }

    /// Like [`multipart`](Self::multipart), under other limits.
    pub fn multipart_with(&mut self, limits: Limits) -> Result<Multipart<BodyReader>, FormError> {
        let content_type = self.request.headers().get_bytes("content-type");
        let parser = Parser::new(content_type.unwrap_or_default(), limits)?;
        let account = self.account();
        Ok(Multipart::with_parser(self.decode_on(account.clone())?, parser, Some(account)))
    }
}

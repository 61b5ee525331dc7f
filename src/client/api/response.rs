//! What a caller usually does with a response.

use crate::client::Error;
use crate::message::Response;

/// For callers of a [`Client`](crate::Client).
impl Response {
    /// Turns a 4xx or 5xx into an error, which still [has the response](Error::response).
    ///
    /// ```no_run
    /// # async fn example(client: zerohttp::Client) -> Result<(), zerohttp::client::Error> {
    /// let page = client.get("https://example.com/").await?.error_for_status()?;
    /// # Ok(()) }
    /// ```
    pub fn error_for_status(self) -> Result<Self, Error> {
        match self.status().as_u16() {
            400..600 => Err(Error::for_status(self)),
            _ => Ok(self),
        }
    }

    /// The body as text, by its byte order mark, or else the `charset` of its `Content-Type`, or
    /// else as UTF-8. Bytes that are not valid in it become U+FFFD. Needs the feature `charset`.
    ///
    /// # Errors
    ///
    /// If the body is not in memory, or has a `Content-Encoding` that was not undone.
    #[cfg(feature = "charset")]
    pub fn text(&self) -> Result<String, Error> {
        use crate::client::{ErrorKind, Phase};

        let unreadable = |cause| Error::new(ErrorKind::Decode, Phase::Body, cause).sent(true);
        let body = self.try_body().ok_or_else(|| unreadable(self.parts.body.absence()))?;
        if !body.is_empty() && self.is_compressed() {
            return Err(unreadable("the body is still compressed; set `decompress`"));
        }
        let label = self.media_type().and_then(|media_type| media_type.param("charset"));
        let encoding =
            label.and_then(|it| encoding_rs::Encoding::for_label_no_replacement(&it.value_bytes()));
        Ok(encoding.unwrap_or(encoding_rs::UTF_8).decode(body).0.into_owned())
    }
}

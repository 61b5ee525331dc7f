//! The fields of a urlencoded form in a request's body.

use std::io;

use super::multipart::FormError;
use super::{Args, Request};
use crate::coding::Coding;

pub(crate) const URLENCODED: &str = "application/x-www-form-urlencoded";

/// Forms.
impl Request {
    /// The fields of an `application/x-www-form-urlencoded` body, parsed on first use. It allocates
    /// nothing once warm. A request without a body has no fields.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_form(&[("user", "Ann Lee")].into_iter().collect());
    /// assert_eq!(request.body(), b"user=Ann+Lee");
    /// assert_eq!(request.form()?.get("user"), Some("Ann Lee"));
    /// # Ok::<(), zerohttp::FormError>(())
    /// ```
    ///
    /// A plain handler is given the body read and decoded. Middleware first awaits
    /// [`read_decoded_body`](crate::RequestCtx::read_decoded_body).
    /// [`RequestCtx::form`](crate::RequestCtx::form) also reads multipart forms.
    ///
    /// # Errors
    ///
    /// Fails if the body is of another type, is not in memory, or is still encoded.
    pub fn form(&self) -> Result<&Args, FormError> {
        if self.lacks_form() {
            return Ok(self.form.get_or_fill(Args::clear));
        }
        if !self.media_type().is_some_and(|media_type| media_type.is(URLENCODED)) {
            return Err(FormError::NotUrlencoded);
        }
        let absent = || io::Error::new(io::ErrorKind::InvalidInput, self.parts.body.absence());
        let body = self.try_body().ok_or_else(|| FormError::Body(absent()))?;
        if self.content_coding()? != Coding::Identity {
            return Err(FormError::StillEncoded);
        }
        Ok(self.form.get_or_fill(|fields| fields.parse(body)))
    }

    /// Whether it has no body, so that no field is lost by giving none. A multipart form is never that
    /// short unless it was cut.
    pub(crate) fn lacks_form(&self) -> bool {
        self.body_len() == Some(0)
            && !self.media_type().is_some_and(|media_type| media_type.is("multipart/form-data"))
    }

    /// Replaces the body with `fields`, urlencoded, and sets `Content-Type`. The method stays as
    /// it is.
    pub fn set_form(&mut self, fields: &Args) -> &mut Self {
        fields.encode_into(self.parts_mut().replace_content(URLENCODED));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_content_type_decides_whether_there_is_a_form() {
        let mut request = Request::new();
        assert!(request.form().unwrap().is_empty());
        assert_eq!(request.set_body("a=1").form().unwrap_err().status(), 415);
        request.set_content_type("Application/X-WWW-Form-Urlencoded; charset=UTF-8");
        assert_eq!(request.form().unwrap().get("a"), Some("1"));
        request.set_header("Content-Encoding", "gzip");
        assert_eq!(request.form().unwrap_err().status(), 415);
    }
}

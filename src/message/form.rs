//! The text fields of a form in a request's body.

use super::multipart::{Event, FormError, Limits, Parser};
use super::text::MediaType;
use super::{Args, Request};
use crate::coding::Coding;

pub(crate) const URLENCODED: &str = "application/x-www-form-urlencoded";

/// Forms.
impl Request {
    /// The text fields of the form in the body, parsed on first use.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_form(&[("user", "Ann Lee")].into_iter().collect());
    /// assert_eq!(request.body(), b"user=Ann+Lee");
    /// assert_eq!(request.form().get("user"), Some("Ann Lee"));
    /// ```
    ///
    /// The body may be `application/x-www-form-urlencoded`, which allocates nothing once warm, or
    /// `multipart/form-data`. There are no fields if it is anything else, is malformed, is over the
    /// default [`Limits`] for multipart, or still needs [`decode_body`](Self::decode_body). To be
    /// told why, or to get the files, use [`RequestCtx::form`](crate::RequestCtx::form).
    ///
    /// # Panics
    ///
    /// If the body is a form but is not in memory, as [`body`](Self::body) does.
    #[track_caller]
    pub fn form(&self) -> &Args {
        let content_type = self.headers().get_bytes("content-type").unwrap_or_default();
        let is_urlencoded = MediaType::new(content_type).is(URLENCODED);
        let is_form = is_urlencoded || MediaType::new(content_type).is("multipart/form-data");
        let is_readable = is_form && self.content_coding() == Ok(Coding::Identity);
        let body = if is_readable { self.body() } else { &[] };
        self.form.get_or_fill(|fields| {
            if is_urlencoded {
                fields.parse(body);
            } else if parse_text_parts(content_type, body, fields).is_err() {
                fields.clear();
            }
        })
    }

    /// The first value of `name` that is not empty, in the query or else in the
    /// [`form`](Self::form).
    ///
    /// # Panics
    ///
    /// As `form` does.
    #[track_caller]
    pub fn form_value(&self, name: &str) -> Option<&str> {
        let sources = [self.uri().args(), self.form()];
        sources.into_iter().flat_map(|args| args.get_all(name)).find(|value| !value.is_empty())
    }

    /// Replaces the body with `fields`, urlencoded, and sets `Content-Type`. The method stays as
    /// it is.
    pub fn set_form(&mut self, fields: &Args) -> &mut Self {
        fields.encode_into(self.parts_mut().replace_content(URLENCODED));
        self
    }
}

fn parse_text_parts(
    content_type: &[u8],
    mut body: &[u8],
    fields: &mut Args,
) -> Result<(), FormError> {
    fields.clear();
    let mut parser = Parser::new(content_type, Limits::new())?;
    let (mut name, mut value) = (None, Vec::new());
    while let Some(event) = parser.next_event(&mut body)? {
        match (event, &name) {
            (Event::Head(head), _) => {
                name = head.file_name().is_none().then(|| head.name().to_owned());
                value.clear();
            }
            (Event::Data(bytes), Some(_)) => value.extend_from_slice(bytes),
            (Event::PartEnd, Some(name)) => _ = fields.append(name, &value),
            (_, None) => {}
        }
    }
    parser.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::multipart::Writer;

    #[test]
    fn the_content_type_decides_whether_there_is_a_form() {
        let mut request = Request::new();
        request.set_body("a=1");
        assert!(request.form().is_empty());
        request.set_content_type("Application/X-WWW-Form-Urlencoded; charset=UTF-8");
        assert_eq!(request.form().get("a"), Some("1"));
        request.set_header("Content-Encoding", "gzip");
        assert!(request.form().is_empty());
    }

    #[test]
    fn a_value_comes_from_the_query_and_then_the_body() {
        let mut request = Request::new();
        request.set_uri("/?a=query&b=").unwrap();
        let form =
            Writer::new().field("a", "body").file("c", "c", "a/b", "file").field("b", "body");
        request.set_multipart(form);
        let values = ["a", "b", "c"].map(|name| request.form_value(name));
        assert_eq!(values, [Some("query"), Some("body"), None]);

        let len = request.body().len();
        request.body_mut().truncate(len - 3);
        assert!(request.form().is_empty(), "half a form is no form");
    }
}

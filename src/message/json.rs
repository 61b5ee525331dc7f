//! JSON bodies, in and out.

use std::{fmt, io};

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::serde_errors::{field_name, quotable};
use super::{Parts, Request, Response, with_scratch};
use crate::coding::Coding;

/// Stands between the message of an error and the path of its field.
const IN_FIELD: &str = " in the field `";

/// Why a JSON body could not be read or written.
///
/// `Display` gives the cause, the field and what was expected there, but quotes no value from the body.
/// The `serde_json` error inside does.
#[non_exhaustive]
#[derive(Debug)]
pub enum JsonError {
    /// The request's `Content-Type` is neither `application/json` nor a `+json` type.
    NotJson,
    /// The request has a `Content-Encoding`, which `decode_body` must undo first.
    EncodedRequest,
    /// The response has a `Content-Encoding`, which `decode_body` must undo first.
    EncodedResponse,
    /// The request's body is not JSON, or not of the expected shape.
    InvalidRequest(serde_json::Error),
    /// The response's body is not JSON, or not of the expected shape.
    InvalidResponse(serde_json::Error),
    /// The value cannot be written as JSON, as with a map whose keys are not strings.
    Unwritable(serde_json::Error),
}

impl JsonError {
    /// The status with which a server answers: 400 or 415 for a bad request, and 500 for a bad
    /// response from elsewhere or a value that cannot be written.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NotJson | Self::EncodedRequest => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::InvalidRequest(_) => StatusCode::BAD_REQUEST,
            Self::EncodedResponse | Self::InvalidResponse(_) | Self::Unwritable(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        }
    }
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJson => f.write_str("Content-Type must be application/json"),
            Self::EncodedRequest | Self::EncodedResponse => {
                f.write_str("JSON body has a Content-Encoding that was not undone")
            }
            Self::InvalidRequest(error) | Self::InvalidResponse(error) => describe(error, f),
            Self::Unwritable(error) => write!(f, "value cannot be written as JSON: {error}"),
        }
    }
}

/// Passes on those of serde's messages that hold only the program's own words.
fn describe(error: &serde_json::Error, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let message = error.to_string();
    if !error.is_data() {
        return write!(f, "body is not valid JSON: {message}");
    }
    let (cause, line, column) = (without_position(&message), error.line(), error.column());
    let marked = cause.strip_suffix('`').and_then(|it| it.rsplit_once(IN_FIELD));
    // A value in the message may imitate the marker. Its closing quote then follows, and no path has one.
    let (cause, field) = marked.filter(|(_, field)| !field.contains('`')).unwrap_or((cause, ""));
    let place = if field.is_empty() { String::new() } else { format!(", in `{field}`") };
    let place = format!("at line {line} column {column}{place}");
    match quotable(cause) {
        Some(_) if cause.starts_with("missing") || cause.starts_with("duplicate") => {
            write!(f, "JSON body has a {cause} {place}")
        }
        Some(expected) => {
            write!(f, "JSON body has an unexpected type, name or value {place}: {expected}")
        }
        None => write!(f, "JSON body has an unexpected type, name or value {place}"),
    }
}

fn without_position(message: &str) -> &str {
    message.rsplit_once(" at line ").map_or(message, |(cause, _)| cause)
}

impl std::error::Error for JsonError {}

impl From<JsonError> for io::Error {
    fn from(error: JsonError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// JSON. Needs the feature `json`.
impl Request {
    /// Parses the body as JSON. The value may borrow from it.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_json(&("answer", 42))?;
    /// assert_eq!(request.json::<(&str, u8)>()?, ("answer", 42));
    /// # Ok::<(), zerohttp::JsonError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the body does not parse as a `T`, or is still encoded. It also fails unless
    /// `Content-Type` says JSON, because any web page can make a browser post other types here.
    ///
    /// # Panics
    ///
    /// If the body is not in memory, as [`body`](Self::body) does.
    #[track_caller]
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        if !self.media_type().is_some_and(|media_type| media_type.is_json()) {
            return Err(JsonError::NotJson);
        } else if self.content_coding() != Ok(Coding::Identity) {
            return Err(JsonError::EncodedRequest);
        }
        parse(self.body()).map_err(JsonError::InvalidRequest)
    }

    /// Replaces the body with `value` as JSON, and sets `Content-Type`. The method stays as it is.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, if the value cannot be written as JSON.
    pub fn set_json(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), JsonError> {
        write(value, self.parts_mut())
    }
}

/// JSON. Needs the feature `json`.
impl Response {
    /// Parses the body as JSON, whatever `Content-Type` says. The value may borrow from it.
    ///
    /// # Errors
    ///
    /// Fails if the body does not parse as a `T`, or is still encoded.
    ///
    /// # Panics
    ///
    /// If the body is not in memory, as [`body`](Self::body) does.
    #[track_caller]
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        if self.is_compressed() {
            return Err(JsonError::EncodedResponse);
        }
        parse(self.body()).map_err(|cause| match self.content_coding() {
            Ok(Coding::Identity) => JsonError::InvalidResponse(cause),
            _ => JsonError::EncodedResponse,
        })
    }

    /// Replaces the body with `value` as JSON, and sets `Content-Type`.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, if the value cannot be written as JSON.
    pub fn set_json(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), JsonError> {
        write(value, self.parts_mut())
    }
}

/// A byte order mark may be ignored (RFC 8259 §8.1), and Windows tools write one.
fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> serde_json::Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body)
        .map_err(|error| if error.is_data() { with_field::<T>(body, error) } else { error })
}

/// Adds the field's path to the message of `error`. Keeping track of that is slow, so only a body that has
/// failed is read a second time for it.
#[cold]
fn with_field<'a, T: Deserialize<'a>>(
    body: &'a [u8],
    error: serde_json::Error,
) -> serde_json::Error {
    let again =
        serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(body));
    let field = again.err().map(|it| field_name(it.path())).unwrap_or_default();
    let (message, line, column) = (error.to_string(), error.line(), error.column());
    if field.is_empty() || line == 0 {
        return error;
    }
    // serde_json reads the position back from the end of a message.
    let cause = without_position(&message);
    serde::de::Error::custom(format_args!(
        "{cause}{IN_FIELD}{field}` at line {line} column {column}"
    ))
}

fn write(value: &(impl Serialize + ?Sized), parts: &mut Parts) -> Result<(), JsonError> {
    with_scratch(|json| {
        serde_json::to_writer(&mut *json, value).map_err(JsonError::Unwritable)?;
        parts.replace_content("application/json").extend_from_slice(json);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Login {
        pin: u32,
    }

    #[test]
    fn a_refusal_names_the_cause_and_quotes_nothing() {
        let cases = [
            ("text/plain", r#"{"pin":1}"#, 415, "Content-Type must be"),
            ("application/json", r#"{"pin":1"#, 400, "not valid JSON: EOF"),
            ("application/json", "{}", 400, "missing field `pin`"),
            ("application/json", r#"{"pin":"secret"}"#, 400, "value at line 1 column 15"),
        ];
        for (content_type, body, status, cause) in cases {
            let mut request = Request::new();
            let error = request.set_content_type(content_type).set_body(body).json::<Login>();
            let error = error.unwrap_err();
            assert_eq!(error.status(), status);
            assert!(error.to_string().contains(cause) && !error.to_string().contains("secret"));
        }
    }

    #[test]
    fn a_value_cannot_pass_for_the_path_of_a_field() {
        #[derive(Debug, serde::Deserialize)]
        enum Switch {
            On,
        }
        let mut response = Response::new();
        response.set_body(format!("\"x{IN_FIELD}secret\""));
        let message = response.json::<Switch>().unwrap_err().to_string();
        assert!(message.ends_with(": expected `On`") && !message.contains("secret"), "{message}");
    }

    #[test]
    fn a_failed_write_leaves_the_old_body() {
        let mut response = Response::new();
        response.set_body("\u{feff}{\"pin\":7}");
        assert_eq!(response.set_json(&BTreeMap::from([((1, 2), 3)])).unwrap_err().status(), 500);
        assert_eq!(response.json::<Login>().unwrap(), Login { pin: 7 });
    }
}

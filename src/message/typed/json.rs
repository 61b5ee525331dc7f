//! JSON bodies, in and out.

use std::{fmt, io, mem};

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::mismatch::{Found, Mismatch};
use super::probe::Probe;
use crate::budget::SMALL;
use crate::coding::Coding;
use crate::large_buffers;
use crate::message::Parts;
use crate::spare_buffers::with_scratch;

/// Why a JSON body could not be read or written.
///
/// It gives the cause, the field and what was expected there, and quotes no value from the body.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct JsonError {
    status: StatusCode,
    message: String,
    field: Option<String>,
}

impl JsonError {
    /// The status with which a server answers: 400 or 415 for a bad request. It is 500 for a bad
    /// response from elsewhere, a value that cannot be written, or a body that has not been read.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The path of the value that does not fit, such as `items[2].price`, unless that is the whole body.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    #[cold]
    fn new(status: StatusCode, message: impl fmt::Display) -> Self {
        Self { status, message: message.to_string(), field: None }
    }

    fn still_encoded(status: StatusCode) -> Self {
        Self::new(status, "JSON body has a Content-Encoding that was not undone")
    }

    #[cold]
    fn mismatch(status: StatusCode, error: &serde_json::Error, mismatch: Mismatch) -> Self {
        let mut place = format!("at line {} column {}", error.line(), error.column());
        if let Some(field) = &mismatch.field {
            place += &format!(", in `{field}`");
        }
        let unexpected = "JSON body has an unexpected type, name or value";
        let message = match (mismatch.cause, mismatch.found) {
            (Some(cause), Found::Fields) => format!("JSON body has a {cause} {place}"),
            (Some(cause), _) => format!("{unexpected} {place}: {cause}"),
            (None, _) => format!("{unexpected} {place}"),
        };
        Self { status, message, field: mismatch.field }
    }
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for JsonError {}

impl From<JsonError> for io::Error {
    fn from(error: JsonError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

pub(in crate::message) fn parse_request<'a, T: Deserialize<'a>>(
    parts: &'a Parts,
) -> Result<T, JsonError> {
    let unsupported = StatusCode::UNSUPPORTED_MEDIA_TYPE;
    if !parts.media_type().is_some_and(|media_type| media_type.is_json()) {
        return Err(JsonError::new(unsupported, "Content-Type must be application/json"));
    }
    let body = body_of(parts)?;
    let coding = parts.content_coding().map_err(|unknown| JsonError::new(unsupported, unknown))?;
    if coding != Coding::Identity {
        return Err(JsonError::still_encoded(unsupported));
    }
    parse(body, StatusCode::BAD_REQUEST)
}

pub(in crate::message) fn parse_response<'a, T: Deserialize<'a>>(
    parts: &'a Parts,
) -> Result<T, JsonError> {
    let status = StatusCode::INTERNAL_SERVER_ERROR;
    let body = body_of(parts)?;
    if parts.is_compressed() {
        return Err(JsonError::still_encoded(status));
    }
    parse(body, status).map_err(|error| match parts.content_coding() {
        Ok(Coding::Identity) => error,
        _ => JsonError::still_encoded(status),
    })
}

fn body_of(parts: &Parts) -> Result<&[u8], JsonError> {
    let absent = || JsonError::new(StatusCode::INTERNAL_SERVER_ERROR, parts.body.absence());
    parts.body.bytes().ok_or_else(absent)
}

/// `status` is that of an error.
fn parse<'a, T: Deserialize<'a>>(body: &'a [u8], status: StatusCode) -> Result<T, JsonError> {
    // A byte order mark may be ignored (RFC 8259 §8.1), and Windows tools write one.
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|error| {
        if error.is_data() {
            JsonError::mismatch(status, &error, find_mismatch::<T>(body))
        } else {
            JsonError::new(status, format_args!("body is not valid JSON: {error}"))
        }
    })
}

/// Keeping track of the path is slow, so only a body that has failed is read a second time for it.
#[cold]
fn find_mismatch<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Mismatch {
    let mut parser = serde_json::Deserializer::from_slice(body);
    let Err(error) = serde_path_to_error::deserialize::<_, T>(Probe(&mut parser)) else {
        return Mismatch::default();
    };
    match error.path().iter().next().map(|_| error.path().to_string()) {
        Some(path) => error.into_inner().in_field(&path),
        None => error.into_inner(),
    }
}

pub(in crate::message) fn write(
    value: &(impl Serialize + ?Sized),
    parts: &mut Parts,
) -> Result<(), JsonError> {
    with_scratch(|json| {
        serde_json::to_writer(Writer(json), value).map_err(|error| {
            let message = format!("value cannot be written as JSON: {error}");
            JsonError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
        })?;
        let body = parts.replace_content("application/json");
        // Rather than copy a large text, trade its buffer for one as large, which the next text need not grow.
        if json.len() > SMALL.max(json.capacity() / 2) {
            large_buffers::reserve(body, json.capacity());
            mem::swap(body, json);
        } else {
            large_buffers::append(body, json);
        }
        Ok(())
    })
}

/// Appends to a buffer that grows into the thread's spare ones.
struct Writer<'a>(&'a mut Vec<u8>);

impl io::Write for Writer<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        large_buffers::append(self.0, bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use crate::message::{Request, Response};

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
    fn the_field_is_found_through_every_kind_of_container() {
        #[derive(Debug, serde::Deserialize)]
        #[expect(dead_code, reason = "only the errors matter")]
        enum Step<'a> {
            Login(Option<Login>),
            Pair(&'a str, bool),
            Keyed { by: BTreeMap<u8, f32> },
        }
        let cases = [
            (r#"[{"Login":{"pin":-1}}]"#, Some("[0].Login.pin"), "expected u32"),
            (r#"[{"Login":null},{"Pair":["a","secret"]}]"#, Some("[1].Pair[1]"), "a boolean"),
            (r#"[{"Keyed":{"by":{"7":"secret"}}}]"#, Some("[0].Keyed.by.7"), "expected f32"),
            (r#"["secret"]"#, Some("[0]"), "expected one of `Login`, `Pair`, `Keyed`"),
            (r#""secret, expected secret""#, None, "expected a sequence"),
        ];
        for (body, field, end) in cases {
            let error = Response::new().set_body(body).json::<Vec<Step<'_>>>().unwrap_err();
            assert_eq!(error.field(), field);
            assert!(error.to_string().ends_with(end), "{error}");
            assert!(!format!("{error:?}").contains("secret"));
        }
    }

    #[test]
    fn bodies_of_any_size_replace_each_other() {
        let mut response = Response::new();
        for len in [3, 200_000, 70_000, 3, 1_500_000, 200_000] {
            let text = "x".repeat(len);
            response.set_json(&text).unwrap();
            assert!(response.json::<&str>().unwrap() == text, "{len}");
        }
    }

    #[test]
    fn a_failed_write_leaves_the_old_body() {
        let mut response = Response::new();
        response.set_body("\u{feff}{\"pin\":7}");
        assert_eq!(response.set_json(&BTreeMap::from([((1, 2), 3)])).unwrap_err().status(), 500);
        assert_eq!(response.json::<Login>().unwrap(), Login { pin: 7 });
    }
}

//! Writing the response for a file or a directory that has been found.

use super::conditions::{Outcome, Representation};
use super::entry::{Choice, Entry};
use super::media::is_svg;
use crate::handlers::compress::vary_by;
use crate::{ByteRange, Method, Request, RequestCtx, Response, StatusCode};

pub(super) fn is_retrieval(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

/// Answers with `choice`, or with what the request's conditions make of it.
pub(super) fn file(
    ctx: &mut RequestCtx,
    entry: &Entry,
    choice: Choice<'_>,
    cache_control: Option<&str>,
) {
    let request = &ctx.request;
    let response = &mut ctx.response;
    let content = choice.content;
    let modified = entry.modified.as_ref();
    let etag = &*content.etag;
    let len = content.len();
    let fields = FieldWriter { is_blank: response.headers().is_empty() };
    match (entry.variants.is_empty(), fields.is_blank) {
        (true, _) => {}
        (false, true) => fields.set(response, "Vary", "Accept-Encoding"),
        (false, false) => vary_by(response.headers_mut(), "Accept-Encoding"),
    }

    // An error page, or the result of a POST, is not the resource that the conditions are about.
    let is_the_resource = response.status() == StatusCode::OK && is_retrieval(request);
    let outcome = if is_the_resource {
        let modified = modified.map(|(time, _)| *time);
        Representation { etag, modified, has_strong_date: entry.has_strong_date, len }
            .evaluate(request)
    } else {
        Outcome::Send(ByteRange::Whole)
    };
    let range = match outcome {
        Outcome::Send(ByteRange::Whole) => Some(0..len),
        Outcome::Send(ByteRange::Part(part)) => {
            response.set_status(StatusCode::PARTIAL_CONTENT).set_content_range(part.clone(), len);
            Some(part)
        }
        Outcome::Send(ByteRange::Unsatisfiable) => {
            response.error(StatusCode::RANGE_NOT_SATISFIABLE, "the range is outside the file");
            response.set_content_range(0..0, len);
            return;
        }
        Outcome::PreconditionFailed => {
            response.error(StatusCode::PRECONDITION_FAILED, "the file is another version");
            return;
        }
        Outcome::NotModified => {
            response.not_modified();
            None
        }
    };

    if let Some(range) = range {
        fields.set_unless_present(response, "Content-Type", &entry.media.content_type);
        // Under a type that the handler chose, such as that of a download, the bytes are as they are.
        if entry.media.is_gzipped
            && choice.coding.is_none()
            && response.content_type().is_some_and(is_svg)
        {
            fields.set_unless_present(response, "Content-Encoding", "gzip");
        }
        if let Some(coding) = choice.coding {
            fields.set(response, "Content-Encoding", coding);
        } else if is_the_resource {
            fields.set(response, "Accept-Ranges", "bytes");
        }
        content.attach(range, response);
    }
    if is_the_resource {
        fields.set(response, "ETag", etag);
        if let Some((_, date)) = modified {
            fields.set(response, "Last-Modified", date);
        }
        if let Some(value) = cache_control {
            fields.set_unless_present(response, "Cache-Control", value);
        }
    }
}

/// Sets fields that each have another name. If the response had none before, there is none to look for,
/// which saves 4% in the `file-small` race.
struct FieldWriter {
    is_blank: bool,
}

impl FieldWriter {
    #[inline(always)]
    fn set(&self, response: &mut Response, name: &'static str, value: &str) {
        if self.is_blank {
            response.headers_mut().append(name, value);
        } else {
            response.set_header(name, value);
        }
    }

    #[inline(always)]
    fn set_unless_present(&self, response: &mut Response, name: &'static str, value: &str) {
        if self.is_blank || !response.headers().contains(name) {
            response.headers_mut().append(name, value);
        }
    }
}

/// Sends the client to the same target with a slash after its path, where the relative links of a
/// directory's page lead to the right place.
pub(super) fn add_slash(ctx: &mut RequestCtx) {
    let uri = ctx.request.uri();
    // A browser would read what follows a leading `//` or `/\` as another host.
    let mut location = vec![b'/'];
    for &byte in uri.raw_path().iter().skip_while(|&&byte| byte == b'/') {
        match byte {
            b'\\' => location.extend_from_slice(b"%5C"),
            b'#' => location.extend_from_slice(b"%23"),
            _ => location.push(byte),
        }
    }
    location.push(b'/');
    if let Some(query) = uri.raw_query() {
        location.push(b'?');
        location.extend_from_slice(query);
    }
    ctx.response.redirect(StatusCode::FOUND, location);
}

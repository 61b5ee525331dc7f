//! Undoing a response's content coding, for a client that was told to.

use http::StatusCode;

use super::Error;
use super::settings::Settings;
use crate::coding::Coding;
use crate::message::Response;

/// The coding to undo, if any. The fields that describe the coded bytes are removed.
pub(super) fn claim(response: &mut Response, settings: &Settings) -> Option<Coding> {
    let coding = coding(response, settings)?;
    response.headers_mut().remove("content-encoding");
    response.headers_mut().remove("content-length");
    Some(coding)
}

/// Decodes the body that `response` holds.
pub(super) fn in_place(response: &mut Response, settings: &Settings) -> Result<(), Error> {
    if coding(response, settings).is_some() && !response.body().is_empty() {
        response
            .decode_body(settings.read.max_body_size)
            .map_err(|bad| Error::undecodable(bad.0))?;
        response.headers_mut().remove("content-length");
    }
    Ok(())
}

/// A part of a coded body cannot be decoded, and a coding that this build lacks is left in place.
fn coding(response: &Response, settings: &Settings) -> Option<Coding> {
    if !settings.decompress || response.status() == StatusCode::PARTIAL_CONTENT {
        return None;
    }
    response.content_coding().ok().filter(|&coding| coding != Coding::Identity)
}

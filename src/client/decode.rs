//! Undoing a response's content codings, for a client that was told to.

use http::StatusCode;

use super::Error;
use super::settings::Settings;
use crate::coding::{Coding, Decoder};
use crate::message::Response;
use crate::spare_buffers::with_scratch;

/// The most codings that are undone. More than two come only from a mistake or an attack.
const MAX_CODINGS: usize = 3;

/// A decoder for each coding of `response`, the outermost first, or `None` if it stays as it is.
///
/// A part of a coded body cannot be decoded, and a coding that this build lacks is left in place.
pub(super) fn decoders(
    response: &Response,
    settings: &Settings,
    limit: u64,
) -> Option<impl Iterator<Item = Decoder> + use<>> {
    if !settings.decompress || response.status() == StatusCode::PARTIAL_CONTENT {
        return None;
    }
    let mut codings = [None; MAX_CODINGS];
    let listed = Coding::list(response.headers().get_all_bytes("content-encoding"));
    for (index, coding) in listed.enumerate() {
        *codings.get_mut(index)? = Some(coding?);
    }
    codings[0]?;
    let codings = codings.into_iter().rev().flatten();
    Some(codings.map(move |coding| Decoder::new(coding, limit).with_padding()))
}

/// Removes the fields that describe the coded bytes.
pub(super) fn mark_decoded(response: &mut Response) {
    response.headers_mut().remove("content-encoding");
    response.headers_mut().remove("content-length");
}

/// Decodes the body that `response` holds.
pub(super) fn in_place(response: &mut Response, settings: &Settings) -> Result<(), Error> {
    let decoders = decoders(response, settings, settings.read.max_body_size);
    let Some(decoders) = decoders.filter(|_| !response.body().is_empty()) else { return Ok(()) };
    for mut decoder in decoders {
        with_scratch(|decoded| {
            decoder.write(response.body(), decoded)?;
            decoded.clone_into(response.body_mut());
            decoder.finish()
        })
        .map_err(Error::undecodable)?;
    }
    mark_decoded(response);
    Ok(())
}

//! The trailer section behind the last chunk (RFC 9112 §7.1.2).

use super::lines::{Cursor, Folding, HeadLimits, Parsed, Progress, wait};
use super::plain;
use crate::wire::syntax::{is_dropped_trailer, is_field_value, is_forbidden_trailer};
use crate::wire::{Field, ProtocolError, Strictness};

/// Parses a trailer section, and resumes an unfinished one where it stopped.
#[derive(Clone, Debug, Default)]
pub struct TrailerParser {
    pub(super) cursor: Cursor,
    folding: Folding,
}

impl TrailerParser {
    /// Parses the section at the front of `input`, and returns its size with the empty line.
    ///
    /// A field that is not allowed as a trailer is left out. One that is malformed or folded is an
    /// error when strict, and is left out when lenient.
    pub fn parse(
        &mut self,
        input: &[u8],
        fields: &mut Vec<Field>,
        limits: HeadLimits,
        strictness: Strictness,
    ) -> Parsed<usize> {
        let input = limits.clip(input);
        // Taken, so that the parser is fresh on every way out but the one that puts it back.
        let mut cursor = std::mem::take(&mut self.cursor);

        if cursor.is_fresh() {
            fields.clear();
            self.folding = Folding::default();
            if let Some(len) = plain::crlf(input, 0) {
                return Ok(Some(len));
            }
        }

        loop {
            match any_line(&mut self.folding, &mut cursor, input, fields, limits, strictness)? {
                Progress::Continue => {}
                Progress::End => break,
                Progress::NeedMore => {
                    self.cursor = cursor;
                    return Ok(None);
                }
            }
        }

        // Only now, so that these count against the limit. A folded value still holds its line breaks.
        let is_dropped = match strictness {
            Strictness::Strict => is_dropped_trailer,
            Strictness::Lenient => is_forbidden_trailer,
        };
        fields.retain(|field| {
            !is_dropped(field.name.of(input)) && is_field_value(field.value.of(input))
        });
        Ok(Some(cursor.offset()))
    }
}

fn any_line(
    folding: &mut Folding,
    cursor: &mut Cursor,
    input: &[u8],
    fields: &mut Vec<Field>,
    limits: HeadLimits,
    strictness: Strictness,
) -> Result<Progress, ProtocolError> {
    let is_strict = strictness == Strictness::Strict;
    match cursor.next_line(input) {
        Ok(_) if is_strict && cursor.bare_line_feeds() > 0 => {
            return Err(ProtocolError::MixedLineEndings);
        }
        Ok(line) if line.is_empty() => return Ok(Progress::End),
        Ok(line) => match line.field(input) {
            Ok(field) => limits.push(fields, field)?,
            Err(error) if is_strict => return Err(error),
            Err(_) => folding.odd_line(input, line, fields),
        },
        Err(stop) => return wait(stop, input, limits),
    }
    Ok(Progress::Continue)
}

//! Finds the shapes in which a type takes the values of a query or a form.
//!
//! All values are text, and a type says what it wants of each. A flattened struct cannot: serde first
//! collects the values in whatever shape we offer, and only then fits them to the fields. So a value
//! that is refused there is offered again in its next [`Shape`].

use serde::Deserialize;

use super::fields::{Field, Shape, flag, read, with_fields};
use super::mismatch::{Found, Mismatch};
use crate::message::Args;

/// The most times that the input is read again.
const MAX_RETRIES: usize = 64;
/// The most values that are read again in all, where each 64 bytes count as another.
const MAX_RETRIED_VALUES: usize = 1 << 20;

pub(super) fn deserialize<'a, T: Deserialize<'a>>(args: &'a Args) -> Result<T, Mismatch> {
    with_fields(args, |fields| read(args, fields).or_else(|mismatch| retry(args, fields, mismatch)))
}

/// Tries other shapes, after the values as they were sent have met `mismatch`.
#[cold]
fn retry<'a, T: Deserialize<'a>>(
    args: &'a Args,
    fields: &mut [Field<'a>],
    mismatch: Mismatch,
) -> Result<T, Mismatch> {
    let cost: usize = args.iter().map(|(name, value)| 1 + (name.len() + value.len()) / 64).sum();
    let mut retries = MAX_RETRIES.min(MAX_RETRIED_VALUES / cost.max(1));
    let mut last = None;
    let mut guesses = Guesses::default();
    let mut first = Some(mismatch);
    loop {
        let mismatch = match first.take().map_or_else(|| read(args, fields), Err) {
            Ok(value) => return Ok(guesses.keep_only_needed(args, fields, value)),
            Err(mismatch) if mismatch.field.is_none() => mismatch,
            Err(mismatch) => return Err(mismatch),
        };
        let blamed = blame(fields, mismatch.found, last);
        if let Some(index) = guesses.made.pop_if(|&mut index| blamed == Some(index)) {
            // That field is not optional.
            fields[index].shape = Shape::AsSent;
            last = None;
            continue;
        }
        let next = match mismatch.found {
            Found::Unknown | Found::WrongText(_) if retries >= 2 => {
                // The other reading is the one that takes a guess back.
                retries -= 1;
                guesses.make(fields, blamed).map(|index| (index, Shape::Nothing))
            }
            Found::Text(_) | Found::List | Found::Scalar if retries >= 1 => {
                blamed.and_then(|index| Some((index, fields[index].next_shape()?)))
            }
            _ => None,
        };
        match (next, blamed) {
            (Some((index, shape)), _) => {
                fields[index].shape = shape;
                last = Some(index);
                retries -= 1;
            }
            (None, Some(index)) => return Err(mismatch.in_field(fields[index].name)),
            (None, None) => return Err(mismatch),
        }
    }
}

/// Blanks that are offered as nothing on suspicion. An enum or a date takes text, but not a blank, and
/// a date's error does not even tell which field it is about.
#[derive(Default)]
struct Guesses {
    made: Vec<usize>,
    /// These, and those that have been taken back.
    tried: Vec<usize>,
}

impl Guesses {
    /// The next blank to try, which is the `blamed` field if one is.
    fn make(&mut self, fields: &[Field<'_>], blamed: Option<usize>) -> Option<usize> {
        let mut suspects = blamed.map_or(0..fields.len(), |index| index..index + 1);
        let index = suspects.find(|index| {
            let Field { values, shape, .. } = &fields[*index];
            **values == [""] && *shape == Shape::AsSent && !self.tried.contains(index)
        })?;
        self.made.push(index);
        self.tried.push(index);
        Some(index)
    }

    /// Takes back each guess that `value` can do without, so that an optional string keeps its blank.
    fn keep_only_needed<'a, T: Deserialize<'a>>(
        self,
        args: &'a Args,
        fields: &mut [Field<'a>],
        mut value: T,
    ) -> T {
        for index in self.made {
            fields[index].shape = Shape::AsSent;
            match read(args, fields) {
                Ok(truer) => value = truer,
                Err(_) => fields[index].shape = Shape::Nothing,
            }
        }
        value
    }
}

impl Field<'_> {
    fn next_shape(&self) -> Option<Shape> {
        let is_single = self.values.len() == 1;
        let are_numbers = self.values.iter().all(|value| value.parse::<f64>().is_ok());
        let shapes = [
            (Shape::Nothing, *self.values == [""]),
            (Shape::Number, is_single && are_numbers),
            (Shape::Flag, flag(&self.values).is_some()),
            (Shape::List, is_single),
            (Shape::Numbers, are_numbers),
        ];
        shapes.into_iter().find(|&(shape, fits)| fits && shape > self.shape).map(|(shape, _)| shape)
    }
}

/// Which field was refused, if serde has lost its name. `last` is the one that last changed its shape.
fn blame(fields: &[Field<'_>], found: Found, last: Option<usize>) -> Option<usize> {
    match found {
        Found::Text(address) | Found::WrongText(address) => fields
            .iter()
            .position(|field| field.values.iter().any(|value| value.as_ptr().addr() == address)),
        Found::Scalar => last,
        Found::List => {
            let is_repeated = |field: &Field<'_>| field.values.len() > 1;
            let is_ticked_box = |field: &Field<'_>| {
                is_repeated(field) && field.shape == Shape::AsSent && flag(&field.values).is_some()
            };
            let only_repeated = || {
                let first = fields.iter().position(is_repeated);
                first.filter(|_| first == fields.iter().rposition(is_repeated))
            };
            let made_a_list = last.filter(|&last| fields[last].shape >= Shape::List);
            fields.iter().position(is_ticked_box).or(made_a_list).or_else(only_repeated)
        }
        Found::Fields | Found::Unknown => None,
    }
}

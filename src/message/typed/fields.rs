//! Reads [`Args`] into a type, as browsers and web frameworks mean them.

use std::any::type_name;
use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;
use std::slice;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::mismatch::{Found, Mismatch};
use crate::message::Args;
use crate::message::args::parse_flag;

/// Up to this many arguments are grouped on the stack.
const FEW: usize = 32;

/// A name with all its values.
pub(super) struct Field<'a> {
    pub(super) name: &'a str,
    pub(super) values: Texts<'a>,
    pub(super) shape: Shape,
}

impl<'a> Field<'a> {
    const fn new(name: &'a str, value: &'a str) -> Self {
        Self { name, values: Texts::One(value), shape: Shape::AsSent }
    }
}

/// A list that allocates only for a name which is repeated.
pub(super) enum Texts<'a> {
    One(&'a str),
    Many(Vec<&'a str>),
}

impl<'a> Texts<'a> {
    fn push(&mut self, text: &'a str) {
        match self {
            Self::One(first) => *self = Self::Many(vec![first, text]),
            Self::Many(texts) => texts.push(text),
        }
    }
}

impl<'a> Deref for Texts<'a> {
    type Target = [&'a str];

    #[inline]
    fn deref(&self) -> &[&'a str] {
        match self {
            Self::One(text) => slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

/// How values are offered to a type that does not say what it wants, in the order of trial.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Shape {
    /// Text, or a list of it if the name is repeated.
    AsSent,
    Nothing,
    Number,
    Flag,
    List,
    Numbers,
}

/// Lends `work` the fields of `args`, in the order in which their names first come.
pub(super) fn with_fields<'a, T>(args: &'a Args, work: impl FnOnce(&mut [Field<'a>]) -> T) -> T {
    let mut few = [const { Field::new("", "") }; FEW];
    let mut many;
    let fields = if args.len() <= FEW {
        group_few(args, &mut few)
    } else {
        many = group_many(args);
        &mut many[..]
    };
    work(fields)
}

fn group_few<'f, 'a>(args: &'a Args, room: &'f mut [Field<'a>; FEW]) -> &'f mut [Field<'a>] {
    let mut len = 0;
    for (name, value) in args.iter() {
        match room[..len].iter_mut().find(|field| field.name == name) {
            Some(field) => field.values.push(value),
            None => {
                room[len] = Field::new(name, value);
                len += 1;
            }
        }
    }
    &mut room[..len]
}

fn group_many(args: &Args) -> Vec<Field<'_>> {
    let mut fields = Vec::<Field<'_>>::new();
    let mut indices = HashMap::new();
    for (name, value) in args.iter() {
        let index = *indices.entry(name).or_insert(fields.len());
        match fields.get_mut(index) {
            Some(field) => field.values.push(value),
            None => fields.push(Field::new(name, value)),
        }
    }
    fields
}

/// Reads a `T` from the `fields` of `args`, in the shapes that they have.
pub(super) fn read<'a, T: Deserialize<'a>>(
    args: &'a Args,
    fields: &[Field<'a>],
) -> Result<T, Mismatch> {
    T::deserialize(Form { args, fields })
}

/// Rails sends a hidden `0` before a ticked box's `1`, and ASP.NET a `false` after its `true`. Others
/// leave the hidden one blank.
pub(super) fn flag(values: &[&str]) -> Option<bool> {
    let mut flags = values.iter().filter(|value| !value.is_empty()).map(|value| parse_flag(value));
    let first = flags.next()??;
    flags.try_fold(first, |any, flag| Some(any | flag?))
}

/// The whole input: a map, or a list of pairs.
struct Form<'f, 'a> {
    args: &'a Args,
    fields: &'f [Field<'a>],
}

impl<'a> Deserializer<'a> for Form<'_, 'a> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_map(Entries(self.fields))
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let pairs: Vec<_> = self.args.iter().collect();
        let pairs = pairs.iter().map(|(name, value)| (Values::item(name), Values::item(value)));
        visitor.visit_seq(MapDeserializer::new(pairs))
    }

    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.fields.is_empty() { visitor.visit_unit() } else { self.deserialize_any(visitor) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit_struct tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// The fields whose values have yet to be read.
struct Entries<'f, 'a>(&'f [Field<'a>]);

impl<'a> MapAccess<'a> for Entries<'_, 'a> {
    type Error = Mismatch;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mismatch> {
        let Some(Field { name, .. }) = self.0.first() else { return Ok(None) };
        seed.deserialize(Values::item(name)).map(Some).map_err(|it| it.in_field(name))
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Mismatch> {
        let field = self.0.split_off_first().ok_or_else(Mismatch::default)?;
        let values = Values { values: &field.values, shape: field.shape, is_item: false };
        seed.deserialize(values).map_err(|it| it.in_field(field.name))
    }
}

/// The values of one name, of which there is at least one.
#[derive(Clone, Copy)]
struct Values<'f, 'a> {
    values: &'f [&'a str],
    shape: Shape,
    /// An item cannot be a list of itself, or a recursive type would never end.
    is_item: bool,
}

impl<'f, 'a> Values<'f, 'a> {
    fn item(value: &'f &'a str) -> Self {
        Self { values: slice::from_ref(value), shape: Shape::AsSent, is_item: true }
    }

    /// To choose among several would let a guard check one value, and a handler use another.
    #[inline]
    fn single(&self) -> Result<&'a str, Mismatch> {
        match self.values {
            [value] => Ok(value),
            _ => Err(Mismatch::new("it is given more than once", Found::Unknown)),
        }
    }

    fn parse<T: std::str::FromStr<Err: std::fmt::Display>>(&self) -> Result<T, Mismatch> {
        // The standard library's errors about numbers quote nothing.
        self.single()?.parse().map_err(|cause| Mismatch::new(cause, Found::Unknown))
    }
}

/// Whether a blank is a value for the option `T`: one of a string, or one of another option, which is
/// there to tell a blank from an absent name. `TypeId` cannot tell, as `T` may borrow.
fn keeps_blank<T>() -> bool {
    let texts = [
        type_name::<Option<String>>(),
        type_name::<Option<&str>>(),
        type_name::<Option<Box<str>>>(),
        type_name::<Option<Cow<'_, str>>>(),
    ];
    let nested = type_name::<Option<Option<()>>>().trim_end_matches("()>>");
    texts.contains(&type_name::<T>()) || type_name::<T>().starts_with(nested)
}

macro_rules! numbers {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            visitor.$visit(self.parse()?)
        }
    )*};
}

macro_rules! texts {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            visitor.visit_borrowed_str(self.single()?)
        }
    )*};
}

impl<'a> Deserializer<'a> for Values<'_, 'a> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match (self.shape, self.values) {
            (Shape::AsSent, [text]) => visitor.visit_borrowed_str(text),
            (Shape::AsSent | Shape::List | Shape::Numbers, _) => self.deserialize_seq(visitor),
            (Shape::Nothing, _) => visitor.visit_none(),
            (Shape::Flag, _) => self.deserialize_bool(visitor),
            (Shape::Number, _) => match (self.parse(), self.parse()) {
                (Ok(unsigned), _) => visitor.visit_u64(unsigned),
                (_, Ok(signed)) => visitor.visit_i64(signed),
                _ => visitor.visit_f64(self.parse()?),
            },
        }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.is_item {
            return self.deserialize_str(visitor);
        }
        let shape = if self.shape == Shape::Numbers { Shape::Number } else { Shape::AsSent };
        let items = self.values.iter().map(|value| Self { shape, ..Self::item(value) });
        SeqDeserializer::new(items).deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let neither = || Mismatch::expected("`true` or `false`", Found::Unknown);
        visitor.visit_bool(flag(self.values).ok_or_else(neither)?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        // A browser sends every input, also a date or a choice that was left blank.
        if self.values == [""] && !keeps_blank::<V::Value>() {
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.single()?))
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    numbers! {
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32
        deserialize_i64 visit_i64 deserialize_i128 visit_i128
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32
        deserialize_u64 visit_u64 deserialize_u128 visit_u128
        deserialize_f32 visit_f32 deserialize_f64 visit_f64
    }

    texts! {
        deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_identifier
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        unit unit_struct tuple tuple_struct map struct
    }
}

impl<'a> IntoDeserializer<'a, Mismatch> for Values<'_, 'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

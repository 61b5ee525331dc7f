//! Learns why JSON does not fit a type. serde_json has that only as a message, which quotes the value.
//!
//! A [`Probe`] stands on every path between the parser and the type, so that the type's errors are
//! [`Mismatch`]es. The parser can only pass on errors of its own, so a mismatch waits aside meanwhile.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, Expected, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

use super::mismatch::{Found, Mismatch};

/// Wraps a deserializer, or anything that passes between it and a type.
pub(super) struct Probe<T>(pub(super) T);

thread_local!(static WAITING: Cell<Option<Mismatch>> = const { Cell::new(None) });

/// Trades a type's error for one of the parser's.
fn set_aside<E: de::Error>(mismatch: Mismatch) -> E {
    WAITING.set(Some(mismatch));
    E::custom("")
}

/// Trades it back.
fn take_back<E>(_: E) -> Mismatch {
    WAITING.take().unwrap_or_default()
}

/// Methods by which a type asks the parser for a value.
macro_rules! ask {
    ($($method:ident($($arg:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($arg: $type,)* visitor: V) -> Result<V::Value, Mismatch> {
            self.0.$method($($arg,)* Probe(visitor)).map_err(take_back)
        }
    )*};
}

/// Methods by which the parser gives a type a plain value.
macro_rules! give {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        fn $method<E: de::Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.0.$method($($value)?).map_err(set_aside)
        }
    )*};
}

/// Methods by which it gives access to a nested one.
macro_rules! lend {
    ($($method:ident($access:ident))*) => {$(
        fn $method<A: $access<'a>>(self, access: A) -> Result<V::Value, A::Error> {
            self.0.$method(Probe(access)).map_err(set_aside)
        }
    )*};
}

type Name = &'static str;

impl<'a, D: Deserializer<'a>> Deserializer<'a> for Probe<D> {
    type Error = Mismatch;

    ask! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: Name)
        deserialize_newtype_struct(name: Name)
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: &'static [Name])
        deserialize_enum(name: Name, variants: &'static [Name])
    }
}

impl<'a, V: Visitor<'a>> Visitor<'a> for Probe<V> {
    type Value = V::Value;

    /// The parser asks this only for an error of its own, about a value of another type.
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        WAITING.set(Some(Mismatch::expected(&self.0 as &dyn Expected, Found::Unknown)));
        self.0.expecting(f)
    }

    // These are all that serde_json calls.
    give! {
        visit_none() visit_unit() visit_bool(value: bool) visit_f32(value: f32) visit_f64(value: f64)
        visit_i64(value: i64) visit_i128(value: i128) visit_u64(value: u64) visit_u128(value: u128)
        visit_str(value: &str) visit_borrowed_str(value: &'a str)
        visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'a [u8])
    }

    lend! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'a, S: DeserializeSeed<'a>> DeserializeSeed<'a> for Probe<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Probe(parser)).map_err(set_aside)
    }
}

impl<'a, A: SeqAccess<'a>> SeqAccess<'a> for Probe<A> {
    type Error = Mismatch;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mismatch> {
        self.0.next_element_seed(Probe(seed)).map_err(take_back)
    }
}

impl<'a, A: MapAccess<'a>> MapAccess<'a> for Probe<A> {
    type Error = Mismatch;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mismatch> {
        self.0.next_key_seed(Probe(seed)).map_err(take_back)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Mismatch> {
        self.0.next_value_seed(Probe(seed)).map_err(take_back)
    }
}

impl<'a, A: EnumAccess<'a>> EnumAccess<'a> for Probe<A> {
    type Error = Mismatch;
    type Variant = Probe<A::Variant>;

    fn variant_seed<S: DeserializeSeed<'a>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), Mismatch> {
        let (name, content) = self.0.variant_seed(Probe(seed)).map_err(take_back)?;
        Ok((name, Probe(content)))
    }
}

impl<'a, A: VariantAccess<'a>> VariantAccess<'a> for Probe<A> {
    type Error = Mismatch;

    fn unit_variant(self) -> Result<(), Mismatch> {
        self.0.unit_variant().map_err(take_back)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, Mismatch> {
        self.0.newtype_variant_seed(Probe(seed)).map_err(take_back)
    }

    ask! {
        tuple_variant(len: usize)
        struct_variant(fields: &'static [Name])
    }
}

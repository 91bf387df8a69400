//! A command's arguments: any JSON object, kept in one allocation. A snapshot may hold a million
//! of them, and a tree of maps and strings takes several times as long to build, search and free.
//!
//! Each value is its `Kind`, the length of its body as a `u32`, and that body. The body of a list
//! is its values, and that of a struct has a text with the name before each.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// No struct of Vulkan's has as many. It bounds the search in a made-up one.
const MAX_SEARCHED_MEMBERS: usize = 64;
/// Few commands need more.
const USUAL_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    Bool,
    Unsigned,
    Negative,
    Float,
    Text,
    List,
    Struct,
}

const KINDS: [Kind; 8] = {
    use Kind::*;
    [Null, Bool, Unsigned, Negative, Float, Text, List, Struct]
};

/// By name, in their order. `to_map` gives them as JSON values.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Arguments(Box<[u8]>);

/// One of them, a part of one, or all of them as a struct.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    kind: Kind,
    body: &'a [u8],
}

impl Arguments {
    /// `members` writes a `text` with the name before each value.
    pub fn write(members: impl FnOnce(&mut ArgumentWriter)) -> Self {
        let mut writer = ArgumentWriter(Vec::with_capacity(USUAL_BYTES));
        members(&mut writer);
        Self(writer.0[..].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn all(&self) -> Argument<'_> {
        Argument {
            kind: Kind::Struct,
            body: &self.0,
        }
    }

    pub fn get(&self, name: &str) -> Option<Argument<'_>> {
        self.all().get(name)
    }

    pub fn to_map(&self) -> Map<String, Value> {
        let members = self.all().members();
        members
            .map(|(name, value)| (name.into(), value.to_value()))
            .collect()
    }

    /// All the others are written anew.
    pub fn insert(&mut self, name: String, value: Value) {
        let mut all = self.to_map();
        all.insert(name, value);
        *self = Self::deserialize(&all).unwrap_or_default();
    }
}

impl<'a> Argument<'a> {
    /// A member of a struct.
    #[inline]
    pub fn get(self, name: &str) -> Option<Self> {
        let mut members = self.pairs().take(MAX_SEARCHED_MEMBERS);
        Some(members.find(|it| it.0.is_name(name))?.1)
    }

    /// As `get`, in one pass.
    #[inline]
    pub fn get_each<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        let mut found = [None; N];
        for (name, value) in self.pairs().take(MAX_SEARCHED_MEMBERS) {
            if let Some(at) = names.iter().position(|it| name.is_name(it)) {
                found[at].get_or_insert(value);
            }
        }
        found
    }

    /// Of a struct that has just one.
    #[inline]
    pub fn only_member(self) -> Option<(&'a str, Self)> {
        let mut members = self.pairs();
        let (name, value) = members.next().filter(|_| members.next().is_none())?;
        Some((name.as_str()?, value))
    }

    /// Empty for all but a struct.
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        (self.pairs()).map(|(name, value)| (name.as_str().unwrap_or_default(), value))
    }

    /// Empty for all but a list.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        self.parts(Kind::List)
    }

    pub fn is_struct(self) -> bool {
        self.kind == Kind::Struct
    }

    pub fn is_null(self) -> bool {
        self.kind == Kind::Null
    }

    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8((self.kind == Kind::Text).then_some(self.body)?).ok()
    }

    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        (self.kind == Kind::Unsigned).then(|| self.bits())
    }

    pub fn as_i64(self) -> Option<i64> {
        match self.kind {
            Kind::Negative => Some(self.bits().cast_signed()),
            _ => self.as_u64()?.try_into().ok(),
        }
    }

    pub fn to_value(self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    #[inline]
    fn is_name(self, name: &str) -> bool {
        let (own, name) = (self.body, name.as_bytes());
        // Names of one length mostly differ at their end, as `groupCountX` and `groupCountY` do.
        own.len() == name.len() && own.last() == name.last() && own == name
    }

    #[inline]
    fn bits(self) -> u64 {
        self.body.try_into().map_or(0, u64::from_le_bytes)
    }

    #[inline]
    fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut parts = self.parts(Kind::Struct);
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    #[inline]
    fn parts(self, kind: Kind) -> impl Iterator<Item = Self> {
        let mut rest = if self.kind == kind { self.body } else { &[] };
        std::iter::from_fn(move || {
            let (&[kind, length @ ..], after) = rest.split_first_chunk::<5>()?;
            let body;
            (body, rest) = after.split_at_checked(u32::from_le_bytes(length) as usize)?;
            let kind = *KINDS.get(usize::from(kind))?;
            Some(Self { kind, body })
        })
    }
}

pub struct ArgumentWriter(Vec<u8>);

impl ArgumentWriter {
    pub fn null(&mut self) {
        self.plain(Kind::Null, &[]);
    }

    pub fn unsigned(&mut self, number: u64) {
        self.plain(Kind::Unsigned, &number.to_le_bytes());
    }

    pub fn signed(&mut self, number: i64) {
        match u64::try_from(number) {
            Ok(number) => self.unsigned(number),
            Err(_) => self.plain(Kind::Negative, &number.to_le_bytes()),
        }
    }

    /// JSON has null for what is not finite.
    pub fn float(&mut self, number: f64) {
        match number.is_finite() {
            true => self.plain(Kind::Float, &number.to_le_bytes()),
            false => self.null(),
        }
    }

    pub fn text(&mut self, text: &str) {
        self.plain(Kind::Text, text.as_bytes());
    }

    pub fn list<T>(&mut self, elements: impl FnOnce(&mut Self) -> T) -> T {
        self.nested(Kind::List, elements)
    }

    /// As for `Arguments::write`.
    pub fn structure<T>(&mut self, members: impl FnOnce(&mut Self) -> T) -> T {
        self.nested(Kind::Struct, members)
    }

    #[inline]
    fn plain(&mut self, kind: Kind, body: &[u8]) {
        let [a, b, c, d] = (body.len() as u32).to_le_bytes();
        self.0.extend_from_slice(&[kind as u8, a, b, c, d]);
        self.0.extend_from_slice(body);
    }

    fn nested<T>(&mut self, kind: Kind, body: impl FnOnce(&mut Self) -> T) -> T {
        self.plain(kind, &[]);
        let start = self.0.len();
        let outcome = body(self);
        let length = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
        outcome
    }

    fn members<'de, A: MapAccess<'de>>(&mut self, mut map: A) -> Result<(), A::Error> {
        while map.next_key_seed(Copier(self))?.is_some() {
            map.next_value_seed(Copier(self))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Arguments {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_map().fmt(formatter)
    }
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.all().serialize(serializer)
    }
}

impl Serialize for Argument<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.kind {
            Kind::Null => serializer.serialize_unit(),
            Kind::Bool => serializer.serialize_bool(self.body == [1]),
            Kind::Unsigned => serializer.serialize_u64(self.bits()),
            Kind::Negative => serializer.serialize_i64(self.bits().cast_signed()),
            Kind::Float => serializer.serialize_f64(f64::from_bits(self.bits())),
            Kind::Text => serializer.serialize_str(self.as_str().unwrap_or_default()),
            Kind::List => serializer.collect_seq(self.elements()),
            Kind::Struct => serializer.collect_map(self.members()),
        }
    }
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Arguments;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Arguments, A::Error> {
                let mut outcome = Ok(());
                let arguments = Arguments::write(|writer| outcome = writer.members(map));
                outcome.map(|()| arguments)
            }
        }

        deserializer.deserialize_map(Members)
    }
}

/// Copies the next value from a parser to the writer.
struct Copier<'a>(&'a mut ArgumentWriter);

impl<'de> DeserializeSeed<'de> for Copier<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.0.null();
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.0.plain(Kind::Bool, &[value.into()]);
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.0.unsigned(number);
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.0.signed(number);
        Ok(())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.0.float(number);
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.0.text(text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.0.list(|writer| {
            while list.next_element_seed(Copier(writer))?.is_some() {}
            Ok(())
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        self.0.structure(|writer| writer.members(map))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TEXT: &str = r#"{"z":18446744073709551615,"a":-3,"pInfo":{"name":"é\n\"","on":true,"off":false,"none":null},"list":[[],{},[0.5,-0.0],"0x10"],"":0}"#;

    #[test]
    fn any_object_comes_back_as_it_was() {
        let arguments: Arguments = serde_json::from_str(TEXT).unwrap();
        assert_eq!(serde_json::to_string(&arguments).unwrap(), TEXT);
        assert_eq!(Value::from(arguments.to_map()).to_string(), TEXT);
        for other in ["[]", "1", "null", r#"{"a":1e999}"#] {
            assert!(serde_json::from_str::<Arguments>(other).is_err(), "{other}");
        }
    }

    #[test]
    fn a_value_is_found_by_its_name_and_only_as_its_own_kind() {
        let mut arguments: Arguments = serde_json::from_str(TEXT).unwrap();
        let get = |name| arguments.get(name).unwrap();
        let as_numbers = |name| (get(name).as_u64(), get(name).as_i64());
        assert_eq!(as_numbers("z"), (Some(u64::MAX), None));
        assert_eq!(as_numbers("a"), (None, Some(-3)));
        assert_eq!(as_numbers(""), (Some(0), Some(0)));
        assert_eq!(get("pInfo").get("name").unwrap().as_str(), Some("é\n\""));
        assert!(arguments.get("name").is_none() && get("list").get("").is_none());
        let each = arguments.all().get_each(["", "name", "a"]);
        assert_eq!(each.map(|it| it?.as_i64()), [Some(0), None, Some(-3)]);
        let count = |name| get(name).elements().count();
        assert_eq!((count("list"), count("pInfo")), (4, 0));

        arguments.insert("a".into(), json!([7]));
        let changed = serde_json::to_string(&arguments).unwrap();
        assert_eq!(changed, TEXT.replace("-3", "[7]"));
    }
}

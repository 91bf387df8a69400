//! Reading an enum whose JSON has its variant under `kind`, beside its fields.
//!
//! Serde's own way first copies all that the object holds, in case `kind` comes last. The layer
//! writes it first, so here only other objects are copied.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, EnumAccess, Error, IgnoredAny, MapAccess, VariantAccess,
    Visitor,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

const TAG: &str = "kind";

/// Declares the enum, with `Serialize` and `Deserialize` as `#[serde(tag = "kind")]` gives them.
macro_rules! tagged_by_kind {
    ($(#[$attribute:meta])* pub enum $name:ident $variants:tt) => {
        $(#[$attribute])*
        #[derive(Serialize)]
        #[serde(tag = "kind", rename_all = "snake_case")]
        pub enum $name $variants

        const _: () = {
            use serde::Deserializer;
            use $crate::snapshot::tagged;

            type Declared = $name;

            #[derive(Deserialize)]
            #[serde(remote = "Declared", rename_all = "snake_case")]
            enum Variants $variants

            impl tagged::Tagged for $name {
                fn of_variant<'de, D: Deserializer<'de>>(variant: D) -> Result<Self, D::Error> {
                    Variants::deserialize(variant)
                }
            }

            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: Deserializer<'de>>(object: D) -> Result<Self, D::Error> {
                    tagged::deserialize(object)
                }
            }
        };
    };
}
pub(super) use tagged_by_kind;

pub(super) trait Tagged: DeserializeOwned {
    fn of_variant<'de, D: Deserializer<'de>>(variant: D) -> Result<Self, D::Error>;
}

pub(super) fn deserialize<'de, T: Tagged, D: Deserializer<'de>>(object: D) -> Result<T, D::Error> {
    object.deserialize_map(ObjectVisitor(PhantomData))
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum FirstKey {
    Kind,
    Other(String),
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Tagged> Visitor<'de> for ObjectVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "an object with a `{TAG}`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let first = match map.next_key()?.ok_or_else(|| Error::missing_field(TAG))? {
            FirstKey::Kind => return T::of_variant(Variant(map)),
            FirstKey::Other(name) => name,
        };
        let mut all = Map::from_iter([(TAG.into(), Value::Null), (first, map.next_value()?)]);
        while let Some((name, value)) = map.next_entry()? {
            all.insert(name, value);
        }
        // Through text, so that the code for all its types is not compiled for a second source.
        serde_json::from_str(&Value::from(all).to_string()).map_err(|error| {
            // Without its place in that text, the error gets the object's place in the file.
            let place = format!(" at line {} column {}", error.line(), error.column());
            Error::custom(error.to_string().trim_end_matches(&place))
        })
    }
}

/// An object whose next value is the variant's name, as an enum.
struct Variant<A>(A);

impl<'de, A: MapAccess<'de>> Deserializer<'de> for Variant<A> {
    type Error = A::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_enum(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, A: MapAccess<'de>> EnumAccess<'de> for Variant<A> {
    type Error = A::Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(
        mut self,
        seed: S,
    ) -> Result<(S::Value, Self), A::Error> {
        Ok((self.0.next_value_seed(seed)?, self))
    }
}

impl<'de, A: MapAccess<'de>> VariantAccess<'de> for Variant<A> {
    type Error = A::Error;

    /// A later release may have given it fields.
    fn unit_variant(self) -> Result<(), A::Error> {
        IgnoredAny.visit_map(self.0).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        seed.deserialize(MapAccessDeserializer::new(self.0))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_map(self.0)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        visitor.visit_map(self.0)
    }
}

#[cfg(test)]
mod tests {
    use crate::Effect;

    #[test]
    fn the_kind_may_stand_anywhere_among_known_and_unknown_fields() {
        let read = |text: &str| serde_json::from_str::<Effect>(text).ok();
        for text in [
            r#"{"kind":"begin_label","text":"sky"}"#,
            r#"{"text":"sky","kind":"begin_label"}"#,
            r#"{"newer":[1],"kind":"begin_label","text":"sky","newest":{}}"#,
        ] {
            let label = Effect::BeginLabel { text: "sky".into() };
            assert_eq!(read(text), Some(label), "{text}");
        }
        let newer = r#"{"kind":"end_label","newer":1}"#;
        assert_eq!(read(newer), Some(Effect::EndLabel));
        for text in [
            "{}",
            r#"{"text":"sky"}"#,
            r#"{"kind":"begin_label"}"#,
            r#"{"kind":"other"}"#,
        ] {
            assert_eq!(read(text), None, "{text}");
        }
        let late = "\n\n{\"text\":1,\"kind\":\"begin_label\"}";
        assert_eq!(serde_json::from_str::<Effect>(late).unwrap_err().line(), 3);
    }
}

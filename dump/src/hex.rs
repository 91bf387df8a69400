//! Values that JSON holds as hex strings, because its numbers lose bits above 2^53.

use std::fmt;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

/// A dump holds some hundred thousand of these values, and the formatting macros are slow.
const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// An address, a handle or a mask: `"0x1f00"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hex(
    #[cfg_attr(
        feature = "schema",
        schemars(with = "String", pattern("^0x[0-9a-f]+$"))
    )]
    pub u64,
);

impl fmt::Display for Hex {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = *b"0x0000000000000000";
        let length = 2 + (self.0 | 1).ilog2() as usize / 4 + 1;
        for (index, digit) in text[2..length].iter_mut().rev().enumerate() {
            *digit = DIGITS[(self.0 >> (4 * index)) as usize & 15];
        }
        serializer.serialize_str(str::from_utf8(&text[..length]).map_err(ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Parser(|text| {
            text.strip_prefix("0x")
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .map(Hex)
                .ok_or_else(|| format!("{text:?} is not a hex number"))
        }))
    }
}

/// Raw bytes, two digits each: `"00ff"`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HexBytes(
    #[cfg_attr(
        feature = "schema",
        schemars(with = "String", pattern("^([0-9a-f]{2})*$"))
    )]
    pub Vec<u8>,
);

impl fmt::Display for HexBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [[0; 2]; 64];
        for piece in self.0.chunks(digits.len()) {
            for (pair, byte) in digits.iter_mut().zip(piece) {
                *pair = [byte >> 4, byte & 15].map(|digit| DIGITS[usize::from(digit)]);
            }
            let text = str::from_utf8(digits[..piece.len()].as_flattened());
            formatter.write_str(text.map_err(|_| fmt::Error)?)?;
        }
        Ok(())
    }
}

impl Serialize for HexBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for HexBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Parser(|text| {
            let mut bytes = Vec::with_capacity(text.len() / 2);
            for at in (0..text.len()).step_by(2) {
                let pair = text.get(at..at + 2);
                let byte = pair.and_then(|it| u8::from_str_radix(it, 16).ok());
                bytes.push(byte.ok_or("bytes are not pairs of hex digits")?);
            }
            Ok(HexBytes(bytes))
        }))
    }
}

/// Reads a string where it lies, with no copy.
struct Parser<T>(fn(&str) -> Result<T, String>);

impl<T> Visitor<'_> for Parser<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

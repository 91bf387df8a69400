//! The names of a shader.

use std::fmt;
use std::str::FromStr;

/// XXH3-128, written as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShaderHash(pub(crate) [u8; 16]);

impl ShaderHash {
    /// The hash of exactly these bytes, which need not be valid SPIR-V.
    pub fn of(code: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(code).to_be_bytes())
    }
}

impl fmt::Display for ShaderHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for ShaderHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a shader hash is 32 hex digits")]
#[non_exhaustive]
pub struct ParseHashError;

impl FromStr for ShaderHash {
    type Err = ParseHashError;

    fn from_str(text: &str) -> Result<Self, ParseHashError> {
        if text.len() != 32 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ParseHashError);
        }
        let number = u128::from_str_radix(text, 16).map_err(|_| ParseHashError)?;
        Ok(Self(number.to_be_bytes()))
    }
}

/// All that is needed to find a shader's debug twin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub hash: ShaderHash,
    pub structural_hash: Option<ShaderHash>,
    pub build_id: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_the_published_xxh3_128() {
        let text = "99aa06d3014798d86001c324468d497f";
        assert_eq!(ShaderHash::of(b"").to_string(), text);
        assert_eq!(text.to_uppercase().parse(), Ok(ShaderHash::of(b"")));
    }

    #[test]
    fn only_32_hex_digits_parse() {
        for text in [
            "",
            "abc",
            "+9aa06d3014798d86001c324468d497f",
            &"0".repeat(33),
        ] {
            assert!(text.parse::<ShaderHash>().is_err(), "{text}");
        }
    }
}

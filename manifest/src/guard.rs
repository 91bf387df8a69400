//! The value of the `guard` setting.

use std::fmt;

/// Which shaders are instrumented.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guard {
    /// Those that the application's last crashes left a note about.
    #[default]
    Suspects,
    Off,
    All,
    /// Those whose hash starts with one of these, in lower case.
    Hashes(Vec<String>),
}

impl Guard {
    /// Reports abbreviate a hash, and fewer digits than this would match by chance.
    const DIGITS: std::ops::RangeInclusive<usize> = 8..=32;

    pub(crate) const ACCEPTS: &str =
        "suspects, off, all, or a list of shader hashes (8 to 32 hex digits each)";

    /// `text` is in lower case.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_hash = |word: &String| {
            Self::DIGITS.contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        Some(match text {
            "suspects" | "on" => Self::Suspects,
            "off" => Self::Off,
            "all" => Self::All,
            list => {
                let words = list.split([',', ';', ' ']).filter(|word| !word.is_empty());
                let hashes: Vec<String> = words.map(Into::into).collect();
                (!hashes.is_empty() && hashes.iter().all(is_hash))
                    .then_some(Self::Hashes(hashes))?
            }
        })
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Suspects => formatter.pad("suspects"),
            Self::Off => formatter.pad("off"),
            Self::All => formatter.pad("all"),
            Self::Hashes(hashes) => formatter.pad(&hashes.join(",")),
        }
    }
}

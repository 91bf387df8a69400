//! The ways in which people spell one value.

use std::ffi::{OsStr, OsString};

/// Word processors and chat programs curl them.
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// Splits off the quoted text that `text` starts with: what is inside, and what follows.
pub(crate) fn split_quoted(text: &str) -> Option<(&str, &str)> {
    let mut quotes = QUOTES.iter();
    quotes.find_map(|&(open, close)| text.strip_prefix(open)?.split_once(close))
}

pub(crate) fn unquoted(text: &str) -> &str {
    match split_quoted(text.trim()) {
        Some((inside, "")) => inside,
        _ => text,
    }
}

/// Windows's `set` keeps the quotes in a variable, as a file does.
pub(crate) fn unquoted_value(value: OsString) -> OsString {
    value
        .to_str()
        .map(unquoted)
        .map_or(value.clone(), Into::into)
}

/// In lower case, and with `on` and `off` for all their synonyms.
pub(crate) fn word(value: &OsStr) -> Option<String> {
    let word = value.to_str()?.trim().to_ascii_lowercase();
    Some(match word.as_str() {
        "true" | "yes" | "1" => "on".into(),
        "false" | "no" | "0" => "off".into(),
        _ => word,
    })
}

/// A switch that is off counts as zero.
pub(crate) fn number<T: std::str::FromStr>(value: &OsStr) -> Option<T> {
    match word(value)?.as_str() {
        "off" => "0".parse().ok(),
        _ => value.to_str()?.trim().parse().ok(),
    }
}

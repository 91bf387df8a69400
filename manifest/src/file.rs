//! The text of `vk_layer_settings.txt`, as editors and shells save it.

use std::collections::BTreeMap;

use crate::spelling::{split_quoted, unquoted};

pub(crate) const FILE_NAME: &str = "vk_layer_settings.txt";

/// This layer's lines of the file, without their prefix. Of two lines with one key the last wins.
#[derive(Default)]
pub(crate) struct SettingsFile {
    values: BTreeMap<String, String>,
    /// Of lines that would otherwise be misread without a word.
    pub warnings: Vec<String>,
}

/// UTF-8, or what its byte order mark says. A library for this would add 200 KB to the layer.
fn text_of(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units = Vec::from_iter(pairs.iter().copied().map(unit));
        String::from_utf16_lossy(&units) + &"\u{fffd}".repeat(odd.len())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into(),
    }
}

impl SettingsFile {
    pub fn decode(bytes: &[u8]) -> Self {
        let text = text_of(bytes);
        let mut file = Self::parse(&text);
        if text.contains('\0') {
            let warning = format!("{FILE_NAME} is not text throughout: save it as UTF-8");
            file.warnings.push(warning);
        }
        file
    }

    pub fn parse(text: &str) -> Self {
        let mut file = Self::default();
        for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
            if let Some(problem) = file.read_line(line) {
                let warning = format!("line {} of {FILE_NAME} {problem}", index + 1);
                file.warnings.push(warning);
            }
        }
        file
    }

    /// Returns what is wrong with the line.
    fn read_line(&mut self, line: &str) -> Option<&'static str> {
        // Files that were joined have a byte-order mark in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        let (name, value) = line.split_once('=').unwrap_or((line, ""));
        let name = unquoted(name.trim()).to_ascii_lowercase();
        let (layer, key) = name.split_once('.')?;
        if !matches!(layer.trim(), "crashtrace" | "vk_layer_crashtrace") {
            return None;
        }
        if !line.contains('=') || key.contains('#') {
            return Some("has no `=`, and is ignored");
        }
        let (value, has_comment) = without_comment(value.trim());
        if value.contains('\u{fffd}') {
            return Some("is not in UTF-8, and is ignored: save the file as UTF-8");
        }
        self.values.insert(key.trim().into(), value.trim().into());

        let is_path = value.contains(['/', '\\']);
        let ends_in_name =
            value.ends_with(|it: char| it.is_alphanumeric() || it == '/' || it == '\\');
        if is_path && has_comment && ends_in_name {
            Some("ends at its `#`: put a path that holds one in quotes")
        } else if unquoted(value).starts_with(['$', '%']) {
            Some("is taken as it stands: variables are not expanded, but `~` is")
        } else {
            None
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }
}

/// A quote counts only where an item starts, so that an apostrophe in a path is none.
fn without_comment(value: &str) -> (&str, bool) {
    let mut rest = value;
    loop {
        rest = split_quoted(rest.trim_start()).map_or(rest, |(_, after)| after);
        match rest.find([',', '#']).map(|at| rest.split_at(at)) {
            Some((_, more)) if more.starts_with(',') => rest = &more[1..],
            Some((_, comment)) => return (&value[..value.len() - comment.len()], true),
            None => return (value, false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Embed, Log, Markers, Settings, Signals};

    const CLEAN: &str = "crashtrace.markers = exact\n\
                         crashtrace.signals = on\n\
                         crashtrace.watchdog_ms = 0\n\
                         crashtrace.shader_db = Zoë's, 田中\n\
                         crashtrace.output_dir = my dumps\n";

    fn read(bytes: impl AsRef<[u8]>) -> (Settings, Vec<String>) {
        Settings::resolve(&|_| None, &SettingsFile::decode(bytes.as_ref()), &[])
    }

    #[test]
    fn every_spelling_in_every_encoding_reads_as_the_clean_file() {
        let clean = read(CLEAN);
        assert_eq!(clean.1, [""; 0]);
        assert_eq!(
            (clean.0.markers, clean.0.signals),
            (Markers::Exact, Signals::On)
        );
        assert!(clean.0.shader_db[0].ends_with("Zoë's") && clean.0.shader_db[1].ends_with("田中"));
        assert!(clean.0.output_dir.ends_with("my dumps"));

        for (plain, spelled) in [
            ("\n", "\r\n"),
            ("\n", "\r"),
            ("\n", " \t# it's a \"comment\"\n\n\t "),
            (" = ", "="),
            (" = ", "\u{a0}\t=\u{3000}"),
            ("crashtrace.", "CrashTrace."),
            ("crashtrace.", "VK_LAYER_crashtrace."),
            ("crashtrace.signals", "\u{feff}crashtrace.SIGNALS"),
            ("exact", "EXACT"),
            ("exact", "\"exact\""),
            ("exact", "'exact' # why"),
            ("exact", "“exact”"),
            ("= on", "= True"),
            ("= on", "= 1"),
            ("= on", "= yes"),
            ("= 0", "= off"),
            ("= 0", "= \"0\""),
            ("my dumps", "\"my dumps\""),
            ("Zoë's, 田中", "\"Zoë's\", '田中'"),
            ("Zoë's, 田中", "\"Zoë's, 田中\""),
        ] {
            let text = CLEAN.replace(plain, spelled);
            let marked = format!("\u{feff}{text}");
            let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
            let encodings: [Vec<u8>; 4] = [
                text.trim_end().into(),
                marked.as_bytes().into(),
                utf16(u16::to_le_bytes),
                utf16(u16::to_be_bytes),
            ];
            for bytes in encodings {
                assert_eq!(read(bytes), clean, "{text:?}");
            }
        }
    }

    #[test]
    fn on_and_off_suit_every_setting_that_can_be_off() {
        let (settings, warnings) = read(
            "crashtrace.embed = false\ncrashtrace.log = 0\ncrashtrace.markers = on\n\
             crashtrace.watchdog_ms = 1\ncrashtrace.debug_info = on",
        );
        assert_eq!((settings.embed, settings.log), (Embed::None, Log::Off));
        assert_eq!((settings.markers, settings.watchdog_ms), (Markers::Auto, 1));
        assert!(warnings.len() == 1 && warnings[0].contains("debug_info"));
    }

    #[test]
    fn a_line_that_would_be_misread_is_named() {
        for (line, warning) in [
            (
                &b"crashtrace.markers: sync"[..],
                "line 2 of vk_layer_settings.txt has no `=`",
            ),
            (b"crashtrace.output_dir = Zo\xeb", "not in UTF-8"),
            (b"crashtrace.output_dir = /src/C#/dumps", "ends at its `#`"),
            (b"crashtrace.output_dir = $HOME/dumps", "not expanded"),
            (b"c\0r\0a\0s\0h\0", "save it as UTF-8"),
        ] {
            let (_, warnings) = read([b"other.layer = \xff\r\n", line].concat());
            assert!(
                warnings.len() == 1 && warnings[0].contains(warning),
                "{warnings:?}"
            );
        }
        let (settings, warnings) = read("crashtrace.output_dir = '/src/C#/dumps' # why");
        assert!(warnings.is_empty() && settings.output_dir.ends_with("C#/dumps"));
    }
}

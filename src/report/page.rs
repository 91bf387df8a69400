//! Lines for a terminal. Every line is escaped here, so text from a dump stays text.

use anstyle::{AnsiColor, Style};

pub const PLAIN: Style = Style::new();
pub const HEADING: Style = Style::new().bold();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();

/// Longer lines are cut: a name in a dump can be of any length.
const MAX_LINE_CHARACTERS: usize = 1000;

#[derive(Default)]
pub struct Page {
    text: String,
}

impl Page {
    pub fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref().trim_end_matches(' ');
        self.styled([(style_of(line), line)]);
    }

    /// One line of several parts.
    pub fn styled(&mut self, parts: impl IntoIterator<Item = (Style, impl AsRef<str>)>) {
        for (style, text) in parts {
            let text = escaped(clipped(text.as_ref()).chars());
            self.text += &format!("{style}{text}{style:#}");
        }
        self.text.push('\n');
    }

    /// A blank line, the heading and the indented lines; nothing if there are no lines.
    pub fn section(&mut self, heading: &str, lines: impl IntoIterator<Item = String>) {
        for (index, line) in lines.into_iter().enumerate() {
            if index == 0 {
                self.line("");
                self.styled([(HEADING, format!("{heading}:"))]);
            }
            self.line(format!("  {line}"));
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}

/// By the sign that a line starts with.
fn style_of(line: &str) -> Style {
    let starts = |sign| line.trim_start_matches(' ').starts_with(sign);
    if starts("[>] ") || starts("| ") && line.contains('^') {
        ALARM
    } else if starts("--> ") {
        AnsiColor::Cyan.on_default()
    } else if starts("[x] ") {
        Style::new().dimmed()
    } else if starts("suspect ") {
        HEADING
    } else {
        PLAIN
    }
}

pub fn clipped(text: &str) -> String {
    match text.char_indices().nth(MAX_LINE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Control characters, and those that reorder or break the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escaped(characters: impl Iterator<Item = char>) -> String {
    let mut text = String::new();
    for character in characters {
        match is_unsafe(character) {
            true => text.extend(character.escape_default()),
            false => text.push(character),
        }
    }
    text
}

/// JSON escapes only the first 32 control characters. The others occur only inside strings.
pub fn terminal_safe_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        match character > '~' && is_unsafe(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text + "\n"
}

/// The first `limit` of `lines`, and a line that counts the rest.
pub fn folded(lines: impl IntoIterator<Item = String>, limit: usize) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut shown: Vec<_> = lines.by_ref().take(limit).collect();
    if let more @ 1.. = lines.count() {
        shown.push(format!("... and {more} more (see --format json)"));
    }
    shown
}

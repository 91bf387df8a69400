//! Source text by file and line number, as a compiler counts them: `#line` is honoured.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::Module;

const MAX_LINES: usize = 2_000_000;
const MAX_LINE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Text<'a> {
    Known(&'a str),
    /// There is no text, or `#line` gave this number to two lines of code.
    Unknown,
    /// The module holds the file, and it has no such line.
    Outside,
}

#[derive(Default)]
pub(super) struct Files {
    files: Vec<File>,
    by_name: FxHashMap<String, u32>,
    by_string_id: FxHashMap<u32, Option<u32>>,
    line_count: usize,
}

#[derive(Default)]
struct File {
    name: String,
    /// `None` where two lines of code have the number.
    lines: BTreeMap<u32, Option<String>>,
    is_embedded: bool,
    is_garbled: bool,
}

impl Files {
    pub fn embedded_in(module: &Module) -> Self {
        let mut files = Self::default();
        for source in module.source_files() {
            let file = files.named(&source.name);
            let intact = intact_part(&source.text);
            files.add_source(file, intact);
            let is_garbled = intact.len() < source.text.len();
            files.files[file as usize].is_garbled = is_garbled;
            files.files[file as usize].is_embedded = !is_garbled && files.line_count < MAX_LINES;
        }
        files
    }

    pub fn add_listing(&mut self, name: &str, listing: &str) {
        let file = self.named(name);
        for (number, line) in (1..).zip(listing.lines()) {
            self.claim(file, number, line);
        }
    }

    /// The file that an `OpString` names.
    pub fn of_string(&mut self, module: &Module, id: u32) -> Option<u32> {
        if let Some(&file) = self.by_string_id.get(&id) {
            return file;
        }
        let file = module.short_string(id).map(|name| self.named(&name));
        self.by_string_id.insert(id, file);
        file
    }

    /// The file that a `DebugSource` names.
    pub fn of_debug_source(&mut self, module: &Module, id: u32) -> Option<u32> {
        match module.debug_info(module.definition(id)?)? {
            (crate::spirv::debug_op::SOURCE, [name, ..]) => self.of_string(module, *name),
            _ => None,
        }
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    pub fn name(&self, file: u32) -> &str {
        self.files.get(file as usize).map_or("", |file| &file.name)
    }

    /// Why the module does not supply the file's text, if it does not.
    pub fn lack_of_text(&self, file: u32) -> Option<&'static str> {
        match self.files.get(file as usize)? {
            File {
                is_garbled: true, ..
            } => Some("garbled by the compiler from its first non-ASCII character on"),
            file => file.lines.is_empty().then_some("not in the module"),
        }
    }

    pub fn text(&self, file: u32, line: u32) -> Text<'_> {
        let Some(file) = self.files.get(file as usize) else {
            return Text::Unknown;
        };
        match file.lines.get(&line) {
            Some(Some(text)) => Text::Known(text),
            None if file.is_embedded => Text::Outside,
            _ => Text::Unknown,
        }
    }

    pub fn excerpt(&self, file: u32, range: RangeInclusive<u32>) -> Vec<(u32, String)> {
        let lines = self
            .files
            .get(file as usize)
            .into_iter()
            .flat_map(|file| file.lines.range(range.clone()));
        lines
            .filter_map(|(&number, text)| Some((number, text.clone()?)))
            .collect()
    }

    fn named(&mut self, name: &str) -> u32 {
        self.find(name).unwrap_or_else(|| {
            let file = self.files.len() as u32;
            self.files.push(File {
                name: name.into(),
                ..File::default()
            });
            self.by_name.insert(name.into(), file);
            file
        })
    }

    pub fn add_source(&mut self, mut file: u32, text: &[u8]) {
        let text = String::from_utf8_lossy(text);
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        let mut preprocessor = Preprocessor::default();
        let mut number = 1u32;
        for line in text.lines().take(MAX_LINES.saturating_sub(self.line_count)) {
            self.claim(file, number, line);
            number = number.saturating_add(1);
            if let Some((next, name)) = preprocessor.line_directive(line) {
                number = next;
                file = name.map_or(file, |name| self.named(&name));
            }
        }
    }

    fn claim(&mut self, file: u32, number: u32, line: &str) {
        if self.line_count >= MAX_LINES {
            return;
        }
        self.line_count += 1;
        let end = (0..=line.len().min(MAX_LINE_BYTES)).rfind(|&end| line.is_char_boundary(end));
        let line = &line[..end.unwrap_or(0)];
        match self.files[file as usize].lines.entry(number) {
            Entry::Vacant(slot) => drop(slot.insert(Some(line.into()))),
            Entry::Occupied(mut slot) => match slot.get() {
                Some(earlier) if !holds_code(earlier) => drop(slot.insert(Some(line.into()))),
                Some(earlier) if holds_code(line) && earlier != line => drop(slot.insert(None)),
                _ => {}
            },
        }
    }
}

/// glslang 12 overwrites up to three bytes after a non-ASCII one with 0xff. A line end may have
/// been among them, so the numbers of all later lines are in doubt.
fn intact_part(text: &[u8]) -> &[u8] {
    let damage = text
        .windows(2)
        .position(|pair| !pair[0].is_ascii() && pair[1] == 0xff);
    damage.map_or(text, |position| &text[..=position])
}

fn holds_code(line: &str) -> bool {
    let line = line.trim_start();
    !(line.is_empty() || line.starts_with('#') || line.starts_with("//"))
}

/// Just enough of one to find the `#line` directives that count.
#[derive(Default)]
struct Preprocessor {
    in_comment: bool,
    /// Nesting inside an `#if 0`.
    disabled_depth: u32,
    /// Before GLSL 3.30, `#line N` numbers itself and not the next line.
    numbers_itself: bool,
}

impl Preprocessor {
    /// The next line's number, and its file if that changes.
    fn line_directive(&mut self, line: &str) -> Option<(u32, Option<String>)> {
        let commented = self.in_comment;
        self.track_comments(line);
        let directive = line.trim_start().strip_prefix('#').filter(|_| !commented)?;
        let mut words = directive.split_whitespace();
        match (words.next()?, words.next(), self.disabled_depth) {
            ("if", Some("0"), 0) => self.disabled_depth = 1,
            ("if" | "ifdef" | "ifndef", _, 1..) => self.disabled_depth += 1,
            ("endif", _, 1..) | ("else" | "elif", _, 1) => self.disabled_depth -= 1,
            ("version", Some("140" | "150"), 0) => self.numbers_itself = true,
            ("line", Some(number), 0) => {
                let number = number
                    .parse::<u32>()
                    .ok()?
                    .saturating_add(self.numbers_itself.into());
                let code = directive.split(" //").next()?;
                return Some((number, code.split('"').nth(1).map(str::to_owned)));
            }
            _ => {}
        }
        None
    }

    fn track_comments(&mut self, line: &str) {
        let mut rest = line.as_bytes();
        while let [first, second, ..] = rest {
            let step = match (self.in_comment, first, second) {
                (false, b'/', b'/') => return,
                (false, b'/', b'*') | (true, b'*', b'/') => {
                    self.in_comment = !self.in_comment;
                    2
                }
                _ => 1,
            };
            rest = &rest[step..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_of(source: &str, name: &str, line: u32) -> Option<String> {
        let mut files = Files::default();
        let main = files.named("main");
        files.add_source(main, source.as_bytes());
        files
            .excerpt(files.find(name)?, line..=line)
            .pop()
            .map(|(_, text)| text)
    }

    #[test]
    fn directives_in_comments_and_dead_branches_do_not_count() {
        let source =
            "/*\n#line 50\n*/ // /*\n#if 0\n#ifdef A\n#endif\n#line 60\n#endif\na;\n# line 70\nb;";
        assert_eq!(line_of(source, "main", 9).unwrap(), "a;");
        assert_eq!(line_of(source, "main", 70).unwrap(), "b;");
    }

    #[test]
    fn a_number_that_two_lines_of_code_share_has_no_text() {
        let source = "#version 450\nint injected;\n#line 1\nfirst;\nsecond;\nthird;";
        assert_eq!(line_of(source, "main", 1).unwrap(), "first;");
        assert_eq!(line_of(source, "main", 2), None);
        assert_eq!(line_of(source, "main", 3).unwrap(), "third;");
    }

    #[test]
    fn old_glsl_counts_from_the_directive() {
        assert_eq!(
            line_of("#version 150\n#line 9\na;", "main", 10).unwrap(),
            "a;"
        );
    }

    #[test]
    fn the_largest_number_does_not_overflow() {
        assert_eq!(
            line_of("#line 4294967295 \"x\"\na;\n\n", "x", u32::MAX).unwrap(),
            "a;"
        );
    }
}

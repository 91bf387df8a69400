//! Whether two twins would send the reader to different source.

use super::lines::Lines;
use super::text::{Files, Text};
use crate::Module;

/// The first difference, worded to follow "have the same code, but". Folders do not count: two
/// machines that build one file agree.
pub(crate) fn disagreement(first: &Module, second: &Module) -> Option<String> {
    let (mut files, mut other_files) = (Files::embedded_in(first), Files::embedded_in(second));
    let lines = Lines::recorded_in(first, &mut files);
    let other_lines = Lines::recorded_in(second, &mut other_files);
    let pairs = lines.0.iter().flatten().zip(other_lines.0.iter().flatten());
    pairs.filter_map(|(a, b)| a.zip(*b)).find_map(|(a, b)| {
        let (name, other_name) = (
            base_name(files.name(a.file)),
            base_name(other_files.name(b.file)),
        );
        let agree = match (files.text(a.file, a.line), other_files.text(b.file, a.line)) {
            // Kinds of debug info differ in which line of a statement they name, so where there
            // is text it decides.
            (Text::Known(text), Text::Known(other)) if name == other_name => text == other,
            // They also differ in what they say of an instruction at the edge of an include.
            (Text::Known(text), _) if name != other_name => other_files
                .find(files.name(a.file))
                .is_some_and(|file| other_files.text(file, a.line) == Text::Known(text)),
            _ => name == other_name && a.line == b.line,
        };
        (!agree).then(|| match (name, a.line) == (other_name, b.line) {
            true => format!("different text at {name}:{}", a.line),
            false => format!(
                "one has {name}:{} where the other has {other_name}:{}",
                a.line, b.line
            ),
        })
    })
}

fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

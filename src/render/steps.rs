//! The steps of a recorded invocation, as text.

use std::collections::HashMap;

use crashtrace_analysis::spelling;
use crashtrace_analysis::views::{Step, Stepping};

use super::origin;
use super::page::{ALARM, HEADING, Page};
use super::values::shown;

/// Calls that lie deeper are indented no further.
const MAX_INDENT: usize = 16;

pub fn text(stepping: &Stepping) -> String {
    let mut page = Page::default();
    page.styled([
        (ALARM, spelling(stepping.kind)),
        (HEADING, format!(": {}", stepping.finding)),
    ]);
    let stage = spelling(stepping.stage).replace('_', " ");
    page.line(format!(
        "  {} of {stage} shader {}",
        stepping.who, stepping.shader
    ));

    let lines = stepping.sources.iter().flat_map(|source| {
        source
            .lines
            .iter()
            .map(|(number, text)| ((&source.file, *number), text.trim()))
    });
    let (lines, depths) = (HashMap::<_, _>::from_iter(lines), stepping.walk.depths());
    let mut previous: Option<&Step> = None;
    for step in &stepping.walk.steps {
        let indent = "  ".repeat(depths[step.call].min(MAX_INDENT));
        if previous
            .replace(step)
            .is_none_or(|it| (it.call, &it.file) != (step.call, &step.file))
        {
            let function = step.function.as_ref().map(|it| format!(" in {it}"));
            page.line(format!(
                "{indent}--> {}{}",
                step.file,
                function.unwrap_or_default()
            ));
        }
        let text = lines.get(&(&step.file, step.line)).unwrap_or(&"");
        page.line(format!(
            "{indent}{:>5} | {}",
            step.line,
            text.replace('\t', " ")
        ));
        for (verb, values) in [
            ("read ", &step.read),
            ("", &step.changed),
            ("wrote ", &step.wrote),
        ] {
            for (name, value) in values {
                page.line(format!("{indent}          {verb}{name} = {}", shown(value)));
            }
        }
    }
    let result = &stepping.result;
    page.section(&spelling(result.agreement), [result.summary.clone()]);
    origin::sections(&mut page, result);
    page.finish()
}

//! The steps of a recorded invocation, as text.

use std::collections::HashMap;

use crashtrace_analysis::spelling;
use crashtrace_analysis::views::{Step, Stepping};
use serde_json::Value;

use super::page::{ALARM, HEADING, Page};
use super::report::origin;

/// Calls that lie deeper are indented no further.
const MAX_INDENT: usize = 16;

/// Such as `{count: 3, colour: [1.0, 0.5, 0.0]}`.
pub fn shown(value: &Value) -> String {
    match value {
        Value::Null => "not recorded".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(shown)).join(", ")),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(name, it)| format!("{name}: {}", shown(it)));
            format!("{{{}}}", Vec::from_iter(members).join(", "))
        }
        _ => value.to_string(),
    }
}

/// How many calls lie around each call.
pub fn depths(stepping: &Stepping) -> Vec<usize> {
    let mut depths = Vec::new();
    for call in &stepping.walk.calls {
        depths.push(call.caller.map_or(0, |it| depths[it] + 1));
    }
    depths
}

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
    let (lines, depths) = (HashMap::<_, _>::from_iter(lines), depths(stepping));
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

//! Where the bad value came from, and a stepper over the recorded invocation.

use std::collections::{BTreeSet, HashMap};

use crashtrace_analysis::views::{Overview, Stepping};
use crashtrace_analysis::{Agreement, Excerpt, OriginLink, spelling};
use maud::{Markup, html};
use serde_json::{Map, Value, json};

use super::numbers::value;
use super::source::listing;
use super::verdict::with_code;
use crate::render::escape::{clipped, escaped, terminal_safe_json};
use crate::render::html::{code, table, text};
use crate::render::origin;
use crate::render::values::shown;

/// A page shows this many lines on each side of those that ran.
const LINES_AROUND: u32 = 8;

pub fn section(overview: &Overview) -> Markup {
    let Some(stepping) = &overview.stepping else {
        return html! {};
    };
    let result = &stepping.result;
    let row = |link: &OriginLink| {
        [
            link.name.as_ref().map(code).unwrap_or_default(),
            value(&shown(&link.value)),
            text(origin::source(link)),
            origin::place(link).map(code).unwrap_or_default(),
        ]
    };
    let heads = ["name", "value", "how", "line"];
    html! {
        p {
            span.badge.bad[result.agreement == Agreement::Differs].warn[result.agreement == Agreement::Incomplete] {
                (spelling(result.agreement))
            }
            " " (with_code(&result.summary))
        }
        (table(&capitalised(origin::HEADING), heads, result.origin.iter().map(row)))
        (table(&capitalised(origin::OTHERS), heads, result.other_reads.iter().map(row)))
        @if !stepping.walk.steps.is_empty() { (stepper(stepping)) }
    }
}

fn capitalised(heading: &str) -> String {
    heading[..1].to_uppercase() + &heading[1..]
}

fn stepper(stepping: &Stepping) -> Markup {
    let buttons = [
        ("first", "First"),
        ("back", "Back"),
        ("next", "Step in"),
        ("over", "Step over"),
        ("out", "Step out"),
        ("last", "Last"),
    ];
    html! {
        div #stepper .card data-steps=(data(stepping)) {
            noscript { p.quiet { "Stepping needs scripts. " code { "crashtrace debug" } " prints the steps." } }
            div.controls {
                @for (id, label) in buttons { button type="button" id={ "step-" (id) } { (label) } }
                input #step-number type="range" min="1" max=(stepping.walk.steps.len()) aria-label="Step";
            }
            p #step-status aria-live="polite" {}
            div.panes {
                div #step-sources {
                    @for source in &stepping.sources { div hidden { (listing(&near_steps(stepping, source), None)) } }
                }
                div #step-values {}
            }
            p.quiet { "Values are those after the line. Choose a line to go to its next visit." }
        }
    }
}

/// A line whose text is not known is there all the same, to be marked.
fn near_steps(stepping: &Stepping, source: &Excerpt) -> Excerpt {
    let steps = stepping
        .walk
        .steps
        .iter()
        .filter(|it| it.file == source.file);
    let visited = BTreeSet::from_iter(steps.map(|it| it.line));
    let is_near = |line: u32| {
        let mut near =
            visited.range(line.saturating_sub(LINES_AROUND)..=line.saturating_add(LINES_AROUND));
        near.next().is_some()
    };
    let mut lines =
        std::collections::BTreeMap::from_iter(visited.iter().map(|it| (*it, String::new())));
    let known = source.lines.iter().filter(|it| is_near(it.0));
    lines.extend(known.map(|(number, text)| (*number, clipped(text))));
    let mut excerpt = source.clone();
    excerpt.lines = lines.into_iter().collect();
    excerpt
}

/// Values go as text, since a script's numbers have only 53 bits.
fn data(stepping: &Stepping) -> String {
    let safe = |text: &str| escaped(clipped(text).chars());
    let pairs = |values: &Map<String, Value>| {
        Vec::from_iter(
            values
                .iter()
                .map(|(name, it)| [safe(name), safe(&shown(it))]),
        )
    };
    let walk = &stepping.walk;
    let files: HashMap<_, _> = stepping
        .sources
        .iter()
        .map(|it| &it.file)
        .zip(0..)
        .collect();
    let steps = walk.steps.iter().map(|it| {
        json!([
            files.get(&it.file),
            it.line,
            it.call,
            pairs(&it.changed),
            pairs(&it.read),
            pairs(&it.wrote)
        ])
    });
    let calls = walk.calls.iter().zip(walk.depths()).map(|(it, depth)| {
        json!([
            safe(it.function.as_deref().unwrap_or("(unnamed)")),
            it.caller,
            it.line,
            depth
        ])
    });
    let all = json!({
        "files": Vec::from_iter(stepping.sources.iter().map(|it| safe(&it.file))),
        "globals": Vec::from_iter(walk.globals.iter().map(|it| safe(it))),
        "steps": Vec::from_iter(steps),
        "calls": Vec::from_iter(calls),
    });
    terminal_safe_json(&all.to_string()).trim_end().to_owned()
}

//! Shader source, as text.

use crashtrace_analysis::{
    Certainty, Excerpt, Location, Loop, MemoryValue, Report, ShaderInfo, SourceKind, Suspect,
    VerdictKind, spelling,
};

use super::findings;
use super::suspects::shader_title;
use crate::render::escape::escaped;
use crate::render::page::{Page, folded};

const LISTED: usize = 12;
const LOOP_VALUES: usize = 3;
const SHADERS: usize = 8;
const SHADERS_WITH_SOURCE: usize = 3;

/// Such as `particles.glsl:42 in integrate`.
pub fn place(location: &Location) -> String {
    let mut text = format!("{}:{}", location.file, location.line);
    text.extend(location.function.as_ref().map(|name| format!(" in {name}")));
    text + kind_note(location.source.kind)
}

fn kind_note(kind: SourceKind) -> &'static str {
    match kind {
        SourceKind::Decompiled => ", decompiled",
        SourceKind::Disassembly => ", disassembly",
        _ => "",
    }
}

/// What stands under the report's one line.
pub fn note(report: &Report) -> String {
    findings::note(report).unwrap_or(match report.verdict.kind {
        VerdictKind::DivergentBarrier => "the barrier".into(),
        VerdictKind::Miscompile => "the first line known to differ".into(),
        _ => "the access".into(),
    })
}

/// Such as `offset 516 of "materials", set 0 binding 1`.
pub fn holder(value: &MemoryValue) -> String {
    let buffer = value.buffer.as_ref().map(|name| match value.offset {
        Some(offset) => format!("offset {offset} of \"{name}\""),
        None => format!("\"{name}\""),
    });
    Vec::from_iter(buffer.into_iter().chain(value.binding.clone())).join(", ")
}

pub fn locations(page: &mut Page, report: &Report) {
    places(page, report);
    let line = |it: &MemoryValue| {
        let mut line = it.name.clone();
        line.extend(it.value.as_ref().map(|value| format!(" = {value}")));
        line.extend(it.points_to.as_ref().map(|target| format!(" -> {target}")));
        let purpose = spelling(it.used_for).replace('_', " ");
        match holder(it) {
            holder if holder.is_empty() => format!("{line}  ({purpose})"),
            holder => format!("{line}  ({purpose}; {holder})"),
        }
    };
    page.section(
        "values in memory at the dump (inferred)",
        folded(report.values.iter().map(line), LISTED),
    );
}

fn places(page: &mut Page, report: &Report) {
    let exit_of = |found| format!("its exit depends on {}", inputs(report, found));
    let loops = match (&report.loops[..], &report.location) {
        ([only], _) => with_callers(&only.location, &exit_of(only)),
        ([], Some(location)) => {
            page.section("source", with_callers(location, &note(report)));
            if report.verdict.kind != VerdictKind::DivergentBarrier {
                page.section("values", findings::values(report));
            }
            return;
        }
        (all, _) => folded(
            all.iter()
                .map(|it| format!("{}  <- {}", one_line(&it.location), exit_of(it))),
            LISTED,
        ),
    };
    page.section(
        "accesses that can be the one",
        folded(report.location_candidates.iter().map(one_line), LISTED),
    );
    page.section("loops whose exit depends on data", loops);
}

fn with_callers(location: &Location, note: &str) -> Vec<String> {
    let mut lines = annotated(location, note);
    for frame in location.call_stack.iter().skip(1).take(LISTED) {
        let function = frame.function.as_deref().unwrap_or("a function");
        lines.push(match frame.file.as_ref().zip(frame.line) {
            Some((file, at)) => format!("called from {function} at {file}:{at}"),
            None => format!("called from {function}"),
        });
    }
    lines
}

/// What a loop's exit depends on. Values are given only where they are surely the stuck command's.
pub fn inputs(report: &Report, found: &Loop) -> String {
    let culprit = report.suspects.first().filter(|it| {
        it.certainty != Certainty::Possible && it.shaders.contains(&found.location.shader)
    });
    let with_value = |name: &String| {
        let pushed = culprit.and_then(|it| it.state.as_ref());
        let mut named = pushed
            .into_iter()
            .flat_map(|it| &it.push_constants)
            .filter(|it| it.name == *name);
        match (named.next().and_then(|it| it.value.as_ref()), named.next()) {
            (Some(value), None) => format!("`{name}` = {value}"),
            _ => format!("`{name}`"),
        }
    };
    let mut inputs: Vec<_> = found
        .push_constants
        .iter()
        .take(LISTED)
        .map(with_value)
        .collect();
    inputs.extend(found.values.iter().take(LOOP_VALUES).map(|it| {
        let mut text = format!("`{}`", it.name);
        text.extend(it.value.as_ref().map(|value| format!(" = {value}")));
        text.extend(it.buffer.as_ref().map(|name| format!(" in \"{name}\"")));
        text
    }));
    inputs.extend((found.reads_memory && found.values.is_empty()).then(|| "memory".to_owned()));
    match inputs.is_empty() {
        true if found.location.certainty != Certainty::Possible => {
            "no buffer or push constant".into()
        }
        true => "data".into(),
        false => inputs.join(", "),
    }
}

fn one_line(location: &Location) -> String {
    let mut line = place(location);
    line.extend(
        location
            .text
            .as_ref()
            .map(|text| format!(": {}", shown(text.trim()))),
    );
    line
}

fn annotated(location: &Location, note: &str) -> Vec<String> {
    let mut lines = vec![format!("--> {}", place(location))];
    lines.extend(numbered(&location.source, Some((location.line, note))));
    lines
}

/// As it will be printed, so that its width is known.
fn shown(text: &str) -> String {
    escaped(text.replace('\t', "    ").trim_end().chars())
}

/// Compilers' columns are often wrong, so the carets span the whole line.
fn numbered(excerpt: &Excerpt, marked: Option<(u32, &str)>) -> Vec<String> {
    let width = excerpt
        .lines
        .last()
        .map_or(0, |(number, _)| number.to_string().len());
    let mut lines = Vec::new();
    for (number, text) in &excerpt.lines {
        let text = shown(text);
        lines.push(format!("{number:>width$} | {text}"));
        if let Some((_, note)) = marked.filter(|(line, _)| line == number) {
            let code = text.trim_start_matches(' ');
            let indent = " ".repeat(text.len() - code.len());
            let carets = "^".repeat(code.chars().count().max(1));
            lines.push(format!("{:width$} | {indent}{carets} {note}", ""));
        }
    }
    lines
}

fn may_hold_the_bug(report: &Report, shader: &ShaderInfo) -> bool {
    use VerdictKind::*;
    let is_it = |hash: &String| shader.hash.as_ref() == Some(hash);
    let runs_it = |it: &Suspect| it.shaders.iter().any(is_it);
    match (&report.location, report.suspects.first()) {
        (Some(location), _) if location.certainty != Certainty::Possible => is_it(&location.shader),
        _ if !matches!(
            report.verdict.kind,
            PageFault | OutOfBounds | LongRunning | Unknown
        ) =>
        {
            false
        }
        (_, Some(first)) if first.certainty != Certainty::Possible => runs_it(first),
        _ => report.suspects.iter().all(runs_it),
    }
}

pub fn shaders(page: &mut Page, report: &Report) {
    let located = report
        .location
        .iter()
        .chain(report.loops.iter().map(|it| &it.location));
    let quoted: Vec<_> = located
        .filter(|it| it.text.is_some() && report.loops.len() < 2)
        .map(|it| &it.shader)
        .collect();
    for (index, shader) in report.shaders.iter().take(SHADERS).enumerate() {
        let mut lines = vec![format!("debug info: {}", spelling(shader.debug_info))];
        lines.extend(shader.lookup.iter().map(|step| format!("- {step}")));
        let constants = shader.specialization.iter();
        lines.extend(folded(
            constants.map(|(id, bytes)| format!("specialization constant {id}: bytes {bytes}")),
            LISTED,
        ));
        let is_quoted = shader
            .hash
            .as_ref()
            .is_some_and(|hash| quoted.contains(&hash));
        if let Some(source) = shader.source.as_ref().filter(|_| {
            index < SHADERS_WITH_SOURCE && !is_quoted && may_hold_the_bug(report, shader)
        }) {
            let file = Some(&*source.file)
                .filter(|it| !it.is_empty())
                .unwrap_or("(unnamed)");
            lines.push(format!("--> {file}{}", kind_note(source.kind)));
            lines.extend(numbered(source, None));
        }
        let hash = shader.hash.as_deref().unwrap_or("no SPIR-V");
        page.section(&format!("shader {}, {hash}", shader_title(shader)), lines);
    }
    if let Some(more @ 1..) = report.shaders.len().checked_sub(SHADERS) {
        page.section(
            "other shaders",
            [format!(
                "{more} (see --format json, or `crashtrace extract`)"
            )],
        );
    }
}

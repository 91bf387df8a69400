//! What guards found, as text.

use crashtrace_analysis::{Report, VerdictKind, spelling};

use super::source::place;
use crate::render::page::{Page, folded};

const LISTED: usize = 12;

/// Whether the verdict rests on the first finding.
pub fn is_verdicts(report: &Report) -> bool {
    let first = report.findings.first();
    first.is_some_and(|it| it.summary == report.verdict.summary.trim_end_matches(" (simulated)"))
}

/// What stands under the marked line: who ran it, and with which values.
pub fn note(report: &Report) -> Option<String> {
    let first = report.findings.first().filter(|_| is_verdicts(report))?;
    let what = match first.kind {
        VerdictKind::EndlessLoop => "the loop",
        VerdictKind::Breakpoint => "the breakpoint",
        _ => "the access",
    };
    Some(format!("{what}, in {}", first.invocation))
}

pub fn values(report: &Report) -> Vec<String> {
    let values = report
        .location
        .iter()
        .flat_map(|it| it.values.iter().flatten());
    values
        .map(|(name, value)| format!("{name} = {value}"))
        .collect()
}

/// Those that the verdict is not about.
pub fn others(page: &mut Page, report: &Report) {
    let others = report.findings.iter().skip(is_verdicts(report).into());
    let lines = others.map(|it| {
        let at = it
            .location
            .as_ref()
            .map_or(format!("shader {}", it.shader), place);
        let (kind, certainty) = (spelling(it.kind), spelling(it.certainty));
        format!(
            "- {kind} ({certainty}) at {at}, {}: {}",
            it.invocation, it.summary
        )
    });
    page.section("other findings of guards", folded(lines, LISTED));
}

//! The text report: what to look at first, then why, then everything around it.

use crashtrace_analysis::{Report, spelling};

use super::{context, findings, source, stacks, suspects};
use crate::render::origin;
use crate::render::page::{ALARM, HEADING, Page};

fn opening(report: &Report) -> Page {
    let mut page = Page::default();
    let verdict = &report.verdict;
    let (kind, certainty) = (spelling(verdict.kind), spelling(verdict.certainty));
    page.styled([
        (ALARM, kind),
        (HEADING, format!(" ({certainty}): {}", verdict.summary)),
    ]);
    if let Some(location) = &report.location {
        let mut note = spelling(location.certainty);
        if let [only] = &report.loops[..] {
            note += &format!(
                ": a loop whose exit depends on {}",
                source::inputs(report, only)
            );
        }
        page.line(format!("  --> {} ({note})", source::place(location)));
    }
    page
}

/// The verdict and its line.
pub fn headline(report: &Report) -> String {
    opening(report).finish()
}

pub fn render(report: &Report) -> String {
    let (mut page, verdict) = (opening(report), &report.verdict);
    suspects::list(&mut page, report);
    source::locations(&mut page, report);
    report
        .replay
        .iter()
        .for_each(|it| origin::sections(&mut page, it));
    stacks::sections(&mut page, report);
    page.section(
        "evidence",
        verdict.evidence.iter().map(|it| format!("- {it}")),
    );
    page.section("next step", [verdict.next_step.clone()]);
    findings::others(&mut page, report);
    suspects::bound_state(&mut page, report);
    context::events(&mut page, report);
    context::marker_tree(&mut page, report);
    source::shaders(&mut page, report);
    page.section("missing", report.missing.iter().map(|it| format!("- {it}")));
    context::system(&mut page, report);
    page.finish()
}

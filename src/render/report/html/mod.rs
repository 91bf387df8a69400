//! The report as one page: the verdict first, then what it rests on.

mod address_space;
mod context;
mod highlight;
mod numbers;
mod profile;
mod source;
mod stacks;
mod stepper;
mod suspects;
mod tree;
mod verdict;
mod wait_graph;

use crashtrace_analysis::views::Overview;
use maud::Markup;

use crate::render::html::{Document, Section};
pub use verdict::{certainty, kind_title, with_code};

/// `losses` are those of a damaged dump.
pub fn render(overview: &Overview, losses: &[String]) -> String {
    document(overview, losses).render()
}

pub fn document(overview: &Overview, losses: &[String]) -> Document {
    let report = &overview.report;
    let sections: [(_, _, Markup); 12] = [
        ("source", "Source", source::locations(report)),
        ("replay", "Replay", stepper::section(overview)),
        ("code", "CPU code", stacks::section(report)),
        ("findings", "Other findings", source::other_findings(report)),
        ("memory", "Address space", address_space::section(overview)),
        ("waits", "Waits", wait_graph::section(overview)),
        ("suspects", "Suspects", suspects::section(report)),
        ("markers", "Markers", tree::section(overview)),
        ("shaders", "Shaders", source::shaders(report)),
        ("missing", "Missing", context::missing(report)),
        ("application", "Application", context::application(report)),
        ("system", "System", context::system(report)),
    ];
    let sections = sections
        .into_iter()
        .filter(|(_, _, body)| !body.0.is_empty());
    Document {
        title: format!(
            "{}: {}",
            kind_title(report.verdict.kind),
            report.application.name
        ),
        index: None,
        opening: verdict::opening(overview, losses),
        sections: sections
            .map(|(id, title, body)| Section { id, title, body })
            .collect(),
        style: concat!(
            include_str!("report.css"),
            include_str!("tree.css"),
            include_str!("stepper.css")
        ),
        script: concat!(
            include_str!("tree_search.js"),
            include_str!("tree.js"),
            include_str!("stepper.js")
        ),
        data: tree::data(&overview.outline),
    }
}

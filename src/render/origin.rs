//! Where the bad value came from, as text.

use crashtrace_analysis::{LinkKind, MemoryKind, OriginLink, ReplayResult};

use crate::render::page::Page;
use crate::render::values::shown;

pub const HEADING: &str = "where the bad value came from (inferred)";
pub const OTHERS: &str = "what else went into it";

pub fn sections(page: &mut Page, result: &ReplayResult) {
    let line = |link: &OriginLink| {
        let name = link.name.as_ref().map(|it| format!("{it} = "));
        let place = place(link).map(|it| format!(" at {it}"));
        let [name, place] = [name, place].map(Option::unwrap_or_default);
        format!("{name}{}, {}{place}", shown(&link.value), source(link))
    };
    page.section(HEADING, result.origin.iter().map(line));
    page.section(OTHERS, result.other_reads.iter().map(line));
}

pub fn place(link: &OriginLink) -> Option<String> {
    Some(format!("{}:{}", link.file.as_ref()?, link.line?))
}

/// Such as `read from offset 308 of "pixels" (set 0 binding 0)`.
pub fn source(link: &OriginLink) -> String {
    let offset = link
        .offset
        .map(|it| format!("offset {it} of "))
        .unwrap_or_default();
    let descriptor = link.descriptor.map(|it| match it.element {
        0 => format!("set {} binding {}", it.set, it.binding),
        element => format!("set {} binding {} element {element}", it.set, it.binding),
    });
    let way = descriptor.or(link.address.map(|it| format!("address {it}")));
    let from = match (link.kind, link.memory, &link.buffer, way) {
        (LinkKind::Supplied, ..) => return "given by the GPU".into(),
        (LinkKind::Unset, ..) => return "as the variable was never set".into(),
        (LinkKind::Condition, ..) => return "the last test of it".into(),
        (_, None, ..) => return "computed".into(),
        (_, _, Some(buffer), Some(way)) => format!("{offset}\"{buffer}\" ({way})"),
        (_, _, _, Some(way)) => format!("{offset}{way}"),
        (_, Some(MemoryKind::PushConstants), ..) => format!("{offset}the push constants"),
        (_, Some(MemoryKind::Input), ..) => "the shader's inputs".into(),
        (_, Some(MemoryKind::Shared), ..) => "shared memory".into(),
        _ => "memory".into(),
    };
    format!("read from {from}")
}

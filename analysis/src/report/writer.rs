//! The failed checks, and the command that wrote the bad data.

use crate::evidence::address::Span;
use crate::evidence::case::Case;
use crate::evidence::objects::{name, name_or_handle};
use crate::model::{Certainty, FailedCheck, Report, VerdictKind, Writer};
use crate::verdict::{Findings, Judgement, failed_check, writer};

const MAX_CHECKS: usize = 32;
const LABEL_DEPTH: usize = 64;

/// `report` has its suspects and its location.
pub(super) fn add(case: &Case, findings: &Findings, judgement: &Judgement, report: &mut Report) {
    let failures = findings.failures.iter().take(MAX_CHECKS);
    report.failed_checks.extend(failures.map(|it| FailedCheck {
        kind: it.violation.kind,
        summary: failed_check::sentence(case, it),
        is_suspect: !it.ranks.is_empty(),
    }));
    report.writer = match judgement.is_by_writer {
        true => seen_by_guard(case, report),
        false => last_writer(case, findings, judgement),
    };
    if report.writer.is_none() && judgement.verdict.kind == VerdictKind::BadIndirectArguments {
        report.missing.push("what wrote the arguments: no unfinished command is known to, so it was the host, finished work, or a shader through an address from memory".into());
    }
}

fn seen_by_guard(case: &Case, report: &Report) -> Option<Writer> {
    let suspect = report.suspects.first()?;
    let hit = case.map.owner(Span::at(report.fault.as_ref()?.address?.0));
    Some(Writer {
        command: suspect.command.clone(),
        labels: suspect.labels.clone(),
        pipeline: suspect.pipeline.clone(),
        buffer: hit.map(|it| name_or_handle(it.object)),
        location: report.location.clone(),
        certainty: report.verdict.certainty,
    })
}

fn last_writer(case: &Case, findings: &Findings, judgement: &Judgement) -> Option<Writer> {
    let candidates = writer::candidates(case, &findings.traffic, judgement);
    let first = candidates.first().filter(|it| it.buffer.is_some())?;
    let stream = &case.execution.streams[first.write.queue];
    let entry = &stream.entries[first.write.position];
    Some(Writer {
        command: crate::wording::clipped(&entry.command()?.name),
        labels: stream.labels.path(entry.place.label, LABEL_DEPTH),
        pipeline: first
            .write
            .pipeline
            .and_then(|it| name(case.objects().get(it)?)),
        buffer: first.buffer.map(|it| case.objects().name(it)),
        location: None,
        certainty: match case.snapshot.commands_are_cut {
            true => Certainty::Possible,
            false => first.certainty,
        },
    })
}

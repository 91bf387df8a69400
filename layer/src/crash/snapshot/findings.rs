//! A guard's findings in the snapshot.

use std::sync::Arc;

use crashtrace_dump::{
    CommandPosition, GuardFinding, {self as dump},
};

use super::catalog::Catalog;
use crate::features::guard::findings::{Findings, GuardedSubmission, Occurrence};
use crate::track::{Execution, Submission};

/// Per finding whose command is not known.
const MAX_RUNS: usize = 16;
/// Each lists the instructions of its shader that add to it.
const MAX_RECORDINGS: usize = 16;

/// The submissions that a dump of these findings lists, oldest first, with their queues' positions.
pub fn submissions(findings: &Findings, gaps: &mut Vec<String>) -> Vec<(u32, Submission)> {
    let mut listed: Vec<&Arc<GuardedSubmission>> = Vec::new();
    for found in &findings.found {
        let count = if found.command.is_some() { 1 } else { MAX_RUNS };
        if found.command.is_none() && found.runs.len() > count {
            gaps.push(format!(
                "only the first {count} of the {} submissions that may have run shader {} are listed",
                found.runs.len(),
                found.details.shader
            ));
        }
        listed.extend(found.runs.iter().take(count));
    }
    listed.sort_by_key(|run| run.submission.serial);
    listed.dedup_by_key(|run| run.submission.serial);
    gaps.dedup();
    listed
        .iter()
        .map(|run| (run.queue, run.submission.clone()))
        .collect()
}

pub fn describe(
    findings: &Findings,
    snapshot: &dump::Snapshot,
    catalog: &mut Catalog,
) -> dump::Guard {
    let is_listed = |position: &CommandPosition| {
        let mut submissions = snapshot.queues.iter().flat_map(|queue| &queue.submissions);
        // Where commands are left out, the path would lead to another.
        !snapshot.commands_are_cut
            && submissions.any(|submission| submission.serial == position.submission)
    };
    let finding = |found: &Occurrence| GuardFinding {
        command: position(found).filter(is_listed),
        resource: match &found.buffer {
            Some(buffer) => Some(catalog.include(buffer)),
            None => (found.descriptor).and_then(|it| catalog.refer(it.resource(), it.epoch)),
        },
        ..found.details.clone()
    };
    let mut all = Vec::from_iter(findings.found.iter().map(finding));
    let mut recorded = Vec::from_iter(all.iter_mut().filter(|it| it.recording.is_some()));
    recorded.sort_by_key(|it| it.ambiguous);
    for finding in recorded.into_iter().skip(MAX_RECORDINGS) {
        finding.recording = None;
        finding.unrecorded = Some(format!("a dump holds {MAX_RECORDINGS} logs at most"));
    }
    dump::Guard {
        findings: all,
        dropped_findings: findings.dropped,
        maybe_compiling: findings.maybe_compiling.clone(),
        ..dump::Guard::default()
    }
}

fn position(found: &Occurrence) -> Option<CommandPosition> {
    let (command, submission) = (found.command?, &found.runs.first()?.submission);
    let mut places = Vec::new();
    for (batch, range) in (0..).zip(&submission.batches) {
        let mut executions = submission.executions[range.executions.clone()].iter();
        let mut paths = Vec::new();
        let mut buffer = 0;
        while walk(&mut executions, command, &[buffer], &mut paths).is_some() {
            buffer += 1;
        }
        places.extend(paths.into_iter().map(|path| (batch, path)));
    }
    let repeated = places.len() > 1 || found.runs.len() > 1;
    let (batch, path) = places.into_iter().next()?;
    Some(CommandPosition {
        submission: submission.serial,
        batch,
        path,
        repeated,
    })
}

/// Takes the next execution and those of its secondaries, and adds each path to the command.
fn walk<'a>(
    executions: &mut impl Iterator<Item = &'a Execution>,
    command @ (id, index): (u32, u32),
    path: &[u32],
    paths: &mut Vec<Vec<u32>>,
) -> Option<()> {
    if let Some(recording) = &executions.next()?.recording {
        paths.extend((recording.id == id).then(|| [path, &[index]].concat()));
        for (entry, count) in recording.executions_of_secondaries() {
            for secondary in 0..count as u32 {
                walk(
                    executions,
                    command,
                    &[path, &[entry as u32, secondary]].concat(),
                    paths,
                )?;
            }
        }
    }
    Some(())
}

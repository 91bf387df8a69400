//! Memory ran out shortly before the loss.

use crashtrace_dump::{FailedCall, Heap, LogEventKind, Process, SubmissionState, Trigger};

use super::Judgement;
use crate::evidence::case::Case;
use crate::evidence::diagnosis::{Diagnosis, Placement};
use crate::model::{Certainty, Verdict, VerdictKind};
use crate::wording::{bytes, clipped, duration, listed};

/// A failure counts if it came this long before the work was submitted, or later.
const SHORTLY_MS: u64 = 5000;

fn recent_failures<'a>(case: &Case<'a>) -> impl DoubleEndedIterator<Item = &'a FailedCall> {
    let oldest = case.oldest_submit_ms();
    let reach = oldest.unwrap_or(0).saturating_add(SHORTLY_MS);
    (case.snapshot.memory.failures.iter()).filter(move |it| it.ms_ago <= reach)
}

/// A lack of memory has a submit refused. It resets no work that has begun.
fn was_cut_short(case: &Case) -> bool {
    (case.snapshot.submissions()).any(|it| it.state == SubmissionState::CutShort)
}

fn overfull<'a>(case: &Case<'a>) -> Option<(usize, &'a Heap)> {
    (case.snapshot.memory.heaps.iter().enumerate()).find(|(_, it)| it.is_over_budget())
}

fn describe_failure(failure: &FailedCall) -> String {
    let size = failure
        .size
        .map(|it| format!(" of {}", bytes(it)))
        .unwrap_or_default();
    format!(
        "{}{size} failed with {}",
        clipped(&failure.call),
        clipped(&failure.result)
    )
}

fn describe_heap(index: usize, heap: &Heap) -> String {
    let kind = if heap.is_device_local {
        " (device-local)"
    } else {
        ""
    };
    let limit = match heap.budget {
        Some(budget) => format!("a budget of {}", bytes(budget)),
        None => format!("{}; the driver gives no budget", bytes(heap.size)),
    };
    format!(
        "heap {index}{kind} has {} allocated by this device and {} in use, of {limit}",
        bytes(heap.allocated),
        bytes(heap.used())
    )
}

/// A call has failed for good. That explains an access to no known resource, but not one to any other.
pub(super) fn after_failure(
    case: &Case,
    diagnosis: Option<&Diagnosis>,
    is_hang: bool,
) -> Option<Judgement> {
    let is_unplaced =
        diagnosis.is_none_or(|it| matches!(it.placement, Placement::Null | Placement::Unmapped));
    let is_crash = case.snapshot.trigger.is_loss() || case.snapshot.trigger == Trigger::Signal;
    let failure = recent_failures(case)
        .rfind(|it| !it.was_retried)
        .filter(|_| is_unplaced && is_crash && !super::reset::has_timed_out(case))?;
    let is_open = is_hang && !case.execution.suspects.is_empty()
        || diagnosis.is_none() && was_cut_short(case)
        || diagnosis.is_some_and(|it| matches!(it.placement, Placement::Unmapped));
    Some(Judgement {
        subjects: vec![clipped(&failure.call)],
        blamed: diagnosis.map(|it| it.blamed.clone()).unwrap_or_default(),
        ..judgement(
            if is_open {
                Certainty::Possible
            } else {
                Certainty::Inferred
            },
            format!(
                "{} {} before the crash",
                describe_failure(failure),
                duration(failure.ms_ago)
            ),
            "check that call's result, and use nothing that depends on it; then use less memory, or keep to VK_EXT_memory_budget",
        )
    })
}

/// For a loss that nothing else explains.
pub(super) fn over_budget(case: &Case) -> Option<Judgement> {
    case.snapshot.trigger.is_loss().then_some(())?;
    let next_step = "use less memory, or keep to VK_EXT_memory_budget: a driver may refuse work whose memory it cannot make resident";
    if case
        .snapshot
        .system
        .has_logged(LogEventKind::OutOfMemory, Process::Unknown)
    {
        return Some(judgement(
            match was_cut_short(case) {
                true => Certainty::Possible,
                false => Certainty::Inferred,
            },
            "the kernel had too little memory for a submission".into(),
            next_step,
        ));
    }
    let (index, _) = overfull(case)?;
    Some(judgement(
        Certainty::Possible,
        format!("heap {index} was over its budget at the loss"),
        next_step,
    ))
}

fn judgement(certainty: Certainty, summary: String, next_step: &str) -> Judgement {
    Judgement {
        verdict: Verdict {
            kind: VerdictKind::OutOfMemory,
            certainty,
            summary,
            evidence: Vec::new(),
            next_step: next_step.into(),
        },
        is_command_incidental: true,
        ..Judgement::default()
    }
}

/// For any verdict. It is empty where memory was not short.
pub(super) fn evidence(case: &Case) -> Vec<String> {
    let memory = &case.snapshot.memory;
    let line = |it: &FailedCall| {
        let retried = if it.was_retried {
            "; a like allocation then succeeded"
        } else {
            ""
        };
        format!(
            "{} in frame {}, {} before the dump{retried}",
            describe_failure(it),
            it.frame,
            duration(it.ms_ago)
        )
    };
    let mut lines = Vec::from_iter(recent_failures(case).rev().take(3).map(line));
    let asked = recent_failures(case)
        .rev()
        .find_map(|it| Some((it.heap? as usize, memory.heaps.get(it.heap? as usize)?)));
    if let Some((index, heap)) = overfull(case).or(asked) {
        lines.push(describe_heap(index, heap));
        let largest = memory.largest.iter().filter(|it| it.heap as usize == index);
        let largest = listed(largest.map(|it| match &it.name {
            Some(name) => format!("\"{}\" ({})", clipped(name), bytes(it.size)),
            None => bytes(it.size),
        }));
        lines.extend(
            (!largest.is_empty()).then(|| format!("its largest allocations are {largest}")),
        );
    }
    lines
}

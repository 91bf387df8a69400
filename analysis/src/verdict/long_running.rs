//! Work took too long: one slow or stuck command, or too many in one submission.

use crashtrace_dump::{Effect, Submission, SubmissionState, Trigger};

use super::{Judgement, reset};
use crate::evidence::address::has_fault;
use crate::evidence::case::Case;
use crate::evidence::shaders::Shader;
use crate::model::{Certainty, Timing, Verdict, VerdictKind};
use crate::wording::{counted, duration, listed};

/// One advance may be just the start of the work.
const MIN_ADVANCES: u32 = 2;

/// The queue and submission of the first suspect; with none, the one pending longest.
fn oldest_work<'a>(case: &Case<'a>) -> Option<(usize, &'a Submission)> {
    if let Some(first) = case.execution.suspects.first() {
        return Some((first.queue, case.submission_of(0)));
    }
    let queues = case.snapshot.queues.iter().enumerate();
    let busy = queues.filter_map(|(index, it)| {
        Some((
            index,
            it.submissions
                .iter()
                .find(|it| it.state != SubmissionState::Rejected)?,
        ))
    });
    busy.max_by_key(|(_, submission)| submission.submitted_ms_ago)
}

pub(crate) fn timing(case: &Case) -> Option<Timing> {
    let (queue, submission) = oldest_work(case)?;
    let queue = &case.snapshot.queues[queue];
    // What the program did after the work had ended is no part of the GPU's time.
    let since_submit_ms = submission
        .submitted_ms_ago
        .saturating_sub(submission.ended_ms_ago.unwrap_or(0));
    Some(Timing {
        since_submit_ms,
        no_progress_ms: queue.no_progress_ms,
        // Advancing: no single command accounts for half of the time.
        markers_advancing: !queue.stalled
            && queue.advances >= MIN_ADVANCES
            && queue.no_progress_ms < since_submit_ms / 2,
    })
}

pub(super) fn judge(case: &Case) -> Option<Judgement> {
    let timing = timing(case)?;
    let is_advancing = timing.markers_advancing && case.snapshot.trigger != Trigger::Watchdog;
    let mut verdict = if is_advancing {
        // The dump may have caught the queue between two commands, so there need be no suspect.
        too_much_work(case, &timing)?
    } else {
        case.execution.entry(case.execution.suspects.first()?)?;
        slow_command(case, &timing)
    };
    verdict.kind = VerdictKind::LongRunning;
    verdict.certainty = Certainty::Inferred;
    if let Some(doubt) = reset::doubt(oldest_work(case)?.1, timing.since_submit_ms) {
        verdict.certainty = Certainty::Possible;
        verdict.evidence.push(doubt.into());
    }
    let snapshot = case.snapshot;
    if snapshot
        .device_fault
        .as_ref()
        .is_some_and(|it| it.timed_out)
    {
        verdict.certainty = Certainty::Observed;
        verdict
            .evidence
            .push("the driver says that its own timeout ended the work".into());
    } else if !snapshot.device.reports_faults && !snapshot.device.is_cpu {
        verdict.evidence.push(
            "this driver reports no faults, so a bad memory access would look the same".into(),
        );
    } else if snapshot.trigger.is_loss() && !snapshot.device.reports_faults {
        verdict.evidence.push(
            "this driver reports no faults, so a fault that lost the device would look the same"
                .into(),
        );
    } else if snapshot.trigger.is_loss() {
        verdict.evidence.extend(without_address(case));
    }
    Some(Judgement {
        verdict,
        subjects: is_advancing
            .then(|| first_label(case))
            .flatten()
            .into_iter()
            .collect(),
        is_command_incidental: is_advancing,
        is_driver_in_doubt: !is_advancing && is_free_of_loops(case),
        ..Judgement::default()
    })
}

/// Why a loss or a reset has no fault address, if it has none.
pub(super) fn without_address(case: &Case) -> Option<String> {
    let snapshot = case.snapshot;
    let why = match (snapshot.device.reports_faults, snapshot.trigger) {
        _ if has_fault(snapshot) => return None,
        (false, _) => "this driver reports no faults",
        (true, Trigger::Reset) => {
            "the driver may be asked for a fault only after a loss, so a bad memory access would look the same"
        }
        (true, _) => "the driver reported no fault address",
    };
    Some(why.into())
}

/// Tells one overlong submission from another, wherever in it the dump came.
fn first_label(case: &Case) -> Option<String> {
    let (_, submission) = oldest_work(case)?;
    let buffers = submission.batches.iter().flat_map(|it| &it.command_buffers);
    buffers
        .flat_map(|it| &it.commands)
        .find_map(|it| match &it.effect {
            Some(Effect::BeginLabel { text }) => Some(text.clone()),
            _ => None,
        })
}

/// Such shaders hang only if they are miscompiled.
fn is_free_of_loops(case: &Case) -> bool {
    let has_none = |it: &Shader| {
        it.code
            .as_ref()
            .is_some_and(|it| it.analysis.loops.is_empty())
    };
    !case.shaders.is_empty() && case.shaders.iter().all(has_none)
}

fn too_much_work(case: &Case, timing: &Timing) -> Option<Verdict> {
    let (queue, submission) = oldest_work(case)?;
    let stream = &case.execution.streams[queue];
    let progress = &case.execution.progress[queue];
    let spans = stream
        .batches
        .iter()
        .filter(|it| it.submission.serial == submission.serial);
    let positions = spans.flat_map(|it| it.positions.clone());
    let (mut all, mut finished) = (0_usize, 0_usize);
    for position in positions {
        let entry = &stream.entries[position];
        if let (Some(Effect::Action { .. }), Some(class)) = (entry.effect(), entry.class()) {
            all += 1;
            finished += usize::from(entry.place.finished || progress.is_cleared(class, position));
        }
    }
    Some(Verdict {
        summary: format!(
            "submission {} was still advancing {} after its submit: it holds too much work, and no single command was stuck",
            submission.serial,
            duration(timing.since_submit_ms)
        ),
        evidence: vec![
            format!(
                "markers were still advancing: they moved in {}, last {} before the end",
                counted(stream.queue.advances, "sample"),
                duration(timing.no_progress_ms)
            ),
            format!("{finished} of its {} had finished", counted(all, "command")),
        ],
        next_step: "split the submission into several vkQueueSubmit calls, each well under the system's limit \
                    (2 s on Windows)"
            .into(),
        ..Verdict::default()
    })
}

fn slow_command(case: &Case, timing: &Timing) -> Verdict {
    let leaders = case.leaders();
    let mut evidence = Vec::from_iter(standstill(case));
    if let [only] = leaders[..] {
        evidence.extend(amount_of_work(case, only));
    }
    let codes = case
        .shaders_of(0)
        .iter()
        .filter_map(|it| case.shaders[*it].code.as_ref());
    let loops: usize = codes.map(|code| code.analysis.loops.len()).sum();
    if loops > 0 {
        evidence.push(format!(
            "the first suspect's shaders have {} whose exit depends on data",
            counted(loops, "loop")
        ));
    }
    let only_waits = ["Query", "Wait"]
        .iter()
        .any(|it| case.command_name(0).contains(it));
    let next_step = match (leaders.len(), loops) {
        (2.., _) if case.can_markers_separate(&leaders) => {
            "run again with CRASHTRACE_MARKERS=sync to narrow the suspects down"
        }
        (_, 0) if only_waits => {
            "look for what the command waits for, and run under the Khronos validation layer"
        }
        (_, 0) => {
            "make the command do less: lower its counts, or split it over several submissions"
        }
        _ => {
            "check the exit of each listed loop against the values that it depends on; \
              if they all end, split the work over several submissions"
        }
    };
    Verdict {
        summary: format!(
            "{} is slow or stuck: unfinished {} after its submit",
            case.describe_any_of(&leaders),
            duration(timing.since_submit_ms)
        ),
        evidence,
        next_step: next_step.into(),
        ..Verdict::default()
    }
}

pub(super) fn standstill(case: &Case) -> Option<String> {
    let queue = case.describe_queue(case.execution.suspects.first()?.queue);
    Some(format!(
        "{queue} showed no progress for {}",
        duration(timing(case)?.no_progress_ms)
    ))
}

/// The counts among a suspect's arguments.
pub(super) fn amount_of_work(case: &Case, rank: usize) -> Option<String> {
    let command = case.command_of(rank)?;
    let name = case.command_name(rank);
    if let Some(Effect::Action {
        indirect: Some(indirect),
        ..
    }) = &command.effect
        && let Some(record) = indirect.words.get(..indirect.layout.words())
    {
        return Some(format!(
            "the indirect arguments of {name} begin with {record:?}"
        ));
    }
    let is_count =
        |name: &str| name.contains("Count") || matches!(name, "width" | "height" | "depth");
    let counts = command
        .arguments
        .to_map()
        .into_iter()
        .filter(|(name, value)| is_count(name) && value.is_number());
    let counts = listed(counts.map(|(name, value)| format!("{name} = {value}")));
    (!counts.is_empty()).then(|| format!("{name} was recorded with {counts}"))
}

//! The cause. Each kind of verdict has its file; this one decides between them.

mod bad_addresses;
mod bad_indirect;
mod deadlock;
mod divergent_barrier;
pub(crate) mod failed_check;
mod guard;
mod guard_wording;
mod host_wait;
pub(crate) mod likelihood;
mod logged;
mod long_running;
mod memory;
mod miscompile;
mod no_command;
mod out_of_bounds;
mod out_of_memory;
mod page_fault;
mod recovered;
mod reset;
mod runaway_loop;
mod unknown;
mod unrelated_fault;
mod use_after_free;
pub(crate) mod writer;

use crashtrace_dump::{ObjectId, SubmissionState, Trigger};
pub(crate) use long_running::timing;

use crate::checks::{self, Failure};
use crate::evidence::address::has_fault;
use crate::evidence::case::{Case, ShaderSite};
use crate::evidence::diagnosis::{Diagnosis, Placement};
use crate::evidence::traffic::Traffic;
use crate::model::{Certainty, FaultResource, Verdict, VerdictKind};

/// No driver's timeout is shorter, so a loss before this is not one.
const SHORTEST_TIMEOUT_MS: u64 = 150;
/// A requested dump shows a hang only where a queue has stood still for this long.
const STANDSTILL_MS: u64 = 2000;

#[derive(Default)]
pub(crate) struct Judgement {
    pub verdict: Verdict,
    /// The ranks of the suspects that the evidence points at. They go first in the report.
    pub blamed: Vec<usize>,
    /// The accesses that can be the bad one.
    pub sites: Vec<ShaderSite>,
    /// No access but those in `sites` can be.
    pub sites_are_all: bool,
    pub resource: Option<FaultResource>,
    /// Names that tell this bug from others in the same command.
    pub subjects: Vec<String>,
    /// Which command was running is chance, so it says nothing about the bug.
    pub is_command_incidental: bool,
    /// The subjects alone tell this bug from others.
    pub is_known_by_subjects: bool,
    /// Healthy programs show the same, so it explains no hang.
    pub is_often_harmless: bool,
    /// The buffer whose contents led the suspect astray.
    pub steering_buffer: Option<ObjectId>,
    /// The blamed command wrote the data that another went wrong on.
    pub is_by_writer: bool,
    /// The cause is known to lie outside the GPU work.
    pub clears_suspects: bool,
    /// Nothing of the application's explains it, so the driver or its compiler may be at fault.
    pub is_driver_in_doubt: bool,
    /// The index into `Case::traced_findings` of the guard's finding that it rests on.
    pub traced: Option<usize>,
}

/// What a verdict rests on, the strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    /// The fault's address leads to a suspect and to its resource.
    Traced,
    /// A suspect does what Vulkan forbids, or waits for what cannot come.
    Broken,
    /// The address lies in or next to a resource, and nothing ties that to a suspect.
    AddressAlone,
    /// Something is amiss that programs often live with.
    Circumstantial,
    /// It says what happened, and not why.
    Symptom,
    /// It is worth a line of evidence, and no more.
    Remark,
}

/// What the verdicts have to go by, beyond the case itself.
pub(crate) struct Findings<'a> {
    pub diagnosis: Option<Diagnosis<'a>>,
    pub traffic: Traffic<'a>,
    pub failures: Vec<Failure>,
}

impl<'a> Findings<'a> {
    pub fn of(case: &Case<'a>) -> Self {
        let traffic = Traffic::of(case);
        Self {
            diagnosis: crate::evidence::diagnosis::diagnose(case),
            failures: checks::run(case, &traffic),
            traffic,
        }
    }
}

pub(crate) fn judge(case: &Case, findings: &Findings) -> Judgement {
    let diagnosis = findings.diagnosis.as_ref();
    if let Some(after_ms) = case.snapshot.recovered_after_ms {
        return recovered::judge(case, after_ms);
    }
    let doubt = diagnosis.and_then(|it| unrelated_fault::doubt(case, it));
    let is_set_aside = doubt.as_ref().is_some_and(|it| it.is_set_aside);
    let has_fault = has_fault(case.snapshot) && !is_set_aside;
    let is_hang = !has_fault && ran_out_of_time(case);
    let mut judgement = strongest(case, findings, diagnosis.filter(|_| !is_set_aside), is_hang);
    if let Some(doubt) = doubt {
        doubt.weaken(&mut judgement);
    }
    // A guard, the kernel and a signal need no list of commands.
    if case.snapshot.commands_are_cut && judgement.traced.is_none() && !judgement.clears_suspects {
        judgement.verdict.certainty = Certainty::Possible;
        let why =
            "the dump lists only some of the pending commands, and the culprit may be another";
        judgement.verdict.evidence.push(why.into());
    }
    let context = [
        failed_check::evidence(case, &findings.failures, &judgement.verdict.summary),
        reset::evidence(case),
        logged::evidence(case, is_hang),
        out_of_memory::evidence(case),
    ];
    judgement
        .verdict
        .evidence
        .extend(context.into_iter().flatten());
    judgement
}

/// What a guard, the kernel or the shader itself says is taken. Otherwise each verdict proposes its
/// cause, and the weightiest wins; among equals, the earlier one.
fn strongest(
    case: &Case,
    findings: &Findings,
    diagnosis: Option<&Diagnosis>,
    is_hang: bool,
) -> Judgement {
    use Weight::*;
    let witnessed = miscompile::judge(case)
        .or_else(|| guard::judge(case, &findings.traffic))
        .or_else(|| reset::by_other(case))
        .or_else(|| logged::by_other(case))
        .or_else(|| unknown::application_signal(case))
        .or_else(|| unknown::shader_abort(case));
    if let Some(judgement) = witnessed {
        return judgement;
    }
    let trigger = case.snapshot.trigger;
    let is_crash = is_hang || trigger.is_loss() || trigger == Trigger::Signal;
    let with = |weight, judgement: Option<Judgement>| judgement.map(|it| (weight, it));
    let faulting = diagnosis.map_or(&[][..], |it| &it.blamed);
    let by_address = if faulting.is_empty() {
        AddressAlone
    } else {
        Traced
    };
    // A page fault explains itself only where a suspect's own pointer, or a live resource, lies there.
    let by_fault = match diagnosis {
        Some(it) if it.pointer.is_some() && matches!(it.placement, Placement::Null) => Traced,
        Some(it) if it.pointer.is_some() || matches!(it.placement, Placement::Live(_)) => {
            AddressAlone
        }
        _ => Symptom,
    };
    let by_bound_state = |it: Judgement| match it.verdict.certainty {
        _ if it.is_often_harmless && (is_hang || !is_crash) => (Remark, it),
        Certainty::Possible => (Circumstantial, it),
        _ => (Broken, it),
    };
    let by_values = |it: Judgement| match it.verdict.certainty {
        Certainty::Possible => (Circumstantial, it),
        _ => (Broken, it),
    };
    let by_arguments = |it: Judgement| match it.verdict.certainty {
        _ if !faulting.is_empty() => (Traced, it),
        Certainty::Possible if !is_crash => (Remark, it),
        _ => by_values(it),
    };
    let mut proposals = Vec::from_iter(
        [
            with(
                Traced,
                diagnosis.and_then(|it| bad_addresses::judge(case, it)),
            ),
            with(
                by_address,
                diagnosis.and_then(|it| use_after_free::at_address(case, it)),
            ),
            with(Broken, is_hang.then(|| deadlock::judge(case)).flatten()),
            use_after_free::in_bound_state(case).map(by_bound_state),
            bad_indirect::judge(case, &findings.traffic, faulting).map(by_arguments),
            with(
                Broken,
                (diagnosis.is_none() && (is_hang || trigger.is_loss()))
                    .then(|| guard::stalled_in_loop(case))
                    .flatten(),
            ),
            with(
                Circumstantial,
                is_hang.then(|| guard::stalled_in_compiler(case)).flatten(),
            ),
            is_hang
                .then(|| runaway_loop::explained(case, &findings.traffic).map(by_values))
                .flatten(),
            is_crash
                .then(|| failed_check::judge(case, &findings.failures, diagnosis, is_hang))
                .flatten(),
            (is_hang || trigger.is_loss())
                .then(|| divergent_barrier::judge(case, is_hang).map(by_values))
                .flatten(),
            with(
                by_address,
                diagnosis.and_then(|it| out_of_bounds::judge(case, it)),
            ),
            with(
                Circumstantial,
                out_of_memory::after_failure(case, diagnosis, is_hang),
            ),
            with(by_fault, page_fault::judge(case, diagnosis)),
            with(
                Symptom,
                is_hang.then(|| runaway_loop::stands_out(case)).flatten(),
            ),
            with(
                Symptom,
                is_hang.then(|| long_running::judge(case)).flatten(),
            ),
            with(Symptom, host_wait::judge(case)),
            with(Symptom, out_of_memory::over_budget(case)),
            with(Symptom, no_command::judge(case, is_hang)),
            with(Symptom, Some(unknown::otherwise(case, is_hang))),
        ]
        .into_iter()
        .flatten(),
    );
    proposals.sort_by_key(|it| it.0);
    let (_, mut best) = proposals.remove(0);
    // The checks and the memory have their own lines.
    let is_worth_a_line = |it: &&(Weight, Judgement)| {
        matches!(
            it.1.verdict.kind,
            VerdictKind::UseAfterFree | VerdictKind::BadIndirectArguments
        ) && it.1.subjects != best.subjects
            && it.0 != AddressAlone
            && is_crash
    };
    let others = Vec::from_iter(
        proposals
            .iter()
            .filter(is_worth_a_line)
            .map(|it| format!("less likely: {}", it.1.verdict.summary)),
    );
    best.verdict.evidence.extend(others);
    best
}

/// As far as can be told.
fn ran_out_of_time(case: &Case) -> bool {
    let snapshot = case.snapshot;
    let timing = timing(case).unwrap_or_default();
    match snapshot.trigger {
        Trigger::Watchdog => true,
        Trigger::DeviceLost | Trigger::Reset => {
            timing.since_submit_ms >= SHORTEST_TIMEOUT_MS
                || reset::has_timed_out(case)
                || logged::has_timed_out(case)
                || snapshot
                    .submissions()
                    .any(|it| it.state == SubmissionState::Stalled)
                || (snapshot.device_fault.as_ref()).is_some_and(|it| it.timed_out)
        }
        Trigger::Requested => timing.no_progress_ms >= STANDSTILL_MS,
        Trigger::Signal | Trigger::Guard => false,
    }
}

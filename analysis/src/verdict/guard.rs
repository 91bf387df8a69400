//! A guarded shader recorded a bad access or a runaway loop.

use crashtrace_dump::{GuardAccess, GuardFindingKind as Kind, Object};

use super::Judgement;
use super::long_running::{amount_of_work, standstill};
use super::memory::{mapped_resource, unmapped_resource};
use super::use_after_free::history;
use crate::evidence::address::{Mapping, Span};
use crate::evidence::case::Case;
use crate::evidence::objects::name;
use crate::evidence::suspects::guarded::is_about_findings;
use crate::evidence::traced::TracedFinding;
use crate::evidence::traffic::Traffic;
use crate::model::{Access, Certainty, Fault, ResourceState, Verdict, VerdictKind};
use crate::wording::counted;

/// For a dump that was written because of its findings.
pub(super) fn judge(case: &Case, traffic: &Traffic) -> Option<Judgement> {
    let first = case
        .traced_findings
        .first()
        .filter(|_| is_about_findings(case.snapshot))?;
    let Some(overrun) = super::writer::overrun_before(case, traffic, first) else {
        return Some(first.judge(case));
    };
    let mut judgement = Judgement {
        is_by_writer: true,
        ..overrun.judge(case)
    };
    judgement.verdict.evidence.push(format!(
        "then {}, with an index or a pointer from memory",
        first.summary(case)
    ));
    Some(judgement)
}

/// For a hang or a loss: a loop of the unfinished work has passed its limit.
pub(super) fn stalled_in_loop(case: &Case) -> Option<Judgement> {
    let is_it = |it: &&TracedFinding| {
        it.finding.kind == Kind::LoopLimit && !it.finding.reported_before && !it.ranks.is_empty()
    };
    Some(case.traced_findings.iter().find(is_it)?.judge(case))
}

/// For a hang that may be no more than the driver compiling a guard.
pub(super) fn stalled_in_compiler(case: &Case) -> Option<Judgement> {
    let new = &case.snapshot.guard.as_ref()?.maybe_compiling;
    let is_new = |shader: &usize| {
        new.iter()
            .any(|it| case.shaders[*shader].hash() == Some(it))
    };
    let (leaders, others): (Vec<_>, Vec<_>) =
        (case.leaders().into_iter()).partition(|rank| case.shaders_of(*rank).iter().any(is_new));
    let otherwise = match &others[..] {
        [] => String::new(),
        others => format!(
            "; or else {} is slow or stuck",
            case.describe_any_of(others)
        ),
    };
    (!leaders.is_empty()).then(|| Judgement {
        verdict: Verdict {
            kind: VerdictKind::Unknown,
            certainty: Certainty::Possible,
            summary: format!(
                "the driver may still have been compiling crashtrace's guards for {}, which is no fault of the application{otherwise}",
                case.describe_any_of(&leaders)
            ),
            evidence: Vec::from_iter(standstill(case).into_iter().chain([
                "this driver compiles a shader when it first runs, and the guarded one had never finished a run".into(),
                "no guard shows a loop running in it".into(),
            ])),
            next_step: "wait longer, or run again with CRASHTRACE_GUARD=off to see the application's own time".into(),
        },
        is_command_incidental: true,
        clears_suspects: true,
        subjects: vec!["compiling guards".into()],
        ..Judgement::default()
    })
}

impl<'a> TracedFinding<'a> {
    pub fn kind(&self) -> VerdictKind {
        match self.finding.kind {
            Kind::PointerOutOfBounds | Kind::BufferIndex | Kind::ArrayIndex => {
                VerdictKind::OutOfBounds
            }
            Kind::PointerToFreed => VerdictKind::UseAfterFree,
            Kind::WildPointer => VerdictKind::PageFault,
            Kind::DescriptorIndex | Kind::DescriptorNeverWritten | Kind::DescriptorDestroyed => {
                VerdictKind::BadDescriptor
            }
            Kind::LoopLimit => VerdictKind::EndlessLoop,
            Kind::Breakpoint => VerdictKind::Breakpoint,
            _ => VerdictKind::Unknown,
        }
    }

    pub fn certainty(&self) -> Certainty {
        // A loop that is still running may only be long.
        match self.finding.ambiguous || self.finding.still_running {
            true => Certainty::Inferred,
            false => Certainty::Observed,
        }
    }

    pub(super) fn is_freed(&self) -> bool {
        matches!(
            self.finding.kind,
            Kind::PointerToFreed | Kind::DescriptorDestroyed
        )
    }

    /// The buffer or image concerned. A view counts only if it has a name and what it shows has none.
    pub(super) fn object(&self, case: &Case<'a>) -> Option<&'a Object> {
        let id = self.resource?;
        let (direct, behind) = (case.objects().get(id)?, case.objects().behind_view(id)?);
        Some(if name(behind).is_none() && name(direct).is_some() {
            direct
        } else {
            behind
        })
    }

    /// Where the pointer's buffer lies. A base may point just past it.
    pub(super) fn mapping(&self, case: &Case<'a>) -> Option<Mapping<'a>> {
        let (base, address) = (self.finding.base?.0, self.finding.address?.0);
        let near = [base, base.saturating_sub(1), address].into_iter();
        let mut mappings = near.flat_map(|it| case.map.overlapping(Span::at(it)));
        mappings
            .find(|it| Some(it.object.id) == self.resource)
            .copied()
    }

    pub fn fault(&self, case: &Case<'a>) -> Option<Fault> {
        let address = self.finding.address;
        let mapped = self
            .mapping(case)
            .map(|it| mapped_resource(case, it, address.map(|it| it.0)));
        let mut resource = mapped.or_else(|| Some(unmapped_resource(case, self.object(case)?)));
        // The dump was made later, and so may know of a destruction that came after the access.
        if let Some(resource) = &mut resource {
            resource.state = if self.is_freed() {
                ResourceState::Freed
            } else {
                ResourceState::Live
            };
            resource.freed_in_frame = resource.freed_in_frame.filter(|_| self.is_freed());
            resource.freed_ms_ago = resource.freed_ms_ago.filter(|_| self.is_freed());
        }
        (address.is_some() || resource.is_some()).then(|| Fault {
            address,
            precision: address.map(|_| 1),
            access: match self.finding.access {
                GuardAccess::Read => Access::Read,
                GuardAccess::Write | GuardAccess::Atomic => Access::Write,
                _ => Access::Unknown,
            },
            resource,
            messages: Vec::new(),
        })
    }

    fn judge(&self, case: &Case<'a>) -> Judgement {
        let mut evidence = vec![self.what_the_guard_did()];
        evidence.extend(self.about_address(case));
        let freed = self
            .resource
            .filter(|it| self.is_freed() && case.objects().destruction(*it).is_some());
        evidence.extend(freed.and_then(|it| Some(history(case, case.objects().get(it)?))));
        if let [only] = self.ranks[..] {
            evidence.extend(amount_of_work(case, only));
        }
        if !self.names_command && !self.ranks.is_empty() {
            let commands = counted(self.ranks.len(), "command");
            evidence.push(format!(
                "the listed submissions run that shader in {commands}"
            ));
        }
        Judgement {
            verdict: Verdict {
                kind: self.kind(),
                certainty: self.certainty(),
                summary: self.summary(case),
                evidence,
                next_step: self.next_step(),
            },
            blamed: self.ranks.clone(),
            traced: case
                .traced_findings
                .iter()
                .position(|it| std::ptr::eq(it.finding, self.finding)),
            ..Judgement::default()
        }
    }
}

//! The commands that ran the shaders in which a guard found something.

use std::collections::{HashMap, HashSet};

use crashtrace_dump::{
    Command, CommandPosition, Descriptor, DescriptorSlot, Detail, Effect, GuardFinding,
    GuardFindingKind, ObjectId, ShaderCode, ShaderUse, Snapshot, Trigger,
};

use super::bound::{BoundSet, distinct_programs, for_each_suspect};
use super::{Candidate, Execution, Subject, Tier};
use crate::model::Certainty;

/// A report describes this many findings.
const MAX_FINDINGS: usize = 64;

/// Loops that were still running come first, then what is new before what was reported, and certain
/// before a breakpoint before ambiguous. Among equals, the shader that the earlier crash suspected more
/// goes first, then the chosen invocation, and then what the GPU recorded first: what a skipped access
/// leads to is found after it.
pub(crate) fn findings(snapshot: &Snapshot) -> Vec<&GuardFinding> {
    let Some(guard) = &snapshot.guard else {
        return Vec::new();
    };
    let places: HashMap<_, _> = guard.earlier_suspects.iter().zip(0..).collect();
    let has_ended = |it: &&GuardFinding| it.still_running && snapshot.recovered_after_ms.is_some();
    let mut all: Vec<_> = guard.findings.iter().filter(|it| !has_ended(it)).collect();
    all.sort_by_cached_key(|it| {
        let place = places.get(&it.shader).copied().unwrap_or(usize::MAX);
        let is_break = it.kind == GuardFindingKind::Breakpoint;
        let has_long_log = it.recording.as_ref().is_some_and(|it| it.was_chosen);
        (
            !it.still_running,
            it.ambiguous,
            is_break,
            it.reported_before,
            place,
            !has_long_log,
        )
    });
    all.truncate(MAX_FINDINGS);
    all
}

/// The dump is about its findings, not about the work that was running when it was made.
pub(crate) fn is_about_findings(snapshot: &Snapshot) -> bool {
    snapshot.trigger == Trigger::Guard && !findings(snapshot).is_empty()
}

pub(crate) fn is_shader_of(finding: &GuardFinding, usage: &ShaderUse) -> bool {
    matches!(&usage.code, ShaderCode::Spirv { hash } if *hash == finding.shader)
        && (usage.stage, &usage.entry_point) == (finding.stage, &finding.entry_point)
}

pub(crate) fn shader_of(finding: &GuardFinding) -> ShaderUse {
    ShaderUse {
        stage: finding.stage,
        entry_point: finding.entry_point.clone(),
        code: ShaderCode::Spirv {
            hash: finding.shader.clone(),
        },
        ..ShaderUse::default()
    }
}

fn command_at<'a>(snapshot: &'a Snapshot, position: &CommandPosition) -> Option<&'a Command> {
    let mut submissions = snapshot.queues.iter().flat_map(|it| &it.submissions);
    let submission = submissions.find(|it| it.serial == position.submission)?;
    let mut buffers = &submission
        .batches
        .get(position.batch as usize)?
        .command_buffers[..];
    let mut command = None;
    for step in position.path.chunks(2) {
        let found = buffers
            .get(step[0] as usize)?
            .commands
            .get(*step.get(1)? as usize)?;
        buffers = match &found.effect {
            Some(Effect::Execute { secondaries }) => secondaries,
            _ => &[],
        };
        command = Some(found);
    }
    command
}

impl Execution<'_> {
    /// For each of the `findings`: the ranks of the suspects that can have run it, and whether the
    /// shader itself named that command.
    pub fn ranks_of_findings(&self) -> Vec<(Vec<usize>, bool)> {
        let findings = findings(self.snapshot);
        if findings.is_empty() {
            return Vec::new();
        }
        let (programs, program_of) = distinct_programs(self);
        let ranks = || 0..self.suspects.len();
        let command_of = |rank: usize| self.entry(&self.suspects[rank])?.command();
        let ranks_of = |finding: &GuardFinding| {
            let named = finding
                .command
                .as_ref()
                .and_then(|it| command_at(self.snapshot, it));
            if let Some(named) = named {
                let is_it =
                    |rank: &usize| command_of(*rank).is_some_and(|it| std::ptr::eq(it, named));
                return (Vec::from_iter(ranks().find(is_it)), true);
            }
            let has_it = programs.iter().map(|it| {
                it.shaders(&self.objects)
                    .any(|it| is_shader_of(finding, it))
            });
            let has_it: Vec<bool> = has_it.collect();
            (
                ranks().filter(|rank| has_it[program_of[*rank]]).collect(),
                false,
            )
        };
        findings.into_iter().map(ranks_of).collect()
    }

    /// What the finding's descriptor refers to for that suspect. The set may have been written since,
    /// so a resource that still exists is not taken for one that was found destroyed.
    pub fn resource_in_slot(&self, finding: &GuardFinding, suspect: usize) -> Option<ObjectId> {
        use GuardFindingKind::{BufferIndex, DescriptorDestroyed};
        let slot = finding
            .descriptor
            .filter(|_| matches!(finding.kind, BufferIndex | DescriptorDestroyed))?;
        let found = self.descriptor_in_slot(slot, suspect)?.0.resource;
        found.filter(|it| finding.kind == BufferIndex || self.objects.destruction(*it).is_some())
    }

    /// With where its part of its buffer starts.
    pub fn descriptor_in_slot(
        &self,
        slot: DescriptorSlot,
        suspect: usize,
    ) -> Option<(Descriptor, Option<u64>)> {
        let is_it = |it: &&Descriptor| (it.binding, it.element) == (slot.binding, slot.element);
        let in_set = |set: &BoundSet| match set {
            BoundSet::Pushed(pushed) => pushed.values().copied().find(is_it).cloned(),
            BoundSet::Allocated(id) => match &self.objects.get(*id)?.detail {
                Detail::DescriptorSet { descriptors, .. } => {
                    descriptors.iter().find(is_it).cloned()
                }
                _ => None,
            },
        };
        let mut found = None;
        for_each_suspect(self, suspect + 1, |rank, command, bound| {
            if rank == suspect {
                let set = bound.sets(command).find(|it| it.0 == slot.set);
                found = set.and_then(|it| in_set(it.1)).map(|descriptor| {
                    let start = bound.start_of(command, slot.set, &descriptor);
                    (descriptor, start)
                });
            }
        });
        found
    }

    /// Markers say nothing here, as the work has finished.
    pub(super) fn suspect_findings(&mut self) {
        for (queue, stream) in self.streams.iter().enumerate() {
            let entries = stream.entries.iter().enumerate();
            let actions =
                entries.filter(|(_, it)| matches!(it.effect(), Some(Effect::Action { .. })));
            self.suspects.extend(actions.map(|(position, _)| Candidate {
                queue,
                subject: Subject::Command(position),
                tier: Tier::Uncleared,
                certainty: Certainty::Possible,
            }));
        }
        let (_, program_of) = distinct_programs(self);
        let place = |rank: &usize| {
            let found = &self.suspects[*rank];
            let label = self.entry(found).and_then(|it| it.place.label);
            (
                program_of[*rank],
                self.streams[found.queue].labels.path(label, 1),
            )
        };
        let (mut chosen, mut seen) = (Vec::new(), HashSet::new());
        for (number, (ranks, is_named)) in self.ranks_of_findings().into_iter().enumerate() {
            let certainty = match ranks.iter().map(place).collect::<HashSet<_>>().len() {
                _ if is_named => Certainty::Observed,
                // Whichever of them it was, the pass and the pipeline are the same.
                1 => Certainty::Inferred,
                _ => Certainty::Possible,
            };
            for rank in ranks {
                if seen.insert(rank) {
                    chosen.push(Candidate {
                        tier: if number == 0 {
                            Tier::Awaited
                        } else {
                            Tier::Uncleared
                        },
                        certainty,
                        ..self.suspects[rank]
                    });
                }
            }
        }
        self.suspects = chosen;
    }
}

//! The report's suspects, with bound state for the first few.

use std::collections::{HashMap, HashSet};

use crashtrace_dump::{Command, Detail, Effect, HexBytes, Indirect, IndirectSource};
use crashtrace_shaderdb::Value;
use serde_json::Map;

use crate::evidence::case::Case;
use crate::evidence::objects::{image_shape, kind, name, name_or_handle, resource};
use crate::evidence::suspects::Subject;
use crate::evidence::suspects::bound::{Bound, BoundSet, for_each_suspect};
use crate::evidence::uses::{Role, Use, UseFinder};
use crate::model::{BoundResource, BoundState, Certainty, PushConstant, ResourceState, Suspect};
use crate::verdict::Judgement;
use crate::wording::clipped;

const DETAILED: usize = 8;
const MAX_RESOURCES: usize = 256;
const MAX_PUSH_CONSTANTS: usize = 128;
/// For the suspects after the detailed ones, which may be 100,000.
const BRIEF_LABEL_DEPTH: usize = 16;
const BRIEF_SHADERS: usize = 8;

/// The ranks in the report's order: those that the verdict blames go first.
pub(crate) fn order(case: &Case, finding: &Judgement) -> Vec<usize> {
    let blamed: HashSet<_> = finding.blamed.iter().collect();
    let others = (0..case.execution.suspects.len()).filter(|rank| !blamed.contains(rank));
    finding.blamed.iter().copied().chain(others).collect()
}

pub(crate) fn suspects(case: &Case, finding: &Judgement, order: &[usize]) -> Vec<Suspect> {
    let detailed = &order[..order.len().min(DETAILED)];
    let mut states = HashMap::new();
    let ranks = detailed.iter().max().map_or(0, |last| last + 1);
    for_each_suspect(&case.execution, ranks, |rank, command, bound| {
        if detailed.contains(&rank) {
            states.insert(rank, Box::new(bound_state(case, rank, command, bound)));
        }
    });
    let describe = |(place, &rank): (usize, &usize)| {
        let by_markers = case.execution.suspects[rank].certainty;
        let certainty = match finding.blamed.len() {
            _ if finding.clears_suspects => Certainty::Possible,
            _ if finding.traced.is_some() => by_markers,
            0 => by_markers,
            1 if place == 0 => by_markers.min(finding.verdict.certainty.max(Certainty::Inferred)),
            blamed if place < blamed => by_markers,
            _ => Certainty::Possible,
        };
        Suspect {
            certainty,
            state: states.remove(&rank),
            ..suspect(case, rank, place < DETAILED)
        }
    };
    order.iter().enumerate().map(describe).collect()
}

pub(super) fn suspect(case: &Case, rank: usize, is_detailed: bool) -> Suspect {
    let found = &case.execution.suspects[rank];
    let (program, shaders) = &case.programs[case.program_of[rank]];
    let (depth, max_shaders) = if is_detailed {
        (1024, usize::MAX)
    } else {
        (BRIEF_LABEL_DEPTH, BRIEF_SHADERS)
    };
    let mut seen = HashSet::new();
    let hashes = shaders
        .iter()
        .take(max_shaders)
        .filter_map(|it| case.shaders[*it].hash());
    let command = case.command_of(rank);
    let indirect = command
        .and_then(indirect)
        .filter(|it| it.source != IndirectSource::Unread);
    Suspect {
        command: case.command_name(rank),
        arguments: match found.subject {
            Subject::Wait(at) => wait_arguments(case, at),
            Subject::Command(_) => command.map(|it| it.arguments.to_map()).unwrap_or_default(),
        },
        indirect_arguments: indirect.map(|it| it.words.clone()),
        labels: case.labels_of(rank, depth),
        pipeline: program
            .objects
            .iter()
            .find_map(|id| name(case.objects().get(*id)?)),
        shaders: hashes.filter(|it| seen.insert(*it)).map(clipped).collect(),
        certainty: found.certainty,
        queue: found.queue,
        submission: case.submission_of(rank).serial,
        command_index: (case.execution.entry(found))
            .and_then(|entry| case.execution.streams[found.queue].command_index(entry)),
        state: None,
        profile: None,
    }
}

fn indirect(command: &Command) -> Option<&Indirect> {
    match &command.effect {
        Some(Effect::Action { indirect, .. }) => indirect.as_ref(),
        _ => None,
    }
}

fn wait_arguments(case: &Case, at: usize) -> Map<String, serde_json::Value> {
    let usage = case.execution.waits.pending[at].usage;
    let mut arguments = Map::new();
    arguments.insert(
        "semaphore".into(),
        case.objects().name(usage.semaphore).into(),
    );
    arguments.extend(usage.value.map(|value| ("value".into(), value.into())));
    arguments.insert("stageMask".into(), usage.stages.to_string().into());
    arguments
}

fn bound_state<'a>(
    case: &Case<'a>,
    rank: usize,
    command: &'a Command,
    bound: &Bound<'a>,
) -> BoundState {
    let found = &case.execution.suspects[rank];
    let buffers = &case.execution.streams[found.queue].buffers;
    let buffer = case
        .execution
        .entry(found)
        .map(|entry| buffers[entry.place.buffer]);
    let uses = UseFinder::new(case, usize::MAX, |_| true).find(rank, command, bound);
    let mut resources: Vec<_> = uses
        .into_iter()
        .filter_map(|it| bound_resource(case, it))
        .collect();
    let dropped = resources.len().saturating_sub(MAX_RESOURCES);
    if dropped > 0 {
        resources.sort_by_key(|it| it.state == ResourceState::Live);
        resources.truncate(MAX_RESOURCES);
    }
    let unrecorded = bound.sets(command).map(|(_, set)| match set {
        BoundSet::Allocated(id) => match case.objects().get(*id).map(|it| &it.detail) {
            Some(Detail::DescriptorSet { omitted, .. }) => *omitted,
            _ => 0,
        },
        BoundSet::Pushed(_) => 0,
    });
    let bytes = bound.push_constants(command);
    BoundState {
        command_buffer: buffer
            .map(|it| it.name.clone().unwrap_or(it.handle.to_string()))
            .unwrap_or_default(),
        push_constants: push_constants(case, rank, bytes),
        push_constant_bytes: HexBytes(bytes.iter().map(|it| it.unwrap_or(0)).collect()),
        resources,
        omitted_resources: unrecorded.fold(dropped as u64, u64::saturating_add),
        indirect_source: indirect(command).map(|it| it.source),
        indirect_count: indirect(command).and_then(|it| it.count),
    }
}

fn bound_resource(case: &Case, found: Use) -> Option<BoundResource> {
    let direct = case.objects().get(found.object)?;
    let behind = case.objects().behind_view(found.object)?;
    let is_freed = case.objects().destruction(found.object).is_some();
    let is_plain = matches!(found.role, Role::Program)
        || matches!(found.role, Role::Set(_)) && direct.name.is_none();
    if is_plain && !is_freed {
        return None;
    }
    let shown = if behind.name.is_none() && direct.name.is_some() {
        direct
    } else {
        behind
    };
    Some(BoundResource {
        role: found.role.to_string(),
        kind: kind(shown).into(),
        name: name_or_handle(shown),
        size: resource(behind).map(|it| it.size).filter(|size| *size > 0),
        extent: image_shape(behind).map(|it| it.extent),
        format: image_shape(behind).map(|it| it.format),
        handle: direct.handle,
        state: if is_freed {
            ResourceState::Freed
        } else {
            ResourceState::Live
        },
    })
}

/// The stages of a pipeline may each declare their own part of the block.
fn push_constants(case: &Case, rank: usize, bytes: &[Option<u8>]) -> Vec<PushConstant> {
    let codes = case
        .shaders_of(rank)
        .iter()
        .filter_map(|it| case.shaders[*it].code.as_ref());
    let mut members: Vec<_> = codes
        .take(16)
        .flat_map(|it| it.module.decode_push_constants(&it.entry, bytes))
        .collect();
    members.sort_by_key(|it| (it.offset, !it.is_pointer));
    members.dedup_by_key(|it| it.offset);
    members.truncate(MAX_PUSH_CONSTANTS);
    let describe = |member: crashtrace_shaderdb::PushValue| {
        let address = match member.value {
            Some(Value::Address(address) | Value::Uint(address)) if member.is_pointer => {
                Some(address)
            }
            _ => None,
        };
        PushConstant {
            name: member.name,
            offset: member.offset,
            value: address
                .map(|it| format!("{it:#x}"))
                .or(member.value.map(|it| it.to_string())),
            points_to: address.and_then(|it| case.map.describe(it)),
        }
    };
    members.into_iter().map(describe).collect()
}

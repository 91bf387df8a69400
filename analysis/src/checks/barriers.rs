//! The barrier between the last write to what a suspect reads, and that read.

use crashtrace_dump::{Command, Effect};

use super::{Failure, Violation};
use crate::evidence::arguments::Arguments;
use crate::evidence::case::Case;
use crate::evidence::suspects::{Class, Stream, Subject};
use crate::evidence::traffic::{Read, Reader, Traffic, Write, is_steered_by_memory};
use crate::model::VerdictKind;

// Stages, as `VkPipelineStageFlags2`.
const TOP_OR_ALL: u64 = 0x1 | 0x1_0000;
const BOTTOM_OR_ALL: u64 = 0x2000 | 0x1_0000;
const DRAW_INDIRECT: u64 = 0x2;
const INDEX_INPUT: u64 = 0x4 | 0x10_0000_0000;
const ALL_GRAPHICS: u64 = 0x8000;
const COMPUTE: u64 = 0x800;
const TRANSFER: u64 = 0x1000 | 0x1_0000_0000 | 0x8_0000_0000;
const HOST: u64 = 0x4000;
// Accesses, as `VkAccessFlags2`.
const INDIRECT_READ: u64 = 0x1;
const INDEX_READ: u64 = 0x2;
const MEMORY_READ: u64 = 0x8000;
const BY_SHADERS: u64 = 0x8 | 0x20 | 0x40 | 0x7_0000_0000;

const MAX_STEPS: usize = 1 << 21;
const MAX_FAILURES: usize = 16;

pub(super) fn check(case: &Case, traffic: &Traffic) -> Vec<Failure> {
    let mut steps_left = MAX_STEPS;
    let reads = traffic
        .reads
        .iter()
        .filter(|_| !case.snapshot.commands_are_cut);
    let failure = |read: &Read| {
        let (suspect, write) = (
            case.execution.suspects[read.rank],
            traffic.last_write(case, read)?,
        );
        let Subject::Command(position) = suspect.subject else {
            return None;
        };
        (write.queue == suspect.queue && is_certain(case, read, write)).then_some(())?;
        steps_left = steps_left.checked_sub(position - write.position)?;
        let violation = between(case, read, write, position)?;
        Some(Failure {
            violation,
            queue: suspect.queue,
            position,
            ranks: vec![read.rank],
        })
    };
    reads.filter_map(failure).take(MAX_FAILURES).collect()
}

/// Work on separate parts of one buffer needs no barrier, and a shader's descriptor often spans all parts.
fn is_certain(case: &Case, read: &Read, write: &Write) -> bool {
    let (Some(from), Some(to)) = (&read.range, &write.range) else {
        return read.by == Reader::Indirect && write.shader.is_some() && read.range.is_some();
    };
    let shared = from
        .end
        .min(to.end)
        .saturating_sub(from.start.max(to.start));
    let is_own = write.pipeline.is_some_and(|it| {
        case.programs[case.program_of[read.rank]]
            .0
            .objects
            .contains(&it)
    });
    read.by != Reader::Shader
        || !is_own && shared >= (from.end - from.start) / 2 && is_steered_by_memory(case, read.rank)
}

/// Whether a shader's descriptor leaves it little room to write anywhere but where the other reads.
fn is_tight(read: &Read, write: &Write) -> bool {
    const SMALL: u64 = 256;
    let length = |it: &std::ops::Range<u64>| it.end - it.start;
    let (read, written) = (
        read.range.as_ref().map_or(0, length),
        write.range.as_ref().map(length),
    );
    written.is_some_and(|it| it <= SMALL.max(read.saturating_mul(2)))
}

fn between(case: &Case, read: &Read, write: &Write, position: usize) -> Option<Violation> {
    let stream = &case.execution.streams[write.queue];
    let (writer, reader) = (&stream.entries[write.position], &stream.entries[position]);
    let (source, source_name) = match writer.class()? {
        _ if write.shader.is_none() => (TRANSFER, "TRANSFER"),
        Class::Dispatch => (COMPUTE, "COMPUTE_SHADER"),
        _ => return None,
    };
    let (stages, access, what, target) = match read.by {
        Reader::Indirect => (
            DRAW_INDIRECT | ALL_GRAPHICS,
            INDIRECT_READ,
            "indirect reads",
            "DRAW_INDIRECT with INDIRECT_COMMAND_READ",
        ),
        Reader::Index => (
            DRAW_INDIRECT | INDEX_INPUT | ALL_GRAPHICS,
            INDEX_READ,
            "index reads",
            "INDEX_INPUT with INDEX_READ",
        ),
        Reader::Shader if reader.class()? == Class::Dispatch => (
            DRAW_INDIRECT | COMPUTE,
            BY_SHADERS,
            "its shader's reads",
            "COMPUTE_SHADER with SHADER_READ",
        ),
        Reader::Shader => (
            !(COMPUTE | TRANSFER | HOST | 0x2000),
            BY_SHADERS,
            "its shaders' reads",
            "the shader's stage with SHADER_READ",
        ),
    };
    (!has_other_order(stream, write.position, position)).then_some(())?;
    let (mut barriers, mut is_awaited, mut is_reached) = (0, false, false);
    for entry in &stream.entries[write.position..position] {
        if let (Some(command), Some(Effect::Barrier { dependencies })) =
            (entry.command(), entry.effect())
        {
            // Those of an ownership transfer are not kept.
            let is_unknown = dependencies.is_empty();
            barriers += 1;
            is_awaited |= is_unknown
                || dependencies
                    .iter()
                    .any(|it| it.source.0 & (source | BOTTOM_OR_ALL) != 0);
            let has_stage = dependencies
                .iter()
                .any(|it| it.destination.0 & (stages | TOP_OR_ALL) != 0);
            is_reached |= is_unknown
                || is_awaited
                    && has_stage
                    && accesses(command, dependencies.len()) & (access | MEMORY_READ) != 0;
        }
    }
    (!is_reached).then_some(())?;
    let buffer = case.describe_object(read.buffer);
    let verb = if write.shader.is_some() {
        "writes to"
    } else {
        "wrote"
    };
    Some(Violation {
        kind: VerdictKind::MissingBarrier,
        text: format!(
            "reads {buffer}, which {} {verb}, and no barrier reaches {what}",
            case.describe_command(write.queue, write.position)
        ),
        evidence: vec![
            match (barriers, is_awaited) {
                (0, _) => "there is no barrier between the two".into(),
                (_, false) => {
                    format!("no barrier between the two has {source_name} among its source stages")
                }
                _ => format!("no barrier between the two has {target} as its destination"),
            },
            "so it may have read older data, whatever the buffer holds now".into(),
        ],
        fix: format!("add a barrier from {source_name} to {target} between the two"),
        object: Some(read.buffer),
        is_often_harmless: read.by == Reader::Shader
            || write.shader.is_some() && (read.by == Reader::Index || !is_tight(read, write)),
        ..Violation::default()
    })
}

/// Semaphores, events and the dependencies of render pass objects, none of which is followed.
fn has_other_order(stream: &Stream, from: usize, to: usize) -> bool {
    let batches =
        &stream.batches[stream.entries[from].place.batch + 1..=stream.entries[to].place.batch];
    let may_order =
        |it: &Command| it.name.starts_with("vkCmdWaitEvents") || it.name.contains("RenderPass");
    batches.iter().any(|it| !it.batch.waits.is_empty())
        || stream.entries[from..to]
            .iter()
            .filter_map(|it| it.command())
            .any(may_order)
}

/// All destination accesses of a barrier; every bit where the dump does not have them all.
fn accesses(command: &Command, dependencies: usize) -> u64 {
    const KEPT: usize = 32;
    let elements = (Arguments::of(command).0.members()).flat_map(|it| it.1.elements());
    let barriers = Vec::from_iter(elements.filter_map(Arguments::of_struct));
    // Some may be chained to the info, or cut off.
    let is_chained = command.name.contains('2') && barriers.len() < dependencies;
    if command.arguments.is_empty() || barriers.len() >= KEPT || is_chained {
        return u64::MAX;
    }
    barriers.into_iter().fold(0, |all, it| {
        all | it.number("dstAccessMask").unwrap_or(u64::MAX)
    })
}

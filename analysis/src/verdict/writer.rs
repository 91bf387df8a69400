//! The command that last wrote the data that a suspect went wrong on.

use crashtrace_dump::{GuardAccess, ObjectId};

use super::Judgement;
use crate::evidence::address::Span;
use crate::evidence::case::Case;
use crate::evidence::pointers::Pointers;
use crate::evidence::traced::TracedFinding;
use crate::evidence::traffic::{Read, Reader, Traffic, Write, earlier, is_steered_by_memory};
use crate::model::{Access, Certainty, VerdictKind};

const MAX_SUSPECTS: usize = 16;
const MAX_WRITERS: usize = 8;

pub(crate) struct Written<'t, 'a> {
    pub write: &'t Write<'a>,
    /// `None` where all that is known is that the shader writes through addresses.
    pub buffer: Option<ObjectId>,
    pub certainty: Certainty,
}

/// The likeliest first. It is empty unless the bad value can have come from memory.
pub(crate) fn candidates<'t, 'a>(
    case: &Case<'a>,
    traffic: &'t Traffic<'a>,
    judgement: &Judgement,
) -> Vec<Written<'t, 'a>> {
    use VerdictKind::*;
    let kind = judgement.verdict.kind;
    let mut ranks = if judgement.blamed.is_empty() {
        case.leaders()
    } else {
        judgement.blamed.clone()
    };
    ranks.truncate(MAX_SUSPECTS);
    let is_open = matches!(
        kind,
        PageFault | OutOfBounds | EndlessLoop | LongRunning | Unknown
    ) && !judgement.is_command_incidental;
    let steered = Vec::from_iter(
        ranks
            .iter()
            .copied()
            .filter(|it| is_open && is_steered_by_memory(case, *it)),
    );
    let certainty = |read: &Read| match (kind, read.by) {
        _ if !ranks.contains(&read.rank) => None,
        _ if judgement.steering_buffer == Some(read.buffer) => Some(Certainty::Inferred),
        (BadIndirectArguments, Reader::Indirect) => Some(Certainty::Inferred),
        (_, Reader::Indirect) if is_open => Some(Certainty::Possible),
        (_, Reader::Shader) if steered.contains(&read.rank) => Some(Certainty::Possible),
        _ => None,
    };
    let written = |read: &Read| {
        Some(Written {
            certainty: certainty(read)?,
            write: traffic.last_write(case, read)?,
            buffer: Some(read.buffer),
        })
    };
    let mut all = Vec::from_iter(traffic.reads.iter().filter_map(written));
    all.sort_by_key(|it| (it.certainty, std::cmp::Reverse(it.write.position)));
    // An overrun reaches buffers that its shader has no business in.
    let first = steered
        .first()
        .or(ranks.first().filter(|_| kind == BadIndirectArguments));
    let unchecked = first
        .into_iter()
        .flat_map(|rank| earlier(case, &traffic.pointer_writes, *rank));
    all.extend(unchecked.map(|write| Written {
        write,
        buffer: None,
        certainty: Certainty::Possible,
    }));
    let mut seen = std::collections::HashSet::new();
    all.retain(|it| seen.insert(it.write.pipeline));
    all.truncate(MAX_WRITERS);
    all
}

/// A write that a guard let through into a neighbour, where that neighbour feeds the victim's access.
pub(super) fn overrun_before<'c, 'a>(
    case: &'c Case<'a>,
    traffic: &Traffic,
    victim: &TracedFinding,
) -> Option<&'c TracedFinding<'a>> {
    let rank = *victim.ranks.first().filter(|it| {
        !victim.finding.ambiguous
            && victim.kind() != VerdictKind::Breakpoint
            && is_steered_by_memory(case, **it)
    })?;
    let has_unknown_reads = Pointers::new(case, Access::Read)
        .other_sites()
        .any(|it| it.0 == victim.shader);
    case.traced_findings.iter().find(|it| {
        let hit = it
            .finding
            .address
            .and_then(|address| case.map.owner(Span::at(address.0)));
        let is_read = |id| {
            traffic
                .reads
                .iter()
                .any(|read| (read.rank, read.buffer) == (rank, id))
        };
        it.finding.ambiguous
            && matches!(it.finding.access, GuardAccess::Write | GuardAccess::Atomic)
            && it.shader != victim.shader
            && hit.is_some_and(|it| has_unknown_reads || is_read(it.object.id))
    })
}

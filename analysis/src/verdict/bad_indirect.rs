//! An indirect command took arguments from memory that the device does not allow.

use crashtrace_dump::{Effect, Indirect, IndirectLayout, IndirectSource, Limits, ShaderStage};

use super::Judgement;
use crate::evidence::arguments::plain_name;
use crate::evidence::case::Case;
use crate::evidence::objects::{name, resource};
use crate::evidence::suspects::bound::{Bound, for_each_suspect};
use crate::evidence::suspects::{Subject, Tier};
use crate::evidence::traffic::{Traffic, records};
use crate::model::{Certainty, Verdict, VerdictKind};

/// Where a fault points at some suspects, `faulting` has their ranks in order, and only they count.
pub(super) fn judge(case: &Case, traffic: &Traffic, faulting: &[usize]) -> Option<Judgement> {
    let mut first = None;
    for_each_suspect(&case.execution, usize::MAX, |rank, command, bound| {
        let Some(Effect::Action {
            indirect: Some(indirect),
            ..
        }) = &command.effect
        else {
            return;
        };
        // Behind unfinished work, the memory may not have been written yet.
        let is_premature = indirect.source != IndirectSource::GpuCopy
            && case.execution.suspects[rank].tier == Tier::Overlapping;
        let is_elsewhere = !faulting.is_empty() && faulting.binary_search(&rank).is_err();
        if is_premature || is_elsewhere || first.as_ref().is_some_and(|(best, _, _)| *best < rank) {
            return;
        }
        let violations = violations(case, rank, indirect, bound);
        if !violations.is_empty() {
            first = Some((rank, indirect, (violations, true)));
        } else if let Some(count) = absurd_count(indirect) {
            first = Some((rank, indirect, (vec![count], false)));
        }
    });
    let (rank, indirect, (mut evidence, breaks_a_rule)) = first?;
    evidence.truncate(6);
    let doubt = doubt(case, traffic, rank, indirect);
    let summary = format!(
        "{} {} bad arguments from memory: {}",
        case.describe_suspect(rank),
        doubt.map_or("took", |_| "may have taken"),
        evidence[0]
    );
    let buffer = indirect
        .buffer
        .map_or("its buffer".into(), |id| case.describe_object(id));
    let (certainty, source) = match indirect.source {
        IndirectSource::GpuCopy => (
            if breaks_a_rule {
                Certainty::Observed
            } else {
                Certainty::Inferred
            },
            match indirect.layout {
                IndirectLayout::Dispatch => "were copied on the GPU just before the command",
                _ => "were copied on the GPU just before the pass",
            },
        ),
        IndirectSource::GpuCopyWithoutBarrier => (
            Certainty::Inferred,
            "were copied on the GPU before the pass, with no barrier added, so a write that races may have come later",
        ),
        _ => (
            if rank == 0 {
                Certainty::Inferred
            } else {
                Certainty::Possible
            },
            "were read by the host at the crash, and may have changed since the GPU read them",
        ),
    };
    evidence.push(format!("the arguments in {buffer} {source}"));
    evidence.extend(doubt.map(Into::into));
    Some(Judgement {
        verdict: Verdict {
            kind: VerdictKind::BadIndirectArguments,
            certainty: doubt.map_or(certainty, |_| Certainty::Possible),
            summary,
            evidence,
            next_step: format!(
                "check the offset into {buffer}, what writes it, and that a barrier into DRAW_INDIRECT follows that write"
            ),
        },
        blamed: vec![rank],
        subjects: indirect
            .buffer
            .and_then(|id| name(case.objects().get(id)?))
            .into_iter()
            .collect(),
        ..Judgement::default()
    })
}

/// Why the command may not have read these arguments.
fn doubt(case: &Case, traffic: &Traffic, rank: usize, indirect: &Indirect) -> Option<&'static str> {
    let suspect = case.execution.suspects[rank];
    let Subject::Command(position) = suspect.subject else {
        return None;
    };
    let entries = &case.execution.streams[suspect.queue].entries;
    let names_from = |start: usize| {
        entries[start..position]
            .iter()
            .filter_map(|it| it.command())
            .map(plain_name)
    };
    let is_copy = matches!(
        indirect.source,
        IndirectSource::GpuCopy | IndirectSource::GpuCopyWithoutBarrier
    );
    let pass = entries[position].place.pass.filter(|_| is_copy);
    let (buffer, range) = records(case.command_of(rank)?)?;
    if names_from(0)
        .rfind(|it| it.ends_with("ConditionalRendering"))
        .is_some_and(|it| it.starts_with("Begin"))
    {
        Some("conditional rendering is on, so the command may have been skipped")
    } else if pass.is_some_and(|begin| names_from(begin).any(|it| it == "NextSubpass")) {
        Some("an earlier subpass may have written them after that copy")
    } else if !is_copy && traffic.may_be_rewritten(rank, buffer, &range) {
        Some("another unfinished command writes them")
    } else if case.snapshot.commands_are_cut {
        Some("a command that is not listed may skip it, or write them")
    } else {
        None
    }
}

fn violations(case: &Case, rank: usize, indirect: &Indirect, bound: &Bound) -> Vec<String> {
    let limits = &case.snapshot.device.limits;
    let mut found = Vec::new();
    if let Some(count) = indirect.count {
        found.extend(over(
            "the draw count",
            count.into(),
            "maxDrawIndirectCount",
            limits.max_draw_indirect_count,
        ));
    }
    let records = indirect.words.chunks_exact(indirect.layout.words());
    let is_single = records.len() == 1;
    let mut shaders = case.shaders_of(rank).iter().take(8);
    let has_task_shader = shaders.any(|it| case.shaders[*it].usage.stage == ShaderStage::Task);
    for (index, record) in records
        .take(indirect.count.map_or(usize::MAX, |it| it as usize))
        .enumerate()
    {
        let of_record = match indirect.layout {
            IndirectLayout::Dispatch => groups(
                record,
                "maxComputeWorkGroupCount",
                limits.max_compute_work_group_count,
            ),
            IndirectLayout::MeshTasks => mesh_groups(record, limits, has_task_shader),
            IndirectLayout::TraceRays => {
                let limit = limits.max_ray_dispatch_invocation_count;
                Vec::from_iter(over(
                    "the number of rays",
                    product(record),
                    "maxRayDispatchInvocationCount",
                    limit,
                ))
            }
            IndirectLayout::DrawIndexed => Vec::from_iter(past_index_buffer(case, record, bound)),
            IndirectLayout::Draw | IndirectLayout::MeshTasksNv => Vec::new(),
        };
        let placed = |text| {
            if is_single {
                text
            } else {
                format!("in record {index}, {text}")
            }
        };
        found.extend(of_record.into_iter().map(placed));
    }
    found
}

/// No limit bounds a draw, but no frame draws 2^32 vertices in one, or has a count with its top bit set.
fn absurd_count(indirect: &Indirect) -> Option<String> {
    let name = match indirect.layout {
        IndirectLayout::Draw => "vertexCount",
        IndirectLayout::DrawIndexed => "indexCount",
        _ => return None,
    };
    let records = indirect.words.chunks_exact(indirect.layout.words());
    let mut records = records
        .take(indirect.count.map_or(usize::MAX, |it| it as usize))
        .enumerate();
    let (index, record) = records.find(|(_, it)| {
        let total = product(&it[..2]);
        total > u32::MAX.into() || total > 0 && it[0].max(it[1]) > i32::MAX as u32
    })?;
    let shown = |count: u32| match count as i32 {
        signed @ -0x100_0000..0 => format!("{count} ({signed} if signed)"),
        _ => count.to_string(),
    };
    Some(format!(
        "in record {index}, {name} is {} and instanceCount is {}",
        shown(record[0]),
        shown(record[1])
    ))
}

fn over(what: &str, value: u64, limit_name: &str, limit: u32) -> Option<String> {
    (limit != 0 && value > limit.into())
        .then(|| format!("{what} is {value}, and {limit_name} is {limit}"))
}

fn product(record: &[u32]) -> u64 {
    record.iter().fold(1, |product: u64, word| {
        product.saturating_mul((*word).into())
    })
}

fn groups(record: &[u32], limit_name: &str, limits: [u32; 3]) -> Vec<String> {
    let axes = ["groupCountX", "groupCountY", "groupCountZ"]
        .into_iter()
        .zip(record)
        .zip(limits);
    axes.filter_map(|((axis, count), limit)| over(axis, (*count).into(), limit_name, limit))
        .collect()
}

fn mesh_groups(record: &[u32], limits: &Limits, has_task_shader: bool) -> Vec<String> {
    let (stage, each, total) = match has_task_shader {
        true => (
            "Task",
            limits.max_task_work_group_count,
            limits.max_task_work_group_total_count,
        ),
        false => (
            "Mesh",
            limits.max_mesh_work_group_count,
            limits.max_mesh_work_group_total_count,
        ),
    };
    let mut found = groups(record, &format!("max{stage}WorkGroupCount"), each);
    found.extend(over(
        "the number of groups",
        product(record),
        &format!("max{stage}WorkGroupTotalCount"),
        total,
    ));
    found
}

fn past_index_buffer(case: &Case, record: &[u32], bound: &Bound) -> Option<String> {
    let &[count, instances, first, ..] = record else {
        return None;
    };
    let (binding, index_bytes) = bound
        .index_buffer
        .filter(|_| case.snapshot.device.robustness < 2)?;
    let whole = resource(case.objects().get(binding.buffer?)?)?.size;
    let bytes = binding
        .size
        .unwrap_or(u64::MAX)
        .min(whole.checked_sub(binding.offset)?);
    let held = bytes.checked_div(index_bytes.into())?;
    let is_past =
        whole > 0 && count > 0 && instances > 0 && u64::from(first) + u64::from(count) > held;
    let buffer = is_past.then(|| binding.buffer.map(|id| case.describe_object(id)))??;
    Some(format!(
        "indexCount is {count} from firstIndex {first}, and {buffer} holds {held} indices"
    ))
}

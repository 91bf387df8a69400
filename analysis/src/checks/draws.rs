//! Draws against their index and vertex buffers, and all counts against the device's limits.

use crashtrace_dump::{Command, Effect, Work};

use super::Violation;
use super::vertices::{self, room};
use crate::evidence::arguments::{Arguments, plain_name};
use crate::evidence::case::Case;
use crate::evidence::objects::{describe, resource};
use crate::evidence::suspects::bound::Bound;
use crate::evidence::traffic::{draw_count, records};

const COUNTS: [&str; 7] = [
    "indexCount",
    "vertexCount",
    "instanceCount",
    "drawCount",
    "groupCountX",
    "groupCountY",
    "groupCountZ",
];

/// `rank` is its place among the suspects.
pub(super) fn check(
    case: &Case,
    command: &Command,
    bound: &Bound,
    rank: Option<usize>,
) -> Option<Violation> {
    let Some(Effect::Action {
        work: Work::Draw | Work::Dispatch | Work::TraceRays,
        ..
    }) = command.effect
    else {
        return None;
    };
    let arguments = Arguments::of(command);
    let of_each = arguments
        .list("pIndexInfo")
        .chain(arguments.list("pVertexInfo"));
    if COUNTS.iter().any(|it| arguments.number(it) == Some(0)) {
        return None;
    }
    let check_draw = |draw: Arguments| {
        wrapped(draw)
            .or_else(|| indices(case, draw, bound))
            .or_else(|| vertices::check(case, command, draw, bound, rank))
    };
    ([arguments].into_iter().chain(of_each))
        .find_map(check_draw)
        .or_else(|| limits(case, command, arguments))
        .or_else(|| indirect(case, command))
        .or_else(|| no_index_buffer(case, command, bound))
}

fn wrapped(arguments: Arguments) -> Option<Violation> {
    let as_signed = |name| Some((name, arguments.number(name)?)).filter(|(_, it)| (*it as i32) < 0);
    let (name, count) = COUNTS.into_iter().find_map(as_signed)?;
    Some(Violation::bad_arguments(
        format!(
            "has {name} = {count}, which is {} wrapped below zero",
            count as i32
        ),
        "find the subtraction that gives this count, and skip the command where it is zero or less",
        None,
    ))
}

fn indices(case: &Case, draw: Arguments, bound: &Bound) -> Option<Violation> {
    let (first, count) = (draw.number("firstIndex")?, draw.number("indexCount")?);
    let (binding, size) = bound
        .index_buffer
        .filter(|_| case.snapshot.device.robustness < 2 && count > 0)?;
    let (bytes, buffer) = room(case, binding)?;
    let held = bytes
        .checked_div(size.into())
        .filter(|held| first.saturating_add(count) > *held)?;
    Some(Violation::bad_arguments(
        format!(
            "has indexCount = {count} from firstIndex = {first}, and {buffer} holds {held} indices"
        ),
        "check the count and the first index against the index buffer that is bound, and its index type",
        binding.buffer,
    ))
}

fn no_index_buffer(case: &Case, command: &Command, bound: &Bound) -> Option<Violation> {
    let may_inherit = || {
        (case.snapshot.device.extensions.iter()).any(|it| it == "VK_NV_command_buffer_inheritance")
    };
    let is_indexed = command.name.contains("Indexed") && !case.snapshot.commands_are_cut;
    (is_indexed && bound.index_buffer.is_none() && !may_inherit()).then(|| {
        Violation::bad_arguments(
            "has no index buffer bound".into(),
            "bind one in this command buffer; a secondary inherits none, and a state cache may have skipped the bind",
            None,
        )
    })
}

fn limits(case: &Case, command: &Command, arguments: Arguments) -> Option<Violation> {
    let limits = &case.snapshot.device.limits;
    let fix = "lower the count, or split the work over several commands";
    let over = |what: &str, value: u64, name: &str, limit: u32| {
        (limit != 0 && value > limit.into()).then(|| {
            Violation::bad_arguments(
                format!("has {what} = {value}, and {name} is {limit}"),
                fix,
                None,
            )
        })
    };
    let (name, each) = match plain_name(command) {
        "Dispatch" | "DispatchBase" => (
            "maxComputeWorkGroupCount",
            limits.max_compute_work_group_count,
        ),
        // Whichever of the two stages comes first, it may have no more than this.
        "DrawMeshTasks" => (
            "the limit for task and mesh groups",
            [0, 1, 2].map(|axis| {
                limits.max_task_work_group_count[axis].max(limits.max_mesh_work_group_count[axis])
            }),
        ),
        "TraceRays" => {
            let rays = ["width", "height", "depth"]
                .iter()
                .try_fold(1_u64, |all, it| {
                    Some(all.saturating_mul(arguments.number(it)?))
                })?;
            return over(
                "width x height x depth",
                rays,
                "maxRayDispatchInvocationCount",
                limits.max_ray_dispatch_invocation_count,
            );
        }
        _ => return None,
    };
    COUNTS[4..]
        .iter()
        .zip(each)
        .find_map(|(axis, limit)| over(axis, arguments.number(axis)?, name, limit))
}

fn indirect(case: &Case, command: &Command) -> Option<Violation> {
    // With a count buffer, the GPU reads only as many as that says.
    let (id, range) = match command.name.contains("Count") {
        true => draw_count(case, command)?,
        false => records(command)?,
    };
    let (buffer, range) = (case.objects().get(id)?, range?);
    let size = resource(buffer)
        .map(|it| it.size)
        .filter(|it| (1..range.end).contains(it))?;
    Some(Violation::bad_arguments(
        format!(
            "reads its arguments from bytes {} to {} of {}, which has {size}",
            range.start,
            range.end,
            describe(buffer)
        ),
        "check the offset, the draw count and the stride against that buffer",
        Some(id),
    ))
}

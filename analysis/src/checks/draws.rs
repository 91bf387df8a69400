//! Draws against their index and vertex buffers, and all counts against the device's limits.

use crashtrace_dump::{Command, Effect, Work};

use super::Violation;
use super::vertices::{self, describe_binding, room};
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

/// Those of `COUNTS` that a command has.
type Counts = [Option<u64>; COUNTS.len()];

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
    let counts = arguments.numbers(COUNTS);
    if counts.contains(&Some(0)) {
        return None;
    }
    let of_each = ["pIndexInfo", "pVertexInfo"]
        .into_iter()
        .flat_map(|it| arguments.list(it))
        .map(|draw| (draw, draw.numbers(COUNTS)));
    let check_draw = |(draw, counts)| {
        wrapped(counts)
            .or_else(|| indices(case, draw, bound))
            .or_else(|| vertices::check(case, command, draw, bound, rank))
    };
    ([(arguments, counts)].into_iter().chain(of_each))
        .find_map(check_draw)
        .or_else(|| limits(case, command, counts))
        .or_else(|| indirect(case, command))
        .or_else(|| no_index_buffer(case, command, bound))
}

fn wrapped(counts: Counts) -> Option<Violation> {
    let as_signed =
        |(name, count): (_, Option<u64>)| Some((name, count.filter(|it| (*it as i32) < 0)?));
    let (name, count) = COUNTS.into_iter().zip(counts).find_map(as_signed)?;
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
    let (binding, size) = bound
        .index_buffer
        .filter(|_| case.snapshot.device.robustness < 2)?;
    let (first, count) = (draw.number("firstIndex")?, draw.number("indexCount")?);
    let held = room(case, binding)?
        .checked_div(size.into())
        .filter(|held| count > 0 && first.saturating_add(count) > *held)?;
    let buffer = describe_binding(case, binding)?;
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

fn limits(case: &Case, command: &Command, counts: Counts) -> Option<Violation> {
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
                    Some(all.saturating_mul(Arguments::of(command).number(it)?))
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
    let groups = COUNTS.into_iter().zip(counts).skip(4);
    (groups.zip(each)).find_map(|((axis, count), limit)| over(axis, count?, name, limit))
}

fn indirect(case: &Case, command: &Command) -> Option<Violation> {
    // With a count buffer, the GPU reads only as many as that says.
    let (id, range) = draw_count(case, command)
        .or_else(|| records(command).filter(|_| !command.name.contains("Count")))?;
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

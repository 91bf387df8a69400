//! Draws against the vertex buffers that their shaders read.

use std::fmt;

use crashtrace_dump::{BufferBinding, Command, Declared, ShaderStage, VertexBinding};

use super::Violation;
use crate::evidence::arguments::Arguments;
use crate::evidence::case::Case;
use crate::evidence::objects::{describe, resource};
use crate::evidence::suspects::bound::Bound;
use crate::wording::counted;

/// The bytes from the binding's offset on.
pub(super) fn room(case: &Case, binding: &BufferBinding) -> Option<u64> {
    let buffer = resource(case.objects().get(binding.buffer?)?).filter(|it| it.size > 0)?;
    let rest = buffer.size.saturating_sub(binding.offset);
    Some(rest.min(binding.size.unwrap_or(u64::MAX)))
}

pub(super) fn describe_binding(case: &Case, binding: &BufferBinding) -> Option<String> {
    let buffer = describe(case.objects().get(binding.buffer?)?);
    Some(match binding.offset {
        0 => buffer,
        offset => format!("{buffer} from offset {offset}"),
    })
}

/// The last element that a draw asks of a binding, and the arguments that say so.
enum Asked {
    Range {
        first: (&'static str, u64),
        count: (&'static str, u64),
    },
    /// An index is zero at the least.
    VertexOffset(u64),
}

impl Asked {
    fn last(&self) -> u64 {
        match *self {
            Self::Range { first, count } => first.1.saturating_add(count.1 - 1),
            Self::VertexOffset(offset) => offset,
        }
    }
}

impl fmt::Display for Asked {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range { first, count } => {
                write!(
                    out,
                    "{} = {} from {} = {}",
                    count.0, count.1, first.0, first.1
                )
            }
            Self::VertexOffset(offset) => write!(out, "vertexOffset = {offset}"),
        }
    }
}

pub(super) fn check(
    case: &Case,
    command: &Command,
    draw: Arguments,
    bound: &Bound,
    rank: Option<usize>,
) -> Option<Violation> {
    (!bound.vertex_buffers.is_empty()).then_some(())?;
    let pipeline = case
        .objects()
        .get(*bound.program(command).objects.first()?)?;
    let declared =
        (pipeline.declared.as_deref()).filter(|_| case.snapshot.device.robustness == 0)?;
    let Declared::VertexInput { bindings } = declared else {
        return None;
    };
    let range = |first, count| {
        let [from, many] = draw.numbers([first, count]);
        Some(Asked::Range {
            first: (first, from?),
            count: (count, many.filter(|it| *it > 0)?),
        })
    };
    // A multi-draw may give one offset in place of its records'.
    let offset = || {
        let all = Arguments::of(command);
        let offset = match all.0.get("pVertexOffset").filter(|it| !it.is_null()) {
            Some(shared) => shared.as_u64(),
            None => draw.number("vertexOffset"),
        };
        offset.map(Asked::VertexOffset)
    };
    let inputs = rank.and_then(|it| input_locations(case, it));
    let check_binding = |input: &VertexBinding| {
        let binding = bound.vertex_buffers.get(&input.binding)?;
        let stride = (input.stride.map(u64::from).or(binding.stride)).filter(|it| *it > 0)?;
        let asked = match input.is_per_instance {
            true => range("firstInstance", "instanceCount"),
            false => range("firstVertex", "vertexCount").or_else(offset),
        }?;
        let held = room(case, binding)?
            .saturating_sub(input.first_offset.into())
            .div_ceil(stride);
        // Engines bind a dummy of one element to a stream that the shader does not read.
        let is_read = inputs.map_or(held > 1, |it| it & input.locations != 0);
        (is_read && asked.last() >= held).then_some(())?;
        let buffer = describe_binding(case, binding)?;
        let (elements, number) = (counted(held, "element"), input.binding);
        Some(Violation {
            is_often_harmless: inputs.is_none(),
            ..Violation::bad_arguments(
                format!(
                    "has {asked}, and {buffer} holds {elements} of {stride} bytes for vertex binding {number}"
                ),
                "check the counts against the vertex buffer that is bound, its offset and its stride",
                binding.buffer,
            )
        })
    };
    bindings.iter().take(64).find_map(check_binding)
}

/// `None` where the dump does not have the vertex shader.
fn input_locations(case: &Case, rank: usize) -> Option<u64> {
    let mut shaders = case
        .shaders_of(rank)
        .iter()
        .take(8)
        .map(|it| &case.shaders[*it]);
    let code = shaders
        .find(|it| it.usage.stage == ShaderStage::Vertex)?
        .code
        .as_ref()?;
    Some(code.analysis.input_locations)
}

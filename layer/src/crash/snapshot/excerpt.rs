//! Which commands a snapshot keeps when all of them would take too much memory: those from just
//! before the place where the GPU stands.

use crashtrace_dump::MarkerState;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::track::{Entry, Execution, Recording};
use crate::vk::Role;
use crate::vk::generated::commands::COMMANDS;

/// About what a command takes in a snapshot: by itself, and for each byte of its arguments.
pub const COMMAND_BYTES: usize = 300;
/// For a build of an acceleration structure, and for each of its geometries.
pub const BUILD_PART_BYTES: usize = 3000;
const BYTES_PER_ARGUMENT_BYTE: usize = 32;

/// An execution with the states of its markers.
pub type Run<'a> = (&'a Execution, &'a [MarkerState]);

pub fn role(entry: &Entry) -> Role {
    (COMMANDS.get(usize::from(entry.command))).map_or(Role::Plain, |info| info.role)
}

pub fn may_be_suspect(role: Role) -> bool {
    use Role::*;
    matches!(
        role,
        Action(_)
            | BuildStructures { .. }
            | Indirect(..)
            | IndirectByAddress(..)
            | WaitEvents
            | BeginRenderPass
            | BeginRenderPass2
            | BeginRendering
    )
}

pub fn argument_cost(recording: &Recording, index: usize) -> usize {
    let end = (recording.entries.get(index + 1)).map_or(recording.bytes.len(), |it| *it as usize);
    (end - recording.entries[index] as usize) * BYTES_PER_ARGUMENT_BYTE
}

/// Of all its commands. In a long list, only those that may be suspects have arguments.
pub fn cost(recording: &Recording, is_long: bool) -> usize {
    let with_arguments = recording.iter().enumerate();
    let with_arguments =
        with_arguments.filter(|(_, entry)| !is_long || may_be_suspect(role(entry)));
    let arguments = with_arguments.map(|(index, _)| argument_cost(recording, index));
    arguments.fold(
        recording.entries.len() * COMMAND_BYTES
            + recording.builds.len().saturating_mul(BUILD_PART_BYTES),
        usize::saturating_add,
    )
}

/// The runs of a queue that the GPU has got through, secondaries and all. The last with markers is
/// not among them, as its markers are what shows this.
pub fn behind(runs: &[Run]) -> FxHashSet<*const Execution> {
    let is_passed = |run: &Run| run.1.iter().all(|it| *it == MarkerState::Reached);
    let last = (runs.iter()).rposition(|run| !run.1.is_empty() && is_passed(run));
    let last = last.unwrap_or(0);
    let is_behind = |start: &usize| {
        let mut rest = runs[*start..].iter().map(|run| run.0);
        Execution::next_primary(&mut rest);
        let end = runs.len() - rest.len();
        end <= last && runs[*start..end].iter().all(is_passed)
    };
    let starts = (0..last).filter(is_behind);
    starts.map(|at| std::ptr::from_ref(runs[at].0)).collect()
}

/// The index of the first command to keep: `lead_in` before the last marker that the GPU has passed.
pub fn start(recording: &Recording, states: &[MarkerState], lead_in: usize) -> usize {
    let reached = states
        .iter()
        .take_while(|it| **it == MarkerState::Reached)
        .count();
    let last = reached
        .checked_sub(1)
        .map(|last| recording.marks[last].before);
    (last.unwrap_or(0) as usize).saturating_sub(lead_in)
}

/// The indices of the commands before `start` that still hold there: labels that are open or close
/// one of an earlier command buffer, and if any command follows, the open pass and the binds that
/// no later one replaces.
pub fn state_before(recording: &Recording, start: usize) -> Vec<usize> {
    use Role::*;
    let is_end = start == recording.entries.len();
    if is_end && recording.closed_labels == 0 && recording.open_labels.is_empty() {
        return Vec::new();
    }
    let (mut labels, mut closers, mut pass) = (Vec::new(), Vec::new(), None);
    let mut binds = FxHashMap::default();
    for (index, entry) in recording.iter().enumerate().take(start) {
        match role(&entry) {
            BeginLabel => labels.push(index),
            EndLabel => closers.extend(labels.pop().is_none().then_some(index)),
            _ if is_end => {}
            BeginRenderPass | BeginRenderPass2 | BeginRendering => pass = Some(index),
            EndPass => pass = None,
            role => {
                if let Some(slots) = slots(recording, &entry, role) {
                    binds.insert((entry.command, slots), index);
                }
            }
        }
    }
    let mut kept: Vec<_> = (labels.into_iter().chain(closers).chain(pass))
        .chain(binds.into_values())
        .collect();
    kept.sort_unstable();
    kept
}

/// What a bind replaces, or which event a command changes. `None` for any other command.
fn slots(recording: &Recording, entry: &Entry, role: Role) -> Option<[u64; 3]> {
    use Role::*;
    let names: &[&str] = match role {
        BindPipeline => &["pipelineBindPoint"],
        PushConstants => &["stageFlags", "offset", "size"],
        BindDescriptorSets => &["pipelineBindPoint", "firstSet", "descriptorSetCount"],
        BindDescriptorSets2 => &["stageFlags", "firstSet", "descriptorSetCount"],
        PushDescriptors => &["pipelineBindPoint", "set"],
        PushDescriptors2 => &["stageFlags", "set"],
        PushTemplate | PushTemplate2 => &["descriptorUpdateTemplate", "set"],
        BindVertexBuffers => &["firstBinding", "bindingCount"],
        PushData => &["offset"],
        SetEvent | ResetEvent => &["event"],
        BindShaders => {
            let stages = recording.view(entry)?.numbers("pStages");
            return Some([stages.into_iter().fold(0, |all, it| all | it), 0, 0]);
        }
        BindDescriptorMemory | BindIndexBuffer => &[],
        _ => return None,
    };
    let info = recording.view(entry)?.info();
    let number = |at: usize| info.number(names.get(at)?);
    Some(std::array::from_fn(|at| number(at).unwrap_or(0)))
}

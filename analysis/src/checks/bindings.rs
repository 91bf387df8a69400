//! The bindings that a suspect's shaders use, against the sets that were bound.

use std::collections::{HashMap, HashSet};

use crashtrace_dump::{Command, Declared, Detail, Effect, ObjectId, Work};

use super::Violation;
use crate::evidence::case::Case;
use crate::evidence::objects::describe;
use crate::evidence::suspects::Stream;
use crate::evidence::suspects::bound::{Bound, BoundSet};
use crate::evidence::uses::BindingUse;
use crate::model::VerdictKind;

/// With these, a shader may get its descriptors with no set bound in its own command buffer.
const OTHER_WAYS: [&str; 3] = [
    "VK_EXT_descriptor_buffer",
    "VK_EXT_descriptor_heap",
    "VK_NV_command_buffer_inheritance",
];
const MAX_BINDINGS: usize = 256;
const MAX_STEPS: usize = 1 << 22;

pub(super) struct Bindings<'c, 'a> {
    case: &'c Case<'a>,
    /// By program: the sets and bindings that it uses, in order.
    used: Vec<Vec<(u32, u32)>>,
    /// By set: for each binding that it has, whether that lacks a write.
    sets: HashMap<ObjectId, Option<HashMap<u32, bool>>>,
    steps_left: usize,
}

impl<'c, 'a> Bindings<'c, 'a> {
    pub fn new(case: &'c Case<'a>) -> Self {
        let used = |program: &(_, Vec<usize>)| {
            let mut all = Vec::from_iter(BindingUse::of(case, &program.1).sites.into_keys());
            all.sort_unstable();
            all.truncate(MAX_BINDINGS);
            all
        };
        Self {
            case,
            used: case.programs.iter().map(used).collect(),
            sets: HashMap::new(),
            steps_left: MAX_STEPS,
        }
    }

    pub fn check(
        &mut self,
        rank: usize,
        stream: &Stream,
        position: usize,
        command: &Command,
        bound: &Bound,
    ) -> Option<Violation> {
        let (case, buffer) = (
            self.case,
            stream.buffers[stream.entries[position].place.buffer],
        );
        let runs_shaders = matches!(
            command.effect,
            Some(Effect::Action {
                work: Work::Draw | Work::Dispatch | Work::TraceRays,
                ..
            })
        );
        // Of a part that is left out, only the latest binds are kept.
        (runs_shaders && !bound.uses_descriptor_memory && buffer.skipped_commands.is_none())
            .then_some(())?;
        let used = &self.used[case.program_of[rank]];
        self.steps_left = self.steps_left.checked_sub(used.len())?;
        let has_other_ways =
            || (case.snapshot.device.extensions.iter()).any(|it| OTHER_WAYS.contains(&it.as_str()));
        let mut problem_of =
            |(set, binding): (u32, u32)| match bound.sets(command).find(|it| it.0 == set) {
                Some((_, BoundSet::Allocated(id))) => {
                    let bindings = self
                        .sets
                        .entry(*id)
                        .or_insert_with(|| bindings_of(case, *id))
                        .as_ref()?;
                    let which = || case.objects().get(*id).map(describe).unwrap_or_default();
                    match bindings.get(&binding) {
                        None => Some((
                            format!("which the bound {} lacks", which()),
                            Some(*id),
                            false,
                        )),
                        Some(true) => Some((
                            format!("which was never written in the bound {}", which()),
                            Some(*id),
                            true,
                        )),
                        Some(false) => None,
                    }
                }
                None if !bound.was_given(command, set) && !has_other_ways() => {
                    Some((format!("and no set {set} is bound"), None, false))
                }
                _ => None,
            };
        let problems = used.iter().filter_map(|it| Some((*it, problem_of(*it)?)));
        let ((set, binding), (problem, object, is_unwritten)) = problems.min_by_key(|it| it.1.2)?;
        let violation = Violation {
            kind: VerdictKind::BadDescriptor,
            text: format!(", {problem}"),
            fix: match is_unwritten {
                true => "write that descriptor before the set is bound".into(),
                false => format!(
                    "bind a set {set} of this pipeline's own layout; a state cache may have skipped the bind after a change of pipeline"
                ),
            },
            object,
            // The shader may never take the branch that uses it.
            is_often_harmless: is_unwritten,
            ..Violation::default()
        };
        Some(violation.of_binding(case, rank, (set, binding)))
    }
}

fn bindings_of(case: &Case, set: ObjectId) -> Option<HashMap<u32, bool>> {
    let set = case.objects().get(set)?;
    let (
        Declared::Layout { bindings },
        Detail::DescriptorSet {
            descriptors,
            omitted,
        },
    ) = (set.declared.as_deref()?, &set.detail)
    else {
        return None;
    };
    let written: HashSet<u32> = descriptors.iter().map(|it| it.binding).collect();
    let is_whole = *omitted == 0 && set.destroyed.is_none();
    // The layer takes a layout that it does not know for an empty one.
    (!bindings.is_empty()).then(|| {
        bindings
            .iter()
            .map(|it| {
                (
                    it.binding,
                    is_whole && it.needs_write && !written.contains(&it.binding),
                )
            })
            .collect()
    })
}

//! The single descriptors that a suspect's shaders use: their types, their dynamic offsets, and that they were pushed.

use std::collections::BTreeMap;

use crashtrace_dump::Command;

use super::Violation;
use crate::evidence::case::Case;
use crate::evidence::objects::{describe, resource};
use crate::evidence::suspects::bound::{Bound, BoundSet};
use crate::evidence::traffic::Slots;
use crate::model::VerdictKind;

const MAX_BINDINGS: usize = 256;
const MAX_STEPS: usize = 1 << 20;

pub(super) struct Descriptors<'c, 'a> {
    case: &'c Case<'a>,
    /// By program, for each set and binding: whether it is a buffer. `None` if it is declared both ways.
    declared: Vec<BTreeMap<(u32, u32), Option<bool>>>,
    slots: Slots<'a>,
    steps_left: usize,
}

impl<'c, 'a> Descriptors<'c, 'a> {
    pub fn new(case: &'c Case<'a>) -> Self {
        let declared = |program: &(_, Vec<usize>)| {
            let codes = program
                .1
                .iter()
                .take(16)
                .filter_map(|it| case.shaders[*it].code.as_ref());
            let mut all = BTreeMap::new();
            for it in codes
                .flat_map(|it| &it.analysis.bindings)
                .take(MAX_BINDINGS)
            {
                let known = all
                    .entry((it.set, it.binding))
                    .or_insert(Some(it.is_buffer));
                known.take_if(|is_buffer| *is_buffer != it.is_buffer);
            }
            all
        };
        Self {
            case,
            declared: case.programs.iter().map(declared).collect(),
            slots: Slots::default(),
            steps_left: MAX_STEPS,
        }
    }

    pub fn check(
        &mut self,
        rank: usize,
        command: &Command,
        bound: &Bound<'a>,
    ) -> Option<Violation> {
        let (case, declared) = (self.case, &self.declared[self.case.program_of[rank]]);
        (!case.snapshot.commands_are_cut).then_some(())?;
        self.steps_left = self.steps_left.checked_sub(declared.len())?;
        let (place, violation) = declared.iter().find_map(|(&place, &is_buffer)| {
            Some((
                place,
                check_one(case, &mut self.slots, (command, bound), place, is_buffer?)?,
            ))
        })?;
        Some(violation.of_binding(case, rank, place))
    }
}

fn check_one<'a>(
    case: &Case<'a>,
    slots: &mut Slots<'a>,
    (command, bound): (&Command, &Bound<'a>),
    place: (u32, u32),
    is_buffer: bool,
) -> Option<Violation> {
    let bad = |text: String, fix: &str| Violation {
        kind: VerdictKind::BadDescriptor,
        text,
        fix: fix.into(),
        ..Violation::default()
    };
    let Some(descriptor) = slots.first(case.objects(), command, bound, place) else {
        let is_pushed = bound
            .sets(command)
            .any(|it| it.0 == place.0 && matches!(it.1, BoundSet::Pushed(_)));
        return (is_pushed && is_buffer).then(|| Violation {
            // The shader may never take the branch that uses it.
            is_often_harmless: true,
            ..bad(
                ", which was never pushed".into(),
                "push that descriptor too",
            )
        });
    };
    let kind = descriptor.descriptor_type.as_str();
    let holds_buffer = kind.starts_with("uniform_buffer") || kind.starts_with("storage_buffer");
    let holds_image = kind.contains("image");
    if !descriptor.may_be_unused && if is_buffer { holds_image } else { holds_buffer } {
        let wanted = if is_buffer {
            "a buffer"
        } else {
            "an image or a sampler"
        };
        return Some(bad(
            format!(" as {wanted}, and the bound set has the type {kind} there"),
            "bind a set of this pipeline's own layout; a state cache may have skipped the bind after a change of pipeline",
        ));
    }
    let buffer = case
        .objects()
        .get(descriptor.resource?)
        .filter(|_| kind.ends_with("dynamic"))?;
    let (start, size) = (
        bound.start_of(command, place.0, descriptor)?,
        resource(buffer)?.size,
    );
    let end = start.saturating_add(descriptor.range.unwrap_or(1));
    (size > 0 && end > size).then(|| Violation {
        // An overrun there reads zeroes.
        is_often_harmless: case.snapshot.device.robustness > 0,
        ..Violation::bad_arguments(
            format!(
                ", whose dynamic offset puts it at bytes {start} to {end} of {}, which has {size}",
                describe(buffer)
            ),
            "check the dynamic offset, and that the ring buffer wraps before its end",
            Some(buffer.id),
        )
    })
}

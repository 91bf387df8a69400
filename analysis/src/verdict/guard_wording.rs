//! A guard's finding in sentences.

use crashtrace_dump::{DescriptorSlot, GuardAccess, GuardFindingKind as Kind, ShaderStage};

use super::memory::{outside, pointee, with_size};
use crate::evidence::address::{NULL_REGION, Span};
use crate::evidence::case::Case;
use crate::evidence::objects::describe;
use crate::evidence::traced::TracedFinding;
use crate::model::spelling;
use crate::wording::counted;

impl<'a> TracedFinding<'a> {
    pub fn invocation(&self) -> String {
        use ShaderStage::*;
        match (self.finding.stage, &self.finding.invocation[..]) {
            (Vertex, [vertex, instance]) => format!("vertex {vertex} of instance {instance}"),
            (Fragment, [x, y]) => format!("pixel ({x}, {y})"),
            (TessellationControl | Geometry, [primitive, invocation]) => {
                format!("invocation {invocation} of primitive {primitive}")
            }
            (TessellationEvaluation, [patch]) => format!("patch {patch}"),
            (Compute | Task | Mesh, [x, y, z]) => format!("invocation ({x}, {y}, {z})"),
            (_, [x, y, z]) => format!("launch id ({x}, {y}, {z})"),
            _ => "an invocation".into(),
        }
    }

    fn stage(&self) -> String {
        spelling(self.finding.stage).replace('_', " ")
    }

    pub fn summary(&self, case: &Case<'a>) -> String {
        let who = match self.ranks.is_empty() {
            true => format!("a {} shader", self.stage()),
            false => case.describe_any_of(&self.ranks),
        };
        let doubt = match (self.finding.ambiguous, self.finding.kind) {
            (false, _) => "",
            (true, Kind::BufferIndex) => ", unless that part of the element is bound",
            (true, _) => ", though inside another live buffer",
        };
        format!("{who} {}{doubt}", self.deed(case))
    }

    fn deed(&self, case: &Case<'a>) -> String {
        let finding = self.finding;
        let verb = match finding.access {
            GuardAccess::Read => "read",
            GuardAccess::Write => "wrote to",
            _ => "accessed",
        };
        let (index, bound) = (finding.index.unwrap_or(0), finding.bound.unwrap_or(0));
        let object = self.object(case).map(describe);
        let slot = finding.descriptor.unwrap_or_default();
        let DescriptorSlot {
            set,
            binding,
            element,
        } = slot;
        let descriptor = format!("set {set} binding {binding} element {element}");
        let buffer = || {
            object
                .clone()
                .unwrap_or(format!("the buffer in {descriptor}"))
        };
        match finding.kind {
            Kind::PointerOutOfBounds => format!("{verb} memory {}", self.overrun(case)),
            Kind::PointerToFreed => {
                format!(
                    "{verb} {} after it was freed",
                    object.as_deref().unwrap_or("a buffer")
                )
            }
            Kind::WildPointer if finding.base.is_some_and(|it| it.0 < NULL_REGION) => {
                format!("{verb} memory through a null pointer")
            }
            Kind::WildPointer => format!("{verb} memory through a pointer into no buffer"),
            Kind::BufferIndex if finding.size.is_some() => {
                format!(
                    "{verb} offset {index} of {}, which is bound with {}",
                    buffer(),
                    counted(bound, "byte")
                )
            }
            Kind::BufferIndex => format!(
                "{verb} element {index} of an array of {bound} in {}",
                buffer()
            ),
            Kind::ArrayIndex => format!("{verb} element {index} of an array of {bound}"),
            Kind::DescriptorIndex => format!(
                "used element {index} of set {set} binding {binding}, which has {}",
                counted(bound, "descriptor")
            ),
            Kind::DescriptorNeverWritten => format!("used {descriptor}, which was never written"),
            Kind::DescriptorDestroyed => {
                format!(
                    "used {descriptor} after {} was destroyed",
                    object.as_deref().unwrap_or("its resource")
                )
            }
            Kind::LoopLimit => format!(
                "ran a loop that had not ended after {}",
                counted(bound, "iteration")
            ),
            Kind::Breakpoint => "reached the breakpoint; nothing went wrong".into(),
            _ => "did something that only a later release can describe".into(),
        }
    }

    fn overrun(&self, case: &Case<'a>) -> String {
        let Some((mapping, address)) = self.mapping(case).zip(self.finding.address) else {
            let object = self.object(case).map(describe);
            return format!(
                "outside {}",
                object.as_deref().unwrap_or("the buffer of its pointer")
            );
        };
        match mapping.span.contains(Span::at(address.0)) {
            true => format!("across the end of {}", with_size(mapping)),
            false => outside(mapping, Span::at(address.0)),
        }
    }

    pub(super) fn what_the_guard_did(&self) -> String {
        let action = match (self.finding.kind, self.finding.ambiguous) {
            (Kind::LoopLimit, _) if self.finding.still_running => {
                "the loop was still running at the dump"
            }
            (Kind::LoopLimit, _) => "left the loop",
            (Kind::Breakpoint, _) => "let it go on",
            (_, false) => "skipped the access",
            (_, true) => "let the access through, as it may be legal",
        };
        format!(
            "a guard in the {} shader saw it first in {}, and {action}",
            self.stage(),
            self.invocation()
        )
    }

    pub(super) fn about_address(&self, case: &Case<'a>) -> Vec<String> {
        let Some((address, base)) = self.finding.address.zip(self.finding.base) else {
            return Vec::new();
        };
        let size = counted(self.finding.size.unwrap_or(0), "byte");
        // Of several buffers at the base, the guard has chosen one.
        let target = match self.mapping(case).filter(|it| base.0 >= it.span.first) {
            Some(it) => format!(
                "points to offset {} of {}",
                base.0 - it.span.first,
                with_size(it)
            ),
            None => pointee(case, base.0),
        };
        let mut lines = vec![format!(
            "the access is to {size} at {address}, from the pointer {base}, which {target}"
        )];
        let landing = case.map.overlapping(Span::at(address.0));
        let mut others = landing.filter(|it| !it.is_container() && !it.freed);
        let other = others.find(|it| Some(it.object.id) != self.resource);
        lines.extend(other.map(|it| format!("that address lies in {}", with_size(*it))));
        lines
    }

    pub(super) fn next_step(&self) -> String {
        match self.finding.kind {
            Kind::PointerOutOfBounds if self.finding.ambiguous => {
                "if the pointer was meant for that buffer, check the index against its size; \
                 if it was meant for the other one, this is no bug"
            }
            Kind::PointerOutOfBounds | Kind::BufferIndex | Kind::ArrayIndex | Kind::DescriptorIndex => {
                "follow the index back from that line: look for a count that is too large, or an \
                 \"invalid\" value used as an index"
            }
            Kind::PointerToFreed => {
                "keep the buffer until the work that uses it has finished, and replace its address \
                 wherever that is stored"
            }
            Kind::WildPointer => {
                "find where that pointer is written: it may never have been set, or be overwritten, \
                 or be read at the wrong offset"
            }
            Kind::DescriptorNeverWritten => "write that descriptor before it is used, or check the index that chose it",
            Kind::DescriptorDestroyed => {
                "keep the resource until the work that uses it has finished, or write the descriptor again"
            }
            Kind::LoopLimit if self.finding.still_running => {
                "check the loop's condition against the values shown; if it does end, split the \
                 work over several submissions"
            }
            Kind::LoopLimit => {
                "check the loop's condition against the values shown; if it is meant to run this \
                 long, raise CRASHTRACE_GUARD_LOOP_LIMIT"
            }
            Kind::Breakpoint => "step through the invocation with `crashtrace debug`",
            _ => "read this dump with a later release",
        }
        .into()
    }
}

//! Lists the memory accesses, once the facts are known.

use rspirv::spirv::{Op, StorageClass};

use super::facts::{Fact, Source};
use super::push::PushLayout;
use super::reach::Ranges;
use super::solver::Solver;
use super::{AccessKind, DescriptorAccess, Origin, PointerAccess, Root, layout};
use crate::spirv::instruction::Instruction;
use crate::spirv::operands::grammar_of;

/// The pointers and images that an instruction accesses.
pub(super) fn targets(instruction: Instruction<'_>) -> Vec<(u32, AccessKind)> {
    use AccessKind::*;
    let (first, second) = (instruction.arg(0), instruction.arg(1));
    let name = grammar_of(instruction.opcode.into()).map_or("", |grammar| grammar.opname);
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match instruction.op.unwrap_or(Op::Nop) {
        Op::Load | Op::TraceRayKHR | Op::TraceNV => vec![(first, Read)],
        Op::Store | Op::ImageWrite => vec![(first, Write)],
        Op::CopyMemory | Op::CopyMemorySized => vec![(second, Read), (first, Write)],
        Op::RayQueryInitializeKHR => vec![(second, Read)],
        Op::Image | Op::ImageTexelPointer | Op::ImageSparseTexelsResident => Vec::new(),
        _ if starts_with(&["Atomic"]) => vec![(first, Atomic)],
        _ if starts_with(&["Image", "CooperativeMatrixLoad", "CooperativeVectorLoad"]) => {
            vec![(first, Read)]
        }
        _ if starts_with(&["CooperativeMatrixStore", "CooperativeVectorStore"]) => {
            vec![(first, Write)]
        }
        _ => Vec::new(),
    }
}

pub(super) fn through_pointers(
    solver: &Solver<'_>,
    push: &PushLayout,
    ranges: &mut Ranges<'_>,
) -> Vec<PointerAccess> {
    let module = solver.module;
    let mut accesses = Vec::new();
    for &(site, instruction) in &solver.code {
        for (pointer, kind) in targets(instruction)
            .into_iter()
            .filter(|(id, _)| layout::is_address(module, *id))
        {
            let is_plain = kind == AccessKind::Atomic
                || matches!(instruction.op, Some(Op::Load | Op::Store | Op::CopyMemory));
            let size = layout::pointee(module, pointer)
                .filter(|_| is_plain)
                .and_then(|ty| layout::size(module, ty));
            accesses.push(PointerAccess {
                site,
                kind,
                size,
                origins: origins(solver, push, pointer),
                reach: ranges.reach(pointer),
            });
        }
    }
    accesses.sort_by_key(|access| access.site);
    accesses
}

fn origins(solver: &Solver<'_>, push: &PushLayout, pointer: u32) -> Vec<Origin> {
    let origin = |fact| match fact {
        Fact::From(Source::Push(place), offset) => Origin {
            root: Root::PushConstant {
                offset: place.offset,
                name: push.name_at(place.offset),
            },
            offset,
        },
        Fact::From(Source::Descriptor(set, binding), offset) => Origin {
            root: Root::Descriptor { set, binding },
            offset,
        },
        Fact::From(Source::Pointer, offset) => Origin {
            root: Root::Pointer,
            offset,
        },
        _ => Origin {
            root: Root::Unknown,
            offset: None,
        },
    };
    let mut origins: Vec<Origin> = Vec::new();
    // With the budget spent, the facts are those of an unfinished search.
    if solver.budget.spend(0) {
        let facts = solver.facts(pointer);
        solver.budget.spend(facts.len() * 16);
        origins.extend(facts.iter().map(origin));
    }
    if origins.is_empty() {
        origins.push(origin(Fact::Opaque));
    }
    origins.sort();
    // `None` sorts first, and covers every constant offset from the same root.
    origins.dedup_by(|later, first| {
        later.root == first.root && (first.offset.is_none() || first.offset == later.offset)
    });
    origins
}

pub(super) fn through_descriptors(solver: &Solver<'_>) -> Vec<DescriptorAccess> {
    let mut accesses = Vec::new();
    for &(site, instruction) in solver.code.iter().take_while(|_| solver.budget.spend(1)) {
        for (target, kind) in targets(instruction) {
            // Loading an image's handle touches none of its texels.
            if layout::pointer_class(solver.module, target) == Some(StorageClass::UniformConstant) {
                continue;
            }
            for fact in solver.facts(target).iter() {
                if let Fact::Descriptor(set, binding) = fact {
                    accesses.push(DescriptorAccess {
                        site,
                        kind,
                        set,
                        binding,
                    });
                }
            }
        }
    }
    accesses.sort_by_key(|access| access.site);
    accesses
}

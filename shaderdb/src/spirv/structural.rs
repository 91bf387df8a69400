//! The structural hash: what a debug build and a release build of one shader have in common.
//!
//! Dumps and databases store it, so the bytes that are hashed here must never change.

use std::collections::VecDeque;

use rspirv::spirv::{BuiltIn, Decoration, Op};
use rustc_hash::FxHashMap;

use super::Module;
use super::instruction::{Instruction, to_bytes};
use super::operands::{Operand, operands};
use crate::ShaderHash;

const RENUMBERED: u32 = 1;
const VERBATIM: u32 = 2;

pub(super) fn hash(module: &Module) -> ShaderHash {
    let words = renumbered(module).unwrap_or_else(|| verbatim(module));
    ShaderHash::of(&to_bytes(&words))
}

/// Where ids cannot be told from literals, nothing is renumbered or left out. Such a module still
/// matches the one that it was stripped from.
fn verbatim(module: &Module) -> Vec<u32> {
    let code = module
        .instructions()
        .filter(|it| !it.is_debug && !it.is(Op::Extension));
    let mut words = vec![VERBATIM];
    code.for_each(|instruction| words.extend_from_slice(instruction.words));
    words
}

/// Ids are numbered at their first use, which pulls in their decorations and, for a global or a
/// variable, its definition. What only debug information uses never enters.
fn renumbered(module: &Module) -> Option<Vec<u32>> {
    let first_function = module
        .functions
        .first()
        .map_or(usize::MAX, |function| function.body.start);
    let mut writer = Writer {
        module,
        first_function,
        out: vec![RENUMBERED],
        numbers: FxHashMap::default(),
        pending: VecDeque::new(),
    };
    let mut capabilities: Vec<u32> = module.all(Op::Capability).map(|it| it.arg(0)).collect();
    capabilities.sort_unstable();
    capabilities.dedup();
    writer.out.push(capabilities.len() as u32);
    writer.out.extend(capabilities);

    for instruction in module
        .instructions()
        .filter(|instruction| !instruction.is_debug)
    {
        let counts = if instruction.index < first_function {
            is_root(module, instruction)?
        } else {
            instruction.has_site()
        };
        if counts {
            writer.instruction(instruction)?;
            while let Some(id) = writer.pending.pop_front() {
                writer.describe(id)?;
            }
        }
    }
    Some(writer.out)
}

/// Whether a global instruction counts even if no function uses it; `None` if that is not known.
fn is_root(module: &Module, instruction: Instruction<'_>) -> Option<bool> {
    use Op::*;
    match (instruction.op?, instruction.result) {
        (DecorationGroup | GroupDecorate | GroupMemberDecorate, _) => None,
        (Capability | Extension | TypeForwardPointer, _) => Some(false),
        (Decorate | DecorateId | DecorateString, _) => Some(false),
        (MemberDecorate | MemberDecorateString | MemberDecorateIdEXT, _) => Some(false),
        (MemoryModel | EntryPoint | ExecutionMode | ExecutionModeId, _) => Some(true),
        // This constant sets the workgroup size merely by being there.
        (_, Some(id)) => {
            let built_in = module.decoration(id, None, Decoration::BuiltIn);
            Some(built_in == Some(BuiltIn::WorkgroupSize as u32))
        }
        // Such as the continuation of a long type, which belongs to what stands before it.
        (_, None) => None,
    }
}

struct Writer<'a> {
    module: &'a Module,
    first_function: usize,
    out: Vec<u32>,
    numbers: FxHashMap<u32, u32>,
    pending: VecDeque<u32>,
}

impl Writer<'_> {
    fn id(&mut self, id: u32) {
        let next = self.numbers.len() as u32;
        let number = *self.numbers.entry(id).or_insert(next);
        if number == next {
            self.pending.push_back(id);
        }
        self.out.push(number);
    }

    fn instruction(&mut self, instruction: Instruction<'_>) -> Option<()> {
        let mut operands = operands(self.module, instruction);
        if instruction.is(Op::EntryPoint) {
            // Debug builds reorder the interface list.
            operands.truncate(3);
            self.out.push(instruction.opcode.into());
        } else {
            self.out.extend(instruction.words.first());
        }
        for id in instruction
            .result_type
            .into_iter()
            .chain(instruction.result)
        {
            self.id(id);
        }
        for operand in operands {
            match operand {
                Operand::Id(id) => self.id(id),
                Operand::Literal(_, value) => self.out.push(value),
                Operand::String(words) => self.out.extend_from_slice(words),
                Operand::Unknown(_) => return None,
            }
        }
        Some(())
    }

    fn describe(&mut self, id: u32) -> Option<()> {
        let module = self.module;
        let indices = module.decorations.get(&id).map_or(&[][..], Vec::as_slice);
        let mut decorations: Vec<_> = indices.iter().map(|&index| module.at(index)).collect();
        decorations.sort_by_key(|it| (it.opcode, it.args_from(1)));
        decorations.dedup_by_key(|it| it.words);
        for decoration in decorations {
            self.instruction(decoration)?;
        }
        let definition = module
            .definition(id)
            .filter(|definition| !definition.is_debug)?;
        if definition.index < self.first_function || !definition.has_site() {
            self.instruction(definition)?;
        }
        Some(())
    }
}

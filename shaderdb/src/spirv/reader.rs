//! The parsed instructions, for the guard's rewriter and the replay. This is no part of the stable interface.

use rspirv::spirv::Decoration;

pub use super::debug_op;
pub use super::instruction::Instruction;
use super::operands::{Operand, grammar_of, operands};
use super::parse::HEADER_WORDS;
use super::{InstructionSet, Module, generator};
use crate::EntryPoint;

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a Module);

impl<'a> Reader<'a> {
    pub fn header(self) -> &'a [u32] {
        &self.0.words[..HEADER_WORDS]
    }

    pub fn is_from_glslang(self) -> bool {
        matches!(self.0.generator(), generator::GLSLANG | generator::GLSLC)
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction<'a>> {
        self.0.instructions()
    }

    /// From `OpFunction` to `OpFunctionEnd`.
    pub fn body(self, function: usize) -> impl Iterator<Item = Instruction<'a>> {
        self.0.body(function)
    }

    /// The entry point's function, then every function that it can call.
    pub fn reachable_functions(self, entry: &EntryPoint) -> Vec<usize> {
        self.0.reachable_functions(entry)
    }

    pub fn definition(self, id: u32) -> Option<Instruction<'a>> {
        self.0.definition(id)
    }

    /// The decoration's first parameter, or 0 if it has none.
    pub fn decoration(self, id: u32, member: Option<u32>, kind: Decoration) -> Option<u32> {
        self.0.decoration(id, member, kind)
    }

    pub fn decorations(self, id: u32) -> impl Iterator<Item = Instruction<'a>> {
        let indices = self.0.decorations.get(&id).into_iter().flatten();
        indices.map(move |&index| self.0.at(index))
    }

    /// An integer constant that cannot be specialised, sign-extended from its width.
    pub fn constant(self, id: u32) -> Option<i64> {
        self.0.constant(id)
    }

    /// Its number, if it belongs to `GLSL.std.450`.
    pub fn glsl_number(self, instruction: Instruction<'_>) -> Option<u32> {
        let set = self.0.instruction_set(instruction.arg(0));
        (instruction.is_extended() && set == InstructionSet::Glsl).then(|| instruction.arg(1))
    }

    /// Number and operands, if it belongs to `NonSemantic.Shader.DebugInfo`.
    pub fn debug_info(self, instruction: Instruction<'a>) -> Option<(u32, &'a [u32])> {
        self.0.debug_info(instruction)
    }

    /// An `OpString` that holds a name or a path.
    pub fn short_string(self, id: u32) -> Option<String> {
        self.0.short_string(id)
    }

    pub fn member_name(self, structure: u32, member: u32) -> Option<String> {
        self.0.name(structure, Some(member))
    }

    /// Which of its `args` are ids; `None` if the grammar does not explain them all.
    pub fn id_positions(self, instruction: Instruction<'_>) -> Option<Vec<usize>> {
        let (mut positions, mut at) = (Vec::new(), 0);
        for operand in operands(self.0, instruction) {
            match operand {
                Operand::Id(_) => positions.push(at),
                Operand::Literal(..) => {}
                Operand::String(words) => at += words.len() - 1,
                Operand::Unknown(_) => return None,
            }
            at += 1;
        }
        Some(positions)
    }
}

/// Without `Op`; empty for an opcode newer than the grammar.
pub fn opcode_name(opcode: u32) -> &'static str {
    grammar_of(opcode).map_or("", |grammar| grammar.opname)
}

/// The value of a float of 16 bits.
pub fn from_half(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f64::from(bits & 0x3ff));
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 {
        -magnitude
    } else {
        magnitude
    }
}

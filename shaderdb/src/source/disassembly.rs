//! The last resort: a listing that any module has, whatever its opcodes.

use rspirv::grammar::{GLSL_STD_450_INSTRUCTION_TABLE, OperandKind as Kind};
use rspirv::spirv::{self, Op};
use rustc_hash::FxHashMap;

use super::SourceView;
use super::lines::Lines;
use crate::spirv::InstructionSet;
use crate::spirv::instruction::{Instruction, string_bytes};
use crate::spirv::operands::{Operand, grammar_of, operands};
use crate::{EntryPoint, Module};

const MAX_LISTING_BYTES: usize = 64 << 20;
const MAX_NAME_CHARS: usize = 40;

impl SourceView {
    /// One instruction a line, without the debug instructions. It is for reading, not assembling.
    pub fn disassembled(module: &Module, entry: &EntryPoint) -> Self {
        let mut printer = Printer {
            module,
            names: FxHashMap::default(),
        };
        let mut listing = String::new();
        let mut numbers = FxHashMap::default();
        for (number, instruction) in (1..).zip(module.instructions().filter(|it| !it.is_debug)) {
            if listing.len() > MAX_LISTING_BYTES {
                listing.push_str("; the rest is left out\n");
                break;
            }
            listing.push_str(&printer.line(instruction));
            listing.push('\n');
            numbers.insert(instruction.index, number);
        }
        let lines = Lines::from_numbers(module, |instruction| {
            numbers.get(&instruction.index).copied()
        });
        Self::of_listing(
            module,
            entry,
            &format!("{}.spvasm", module.hash()),
            listing,
            lines,
        )
    }
}

struct Printer<'a> {
    module: &'a Module,
    names: FxHashMap<u32, String>,
}

impl Printer<'_> {
    fn line(&mut self, instruction: Instruction<'_>) -> String {
        let mut parts = Vec::new();
        parts.extend(instruction.result.map(|id| format!("{} =", self.id(id))));
        parts.push(match grammar_of(instruction.opcode.into()) {
            Some(grammar) => format!("Op{}", grammar.opname),
            None => format!("OpUnknown({})", instruction.opcode),
        });
        parts.extend(instruction.result_type.map(|id| self.id(id)));
        if let Some(value) = self.constant(instruction) {
            parts.push(value);
            return parts.join(" ");
        }
        for operand in operands(self.module, instruction) {
            match operand {
                Operand::Id(id) => parts.push(self.id(id)),
                Operand::Literal(kind, value) => {
                    parts.push(
                        self.enumerant(instruction, kind, value)
                            .unwrap_or_else(|| value.to_string()),
                    );
                }
                Operand::String(words) => parts.push(format!(
                    "{:?}",
                    String::from_utf8_lossy(&string_bytes(words))
                )),
                Operand::Unknown(words) => {
                    parts.extend(words.iter().map(|word| format!("{word:#x}")))
                }
            }
        }
        parts.join(" ")
    }

    fn id(&mut self, id: u32) -> String {
        let plain = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
        let label = || match self.module.name(id, None) {
            Some(name) => format!(
                "%{}_{id}",
                name.chars()
                    .take_while(plain)
                    .take(MAX_NAME_CHARS)
                    .collect::<String>()
            ),
            None => format!("%{id}"),
        };
        self.names.entry(id).or_insert_with(label).clone()
    }

    fn constant(&self, instruction: Instruction<'_>) -> Option<String> {
        let is_number = instruction.is(Op::Constant) || instruction.is(Op::SpecConstant);
        let ty = self
            .module
            .definition(instruction.result_type.filter(|_| is_number)?)?;
        let bits = u64::from(instruction.arg(1)) << 32 | u64::from(instruction.arg(0));
        crate::Value::of_scalar(ty, bits).map(|value| value.to_string())
    }

    fn enumerant(&self, instruction: Instruction<'_>, kind: Kind, value: u32) -> Option<String> {
        macro_rules! by_name {
            ($($name:ident),*) => {
                match kind {
                    $(Kind::$name => Some(format!("{:?}", spirv::$name::from_u32(value)?)),)*
                    Kind::LiteralExtInstInteger
                        if self.module.instruction_set(instruction.arg(0)) == InstructionSet::Glsl =>
                    {
                        Some(GLSL_STD_450_INSTRUCTION_TABLE.lookup_opcode(value)?.opname.into())
                    }
                    Kind::LiteralSpecConstantOpInteger => Some(grammar_of(value)?.opname.into()),
                    _ => None,
                }
            };
        }
        by_name!(
            Capability,
            AddressingModel,
            MemoryModel,
            ExecutionModel,
            ExecutionMode,
            StorageClass,
            Decoration,
            BuiltIn,
            Dim,
            ImageFormat,
            GroupOperation
        )
    }
}

//! Splits bytes into instructions and indexes them.

use rspirv::grammar::OperandKind;
use rspirv::spirv::{Capability, Decoration, MAGIC_NUMBER, Op};

use super::module::{Function, InstructionSet, Module, Record};
use super::operands::grammar_of;
use crate::ShaderHash;

pub(crate) const MAX_MODULE_BYTES: usize = 256 << 20;
pub(crate) const HEADER_WORDS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpirvError {
    #[error("not SPIR-V: it does not start with the magic number")]
    NotSpirv,
    #[error("larger than the limit of {} MiB", MAX_MODULE_BYTES >> 20)]
    TooLarge,
    #[error("truncated SPIR-V: {0}")]
    Truncated(&'static str),
    #[error("damaged SPIR-V at byte {offset}: {problem}")]
    Damaged {
        offset: usize,
        problem: &'static str,
    },
}

impl Module {
    /// Reads a module of either byte order. This checks its framing; it does not validate it.
    pub fn parse(code: &[u8]) -> Result<Self, SpirvError> {
        let swapped = match code.first_chunk().map(|bytes| u32::from_le_bytes(*bytes)) {
            Some(MAGIC_NUMBER) => false,
            Some(magic) if magic.swap_bytes() == MAGIC_NUMBER => true,
            _ => return Err(SpirvError::NotSpirv),
        };
        if code.len() > MAX_MODULE_BYTES {
            return Err(SpirvError::TooLarge);
        }
        let (chunks, rest) = code.as_chunks::<4>();
        if !rest.is_empty() {
            return Err(SpirvError::Truncated("its size is no multiple of 4"));
        }
        let word = if swapped {
            u32::from_be_bytes
        } else {
            u32::from_le_bytes
        };
        let words = chunks.iter().map(|chunk| word(*chunk)).collect();
        let mut module = Self::empty(words, swapped, ShaderHash::of(code));
        module.split()?;
        module.index()?;
        module.check_complete()?;
        Ok(module)
    }

    fn split(&mut self) -> Result<(), SpirvError> {
        let mut start = HEADER_WORDS;
        while let Some(&first) = self.words.get(start) {
            let length = (first >> 16) as usize;
            let grammar = grammar_of(first & 0xffff);
            let layout = grammar.map_or(&[][..], |grammar| grammar.operands);
            let has = |kind| layout.iter().take(2).any(|operand| operand.kind == kind);
            let (has_type, has_result) =
                (has(OperandKind::IdResultType), has(OperandKind::IdResult));
            if length <= usize::from(has_type) + usize::from(has_result) {
                let problem = "an instruction is too short";
                return Err(SpirvError::Damaged {
                    offset: start * 4,
                    problem,
                });
            }
            if start + length > self.words.len() {
                return Err(SpirvError::Truncated("it ends inside an instruction"));
            }
            let op = grammar.map(|grammar| grammar.opcode);
            self.records.push(Record {
                start: start as u32,
                op,
                has_type,
                has_result,
                is_debug: false,
                is_shadow: false,
            });
            start += length;
        }
        Ok(())
    }

    fn index(&mut self) -> Result<(), SpirvError> {
        let mut open_function = None;
        for index in 0..self.records.len() {
            let offset = self.records[index].start as usize * 4;
            let damaged = |problem| Err(SpirvError::Damaged { offset, problem });
            let instruction = self.at(index);
            let (op, result) = (instruction.op, instruction.result);
            let (target, member) = (instruction.arg(0), instruction.arg(1));
            match op {
                Some(Op::ExtInstImport) => {
                    let set = InstructionSet::named(&instruction.name_at(0));
                    self.instruction_sets.extend(result.map(|id| (id, set)));
                }
                Some(Op::Name) => drop(self.names.insert((target, None), index)),
                Some(Op::MemberName) => drop(self.names.insert((target, Some(member)), index)),
                Some(Op::Function) if open_function.is_some() => {
                    return damaged("a function begins inside another");
                }
                Some(Op::Function) => open_function = result.map(|id| (id, index)),
                Some(Op::FunctionEnd) => match open_function.take() {
                    Some((id, start)) => self.functions.push(Function {
                        id,
                        body: start..index + 1,
                    }),
                    None => return damaged("a function ends that never began"),
                },
                _ => {}
            }
            if result.is_some_and(|id| id == 0 || self.definitions.insert(id, index).is_some()) {
                return damaged("an id is zero or defined twice");
            }
            self.records[index].is_debug = self.is_debug(index);
        }
        if open_function.is_some() {
            return Err(SpirvError::Truncated("it ends inside a function"));
        }
        for index in super::shadow::find(self) {
            self.records[index].is_debug = true;
            self.records[index].is_shadow = true;
        }
        self.index_decorations();
        Ok(())
    }

    fn is_debug(&self, index: usize) -> bool {
        use Op::*;
        let instruction = self.at(index);
        match instruction.op {
            Some(Source | SourceContinued | SourceExtension | ModuleProcessed) => true,
            Some(String | Name | MemberName | Line | NoLine) => true,
            Some(ExtInstImport) => instruction
                .result
                .is_some_and(|id| self.instruction_set(id).is_debug()),
            Some(ExtInst | ExtInstWithForwardRefsKHR) => {
                self.instruction_set(instruction.arg(0)).is_debug()
            }
            _ => false,
        }
    }

    fn index_decorations(&mut self) {
        const REFLECTION: [u32; 3] = [
            Decoration::UserSemantic as u32,
            Decoration::UserTypeGOOGLE as u32,
            Decoration::CounterBuffer as u32,
        ];
        for index in 0..self.records.len() {
            let instruction = self.at(index);
            let (member, kind_at) = match instruction.op {
                Some(Op::Decorate | Op::DecorateId | Op::DecorateString) => (None, 1),
                Some(Op::MemberDecorate | Op::MemberDecorateString | Op::MemberDecorateIdEXT) => {
                    (Some(instruction.arg(1)), 2)
                }
                _ => continue,
            };
            let (target, kind) = (instruction.arg(0), instruction.arg(kind_at));
            let value = instruction.arg(kind_at + 1);
            let debug_target = self.definition(target).filter(|it| it.is_debug);
            if REFLECTION.contains(&kind) || debug_target.is_some() {
                let of_shadow = debug_target.is_some_and(|it| self.records[it.index].is_shadow);
                self.records[index].is_debug = true;
                self.records[index].is_shadow = of_shadow && !REFLECTION.contains(&kind);
            } else {
                self.decorations.entry(target).or_default().push(index);
                self.decoration_values.insert((target, member, kind), value);
            }
        }
    }

    /// Catches a file that was cut between two instructions.
    fn check_complete(&self) -> Result<(), SpirvError> {
        let (mut has_model, mut has_entry) = (false, false);
        for instruction in self.instructions() {
            let function = match instruction.op {
                Some(Op::EntryPoint) => instruction.arg(1),
                Some(Op::FunctionCall) => instruction.arg(0),
                op => {
                    has_model |= op == Some(Op::MemoryModel);
                    has_entry |= op == Some(Op::GraphEntryPointARM);
                    has_entry |= op == Some(Op::Capability)
                        && instruction.arg(0) == Capability::Linkage as u32;
                    continue;
                }
            };
            has_entry |= instruction.is(Op::EntryPoint);
            if self.function_index(function).is_none() {
                return Err(SpirvError::Truncated("a function that it uses is missing"));
            }
        }
        if has_model && has_entry {
            Ok(())
        } else {
            Err(SpirvError::Truncated(
                "it has no memory model or no entry point",
            ))
        }
    }
}

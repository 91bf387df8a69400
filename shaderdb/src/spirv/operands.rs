//! Tells an instruction's ids from its literals, by rspirv's grammar tables.

use std::sync::OnceLock;

use rspirv::dr;
use rspirv::grammar::{self, LogicalOperand, OperandKind as Kind, OperandQuantifier};
use rspirv::spirv::{self, Op};
use rustc_hash::FxHashMap;

use super::Module;
use super::instruction::Instruction;
use super::module::InstructionSet;

pub(crate) type Grammar = &'static grammar::Instruction<'static>;

pub(crate) fn grammar_of(opcode: u32) -> Option<Grammar> {
    // rspirv's own look-up is a linear search.
    static TABLE: OnceLock<FxHashMap<u32, Grammar>> = OnceLock::new();
    let entries = || grammar::INSTRUCTION_TABLE.iter();
    let table = TABLE.get_or_init(|| {
        entries()
            .map(|entry| (entry.opcode as u32, entry))
            .collect()
    });
    table.get(&opcode).copied()
}

#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    Id(u32),
    Literal(Kind, u32),
    String(&'a [u32]),
    /// The rest of an instruction whose layout the grammar does not give.
    Unknown(&'a [u32]),
}

/// The operands after result type and result.
pub(crate) fn operands<'a>(module: &Module, instruction: Instruction<'a>) -> Vec<Operand<'a>> {
    let mut reader = Reader {
        rest: instruction.args,
        operands: Vec::with_capacity(instruction.args.len().min(16)),
        case_words: 1,
    };
    if instruction.is(Op::Switch) {
        let selector = module.type_of(instruction.arg(0));
        let width = selector.filter(|ty| ty.is(Op::TypeInt)).map(|ty| ty.arg(0));
        reader.case_words = if width == Some(64) { 2 } else { 1 };
    }
    let foreign = instruction.is_extended()
        && !instruction.is_debug
        && module.instruction_set(instruction.arg(0)) == InstructionSet::Unknown;
    let understood = !foreign
        && grammar_of(instruction.opcode.into())
            .and_then(|grammar| reader.read_all(grammar.operands))
            .is_some();
    if !understood || !reader.rest.is_empty() {
        reader.operands.push(Operand::Unknown(reader.rest));
    }
    reader.operands
}

pub(crate) fn ids(module: &Module, instruction: Instruction<'_>) -> Vec<u32> {
    let id = |operand| match operand {
        Operand::Id(id) => Some(id),
        _ => None,
    };
    operands(module, instruction)
        .into_iter()
        .filter_map(id)
        .collect()
}

/// As `ids`, with every word that the grammar does not explain.
pub(crate) fn possible_ids(module: &Module, instruction: Instruction<'_>) -> Vec<u32> {
    let mut ids = Vec::new();
    for operand in operands(module, instruction) {
        match operand {
            Operand::Id(id) => ids.push(id),
            Operand::Unknown(words) => ids.extend(words),
            Operand::Literal(..) | Operand::String(_) => {}
        }
    }
    ids
}

struct Reader<'a> {
    rest: &'a [u32],
    operands: Vec<Operand<'a>>,
    case_words: usize,
}

impl Reader<'_> {
    fn read_all(&mut self, layout: &[LogicalOperand]) -> Option<()> {
        for operand in layout {
            match operand.quantifier {
                _ if matches!(operand.kind, Kind::IdResult | Kind::IdResultType) => {}
                OperandQuantifier::One => self.read(operand.kind)?,
                OperandQuantifier::ZeroOrOne if self.rest.is_empty() => {}
                OperandQuantifier::ZeroOrOne => self.read(operand.kind)?,
                OperandQuantifier::ZeroOrMore => {
                    while !self.rest.is_empty() {
                        self.read(operand.kind)?;
                    }
                }
            }
        }
        Some(())
    }

    fn word(&mut self) -> Option<u32> {
        self.rest.split_off_first().copied()
    }

    fn id(&mut self) -> Option<()> {
        let id = self.word()?;
        self.operands.push(Operand::Id(id));
        Some(())
    }

    fn literal(&mut self, kind: Kind) -> Option<u32> {
        let value = self.word()?;
        self.operands.push(Operand::Literal(kind, value));
        Some(value)
    }

    fn read(&mut self, kind: Kind) -> Option<()> {
        match kind {
            Kind::IdRef | Kind::IdScope | Kind::IdMemorySemantics => self.id()?,
            Kind::LiteralString => {
                let last = self
                    .rest
                    .iter()
                    .position(|word| word.to_le_bytes().contains(&0))?;
                self.operands
                    .push(Operand::String(self.rest.split_off(..=last)?));
            }
            Kind::LiteralContextDependentNumber => while self.literal(kind).is_some() {},
            Kind::PairLiteralIntegerIdRef => {
                for _ in 0..self.case_words {
                    self.literal(Kind::LiteralInteger)?;
                }
                self.id()?;
            }
            Kind::PairIdRefLiteralInteger => {
                self.id()?;
                self.literal(Kind::LiteralInteger)?;
            }
            Kind::PairIdRefIdRef => {
                self.id()?;
                self.id()?;
            }
            Kind::LiteralSpecConstantOpInteger => {
                let nested = grammar_of(self.literal(kind)?)?;
                // Nesting it in itself would recurse once per word.
                if nested.opcode == Op::SpecConstantOp {
                    return None;
                }
                self.read_all(nested.operands)?;
            }
            _ => {
                let value = self.literal(kind)?;
                self.read_all(&parameters(kind, value)?)?;
            }
        }
        Some(())
    }
}

/// The operands that follow an enumerant; `None` for one newer than the grammar.
fn parameters(kind: Kind, value: u32) -> Option<Vec<LogicalOperand>> {
    // Bit by bit, because parameters come in the order of their bits and rspirv groups them.
    macro_rules! of_bits {
        ($name:ident) => {{
            let mut all = Vec::new();
            for bit in (0..u32::BITS - value.leading_zeros()).map(|shift| value & (1 << shift)) {
                all.extend(dr::Operand::$name(spirv::$name::from_bits(bit)?).additional_operands());
            }
            all
        }};
    }
    Some(match kind {
        Kind::ImageOperands => of_bits!(ImageOperands),
        Kind::LoopControl => of_bits!(LoopControl),
        Kind::MemoryAccess => of_bits!(MemoryAccess),
        Kind::TensorAddressingOperands => of_bits!(TensorAddressingOperands),
        Kind::TensorOperands => of_bits!(TensorOperands),
        Kind::ExecutionMode => {
            dr::Operand::ExecutionMode(spirv::ExecutionMode::from_u32(value)?).additional_operands()
        }
        Kind::Decoration => {
            dr::Operand::Decoration(spirv::Decoration::from_u32(value)?).additional_operands()
        }
        _ => Vec::new(),
    })
}

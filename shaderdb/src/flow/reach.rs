//! How far an indexed access can get from its base, where the dispatch and the push constants
//! limit its index.

use rspirv::spirv::{BuiltIn, Decoration, GlslStd450Op, Op, StorageClass};

use super::facts::{Budget, Fact};
use super::layout;
use super::locals::Locals;
use super::solver::Solver;
use crate::spirv::InstructionSet;
use crate::spirv::instruction::Instruction;

/// Instructions followed for one access. This also ends the search round a loop.
const MAX_STEPS: u32 = 96;
/// Stands in for a size that specialization sets. Devices allow 1024, a few up to 2048.
const LARGEST_WORKGROUP: u32 = 4096;

/// The largest values that a set of commands gave to a shader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// Above every workgroup id.
    pub groups: Option<[u32; 3]>,
    /// The push constants as 32-bit words, from offset 0.
    pub push_words: Vec<Option<u32>>,
}

/// An upper limit on an access's distance from its base, which is never negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach(Limit);

impl Reach {
    /// The highest offset at which the access can start; `None` if nothing limits it.
    pub fn highest_offset(&self, launch: &Launch) -> Option<u32> {
        self.0.evaluate(launch)
    }
}

/// A value lies between 0 and this. Each kind grows with its inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Limit {
    Unknown,
    Constant(u32),
    Groups(usize),
    PushWord(usize),
    Sum(Vec<Limit>),
    Product(Vec<Limit>),
    Quotient(Box<Limit>, u32),
    /// One known part is enough.
    Least(Vec<Limit>),
    Greatest(Vec<Limit>),
}

impl Limit {
    fn constant(value: i64) -> Self {
        value.try_into().map_or(Self::Unknown, Self::Constant)
    }

    fn evaluate(&self, launch: &Launch) -> Option<u32> {
        let fold = |parts: &[Self], start, step: fn(u32, u32) -> Option<u32>| {
            let mut parts = parts.iter();
            parts.try_fold(start, |total, part| step(total, part.evaluate(launch)?))
        };
        match self {
            Self::Unknown => None,
            Self::Constant(value) => Some(*value),
            Self::Groups(axis) => launch.groups?.get(*axis).copied(),
            Self::PushWord(index) => *launch.push_words.get(*index)?,
            Self::Sum(parts) => fold(parts, 0, u32::checked_add),
            Self::Product(parts) => fold(parts, 1, u32::checked_mul),
            Self::Quotient(whole, divisor) => whole.evaluate(launch)?.checked_div(*divisor),
            Self::Least(parts) => parts.iter().filter_map(|it| it.evaluate(launch)).min(),
            Self::Greatest(parts) => fold(parts, 0, |a, b| Some(a.max(b))),
        }
        // Up to here nothing wraps, and signed and unsigned values are the same.
        .filter(|value| i32::try_from(*value).is_ok())
    }
}

pub(super) struct Ranges<'a> {
    solver: &'a Solver<'a>,
    locals: Locals<'a>,
    /// Not the solver's: an unknown limit leaves the lists complete.
    budget: Budget,
    workgroup_size: [u32; 3],
    /// A mesh shader's groups need not be those of its command.
    is_compute: bool,
    steps: u32,
}

impl<'a> Ranges<'a> {
    pub fn new(
        solver: &'a Solver<'a>,
        locals: Locals<'a>,
        workgroup_size: Option<[u32; 3]>,
        is_compute: bool,
    ) -> Self {
        Self {
            solver,
            locals,
            budget: Budget::new(),
            workgroup_size: workgroup_size.unwrap_or([LARGEST_WORKGROUP; 3]),
            is_compute,
            steps: 0,
        }
    }

    pub fn reach(&mut self, pointer: u32) -> Reach {
        self.steps = 0;
        Reach(self.offset(pointer).unwrap_or(Limit::Unknown))
    }

    fn step(&mut self, id: u32) -> Option<Instruction<'a>> {
        self.steps += 1;
        let may_go_on = self.steps <= MAX_STEPS && self.budget.spend(16);
        self.solver.module.definition(id).filter(|_| may_go_on)
    }

    fn offset(&mut self, pointer: u32) -> Option<Limit> {
        let module = self.solver.module;
        let chain = self.step(pointer)?;
        let (base, mut indices) = (chain.arg(0), chain.args_from(1));
        let mut parts = Vec::new();
        match chain.op? {
            Op::AccessChain | Op::InBoundsAccessChain => {}
            Op::PtrAccessChain | Op::InBoundsPtrAccessChain => {
                let ty = module.definition(base)?.result_type?;
                let stride = module.decoration(ty, None, Decoration::ArrayStride)?;
                parts.push(self.scaled(*indices.split_off_first()?, stride.into()));
            }
            Op::ConvertUToPtr | Op::ConvertPtrToU | Op::Bitcast if self.is_64_bits(base) => {
                return self.offset(base);
            }
            Op::IAdd => {
                let is_loaded = |fact| matches!(fact, Fact::From(..));
                let (address, distance) = match self.solver.facts(base).iter().any(is_loaded) {
                    true => (base, chain.arg(1)),
                    false => (chain.arg(1), base),
                };
                return Some(Limit::Sum(vec![
                    self.offset(address)?,
                    self.of(distance, 0),
                ]));
            }
            _ => {
                let offset = |fact| match fact {
                    Fact::From(_, Some(offset)) => u32::try_from(offset).ok(),
                    _ => None,
                };
                let offsets: Option<Vec<_>> =
                    self.solver.facts(pointer).iter().map(offset).collect();
                return offsets?.into_iter().max().map(Limit::Constant);
            }
        }
        parts.push(self.offset(base)?);
        let mut ty = layout::pointee(module, base)?;
        for &index in indices {
            let is_struct = self.step(ty)?.is(Op::TypeStruct);
            let member = if is_struct {
                module.constant(index)?
            } else {
                1
            };
            let (part, distance) = layout::part(module, ty, member)?;
            parts.push(match is_struct {
                true => Limit::constant(distance),
                false => self.scaled(index, distance),
            });
            ty = part;
        }
        Some(Limit::Sum(parts))
    }

    fn is_64_bits(&self, id: u32) -> bool {
        self.solver.module.type_of(id).and_then(layout::scalar_size) == Some(8)
    }

    fn scaled(&mut self, index: u32, stride: i64) -> Limit {
        Limit::Product(vec![self.of(index, 0), Limit::constant(stride)])
    }

    /// Of an integer, or of one component of a vector of them.
    fn of(&mut self, id: u32, component: u32) -> Limit {
        self.try_of(id, component).unwrap_or(Limit::Unknown)
    }

    fn each(&mut self, ids: impl IntoIterator<Item = u32>, component: u32) -> Vec<Limit> {
        // One more than the steps allow, so that a list that is cut short ends in an unknown.
        let ids = ids.into_iter().take(MAX_STEPS as usize + 1);
        let limits: Vec<_> = ids.map(|id| self.of(id, component)).collect();
        match limits.is_empty() {
            true => vec![Limit::Unknown],
            false => limits,
        }
    }

    /// The width and the number of components of an integer value.
    fn shape(&self, id: u32) -> Option<(u32, u32)> {
        let module = self.solver.module;
        let ty = module.type_of(id)?;
        let (scalar, count) = match ty.is(Op::TypeVector) {
            true => (module.definition(ty.arg(0))?, ty.arg(1)),
            false => (ty, 1),
        };
        scalar.is(Op::TypeInt).then(|| (scalar.arg(0), count))
    }

    fn try_of(&mut self, id: u32, component: u32) -> Option<Limit> {
        let module = self.solver.module;
        let it = self.step(id)?;
        let shape = self.shape(id).filter(|(width, _)| *width >= 32)?;
        let (first, second) = (it.arg(0), it.arg(1));
        let power = || {
            let bits = module.constant(second).filter(|it| (0..31).contains(it));
            bits.map(|bits| 1u32 << bits)
        };
        let divisor = || {
            let divisor = u32::try_from(module.constant(second)?);
            divisor.ok().filter(|it| *it > 0)
        };
        Some(match it.op? {
            Op::Constant | Op::ConstantNull => Limit::constant(module.constant(id)?),
            Op::CopyObject | Op::UConvert | Op::SConvert => self.of(first, component),
            Op::Bitcast if self.shape(first)? == shape => self.of(first, component),
            Op::IAdd => Limit::Sum(self.each([first, second], component)),
            Op::IMul => Limit::Product(self.each([first, second], component)),
            Op::ShiftLeftLogical => {
                Limit::Product(vec![Limit::Constant(power()?), self.of(first, component)])
            }
            Op::ShiftRightLogical | Op::ShiftRightArithmetic => {
                Limit::Quotient(self.of(first, component).into(), power()?)
            }
            Op::UDiv | Op::SDiv => Limit::Quotient(self.of(first, component).into(), divisor()?),
            Op::UMod => Limit::Constant(divisor()? - 1),
            Op::BitwiseAnd => Limit::Least(self.each([second, first], component)),
            Op::ExtInst
                if module.instruction_set(first) == InstructionSet::Glsl
                    && second == GlslStd450Op::UMin as u32 =>
            {
                Limit::Least(self.each([it.arg(3), it.arg(2)], component))
            }
            Op::Select => Limit::Greatest(self.each([second, it.arg(2)], component)),
            Op::Phi => Limit::Greatest(self.each(it.args.iter().copied().step_by(2), component)),
            Op::CompositeExtract if it.args.len() == 2 => self.of(first, second),
            Op::CompositeConstruct | Op::ConstantComposite if it.args.len() as u32 == shape.1 => {
                self.of(it.arg(component as usize), 0)
            }
            Op::VectorShuffle => {
                let chosen = *it.args_from(2).get(component as usize)?;
                match chosen.checked_sub(self.shape(first)?.1) {
                    Some(in_second) if in_second >= self.shape(second)?.1 => return None,
                    Some(in_second) => self.of(second, in_second),
                    None => self.of(first, chosen),
                }
            }
            Op::FunctionParameter => {
                let arguments = self.locals.arguments(id, &self.budget)?;
                Limit::Greatest(self.each(arguments, component))
            }
            Op::Load if layout::pointer_class(module, first)? == StorageClass::PushConstant => {
                self.pushed(first, component).filter(|_| shape.0 == 32)?
            }
            Op::Load => self.loaded(it, component)?,
            _ => return None,
        })
    }

    fn pushed(&self, pointer: u32, component: u32) -> Option<Limit> {
        let facts: Vec<_> = self.solver.facts(pointer).iter().collect();
        let [Fact::PushPointer(place)] = facts[..] else {
            return None;
        };
        let word = (place.offset / 4).checked_add(component)?;
        (place.offset % 4 == 0).then_some(Limit::PushWord(word as usize))
    }

    fn loaded(&mut self, load: Instruction<'a>, component: u32) -> Option<Limit> {
        let module = self.solver.module;
        let pointer = module.definition(load.arg(0))?;
        let (variable, component) = match (pointer.op?, pointer.args) {
            (Op::AccessChain | Op::InBoundsAccessChain, &[vector, index]) => {
                (vector, module.constant(index)?.try_into().ok()?)
            }
            _ => (load.arg(0), component),
        };
        let Some(built_in) = module.decoration(variable, None, Decoration::BuiltIn) else {
            let values = self.locals.values(variable, load.index, &self.budget)?;
            return Some(Limit::Greatest(self.each(values, component)));
        };
        let axis = component as usize;
        let size = Limit::Constant(*self.workgroup_size.get(axis)?);
        let groups = self.is_compute.then_some(Limit::Groups(axis));
        match BuiltIn::from_u32(built_in)? {
            BuiltIn::GlobalInvocationId => Some(Limit::Product(vec![groups?, size])),
            BuiltIn::WorkgroupId | BuiltIn::NumWorkgroups => groups,
            BuiltIn::LocalInvocationId => Some(size),
            BuiltIn::LocalInvocationIndex => Some(Limit::Least(vec![
                Limit::Product(self.workgroup_size.map(Limit::Constant).into()),
                Limit::Constant(LARGEST_WORKGROUP),
            ])),
            _ => None,
        }
    }
}

//! The facts about one instruction's result, from those about its operands.

use rspirv::spirv::{Decoration, Op};

use super::facts::{ANY, Fact, Facts, Path, PushPlace, Source, Step, step};
use super::layout;
use super::solver::Solver;
use crate::spirv::instruction::Instruction;

impl Solver<'_> {
    pub fn evaluate(&self, instruction: Instruction<'_>) -> Facts {
        use Op::*;
        let (first, second) = (instruction.arg(0), instruction.arg(1));
        let literal_steps = |from| -> Vec<Step> {
            instruction
                .args_from(from)
                .iter()
                .map(|&index| step(Some(index.into())))
                .collect()
        };
        match instruction.op.unwrap_or(Nop) {
            Undef => Facts::default(),
            Load => self.load(first),
            FunctionCall | CopyObject | CopyLogical | Image | SampledImage | ImageTexelPointer => {
                self.facts(first)
            }
            Phi => self.union(instruction.args.iter().step_by(2)),
            Select => self.union(instruction.args_from(1).iter()),
            AccessChain | InBoundsAccessChain | PtrAccessChain | InBoundsPtrAccessChain => {
                self.chain(instruction, 0)
            }
            UntypedAccessChainKHR | UntypedInBoundsAccessChainKHR => self.chain(instruction, 1),
            UntypedPtrAccessChainKHR | UntypedInBoundsPtrAccessChainKHR => {
                self.chain(instruction, 1)
            }
            RawAccessChainNV => self.facts(first).map(|fact| moved(fact, None)),
            Bitcast | ConvertUToPtr | ConvertPtrToU => self.convert(instruction),
            CompositeExtract => self.part_of(first, &literal_steps(1)),
            VectorExtractDynamic => self.part_of(first, &[ANY]),
            CompositeInsert => self.inserted(second, &literal_steps(2), first),
            VectorInsertDynamic => self.inserted(first, &[ANY], second),
            CompositeConstruct => self.construct(instruction),
            VectorShuffle => self.shuffle(instruction),
            IAdd => self.sum(first, second),
            ISub => self.difference(first, second),
            IAddCarry => self.composite([self.sum(first, second), Facts::one(Fact::Opaque)]),
            ISubBorrow => {
                self.composite([self.difference(first, second), Facts::one(Fact::Opaque)])
            }
            BitwiseAnd | BitwiseOr | BitwiseXor => self.mixed(first, second),
            _ => Facts::one(Fact::Opaque),
        }
    }

    fn union<'i>(&self, ids: impl Iterator<Item = &'i u32>) -> Facts {
        let mut all = Facts::default();
        for &id in ids {
            all.absorb(&[], &self.facts(id), &self.budget);
        }
        all
    }

    fn part_of(&self, id: u32, steps: &[Step]) -> Facts {
        self.facts(id).part(self.module, steps, &self.budget)
    }

    fn inserted(&self, whole: u32, steps: &[Step], part: u32) -> Facts {
        let mut facts = self.facts(whole).without_part(steps);
        facts.absorb(steps, &self.facts(part), &self.budget);
        facts
    }

    fn composite(&self, parts: impl IntoIterator<Item = Facts>) -> Facts {
        let mut whole = Facts::default();
        for (index, part) in (0..).zip(parts) {
            whole.absorb(&[step(Some(index))], &part, &self.budget);
        }
        whole
    }

    fn components(&self, value: u32) -> Option<Step> {
        let vector = self
            .module
            .type_of(value)
            .filter(|ty| ty.is(Op::TypeVector))?;
        Some(vector.arg(1).min(16) as Step)
    }

    fn construct(&self, instruction: Instruction<'_>) -> Facts {
        // A vector may be built from shorter vectors.
        let is_vector = instruction
            .result
            .and_then(|id| self.components(id))
            .is_some();
        let parts = |&id: &u32| match self.components(id).filter(|_| is_vector) {
            Some(count) => (0..count).map(|index| self.part_of(id, &[index])).collect(),
            None => vec![self.facts(id)],
        };
        // Parts that nothing is known of need no entry each.
        if instruction
            .args
            .iter()
            .all(|&id| self.facts(id).iter().eq([Fact::Opaque]))
        {
            return Facts::one(Fact::Opaque);
        }
        self.composite(instruction.args.iter().flat_map(parts))
    }

    fn shuffle(&self, instruction: Instruction<'_>) -> Facts {
        let first_count = u32::from(self.components(instruction.arg(0)).unwrap_or(0));
        let component = |&index: &u32| match index.checked_sub(first_count) {
            Some(index) => self.part_of(instruction.arg(1), &[step(Some(index.into()))]),
            None => self.part_of(instruction.arg(0), &[index as Step]),
        };
        self.composite(instruction.args_from(2).iter().map(component))
    }

    fn sum(&self, a: u32, b: u32) -> Facts {
        match (layout::fold(self.module, a), layout::fold(self.module, b)) {
            (_, Some(constant)) => self.facts(a).map(|fact| moved(fact, Some(constant))),
            (Some(constant), _) => self.facts(b).map(|fact| moved(fact, Some(constant))),
            _ => self.mixed(a, b),
        }
    }

    fn difference(&self, a: u32, b: u32) -> Facts {
        let distance = layout::fold(self.module, b).and_then(i64::checked_neg);
        self.facts(a).map(|fact| moved(fact, distance))
    }

    /// Either operand may be the address. One that nothing is known of is taken for the distance,
    /// unless the same goes for the other.
    fn mixed(&self, a: u32, b: u32) -> Facts {
        let (a, b) = (self.facts(a), self.facts(b));
        let both_opaque = [&a, &b]
            .iter()
            .all(|facts| facts.iter().any(|fact| fact == Fact::Opaque));
        let keep = |fact| (both_opaque || fact != Fact::Opaque).then(|| moved(fact, None));
        let mut all = a.filter_map(keep);
        all.absorb(&[], &b.filter_map(keep), &self.budget);
        all
    }

    fn convert(&self, instruction: Instruction<'_>) -> Facts {
        let (module, value) = (self.module, instruction.arg(0));
        let result = instruction.result.unwrap_or(0);
        let is_pair = |id| {
            module
                .type_of(id)
                .is_some_and(|ty| layout::is_uvec2(module, ty))
        };
        let size = |id| module.type_of(id).and_then(layout::scalar_size);
        match (is_pair(value), is_pair(result)) {
            (true, false) if size(result) == Some(8) => {
                let high = self.part_of(value, &[1]);
                let is_high_half = |half| {
                    high.iter()
                        .any(|fact| matches!(fact, Fact::From(it, _) if same_place(it, half)))
                };
                // What was added to the low word has no high word to go with it.
                self.part_of(value, &[0]).filter_map(|low| match low {
                    Fact::From(source, _) => is_high_half(high_half(source)).then_some(low),
                    _ => Some(Fact::Opaque),
                })
            }
            (false, true) if size(value) == Some(8) => {
                let low = self.facts(value);
                let high = low.map(|fact| match fact {
                    Fact::From(source, _) => Fact::From(high_half(source), None),
                    _ => Fact::Opaque,
                });
                self.composite([low, high])
            }
            (true, true) => self.facts(value),
            _ if size(value).is_some() && size(value) == size(result) => self.facts(value),
            _ => Facts::one(Fact::Opaque),
        }
    }

    /// `base_at` is the position of the base pointer, which an untyped chain has after its type.
    fn chain(&self, instruction: Instruction<'_>, base_at: usize) -> Facts {
        use Op::*;
        let (module, base) = (self.module, instruction.arg(base_at));
        let mut indices = instruction.args_from(base_at + 1);
        let has_element = matches!(
            instruction.op,
            Some(
                PtrAccessChain
                    | InBoundsPtrAccessChain
                    | UntypedPtrAccessChainKHR
                    | UntypedInBoundsPtrAccessChainKHR
            )
        );
        let element = match has_element {
            true => indices
                .split_off_first()
                .and_then(|&id| layout::fold(module, id)),
            false => Some(0),
        };
        if layout::is_address(module, base) {
            let ty = if base_at == 0 {
                layout::pointee(module, base)
            } else {
                Some(instruction.arg(0))
            };
            let distance = self.distance(base, element, ty, indices);
            return self.facts(base).map(|fact| moved(fact, distance));
        }
        indices.iter().fold(self.facts(base), |pointers, &index| {
            let step = step(layout::fold(module, index));
            let mut inner = Facts::default();
            for pointer in pointers.iter() {
                let found = match pointer {
                    Fact::PushPointer(place) => place.parts(module, step, Fact::PushPointer),
                    Fact::Local(variable, path) => {
                        Facts::one(match Path::joined(path.steps(), &[step]) {
                            Some(path) => Fact::Local(variable, path),
                            None => {
                                self.budget.give_up_on_something();
                                Fact::Opaque
                            }
                        })
                    }
                    other => Facts::one(other),
                };
                inner.absorb(&[], &found, &self.budget);
            }
            inner
        })
    }

    fn distance(
        &self,
        base: u32,
        element: Option<i64>,
        ty: Option<u32>,
        indices: &[u32],
    ) -> Option<i64> {
        let module = self.module;
        let stride = || {
            module.decoration(
                module.definition(base)?.result_type?,
                None,
                Decoration::ArrayStride,
            )
        };
        let start = match element? {
            0 => 0,
            element => element.checked_mul(stride()?.into())?,
        };
        let descend = |(ty, total): (u32, i64), &index: &u32| {
            let (part, offset) = layout::part(module, ty, layout::fold(module, index)?)?;
            Some((part, total.checked_add(offset)?))
        };
        Some(indices.iter().try_fold((ty?, start), descend)?.1)
    }
}

fn moved(fact: Fact, distance: Option<i64>) -> Fact {
    match fact {
        Fact::From(source, offset) => Fact::From(
            source,
            offset.zip(distance).and_then(|(a, b)| a.checked_add(b)),
        ),
        other => other,
    }
}

fn high_half(source: Source) -> Source {
    match source {
        Source::Push(place) => Source::Push(PushPlace {
            offset: place.offset.saturating_add(4),
            ty: 0,
        }),
        other => other,
    }
}

fn same_place(a: Source, b: Source) -> bool {
    match (a, b) {
        (Source::Push(a), Source::Push(b)) => a.offset == b.offset,
        _ => a == b,
    }
}

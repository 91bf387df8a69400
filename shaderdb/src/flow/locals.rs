//! Every value that a read of a local variable or parameter can give, where that is certain.

use rspirv::spirv::{Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use super::constructs::Constructs;
use super::facts::Budget;
use super::layout;
use super::solver::Solver;
use crate::spirv::instruction::Instruction;
use crate::spirv::operands::possible_ids;

/// An id, and the index in the module of the instruction that hands it on.
type Given = (u32, usize);

#[derive(Default)]
struct Uses {
    stores: Vec<Given>,
    /// The parameters that it is passed as.
    passed_as: Vec<u32>,
    /// It is used in some way that may change it.
    escapes: bool,
}

pub(super) struct Locals<'a> {
    solver: &'a Solver<'a>,
    constructs: &'a Constructs,
    uses: FxHashMap<u32, Uses>,
    /// By parameter.
    arguments: FxHashMap<u32, Vec<Given>>,
    /// Each block, with those that branch to it.
    predecessors: FxHashMap<u32, Vec<u32>>,
}

impl<'a> Locals<'a> {
    pub fn of(solver: &'a Solver<'a>, constructs: &'a Constructs) -> Self {
        let mut locals = Self {
            solver,
            constructs,
            uses: FxHashMap::default(),
            arguments: FxHashMap::default(),
            predecessors: FxHashMap::default(),
        };
        for &(_, instruction) in &solver.code {
            locals.note(instruction);
        }
        for (&label, block) in &constructs.blocks {
            for &next in &block.successors {
                locals.predecessors.entry(next).or_default().push(label);
            }
        }
        locals
    }

    fn note(&mut self, instruction: Instruction<'_>) {
        let (module, first) = (self.solver.module, instruction.arg(0));
        let is_local = |id| layout::pointer_class(module, id) == Some(StorageClass::Function);
        let base_of = |id| {
            let is_chain = |it: &Instruction<'_>| {
                matches!(it.op, Some(Op::AccessChain | Op::InBoundsAccessChain))
            };
            module.definition(id).filter(is_chain).map(|it| it.arg(0))
        };
        // The uses that are accounted for below, each of which is of a whole variable.
        let mut whole = FxHashSet::default();
        match instruction.op {
            Some(Op::Load) => return,
            Some(Op::AccessChain | Op::InBoundsAccessChain) if base_of(first).is_none() => return,
            Some(Op::Store) if is_local(first) && base_of(first).is_none() => {
                let stores = &mut self.uses.entry(first).or_default().stores;
                stores.push((instruction.arg(1), instruction.index));
                whole.insert(first);
            }
            Some(Op::FunctionCall) => {
                let parameters = self.solver.parameters.get(&first).into_iter().flatten();
                for (&parameter, &argument) in parameters.zip(instruction.args_from(1)) {
                    let given = self.arguments.entry(parameter).or_default();
                    given.push((argument, instruction.index));
                    if is_local(argument) && base_of(argument).is_none() {
                        let uses = self.uses.entry(argument).or_default();
                        uses.passed_as.push(parameter);
                        whole.insert(argument);
                    }
                }
            }
            _ => {}
        }
        for id in possible_ids(module, instruction) {
            if is_local(id) && !whole.contains(&id) {
                let variable = base_of(id).unwrap_or(id);
                self.uses.entry(variable).or_default().escapes = true;
            }
        }
    }

    /// What a parameter is given by value.
    pub fn arguments(&self, parameter: u32, budget: &Budget) -> Option<Vec<u32>> {
        let given = self.arguments.get(&parameter)?;
        let ids = given.iter().map(|(id, _)| *id);
        budget.spend(given.len()).then(|| ids.collect())
    }

    /// What a variable, or the one behind a parameter, can hold at the instruction `at`.
    /// `None` too where it may not have been set.
    pub fn values(&self, variable: u32, at: usize, budget: &Budget) -> Option<Vec<u32>> {
        let Some(given) = self.arguments.get(&variable) else {
            return self.stored(variable, at, budget);
        };
        let mut values = Vec::new();
        for &(argument, call) in given {
            values.extend(self.stored(argument, call, budget)?);
        }
        Some(values)
    }

    fn stored(&self, variable: u32, at: usize, budget: &Budget) -> Option<Vec<u32>> {
        let uses = self.uses.get(&variable)?;
        let is_only_read = |parameter| !self.uses.contains_key(parameter);
        let is_known = budget.spend(uses.stores.len() + uses.passed_as.len())
            && self.solver.module.variable_class(variable) == Some(StorageClass::Function)
            && !uses.escapes
            && uses.passed_as.iter().all(is_only_read)
            && self.is_set(&uses.stores, at, budget)?;
        is_known.then(|| uses.stores.iter().map(|(value, _)| *value).collect())
    }

    /// Whether every way to `at` passes one of the stores.
    fn is_set(&self, stores: &[Given], at: usize, budget: &Budget) -> Option<bool> {
        let block_of = |index: &usize| self.constructs.block_of.get(index).copied();
        let start = block_of(&at)?;
        let mut places = stores.iter().map(|(_, index)| index);
        if places
            .clone()
            .any(|it| *it < at && block_of(it) == Some(start))
        {
            return Some(true);
        }
        let mut done: FxHashSet<u32> = places.by_ref().filter_map(block_of).collect();
        let mut pending = vec![start];
        while let Some(block) = pending.pop() {
            // The block that nothing branches to is the function's first.
            let Some(earlier) = self.predecessors.get(&block) else {
                return Some(false);
            };
            budget.spend(earlier.len()).then_some(())?;
            pending.extend(earlier.iter().filter(|it| done.insert(**it)));
        }
        Some(true)
    }
}

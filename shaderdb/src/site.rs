//! Names for instructions that hold in a module and in all its twins.

use rspirv::spirv::Op;

use crate::spirv::instruction::Instruction;
use crate::{EntryPoint, Module};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// Index among the module's functions.
    pub function: u32,
    /// Index among the function's instructions, without debug instructions and `OpVariable`.
    /// `OpFunction` is 0.
    pub instruction: u32,
}

impl Module {
    pub(crate) fn sites(&self, function: usize) -> impl Iterator<Item = (Site, Instruction<'_>)> {
        let code = self.body(function).filter(Instruction::has_site);
        let function = function as u32;
        (0..).zip(code).map(move |(instruction, it)| {
            (
                Site {
                    function,
                    instruction,
                },
                it,
            )
        })
    }

    /// The entry point's function, then every function that it can call.
    pub(crate) fn reachable_functions(&self, entry: &EntryPoint) -> Vec<usize> {
        let mut seen = vec![false; self.functions.len()];
        let mut found = Vec::new();
        let mut visit = |function: usize, found: &mut Vec<usize>| {
            if seen
                .get_mut(function)
                .is_some_and(|seen| !std::mem::replace(seen, true))
            {
                found.push(function);
            }
        };
        visit(entry.function, &mut found);
        let mut next = 0;
        while let Some(&function) = found.get(next) {
            let calls = self
                .body(function)
                .filter(|instruction| instruction.is(Op::FunctionCall));
            for callee in calls.filter_map(|call| self.function_index(call.arg(0))) {
                visit(callee, &mut found);
            }
            next += 1;
        }
        found
    }
}

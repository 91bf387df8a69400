//! Slang's `-g2` copies values into variables that only a debugger reads. They are left out of the
//! structural hash and of sites, so that such a build is a twin of one without them.

use rspirv::spirv::{Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Module;
use super::operands::possible_ids;

/// Indices of local variables that are never read, of the stores to them, and of the loads of
/// inputs that serve nothing else.
pub(super) fn find(module: &Module) -> Vec<usize> {
    if !module.is_from_slang() {
        return Vec::new();
    }
    let bodies = || (0..module.functions.len()).flat_map(|function| module.body(function));
    let code = || bodies().filter(|instruction| !instruction.is_debug);
    // The variable that each local pointer points into.
    let mut variable_of: FxHashMap<u32, u32> = FxHashMap::default();
    let mut read = FxHashSet::default();
    for instruction in code() {
        let base = variable_of.get(&instruction.arg(0)).copied();
        let only_written = match (instruction.op, instruction.result, base) {
            (Some(Op::Variable), Some(id), _) => variable_of.insert(id, id).is_none(),
            (Some(Op::AccessChain), Some(id), Some(variable)) => {
                variable_of.insert(id, variable).is_none()
            }
            (op, ..) => op == Some(Op::Store),
        };
        read.extend(
            possible_ids(module, instruction)
                .into_iter()
                .skip(only_written.into()),
        );
    }
    let read_variables: FxHashSet<u32> = read
        .iter()
        .filter_map(|id| variable_of.get(id).copied())
        .collect();
    let is_shadow = |pointer| {
        variable_of
            .get(&pointer)
            .is_some_and(|it| !read_variables.contains(it))
    };

    let (mut found, mut needed) = (Vec::new(), FxHashSet::default());
    for instruction in code() {
        let pointer = if instruction.is(Op::Store) {
            Some(instruction.arg(0))
        } else {
            instruction.result
        };
        if pointer.is_some_and(is_shadow) {
            found.push(instruction.index);
        } else {
            needed.extend(possible_ids(module, instruction));
        }
    }
    let is_input = |id| {
        module
            .definition(id)
            .is_some_and(|it| it.is(Op::Variable) && it.arg(0) == StorageClass::Input as u32)
    };
    let input_loads = code().filter(|it| it.is(Op::Load) && is_input(it.arg(0)));
    found.extend(
        input_loads
            .filter(|load| load.result.is_some_and(|id| !needed.contains(&id)))
            .map(|it| it.index),
    );
    found
}

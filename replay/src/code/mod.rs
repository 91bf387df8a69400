//! An entry point's code, read once.

mod types;

use crashtrace_shaderdb::reader::{Instruction, Reader};
use crashtrace_shaderdb::{EntryPoint, Module, Site};
use rspirv::spirv::{GlslStd450Op, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};
pub(crate) use types::{List, Scalar, Shape, Type, Types};

use crate::arithmetic::Operation;

pub(crate) struct Statement<'m> {
    pub inst: Instruction<'m>,
    /// Debug instructions and variables have none.
    pub site: Option<Site>,
    pub operation: Option<Operation>,
    /// The operands that are ids.
    pub ids: Vec<u32>,
}

pub(crate) struct Code<'m> {
    pub module: Reader<'m>,
    /// Of all functions that the entry point can call, its own first.
    pub statements: Vec<Statement<'m>>,
    /// Where each label and each function stands in `statements`.
    pub targets: FxHashMap<u32, usize>,
    /// The ids of each function's parameters.
    pub parameters: FxHashMap<u32, Vec<u32>>,
    /// No other invocation writes the stage's outputs, and they keep their values.
    owns_outputs: bool,
}

impl<'m> Code<'m> {
    pub fn of(module: &'m Module, entry: &EntryPoint) -> Self {
        let module = Reader(module);
        let mut code = Self {
            module,
            statements: Vec::new(),
            targets: FxHashMap::default(),
            parameters: FxHashMap::default(),
            owns_outputs: ["vertex", "tessellation_evaluation", "fragment"].contains(&entry.stage),
        };
        for index in module.reachable_functions(entry) {
            let (mut sites, mut function) = (0.., 0);
            for inst in module.body(index) {
                let id = inst.result.unwrap_or(0);
                if inst.is(Op::Function) {
                    function = id;
                }
                if inst.is(Op::Function) || inst.is(Op::Label) {
                    code.targets.insert(id, code.statements.len());
                } else if inst.is(Op::FunctionParameter) {
                    code.parameters.entry(function).or_default().push(id);
                }
                let number = inst.has_site().then(|| sites.next()).flatten();
                let site = number.map(|instruction| Site {
                    function: index as u32,
                    instruction,
                });
                code.statements.push(Statement::of(module, inst, site));
            }
        }
        code
    }

    /// What stands before the first function.
    pub fn declarations(&self) -> impl Iterator<Item = Instruction<'m>> + use<'m> {
        (self.module.instructions()).take_while(|it| !it.is(Op::Function))
    }

    /// Only this invocation can write such memory, so a replay keeps it and no log has to.
    pub fn is_own(&self, class: StorageClass) -> bool {
        matches!(class, StorageClass::Function | StorageClass::Private)
            || class == StorageClass::Output && self.owns_outputs
    }

    /// The statements that choose whether a loop is left, also by way of a block that ends in `break`.
    pub fn loop_tests(&self) -> FxHashSet<u32> {
        let merges = self.statements.iter().filter(|it| it.op() == Op::LoopMerge);
        let mut exits: FxHashSet<u32> = merges.map(|it| it.inst.arg(0)).collect();
        let breaks = |block: &[Statement]| {
            let last = block.last().filter(|it| it.op() == Op::Branch)?;
            exits.contains(&last.inst.arg(0)).then(|| block[0].result())
        };
        let blocks = (self.statements).chunk_by(|_, next| next.op() != Op::Label);
        let breaking = Vec::from_iter(blocks.filter_map(breaks));
        exits.extend(breaking);
        let is_test = |it: &Statement| {
            it.op() == Op::BranchConditional && it.ids.iter().any(|id| exits.contains(id))
        };
        let numbered = (0..).zip(&self.statements);
        numbered.filter(|it| is_test(it.1)).map(|it| it.0).collect()
    }

    pub fn parameters_of(&self, function: u32) -> &[u32] {
        self.parameters.get(&function).map_or(&[], Vec::as_slice)
    }
}

impl<'m> Statement<'m> {
    pub fn of(module: Reader<'m>, inst: Instruction<'m>, site: Option<Site>) -> Self {
        let positions = module.id_positions(inst).unwrap_or_default();
        // The first id of an extended instruction is its set.
        let operands = positions.into_iter().skip(inst.is_extended().into());
        Self {
            operation: match module.glsl_number(inst) {
                Some(number) => GlslStd450Op::from_u32(number).and_then(Operation::of_glsl),
                None => inst.op.and_then(Operation::of),
            },
            ids: operands.map(|at| inst.arg(at)).collect(),
            inst,
            site,
        }
    }

    pub fn op(&self) -> Op {
        self.inst.op.unwrap_or(Op::Nop)
    }

    pub fn result(&self) -> u32 {
        self.inst.result.unwrap_or(0)
    }

    pub fn result_type(&self) -> u32 {
        self.inst.result_type.unwrap_or(0)
    }

    pub fn is_access_chain(&self) -> bool {
        use Op::*;
        matches!(
            self.op(),
            AccessChain | InBoundsAccessChain | PtrAccessChain | InBoundsPtrAccessChain
        )
    }
}

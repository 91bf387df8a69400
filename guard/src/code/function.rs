//! A function as blocks of instructions.

use crashtrace_dump::CodeSite;
use crashtrace_shaderdb::reader::{Reader, debug_op, opcode_name};
use rspirv::grammar::reflect::is_block_terminator;
use rspirv::spirv::Op;

use crate::Refusal;

#[derive(Clone, Debug)]
pub(crate) struct Inst {
    pub op: Op,
    /// 0 where it has none, like `id`.
    pub ty: u32,
    pub id: u32,
    pub args: Vec<u32>,
    /// Which of `args` are ids. Only the application's instructions have this.
    pub id_positions: Vec<usize>,
    /// Debug instructions, variables and the guard's own code have none.
    pub site: Option<CodeSite>,
}

impl Inst {
    pub fn new(op: Op, ty: u32, id: u32, args: &[u32]) -> Self {
        Self {
            op,
            ty,
            id,
            args: args.to_vec(),
            id_positions: Vec::new(),
            site: None,
        }
    }

    /// A missing operand reads as 0, which is no id.
    pub fn arg(&self, index: usize) -> u32 {
        self.args.get(index).copied().unwrap_or(0)
    }

    pub fn args_from(&self, index: usize) -> &[u32] {
        self.args.get(index..).unwrap_or_default()
    }

    pub fn set_arg(&mut self, index: usize, value: u32) {
        if let Some(arg) = self.args.get_mut(index) {
            *arg = value;
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.id_positions.iter().map(|&at| self.arg(at))
    }

    pub fn name(&self) -> &'static str {
        opcode_name(self.op as u32)
    }

    /// After one of these the invocation may be gone, or unable to write.
    pub fn may_end_invocation(&self) -> bool {
        use Op::*;
        matches!(
            self.op,
            Kill | TerminateInvocation
                | DemoteToHelperInvocation
                | IgnoreIntersectionKHR
                | IgnoreIntersectionNV
                | TerminateRayKHR
                | TerminateRayNV
                | ReportIntersectionKHR
                | EmitMeshTasksEXT
        )
    }

    /// A `DebugFunctionDefinition`, which has to stay in its function's first block.
    fn describes_function(&self) -> bool {
        self.op == Op::ExtInst
            && self.site.is_none()
            && self.arg(1) == debug_op::FUNCTION_DEFINITION
    }

    /// Value and predecessor, of a phi.
    pub fn incoming(&self) -> impl Iterator<Item = (u32, u32)> {
        self.args.chunks_exact(2).map(|pair| (pair[0], pair[1]))
    }

    pub fn write(&self, out: &mut Vec<u32>) {
        let first = out.len();
        out.push(0);
        out.extend([self.ty, self.id].into_iter().filter(|it| *it != 0));
        out.extend_from_slice(&self.args);
        out[first] = ((out.len() - first) as u32) << 16 | self.op as u32;
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub label: u32,
    /// Never empty: the last one ends the block.
    pub insts: Vec<Inst>,
}

impl Block {
    pub fn terminator(&self) -> &Inst {
        &self.insts[self.insts.len() - 1]
    }

    /// Where code can be added first: after the phis, the variables and the function's description.
    pub fn start(&self) -> usize {
        let leads = |it: &Inst| {
            it.describes_function()
                || matches!(it.op, Op::Phi | Op::Variable | Op::UntypedVariableKHR)
        };
        self.insts.iter().rposition(leads).map_or(0, |at| at + 1)
    }

    /// Where code can be added last: before the merge instruction or the terminator.
    pub fn end(&self) -> usize {
        let merges = |it: &Inst| matches!(it.op, Op::LoopMerge | Op::SelectionMerge);
        let merge = self.insts.iter().rposition(merges);
        merge.unwrap_or(self.insts.len() - 1)
    }

    pub fn loop_merge(&self) -> Option<&Inst> {
        Some(&self.insts[self.end()]).filter(|it| it.op == Op::LoopMerge)
    }

    pub fn successors(&self) -> Vec<u32> {
        let terminator = self.terminator();
        match terminator.op {
            Op::Branch => vec![terminator.arg(0)],
            Op::BranchConditional => vec![terminator.arg(1), terminator.arg(2)],
            Op::Switch => terminator.ids().skip(1).collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    /// Among the module's functions.
    pub index: u32,
    pub id: u32,
    pub result_type: u32,
    /// `OpFunction` and the parameters.
    pub head: Vec<Inst>,
    /// Never empty.
    pub blocks: Vec<Block>,
}

impl Function {
    pub fn read(module: Reader<'_>, index: usize) -> Result<Self, Refusal> {
        let (mut head, mut blocks) = (Vec::new(), Vec::<Block>::new());
        let (mut sites, mut is_open) = (0.., false);
        for instruction in module.body(index) {
            let known = instruction.op.zip(module.id_positions(instruction));
            let (op, id_positions) = known.ok_or_else(|| {
                let opcode = instruction.opcode;
                Refusal::Unsupported(format!(
                    "it has an instruction (opcode {opcode}) that this release does not know"
                ))
            })?;
            let number = instruction.has_site().then(|| sites.next()).flatten();
            let inst = Inst {
                op,
                ty: instruction.result_type.unwrap_or(0),
                id: instruction.result.unwrap_or(0),
                args: instruction.args.to_vec(),
                id_positions,
                site: number.map(|instruction| CodeSite {
                    function: index as u32,
                    instruction,
                }),
            };
            match (op, blocks.last_mut()) {
                (Op::Label | Op::FunctionEnd, _) if is_open => {
                    return Err(Refusal::Invalid("a block does not end"));
                }
                (Op::FunctionEnd, _) => {}
                (Op::Label, _) => {
                    is_open = true;
                    blocks.push(Block {
                        label: inst.id,
                        insts: Vec::new(),
                    });
                }
                (_, None) => head.push(inst),
                (_, Some(block)) if is_open => {
                    is_open = !is_block_terminator(op);
                    block.insts.push(inst);
                }
                _ if instruction.is_debug => {}
                _ => return Err(Refusal::Invalid("an instruction is outside any block")),
            }
        }
        let first = head.first().filter(|_| !blocks.is_empty());
        let first = first.ok_or(Refusal::Invalid("a function has no body"))?;
        let entry = &mut blocks[0];
        if let Some(at) = entry.insts.iter().position(Inst::describes_function) {
            let description = entry.insts.remove(at);
            entry.insts.insert(entry.start(), description);
        }
        Ok(Self {
            index: index as u32,
            id: first.id,
            result_type: first.ty,
            head,
            blocks,
        })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Inst> {
        self.head.iter().filter(|it| it.op == Op::FunctionParameter)
    }
}

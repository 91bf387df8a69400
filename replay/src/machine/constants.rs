//! The declarations before the first function, with specialization applied.

use std::collections::VecDeque;

use crashtrace_shaderdb::reader::Instruction;
use rspirv::spirv::{Decoration, Op};
use rustc_hash::FxHashMap;

use super::{Cell, Ending, Replay, Trust};
use crate::code::Statement;

/// By `SpecId`, the values of the constants that have it and are yet to be declared.
type Given = FxHashMap<u32, VecDeque<u64>>;

impl Replay<'_> {
    pub(super) fn declare_all(&mut self) -> Result<(), Ending> {
        let mut given = Given::default();
        for (id, bits) in &self.recording.constants {
            given.entry(*id).or_default().push_back(bits.0);
        }
        for it in self.code.declarations().filter(|it| !it.is_debug) {
            let length = |id| {
                let cell = self.values.get(&id)?[0];
                cell.has_value().then_some(cell.bits)
            };
            self.types.declare(it, length);
            let (Some(id), Some(_)) = (it.result, it.result_type) else {
                continue;
            };
            if matches!(it.op, Some(Op::Variable | Op::UntypedVariableKHR)) {
                self.declare_variable(it)?;
                continue;
            }
            let mut cells = self.constant(it, &mut given)?;
            // A constant has no line, so nothing leads back to it.
            cells.iter_mut().for_each(|it| it.node = 0);
            self.define(id, cells)?;
        }
        self.events.clear();
        Ok(())
    }

    fn constant(&mut self, it: Instruction<'_>, given: &mut Given) -> Result<Vec<Cell>, Ending> {
        use Op::*;
        let (module, ty) = (self.code.module, it.result_type.unwrap_or(0));
        let scalar = self.types.get(ty).scalar();
        if let Some(number) = module.decoration(it.result.unwrap_or(0), None, Decoration::SpecId) {
            return match given.get_mut(&number).and_then(VecDeque::pop_front) {
                Some(bits) => Ok(vec![Cell::from_guard(scalar, bits, Trust::Exact)]),
                None => self.blank(ty, Trust::Unknown),
            };
        }
        let exact = |bits| Ok(vec![Cell::new(scalar, bits, Trust::Exact)]);
        let (opcode, args) = match it.op {
            Some(Constant | SpecConstant) => {
                return exact(u64::from(it.arg(1)) << 32 | u64::from(it.arg(0)));
            }
            Some(ConstantTrue | SpecConstantTrue) => return exact(1),
            Some(ConstantFalse | SpecConstantFalse) => return exact(0),
            Some(ConstantNull) => return self.blank(ty, Trust::Exact),
            Some(Undef) => return self.blank(ty, Trust::Undefined),
            Some(ConstantComposite | SpecConstantComposite) => (CompositeConstruct as u32, it.args),
            Some(ConstantCompositeReplicateEXT | SpecConstantCompositeReplicateEXT) => {
                (CompositeConstructReplicateEXT as u32, it.args)
            }
            Some(SpecConstantOp) => (it.arg(0), it.args_from(1)),
            _ => return self.blank(ty, Trust::Unknown),
        };
        let inst = Instruction {
            op: Op::from_u32(opcode),
            opcode: opcode as u16,
            args,
            ..it
        };
        // It may be one that the code never uses.
        match self.compute(&Statement::of(module, inst, None)) {
            Err(Ending::Malformed) => self.blank(ty, Trust::Unknown),
            outcome => outcome,
        }
    }
}

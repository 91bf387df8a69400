//! The declarations before the first function, with specialization applied.

use crashtrace_shaderdb::reader::Instruction;
use rspirv::spirv::{Decoration, Op};
use rustc_hash::FxHashMap;

use super::{Cell, Ending, Replay, Trust};
use crate::code::Statement;

impl Replay<'_> {
    pub(super) fn declare_all(&mut self) -> Result<(), Ending> {
        let given = self.recording.constants.iter();
        let given = given.map(|(id, bits)| (*id, bits.0)).collect();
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
            let mut cells = self.constant(it, &given)?;
            // A constant has no line, so nothing leads back to it.
            cells.iter_mut().for_each(|it| it.node = 0);
            self.define(id, cells)?;
        }
        self.events.clear();
        Ok(())
    }

    fn constant(
        &mut self,
        it: Instruction<'_>,
        given: &FxHashMap<u32, u64>,
    ) -> Result<Vec<Cell>, Ending> {
        use Op::*;
        let (module, ty) = (self.code.module, it.result_type.unwrap_or(0));
        let scalar = self.types.get(ty).scalar();
        if let Some(number) = module.decoration(it.result.unwrap_or(0), None, Decoration::SpecId) {
            return match given.get(&number) {
                Some(bits) => Ok(vec![Cell::from_guard(scalar, *bits, Trust::Exact)]),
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

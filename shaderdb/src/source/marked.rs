//! The copy of a module that the decompiler is given.

use rspirv::spirv::{Decoration, Op};

use crate::Module;
use crate::spirv::instruction::{Instruction, emit, to_bytes};

pub(super) fn is_merge(instruction: Instruction<'_>) -> bool {
    instruction.is(Op::LoopMerge) || instruction.is(Op::SelectionMerge)
}

/// The module with its names, no other debug information, and each instruction's index as its
/// line. `None` if ids run out.
pub(super) fn with_markers(module: &Module) -> Option<Vec<u8>> {
    use Op::*;
    let header = module.words.get(..5)?.to_vec();
    let mut copy = Marked {
        module,
        globals: header,
        functions: Vec::new(),
        address_type: None,
    };
    let file = copy.new_id()?;
    let first_function = module.functions.first()?.body.start;
    let (mut has_file, mut after_merge) = (false, false);
    for instruction in module.instructions() {
        let is_kept_name = (instruction.is(Name) || instruction.is(MemberName))
            && module
                .definition(instruction.arg(0))
                .is_some_and(|target| !target.is_debug);
        if instruction.is_debug && !is_kept_name {
            continue;
        }
        if instruction.index < first_function {
            let precedes_strings = matches!(
                instruction.op,
                Some(
                    Capability
                        | Extension
                        | ExtInstImport
                        | MemoryModel
                        | EntryPoint
                        | ExecutionMode
                        | ExecutionModeId
                )
            );
            if !precedes_strings && !std::mem::replace(&mut has_file, true) {
                emit(&mut copy.globals, String, &[file, u32::from(b'x')]);
            }
            copy.globals.extend_from_slice(instruction.words);
            continue;
        }
        // A marker in a loop's header would keep the decompiler from seeing a `for` loop.
        let unmarked = matches!(
            instruction.op,
            Some(Label | Phi | Variable | FunctionParameter | FunctionEnd | LoopMerge)
        );
        if !unmarked && !after_merge {
            emit(
                &mut copy.functions,
                Line,
                &[file, instruction.index as u32, 0],
            );
        }
        after_merge = is_merge(instruction);
        if copy.lower_pointer_arithmetic(instruction).is_none() {
            copy.functions.extend_from_slice(instruction.words);
        }
    }
    Some(to_bytes(&[copy.globals, copy.functions].concat()))
}

struct Marked<'a> {
    module: &'a Module,
    /// The header too.
    globals: Vec<u32>,
    functions: Vec<u32>,
    address_type: Option<u32>,
}

impl Marked<'_> {
    fn new_id(&mut self) -> Option<u32> {
        let bound = self.globals.get_mut(3)?;
        Some(std::mem::replace(bound, bound.checked_add(1)?))
    }

    /// GLSL cannot index a pointer, as Slang does, so that becomes arithmetic on the address.
    fn lower_pointer_arithmetic(&mut self, chain: Instruction<'_>) -> Option<()> {
        let is_indexing = chain.is(Op::PtrAccessChain) || chain.is(Op::InBoundsPtrAccessChain);
        let ([base, element, indices @ ..], true) = (chain.args, is_indexing) else {
            return None;
        };
        let (result_type, result) = (chain.result_type?, chain.result?);
        let pointer_type = self.module.definition(*base)?.result_type?;
        let stride = self
            .module
            .decoration(pointer_type, None, Decoration::ArrayStride)?;
        let widen = if self.module.type_of(*element)?.arg(0) == 64 {
            Op::Bitcast
        } else {
            Op::SConvert
        };
        let mut ids = [0; 7];
        for id in &mut ids {
            *id = self.new_id()?;
        }
        let [new_type, size, address, index, distance, sum, pointer] = ids;
        let wide = *self.address_type.get_or_insert(new_type);
        if wide == new_type {
            emit(&mut self.globals, Op::TypeInt, &[wide, 64, 0]);
        }
        emit(&mut self.globals, Op::Constant, &[wide, size, stride, 0]);
        let code = &mut self.functions;
        emit(code, Op::ConvertPtrToU, &[wide, address, *base]);
        emit(code, widen, &[wide, index, *element]);
        emit(code, Op::IMul, &[wide, distance, index, size]);
        emit(code, Op::IAdd, &[wide, sum, address, distance]);
        if indices.is_empty() {
            emit(code, Op::ConvertUToPtr, &[result_type, result, sum]);
        } else {
            emit(code, Op::ConvertUToPtr, &[pointer_type, pointer, sum]);
            emit(
                code,
                Op::AccessChain,
                &[&[result_type, result, pointer], indices].concat(),
            );
        }
        Some(())
    }
}

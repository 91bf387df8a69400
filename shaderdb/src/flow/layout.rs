//! Byte offsets and sizes of types with an explicit layout.

use rspirv::spirv::{Decoration, Op, StorageClass};

use crate::Module;
use crate::spirv::instruction::Instruction;

const MAX_DEPTH: u32 = 16;

pub(super) fn pointer_class(module: &Module, value: u32) -> Option<StorageClass> {
    let ty = module.type_of(value).filter(|ty| is_pointer(*ty))?;
    StorageClass::from_u32(ty.arg(0))
}

pub(super) fn is_pointer(ty: Instruction<'_>) -> bool {
    ty.is(Op::TypePointer) || ty.is(Op::TypeUntypedPointerKHR)
}

pub(super) fn is_address(module: &Module, value: u32) -> bool {
    pointer_class(module, value) == Some(StorageClass::PhysicalStorageBuffer)
}

/// The type that a pointer value points to.
pub(super) fn pointee(module: &Module, value: u32) -> Option<u32> {
    Some(
        module
            .type_of(value)
            .filter(|ty| ty.is(Op::TypePointer))?
            .arg(1),
    )
}

pub(super) fn is_uvec2(module: &Module, ty: Instruction<'_>) -> bool {
    let is_word = |component: Instruction<'_>| component.is(Op::TypeInt) && component.arg(0) == 32;
    ty.is(Op::TypeVector) && ty.arg(1) == 2 && module.definition(ty.arg(0)).is_some_and(is_word)
}

/// The number of members, elements, components or columns.
pub(super) fn count(module: &Module, ty: u32) -> Option<u32> {
    let ty = module.definition(ty)?;
    match ty.op? {
        Op::TypeStruct => Some(ty.args.len() as u32),
        Op::TypeVector | Op::TypeMatrix => Some(ty.arg(1)),
        Op::TypeArray => module.constant(ty.arg(1))?.try_into().ok(),
        _ => None,
    }
}

/// Type and offset of one part. `None` inside a matrix, whose layout hangs on the member that
/// holds it.
pub(super) fn part(module: &Module, ty: u32, index: i64) -> Option<(u32, i64)> {
    let whole = module.definition(ty)?;
    let stride = match whole.op? {
        Op::TypeStruct => {
            let member = u32::try_from(index).ok()?;
            let offset = module.decoration(ty, Some(member), Decoration::Offset)?;
            return Some((*whole.args.get(member as usize)?, offset.into()));
        }
        Op::TypeArray | Op::TypeRuntimeArray => {
            module.decoration(ty, None, Decoration::ArrayStride)?
        }
        Op::TypeVector => scalar_size(module.definition(whole.arg(0))?)?,
        _ => return None,
    };
    Some((whole.arg(0), index.checked_mul(stride.into())?))
}

pub(super) fn scalar_size(ty: Instruction<'_>) -> Option<u32> {
    match ty.op? {
        Op::TypeInt | Op::TypeFloat => Some(ty.arg(0) / 8).filter(|size| (1..=8).contains(size)),
        _ => is_pointer(ty).then_some(8),
    }
}

/// Up to the end of the last part, without padding after it.
pub(super) fn size(module: &Module, mut ty: u32) -> Option<u32> {
    let mut start = 0i64;
    for _ in 0..MAX_DEPTH {
        if let Some(size) = scalar_size(module.definition(ty)?) {
            return start.checked_add(size.into())?.try_into().ok();
        }
        let (last, offset) = part(module, ty, count(module, ty)?.checked_sub(1)?.into())?;
        (ty, start) = (last, start.checked_add(offset)?);
    }
    None
}

/// An integer that is a constant, or is computed from constants alone.
pub(super) fn fold(module: &Module, id: u32) -> Option<i64> {
    fold_within(module, id, 4)
}

fn fold_within(module: &Module, id: u32, depth: u32) -> Option<i64> {
    let instruction = module.definition(id)?;
    let operand = |index| fold_within(module, instruction.arg(index), depth.checked_sub(1)?);
    match instruction.op? {
        Op::SConvert | Op::Bitcast | Op::CopyObject => operand(0),
        Op::UConvert => operand(0).filter(|value| *value >= 0),
        Op::IAdd => operand(0)?.checked_add(operand(1)?),
        Op::IMul => operand(0)?.checked_mul(operand(1)?),
        _ => return module.constant(id),
    }
    // Beyond this, the width of the type would matter.
    .filter(|value| i32::try_from(*value).is_ok())
}

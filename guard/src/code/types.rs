//! Questions about the module's types.

use crashtrace_shaderdb::reader::{Instruction, Reader};
use rspirv::spirv::{Capability, Decoration, Op, StorageClass};
use rustc_hash::FxHashSet;

/// How many types one question may visit.
const BUDGET: u32 = 4096;
const MAX_DEPTH: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    Int { width: u32, signed: bool },
    Float { width: u32 },
}

pub(crate) struct Types<'m> {
    pub module: Reader<'m>,
    capabilities: FxHashSet<u32>,
}

impl<'m> Types<'m> {
    pub fn of(module: Reader<'m>) -> Self {
        let declared = module.instructions().take_while(|it| it.is(Op::Capability));
        Self {
            module,
            capabilities: declared.map(|it| it.arg(0)).collect(),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&(capability as u32))
    }

    pub fn get(&self, ty: u32, op: Op) -> Option<Instruction<'m>> {
        self.module.definition(ty).filter(|it| it.is(op))
    }

    pub fn scalar(&self, ty: u32) -> Option<Scalar> {
        let ty = self.module.definition(ty)?;
        match (ty.op?, ty.args) {
            (Op::TypeBool, _) => Some(Scalar::Bool),
            (Op::TypeInt, &[width, signed]) => Some(Scalar::Int {
                width,
                signed: signed != 0,
            }),
            (Op::TypeFloat, &[width]) => Some(Scalar::Float { width }),
            _ => None,
        }
    }

    /// The component type and count of a vector; a count of 1 for anything else.
    pub fn components(&self, ty: u32) -> (u32, u32) {
        let vector = self.get(ty, Op::TypeVector);
        vector.map_or((ty, 1), |it| (it.arg(0), it.arg(1)))
    }

    pub fn class(&self, pointer: u32) -> Option<StorageClass> {
        let typed = self.get(pointer, Op::TypePointer);
        let pointer = typed.or_else(|| self.get(pointer, Op::TypeUntypedPointerKHR))?;
        StorageClass::from_u32(pointer.arg(0))
    }

    pub fn pointee(&self, pointer: u32) -> Option<u32> {
        Some(self.get(pointer, Op::TypePointer)?.arg(1))
    }

    pub fn is_device_pointer(&self, ty: u32) -> bool {
        self.class(ty) == Some(StorageClass::PhysicalStorageBuffer)
    }

    /// A device pointer, or integers of 64 bits in all.
    pub fn can_hold_address(&self, ty: u32) -> bool {
        let (component, count) = self.components(ty);
        let fits = matches!(
            (self.scalar(component), count),
            (Some(Scalar::Int { width: 64, .. }), 1) | (Some(Scalar::Int { width: 32, .. }), 2)
        );
        fits || self.is_device_pointer(ty)
    }

    /// An 8- or 16-bit scalar that the module may only load, store and convert.
    pub fn is_storage_only(&self, ty: u32) -> bool {
        match self.scalar(ty) {
            Some(Scalar::Int { width: 8, .. }) => !self.has(Capability::Int8),
            Some(Scalar::Int { width: 16, .. }) => !self.has(Capability::Int16),
            Some(Scalar::Float { width: 16 }) => !self.has(Capability::Float16),
            _ => false,
        }
    }

    /// Whether a device pointer leads to such a scalar. `OpBitcast` may not take that pointer.
    pub fn points_to_storage_only(&self) -> bool {
        let mut limited = FxHashSet::default();
        for ty in self
            .module
            .instructions()
            .take_while(|it| !it.is(Op::Function))
        {
            let id = ty.result.unwrap_or(0);
            let parts = match ty.op {
                Some(Op::TypeStruct) => ty.args,
                Some(Op::TypeVector | Op::TypeMatrix | Op::TypeArray | Op::TypeRuntimeArray) => {
                    &[ty.arg(0)]
                }
                _ if self.is_device_pointer(id) && limited.contains(&ty.arg(1)) => return true,
                _ => &[],
            };
            if self.is_storage_only(id) || parts.iter().any(|it| limited.contains(it)) {
                limited.insert(id);
            }
        }
        false
    }

    /// A phi can have this type.
    pub fn can_merge(&self, ty: u32) -> bool {
        self.is_made_of(ty, |it| self.is_number(it) || self.is_device_pointer(it))
    }

    /// `OpConstantNull` can have this type.
    pub fn has_null(&self, ty: u32) -> bool {
        self.is_made_of(ty, |it| self.is_number(it))
    }

    fn is_number(&self, ty: u32) -> bool {
        self.scalar(ty).is_some() && !self.is_storage_only(ty)
    }

    fn is_made_of(&self, ty: u32, accepts: impl Fn(u32) -> bool) -> bool {
        let mut pending = vec![ty];
        for _ in 0..BUDGET {
            let Some(ty) = pending.pop() else {
                return true;
            };
            match self.module.definition(ty).map(|it| (it.op, it.args)) {
                Some((Some(Op::TypeStruct), members)) => pending.extend(members),
                Some((Some(Op::TypeArray | Op::TypeVector | Op::TypeMatrix), &[part, _])) => {
                    pending.push(part);
                }
                _ if accepts(ty) => {}
                _ => return false,
            }
        }
        false
    }

    pub fn offset(&self, structure: u32, member: u32) -> u32 {
        let offset = self
            .module
            .decoration(structure, Some(member), Decoration::Offset);
        offset.unwrap_or(0)
    }

    /// The member that lies last in memory.
    pub fn last_member(&self, structure: Instruction<'_>) -> Option<u32> {
        let id = structure.result?;
        (0..structure.args.len() as u32).max_by_key(|member| self.offset(id, *member))
    }

    /// From one element, column or component to the next. It is never too large: a matrix's layout
    /// hangs on the member that holds it, and is taken to be the tightest.
    pub fn stride(&self, ty: Instruction<'_>) -> u32 {
        let decorated = |id| self.module.decoration(id, None, Decoration::ArrayStride);
        match ty.op {
            Some(Op::TypeVector | Op::TypeMatrix) => self.scalar_size(self.components(ty.arg(0)).0),
            _ => ty.result.and_then(decorated).unwrap_or(0),
        }
    }

    fn scalar_size(&self, ty: u32) -> u32 {
        match self.scalar(ty) {
            Some(Scalar::Int { width, .. } | Scalar::Float { width }) => width / 8,
            _ if self.is_device_pointer(ty) => 8,
            _ => 1,
        }
    }

    /// The bytes that have to be there. Compilers load a whole structure for the sake of one member,
    /// and drivers then load only that, so just its start counts.
    pub fn needed_size(&self, ty: u32) -> u32 {
        let is_whole = [Op::TypeStruct, Op::TypeArray]
            .iter()
            .any(|op| self.get(ty, *op).is_some());
        if is_whole { 1 } else { self.size(ty) }
    }

    /// The bytes from a value's start to the end of its last part; at least 1, and never too many.
    pub fn size(&self, mut ty: u32) -> u32 {
        let mut start = 0u32;
        for _ in 0..MAX_DEPTH {
            let Some(whole) = self.module.definition(ty) else {
                break;
            };
            let before_last =
                |count: u32, stride: u32| count.saturating_sub(1).saturating_mul(stride);
            let (part, offset) = match whole.op {
                Some(Op::TypeStruct) => match self.last_member(whole) {
                    Some(last) => (whole.arg(last as usize), self.offset(ty, last)),
                    None => break,
                },
                Some(Op::TypeArray) => {
                    let count = self.module.constant(whole.arg(1)).unwrap_or(1);
                    (whole.arg(0), before_last(count as u32, self.stride(whole)))
                }
                Some(Op::TypeVector | Op::TypeMatrix) => {
                    let step = self
                        .stride(whole)
                        .saturating_mul(self.components(whole.arg(0)).1);
                    (whole.arg(0), before_last(whole.arg(1), step))
                }
                _ => break,
            };
            (ty, start) = (part, start.saturating_add(offset));
        }
        start.saturating_add(self.scalar_size(ty)).max(1)
    }
}

//! Runs one of the application's instructions only if its check allows it.

use rspirv::spirv::{Capability, ImageOperands, Op, StorageClass};

use crate::code::{Inst, Scalar};
use crate::runtime::Rewriter;

impl Rewriter<'_> {
    /// Its result, if it has one, can be replaced by another value.
    pub(super) fn can_skip(&self, inst: &Inst) -> bool {
        inst.id == 0 || self.types.can_merge(inst.ty) || self.widened(inst.ty).is_some()
    }

    /// For a type that a phi may not have: the 32-bit type that stands in, and the conversion.
    pub(super) fn widened(&self, ty: u32) -> Option<(u32, Op)> {
        let (b, (component, count)) = (self.b, self.types.components(ty));
        let (wide, convert) = match self.types.scalar(component)? {
            _ if !self.types.is_storage_only(component) => return None,
            Scalar::Int { signed: true, .. } => (b.uint, Op::SConvert),
            Scalar::Int { .. } => (b.uint, Op::UConvert),
            _ => (b.float(), Op::FConvert),
        };
        Some((b.vector(wide, count), convert))
    }

    /// It is a load whose result a phi would spoil, so it has to be made whatever its check says.
    pub(super) fn must_run(&self, inst: &Inst) -> bool {
        self.would_change_bits(inst) || self.fills_idle_lanes(inst)
    }

    /// A load from a fixed place of a buffer gives idle invocations the value too, and the driver
    /// may take it from one of them as a descriptor's index.
    fn fills_idle_lanes(&self, inst: &Inst) -> bool {
        use StorageClass::{StorageBuffer, Uniform};
        let (program, pointer) = (self.program, inst.arg(0));
        self.options.reads_idle_lanes()
            && inst.op == Op::Load
            && matches!(program.class_of(pointer), Some(Uniform | StorageBuffer))
            && !program
                .constant_indices(&program.chain(pointer))
                .contains(&None)
            && self.computes_descriptor_indices()
    }

    fn computes_descriptor_indices(&self) -> bool {
        let mut indices = (self.program.code()).filter_map(|it| self.descriptor_index(it.1.id));
        let any = || indices.any(|it| self.types.module.constant(it).is_none());
        *self.computes_descriptor_indices.get_or_init(any)
    }

    /// The way through 32 bits may flush a 16-bit float that is denormal, or change a NaN. That
    /// shows unless the code itself only widens it.
    fn would_change_bits(&self, inst: &Inst) -> bool {
        let is_float = self.widened(inst.ty).is_some_and(|it| it.1 == Op::FConvert);
        let keeps_bits =
            |user: &Inst| user.op != Op::FConvert && user.ids().any(|it| it == inst.id);
        let function = self.program.definition(inst.id).filter(|_| is_float);
        function.is_some_and(|(pos, _)| {
            let mut code = self.program.code_of(pos.function);
            code.any(|(_, it)| it.site.is_some() && keeps_bits(it))
        })
    }

    /// `run` writes the instruction under a new id, and gives that. Skipped, its result is zero.
    pub(super) fn only_if(&self, allowed: u32, inst: &Inst, run: impl FnOnce() -> u32) {
        let b = self.b;
        if inst.id == 0 {
            return b.when(allowed, || {
                run();
            });
        }
        // SwiftShader crashes on a phi of pointers.
        if self.types.is_device_pointer(inst.ty) {
            let loaded = || b.address_of(self.types, run(), inst.ty);
            let address = b.choose(allowed, b.uvec2, loaded, || b.wide_constant(0));
            let pointer = b.pointer_at(inst.ty, address);
            return b.push(Inst::new(Op::CopyObject, inst.ty, inst.id, &[pointer]));
        }
        let (op, value) = match self.widened(inst.ty) {
            Some((wide, convert)) => (
                convert,
                b.choose(
                    allowed,
                    wide,
                    || b.op(convert, wide, &[run()]),
                    || b.null(wide),
                ),
            ),
            None => (
                Op::CopyObject,
                b.choose(allowed, inst.ty, run, || b.placeholder(self.types, inst.ty)),
            ),
        };
        b.push(Inst::new(op, inst.ty, inst.id, &[value]));
    }

    /// Writes the instruction under a new id, with a fresh load of the handle in operand `at`.
    pub(super) fn run(&self, inst: &Inst, handle_at: Option<usize>) -> u32 {
        let mut copy = self.b.copy(inst);
        if let Some(at) = handle_at {
            copy.set_arg(at, self.reload(inst.arg(at), 0));
        }
        let id = copy.id;
        self.b.push(copy);
        id
    }

    /// A sample with an implicit level needs its whole quad. Where a neighbour is skipped, the
    /// others sample level 0 instead.
    pub(super) fn sample_if(&self, allowed: u32, inst: &Inst, explicit: &Inst) {
        let b = self.b;
        b.require(Capability::DerivativeControl);
        let float = |value: f32| b.intern(Op::Constant, b.float(), &[value.to_bits()]);
        let agrees_along = |all, derivative| {
            let value = b.op(Op::Select, b.float(), &[all, float(1.0), float(0.0)]);
            let change = b.op(derivative, b.float(), &[value]);
            b.and(all, b.op(Op::FOrdEqual, b.bool, &[change, float(0.0)]))
        };
        let whole_quad = [Op::DPdxFine, Op::DPdyFine]
            .into_iter()
            .fold(allowed, agrees_along);
        let alone = || {
            b.choose(
                allowed,
                inst.ty,
                || self.run(explicit, Some(0)),
                || b.placeholder(self.types, inst.ty),
            )
        };
        let value = b.choose(whole_quad, inst.ty, || self.run(inst, Some(0)), alone);
        b.push(Inst::new(Op::CopyObject, inst.ty, inst.id, &[value]));
    }

    /// The same sample at level 0; `None` for an instruction with no implicit level.
    pub(super) fn at_level_zero(&self, inst: &Inst) -> Option<Inst> {
        use Op::*;
        let (op, mask_at) = match inst.op {
            ImageSampleImplicitLod => (ImageSampleExplicitLod, 2),
            ImageSampleProjImplicitLod => (ImageSampleProjExplicitLod, 2),
            ImageSparseSampleImplicitLod => (ImageSparseSampleExplicitLod, 2),
            ImageSampleDrefImplicitLod => (ImageSampleDrefExplicitLod, 3),
            ImageSampleProjDrefImplicitLod => (ImageSampleProjDrefExplicitLod, 3),
            ImageSparseSampleDrefImplicitLod => (ImageSparseSampleDrefExplicitLod, 3),
            _ => return None,
        };
        let mask = ImageOperands::from_bits_retain(inst.arg(mask_at));
        // Operands come in the order of their bits: the bias, then an offset, then the least level.
        let offsets = mask & (ImageOperands::CONST_OFFSET | ImageOperands::OFFSET);
        let offset_at = mask_at + 1 + usize::from(mask.contains(ImageOperands::BIAS));
        let flags = ImageOperands::NON_PRIVATE_TEXEL
            | ImageOperands::VOLATILE_TEXEL
            | ImageOperands::SIGN_EXTEND
            | ImageOperands::ZERO_EXTEND
            | ImageOperands::NONTEMPORAL;
        let mut args = inst.args.get(..mask_at)?.to_vec();
        args.extend([
            (offsets | mask & flags | ImageOperands::LOD).bits(),
            self.b.null(self.b.float()),
        ]);
        args.extend((!offsets.is_empty()).then(|| inst.arg(offset_at)));
        Some(Inst::new(op, inst.ty, inst.id, &args))
    }
}

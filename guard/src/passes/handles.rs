//! Follows an image, a sampler or an acceleration structure back to its descriptor.

use rspirv::spirv::{Capability, Op, StorageClass};

use crate::emit::Shared;
use crate::runtime::{Descriptor, Rewriter, Verdict};

const MAX_STEPS: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Handle {
    Descriptor(Descriptor),
    /// The caller knows which descriptor it is, and leaves its verdict in a cell.
    Parameter(u32),
}

impl Rewriter<'_> {
    /// Those behind a value that can be checked: two for an image with a separate sampler.
    pub(super) fn handles(&self, value: u32) -> Vec<Handle> {
        let program = self.program;
        let (mut found, mut pending) = (Vec::new(), vec![value]);
        for _ in 0..MAX_STEPS {
            let Some(id) = pending.pop() else { break };
            match program.definition(id).map(|(_, it)| (it.op, it)) {
                Some((Op::SampledImage, it)) => pending.extend([it.arg(1), it.arg(0)]),
                Some((Op::Load | Op::Image | Op::CopyObject | Op::ImageTexelPointer, it)) => {
                    pending.push(it.arg(0));
                }
                _ => found.extend(self.handle(id)),
            }
        }
        found
    }

    fn handle(&self, id: u32) -> Option<Handle> {
        let (program, chain) = (self.program, self.program.chain(id));
        let class = program.class_of(chain.root);
        if program.parameter(id).is_some() {
            let may_be_checked = self.options.context_set.is_some() || self.has_descriptor_arrays();
            let is_handle = matches!(class, None | Some(StorageClass::UniformConstant));
            return (is_handle && may_be_checked).then_some(Handle::Parameter(id));
        }
        let descriptor = Descriptor {
            variable: chain.root,
            index: chain.indices.first().copied(),
        };
        let is_handle = class == Some(StorageClass::UniformConstant) && chain.indices.len() <= 1;
        (is_handle && self.can_check(descriptor)).then_some(Handle::Descriptor(descriptor))
    }

    fn has_descriptor_arrays(&self) -> bool {
        let picks = |id| self.program.class_of(id) == Some(StorageClass::UniformConstant);
        *self
            .picks_descriptors
            .get_or_init(|| self.program.code().any(|(_, it)| picks(it.id)))
    }

    /// Neighbouring invocations may use different descriptors. Compilers disagree on which id
    /// they mark for that, so any computed index counts in a module that has the capability.
    pub(super) fn may_be_non_uniform(&self, descriptor: Descriptor) -> bool {
        let is_computed = |index| self.types.module.constant(index).is_none();
        self.types.has(Capability::ShaderNonUniform) && descriptor.index.is_some_and(is_computed)
    }

    pub(super) fn may_diverge(&self, handle: Handle) -> bool {
        match handle {
            Handle::Descriptor(descriptor) => self.may_be_non_uniform(descriptor),
            Handle::Parameter(_) => self.types.has(Capability::ShaderNonUniform),
        }
    }

    /// Parameters that are met for the first time are added to `unfed`.
    pub(super) fn handle_verdict(
        &self,
        handles: &[Handle],
        unfed: &mut Vec<u32>,
    ) -> Option<Verdict> {
        let b = self.b;
        let verdict = |handle: &Handle| match *handle {
            Handle::Descriptor(descriptor) => self.slot_state(descriptor)?.verdict,
            Handle::Parameter(parameter) => {
                let cell = b.once(Shared::DescriptorStatus(parameter), || {
                    unfed.push(parameter);
                    b.cell(b.uvec4)
                });
                let [problem, subject, element, bound] = b.words(b.load(b.uvec4, cell));
                Some(Verdict {
                    problem,
                    details: [element, b.sign(element), bound, element],
                    subject,
                })
            }
        };
        Verdict::first(b, &handles.iter().filter_map(verdict).collect::<Vec<_>>())
    }

    /// Has each caller leave its verdict on what it passes for these parameters.
    pub(super) fn feed_parameters(&self, mut unfed: Vec<u32>) {
        let b = self.b;
        while let Some(parameter) = unfed.pop() {
            let Some(cell) = b.made(&Shared::DescriptorStatus(parameter)) else {
                continue;
            };
            for (call, argument) in self.program.arguments(parameter) {
                self.edits.before(call, || {
                    let verdict = self.handle_verdict(&self.handles(argument), &mut unfed);
                    let packed = |it: Verdict| {
                        b.quad([it.problem, it.subject, it.details[3], it.details[2]])
                    };
                    b.store(cell, verdict.map_or_else(|| b.null(b.uvec4), packed));
                });
            }
        }
    }

    /// Makes the handle again at this place, so that a descriptor is read only after its check.
    pub(super) fn reload(&self, handle: u32, depth: usize) -> u32 {
        let program = self.program;
        let Some((_, inst)) = program.definition(handle).filter(|_| depth < 8) else {
            return handle;
        };
        let operands = match inst.op {
            Op::Load if program.class_of(inst.arg(0)) == Some(StorageClass::UniformConstant) => 0,
            Op::Image | Op::CopyObject => 1,
            Op::SampledImage => 2,
            _ => return handle,
        };
        let mut copy = self.b.copy(inst);
        for at in 0..operands {
            copy.set_arg(at, self.reload(inst.arg(at), depth + 1));
        }
        let id = copy.id;
        self.b.push(copy);
        id
    }
}

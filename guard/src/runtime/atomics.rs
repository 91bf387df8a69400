//! Relaxed atomic operations on the words of the root and of the logs.

use rspirv::spirv::{Capability, MemorySemantics, Op, Scope};

use super::Rewriter;

impl Rewriter<'_> {
    /// One on the word of that index. `rest` are the operands after its semantics.
    pub(super) fn atomic(&self, op: Op, index: u32, rest: &[u32]) -> u32 {
        self.atomic_in(self.root(), op, index, rest)
    }

    pub(super) fn atomic_in(&self, block: u32, op: Op, index: u32, rest: &[u32]) -> u32 {
        let first = self.atomic_operands(block, index);
        self.b.op(op, self.b.uint, &[&first, rest].concat())
    }

    pub(super) fn store_atomically(&self, index: u32, value: u32) {
        self.store_atomically_in(self.root(), index, value);
    }

    pub(super) fn store_atomically_in(&self, block: u32, index: u32, value: u32) {
        let [pointer, scope, semantics] = self.atomic_operands(block, index);
        self.b
            .effect(Op::AtomicStore, &[pointer, scope, semantics, value]);
    }

    fn atomic_operands(&self, block: u32, index: u32) -> [u32; 3] {
        let b = self.b;
        // The Vulkan memory model has the device scope only as a further feature.
        let scope = match self.types.has(Capability::VulkanMemoryModel) {
            true => Scope::QueueFamily,
            false => Scope::Device,
        };
        [
            b.element(block, 1, index, true),
            b.constant(scope as u32),
            b.constant(MemorySemantics::RELAXED.bits()),
        ]
    }
}

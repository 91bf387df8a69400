//! Copying a dispatch's indirect arguments on the GPU, in the modes that may add barriers.

use std::ops::Range;

use ash::vk;

use super::{Placement, Writer};
use crate::objects::Kind;

/// `VkDispatchIndirectCommand`. One more word says that the copy has happened.
const COPIED_WORDS: u32 = 3;

impl Writer<'_> {
    /// Gives the slots of the copy: empty if there is none.
    pub fn copy_indirect_arguments(&mut self, buffer: vk::Buffer, offset: u64) -> Range<u32> {
        let allowed = matches!(self.placement(), Placement::EveryAction { .. })
            && !self.marking.in_pass
            && !self.policy.is_protected;
        let bytes = u64::from(COPIED_WORDS) * 4;
        let can_copy = |kind: &mut Kind| match kind {
            Kind::Resource(buffer) => {
                Some(buffer.can_copy_from && offset.saturating_add(bytes) <= buffer.size)
            }
            _ => None,
        };
        if !allowed
            || self
                .device
                .track(|objects| objects.update(buffer, can_copy))
                != Some(Some(true))
        {
            return 0..0;
        }
        let Some(slot) = self.allocate(COPIED_WORDS + 1) else {
            return 0..0;
        };
        let region = vk::BufferCopy {
            src_offset: offset,
            dst_offset: slot.offset,
            size: bytes,
        };
        self.full_barrier();
        // SAFETY: this thread is recording outside a pass, and the range was checked above.
        unsafe {
            self.device
                .next
                .core
                .cmd_copy_buffer(self.handle, buffer, slot.buffer, &[region])
        };
        self.full_barrier();
        self.fill(slot.advanced(COPIED_WORDS));
        self.full_barrier();
        slot.index..slot.index + COPIED_WORDS
    }
}

//! The commands that write a marker, on each back end.
//!
//! Every call here is on a command buffer that this thread is recording, at a place where
//! `Writer` has found the command to be allowed, with an extension that the policy found enabled.

use ash::vk::{self, AccessFlags, PipelineStageFlags as Stages, PipelineStageFlags2 as Stages2};
use crashtrace_dump::{BarrierBehaviour, MarkerBackend};
use crashtrace_manifest::Markers;

use super::memory::{REACHED, Slot};
use super::{Placement, Writer, checkpoints};

impl Writer<'_> {
    /// A top-of-pipe marker, which only the AMD back end has.
    #[inline]
    pub(super) fn mark_start(&mut self) {
        if let Some(slot) = self.allocate(1) {
            self.buffer_marker(Stages::TOP_OF_PIPE, slot);
            self.note(slot.index, Stages2::empty(), false);
        }
    }

    /// A marker that waits for all earlier work, unless the last one says as much.
    #[inline]
    pub(super) fn mark_completion(&mut self) {
        let placement = self.placement();
        if placement == Placement::Nowhere || self.marking.covered.contains(Stages2::ALL_COMMANDS) {
            return;
        }
        let serialises =
            placement == Placement::EveryAction { serialise: true } && !self.marking.in_pass;
        if self.policy.backend == MarkerBackend::NvCheckpoints {
            self.checkpoint(serialises);
        } else {
            let Some(slot) = self.allocate(1) else { return };
            if self.policy.backend == MarkerBackend::Portable {
                self.barrier(
                    Stages::ALL_COMMANDS,
                    AccessFlags::TRANSFER_WRITE,
                    Stages::ALL_COMMANDS,
                    AccessFlags::TRANSFER_WRITE,
                );
                self.fill(slot);
            } else {
                self.buffer_marker(Stages::BOTTOM_OF_PIPE, slot);
            }
            self.note(slot.index, Stages2::ALL_COMMANDS, serialises);
        }
        if serialises && self.device.instance.settings.markers == Markers::Sync {
            self.full_barrier();
        } else if serialises {
            // The fill must land before a later command can fault.
            self.barrier(
                Stages::TRANSFER,
                AccessFlags::TRANSFER_WRITE,
                Stages::ALL_COMMANDS | Stages::HOST,
                AccessFlags::HOST_READ,
            );
        }
        self.marking.covered = Stages2::ALL_COMMANDS;
    }

    #[cold]
    pub(super) fn mark_buffer_start(&mut self) {
        let drains = self.device.hardware.description.barrier_behaviour
            == BarrierBehaviour::DrainsEverything;
        let is_cpu = self.device.hardware.description.is_cpu;
        match self.policy.backend {
            // Without it, the last checkpoint of an earlier submission would look current.
            MarkerBackend::NvCheckpoints if !self.marking.is_secondary => self.mark_completion(),
            // A CPU driver runs a fill in order, so this shows that the buffer has begun.
            MarkerBackend::Portable if drains && !self.log.simultaneous => {
                if let Some(slot) = self.allocate(1) {
                    self.fill(slot);
                    self.note(slot.index, Stages2::empty(), false);
                }
            }
            // lavapipe 22 skips a barrier that is a buffer's first command, and the marker behind
            // it would then overtake earlier draws. Any command will do, and no state is set yet.
            MarkerBackend::Portable
                if is_cpu && self.policy.has_graphics && self.log.entries.is_empty() =>
            {
                // SAFETY: see the module's comment.
                unsafe { self.device.next.core.cmd_set_line_width(self.handle, 1.0) };
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn fill(&self, slot: Slot) {
        // SAFETY: see the module's comment.
        unsafe {
            self.device
                .next
                .core
                .cmd_fill_buffer(self.handle, slot.buffer, slot.offset, 4, REACHED)
        };
    }

    /// Finishes all earlier work and shows its writes to all later work and to the host.
    pub(super) fn full_barrier(&self) {
        let access = AccessFlags::MEMORY_READ | AccessFlags::MEMORY_WRITE | AccessFlags::HOST_READ;
        self.barrier(
            Stages::ALL_COMMANDS,
            AccessFlags::MEMORY_WRITE,
            Stages::ALL_COMMANDS | Stages::HOST,
            access,
        );
    }

    fn barrier(
        &self,
        source: Stages,
        written: AccessFlags,
        destination: Stages,
        access: AccessFlags,
    ) {
        let memory = [vk::MemoryBarrier::default()
            .src_access_mask(written)
            .dst_access_mask(access)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: see the module's comment.
        unsafe {
            self.device.next.core.cmd_pipeline_barrier(
                self.handle,
                source,
                destination,
                flags,
                &memory,
                &[],
                &[],
            )
        };
    }

    #[inline]
    fn buffer_marker(&self, stage: Stages, slot: Slot) {
        let write = self.device.next.buffer_marker.cmd_write_buffer_marker_amd;
        // SAFETY: see the module's comment.
        unsafe { write(self.handle, stage, slot.buffer, slot.offset, REACHED) };
    }

    fn checkpoint(&mut self, serialises: bool) {
        let marker = checkpoints::encode(self.log.id, self.log.marks.len());
        // SAFETY: see the module's comment. The driver never follows the marker.
        unsafe {
            (self.device.next.checkpoints.cmd_set_checkpoint_nv)(self.handle, marker as *const _)
        };
        self.note(0, Stages2::ALL_COMMANDS, serialises);
    }
}

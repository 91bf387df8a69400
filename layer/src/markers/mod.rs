//! Markers: where they go in a command buffer. `docs/markers.md` gives the reasons.

mod backend;
pub mod checkpoints;
mod indirect;
pub mod memory;
mod policy;

use ash::vk::{self, PipelineStageFlags2 as Stages};
use crashtrace_dump::{MarkerBackend, Work};

use crate::device::Device;
use crate::record::recording::Recording;
use memory::Slot;
use policy::Placement;
pub use policy::Policy;

/// In `auto` on NVIDIA: one in this many actions of a run is marked, and each of a pass's first draws.
const RUN_STRIDE: u32 = 16;
const ALWAYS_MARKED_DRAWS: u32 = 256;

#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Mark {
    /// The index of the command that follows it.
    pub before: u32,
    /// Its word among the recording's slots; unused by checkpoints.
    pub slot: u32,
    /// The stages whose end it waits for; empty for the top of the pipe.
    pub after: Stages,
    pub serialises: bool,
}

/// Where a recording stands, as far as markers care.
#[derive(Default)]
pub struct Marking {
    is_secondary: bool,
    started: bool,
    in_pass: bool,
    pass_suspends: bool,
    unmarkable: bool,
    gave_up: bool,
    /// The stages whose end a marker has waited for since the last work.
    covered: Stages,
    /// Work outside a pass with no barrier after it yet: waiting for it would end its overlap.
    overlapping: bool,
    /// The kind and length of the current run of actions with no barrier, shader or label between them.
    run: Option<(Work, u32)>,
    draws_in_pass: u32,
    /// A bit for each kind of work that is marked as in `exact`, whatever the mode.
    exact: u8,
}

impl Marking {
    pub fn new(is_secondary: bool, continues_pass: bool) -> Self {
        // A primary's flag is ignored.
        Self {
            is_secondary,
            in_pass: is_secondary && continues_pass,
            ..Self::default()
        }
    }
}

/// Adds markers to a command buffer that is being recorded, on the thread that records it.
pub struct Writer<'a> {
    pub device: &'a Device,
    pub handle: vk::CommandBuffer,
    pub policy: &'a Policy,
    pub log: &'a mut Recording,
    pub marking: &'a mut Marking,
    /// The policy's, unless this one command is to be marked exactly.
    placement: Placement,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(
        device: &'a Device,
        handle: vk::CommandBuffer,
        policy: &'a Policy,
        log: &'a mut Recording,
        marking: &'a mut Marking,
    ) -> Self {
        Self {
            device,
            handle,
            policy,
            log,
            marking,
            placement: policy.placement,
        }
    }

    /// Says whether `after_action` is needed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn before_action(&mut self, work: Work) -> bool {
        self.settle();
        if self.marking.exact >> work as u8 & 1 != 0 {
            self.placement = self.policy.exact().placement;
        }
        let placement = self.placement();
        match placement {
            Placement::FrontEnd if !self.is_worth_a_marker(work) => {}
            Placement::FrontEnd if !self.marking.in_pass && work != Work::Draw => self.mark_start(),
            Placement::FrontEnd | Placement::EveryAction { .. } => self.mark_completion(),
            Placement::AtBarriers | Placement::Nowhere => {}
        }
        self.marking.covered = Stages::empty();
        self.marking.overlapping = !self.marking.in_pass;
        matches!(placement, Placement::EveryAction { .. })
    }

    /// A marker costs NVIDIA's pipe some 70 ns, as much as a small draw, so long runs get fewer.
    #[inline]
    fn is_worth_a_marker(&mut self, work: Work) -> bool {
        let marking = &mut *self.marking;
        let earlier = marking
            .run
            .filter(|(kind, _)| *kind == work)
            .map_or(0, |(_, length)| length);
        marking.run = Some((work, earlier + 1));
        marking.draws_in_pass += u32::from(marking.in_pass);
        earlier.is_multiple_of(RUN_STRIDE)
            || (marking.in_pass && marking.draws_in_pass <= ALWAYS_MARKED_DRAWS)
    }

    /// The next action differs from the last in more than its arguments.
    #[inline]
    pub fn end_run(&mut self) {
        self.marking.run = None;
    }

    pub fn mark_exactly(&mut self, work: Work, exactly: bool) {
        self.marking.exact &= !(1 << work as u8);
        self.marking.exact |= u8::from(exactly) << work as u8;
    }

    pub fn after_action(&mut self) {
        self.placement = self.policy.exact().placement;
        self.mark_completion();
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn before_barrier(&mut self) {
        self.settle();
        if self.placement() == Placement::AtBarriers
            && self.policy.backend != MarkerBackend::Portable
        {
            self.mark_completion();
        }
        self.marking.overlapping = false;
    }

    #[inline]
    pub fn marks_behind_barriers(&self) -> bool {
        self.policy.backend == MarkerBackend::Portable && self.placement() == Placement::AtBarriers
    }

    /// The word for a portable marker behind the barrier just recorded, if one would say anything new.
    #[inline]
    pub fn slot_behind_barrier(&mut self, sources: Stages) -> Option<Slot> {
        (!self.marking.covered.contains(sources)).then(|| self.allocate(1))?
    }

    #[inline]
    pub fn mark_behind_barrier(&mut self, slot: Slot, sources: Stages) {
        self.fill(slot);
        self.note(slot.index, sources, false);
        self.marking.covered |= sources;
    }

    pub fn before_pass(&mut self, flags: vk::RenderingFlags) {
        if !flags.contains(vk::RenderingFlags::RESUMING) {
            self.settle();
            if self.placement() != Placement::FrontEnd {
                self.mark_pass_boundary();
            }
        }
        self.marking.started = true;
        self.marking.in_pass = true;
        self.marking.draws_in_pass = 0;
        self.marking.pass_suspends = flags.contains(vk::RenderingFlags::SUSPENDING);
        self.marking.covered = Stages::empty();
    }

    pub fn pass_suspends(&self) -> bool {
        self.marking.pass_suspends
    }

    pub fn after_pass(&mut self) {
        self.marking.in_pass = false;
        self.marking.overlapping = false;
        self.marking.covered = Stages::empty();
        self.log.ends_suspended = Some(self.marking.pass_suspends);
        // Nothing may come between a suspended pass and its resumption.
        if !self.marking.pass_suspends {
            self.mark_pass_boundary();
        }
    }

    /// No marker goes around secondaries, which may resume or suspend a pass: they hold their own.
    pub fn execute(&mut self, secondary: Option<&Recording>) {
        self.marking.covered = Stages::empty();
        self.marking.overlapping = true;
        if !self.marking.in_pass {
            let unknown_may_be_suspended = Some(true);
            let ends_suspended = secondary.map_or(unknown_may_be_suspended, |secondary| {
                secondary.ends_suspended
            });
            self.log.ends_suspended = ends_suspended.or(self.log.ends_suspended);
        }
    }

    pub fn set_unmarkable(&mut self, unmarkable: bool) {
        self.marking.unmarkable = unmarkable;
        self.marking.started = true;
    }

    pub fn give_up(&mut self, why: &'static str) {
        self.marking.gave_up = true;
        self.log.gap = Some(why);
    }

    pub fn at_end(&mut self) {
        // A buffer with nothing that tells may itself lie between a suspension and its resumption.
        if self.marking.is_secondary
            || self.log.ends_suspended != Some(false)
            || !self.policy.marks_ends
        {
            return;
        }
        match self.placement() {
            Placement::FrontEnd if self.marking.overlapping => self.mark_start(),
            Placement::AtBarriers if self.policy.backend == MarkerBackend::Portable => {}
            _ => self.mark_completion(),
        }
    }

    /// Called for the commands that show that no suspended pass is waiting to be resumed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn settle(&mut self) {
        if !self.marking.in_pass {
            self.log.ends_suspended = Some(false);
        }
        if !self.marking.started {
            self.marking.started = true;
            if self.placement() != Placement::Nowhere && self.policy.marks_ends {
                self.mark_buffer_start();
            }
        }
    }

    #[inline]
    fn placement(&self) -> Placement {
        let Marking {
            in_pass,
            unmarkable,
            gave_up,
            ..
        } = *self.marking;
        // A fill is not allowed inside a pass.
        if unmarkable || gave_up || (in_pass && self.policy.backend == MarkerBackend::Portable) {
            return Placement::Nowhere;
        }
        self.placement
    }

    fn mark_pass_boundary(&mut self) {
        if self.placement() != Placement::AtBarriers
            || self.policy.backend != MarkerBackend::Portable
        {
            self.mark_completion();
        }
    }

    #[inline]
    fn note(&mut self, slot: u32, after: Stages, serialises: bool) {
        self.log.marks.push(Mark {
            before: self.log.entries.len() as u32,
            slot,
            after,
            serialises,
        });
    }

    #[inline]
    fn allocate(&mut self, words: u32) -> Option<Slot> {
        let slot = self.log.slots.allocate(self.device, words);
        if slot.is_none() {
            self.give_up(
                "the layer ran out of marker memory while this command buffer was recorded",
            );
        }
        slot
    }
}

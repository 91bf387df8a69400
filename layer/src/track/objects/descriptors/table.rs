//! A device's descriptor sets, layouts and templates. Thousands of sets come and go in a frame, so they stay
//! out of the table of objects until a crash.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use ash::vk::Handle;
use parking_lot::Mutex;

use super::counted::Counted;
use super::encoded::Encoded;
use super::layout::SetLayout;
use super::set::Set;
use super::writes::Template;
use crate::track::objects::death::Death;
use crate::track::pending::Pending;
use crate::vk::Registry;

/// How many freed sets are remembered, and the most memory that all but the last may take.
const MAX_FREED: usize = 4096;
const MAX_FREED_BYTES: usize = 4 << 20;
const MAX_REUSED_BYTES: usize = 1024;

/// The work that is pending when sets are freed, and what to do with each of them.
pub type SetsEnd<'a, F> = (&'a Pending, F);

#[derive(Default)]
pub struct Descriptors {
    pub encoded: Encoded,
    sets: Registry<Set>,
    freed: Mutex<Freed>,
    pub templates: Counted<Template>,
    pub layouts: Counted<Arc<SetLayout>>,
}

#[derive(Default)]
struct Freed {
    sets: VecDeque<FreedSet>,
    bytes: usize,
}

#[derive(Clone)]
pub struct FreedSet {
    pub set: Arc<Set>,
    pub death: Option<Arc<Death>>,
    bytes: usize,
}

impl Freed {
    /// Gives one of the sets that have dropped out, if it is small enough to keep for reuse.
    fn push(&mut self, set: Arc<Set>, death: Option<Arc<Death>>) -> Option<Arc<Set>> {
        let (bytes, mut reusable) = (set.bytes(), None);
        while (self.sets.len() >= MAX_FREED || self.bytes > MAX_FREED_BYTES)
            && let Some(oldest) = self.sets.pop_front()
        {
            self.bytes -= oldest.bytes;
            reusable = (oldest.bytes <= MAX_REUSED_BYTES).then_some(oldest.set);
        }
        self.bytes += bytes;
        self.sets.push_back(FreedSet { set, death, bytes });
        reusable
    }
}

impl Descriptors {
    /// Takes no lock.
    ///
    /// # Safety
    /// The set is not freed during `'a`.
    #[inline]
    pub unsafe fn set<'a>(&self, handle: vk::DescriptorSet) -> Option<&'a Set> {
        // SAFETY: only freeing the set removes its entry.
        unsafe { self.sets.get(handle.as_raw()) }
    }

    pub fn share_set(&self, handle: vk::DescriptorSet) -> Option<Arc<Set>> {
        self.sets.share(handle.as_raw())
    }

    pub(super) fn add_set(&self, set: Arc<Set>) {
        if let Some(replaced) = self.sets.insert(set.handle, set) {
            self.freed.lock().push(replaced, None);
        }
    }

    pub(super) fn remove_set(&self, handle: u64) -> Option<Arc<Set>> {
        self.sets.remove(handle)
    }

    /// Adds sets to the history, and at most as many that drop out of it to `spare`.
    pub(super) fn remember(
        &self,
        (pending, freed_set): SetsEnd<impl Fn(&Set)>,
        sets: impl Iterator<Item = Arc<Set>>,
        spare: &mut Vec<Arc<Set>>,
    ) {
        let mut sets = sets.peekable();
        if sets.peek().is_none() {
            return;
        }
        let death = Arc::new(Death::now(pending));
        let mut freed = self.freed.lock();
        for set in sets {
            set.note_freed();
            freed_set(&set);
            spare.extend(freed.push(set, Some(Arc::clone(&death))));
        }
    }

    /// For a dump. `None` if the lock could not be had in time, here and below.
    pub fn freed_sets(&self, limit: Duration) -> Option<Vec<FreedSet>> {
        Some(
            self.freed
                .try_lock_for(limit)?
                .sets
                .iter()
                .cloned()
                .collect(),
        )
    }

    pub fn live_set(&self, handle: u64, limit: Duration) -> Option<Option<Arc<Set>>> {
        self.sets.share_within(handle, limit)
    }

    /// Takes no lock.
    ///
    /// # Safety
    /// The template is not destroyed during `'a`.
    #[inline]
    pub unsafe fn template<'a>(
        &self,
        handle: vk::DescriptorUpdateTemplate,
    ) -> Option<&'a Template> {
        // SAFETY: only destroying the template removes its entry.
        unsafe { self.templates.get(handle.as_raw()) }
    }
}

//! The sets of one descriptor pool. Their memory goes round: from the pool to the history of freed
//! sets, and from there to the pool that frees the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk::Handle;

use super::layout::SetLayout;
use super::set::Set;
use super::table::{Descriptors, SetsEnd};
use crate::vk::key;

#[derive(Default)]
pub struct DescriptorPool {
    /// Mostly in the order of allocation, in which a reset then walks their memory.
    sets: Vec<u64>,
    /// Never more than the pool has had sets at once.
    spare: Vec<Arc<Set>>,
}

impl DescriptorPool {
    pub fn allocate(
        &mut self,
        descriptors: &Descriptors,
        handle: u64,
        layout: &Arc<SetLayout>,
        variable_count: u32,
    ) {
        let id = key::next_epoch();
        let mut spare = self.spare.pop();
        // A dump or a guard may still hold it.
        match spare.as_mut().and_then(Arc::get_mut) {
            Some(unshared) => unshared.renew(id, handle, layout, variable_count),
            None => {
                spare = Some(Arc::new(Set::new(
                    id,
                    handle,
                    Arc::clone(layout),
                    variable_count,
                )))
            }
        }
        if let Some(set) = spare {
            set.place_in_pool.store(self.sets.len() as u32, Relaxed);
            self.sets.push(handle);
            descriptors.add_set(set);
        }
    }

    /// It comes before the driver's call, after which another thread may be given the same handle.
    pub fn free(
        &mut self,
        descriptors: &Descriptors,
        handles: impl Iterator<Item = u64>,
        end: SetsEnd<impl Fn(&Set)>,
    ) {
        let sets = handles
            .filter_map(|handle| descriptors.remove_set(handle))
            .inspect(|set| {
                let place = set.place_in_pool.load(Relaxed) as usize;
                if self.sets.get(place) == Some(&set.handle) {
                    self.sets.swap_remove(place);
                    let moved = self
                        .sets
                        .get(place)
                        .and_then(|moved| descriptors.share_set(Handle::from_raw(*moved)));
                    moved.inspect(|moved| moved.place_in_pool.store(place as u32, Relaxed));
                }
            });
        descriptors.remember(end, sets, &mut self.spare);
    }

    pub fn reset(&mut self, descriptors: &Descriptors, end: SetsEnd<impl Fn(&Set)>) {
        let sets = self
            .sets
            .drain(..)
            .filter_map(|handle| descriptors.remove_set(handle));
        descriptors.remember(end, sets, &mut self.spare);
    }
}

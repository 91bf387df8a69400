//! Objects that are found with no lock, and of which a driver may give equal ones one handle.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::vk::Registry;

/// A handle keeps its first entry until the last object that has it is destroyed.
pub struct Counted<T> {
    entries: Box<Registry<T>>,
    copies: Mutex<FxHashMap<u64, u32>>,
}

impl<T> Counted<T> {
    /// # Safety
    /// The object is not destroyed during `'a`.
    #[inline]
    pub unsafe fn get<'a>(&self, handle: u64) -> Option<&'a T> {
        // SAFETY: only destroying the object removes its entry.
        unsafe { self.entries.get(handle) }
    }

    pub fn add(&self, handle: u64, entry: Arc<T>) {
        let mut copies = self.copies.lock();
        let copies = copies.entry(handle).or_default();
        *copies += 1;
        if *copies == 1 {
            self.entries.insert(handle, entry);
        }
    }

    pub fn remove(&self, handle: u64) {
        if let Entry::Occupied(mut copies) = self.copies.lock().entry(handle) {
            *copies.get_mut() -= 1;
            if *copies.get() == 0 {
                copies.remove();
                self.entries.remove(handle);
            }
        }
    }
}

impl<T> Default for Counted<T> {
    fn default() -> Self {
        Self {
            entries: Box::new(Registry::new()),
            copies: Mutex::default(),
        }
    }
}

//! Finding the layer's state for a dispatchable handle.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::LocalKey;

use ash::vk::Handle;
use dashmap::DashMap;
use once_cell::sync::Lazy;
use rustc_hash::FxBuildHasher;

/// A map that a thread asks for the same key again and again, and then touches no shared lock.
pub struct Registry<T: 'static> {
    entries: Lazy<DashMap<u64, Arc<T>, FxBuildHasher>>,
    /// Rises with each removal, which may outdate a remembered entry.
    generation: AtomicU64,
    last_used: &'static LocalKey<LastUsed<T>>,
}

/// It has no destructor, so it still works in an exit handler.
pub struct LastUsed<T>(Cell<(u64, u64, *const T)>);

impl<T> LastUsed<T> {
    pub const fn new() -> Self {
        Self(Cell::new((0, 0, ptr::null())))
    }
}

impl<T> Registry<T> {
    pub const fn new(last_used: &'static LocalKey<LastUsed<T>>) -> Self {
        Self {
            entries: Lazy::new(DashMap::default),
            generation: AtomicU64::new(1),
            last_used,
        }
    }

    /// # Safety
    /// The entry is not removed during `'a`.
    #[inline]
    pub unsafe fn get<'a>(&self, key: u64) -> Option<&'a T> {
        let generation = self.generation.load(Ordering::Acquire);
        let (last_key, last_generation, mut entry) = self.last_used.with(|last| last.0.get());
        if (last_key, last_generation) != (key, generation) {
            entry = Arc::as_ptr(&*self.entries.get(&key)?);
            self.last_used
                .with(|last| last.0.set((key, generation, entry)));
        }
        // SAFETY: the map holds the entry, as nothing has been removed since it was found.
        Some(unsafe { &*entry })
    }

    pub fn share(&self, key: u64) -> Option<Arc<T>> {
        self.entries.get(&key).map(|entry| Arc::clone(&entry))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.entries
            .iter()
            .map(|entry| Arc::clone(&entry))
            .collect()
    }

    pub fn insert(&self, key: u64, entry: Arc<T>) {
        if self.entries.insert(key, entry).is_some() {
            self.generation.fetch_add(1, Ordering::Release);
        }
    }

    pub fn remove(&self, key: u64) -> Option<Arc<T>> {
        let (_, entry) = self.entries.remove(&key)?;
        self.generation.fetch_add(1, Ordering::Release);
        Some(entry)
    }

    pub fn remove_where(&self, is_gone: impl Fn(&T) -> bool) {
        self.entries.retain(|_, entry| !is_gone(entry));
        self.generation.fetch_add(1, Ordering::Release);
    }
}

/// The loader's dispatch pointer, which an instance shares with its physical devices, and a device
/// with its queues and command buffers.
///
/// # Safety
/// `handle` is null or a live dispatchable handle.
#[inline]
pub unsafe fn dispatch_key(handle: impl Handle) -> Option<u64> {
    // SAFETY: a dispatchable object starts with that pointer.
    unsafe { (handle.as_raw() as *const u64).as_ref().copied() }
}

//! A quicker way than a `Registry` to the few entries that are in use right now.
//!
//! A key has one place, which it keeps until it gives it up. So a look-up needs no search and no
//! second look. A key whose place is taken has no shortcut.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

const PLACE_BITS: u32 = 12;

pub struct Shortcuts<T>([Place<T>; 1 << PLACE_BITS]);

/// Free if its key is 0, and then its entry is null.
struct Place<T> {
    key: AtomicU64,
    entry: AtomicPtr<T>,
}

impl<T: Sync> Shortcuts<T> {
    pub const fn new() -> Self {
        Self(
            [const {
                Place {
                    key: AtomicU64::new(0),
                    entry: AtomicPtr::new(ptr::null_mut()),
                }
            }; 1 << PLACE_BITS],
        )
    }

    #[inline(always)]
    fn place(&self, key: u64) -> &Place<T> {
        &self.0[((key as u32).wrapping_mul(0x9e37_79b9) >> (32 - PLACE_BITS)) as usize]
    }

    /// # Safety
    /// The key is not 0, and no other thread adds or removes it meanwhile. Its entry, if it has been
    /// added and not removed, is alive during `'a`.
    #[inline(always)]
    pub unsafe fn get<'a>(&self, key: u64) -> Option<&'a T> {
        let place = self.place(key);
        // SAFETY: only this key's own thread can change a place that has the key.
        (place.key.load(Relaxed) == key).then(|| unsafe { place.entry.load(Relaxed).as_ref() })?
    }

    pub fn add(&self, key: u64, entry: &T) {
        let place = self.place(key);
        let holder = place.key.compare_exchange(0, key, Acquire, Relaxed);
        if holder.is_ok() || holder == Err(key) {
            place.entry.store(ptr::from_ref(entry).cast_mut(), Relaxed);
        }
    }

    /// It leaves a newer entry of the same key alone.
    pub fn remove(&self, key: u64, entry: &T) {
        let place = self.place(key);
        if place.key.load(Relaxed) == key && ptr::eq(place.entry.load(Relaxed), entry) {
            place.entry.store(ptr::null_mut(), Relaxed);
            place.key.store(0, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_finds_its_own_entry_or_none() {
        static ALL: Shortcuts<u8> = Shortcuts::new();
        // The upper half of a key has no say in its place.
        let (first, second, [one, two, three]) = (64, 64 + (1 << 32), &[1, 2, 3]);
        // SAFETY: there is one thread, and the entries are constants.
        let found = || [first, second].map(|key| unsafe { ALL.get(key) }.copied());
        ALL.add(first, one);
        ALL.add(second, two);
        ALL.remove(second, two);
        assert_eq!(found(), [Some(1), None]);
        ALL.add(first, three);
        ALL.remove(first, one);
        assert_eq!(found(), [Some(3), None]);
        ALL.remove(first, three);
        assert_eq!(found(), [None; 2]);
        ALL.add(second, two);
        assert_eq!(found(), [None, Some(2)]);
    }
}

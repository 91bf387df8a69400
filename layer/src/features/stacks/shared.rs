//! One copy of each stack that repeats.

use std::hash::BuildHasher;

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::vk::stack::{Frame, Stack};

const SLOTS: usize = 1024;

/// A stack takes the place of any other with its hash, so the table never grows or fills.
/// The default has no table, and shares nothing.
#[derive(Default)]
pub struct SharedStacks(Box<[Mutex<Option<Stack>>]>);

impl SharedStacks {
    pub fn with_table() -> Self {
        Self((0..SLOTS).map(|_| Mutex::default()).collect())
    }

    pub fn share(&self, frames: &[Frame]) -> Stack {
        let slot = self.0.get(FxBuildHasher.hash_one(frames) as usize % SLOTS);
        match slot.and_then(Mutex::try_lock) {
            Some(mut slot) => {
                slot.take_if(|known| **known != *frames);
                slot.get_or_insert_with(|| frames.into()).clone()
            }
            None => frames.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_shared_and_no_stack_is_taken_for_another() {
        let all = SharedStacks::with_table();
        for offset in 0..10 * SLOTS as u32 {
            let frames = [Frame {
                offset,
                ..Frame::default()
            }];
            let first = all.share(&frames);
            assert!(*first == frames && Stack::ptr_eq(&first, &all.share(&frames)));
        }
    }
}

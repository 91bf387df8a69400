//! Where the application has mapped its memory, and reading a buffer through that.

use super::{Object, ObjectKind};
use crate::vk::{LOCK_LIMIT, os};

#[derive(Clone, Copy)]
pub struct Mapping {
    pub host_address: usize,
    pub offset: u64,
    pub size: u64,
}

/// Up to `length` bytes of a buffer, if its memory is mapped there.
pub fn read_buffer(buffer: &Object, offset: u64, length: u64) -> Option<Vec<u8>> {
    let (memory, start, length) = match &buffer.state.try_lock_for(LOCK_LIMIT)?.kind {
        ObjectKind::Resource(buffer) => (
            buffer.backing.clone()?,
            buffer.backing_offset.checked_add(offset)?,
            length.min(buffer.size.checked_sub(offset)?),
        ),
        _ => return None,
    };
    // Unmapping and freeing take this lock first.
    let state = memory.state.try_lock_for(LOCK_LIMIT)?;
    let ObjectKind::Resource(resource) = &state.kind else {
        return None;
    };
    let mapping = resource
        .mapping
        .as_ref()
        .filter(|_| state.death.is_none())?;
    let start = start.checked_sub(mapping.offset)?;
    let length = length.min(mapping.size.checked_sub(start)?);
    // SAFETY: the range lies inside a mapping that lasts while the lock is held.
    unsafe { os::read_memory(mapping.host_address + start as usize, length as usize) }
}

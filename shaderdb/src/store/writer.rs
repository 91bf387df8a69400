//! The thread that moves chunks to the spill file.

use std::sync::Arc;

use super::spill::SpillFile;
use super::{Chunk, Shared};

const MAX_SPARE_CHUNKS: usize = 4;

pub(super) fn run(shared: &Shared) {
    if let Err(reason) = write_until_closed(shared) {
        shared.state.lock().spill_stopped = Some(reason);
        shared.has_room.notify_all();
    }
}

fn write_until_closed(shared: &Shared) -> Result<(), String> {
    let file = Arc::new(SpillFile::create(&shared.spill_dirs, shared.limits.spill)?);
    let mut end = 0;
    while let Some((index, bytes)) = next_chunk(shared) {
        file.write(end, &bytes)?;

        let mut state = shared.state.lock();
        state.sealed[index] = Chunk::Spilled(Arc::clone(&file), end);
        end += bytes.len() as u64;
        state.unwritten.pop_front();
        state.resident -= bytes.capacity();
        state.stalled = false;
        let reusable =
            bytes.capacity() == shared.limits.chunk && state.spare.len() < MAX_SPARE_CHUNKS;
        if reusable && let Some(mut bytes) = Arc::into_inner(bytes) {
            bytes.clear();
            state.spare.push(bytes);
        }
        drop(state);
        shared.has_room.notify_all();
    }
    Ok(())
}

fn next_chunk(shared: &Shared) -> Option<(usize, Arc<Vec<u8>>)> {
    let mut state = shared.state.lock();
    shared.has_work.wait_while(&mut state, |state| {
        !state.closing && state.unwritten.is_empty()
    });
    let index = *state.unwritten.front().filter(|_| !state.closing)?;
    match state.sealed.get(index)? {
        Chunk::InMemory(bytes) => Some((index, Arc::clone(bytes))),
        Chunk::Spilled(..) => None,
    }
}

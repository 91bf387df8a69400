//! Keeps every shader that the application creates, in bounded memory.
//!
//! Code is appended to chunks. The first stay in memory; later ones are written to a spill file
//! by a thread, so the caller pays for one hash and one copy.

mod spill;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::ShaderHash;
use crate::spirv::MAX_MODULE_BYTES;
use spill::SpillFile;

const LOCK_TIME_LIMIT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("the layer never saw this shader's code")]
    NeverSeen,
    #[error("the code was not kept: {0}")]
    NotKept(String),
    #[error("another thread held the shader store")]
    Busy,
    #[error("the code could not be read back from the spill file: {0}")]
    Unreadable(String),
}

#[derive(Clone, Copy)]
struct Limits {
    chunk: usize,
    /// Nothing is written before this much is in memory.
    keep: usize,
    memory: usize,
    spill: u64,
    shaders: usize,
    /// How long a caller waits for the disk to catch up.
    patience: Duration,
}

const LIMITS: Limits = Limits {
    chunk: 1 << 20,
    keep: 16 << 20,
    memory: 44 << 20,
    spill: 2 << 30,
    shaders: 400_000,
    patience: Duration::from_millis(250),
};

pub struct Store {
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    has_room: Condvar,
    spill_dirs: Vec<PathBuf>,
    limits: Limits,
}

#[derive(Default)]
struct State {
    places: HashMap<ShaderHash, Place>,
    sealed: Vec<Chunk>,
    /// The chunk after the sealed ones.
    open: Vec<u8>,
    /// Written chunks, reused because fresh pages cost more than the copy.
    spare: Vec<Vec<u8>>,
    /// The capacity of the sealed chunks that are in memory.
    resident: usize,
    unwritten: VecDeque<usize>,
    /// With the id of the process that started it.
    writer: Option<(JoinHandle<()>, u32)>,
    spill_stopped: Option<String>,
    /// A caller has waited in vain; no other does until the disk moves again.
    stalled: bool,
    last_loss: Option<String>,
    closing: bool,
}

#[derive(Clone, Copy)]
struct Place {
    chunk: u32,
    start: u32,
    length: u32,
}

#[derive(Clone)]
enum Chunk {
    InMemory(Arc<Vec<u8>>),
    Spilled(Arc<SpillFile>, u64),
}

impl Store {
    /// Spills to the user's cache folder or a temporary one. Does no I/O until it must.
    pub fn new() -> Self {
        Self::with_spill_dirs(spill::default_dirs())
    }

    /// Spills to the first of these that works, preferring one that is not backed by memory.
    pub fn with_spill_dirs(spill_dirs: Vec<PathBuf>) -> Self {
        Self::with_limits(spill_dirs, LIMITS)
    }

    fn with_limits(spill_dirs: Vec<PathBuf>, limits: Limits) -> Self {
        let (has_work, has_room) = (Condvar::new(), Condvar::new());
        let shared = Shared {
            state: Mutex::default(),
            has_work,
            has_room,
            spill_dirs,
            limits,
        };
        Self {
            shared: Arc::new(shared),
        }
    }

    /// Keeps a copy, unless it has one or has no room; `get` then says why.
    pub fn insert(&self, code: &[u8]) -> ShaderHash {
        let hash = ShaderHash::of(code);
        let mut state = self.shared.state.lock();
        if !state.places.contains_key(&hash) {
            match self.make_room(&mut state, code.len()) {
                Ok(()) => state.append(hash, code),
                Err(reason) => state.last_loss = Some(reason),
            }
        }
        hash
    }

    /// Safe on the crash path: it waits for the lock for a limited time only.
    pub fn get(&self, hash: ShaderHash) -> Result<Vec<u8>, StoreError> {
        let state = self
            .shared
            .state
            .try_lock_for(LOCK_TIME_LIMIT)
            .ok_or(StoreError::Busy)?;
        let Some(place) = state.places.get(&hash).copied() else {
            return Err(state
                .last_loss
                .clone()
                .map_or(StoreError::NeverSeen, StoreError::NotKept));
        };
        let range = place.start as usize..place.start as usize + place.length as usize;
        let copy =
            |bytes: &[u8], range: Range<usize>| bytes.get(range).unwrap_or_default().to_vec();
        let code = match state.sealed.get(place.chunk as usize).cloned() {
            None => copy(&state.open, range),
            Some(Chunk::InMemory(bytes)) => copy(&bytes, range),
            Some(Chunk::Spilled(file, offset)) => {
                drop(state);
                let read = file.read(offset + u64::from(place.start), range.len());
                read.map_err(|error| StoreError::Unreadable(error.to_string()))?
            }
        };
        if ShaderHash::of(&code) != hash {
            return Err(StoreError::Unreadable("it has changed".into()));
        }
        Ok(code)
    }

    /// On success the open chunk can take `length` more bytes.
    fn make_room(&self, state: &mut MutexGuard<'_, State>, length: usize) -> Result<(), String> {
        let limits = &self.shared.limits;
        if length > MAX_MODULE_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_MODULE_BYTES >> 20));
        }
        if state.places.len() >= limits.shaders {
            return Err(format!(
                "the limit of {} shaders was reached",
                limits.shaders
            ));
        }
        let size = length.max(limits.chunk);
        let mut deadline = None;
        while state.open.capacity() - state.open.len() < length {
            self.seal(state);
            // A shader larger than all the memory passes through alone, on its way to the disk.
            let passes_through = state.spill_stopped.is_none() && state.unwritten.is_empty();
            if state.resident + size <= limits.memory || passes_through {
                return state.open_chunk(size, limits.chunk);
            }
            if let Some(reason) = &state.spill_stopped {
                return Err(reason.clone());
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + limits.patience);
            if state.stalled || self.shared.has_room.wait_until(state, deadline).timed_out() {
                state.stalled = true;
                return Err("the disk with the spill file could not keep up".into());
            }
        }
        Ok(())
    }

    fn seal(&self, state: &mut State) {
        if state.open.is_empty() {
            return;
        }
        let bytes = std::mem::take(&mut state.open);
        state.resident += bytes.capacity();
        state.sealed.push(Chunk::InMemory(Arc::new(bytes)));
        if state.resident <= self.shared.limits.keep || state.spill_stopped.is_some() {
            return;
        }
        state.unwritten.push_back(state.sealed.len() - 1);
        if state.writer.is_none() {
            let shared = Arc::clone(&self.shared);
            let builder = std::thread::Builder::new().name("crashtrace-spill".into());
            match builder.spawn(move || writer::run(&shared)) {
                Ok(thread) => state.writer = Some((thread, std::process::id())),
                Err(error) => {
                    state.spill_stopped = Some(format!("no thread could be started: {error}"))
                }
            }
        }
        self.shared.has_work.notify_one();
    }
}

impl State {
    fn open_chunk(&mut self, size: usize, usual_size: usize) -> Result<(), String> {
        let spare = if size == usual_size {
            self.spare.pop()
        } else {
            None
        };
        self.open = spare.unwrap_or_default();
        self.open
            .try_reserve_exact(size)
            .map_err(|error| error.to_string())
    }

    fn append(&mut self, hash: ShaderHash, code: &[u8]) {
        let (chunk, start) = (self.sealed.len() as u32, self.open.len() as u32);
        self.open.extend_from_slice(code);
        self.places.insert(
            hash,
            Place {
                chunk,
                start,
                length: code.len() as u32,
            },
        );
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // After a fork neither the thread nor, perhaps, the lock's owner exists in this process.
        let Some(mut state) = self.shared.state.try_lock_for(LOCK_TIME_LIMIT * 10) else {
            return;
        };
        state.closing = true;
        let writer = state.writer.take();
        drop(state);
        match writer {
            Some((thread, process)) if process == std::process::id() => {
                self.shared.has_work.notify_one();
                // A writer that panicked has nothing left to clean up.
                let _ = thread.join();
            }
            other => std::mem::forget(other),
        }
    }
}

//! The host-visible words that markers write.
//!
//! Each marker has a word of its own: two writes to one word would need a barrier between them.

use std::sync::Arc;

use ash::vk::{self, MemoryPropertyFlags as Property};
use crashtrace_dump::MarkerState;
use parking_lot::Mutex;

use crate::device::{Device, host_buffer::HostBuffer};
use crate::log;

/// What a marker writes; the host clears the word to 0 before each submission.
pub const REACHED: u32 = 0x600d_c0de;
/// The first word of each chunk. After a loss the memory's contents are undefined, and a chunk
/// that has lost this word says nothing.
const INTACT: u32 = 0xc7a5_47ce;

const CHUNK_WORDS: u32 = 64;
const CHUNK_BYTES: u64 = CHUNK_WORDS as u64 * 4;
pub const BLOCK_BYTES: u64 = 1 << 20;
const MAX_BLOCKS: usize = 64;

#[derive(Clone, Copy)]
struct Chunk {
    buffer: vk::Buffer,
    offset: u64,
    host_address: usize,
}

type FreeChunks = Arc<Mutex<Vec<Chunk>>>;

#[derive(Default)]
pub struct MarkerMemory {
    free: FreeChunks,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    allocated: Vec<HostBuffer>,
    exhausted: bool,
}

impl MarkerMemory {
    #[cold]
    fn take_chunk(&self, device: &Device) -> Option<Chunk> {
        let mut blocks = self.blocks.lock();
        if let Some(chunk) = self.free.lock().pop() {
            return Some(chunk);
        }
        if blocks.exhausted {
            return None;
        }
        let block = if blocks.allocated.len() < MAX_BLOCKS {
            allocate_block(device)
        } else {
            Err(vk::Result::ERROR_TOO_MANY_OBJECTS)
        };
        let block = block
            .inspect_err(|error| {
                blocks.exhausted = true;
                log::warn(format_args!(
                    "no more marker memory ({error:?}); some command buffers go unmarked"
                ));
            })
            .ok()?;
        let (buffer, host) = (block.buffer, block.host_address);
        blocks.allocated.push(block);
        let offsets = (0..BLOCK_BYTES / CHUNK_BYTES)
            .rev()
            .map(|index| index * CHUNK_BYTES);
        let mut free = self.free.lock();
        free.extend(offsets.map(|offset| Chunk {
            buffer,
            offset,
            host_address: host + offset as usize,
        }));
        free.pop()
    }

    /// # Safety
    /// Neither the device nor the host uses any slot from now on.
    pub unsafe fn destroy(&self, device: &Device) {
        for block in self.blocks.lock().allocated.drain(..) {
            // SAFETY: the caller's promise.
            unsafe { block.destroy(device) };
        }
    }
}

/// Device-coherent writes need no flush to be seen, and system memory outlives a GPU reset.
pub fn allocate_block(device: &Device) -> Result<HostBuffer, vk::Result> {
    HostBuffer::new(
        device,
        BLOCK_BYTES,
        vk::BufferUsageFlags::TRANSFER_DST,
        |flags, _| {
            let lacks = |property| !flags.contains(property);
            (
                lacks(Property::DEVICE_COHERENT_AMD),
                !lacks(Property::DEVICE_LOCAL),
                lacks(Property::HOST_CACHED),
            )
        },
    )
}

#[derive(Clone, Copy)]
pub struct Slot {
    /// Among its recording's words.
    pub index: u32,
    pub buffer: vk::Buffer,
    pub offset: u64,
}

impl Slot {
    pub fn advanced(self, words: u32) -> Self {
        Self {
            index: self.index + words,
            offset: self.offset + u64::from(words) * 4,
            ..self
        }
    }
}

/// The words of one recording.
#[derive(Default)]
pub struct Slots {
    chunks: Vec<Chunk>,
    used: u32,
    home: Option<FreeChunks>,
}

impl Slots {
    #[inline]
    pub fn allocate(&mut self, device: &Device, words: u32) -> Option<Slot> {
        let mut index = self.used;
        if index.is_multiple_of(CHUNK_WORDS) || index % CHUNK_WORDS + words > CHUNK_WORDS {
            index = index.next_multiple_of(CHUNK_WORDS) + 1;
            if (index / CHUNK_WORDS) as usize == self.chunks.len() {
                self.grow(device)?;
            }
        }
        self.used = index + words;
        let Chunk { buffer, offset, .. } = self.chunks[(index / CHUNK_WORDS) as usize];
        Some(Slot {
            index,
            buffer,
            offset: offset + u64::from(index % CHUNK_WORDS) * 4,
        })
    }

    #[cold]
    fn grow(&mut self, device: &Device) -> Option<()> {
        self.chunks.push(device.marker_memory.take_chunk(device)?);
        self.home
            .get_or_insert_with(|| Arc::clone(&device.marker_memory.free));
        Some(())
    }

    /// Keeps as many chunks as the last recording needed.
    pub fn rewind(&mut self) {
        self.keep(self.chunks_in_use().len());
        self.used = 0;
    }

    /// # Safety
    /// The device is alive.
    pub unsafe fn clear(&self) {
        let starts = (0..self.used).step_by(CHUNK_WORDS as usize);
        for (chunk, start) in self.chunks.iter().zip(starts) {
            let words = chunk.host_address as *mut u32;
            // SAFETY: the chunk is mapped while the device lives, and belongs to this recording.
            unsafe {
                words.write_bytes(0, CHUNK_WORDS.min(self.used - start) as usize);
                words.write_volatile(INTACT);
            }
        }
    }

    /// `None` if the memory has lost its contents.
    ///
    /// # Safety
    /// The device is alive.
    pub unsafe fn word(&self, index: u32) -> Option<u32> {
        let words = self
            .chunks
            .get((index / CHUNK_WORDS) as usize)?
            .host_address as *const u32;
        // SAFETY: the chunk is mapped while the device lives, also after a loss.
        unsafe {
            (words.read_volatile() == INTACT)
                .then(|| words.add((index % CHUNK_WORDS) as usize).read_volatile())
        }
    }

    /// # Safety
    /// The device is alive.
    pub unsafe fn state(&self, index: u32) -> MarkerState {
        // SAFETY: the caller's promise.
        match unsafe { self.word(index) } {
            Some(REACHED) => MarkerState::Reached,
            Some(0) => MarkerState::NotReached,
            _ => MarkerState::Unknown,
        }
    }

    fn chunks_in_use(&self) -> &[Chunk] {
        &self.chunks[..self.used.div_ceil(CHUNK_WORDS) as usize]
    }

    fn keep(&mut self, count: usize) {
        if let Some(home) = self.home.as_ref().filter(|_| self.chunks.len() > count) {
            home.lock().extend(self.chunks.drain(count..));
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.keep(0);
    }
}

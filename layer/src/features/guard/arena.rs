//! The memory that guarded shaders share with the layer: one mapped buffer, handed out in blocks.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use ash::vk;
use ash::vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Property};
use parking_lot::Mutex;

use crate::track::TrackedDevice;
use crate::vk::{Alive, HostBuffer, log};

const BYTES: u32 = 64 << 20;
/// Tables last long, and leave the rest to the contexts of commands.
const TABLE_BYTES: u32 = 60 << 20;
const LOG_BYTES: u32 = crashtrace_guard::logs::WORDS as u32 * 4;
/// In a debug build: the KiB that tables and the root may fill. With it, each guarded submit logs the writes.
const TEST_VARIABLE: &str = "CRASHTRACE_TEST_TABLE_KIB";
/// No device asks more of a dynamic offset.
const ALIGNMENT: u32 = 256;
/// Without a resizable BAR, video memory that the host can map is scarce: leave it to the application.
const ROOMY_HEAP: u64 = 1 << 30;

pub struct Arena {
    pub memory: HostBuffer,
    address: u64,
    free: Mutex<Free>,
    table_bytes: u32,
    has_run_out: AtomicBool,
    /// Counted for tests only.
    words_written: Option<AtomicUsize>,
}

#[derive(Default)]
struct Free {
    untouched_from: u32,
    /// Offsets of returned blocks, by the logarithm of their size.
    returned: [Vec<u32>; 32],
}

/// It goes back to the arena when dropped, so it must outlive the GPU's use of it.
pub struct Block {
    arena: Arc<Arena>,
    pub offset: u32,
    bytes: u32,
}

impl Arena {
    pub fn new(device: &TrackedDevice) -> Result<Arc<Self>, vk::Result> {
        let usage = Usage::UNIFORM_BUFFER | Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS;
        // Shaders read it all the time, and the host seldom.
        let memory = HostBuffer::new(device, BYTES.into(), usage, |flags, heap_size| {
            let is_local = flags.contains(Property::DEVICE_LOCAL);
            (
                is_local && heap_size < ROOMY_HEAP,
                !is_local,
                flags.contains(Property::DEVICE_UNCACHED_AMD),
            )
        })?;
        let info = vk::BufferDeviceAddressInfo::default().buffer(memory.buffer);
        // SAFETY: the buffer is bound and addressable.
        let address = unsafe { device.driver().get_buffer_device_address(&info) };
        let test_kib = cfg!(debug_assertions)
            .then(|| std::env::var(TEST_VARIABLE).ok()?.parse::<u16>().ok())
            .flatten();
        Ok(Arc::new(Self {
            memory,
            address,
            free: Mutex::default(),
            table_bytes: test_kib.map_or(TABLE_BYTES, |kib| (u32::from(kib) << 10) + LOG_BYTES),
            has_run_out: AtomicBool::new(false),
            words_written: test_kib.map(|_| AtomicUsize::new(0)),
        }))
    }

    /// Its contents are whatever they were.
    pub fn allocate(self: &Arc<Self>, words: usize) -> Option<Block> {
        self.allocate_below(BYTES, words)
    }

    pub fn allocate_for_table(self: &Arc<Self>, words: usize) -> Option<Block> {
        self.allocate_below(self.table_bytes, words)
    }

    pub fn has_run_out(&self) -> bool {
        self.has_run_out.load(Relaxed)
    }

    fn allocate_below(self: &Arc<Self>, limit: u32, words: usize) -> Option<Block> {
        let block = self.find_block(limit, words);
        if block.is_none() {
            self.has_run_out.store(true, Relaxed);
        }
        block
    }

    fn find_block(self: &Arc<Self>, limit: u32, words: usize) -> Option<Block> {
        let bytes = u32::try_from(words.checked_mul(4)?).ok()?;
        let bytes = bytes.max(ALIGNMENT).checked_next_power_of_two()?;
        let mut free = self.free.lock();
        let offset = free.returned[bytes.ilog2() as usize].pop().or_else(|| {
            let offset = free.untouched_from;
            free.untouched_from = offset.checked_add(bytes).filter(|end| *end <= limit)?;
            Some(offset)
        })?;
        let arena = Arc::clone(self);
        Some(Block {
            arena,
            offset,
            bytes,
        })
    }

    pub fn store(self: &Arc<Self>, alive: impl Alive, words: &[u32]) -> Option<Block> {
        let block = self.allocate(words.len())?;
        block.write(alive, 0, words);
        Some(block)
    }

    /// # Safety
    /// The device is alive.
    unsafe fn word(&self, index: usize) -> &AtomicU32 {
        assert!(index < BYTES as usize / 4);
        // SAFETY: the arena is mapped while the device lives, also after a loss.
        unsafe { &*(self.memory.host_address as *const AtomicU32).add(index) }
    }

    /// Word by word, so that a running shader never sees half of one.
    ///
    /// # Safety
    /// The device is alive.
    pub unsafe fn write(&self, first: usize, words: &[u32]) {
        for (index, word) in (first..).zip(words) {
            // SAFETY: the device is alive, as this function requires.
            unsafe { self.word(index) }.store(*word, Relaxed);
        }

        if let Some(count) = &self.words_written {
            count.fetch_add(words.len(), Relaxed);
        }
    }

    pub fn log_writes(&self) {
        if let Some(count) = &self.words_written {
            let count = count.swap(0, Relaxed);
            log::warn(format_args!("words written for guards: {count}"));
        }
    }
}

impl Block {
    /// The indices of its words in the arena.
    pub fn word_range(&self) -> Range<u32> {
        self.offset / 4..(self.offset + self.bytes) / 4
    }

    pub fn address(&self) -> u64 {
        self.arena.address + u64::from(self.offset)
    }

    /// 0 past its end.
    pub fn read(&self, _: impl Alive, index: usize) -> u32 {
        let Some(word) = self.word_range().nth(index) else {
            return 0;
        };
        // SAFETY: the device is live.
        unsafe { self.arena.word(word as usize) }.load(Relaxed)
    }

    /// What does not fit is left out.
    pub fn write(&self, _: impl Alive, first: usize, words: &[u32]) {
        let own = self.word_range();
        let fitting = &words[..words.len().min(own.len().saturating_sub(first))];
        // SAFETY: the device is live.
        unsafe { self.arena.write(own.start as usize + first, fitting) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.arena.free.lock().returned[self.bytes.ilog2() as usize].push(self.offset);
    }
}

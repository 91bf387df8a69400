//! The memory that guarded shaders share with the layer: one mapped buffer, handed out in blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Property};
use parking_lot::Mutex;

use crate::device::Device;
use crate::device::host_buffer::HostBuffer;

const BYTES: u32 = 64 << 20;
/// No device asks more of a dynamic offset.
const ALIGNMENT: u32 = 256;
/// Without a resizable BAR, video memory that the host can map is scarce: leave it to the application.
const ROOMY_HEAP: u64 = 1 << 30;

pub struct Arena {
    pub memory: HostBuffer,
    address: u64,
    free: Mutex<Free>,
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
    pub fn new(device: &Device) -> Result<Arc<Self>, vk::Result> {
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
        let free = Mutex::default();
        Ok(Arc::new(Self {
            memory,
            address,
            free,
        }))
    }

    /// Its contents are whatever they were.
    pub fn allocate(self: &Arc<Self>, words: usize) -> Option<Block> {
        let bytes = u32::try_from(words.checked_mul(4)?).ok()?;
        let bytes = bytes.max(ALIGNMENT).checked_next_power_of_two()?;
        let mut free = self.free.lock();
        let offset = free.returned[bytes.ilog2() as usize].pop().or_else(|| {
            let offset = free.untouched_from;
            free.untouched_from = offset.checked_add(bytes).filter(|end| *end <= BYTES)?;
            Some(offset)
        })?;
        let arena = Arc::clone(self);
        Some(Block {
            arena,
            offset,
            bytes,
        })
    }

    /// # Safety
    /// The device is alive.
    pub unsafe fn store(self: &Arc<Self>, words: &[u32]) -> Option<Block> {
        let block = self.allocate(words.len())?;
        // SAFETY: the caller's promise.
        unsafe { block.write(0, words) };
        Some(block)
    }
}

impl Block {
    pub fn address(&self) -> u64 {
        self.arena.address + u64::from(self.offset)
    }

    /// # Safety
    /// The device outlives the result.
    pub unsafe fn words(&self) -> &[AtomicU32] {
        let first = (self.arena.memory.host_address + self.offset as usize) as *const AtomicU32;
        // SAFETY: the arena is mapped while the device lives, also after a loss.
        unsafe { std::slice::from_raw_parts(first, self.bytes as usize / 4) }
    }

    /// Word by word, so that a running shader never sees half of one.
    ///
    /// # Safety
    /// The device is alive.
    pub unsafe fn write(&self, first: usize, words: &[u32]) {
        // SAFETY: the caller's promise.
        let targets = unsafe { self.words() }.iter().skip(first);
        for (target, word) in targets.zip(words) {
            target.store(*word, Relaxed);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.arena.free.lock().returned[self.bytes.ilog2() as usize].push(self.offset);
    }
}

//! The buffers whose addresses the application has asked for, as guarded shaders look them up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};

use ash::vk;
use crashtrace_guard::{BufferRange, address_table, root};
use rustc_hash::FxHashSet;

use super::Shared;
use super::arena::Block;
use super::shims::guarded;
use super::slots::is_gone;
use crate::device::Device;
use crate::ffi::Allocator;
use crate::health::{self, Feature};
use crate::objects::{Kind, Object};

const MAX_FREED: usize = 4096;

#[derive(Default)]
pub struct Addresses {
    /// By the number that findings name them with.
    live: BTreeMap<u32, Known>,
    /// The ids of their objects.
    listed: FxHashSet<u64>,
    freed: VecDeque<(u32, Known)>,
    last_number: u32,
    /// A buffer is missing, so a pointer that lies in none may be sound.
    is_incomplete: bool,
    is_stale: bool,
    destructions_seen: u64,
    table: Option<Block>,
    /// Earlier tables, each with the last submission that may have seen it.
    retired: Vec<(u64, Block)>,
}

struct Known {
    object: Arc<Object>,
    start: u64,
    size: u64,
}

impl Addresses {
    fn add(&mut self, object: Option<Arc<Object>>, start: u64) {
        let size_of = |object: &Arc<Object>| match &object.state.lock().kind {
            Kind::Resource(buffer) => Some(buffer.size),
            _ => None,
        };
        let Some((size, object)) = object.as_ref().and_then(size_of).zip(object) else {
            (self.is_incomplete, self.is_stale) = (true, true);
            return;
        };
        if self.listed.insert(object.id) {
            self.last_number = self.last_number.wrapping_add(1);
            let known = Known {
                object,
                start,
                size,
            };
            self.live.insert(self.last_number, known);
            self.is_stale = true;
        }
    }

    pub fn object(&self, number: u32) -> Option<Arc<Object>> {
        let freed = || self.freed.iter().find(|(own, _)| *own == number);
        let known = (self.live.get(&number)).or_else(|| Some(&freed()?.1))?;
        Some(Arc::clone(&known.object))
    }

    /// Gives shaders a new table, if anything has changed.
    ///
    /// # Safety
    /// The device is alive.
    pub(super) unsafe fn publish(&mut self, device: &Device, shared: &Shared, destructions: u64) {
        if std::mem::replace(&mut self.destructions_seen, destructions) != destructions {
            self.move_freed();
        }
        let pending = device.queues.pending_ranges();
        let may_be_read = |serial| pending.iter().any(|range| range.first <= serial);
        self.retired.retain(|(serial, _)| may_be_read(*serial));
        let can_check = !self.is_incomplete && device.health.works(Feature::Objects);
        if !self.is_stale && can_check == self.table.is_some() {
            return;
        }
        // SAFETY: the caller's promise.
        unsafe {
            let table = can_check.then(|| shared.arena.store(&address_table(&self.ranges())));
            let table = table.flatten();
            let distance = (table.as_ref()).map_or(0, |it| (it.offset - shared.root.offset) / 4);
            // Write-combined stores are ordered by nothing less.
            std::sync::atomic::fence(SeqCst);
            shared.root.words()[root::ADDRESS_TABLE].store(distance, Release);
            let earlier = std::mem::replace(&mut self.table, table);
            (self.retired).extend(earlier.map(|block| (device.queues.last_serial(), block)));
        }
        self.is_stale = false;
    }

    fn move_freed(&mut self) {
        let gone = self.live.iter().filter(|(_, known)| is_gone(&known.object));
        for number in gone.map(|(number, _)| *number).collect::<Vec<_>>() {
            if let Some(known) = self.live.remove(&number) {
                self.listed.remove(&known.object.id);
                self.freed.push_back((number, known));
                self.is_stale = true;
            }
        }
        (self.freed).drain(..self.freed.len().saturating_sub(MAX_FREED));
    }

    fn ranges(&self) -> Vec<BufferRange> {
        let range = |id: &u32, known: &Known, freed| BufferRange {
            id: *id,
            start: known.start,
            size: known.size,
            freed,
        };
        let freed = self.freed.iter().map(|(id, known)| range(id, known, true));
        let live = self.live.iter().map(|(id, known)| range(id, known, false));
        freed.chain(live).collect()
    }
}

pub unsafe extern "system" fn buffer_address(
    handle: vk::Device,
    info: *const vk::BufferDeviceAddressInfo,
) -> u64 {
    // SAFETY: valid usage.
    unsafe {
        let (device, guard) = guarded!(handle, 0);
        let address = (guard.next.v1_2().get_buffer_device_address)(handle, info);
        health::contain(|| {
            let object = device.objects.get((*info).buffer);
            guard.addresses.lock().add(object, address)
        });
        address
    }
}

/// The tracker has noted the object's end by now.
pub unsafe extern "system" fn destroy_resource<const SLOT: usize>(
    handle: vk::Device,
    object: u64,
    allocator: Allocator,
) {
    type Next = unsafe extern "system" fn(vk::Device, u64, Allocator);
    // SAFETY: valid usage, and the table gives this shim only commands with these arguments.
    unsafe {
        let (_, guard) = guarded!(handle);
        guard.slots.destructions.fetch_add(1, SeqCst);
        if let Some(next) = guard.below::<Next>(SLOT) {
            next(handle, object, allocator);
        }
    }
}

//! The state of a set's descriptors, in the form that guarded shaders read.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use ash::vk::{self, DescriptorType as Type, ObjectType};
use crashtrace_guard::{Slot, SlotLayout};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Shared;
use super::arena::Block;
use crate::device::Device;
use crate::health::Feature;
use crate::objects::descriptors::{Binding, Content, Set};
use crate::objects::{Kind, Object};

#[derive(Default)]
pub struct SlotTables {
    /// By the id of their set. The recordings that use a table keep it.
    tables: Mutex<FxHashMap<u64, Weak<SlotTable>>>,
    /// Rises with the destruction of anything that a descriptor can refer to.
    pub destructions: AtomicU64,
}

pub struct SlotTable {
    set: Arc<Set>,
    layout: SlotLayout,
    block: Block,
    /// The set's version and the number of destructions that the block shows.
    shown: Mutex<Option<(u64, u64)>>,
}

/// Whether a slot of this binding that the tracker has seen no write to is really unwritten.
fn is_followed(binding: &Binding) -> bool {
    match binding.descriptor_type {
        Type::SAMPLER => !binding.has_immutable_samplers,
        Type::MUTABLE_EXT | Type::ACCELERATION_STRUCTURE_KHR => true,
        kind => kind.as_raw() <= Type::INPUT_ATTACHMENT.as_raw(),
    }
}

impl SlotTables {
    pub(super) fn table_of(
        &self,
        device: &Device,
        shared: &Shared,
        handle: vk::DescriptorSet,
    ) -> Option<Arc<SlotTable>> {
        let set = device.objects.descriptors.share_set(handle)?;
        let mut tables = self.tables.lock();
        if let Some(table) = tables.get(&set.id).and_then(Weak::upgrade) {
            return Some(table);
        }
        let bindings = set.layout.bindings().iter().filter(|it| is_followed(it));
        let layout = SlotLayout::new(bindings.map(|it| (it.number, set.count(it))));
        let table = Arc::new(SlotTable {
            block: shared.arena.allocate(layout.words())?,
            set,
            layout,
            shown: Mutex::new(None),
        });
        // SAFETY: the application is recording on the device.
        unsafe { table.check_nothing() };
        if tables.len() == tables.capacity() {
            tables.retain(|_, table| table.strong_count() > 0);
        }
        tables.insert(table.set.id, Arc::downgrade(&table));
        Some(table)
    }
}

impl SlotTable {
    pub fn set_id(&self) -> u64 {
        self.set.id
    }

    pub fn version(&self) -> u64 {
        self.set.version()
    }

    /// What a slot holds, if the set is still as it was at that version.
    pub fn content_at(&self, version: u64, binding: u32, element: u32) -> Option<Content> {
        let content = self.set.get(self.set.layout.binding(binding)?, element);
        content.filter(|_| self.version() == version)
    }

    pub fn address(&self) -> u64 {
        self.block.address()
    }

    /// # Safety
    /// The device is alive.
    pub unsafe fn refresh(&self, device: &Device, destructions: &AtomicU64) {
        let mut shown = self.shown.lock();
        let now = Some((self.set.version(), destructions.load(SeqCst)));
        // SAFETY: the caller's promise.
        unsafe {
            if !device.health.works(Feature::Objects) {
                self.check_nothing();
            } else if std::mem::replace(&mut *shown, now) != now {
                self.block.write(0, &self.words(device));
            }
        }
    }

    unsafe fn check_nothing(&self) {
        // SAFETY: the callers' promise that the device is alive.
        unsafe { self.block.write(0, &SlotLayout::default().new_table()) };
    }

    fn words(&self, device: &Device) -> Vec<u32> {
        let mut words = self.layout.new_table();
        for (place, content) in self.set.written() {
            if let Some(offset) = self.layout.offset(place.binding, place.element) {
                words[offset] = state_of(device, &content).word();
            }
        }
        words
    }
}

fn state_of(device: &Device, content: &Content) -> Slot {
    let key = content.resource();
    // Drivers may give equal samplers one handle, so the end of one says nothing of the other.
    if key.handle == 0 || key.object_type == ObjectType::SAMPLER {
        return Slot::Valid;
    }
    let is_the_same = |object: &Arc<Object>| object.id <= content.epoch && !is_gone(object);
    let Some(object) = device.objects.get(key).filter(is_the_same) else {
        return Slot::Destroyed;
    };
    match &object.state.lock().kind {
        Kind::Resource(buffer) if key.object_type == ObjectType::BUFFER => Slot::Buffer(
            content
                .range
                .min(buffer.size.saturating_sub(content.offset)),
        ),
        _ => Slot::Valid,
    }
}

/// Whether it has been destroyed, or what it is a view of, or the memory under that.
pub fn is_gone(object: &Object) -> bool {
    let state = object.state.lock();
    let under = match &state.kind {
        _ if state.death.is_some() => return true,
        Kind::View { of } => of.clone(),
        Kind::Resource(resource) => resource.backing.clone(),
        _ => None,
    };
    drop(state);
    under.is_some_and(|under| is_gone(&under))
}

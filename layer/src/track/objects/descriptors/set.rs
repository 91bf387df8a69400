//! What has been written to one descriptor set.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use std::time::Duration;

use ash::vk;
use ash::vk::{DescriptorBindingFlags as Flags, DescriptorType as Type};
use once_cell::race::OnceBox;
use parking_lot::Mutex;

use super::layout::{Binding, DescriptorIndex, SetLayout};
use super::slots::Pairs;
use super::writes;
use super::writes::{Content, Update};
use crate::vk::key;

/// A slot is a handle and a word of this form, which is 0 until the slot is written.
const TYPE_MASK: u64 = 0xf;
const HAS_SPAN: u64 = 0x10;
const EPOCH_SHIFT: u32 = 8;

/// The version of a set that has changed since it was last asked for one.
const CHANGED: u64 = 0;

/// It takes no lock: threads may update different descriptors of a set at once.
pub struct Set {
    /// The epoch of its allocation.
    pub id: u64,
    pub handle: u64,
    pub layout: Arc<SetLayout>,
    /// Most sets have none, and they are many.
    name: OnceBox<Mutex<Option<String>>>,
    pub(super) place_in_pool: AtomicU32,
    length: usize,
    slots: Pairs,
    /// The offset and range of each buffer that is not bound whole, from the first such write on.
    /// One counts only while its slot has `HAS_SPAN`.
    spans: OnceBox<Pairs>,
    version: AtomicU64,
    is_watched: AtomicBool,
}

fn slot_count(layout: &SetLayout, variable_count: u32) -> usize {
    layout.bindings().last().map_or(0, |last| {
        let is_variable = last.flags.contains(Flags::VARIABLE_DESCRIPTOR_COUNT);
        let limit = if is_variable {
            variable_count
        } else {
            u32::MAX
        };
        last.first_slot + last.slots().min(limit) as usize
    })
}

impl Set {
    pub fn new(id: u64, handle: u64, layout: Arc<SetLayout>, variable_count: u32) -> Self {
        let length = slot_count(&layout, variable_count);
        Self {
            id,
            handle,
            name: OnceBox::new(),
            place_in_pool: AtomicU32::new(0),
            length,
            slots: Pairs::new(length),
            spans: OnceBox::new(),
            layout,
            version: AtomicU64::new(CHANGED),
            is_watched: AtomicBool::new(false),
        }
    }

    /// Makes it what `new` would give, in the memory that it has.
    pub(super) fn renew(
        &mut self,
        id: u64,
        handle: u64,
        layout: &Arc<SetLayout>,
        variable_count: u32,
    ) {
        let length = slot_count(layout, variable_count);
        if length != self.length {
            self.spans = OnceBox::new();
        }
        self.slots.renew(length);
        if !Arc::ptr_eq(&self.layout, layout) {
            self.layout = Arc::clone(layout);
        }
        (self.id, self.handle, self.length) = (id, handle, length);
        (self.name, *self.version.get_mut()) = (OnceBox::new(), CHANGED);
        *self.is_watched.get_mut() = false;
    }

    pub fn rename(&self, name: Option<String>) {
        *self.name.get_or_init(Box::default).lock() = name;
    }

    /// `None` also if its lock could not be had in time.
    pub fn name(&self, limit: Duration) -> Option<String> {
        self.name.get()?.try_lock_for(limit)?.clone()
    }

    /// How many descriptors one of its layout's bindings has in this set; 0 for an inline uniform block.
    pub fn count(&self, binding: &Binding) -> u32 {
        (binding.slots() as usize).min(self.length.saturating_sub(binding.first_slot)) as u32
    }

    /// `None` if it has never been written, or if the layer does not follow the binding's type.
    pub fn get(&self, binding: &Binding, element: u32) -> Option<Content> {
        (element < self.count(binding)).then(|| self.load(binding.first_slot + element as usize))?
    }

    /// In the order of their places.
    pub fn written(&self) -> impl Iterator<Item = (DescriptorIndex, Content)> {
        self.layout.bindings().iter().flat_map(move |binding| {
            (0..self.count(binding)).filter_map(move |element| {
                let place = DescriptorIndex {
                    binding: binding.number,
                    element,
                };
                Some((place, self.get(binding, element)?))
            })
        })
    }

    /// What the slots that a write or a copy has changed hold now.
    pub fn contents(
        &self,
        slots: Range<usize>,
    ) -> impl Iterator<Item = (DescriptorIndex, Option<Content>)> {
        let bindings = self.layout.bindings();
        slots.filter_map(move |index| {
            let up_to_it = bindings.partition_point(|binding| binding.first_slot <= index);
            let binding = bindings[..up_to_it].last()?;
            let place = DescriptorIndex {
                binding: binding.number,
                element: (index - binding.first_slot) as u32,
            };
            Some((place, self.load(index)))
        })
    }

    /// From here on, each write is either seen by this thread or finds the set watched.
    pub fn watch(&self) {
        self.is_watched.store(true, Relaxed);
        fence(SeqCst);
    }

    pub fn is_watched(&self) -> bool {
        fence(SeqCst);
        self.is_watched.load(Relaxed)
    }

    /// Stays the same until the set is written, copied to or freed, and no two sets share one.
    /// Ask for it before reading the contents.
    pub fn version(&self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(CHANGED);
        // The reader counts, so that a write needs no more than a plain store.
        match self.version.load(Acquire) {
            CHANGED => {
                let fresh = LAST.fetch_add(1, Relaxed) + 1;
                let swapped = self
                    .version
                    .compare_exchange(CHANGED, fresh, AcqRel, Acquire);
                swapped.err().unwrap_or(fresh)
            }
            version => version,
        }
    }

    pub(super) fn note_freed(&self) {
        self.version.store(CHANGED, Release);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.slots.bytes() + self.spans.get().map_or(0, Pairs::bytes)
    }

    /// Gives the slots that it may have changed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn write(&self, update: Update) -> Range<usize> {
        // Most writes are of one descriptor, and a loop costs more than that does.
        if let Some(binding) = self.layout.at_own_number(update.place.binding)
            && let index = binding.first_slot + update.place.element as usize
            && index < self.length
            && let Some(content) = update.single()
        {
            self.store(index, content);
            self.version.store(CHANGED, Release);
            return index..index + 1;
        }
        self.write_any(update)
    }

    #[inline(never)]
    fn write_any(&self, update: Update) -> Range<usize> {
        let Some(binding) = self.layout.binding(update.place.binding) else {
            return 0..0;
        };
        let first = binding.first_slot + update.place.element as usize;
        if update.is_followed() {
            for (index, content) in (first..self.length).zip(update.contents()) {
                self.store(index, content);
            }
        } else if binding.descriptor_type == Type::MUTABLE_EXT {
            self.make_opaque(first, update.count);
        }
        self.version.store(CHANGED, Release);
        match binding.descriptor_type {
            // Its count is in bytes.
            Type::INLINE_UNIFORM_BLOCK => 0..0,
            _ => self.slots_from(first, update.count),
        }
    }

    #[inline]
    fn slots_from(&self, first: usize, count: u32) -> Range<usize> {
        first..self.length.min(first.saturating_add(count as usize))
    }

    /// What the slots held before is gone, though the layer cannot tell what replaced it.
    #[cold]
    fn make_opaque(&self, first: usize, count: u32) {
        for index in (first..self.length).take(count as usize) {
            self.store(index, Content::opaque(key::epoch()));
        }
    }

    /// Gives the slots that it may have changed.
    pub fn copy_from(&self, source: &Self, copy: &vk::CopyDescriptorSet) -> Option<Range<usize>> {
        let slots = |set: &Self, binding, element: u32| {
            let binding = set.layout.binding(binding)?;
            (binding.descriptor_type != Type::INLINE_UNIFORM_BLOCK)
                .then_some(binding.first_slot + element as usize..set.length)
        };
        let sources = slots(source, copy.src_binding, copy.src_array_element)?;
        let targets = slots(self, copy.dst_binding, copy.dst_array_element)?;
        let changed = self.slots_from(targets.start, copy.descriptor_count);
        // An immutable sampler is there without a write.
        let is_preset =
            |it: &Binding| it.has_immutable_samplers && it.descriptor_type == Type::SAMPLER;
        let preset = (source
            .layout
            .binding(copy.src_binding)
            .is_some_and(is_preset))
        .then(|| Content::opaque(key::epoch()));
        for (from, to) in sources.zip(changed.clone()) {
            match (source.load(from).or(preset), self.slots.get(to)) {
                (Some(content), _) => self.store(to, content),
                (None, Some([_, word])) => word.store(0, Relaxed),
                (None, None) => {}
            }
        }
        self.version.store(CHANGED, Release);
        Some(changed)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn store(&self, index: usize, content: Content) {
        let mut packed = content.epoch << EPOCH_SHIFT | writes::type_code(content.descriptor_type);
        if (content.offset, content.range) != (0, vk::WHOLE_SIZE)
            && let Some([offset, range]) = self.spans_for_writing().for_writing(index)
        {
            offset.store(content.offset, Relaxed);
            range.store(content.range, Relaxed);
            packed |= HAS_SPAN;
        }
        if let Some([handle, word]) = self.slots.for_writing(index) {
            // A reader must not pair a new handle with an old epoch: that would name a dead object.
            word.store(packed, Release);
            handle.store(content.handle, Release);
        }
    }

    #[inline]
    fn spans_for_writing(&self) -> &Pairs {
        self.spans.get_or_init(|| Box::new(Pairs::new(self.length)))
    }

    fn load(&self, index: usize) -> Option<Content> {
        let [handle, word] = self.slots.get(index)?;
        let (handle, packed) = (handle.load(Acquire), word.load(Acquire));
        let (offset, range) = match self.spans.get().and_then(|it| it.get(index)) {
            Some([offset, range]) if packed & HAS_SPAN != 0 => {
                (offset.load(Relaxed), range.load(Relaxed))
            }
            _ => (0, vk::WHOLE_SIZE),
        };
        Some(Content {
            descriptor_type: writes::type_of_code(packed & TYPE_MASK)?,
            handle,
            epoch: packed >> EPOCH_SHIFT,
            offset,
            range,
        })
    }
}

#[cfg(test)]
mod tests {
    use ash::vk::Handle;

    use super::*;

    /// The last binding's count is variable.
    fn set(bindings: &[(u32, Type, u32)], variable_count: u32) -> Set {
        let binding = |(number, kind, count): &(u32, Type, u32)| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(*number)
                .descriptor_type(*kind)
                .descriptor_count(*count)
        };
        let bindings: Vec<_> = bindings.iter().map(binding).collect();
        let mut flags = vec![Flags::empty(); bindings.len() - 1];
        flags.push(Flags::VARIABLE_DESCRIPTOR_COUNT);
        let mut flags =
            vk::DescriptorSetLayoutBindingFlagsCreateInfo::default().binding_flags(&flags);
        let info = vk::DescriptorSetLayoutCreateInfo::default()
            .bindings(&bindings)
            .push_next(&mut flags);
        // SAFETY: the info is valid.
        Set::new(
            1,
            1,
            Arc::new(unsafe { SetLayout::new(&info) }),
            variable_count,
        )
    }

    fn write(set: &Set, binding: u32, element: u32, buffers: &[(u64, u64, u64)]) -> Range<usize> {
        let info = |&(buffer, offset, range)| vk::DescriptorBufferInfo {
            buffer: Handle::from_raw(buffer),
            offset,
            range,
        };
        let infos: Vec<_> = buffers.iter().map(info).collect();
        let write = vk::WriteDescriptorSet::default()
            .dst_binding(binding)
            .dst_array_element(element)
            .descriptor_type(Type::STORAGE_BUFFER)
            .buffer_info(&infos);
        // SAFETY: the write is valid.
        set.write(unsafe { Update::of_write(&write) })
    }

    fn listed(set: &Set) -> Vec<(u32, u32, u64, u64, u64)> {
        let row = |(place, it): (DescriptorIndex, Content)| {
            (place.binding, place.element, it.handle, it.offset, it.range)
        };
        set.written().map(row).collect()
    }

    const BUFFER: Type = Type::STORAGE_BUFFER;
    const WHOLE: u64 = vk::WHOLE_SIZE;

    #[test]
    fn a_write_rolls_over_and_ends_with_the_variable_count() {
        let set = set(
            &[
                (0, Type::INLINE_UNIFORM_BLOCK, 64),
                (2, BUFFER, 2),
                (3, BUFFER, 0),
                (7, BUFFER, 1000),
            ],
            1,
        );
        let changed = write(&set, 2, 1, &[(10, 16, 32), (11, 0, WHOLE), (12, 0, WHOLE)]);
        let places = set
            .contents(changed)
            .map(|(it, _)| (it.binding, it.element));
        assert_eq!(Vec::from_iter(places), [(2, 1), (7, 0)]);
        assert_eq!(listed(&set), [(2, 1, 10, 16, 32), (7, 0, 11, 0, WHOLE)]);
        let counts: Vec<_> = set
            .layout
            .bindings()
            .iter()
            .map(|each| set.count(each))
            .collect();
        assert_eq!(counts, [0, 2, 0, 1]);
        write(&set, 2, 1, &[(13, 0, WHOLE)]);
        assert_eq!(listed(&set)[0], (2, 1, 13, 0, WHOLE));
    }

    #[test]
    fn a_copy_takes_over_what_was_never_written() {
        let (source, target) = (set(&[(0, BUFFER, 900)], 900), set(&[(1, BUFFER, 3)], 3));
        write(&source, 0, 511, &[(10, 4, 8)]);
        write(&target, 1, 0, &[(20, 0, WHOLE); 3]);
        let copy = vk::CopyDescriptorSet::default()
            .src_array_element(511)
            .dst_binding(1)
            .descriptor_count(2);
        assert_eq!(target.copy_from(&source, &copy), Some(0..2));
        assert_eq!(listed(&target), [(1, 0, 10, 4, 8), (1, 2, 20, 0, WHOLE)]);
    }

    #[test]
    fn a_copy_of_an_immutable_sampler_counts_as_written() {
        let (samplers, target) = ([vk::Sampler::from_raw(9)], set(&[(0, Type::SAMPLER, 1)], 1));
        let binding = [vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(Type::SAMPLER)
            .immutable_samplers(&samplers)];
        // SAFETY: the info is valid.
        let layout = unsafe {
            SetLayout::new(&vk::DescriptorSetLayoutCreateInfo::default().bindings(&binding))
        };
        target.copy_from(
            &Set::new(2, 2, Arc::new(layout), 0),
            &vk::CopyDescriptorSet::default().descriptor_count(1),
        );
        assert_eq!(target.written().count(), 1);
    }

    #[test]
    fn the_version_changes_with_the_set_and_only_then() {
        let set = set(&[(0, BUFFER, 1)], 1);
        let fresh = set.version();
        assert_eq!(set.version(), fresh);
        write(&set, 0, 0, &[(10, 0, WHOLE)]);
        let written = set.version();
        set.note_freed();
        assert!(fresh != written && written != set.version());
    }

    #[test]
    fn a_renewed_set_holds_nothing_of_the_old_one() {
        for count in [1, 2, 3, 100] {
            let mut set = set(&[(0, BUFFER, 100)], 2);
            write(&set, 0, 0, &[(10, 4, 8); 2]);
            set.rename(Some("old".into()));
            let version = set.version();
            set.renew(2, 2, &Arc::clone(&set.layout), count);
            assert!(listed(&set).is_empty() && set.name(Duration::ZERO).is_none());
            assert_ne!(set.version(), version);
            write(&set, 0, count - 1, &[(11, 0, 4), (12, 0, 4)]);
            assert_eq!(listed(&set), [(0, count - 1, 11, 0, 4)]);
            write(&set, 0, 0, &[(13, 0, WHOLE)]);
            assert_eq!(listed(&set)[0], (0, 0, 13, 0, WHOLE));
        }
    }

    #[test]
    fn a_bindless_set_takes_memory_only_where_it_is_written() {
        let set = set(&[(0, BUFFER, 1 << 20)], 1 << 20);
        write(&set, 0, 999_999, &[(10, 0, WHOLE)]);
        assert_eq!(listed(&set), [(0, 999_999, 10, 0, WHOLE)]);
        assert!(set.bytes() < 100_000);
    }
}

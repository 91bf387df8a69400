//! From handles to the objects of the snapshot.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ash::vk;
use ash::vk::ObjectType;
use crashtrace_dump::{
    AddressRange, Descriptor, Destruction, Detail, Hex, ObjectId, {self as dump},
};
use rustc_hash::FxHashSet;

use super::buffers::BuffersByAddress;
use super::neighbours::{AddressesOfInterest, Selection};
use super::observation::milliseconds;
use super::stacks::StackList;
use crate::track::objects::declared;
use crate::track::{
    Content, DescriptorIndex, Lookup, Object, ObjectKind, Resource, Set, SetLayout, TrackedDevice,
};
use crate::vk::{Key, LOCK_LIMIT, ReportedBinding, key};

const MAX_DESCRIPTORS_PER_SET: usize = 4096;
/// Up to this many resources, freed ones included, are all listed.
const MAX_ALL_RESOURCES: usize = 10_000;
/// About what one takes in a snapshot.
const OBJECT_BYTES: usize = 500;
const DESCRIPTOR_BYTES: usize = 150;

pub struct Catalog<'a> {
    device: &'a TrackedDevice,
    now: Instant,
    /// What was destroyed after this is no cause of the crash.
    crash: Instant,
    /// Objects made after this have no part in the crash.
    epoch: u64,
    lookup: Lookup<'a>,
    bindings: Vec<ReportedBinding>,
    included: FxHashSet<u64>,
    to_describe: VecDeque<Arc<Object>>,
    /// Made when it is first needed.
    buffers_by_address: Option<BuffersByAddress>,
    room: usize,
    /// Roughly, the memory of what it has described.
    pub bytes: usize,
    pub stacks: StackList,
}

impl<'a> Catalog<'a> {
    pub fn new(
        device: &'a TrackedDevice,
        (now, epoch): (Instant, u64),
        crash: Instant,
        room: usize,
    ) -> Self {
        Self {
            device,
            now,
            crash,
            epoch,
            lookup: Lookup::new(&device.objects, LOCK_LIMIT),
            bindings: Vec::new(),
            included: FxHashSet::default(),
            to_describe: VecDeque::new(),
            buffers_by_address: None,
            room,
            bytes: 0,
            stacks: StackList::default(),
        }
    }

    /// The object that had this handle at that epoch.
    pub fn find(&mut self, key: Key, epoch: u64) -> Option<Arc<Object>> {
        self.lookup.find(key, epoch)
    }

    pub fn refer(&mut self, key: Key, epoch: u64) -> Option<ObjectId> {
        self.find(key, epoch).map(|object| self.include(&object))
    }

    pub fn include(&mut self, object: &Arc<Object>) -> ObjectId {
        if self.included.insert(object.id) {
            self.to_describe.push_back(Arc::clone(object));
        }
        ObjectId(object.id)
    }

    /// Any resource may be what a fault address lies in. Says whether they were few enough.
    pub fn include_all_resources(&mut self) -> bool {
        let most = MAX_ALL_RESOURCES.min(self.room / 2 / OBJECT_BYTES);
        let (mut all, mut bindings, epoch) = (Vec::new(), Vec::new(), self.epoch);
        self.lookup.resources(|object| {
            all.extend((object.id <= epoch).then(|| Arc::clone(object)));
            all.len() <= most
        });
        self.visit_bindings(|binding| {
            bindings.push(*binding);
            bindings.len() <= 2 * most
        });
        let are_few = all.len() <= most && bindings.len() <= 2 * most;
        if are_few {
            all.iter().for_each(|object| _ = self.include(object));
            self.bindings = bindings;
        }
        are_few
    }

    /// Its time follows the number of resources, and its memory that of the addresses.
    pub fn include_resources_at(&mut self, addresses: &AddressesOfInterest) {
        let (mut resources, epoch) = (Selection::new(addresses), self.epoch);
        self.lookup.resources(|object| {
            if let Some(range) = addresses_of(object).filter(|_| object.id <= epoch) {
                resources.offer(range, object.id, object);
            }
            true
        });
        resources.into_items().for_each(|it| _ = self.include(&it));
        let (mut bindings, mut serial) = (Selection::new(addresses), 0);
        self.visit_bindings(|it| {
            serial += 1;
            bindings.offer(it.address..it.address.saturating_add(it.size), serial, it);
            true
        });
        self.bindings = bindings.into_items().collect();
        self.bindings
            .sort_unstable_by_key(|it| (it.epoch, it.address, it.object));
        self.bindings
            .dedup_by_key(|it| (it.epoch, it.address, it.object));
    }

    fn visit_bindings(&self, visit: impl FnMut(&ReportedBinding) -> bool) {
        let listener = self.device.instance.bindings.as_ref();
        if let Some(listener) = listener.filter(|_| self.device.capabilities.reports_bindings) {
            listener.visit(LOCK_LIMIT, visit);
        }
    }

    /// The buffer that had this address at that epoch, and the offset into it.
    pub fn buffer_at(&mut self, address: u64, epoch: u64) -> Option<(Arc<Object>, u64)> {
        self.buffers().find(address, epoch)
    }

    pub fn buffers(&mut self) -> &BuffersByAddress {
        let make = || BuffersByAddress::new(&mut self.lookup, self.room);
        self.buffers_by_address.get_or_insert_with(make)
    }

    pub fn descriptor(
        &mut self,
        layout: &SetLayout,
        place: DescriptorIndex,
        content: &Content,
    ) -> Descriptor {
        Descriptor {
            binding: place.binding,
            element: place.element,
            descriptor_type: format!("{:?}", content.descriptor_type).to_lowercase(),
            resource: self.refer(content.resource(), content.epoch),
            offset: content.offset,
            range: Some(content.range).filter(|range| *range != vk::WHOLE_SIZE),
            may_be_unused: layout.may_be_unused(place.binding),
        }
    }

    /// Adds what has been included since the last call.
    pub fn add_to(&mut self, snapshot: &mut dump::Snapshot) {
        let bindings = std::mem::take(&mut self.bindings);
        let owners: Vec<_> = bindings.iter().map(|it| self.owner(it)).collect();
        let known = std::mem::take(&mut snapshot.objects).into_iter();
        let mut described: BTreeMap<_, _> = known.map(|it| (it.id.0, it)).collect();
        while self.bytes < self.room
            && let Some(object) = self.to_describe.pop_front()
        {
            self.bytes += OBJECT_BYTES;
            described.extend(self.describe(&object).map(|it| (object.id, it)));
        }
        for (binding, owner) in bindings.into_iter().zip(owners) {
            let range = AddressRange {
                address: Hex(binding.address),
                size: binding.size,
                unbound: binding.unbound_at.is_some_and(|at| at <= self.crash),
            };
            match owner.and_then(|owner| resource_of(described.get_mut(&owner)?)) {
                Some(resource) => {
                    // The driver's word replaces the address that the application asked for.
                    resource
                        .ranges
                        .retain(|known| known.address != range.address || known.size > range.size);
                    resource.ranges.push(range);
                }
                // Its owner is among those that there was no room for.
                None if owner.is_some() && !self.to_describe.is_empty() => {}
                None => {
                    let id = key::next_epoch();
                    described.insert(id, self.driver_internal(id, &binding, range));
                }
            }
        }
        snapshot.objects = described.into_values().collect();
        self.stacks.write_to(&mut snapshot.cpu_stacks);
        snapshot.forgotten_frees = self.lookup.forgotten_frees;
        for (is_so, gap) in [
            (
                self.lookup.was_locked_out(),
                "objects may be left out: a stopped thread holds their lock",
            ),
            (
                !self.to_describe.is_empty(),
                "objects are left out, to bound the dump's time and memory",
            ),
        ] {
            if is_so && !snapshot.gaps.iter().any(|it| it == gap) {
                snapshot.gaps.push(gap.into());
            }
        }
    }

    /// A binding may be reported while its object is still being created, so it belongs to the
    /// first object with its handle that had not been destroyed by then.
    fn owner(&mut self, binding: &ReportedBinding) -> Option<u64> {
        let outlived = |object: &&Arc<Object>| {
            object.state.try_lock_for(LOCK_LIMIT).is_some_and(|state| {
                state
                    .death
                    .as_ref()
                    .is_none_or(|death| death.epoch > binding.epoch)
            })
        };
        let holders = self.lookup.holders(binding.object);
        holders.iter().find(outlived).map(|it| self.include(it).0)
    }

    fn driver_internal(
        &self,
        id: u64,
        binding: &ReportedBinding,
        range: AddressRange,
    ) -> dump::Object {
        dump::Object {
            id: ObjectId(id),
            handle: Hex(binding.object.handle),
            name: None,
            declared: None,
            generation: None,
            destroyed: binding.unbound_at.map(|at| Destruction {
                ms_ago: milliseconds(self.now, at),
                ..Destruction::default()
            }),
            detail: Detail::DriverInternal(dump::Resource {
                size: range.size,
                ranges: vec![range],
                ..Default::default()
            }),
        }
    }

    /// A set's handle is reused every frame, and says nothing.
    fn generation(&mut self, object: &Object) -> Option<u32> {
        let holders = (object.key.object_type != ObjectType::DESCRIPTOR_SET)
            .then(|| self.lookup.holders(object.key))?;
        let place = holders.iter().position(|it| it.id == object.id)?;
        (holders.len() > 1).then_some(place as u32 + 1)
    }

    fn describe(&mut self, object: &Object) -> Option<dump::Object> {
        let generation = self.generation(object);
        let state = object.state.try_lock_for(LOCK_LIMIT)?;
        let detail = match &state.kind {
            ObjectKind::Resource(resource) => {
                let resource = self.resource(resource);
                match object.key.object_type {
                    ObjectType::BUFFER => Detail::Buffer(resource),
                    ObjectType::IMAGE => Detail::Image(resource),
                    ObjectType::DEVICE_MEMORY => Detail::Memory(resource),
                    _ => Detail::AccelerationStructure(resource),
                }
            }
            ObjectKind::View { of } => Detail::View {
                of: of.as_ref().map(|of| self.include(of)),
            },
            ObjectKind::Sampler => Detail::Sampler,
            ObjectKind::QueryPool => Detail::QueryPool,
            ObjectKind::Pipeline(shaders) => Detail::Pipeline {
                shaders: shaders.clone(),
            },
            ObjectKind::ShaderObject(shader) => Detail::ShaderObject {
                shader: (**shader).clone(),
            },
            ObjectKind::DescriptorSet(set) => self.descriptor_set(set),
            ObjectKind::Semaphore(semaphore) => Detail::Semaphore {
                value: semaphore.value,
                external: semaphore.external,
            },
            ObjectKind::Event(event) => Detail::Event { set: event.set },
            ObjectKind::Fence(_) => Detail::Fence,
            ObjectKind::Swapchain { .. } => Detail::Swapchain,
            _ => return None,
        };

        let destroyed = state
            .death
            .as_ref()
            .filter(|death| death.at <= self.crash)
            .map(|death| Destruction {
                ms_ago: milliseconds(self.now, death.at),
                frame: death.frame,
                after_submission: death.after_submission,
                pending: death.pending.clone(),
            });
        (self.stacks).add_object(ObjectId(object.id), &state.attachments, destroyed.is_some());
        Some(dump::Object {
            id: ObjectId(object.id),
            handle: Hex(object.key.handle),
            name: state.name.clone(),
            destroyed,
            detail,
            generation,
            declared: match &state.kind {
                ObjectKind::DescriptorSet(set) => Some(Box::new(declared::layout(&set.layout))),
                _ => state.declared.clone(),
            },
        })
    }

    fn resource(&mut self, resource: &Resource) -> dump::Resource {
        let range = |address| AddressRange {
            address: Hex(address),
            size: resource.size,
            unbound: false,
        };
        dump::Resource {
            size: resource.size,
            ranges: resource
                .address
                .filter(|address| *address != 0)
                .map(range)
                .into_iter()
                .collect(),
            backing: resource
                .backing
                .as_ref()
                .map(|backing| self.include(backing)),
            backing_offset: resource.backing_offset,
            extent: resource.extent,
        }
    }

    fn descriptor_set(&mut self, set: &Set) -> Detail {
        let total = set.written().count();
        // Of a long set, those that may explain a crash: sure to be used, then destroyed.
        let mut ranks: [Vec<_>; 4] = Default::default();
        for (place, content) in set.written() {
            let rank = if total > MAX_DESCRIPTORS_PER_SET {
                let is_alive =
                    (self.find(content.resource(), content.epoch)).is_none_or(|it| is_alive(&it));
                2 * usize::from(set.layout.may_be_unused(place.binding)) + usize::from(is_alive)
            } else {
                0
            };
            if ranks[rank].len() < MAX_DESCRIPTORS_PER_SET {
                ranks[rank].push((place, content));
            }
        }
        self.bytes += total.min(MAX_DESCRIPTORS_PER_SET) * DESCRIPTOR_BYTES;
        let kept = ranks.iter().flatten().take(MAX_DESCRIPTORS_PER_SET);
        Detail::DescriptorSet {
            omitted: total.saturating_sub(MAX_DESCRIPTORS_PER_SET) as u64,
            descriptors: kept
                .map(|(place, content)| self.descriptor(&set.layout, *place, content))
                .collect(),
        }
    }
}

pub fn is_alive(object: &Object) -> bool {
    (object.state.try_lock_for(LOCK_LIMIT)).is_some_and(|state| state.death.is_none())
}

pub fn addresses_of(object: &Object) -> Option<Range<u64>> {
    let state = object.state.try_lock_for(LOCK_LIMIT)?;
    let ObjectKind::Resource(resource) = &state.kind else {
        return None;
    };
    let start = resource.start(LOCK_LIMIT)?;
    Some(start..start.saturating_add(resource.size))
}

fn resource_of(object: &mut dump::Object) -> Option<&mut dump::Resource> {
    match &mut object.detail {
        Detail::Buffer(resource)
        | Detail::Image(resource)
        | Detail::Memory(resource)
        | Detail::AccelerationStructure(resource) => Some(resource),
        _ => None,
    }
}

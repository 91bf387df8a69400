//! From handles to the objects of the snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ash::vk::{self, ObjectType};
use crashtrace_dump::{self as dump, AddressRange, Descriptor, Destruction, Detail, Hex, ObjectId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::observe::{LOCK_LIMIT, milliseconds};
use super::step;
use crate::device::Device;
use crate::instance::bindings::Binding;
use crate::objects::descriptors::{Content, Place, Set, SetLayout};
use crate::objects::resources::Resource;
use crate::objects::{self, Key, Kind, Object, State};

const MAX_DESCRIPTORS_PER_SET: usize = 4096;

pub struct Catalog {
    now: Instant,
    /// All that have had each handle, oldest first.
    by_key: FxHashMap<Key, Vec<Arc<Object>>>,
    bindings: Vec<Binding>,
    included: FxHashSet<u64>,
    to_describe: Vec<Arc<Object>>,
    pub forgotten_frees: u64,
}

impl Catalog {
    pub fn take(device: &Arc<Device>, now: Instant, gaps: &mut Vec<String>) -> Self {
        let shared = Arc::clone(device);
        let (mut all, forgotten_frees) = step(4 * LOCK_LIMIT, move || shared.objects.all())
            .unwrap_or_else(|| {
                gaps.push(
                    "objects and their names are left out: a stopped thread holds their lock"
                        .into(),
                );
                Default::default()
            });
        all.sort_by_key(|object| object.id);
        all.dedup_by_key(|object| object.id);
        let listener = device
            .instance
            .bindings
            .as_ref()
            .filter(|_| device.capabilities.reports_bindings);
        let mut catalog = Self {
            now,
            by_key: FxHashMap::default(),
            bindings: listener
                .and_then(|listener| listener.bindings(LOCK_LIMIT))
                .unwrap_or_default(),
            included: FxHashSet::default(),
            to_describe: Vec::new(),
            forgotten_frees,
        };
        for object in all {
            // Any of these may be what a fault address lies in.
            if objects::has_memory(object.key.object_type) {
                catalog.include(&object);
            }
            catalog.by_key.entry(object.key).or_default().push(object);
        }
        catalog
    }

    /// The object that had this handle at that epoch.
    pub fn find(&self, key: Key, epoch: u64) -> Option<Arc<Object>> {
        self.holder(key, epoch).cloned()
    }

    fn holder(&self, key: Key, epoch: u64) -> Option<&Arc<Object>> {
        let candidates = self.by_key.get(&key)?;
        candidates[..candidates.partition_point(|object| object.id <= epoch)].last()
    }

    pub fn refer(&mut self, key: Key, epoch: u64) -> Option<ObjectId> {
        self.find(key, epoch).map(|object| self.include(&object))
    }

    pub fn include(&mut self, object: &Arc<Object>) -> ObjectId {
        if self.included.insert(object.id) {
            self.to_describe.push(Arc::clone(object));
        }
        ObjectId(object.id)
    }

    /// The live buffer at a device address, and the offset into it.
    pub fn buffer_at(&self, address: u64) -> Option<(Arc<Object>, u64)> {
        let buffers = self
            .by_key
            .iter()
            .filter(|(key, _)| key.object_type == ObjectType::BUFFER);
        buffers
            .filter_map(|(_, objects)| objects.last())
            .find_map(|buffer| {
                let state = buffer.state.try_lock_for(LOCK_LIMIT)?;
                let State {
                    kind: Kind::Resource(resource),
                    death: None,
                    ..
                } = &*state
                else {
                    return None;
                };
                let offset = address
                    .checked_sub(resource.address?)
                    .filter(|offset| *offset < resource.size)?;
                Some((Arc::clone(buffer), offset))
            })
    }

    pub fn descriptor(
        &mut self,
        layout: &SetLayout,
        place: Place,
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

    pub fn into_objects(mut self) -> Vec<dump::Object> {
        let mut described = BTreeMap::new();
        while let Some(object) = self.to_describe.pop() {
            described.extend(
                self.describe(&object)
                    .map(|description| (object.id, description)),
            );
        }
        for binding in std::mem::take(&mut self.bindings) {
            let range = AddressRange {
                address: Hex(binding.address),
                size: binding.size,
                unbound: binding.unbound_at.is_some(),
            };
            match self
                .owner(&binding)
                .and_then(|owner| resource_of(described.get_mut(&owner)?))
            {
                Some(resource) => {
                    // The driver's word replaces the address that the application asked for.
                    resource
                        .ranges
                        .retain(|known| known.address != range.address || known.size > range.size);
                    resource.ranges.push(range);
                }
                None => {
                    let id = objects::next_epoch();
                    described.insert(id, self.driver_internal(id, &binding, range));
                }
            }
        }
        described.into_values().collect()
    }

    /// A binding may be reported while its object is still being created, so it belongs to the
    /// first object with its handle that had not been destroyed by then.
    fn owner(&self, binding: &Binding) -> Option<u64> {
        let outlived = |object: &&Arc<Object>| {
            object.state.try_lock_for(LOCK_LIMIT).is_some_and(|state| {
                state
                    .death
                    .as_ref()
                    .is_none_or(|death| death.epoch > binding.epoch)
            })
        };
        self.by_key
            .get(&binding.object)?
            .iter()
            .find(outlived)
            .map(|object| object.id)
    }

    fn driver_internal(&self, id: u64, binding: &Binding, range: AddressRange) -> dump::Object {
        dump::Object {
            id: ObjectId(id),
            handle: Hex(binding.object.handle),
            name: None,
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

    fn describe(&mut self, object: &Object) -> Option<dump::Object> {
        let state = object.state.try_lock_for(LOCK_LIMIT)?;
        let detail = match &state.kind {
            Kind::Resource(resource) => {
                let resource = self.resource(resource);
                match object.key.object_type {
                    ObjectType::BUFFER => Detail::Buffer(resource),
                    ObjectType::IMAGE => Detail::Image(resource),
                    ObjectType::DEVICE_MEMORY => Detail::Memory(resource),
                    _ => Detail::AccelerationStructure(resource),
                }
            }
            Kind::View { of } => Detail::View {
                of: of.as_ref().map(|of| self.include(of)),
            },
            Kind::Sampler => Detail::Sampler,
            Kind::Pipeline(shaders) => Detail::Pipeline {
                shaders: shaders.clone(),
            },
            Kind::ShaderObject(shader) => Detail::ShaderObject {
                shader: (**shader).clone(),
            },
            Kind::DescriptorSet(set) => self.descriptor_set(set),
            Kind::Semaphore(semaphore) => Detail::Semaphore {
                value: semaphore.value,
                external: semaphore.external,
            },
            Kind::Event(event) => Detail::Event { set: event.set },
            Kind::Fence(_) => Detail::Fence,
            Kind::Swapchain { .. } => Detail::Swapchain,
            _ => return None,
        };
        // What another thread destroyed after the crash is no cause of it.
        let destroyed = state
            .death
            .as_ref()
            .filter(|death| death.at <= self.now)
            .map(|death| Destruction {
                ms_ago: milliseconds(self.now, death.at),
                frame: death.frame,
                after_submission: death.after_submission,
                pending: death.pending.clone(),
            });
        Some(dump::Object {
            id: ObjectId(object.id),
            handle: Hex(object.key.handle),
            name: state.name.clone(),
            destroyed,
            detail,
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
        let is_alive = |object: &Arc<Object>| {
            (object.state.try_lock_for(LOCK_LIMIT)).is_some_and(|state| state.death.is_none())
        };
        for (place, content) in set.written() {
            let rank = if total > MAX_DESCRIPTORS_PER_SET {
                let is_alive = self
                    .holder(content.resource(), content.epoch)
                    .is_none_or(is_alive);
                2 * usize::from(set.layout.may_be_unused(place.binding)) + usize::from(is_alive)
            } else {
                0
            };
            if ranks[rank].len() < MAX_DESCRIPTORS_PER_SET {
                ranks[rank].push((place, content));
            }
        }
        let kept = ranks.iter().flatten().take(MAX_DESCRIPTORS_PER_SET);
        Detail::DescriptorSet {
            omitted: total.saturating_sub(MAX_DESCRIPTORS_PER_SET) as u64,
            descriptors: kept
                .map(|(place, content)| self.descriptor(&set.layout, *place, content))
                .collect(),
        }
    }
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

//! The table of Vulkan objects. It outlives them for a while, so that pending work can be explained.

mod death;
pub mod declared;
pub mod descriptors;
mod history;
pub mod lookup;
pub mod memory;
pub mod pipelines;
pub mod resources;
pub mod sync;

use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use crashtrace_dump::{Declared, ShaderUse};
use crashtrace_shaderdb::ShaderHash;
use dashmap::{DashMap, Entry};
use death::Death;
use descriptors::layout::SetLayout;
use descriptors::pool::DescriptorPool;
use descriptors::set::Set;
use descriptors::table::Descriptors;
use descriptors::writes::Template;
use history::History;
use parking_lot::Mutex;
use pipelines::Deferred;
use resources::Resource;
use rustc_hash::{FxBuildHasher, FxHashSet};
use sync::{Event, Fence, Semaphore};

use super::attachments::Attachments;
use super::pending::Pending;
use crate::vk::{Key, key, log};

/// How long a destruction waits for a query of the layer's, before it leaks the object instead.
const SLOW_QUERY: Duration = Duration::from_secs(1);
const STUCK_QUERY: Duration = Duration::from_secs(30);

/// Whether objects of this type take up addresses.
pub fn has_memory(object_type: vk::ObjectType) -> bool {
    use vk::ObjectType as Type;
    matches!(
        object_type,
        Type::BUFFER | Type::IMAGE | Type::DEVICE_MEMORY | Type::ACCELERATION_STRUCTURE_KHR
    )
}

/// Whether destroying one too early is a cause that a report may name.
pub fn is_used_by_shaders(object_type: vk::ObjectType) -> bool {
    use vk::ObjectType as Type;
    has_memory(object_type) || matches!(object_type, Type::IMAGE_VIEW | Type::BUFFER_VIEW)
}

/// Whether it is a resource or a program, which a report may trace to the code that freed it.
pub fn has_code_or_data(object_type: vk::ObjectType) -> bool {
    use vk::ObjectType as Type;
    is_used_by_shaders(object_type)
        || matches!(
            object_type,
            Type::PIPELINE | Type::SHADER_EXT | Type::SAMPLER | Type::QUERY_POOL
        )
}

pub struct Object {
    /// The epoch of its creation.
    pub id: u64,
    pub key: Key,
    /// Never held across a call to the driver.
    pub state: Mutex<State>,
    /// Held while the layer asks the driver about the object, so that it is not destroyed meanwhile.
    query_turn: Mutex<()>,
}

pub struct State {
    pub name: Option<String>,
    pub death: Option<Arc<Death>>,
    pub kind: ObjectKind,
    pub declared: Option<Box<Declared>>,
    pub attachments: Attachments,
    /// A driver may give equal objects one handle, which then lives until the last is destroyed.
    further_copies: u32,
}

/// Every object is as large as the largest of these, so the large ones are boxed.
pub enum ObjectKind {
    /// A buffer, an image, an acceleration structure or memory.
    Resource(Box<Resource>),
    View {
        of: Option<Arc<Object>>,
    },
    Sampler,
    QueryPool,
    Framebuffer {
        views: Vec<u64>,
    },
    ShaderModule(ShaderHash),
    Pipeline(Vec<ShaderUse>),
    ShaderObject(Box<ShaderUse>),
    DeferredOperation(Option<Deferred>),
    SetLayout(Arc<SetLayout>),
    PipelineLayout(Vec<Option<Arc<SetLayout>>>),
    /// Its sets are in `Objects::descriptor_pools`.
    DescriptorPool,
    /// Only in what a `Lookup` gives: the sets have a table of their own.
    DescriptorSet(Arc<Set>),
    Template(Arc<Template>),
    CommandPool(Box<CommandPool>),
    RenderPass {
        /// By subpass; empty without multiview.
        view_masks: Vec<u32>,
    },
    Semaphore(Box<Semaphore>),
    Event(Event),
    Fence(Fence),
    Swapchain {
        images: Vec<vk::Image>,
    },
}

pub struct CommandPool {
    pub queue: QueueUse,
    pub buffers: FxHashSet<u64>,
    /// The epoch of its last reset: what was recorded before can no longer be submitted.
    pub reset_at: u64,
}

/// Where the command buffers of a pool run.
#[derive(Clone, Copy)]
pub struct QueueUse {
    pub family: u32,
    pub is_protected: bool,
}

impl ObjectKind {
    pub fn resource(&mut self) -> Option<&mut Resource> {
        match self {
            Self::Resource(resource) => Some(resource),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Objects {
    live: DashMap<Key, Arc<Object>, FxBuildHasher>,
    history: Mutex<History>,
    pub descriptors: Descriptors,
    pub descriptor_pools: descriptors::counted::Counted<Mutex<DescriptorPool>>,
}

impl Objects {
    pub fn insert(&self, key: impl Into<Key>, kind: ObjectKind) {
        let key = key.into();
        if key.handle == 0 {
            return;
        }
        match self.live.entry(key) {
            Entry::Occupied(equal) if equal.get().state.lock().add_copy(&kind) => {}
            entry => _ = entry.insert(Object::new(key::next_epoch(), key, None, None, kind)),
        }
    }

    /// `change` must not use the table.
    pub fn attachments<T>(
        &self,
        key: impl Into<Key>,
        change: impl FnOnce(&mut Attachments) -> Option<T>,
    ) -> Option<T> {
        change(&mut self.live.get(&key.into())?.state.lock().attachments)
    }

    pub fn attach(&self, key: impl Into<Key>, added: Attachments) {
        if !added.is_empty()
            && let Some(object) = self.live.get(&key.into())
        {
            object.state.lock().attachments.merge(added);
        }
    }

    /// For the end of the device, as the application may have left objects behind.
    pub fn drop_attachments(&self) {
        (self.live.iter()).for_each(|it| it.state.lock().attachments = Attachments::default());
    }

    pub fn get(&self, key: impl Into<Key>) -> Option<Arc<Object>> {
        self.live.get(&key.into()).map(|object| Arc::clone(&object))
    }

    /// `change` must not use the table.
    pub fn update<T>(
        &self,
        key: impl Into<Key>,
        change: impl FnOnce(&mut ObjectKind) -> Option<T>,
    ) -> Option<T> {
        change(&mut self.live.get(&key.into())?.state.lock().kind)
    }

    /// Moves an object to the history, unless an equal one still has its handle. It comes before the
    /// driver's destruction, after which another thread may be given the same handle.
    pub fn retire(&self, key: Key, pending: &Pending) -> Option<Arc<Object>> {
        // Held throughout, so that a dump finds the object in one place or the other.
        let mut history = self.history.lock();
        let last = self.live.remove_if(&key, |_, object| {
            let mut state = object.state.lock();
            let left = state.further_copies.checked_sub(1);
            state.further_copies = left.unwrap_or(0);
            left.is_none()
        });
        let Some((_, object)) = last else {
            return self.get(key);
        };
        object.state.lock().death = Some(Arc::new(Death::now(pending)));
        history.push(Arc::clone(&object), pending);
        Some(object)
    }
}

impl State {
    /// Counts a new object with this one's handle, unless that shows this one to be gone.
    fn add_copy(&mut self, new: &ObjectKind) -> bool {
        match (&mut self.kind, new) {
            // A driver may free a retired swapchain's images early.
            (ObjectKind::Resource(image), _) if image.swapchain != vk::SwapchainKHR::null() => {
                return false;
            }
            // Either may outlive what the other is a view of.
            (ObjectKind::View { of }, ObjectKind::View { of: other }) => keep_if_shared(of, other),
            (ObjectKind::Resource(own), ObjectKind::Resource(other)) if other.backing.is_some() => {
                keep_if_shared(&mut own.backing, &other.backing)
            }
            _ => {}
        }
        self.further_copies += 1;
        true
    }
}

fn keep_if_shared(own: &mut Option<Arc<Object>>, other: &Option<Arc<Object>>) {
    own.take_if(|own| other.as_ref().is_none_or(|other| !Arc::ptr_eq(own, other)));
}

impl Object {
    fn new(
        id: u64,
        key: Key,
        name: Option<String>,
        death: Option<Arc<Death>>,
        kind: ObjectKind,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            key,
            state: Mutex::new(State {
                name,
                death,
                kind,
                declared: None,
                attachments: Attachments::default(),
                further_copies: 0,
            }),
            query_turn: Mutex::new(()),
        })
    }

    /// Runs a call of the application's that must not overlap a query of the layer's. Such a call
    /// cannot be left out, so it does go ahead once the query has been stuck for as long as a hang.
    pub fn exclusively<T>(&self, call: impl FnOnce() -> T) -> T {
        let _turn = self.query_turn.try_lock_for(STUCK_QUERY);
        call()
    }

    pub fn is_destroyed(&self) -> bool {
        self.state.lock().death.is_some()
    }

    pub fn as_resource<T>(&self, change: impl FnOnce(&mut Resource) -> T) -> Option<T> {
        self.state.lock().kind.resource().map(change)
    }

    /// Says whether the driver may destroy it, which it may not under a query of the layer's. No
    /// query starts once the object has been retired.
    pub fn outlast_queries(&self) -> bool {
        let is_free = self.query_turn.try_lock_for(SLOW_QUERY).is_some();
        if !is_free {
            log::warn(format_args!(
                "a query is stuck in the driver; leaking a {:?} rather than destroying it under that thread",
                self.key.object_type
            ));
        }
        is_free
    }

    /// Runs a query of the layer's own, if the object is alive and not in use.
    pub fn query<T>(&self, query: impl FnOnce() -> T) -> Option<T> {
        let _turn = self.query_turn.try_lock()?;
        (!self.is_destroyed()).then(query)
    }
}

//! The table of Vulkan objects. It outlives them for a while, so that pending work can be explained.

pub mod descriptors;
mod history;
pub mod memory;
pub mod names;
pub mod pipeline_parts;
pub mod pipelines;
pub mod resources;
pub mod shaders;
pub mod swapchains;
pub mod sync;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ash::vk::{self, Handle};
use crashtrace_dump::ShaderUse;
use crashtrace_shaderdb::ShaderHash;
use dashmap::DashMap;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::device::Device;
pub use history::Death;
use history::History;

/// Rises with each creation and destruction. Drivers reuse handles, so a handle names an object
/// only together with an epoch.
static EPOCH: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

pub fn next_epoch() -> u64 {
    EPOCH.fetch_add(1, Relaxed) + 1
}

/// Whether objects of this type take up addresses.
pub fn has_memory(object_type: vk::ObjectType) -> bool {
    use vk::ObjectType as Type;
    matches!(
        object_type,
        Type::BUFFER | Type::IMAGE | Type::DEVICE_MEMORY | Type::ACCELERATION_STRUCTURE_KHR
    )
}

/// Whether destroying one too early is a cause that a report may name.
fn is_used_by_shaders(object_type: vk::ObjectType) -> bool {
    use vk::ObjectType as Type;
    has_memory(object_type) || matches!(object_type, Type::IMAGE_VIEW | Type::BUFFER_VIEW)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub object_type: vk::ObjectType,
    pub handle: u64,
}

impl Key {
    pub fn new(object_type: vk::ObjectType, handle: u64) -> Self {
        Self {
            object_type,
            handle,
        }
    }
}

impl<H: Handle> From<H> for Key {
    fn from(handle: H) -> Self {
        Self::new(H::TYPE, handle.as_raw())
    }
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
    pub kind: Kind,
}

pub enum Kind {
    /// A buffer, an image, an acceleration structure or memory.
    Resource(Box<resources::Resource>),
    View {
        of: Option<Arc<Object>>,
    },
    Sampler,
    Framebuffer {
        views: Vec<u64>,
    },
    ShaderModule(ShaderHash),
    Pipeline(Vec<ShaderUse>),
    ShaderObject(Box<ShaderUse>),
    DeferredOperation(Option<pipelines::Deferred>),
    SetLayout(Arc<descriptors::SetLayout>),
    PipelineLayout(Vec<Option<Arc<descriptors::SetLayout>>>),
    DescriptorPool(descriptors::Pool),
    /// Only in what `Objects::all` gives: the sets have a table of their own.
    DescriptorSet(Arc<descriptors::Set>),
    Template(Arc<descriptors::Template>),
    CommandPool(crate::record::buffer::Pool),
    Semaphore(sync::Semaphore),
    Event(sync::Event),
    Fence(sync::Fence),
    Swapchain {
        images: Vec<vk::Image>,
    },
}

#[derive(Default)]
pub struct Objects {
    live: DashMap<Key, Arc<Object>, FxBuildHasher>,
    history: Mutex<History>,
    pub descriptors: descriptors::Descriptors,
}

impl Objects {
    pub fn insert(&self, key: impl Into<Key>, kind: Kind) {
        let key = key.into();
        if key.handle != 0 {
            self.live
                .insert(key, Object::new(next_epoch(), key, None, None, kind));
        }
    }

    pub fn get(&self, key: impl Into<Key>) -> Option<Arc<Object>> {
        self.live.get(&key.into()).map(|object| Arc::clone(&object))
    }

    /// `change` must not use the table.
    pub fn update<T>(
        &self,
        key: impl Into<Key>,
        change: impl FnOnce(&mut Kind) -> Option<T>,
    ) -> Option<T> {
        change(&mut self.live.get(&key.into())?.state.lock().kind)
    }

    /// Moves objects to the history. It comes before the driver's destruction, after which
    /// another thread may be given the same handle.
    pub fn bury(&self, device: &Device, keys: impl IntoIterator<Item = Key>) {
        let mut death = None;
        for (_, object) in keys.into_iter().filter_map(|key| self.live.remove(&key)) {
            let death = death.get_or_insert_with(|| Arc::new(Death::now(device)));
            object.exclusively(|| object.state.lock().death = Some(Arc::clone(death)));
            self.history.lock().push(object, &device.queues);
        }
    }

    /// Every object, alive or remembered, and how many frees have been forgotten.
    pub fn all(&self) -> (Vec<Arc<Object>>, u64) {
        let mut all: Vec<_> = self.live.iter().map(|object| Arc::clone(&object)).collect();
        all.extend(self.descriptors.objects());
        let history = self.history.lock();
        all.extend(history.objects().cloned());
        (all, history.forgotten_frees)
    }
}

impl Object {
    fn new(
        id: u64,
        key: Key,
        name: Option<String>,
        death: Option<Arc<Death>>,
        kind: Kind,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            key,
            state: Mutex::new(State { name, death, kind }),
            query_turn: Mutex::new(()),
        })
    }

    /// Runs a call of the application's that must not overlap a query of the layer's. A query that
    /// is stuck in the driver does not hold the application up.
    pub fn exclusively<T>(&self, call: impl FnOnce() -> T) -> T {
        let _turn = self.query_turn.try_lock_for(Duration::from_secs(1));
        call()
    }

    /// Runs a query of the layer's own, if the object is alive and not in use.
    pub fn query<T>(&self, query: impl FnOnce() -> T) -> Option<T> {
        let _turn = self.query_turn.try_lock()?;
        let is_alive = self.state.lock().death.is_none();
        is_alive.then(query)
    }
}

/// Tracks the object that a create call made, and gives that call's result back.
///
/// # Safety
/// On success, `out` points to the new handle.
pub unsafe fn created<H: Handle + Copy>(
    device: &Device,
    result: vk::Result,
    out: *const H,
    kind: impl FnOnce() -> Kind,
) -> vk::Result {
    if result == vk::Result::SUCCESS {
        // SAFETY: the caller's promise.
        device.track(|objects| objects.insert(unsafe { *out }, kind()));
    }
    result
}

/// This goes on after tracking has failed: else the poller would query destroyed semaphores, and a
/// reused handle would bring up another object's template or marker policy.
pub fn destroyed(device: &Device, key: impl Into<Key>) {
    let key = key.into();
    if is_used_by_shaders(key.object_type) && !device.crashes.is_lost() {
        // An event, a query or mapped memory may have told the application that its work is over.
        let poll = || crate::queues::fences::poll_for_application(device);
        device.health.run(crate::health::Feature::Submissions, poll);
    }
    crate::health::contain(|| device.objects.bury(device, [key]));
}

/// The hook of a create call that only has to note the new object.
macro_rules! create_hook {
    ($name:ident, $($next:ident).+ $(().$function:ident)?, $info:ty, $handle:ty, $kind:ident) => {
        unsafe extern "system" fn $name(
            handle: ash::vk::Device,
            info: *const $info,
            allocator: $crate::ffi::Allocator,
            out: *mut $handle,
        ) -> ash::vk::Result {
            // SAFETY: valid usage.
            unsafe {
                let Some(device) = $crate::device::of(handle) else { return $crate::hooks::UNKNOWN_DEVICE };
                let result = (device.next.$($next).+ $(().$function)?)(handle, info, allocator, out);
                $crate::objects::created(device, result, out, || $kind(device, &*info))
            }
        }
    };
}
pub(crate) use create_hook;

/// The hook of a destroy call that only has to note the object's end.
macro_rules! destroy_hook {
    ($name:ident, $($next:ident).+ $(().$function:ident)?, $handle:ty) => {
        unsafe extern "system" fn $name(handle: ash::vk::Device, object: $handle, allocator: $crate::ffi::Allocator) {
            // SAFETY: valid usage.
            unsafe {
                let Some(device) = $crate::device::of(handle) else { return };
                $crate::objects::destroyed(device, object);
                (device.next.$($next).+ $(().$function)?)(handle, object, allocator);
            }
        }
    };
}
pub(crate) use destroy_hook;

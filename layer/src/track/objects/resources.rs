//! Buffers, images, acceleration structures and memory.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::memory::Mapping;
use super::{Object, ObjectKind};

#[derive(Default)]
pub struct Resource {
    pub size: u64,
    pub address: Option<u64>,
    /// Held directly, so that freed memory is remembered for as long as something is bound to it.
    pub backing: Option<Arc<Object>>,
    pub backing_offset: u64,
    pub extent: Option<[u32; 3]>,
    /// A buffer that may be the source of a copy.
    pub can_copy_from: bool,
    /// A buffer that has a device address.
    pub is_addressable: bool,
    /// An image whose planes have separate memory.
    pub is_disjoint: bool,
    /// Of a presentable image: the swapchain that last listed it.
    pub swapchain: vk::SwapchainKHR,
    /// Of memory.
    pub mapping: Option<Box<Mapping>>,
    /// Of memory.
    pub heap: u8,
}

impl Resource {
    /// Its own address, or else the one that follows from what it is bound to.
    pub fn start(&self, limit: Duration) -> Option<u64> {
        self.address.or_else(
            || match &self.backing.as_ref()?.state.try_lock_for(limit)?.kind {
                ObjectKind::Resource(backing) => backing.address?.checked_add(self.backing_offset),
                _ => None,
            },
        )
    }
}

impl From<Resource> for ObjectKind {
    fn from(resource: Resource) -> Self {
        Self::Resource(Box::new(resource))
    }
}

//! What guarded shaders need of a device.

use std::mem::offset_of;

use ash::vk::{self, StructureType};
use ash::{ext, khr};

use super::Request;
use crate::guard::{Features, Plan};
use crate::{chain, ffi, log};

const BOOL: usize = size_of::<vk::Bool32>();
const HEADER: usize = size_of::<vk::BaseInStructure>();
const ADDRESSES_IN_1_2: usize =
    (offset_of!(vk::PhysicalDeviceVulkan12Features, buffer_device_address) - HEADER) / BOOL;
const MEMORY_MODEL_IN_1_2: usize =
    (offset_of!(vk::PhysicalDeviceVulkan12Features, vulkan_memory_model) - HEADER) / BOOL;
const MEMORY_MODEL: StructureType = StructureType::PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES;
const ADDRESSES: StructureType = StructureType::PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES;
const FEATURES_2: StructureType = StructureType::PHYSICAL_DEVICE_FEATURES_2;

type Core = vk::PhysicalDeviceFeatures;

macro_rules! enable_core {
    ($request:ident, $field:ident) => {
        $request.enable_core(offset_of!(Core, $field) / BOOL, |all| &mut all.$field)
    };
}

impl Request<'_> {
    /// With no plan, this enables nothing and only says whether a later run could guard.
    pub(super) fn choose_guard(&mut self, plan: &Result<Option<Plan>, String>) {
        self.capabilities.guard_gap = match (self.obstacle(), plan) {
            (Some(obstacle), _) => Some(obstacle.into()),
            (None, Ok(Some(plan))) if self.enable_addresses() && self.enable_device_scope() => {
                self.capabilities.guard = Some(plan.clone());
                let robustness2 = StructureType::PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_EXT;
                self.capabilities.guard_features = Features {
                    vertex_stores: enable_core!(self, vertex_pipeline_stores_and_atomics),
                    fragment_stores: enable_core!(self, fragment_stores_and_atomics),
                    int64: enable_core!(self, shader_int64),
                    robust_buffers: self.legacy_features().robust_buffer_access != 0
                        || self.chain.is_enabled(FEATURES_2, 0),
                    null_descriptors: self.chain.is_enabled(robustness2, 2),
                };
                None
            }
            (None, Ok(Some(_))) => Some(
                "bufferDeviceAddress or vulkanMemoryModelDeviceScope could not be enabled".into(),
            ),
            (None, Ok(None)) => None,
            (None, Err(why)) => {
                self.capabilities.guard_skipped = Some(why.clone());
                None
            }
        };
        // Whoever asked for guards would otherwise take their silence for a clean run.
        if let (Some(gap), Ok(Some(_))) = (&self.capabilities.guard_gap, plan) {
            log::warn(format_args!("no shader is guarded: {gap}"));
        }
    }

    fn obstacle(&self) -> Option<&'static str> {
        let info = self.original;
        // SAFETY: the create info is valid, as promised to `new`.
        let (queues, group) = unsafe {
            (
                ffi::slice(info.p_queue_create_infos, info.queue_create_info_count),
                chain::find::<vk::DeviceGroupDeviceCreateInfo>(info.p_next),
            )
        };
        let is_protected = |queue: &vk::DeviceQueueCreateInfo| {
            queue.flags.contains(vk::DeviceQueueCreateFlags::PROTECTED)
        };
        let knows_addresses = self.hardware.api_version >= vk::API_VERSION_1_2
            || self.hardware.offers(khr::buffer_device_address::NAME);
        if !knows_addresses || !self.hardware.features(self.instance, ADDRESSES)[0] {
            Some("the device lacks bufferDeviceAddress")
        } else if (self.capabilities).application_enabled(ext::buffer_device_address::NAME) {
            Some(
                "the application uses VK_EXT_buffer_device_address, which excludes the core feature",
            )
        } else if queues.iter().any(is_protected) {
            Some("the device has a protected queue, where a shader may not record a finding")
        } else if group.is_some_and(|group| group.physical_device_count > 1) {
            Some("the device is a group of several GPUs")
        } else {
            None
        }
    }

    fn enable_addresses(&mut self) -> bool {
        let version = self.hardware.api_version;
        let (features, member) = self.place_of(ADDRESSES, ADDRESSES_IN_1_2);
        // An addressable allocation needs a flag that came with device groups.
        let has_flags = version >= vk::API_VERSION_1_1
            || (self.instance.has_device_groups && self.extension(khr::device_group::NAME));
        has_flags
            && (version >= vk::API_VERSION_1_2 || self.extension(khr::buffer_device_address::NAME))
            && self.switch_on(features, member)
    }

    /// With the Vulkan memory model on, a guard's atomics need this in every module.
    fn enable_device_scope(&mut self) -> bool {
        let (features, model) = self.place_of(MEMORY_MODEL, MEMORY_MODEL_IN_1_2);
        !self.chain.is_enabled(features, model)
            || (self.hardware.features(self.instance, MEMORY_MODEL)[1]
                && self.switch_on(features, model + 1))
    }

    /// Where the first member of a Vulkan 1.2 feature struct goes: a chain may not hold both forms.
    fn place_of(&mut self, own: StructureType, in_aggregate: usize) -> (StructureType, usize) {
        let aggregate = StructureType::PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
        if self.chain.contains(aggregate) {
            (aggregate, in_aggregate)
        } else {
            (own, 0)
        }
    }

    fn switch_on(&mut self, features: StructureType, member: usize) -> bool {
        self.chain.is_enabled(features, member)
            || (self.may_add && self.chain.enable(features, &[member]))
    }

    /// Says whether the device will have this member of `VkPhysicalDeviceFeatures`.
    fn enable_core(&mut self, member: usize, field: fn(&mut Core) -> &mut vk::Bool32) -> bool {
        // SAFETY: the physical device belongs to the instance.
        let mut offered =
            unsafe { (self.instance.next).get_physical_device_features(self.hardware.handle) };
        if *field(&mut offered) == 0 {
            return false;
        }
        if self.chain.contains(FEATURES_2) {
            return self.switch_on(FEATURES_2, member);
        }
        let mut features = self.features.unwrap_or_else(|| self.legacy_features());
        if self.may_add {
            *field(&mut features) = vk::TRUE;
            self.features = Some(features);
        }
        *field(&mut features) != 0
    }

    fn legacy_features(&self) -> Core {
        // SAFETY: the create info is valid, as promised to `new`.
        let given = unsafe { self.original.p_enabled_features.as_ref() };
        given.copied().unwrap_or_default()
    }
}

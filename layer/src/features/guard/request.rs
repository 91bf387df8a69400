//! What guarded shaders need of a device.

use std::mem::offset_of;

use ash::vk::StructureType;
use ash::{ext, khr, vk};

use super::plan::Plan;
use crate::vk::{CoreFeatures, FEATURES_2, Request, log};

const BOOL: usize = size_of::<vk::Bool32>();
const HEADER: usize = size_of::<vk::BaseInStructure>();
const ADDRESSES_IN_1_2: usize =
    (offset_of!(vk::PhysicalDeviceVulkan12Features, buffer_device_address) - HEADER) / BOOL;
const MEMORY_MODEL_IN_1_2: usize =
    (offset_of!(vk::PhysicalDeviceVulkan12Features, vulkan_memory_model) - HEADER) / BOOL;
const MEMORY_MODEL: StructureType = StructureType::PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES;
const ADDRESSES: StructureType = StructureType::PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES;

macro_rules! enable_core {
    ($request:ident, $field:ident) => {
        $request.enable_core(offset_of!(CoreFeatures, $field) / BOOL, |all| {
            &mut all.$field
        })
    };
}

/// What the device was created with, as far as guarded shaders care.
#[derive(Clone, Copy, Default)]
pub struct ShaderFeatures {
    /// Stores in the stages before the rasteriser, and in the fragment stage.
    pub vertex_stores: bool,
    pub fragment_stores: bool,
    pub int64: bool,
    pub robust_buffers: bool,
    pub null_descriptors: bool,
}

/// With an empty plan, this enables nothing and only says why a later run could not guard.
pub fn enable_features(request: &mut Request, plan: &Plan) -> Result<ShaderFeatures, &'static str> {
    let mut gap = obstacle(request);
    if plan.is_empty() {
        return gap.map_or(Ok(ShaderFeatures::default()), Err);
    }
    if gap.is_none() && !(enable_addresses(request) && enable_device_scope(request)) {
        gap = Some("bufferDeviceAddress or vulkanMemoryModelDeviceScope could not be enabled");
    }
    if let Some(gap) = gap {
        // Whoever asked for guards would otherwise take their silence for a clean run.
        log::warn(format_args!("no shader is guarded: {gap}"));
        return Err(gap);
    }
    request.capabilities.rewritten_shaders = plan.candidates();
    let robustness2 = StructureType::PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_EXT;
    Ok(ShaderFeatures {
        vertex_stores: enable_core!(request, vertex_pipeline_stores_and_atomics),
        fragment_stores: enable_core!(request, fragment_stores_and_atomics),
        int64: enable_core!(request, shader_int64),
        robust_buffers: request.legacy_features().robust_buffer_access != 0
            || request.chain.is_enabled(FEATURES_2, 0),
        null_descriptors: request.chain.is_enabled(robustness2, 2),
    })
}

fn obstacle(request: &Request) -> Option<&'static str> {
    let knows_addresses = request.hardware.api_version >= vk::API_VERSION_1_2
        || request.hardware.offers(khr::buffer_device_address::NAME);
    if !knows_addresses || !request.hardware.features(request.instance, ADDRESSES)[0] {
        Some("the device lacks bufferDeviceAddress")
    } else if (request.capabilities).application_enabled(ext::buffer_device_address::NAME) {
        Some("the application uses VK_EXT_buffer_device_address, which excludes the core feature")
    } else if request.capabilities.has_protected_queue {
        Some("the device has a protected queue, where a shader may not record a finding")
    } else if request.capabilities.is_group {
        Some("the device is a group of several GPUs")
    } else {
        None
    }
}

fn enable_addresses(request: &mut Request) -> bool {
    let version = request.hardware.api_version;
    let (features, member) = place_of(request, ADDRESSES, ADDRESSES_IN_1_2);
    // An addressable allocation needs a flag that came with device groups.
    let has_flags = version >= vk::API_VERSION_1_1
        || (request.instance.has_device_groups && request.extension(khr::device_group::NAME));
    has_flags
        && (version >= vk::API_VERSION_1_2 || request.extension(khr::buffer_device_address::NAME))
        && request.switch_on(features, member)
}

/// With the Vulkan memory model on, a guard's atomics need this in every module.
fn enable_device_scope(request: &mut Request) -> bool {
    let (features, model) = place_of(request, MEMORY_MODEL, MEMORY_MODEL_IN_1_2);
    !request.chain.is_enabled(features, model)
        || (request.hardware.features(request.instance, MEMORY_MODEL)[1]
            && request.switch_on(features, model + 1))
}

/// Where the first member of a Vulkan 1.2 feature struct goes: a chain may not hold both forms.
fn place_of(
    request: &mut Request,
    own: StructureType,
    in_aggregate: usize,
) -> (StructureType, usize) {
    let aggregate = StructureType::PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
    if request.chain.contains(aggregate) {
        (aggregate, in_aggregate)
    } else {
        (own, 0)
    }
}

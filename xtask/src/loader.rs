//! The loader's types, by bindgen over vk_layer.h.

use std::path::Path;

use anyhow::{Context, Result};
use bindgen::callbacks::{DeriveTrait, ImplementsTrait, ParseCallbacks};

/// Vulkan's own types come from ash, so that they are the same everywhere in the layer.
const PRELUDE: &str = "use ash::vk::{
    AllocationCallbacks, Device as VkDevice, DeviceCreateInfo, Flags as VkFlags, Instance as VkInstance,
    PFN_vkVoidFunction, PhysicalDevice as VkPhysicalDevice, Result as VkResult, StructureType as VkStructureType,
};

type VkAllocationCallbacks = AllocationCallbacks<'static>;
type VkDeviceCreateInfo = DeviceCreateInfo<'static>;
type PFN_vkDestroyDevice = Option<ash::vk::PFN_vkDestroyDevice>;
type PFN_vkGetDeviceProcAddr = Option<ash::vk::PFN_vkGetDeviceProcAddr>;
type PFN_vkGetInstanceProcAddr = Option<ash::vk::PFN_vkGetInstanceProcAddr>;";

const TYPES: &str = "VkNegotiateLayer.*|VkLayer(Instance|Device)(CreateInfo|Link_?)|VkLayerFunction_?|\
    VkLoaderFeatureFlags|PFN_GetPhysicalDeviceProcAddr|PFN_vkSet.*LoaderData|PFN_vkLayer.*";

#[derive(Debug)]
struct AshTypesAreCopy;

impl ParseCallbacks for AshTypesAreCopy {
    fn blocklisted_type_implements_trait(
        &self,
        _: &str,
        derived: DeriveTrait,
    ) -> Option<ImplementsTrait> {
        (derived == DeriveTrait::Copy).then_some(ImplementsTrait::Yes)
    }
}

pub fn bindings(include: &Path) -> Result<String> {
    let bindings = bindgen::builder()
        .header(include.join("vulkan/vk_layer.h").to_string_lossy())
        .clang_arg(format!("-I{}", include.display()))
        .allowlist_type(TYPES)
        .allowlist_recursively(false)
        .parse_callbacks(Box::new(AshTypesAreCopy))
        .raw_line(PRELUDE)
        .prepend_enum_name(false)
        .layout_tests(false)
        .generate_comments(false)
        .disable_header_comment()
        .generate()
        .context("bindgen failed; it needs libclang")?;
    // VKAPI_PTR is stdcall on 32-bit Windows.
    Ok(bindings
        .to_string()
        .replace("extern \"C\"", "extern \"system\""))
}

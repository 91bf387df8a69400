//! The functions of the next layer.

use std::ffi::{CStr, CString, c_void};
use std::ptr;

use ash::{amd, ext, khr, nv, vk};

use super::capabilities::Capabilities;
use crate::vk::ffi::AnyFunction;
use crate::vk::generated::calls::CALLS;
use crate::vk::generated::commands::COMMANDS;
use crate::vk::instance::Instance;
use crate::vk::khr_fault::FaultQueries;

/// With a part of their commands' names. Where the application has enabled one, the layer calls
/// by the extension's name too, as a layer below may be too old to know the core one.
const KEPT_BY_APPLICATIONS: [(&CStr, &str); 4] = [
    (khr::push_descriptor::NAME, "PushDescriptor"),
    (khr::synchronization2::NAME, "Barrier2"),
    (khr::synchronization2::NAME, "Timestamp2"),
    (khr::timeline_semaphore::NAME, "Semaphore"),
];

/// In the tables of ash, a function that the next layer lacks is a stub that panics. The layer calls
/// one of them only where its extension is enabled.
pub struct Functions {
    pub proc_addr: vk::PFN_vkGetDeviceProcAddr,
    /// What the hooks pass their calls on to, in the order of `COMMANDS` and `CALLS`.
    pub commands: Box<[Option<AnyFunction>; COMMANDS.len()]>,
    pub calls: Box<[Option<AnyFunction>; CALLS.len()]>,
    pub core: ash::Device,
    pub buffer_marker: amd::buffer_marker::DeviceFn,
    pub build_sizes: Option<vk::PFN_vkGetAccelerationStructureBuildSizesKHR>,
    pub set_layout_size: Option<vk::PFN_vkGetDescriptorSetLayoutSizeEXT>,
    pub binding_offset: Option<vk::PFN_vkGetDescriptorSetLayoutBindingOffsetEXT>,
    pub checkpoints: nv::device_diagnostic_checkpoints::DeviceFn,
    pub deferred: khr::deferred_host_operations::DeviceFn,
    pub ext_fault: ext::device_fault::DeviceFn,
    pub fence_fd: khr::external_fence_fd::DeviceFn,
    pub khr_fault: Option<FaultQueries>,
    pub push_descriptor: khr::push_descriptor::DeviceFn,
    pub shader_object: ext::shader_object::DeviceFn,
    /// The test layer, or a model of the kernel, is below.
    pub simulated: bool,
}

impl Functions {
    /// # Safety
    /// `device` is alive, and `proc_addr` is the next layer's.
    pub unsafe fn load(
        instance: &Instance,
        device: vk::Device,
        api_version: u32,
        capabilities: &Capabilities,
        proc_addr: vk::PFN_vkGetDeviceProcAddr,
    ) -> Self {
        // SAFETY: the instance and the device are alive, and each look-up is the next layer's.
        let exact = |name: &CStr| unsafe {
            // As the loader does: the commands of an instance extension come from the instance.
            let of_instance = name.to_string_lossy().contains("DebugUtils");
            let found =
                of_instance.then(|| (instance.next_proc_addr)(instance.handle, name.as_ptr()));
            found.flatten().or_else(|| proc_addr(device, name.as_ptr()))
        };
        let own_name =
            |name: &CStr| exact(name).map_or(ptr::null(), |function| function as *const c_void);
        // The version decides between a command's core and extension names, as drivers and layers hand
        // out names that the application may not use.
        let promoted_in = |version: u32| {
            move |name: &CStr| {
                let name = name.to_string_lossy();
                let is_of_own_extension = (KEPT_BY_APPLICATIONS.iter()).any(|(extension, part)| {
                    name.contains(part) && capabilities.application_enabled(extension)
                });
                let suffixes = if api_version >= version && !is_of_own_extension {
                    ["", "KHR", "EXT"]
                } else {
                    ["KHR", "EXT", ""]
                };
                let names = suffixes.map(|suffix| {
                    CString::new(format!("{}{suffix}", name.trim_end_matches("KHR")))
                });
                let mut functions = names.iter().flatten().map(|name| own_name(name));
                functions
                    .find(|function| !function.is_null())
                    .unwrap_or(ptr::null())
            }
        };
        Self {
            proc_addr,
            commands: Box::new(std::array::from_fn(|index| exact(COMMANDS[index].name))),
            calls: Box::new(std::array::from_fn(|index| exact(CALLS[index]))),
            core: ash::Device::from_parts_1_3(
                device,
                ash::DeviceFnV1_0::load(own_name),
                ash::DeviceFnV1_1::load(promoted_in(vk::API_VERSION_1_1)),
                ash::DeviceFnV1_2::load(promoted_in(vk::API_VERSION_1_2)),
                ash::DeviceFnV1_3::load(promoted_in(vk::API_VERSION_1_3)),
            ),
            buffer_marker: amd::buffer_marker::DeviceFn::load(own_name),
            // SAFETY: the field has the type of the function of this name.
            build_sizes: unsafe { typed(exact(c"vkGetAccelerationStructureBuildSizesKHR")) },
            // SAFETY: the field has the type of the function of this name.
            set_layout_size: unsafe { typed(exact(c"vkGetDescriptorSetLayoutSizeEXT")) },
            // SAFETY: the field has the type of the function of this name.
            binding_offset: unsafe { typed(exact(c"vkGetDescriptorSetLayoutBindingOffsetEXT")) },
            checkpoints: nv::device_diagnostic_checkpoints::DeviceFn::load(own_name),
            deferred: khr::deferred_host_operations::DeviceFn::load(own_name),
            ext_fault: ext::device_fault::DeviceFn::load(own_name),
            fence_fd: khr::external_fence_fd::DeviceFn::load(own_name),
            // SAFETY: `exact` gives the function of each name.
            khr_fault: unsafe { FaultQueries::load(exact) },
            push_descriptor: khr::push_descriptor::DeviceFn::load(promoted_in(
                vk::make_api_version(0, 1, 4, 0),
            )),
            shader_object: ext::shader_object::DeviceFn::load(own_name),
            simulated: exact(c"vkCrashtraceSimulated").is_some()
                || std::env::var_os("CRASHTRACE_TEST_SIMULATED").is_some(),
        }
    }
}

/// # Safety
/// `F` is the type of a pointer to that function.
unsafe fn typed<F>(function: Option<AnyFunction>) -> Option<F> {
    // SAFETY: the function has this type, as required.
    function.map(|it| unsafe { std::mem::transmute_copy(&it) })
}

//! The functions of the next layer.

use std::ffi::{CStr, CString, c_void};
use std::ptr;

use ash::{amd, ext, khr, nv, vk};

use crate::crash::khr_fault;
use crate::ffi::AnyFunction;
use crate::generated::{commands::COMMANDS, loss::LOSS_HOOKS};
use crate::instance::Instance;

/// A function that the next layer lacks is a stub that panics. No hook for it is handed out, and
/// the layer calls one of its own accord only where it enabled the extension.
pub struct Functions {
    pub proc_addr: vk::PFN_vkGetDeviceProcAddr,
    /// By the index of the generated tables.
    pub commands: Vec<Option<AnyFunction>>,
    pub loss_calls: Vec<Option<AnyFunction>>,
    pub core: ash::Device,
    pub acceleration_structure: khr::acceleration_structure::DeviceFn,
    pub buffer_marker: amd::buffer_marker::DeviceFn,
    pub checkpoints: nv::device_diagnostic_checkpoints::DeviceFn,
    pub debug_marker: ext::debug_marker::DeviceFn,
    pub debug_utils: ext::debug_utils::DeviceFn,
    pub deferred: khr::deferred_host_operations::DeviceFn,
    pub ext_fault: ext::device_fault::DeviceFn,
    pub khr_fault: Option<khr_fault::Functions>,
    pub map_memory2: khr::map_memory2::DeviceFn,
    pub ray_tracing: khr::ray_tracing_pipeline::DeviceFn,
    pub ray_tracing_nv: nv::ray_tracing::DeviceFn,
    pub semaphore_fd: khr::external_semaphore_fd::DeviceFn,
    pub semaphore_win32: khr::external_semaphore_win32::DeviceFn,
    pub shader_object: ext::shader_object::DeviceFn,
    pub swapchain: khr::swapchain::DeviceFn,
    /// The crashtrace test layer is below.
    pub simulated: bool,
}

impl Functions {
    /// `shim` may give a function to stand in for one that the next layer has.
    ///
    /// # Safety
    /// `device` is alive, and `proc_addr` is the next layer's.
    pub unsafe fn load(
        instance: &Instance,
        device: vk::Device,
        api_version: u32,
        proc_addr: vk::PFN_vkGetDeviceProcAddr,
        shim: fn(&CStr) -> Option<AnyFunction>,
    ) -> Self {
        // SAFETY: the caller's promise.
        let exact = |name: &CStr| unsafe {
            // As the loader does: the commands of an instance extension come from the instance.
            let of_instance = name.to_string_lossy().contains("DebugUtils");
            let found =
                of_instance.then(|| (instance.next_proc_addr)(instance.handle, name.as_ptr()));
            let next = found
                .flatten()
                .or_else(|| proc_addr(device, name.as_ptr()))?;
            shim(name).or(Some(next))
        };
        let own_name =
            |name: &CStr| exact(name).map_or(ptr::null(), |function| function as *const c_void);
        // One hook serves a command's core and extension names. The version decides which goes
        // down, as drivers and layers hand out names that the application may not use.
        let promoted_in = |version: u32| {
            move |name: &CStr| {
                let name = name.to_string_lossy();
                let suffixes = if api_version >= version {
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
            commands: COMMANDS
                .iter()
                .map(|command| exact(command.hook.name))
                .collect(),
            loss_calls: LOSS_HOOKS.iter().map(|hook| exact(hook.name)).collect(),
            core: ash::Device::from_parts_1_3(
                device,
                ash::DeviceFnV1_0::load(own_name),
                ash::DeviceFnV1_1::load(promoted_in(vk::API_VERSION_1_1)),
                ash::DeviceFnV1_2::load(promoted_in(vk::API_VERSION_1_2)),
                ash::DeviceFnV1_3::load(promoted_in(vk::API_VERSION_1_3)),
            ),
            acceleration_structure: khr::acceleration_structure::DeviceFn::load(own_name),
            buffer_marker: amd::buffer_marker::DeviceFn::load(own_name),
            checkpoints: nv::device_diagnostic_checkpoints::DeviceFn::load(own_name),
            debug_marker: ext::debug_marker::DeviceFn::load(own_name),
            debug_utils: ext::debug_utils::DeviceFn::load(own_name),
            deferred: khr::deferred_host_operations::DeviceFn::load(own_name),
            ext_fault: ext::device_fault::DeviceFn::load(own_name),
            // SAFETY: `exact` gives the function of each name.
            khr_fault: unsafe { khr_fault::Functions::load(exact) },
            map_memory2: khr::map_memory2::DeviceFn::load(promoted_in(vk::make_api_version(
                0, 1, 4, 0,
            ))),
            ray_tracing: khr::ray_tracing_pipeline::DeviceFn::load(own_name),
            ray_tracing_nv: nv::ray_tracing::DeviceFn::load(own_name),
            semaphore_fd: khr::external_semaphore_fd::DeviceFn::load(own_name),
            semaphore_win32: khr::external_semaphore_win32::DeviceFn::load(own_name),
            shader_object: ext::shader_object::DeviceFn::load(own_name),
            swapchain: khr::swapchain::DeviceFn::load(own_name),
            simulated: exact(c"vkCrashtraceSimulated").is_some(),
        }
    }

    pub fn v1_0(&self) -> &ash::DeviceFnV1_0 {
        self.core.fp_v1_0()
    }

    pub fn v1_1(&self) -> &ash::DeviceFnV1_1 {
        self.core.fp_v1_1()
    }

    pub fn v1_2(&self) -> &ash::DeviceFnV1_2 {
        self.core.fp_v1_2()
    }

    pub fn v1_3(&self) -> &ash::DeviceFnV1_3 {
        self.core.fp_v1_3()
    }
}

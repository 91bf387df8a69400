//! What the loader calls to find the layer's hooks.

use std::ffi::{CStr, c_char};

use ash::vk;

use crate::generated::loader::{LAYER_NEGOTIATE_INTERFACE_STRUCT, VkNegotiateLayerInterface};
use crate::hooks::{self, Hook};
use crate::{device, instance};

const INTERFACE_VERSION: u32 = 2;

/// These keep the chain whole, so they are in place even when the layer is disabled.
static INSTANCE_HOOKS: [Hook; 5] = [
    Hook::new(c"vkGetInstanceProcAddr", get_instance_proc_addr as _),
    Hook::new(
        c"vk_layerGetPhysicalDeviceProcAddr",
        get_physical_device_proc_addr as _,
    ),
    Hook::new(c"vkCreateInstance", instance::create_instance as _),
    Hook::new(c"vkDestroyInstance", instance::destroy_instance as _),
    Hook::new(c"vkCreateDevice", device::create_device as _),
];
static DEVICE_HOOKS: [Hook; 2] = [
    Hook::new(c"vkGetDeviceProcAddr", get_device_proc_addr as _),
    Hook::new(c"vkDestroyDevice", device::destroy_device as _),
];

/// # Safety
/// `interface` is null or points to the loader's negotiation struct.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn vkNegotiateLoaderLayerInterfaceVersion(
    interface: *mut VkNegotiateLayerInterface,
) -> vk::Result {
    // SAFETY: the caller's promise.
    let Some(interface) = (unsafe { interface.as_mut() }) else {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    };
    if interface.sType != LAYER_NEGOTIATE_INTERFACE_STRUCT
        || interface.loaderLayerInterfaceVersion < INTERFACE_VERSION
    {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    interface.loaderLayerInterfaceVersion = INTERFACE_VERSION;
    interface.pfnGetInstanceProcAddr = Some(get_instance_proc_addr);
    interface.pfnGetDeviceProcAddr = Some(get_device_proc_addr);
    interface.pfnGetPhysicalDeviceProcAddr = Some(get_physical_device_proc_addr);
    vk::Result::SUCCESS
}

unsafe extern "system" fn get_instance_proc_addr(
    handle: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: valid usage.
    let (name, instance) = unsafe { (CStr::from_ptr(name.as_ref()?), instance::of(handle)) };
    if let Some(hook) =
        hooks::find(&INSTANCE_HOOKS, name).or_else(|| hooks::find(&DEVICE_HOOKS, name))
    {
        return Some(hook);
    }
    let instance = instance?;
    // SAFETY: the application's own call, passed on.
    let next = unsafe { (instance.next_proc_addr)(handle, name.as_ptr()) }?;
    // The loader fills a device's debug-utils entries from here.
    Some(
        hooks::device_hook(name)
            .filter(|_| instance.enabled)
            .unwrap_or(next),
    )
}

unsafe extern "system" fn get_physical_device_proc_addr(
    handle: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader's own call, passed on.
    unsafe { (instance::of(handle)?.next_physical_device_proc_addr?)(handle, name) }
}

unsafe extern "system" fn get_device_proc_addr(
    handle: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: valid usage.
    let (name, device) = unsafe { (CStr::from_ptr(name.as_ref()?), device::of(handle)) };
    if let Some(hook) = hooks::find(&DEVICE_HOOKS, name) {
        return Some(hook);
    }
    let device = device?;
    let enabled = device.instance.enabled;
    let own = hooks::find(&crate::sdk::HOOKS, name);
    let own = own.or_else(|| hooks::find(&instance::doctor::HOOKS, name));
    if let Some(hook) = own.filter(|_| enabled) {
        return Some(hook);
    }
    if device.hides(name) {
        return None;
    }
    // SAFETY: the application's own call, passed on.
    let next = unsafe { (device.next.proc_addr)(handle, name.as_ptr()) }?;
    let hook = hooks::device_hook(name).filter(|_| enabled);
    if hook.is_none() && name.to_bytes().starts_with(b"vkCmd") {
        device
            .unhooked_commands
            .lock()
            .insert(name.to_string_lossy().into_owned());
    }
    Some(hook.unwrap_or(next))
}

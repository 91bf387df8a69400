//! Debug names, from `VK_EXT_debug_utils` and `VK_EXT_debug_marker`.

use ash::vk::{self, Handle, ObjectType};

use super::Key;
use crate::device::{self, Device};
use crate::hooks::{UNKNOWN_DEVICE, hook_table};
use crate::{ffi, record};

hook_table! {
    set_name: c"vkSetDebugUtilsObjectNameEXT",
    set_marker_name: c"vkDebugMarkerSetObjectNameEXT",
}

fn rename(device: &Device, key: Key, name: Option<String>) {
    let name = name.filter(|name| !name.is_empty());
    device.track(|objects| {
        match key.object_type {
            ObjectType::COMMAND_BUFFER => *record::buffer::share(key.handle)?.name.lock() = name,
            ObjectType::DESCRIPTOR_SET => {
                *objects
                    .descriptors
                    .share_set(Handle::from_raw(key.handle))?
                    .name
                    .lock() = name
            }
            ObjectType::QUEUE => {
                device
                    .queues
                    .find(vk::Queue::from_raw(key.handle))?
                    .state
                    .lock()
                    .name = name
            }
            _ => objects.get(key)?.state.lock().name = name,
        }
        Some(())
    });
}

/// Naming needs the object to itself, like the layer's queries.
fn exclusively(device: &Device, key: Key, call: impl FnOnce() -> vk::Result) -> vk::Result {
    match device.objects.get(key) {
        Some(object) => object.exclusively(call),
        None => call(),
    }
}

unsafe extern "system" fn set_name(
    handle: vk::Device,
    info: *const vk::DebugUtilsObjectNameInfoEXT,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let key = Key::new((*info).object_type, (*info).object_handle);
        rename(device, key, ffi::text((*info).p_object_name));
        exclusively(device, key, || {
            (device.next.debug_utils.set_debug_utils_object_name_ext)(handle, info)
        })
    }
}

unsafe extern "system" fn set_marker_name(
    handle: vk::Device,
    info: *const vk::DebugMarkerObjectNameInfoEXT,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        // The two enums agree on the other types that the layer tracks.
        let object_type = match (*info).object_type {
            vk::DebugReportObjectTypeEXT::SWAPCHAIN_KHR => ObjectType::SWAPCHAIN_KHR,
            other => ObjectType::from_raw(other.as_raw()),
        };
        let key = Key::new(object_type, (*info).object);
        rename(device, key, ffi::text((*info).p_object_name));
        exclusively(device, key, || {
            (device.next.debug_marker.debug_marker_set_object_name_ext)(handle, info)
        })
    }
}

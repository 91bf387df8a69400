//! Debug names, from `VK_EXT_debug_utils` and `VK_EXT_debug_marker`.

use ash::vk;
use ash::vk::{Handle, ObjectType};

use super::command_buffers::CommandBuffer;
use super::hook::Hooked;
use super::objects;
use crate::vk::generated::calls::{DebugMarkerSetObjectNameEXT, SetDebugUtilsObjectNameEXT};
use crate::vk::{Arguments, Call, Key, ffi};

fn rename<A: Arguments<Answer = vk::Result>>(
    device: Hooked,
    key: Key,
    name: Option<String>,
    call: Call<A>,
) -> vk::Result {
    let name = name.filter(|name| !name.is_empty());
    device.track(|objects| {
        match key.object_type {
            ObjectType::COMMAND_BUFFER => *CommandBuffer::share(key.handle)?.name.lock() = name,
            ObjectType::DESCRIPTOR_SET => {
                let set = (objects.descriptors).share_set(Handle::from_raw(key.handle))?;
                set.rename(name);
            }
            ObjectType::QUEUE => {
                let queue = device.queues.find(Handle::from_raw(key.handle))?;
                queue.state.lock().name = name;
            }
            _ => objects.get(key)?.state.lock().name = name,
        }
        Some(())
    });
    objects::exclusively(device, key, |_| call.pass_on())
}

pub fn set_debug_utils_object_name_ext(
    device: Hooked,
    call: Call<SetDebugUtilsObjectNameEXT>,
) -> vk::Result {
    let info = call.name_info();
    // SAFETY: in a valid info, the name is null or a C string.
    let name = unsafe { ffi::text(info.p_object_name) };
    rename(
        device,
        Key::new(info.object_type, info.object_handle),
        name,
        call,
    )
}

pub fn debug_marker_set_object_name_ext(
    device: Hooked,
    call: Call<DebugMarkerSetObjectNameEXT>,
) -> vk::Result {
    let info = call.name_info();
    // The two enums agree on the other types that the layer tracks.
    let object_type = match info.object_type {
        vk::DebugReportObjectTypeEXT::SWAPCHAIN_KHR => ObjectType::SWAPCHAIN_KHR,
        other => ObjectType::from_raw(other.as_raw()),
    };
    // SAFETY: in a valid info, the name is a C string.
    let name = unsafe { ffi::text(info.p_object_name) };
    rename(device, Key::new(object_type, info.object), name, call)
}

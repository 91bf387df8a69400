//! Device memory: what is bound to it, and where the application has mapped it.

use std::ffi::c_void;

use ash::vk;
use ash::vk::Handle;

use super::hook::Hooked;
use super::objects::create;
use crate::track::{Mapping, ObjectKind, Resource};
use crate::vk::generated::calls::{
    AllocateMemory, BindBufferMemory, BindBufferMemory2, BindImageMemory, BindImageMemory2,
    MapMemory, MapMemory2, UnmapMemory, UnmapMemory2,
};
use crate::vk::{Arguments, Call, Key, chain};

pub fn allocate_memory(device: Hooked, call: Call<AllocateMemory>) -> vk::Result {
    let (size, memory_type) = (
        call.allocate_info().allocation_size,
        call.allocate_info().memory_type_index,
    );
    let heap = (device
        .hardware
        .memory
        .memory_types
        .get(memory_type as usize))
    .map_or(0, |it| it.heap_index);
    let result = create(device, call, |info| {
        // SAFETY: a valid info has a valid chain.
        let imported = unsafe { chain::find::<vk::ImportMemoryHostPointerInfoEXT>(info.p_next) }
            .filter(|import| !import.handle_type.is_empty() && device.hardware.description.is_cpu);
        ObjectKind::from(Resource {
            size,
            heap: heap as u8,
            address: imported.map(|it| it.p_host_pointer as u64),
            ..Resource::default()
        })
    });
    match result {
        vk::Result::SUCCESS => device.failures.note_allocated(size),
        error => (device.failures).note(
            AllocateMemory::NAME,
            error,
            device.pending.frame(),
            Some((size, heap)),
        ),
    }
    result
}

fn map<A: Arguments<Answer = vk::Result>>(
    device: Hooked,
    (memory, offset, size): (vk::DeviceMemory, u64, u64),
    out: *mut *mut c_void,
    call: Call<A>,
) -> vk::Result {
    let result = call.pass_on();
    if result == vk::Result::SUCCESS {
        // SAFETY: on success the driver has written the address.
        let host_address = unsafe { *out } as usize;
        device.update_resource(memory, |memory| {
            let size = size.min(memory.size.saturating_sub(offset));
            memory.mapping = Some(Box::new(Mapping {
                host_address,
                offset,
                size,
            }));
            // A CPU driver's shaders use the host's addresses.
            if device.hardware.description.is_cpu {
                memory.address = (host_address as u64).checked_sub(offset);
            }
        });
    }
    result
}

pub fn map_memory(device: Hooked, call: Call<MapMemory>) -> vk::Result {
    map(
        device,
        (call.memory, call.offset, call.size),
        call.pp_data,
        call,
    )
}

pub fn map_memory2(device: Hooked, call: Call<MapMemory2>) -> vk::Result {
    let info = call.memory_map_info();
    map(
        device,
        (info.memory, info.offset, info.size),
        call.pp_data,
        call,
    )
}

pub fn unmap_memory(device: Hooked, call: Call<UnmapMemory>) {
    device.update_resource(call.memory, |memory| memory.mapping = None);
    call.pass_on();
}

pub fn unmap_memory2(device: Hooked, call: Call<UnmapMemory2>) -> vk::Result {
    device.update_resource(call.memory_unmap_info().memory, |it| it.mapping = None);
    call.pass_on()
}

/// A resource, its memory and its offset there.
type Placed = (Key, vk::DeviceMemory, u64);

fn bind<A: Arguments<Answer = vk::Result>>(
    device: Hooked,
    all: impl IntoIterator<Item = Placed>,
    call: Call<A>,
) -> vk::Result {
    let result = call.pass_on();
    for (key, memory, offset) in all.into_iter().filter(|_| result == vk::Result::SUCCESS) {
        let memory = device.objects.get(memory);
        // The memory of a disjoint image is per plane, and that of a swapchain's image is ignored.
        let is_bound = device.update_resource(key, |it| {
            let is_whole = memory.is_some() && !it.is_disjoint;
            is_whole
                .then(|| (it.backing, it.backing_offset) = (memory, offset))
                .is_some()
        });
        if key.object_type == vk::ObjectType::BUFFER {
            (device.features).buffer_placed(device.inner(), Handle::from_raw(key.handle));
        } else if is_bound == Some(true) {
            // SAFETY: the image is alive during its bind, and is not disjoint.
            let needs = unsafe {
                (device.driver()).get_image_memory_requirements(Handle::from_raw(key.handle))
            };
            device.update_resource(key, |image| image.size = needs.size);
        }
    }
    result
}

pub fn bind_buffer_memory(device: Hooked, call: Call<BindBufferMemory>) -> vk::Result {
    bind(
        device,
        [(call.buffer.into(), call.memory, call.memory_offset)],
        call,
    )
}

pub fn bind_buffer_memory2(device: Hooked, call: Call<BindBufferMemory2>) -> vk::Result {
    let all = (call.bind_infos().iter()).map(|it| (it.buffer.into(), it.memory, it.memory_offset));
    bind(device, all, call)
}

pub fn bind_image_memory(device: Hooked, call: Call<BindImageMemory>) -> vk::Result {
    bind(
        device,
        [(call.image.into(), call.memory, call.memory_offset)],
        call,
    )
}

pub fn bind_image_memory2(device: Hooked, call: Call<BindImageMemory2>) -> vk::Result {
    let all = (call.bind_infos().iter()).map(|it| (it.image.into(), it.memory, it.memory_offset));
    bind(device, all, call)
}

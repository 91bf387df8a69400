//! Semaphores, events and fences.

use std::collections::BinaryHeap;

use ash::vk;

use super::hook::Hooked;
use super::objects;
use super::objects::create;
use crate::track::{Event, Fence, Object, ObjectKind, Semaphore, borrowed};
use crate::vk::generated::calls::{
    CreateEvent, CreateFence, CreateSemaphore, DestroyFence, ImportFenceFdKHR,
    ImportFenceWin32HandleKHR, ImportSemaphoreFdKHR, ImportSemaphoreWin32HandleKHR, ResetEvent,
    ResetFences, SetEvent, SignalSemaphore,
};
use crate::vk::{Arguments, Call, Key, chain, health};

pub fn create_semaphore(device: Hooked, call: Call<CreateSemaphore>) -> vk::Result {
    create(device, call, |info| {
        // SAFETY: a valid info has a valid chain.
        let (kind, export) = unsafe {
            (
                chain::find::<vk::SemaphoreTypeCreateInfo>(info.p_next),
                chain::find::<vk::ExportSemaphoreCreateInfo>(info.p_next),
            )
        };
        let timeline = kind.filter(|kind| kind.semaphore_type == vk::SemaphoreType::TIMELINE);
        ObjectKind::Semaphore(Box::new(Semaphore {
            value: timeline.map(|kind| kind.initial_value),
            external: export.is_some_and(|export| !export.handle_types.is_empty()),
            signal: None,
            ends: BinaryHeap::new(),
        }))
    })
}

pub fn create_event(device: Hooked, call: Call<CreateEvent>) -> vk::Result {
    create(device, call, |info| {
        ObjectKind::Event(Event {
            set: None,
            device_only: info.flags.contains(vk::EventCreateFlags::DEVICE_ONLY),
        })
    })
}

pub fn create_fence(device: Hooked, call: Call<CreateFence>) -> vk::Result {
    create(device, call, |info| {
        match info.flags.contains(vk::FenceCreateFlags::SIGNALED) {
            true => ObjectKind::Fence(Fence::Unknown),
            false => ObjectKind::Fence(Fence::Unsignalled),
        }
    })
}

/// Makes a call that changes an object, and notes the change, while no query of the layer's runs.
fn change<A: Arguments<Answer = vk::Result>>(
    device: Hooked,
    key: impl Into<Key>,
    call: Call<A>,
    note: impl FnOnce(&Object) -> Option<()>,
) -> vk::Result {
    objects::exclusively(device, key, |object| {
        let result = call.pass_on();
        if result == vk::Result::SUCCESS {
            device.track(|_| note(object?));
        }
        result
    })
}

pub fn signal_semaphore(device: Hooked, call: Call<SignalSemaphore>) -> vk::Result {
    let info = call.signal_info();
    // Noted first: the work that it releases may crash before the call returns.
    device.update_semaphore(info.semaphore, |it| it.reached(info.value));
    device.polls.between_queries(|| call.pass_on())
}

fn note_import(object: &Object) -> Option<()> {
    object.as_semaphore(|semaphore| semaphore.external = true)
}

pub fn import_semaphore_fd_khr(device: Hooked, call: Call<ImportSemaphoreFdKHR>) -> vk::Result {
    change(
        device,
        call.import_semaphore_fd_info().semaphore,
        call,
        note_import,
    )
}

pub fn import_semaphore_win32_handle_khr(
    device: Hooked,
    call: Call<ImportSemaphoreWin32HandleKHR>,
) -> vk::Result {
    change(
        device,
        call.import_semaphore_win32_handle_info().semaphore,
        call,
        note_import,
    )
}

/// Its signal then says nothing of the work that it was submitted with.
fn note_fence_import(object: &Object) -> Option<()> {
    object.replace_fence(Fence::Unknown).map(drop)
}

pub fn import_fence_fd_khr(device: Hooked, call: Call<ImportFenceFdKHR>) -> vk::Result {
    change(
        device,
        call.import_fence_fd_info().fence,
        call,
        note_fence_import,
    )
}

pub fn import_fence_win32_handle_khr(
    device: Hooked,
    call: Call<ImportFenceWin32HandleKHR>,
) -> vk::Result {
    change(
        device,
        call.import_fence_win32_handle_info().fence,
        call,
        note_fence_import,
    )
}

pub fn set_event(device: Hooked, call: Call<SetEvent>) -> vk::Result {
    change(device, call.event, call, |it| {
        it.as_event(|event| event.set = Some(true))
    })
}

pub fn reset_event(device: Hooked, call: Call<ResetEvent>) -> vk::Result {
    change(device, call.event, call, |it| {
        it.as_event(|event| event.set = None)
    })
}

/// # Safety
/// The application is resetting or destroying these fences.
unsafe fn give_back(device: Hooked, fences: &[vk::Fence], from_now_on: Fence) {
    let failed = |error| _ = device.check("vkGetFenceStatus", error);
    health::contain(|| {
        for fence in fences {
            // SAFETY: the application is making that call, as this function requires.
            unsafe { borrowed::give_back(device.inner(), *fence, from_now_on, failed) };
        }
    });
}

pub fn reset_fences(device: Hooked, call: Call<ResetFences>) -> vk::Result {
    let fences = call.fences();
    // SAFETY: this is the application's reset of them.
    let note_all = |state| unsafe { give_back(device, fences, state) };
    note_all(Fence::Unsignalled);
    let result = call.pass_on();
    if result != vk::Result::SUCCESS {
        note_all(Fence::Unknown);
    }
    result
}

pub fn destroy_fence(device: Hooked, call: Call<DestroyFence>) {
    // SAFETY: this is the application's destruction of it.
    unsafe { give_back(device, &[call.fence], Fence::Unknown) };
    objects::destroy(device, call);
}

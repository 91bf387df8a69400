//! The calls by which the application learns that work is over. No lock is held across them.
//!
//! The layer must know what the application knows at once: else a resource that is destroyed right
//! after a wait would look destroyed while in use.

use ash::vk::{self, Handle};
use crashtrace_dump::SignalSource;

use super::blocked::Wait;
use super::submission::Submission;
use super::{Queue, fences};
use crate::device::{self, Device};
use crate::ffi;
use crate::health::Feature;
use crate::hooks::{UNKNOWN_DEVICE, hook_table};
use crate::objects::sync::update_semaphore;

hook_table! {
    wait_for_fences: c"vkWaitForFences",
    fence_status: c"vkGetFenceStatus",
    wait_semaphores: c"vkWaitSemaphores" c"vkWaitSemaphoresKHR",
    semaphore_value: c"vkGetSemaphoreCounterValue" c"vkGetSemaphoreCounterValueKHR",
    queue_wait_idle: c"vkQueueWaitIdle",
    device_wait_idle: c"vkDeviceWaitIdle",
    acquire: c"vkAcquireNextImageKHR",
    acquire2: c"vkAcquireNextImage2KHR",
}

/// Makes the call; on success, retires the submissions made before it that `is_over` picks.
fn observe(
    device: &Device,
    name: &str,
    call: impl FnOnce() -> vk::Result,
    is_over: impl Fn(&Queue, &Submission) -> bool,
) -> vk::Result {
    // Another thread may use the same fence again as soon as the driver has answered.
    let newest = device.queues.last_serial();
    let result = device.check(name, call());
    if result == vk::Result::SUCCESS {
        retire(device, |queue, submission| {
            submission.serial <= newest && is_over(queue, submission)
        });
    }
    result
}

fn retire(device: &Device, is_over: impl Fn(&Queue, &Submission) -> bool) {
    device.health.run(Feature::Submissions, || {
        let mut waited_for_others = false;
        for queue in device.queues.all() {
            queue.change(|state| {
                while let Some(position) = state
                    .pending
                    .iter()
                    .rposition(|submission| is_over(&queue, submission))
                {
                    waited_for_others |= state
                        .pending
                        .range(..=position)
                        .any(|submission| submission.waits().next().is_some());
                    // SAFETY: the application is making a call on the device.
                    unsafe { state.finish(state.pending[position].serial, queue.backend) };
                }
            });
        }
        // What the finished work waited for on other queues is over too.
        if waited_for_others && device.queues.all().len() > 1 {
            fences::poll_for_application(device);
        }
    });
    crate::profile::after_wait(device);
}

fn has_fence(submission: &Submission, fences: &[vk::Fence]) -> bool {
    submission
        .fence
        .as_ref()
        .is_some_and(|fence| fences.contains(&vk::Fence::from_raw(fence.key.handle)))
}

fn semaphore_reached(device: &Device, handle: vk::Semaphore, value: u64) {
    if let Some(semaphore) = device.objects.get(handle) {
        semaphore.as_semaphore(|semaphore| semaphore.reached(value));
        retire(device, |_, submission| {
            submission.is_shown_over_by(&semaphore, value)
        });
    }
}

/// Those of these fences that pending work signals.
fn in_use(device: &Device, fences: &[vk::Fence]) -> Vec<vk::Fence> {
    let mut found = Vec::new();
    for queue in device.queues.all() {
        let state = queue.state.lock();
        let all = state
            .pending
            .iter()
            .filter_map(|submission| submission.fence.as_ref());
        let all = all.map(|fence| vk::Fence::from_raw(fence.key.handle));
        found.extend(all.filter(|fence| fences.contains(fence)));
    }
    found
}

unsafe extern "system" fn wait_for_fences(
    handle: vk::Device,
    count: u32,
    first: *const vk::Fence,
    wait_all: vk::Bool32,
    timeout: u64,
) -> vk::Result {
    const NAME: &str = "vkWaitForFences";
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let fences = ffi::slice(first, count);
        let _blocked = (timeout > 0).then(|| {
            device
                .blocked
                .enter(Wait::new(NAME).on(fences.iter().map(|fence| (*fence, None))))
        });
        let call = || (device.next.v1_0().wait_for_fences)(handle, count, first, wait_all, timeout);
        let tells_which = wait_all != vk::FALSE || count == 1;
        let result = observe(device, NAME, call, |_, submission| {
            tells_which && has_fence(submission, fences)
        });
        // A poll would not do: it gives way to the poller, and the layer's own fences signal later.
        if !tells_which && result == vk::Result::SUCCESS {
            for fence in in_use(device, fences) {
                _ = fence_status(handle, fence);
            }
        }
        result
    }
}

unsafe extern "system" fn fence_status(handle: vk::Device, fence: vk::Fence) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let call = || (device.next.v1_0().get_fence_status)(handle, fence);
        observe(device, "vkGetFenceStatus", call, |_, submission| {
            has_fence(submission, &[fence])
        })
    }
}

unsafe extern "system" fn wait_semaphores(
    handle: vk::Device,
    info: *const vk::SemaphoreWaitInfo,
    timeout: u64,
) -> vk::Result {
    const NAME: &str = "vkWaitSemaphores";
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let count = (*info).semaphore_count;
        let wanted = || {
            ffi::slice((*info).p_semaphores, count)
                .iter()
                .zip(ffi::slice((*info).p_values, count))
        };
        let named = wanted().map(|(semaphore, value)| (*semaphore, Some(*value)));
        let _blocked = (timeout > 0).then(|| device.blocked.enter(Wait::new(NAME).on(named)));
        let result = device.check(
            NAME,
            (device.next.v1_2().wait_semaphores)(handle, info, timeout),
        );
        if result != vk::Result::SUCCESS {
            return result;
        }
        if count > 1 && (*info).flags.contains(vk::SemaphoreWaitFlags::ANY) {
            wanted().for_each(|(semaphore, _)| _ = semaphore_value(handle, *semaphore, &mut 0));
        } else {
            wanted().for_each(|(semaphore, value)| semaphore_reached(device, *semaphore, *value));
        }
        result
    }
}

unsafe extern "system" fn semaphore_value(
    handle: vk::Device,
    semaphore: vk::Semaphore,
    out: *mut u64,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result = (device.next.v1_2().get_semaphore_counter_value)(handle, semaphore, out);
        if result == vk::Result::SUCCESS {
            semaphore_reached(device, semaphore, *out);
        }
        device.check("vkGetSemaphoreCounterValue", result)
    }
}

unsafe extern "system" fn queue_wait_idle(handle: vk::Queue) -> vk::Result {
    const NAME: &str = "vkQueueWaitIdle";
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let _blocked = device
            .queues
            .find(handle)
            .map(|queue| device.blocked.enter(Wait::new(NAME).on_queue(queue)));
        observe(
            device,
            NAME,
            || (device.next.v1_0().queue_wait_idle)(handle),
            |queue, _| queue.handle == handle,
        )
    }
}

unsafe extern "system" fn device_wait_idle(handle: vk::Device) -> vk::Result {
    const NAME: &str = "vkDeviceWaitIdle";
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let _blocked = device.blocked.enter(Wait::new(NAME));
        observe(
            device,
            NAME,
            || (device.next.v1_0().device_wait_idle)(handle),
            |_, _| true,
        )
    }
}

fn watch_acquire(
    device: &Device,
    name: &'static str,
    swapchain: vk::SwapchainKHR,
    semaphore: vk::Semaphore,
    call: impl FnOnce() -> vk::Result,
) -> vk::Result {
    let _blocked = device
        .blocked
        .enter(Wait::new(name).on([(swapchain, None)]));
    let result = device.check(name, call());
    if matches!(result, vk::Result::SUCCESS | vk::Result::SUBOPTIMAL_KHR) {
        update_semaphore(device, semaphore, |semaphore| {
            semaphore.signal = Some(SignalSource::Acquire)
        });
    }
    result
}

unsafe extern "system" fn acquire(
    handle: vk::Device,
    swapchain: vk::SwapchainKHR,
    timeout: u64,
    semaphore: vk::Semaphore,
    fence: vk::Fence,
    out: *mut u32,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let call = || {
            (device.next.swapchain.acquire_next_image_khr)(
                handle, swapchain, timeout, semaphore, fence, out,
            )
        };
        watch_acquire(device, "vkAcquireNextImageKHR", swapchain, semaphore, call)
    }
}

unsafe extern "system" fn acquire2(
    handle: vk::Device,
    info: *const vk::AcquireNextImageInfoKHR,
    out: *mut u32,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let call = || (device.next.swapchain.acquire_next_image2_khr)(handle, info, out);
        watch_acquire(
            device,
            "vkAcquireNextImage2KHR",
            (*info).swapchain,
            (*info).semaphore,
            call,
        )
    }
}

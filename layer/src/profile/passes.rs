//! How many views each subpass renders: a timestamp takes one query for each.

use std::ffi::c_void;

use ash::vk;
use dashmap::DashMap;

use crate::device::{self, Device};
use crate::ffi::{self, Allocator};
use crate::hooks::{UNKNOWN_DEVICE, hook_table};
use crate::{chain, profile};

hook_table! {
    create: c"vkCreateRenderPass",
    create2: c"vkCreateRenderPass2" c"vkCreateRenderPass2KHR",
    destroy: c"vkDestroyRenderPass",
}

/// The view masks of the render passes that have any.
#[derive(Default)]
pub(super) struct Views(DashMap<vk::RenderPass, Vec<u32>>);

impl Views {
    pub fn mask(&self, pass: vk::RenderPass, subpass: u32) -> u32 {
        let masks = self.0.get(&pass);
        masks.map_or(0, |masks| {
            masks.get(subpass as usize).map_or(0, |mask| *mask)
        })
    }
}

/// # Safety
/// On success, `out` points to the new pass.
unsafe fn created(
    device: &Device,
    result: vk::Result,
    out: *const vk::RenderPass,
    masks: impl FnOnce() -> Vec<u32>,
) -> vk::Result {
    if result == vk::Result::SUCCESS {
        profile::with(device, |profiler| {
            let masks = masks();
            if masks.iter().any(|mask| *mask != 0) {
                // SAFETY: the caller's promise.
                profiler.views.0.insert(unsafe { *out }, masks);
            }
        });
    }
    result
}

unsafe fn chained_masks(chain: *const c_void) -> Vec<u32> {
    // SAFETY: valid usage.
    unsafe {
        chain::find::<vk::RenderPassMultiviewCreateInfo>(chain)
            .map(|info| ffi::slice(info.p_view_masks, info.subpass_count).to_vec())
            .unwrap_or_default()
    }
}

unsafe extern "system" fn create(
    handle: vk::Device,
    info: *const vk::RenderPassCreateInfo,
    allocator: Allocator,
    out: *mut vk::RenderPass,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result = (device.next.v1_0().create_render_pass)(handle, info, allocator, out);
        created(device, result, out, || chained_masks((*info).p_next))
    }
}

unsafe extern "system" fn create2(
    handle: vk::Device,
    info: *const vk::RenderPassCreateInfo2,
    allocator: Allocator,
    out: *mut vk::RenderPass,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result = (device.next.v1_2().create_render_pass2)(handle, info, allocator, out);
        created(device, result, out, || {
            let subpasses = ffi::slice((*info).p_subpasses, (*info).subpass_count);
            subpasses.iter().map(|subpass| subpass.view_mask).collect()
        })
    }
}

unsafe extern "system" fn destroy(handle: vk::Device, pass: vk::RenderPass, allocator: Allocator) {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return;
        };
        profile::with(device, |profiler| profiler.views.0.remove(&pass));
        (device.next.v1_0().destroy_render_pass)(handle, pass, allocator);
    }
}

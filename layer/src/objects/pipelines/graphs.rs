//! Execution graphs and data graphs. Their shaders are not read, but each is noted as a pipeline:
//! else its handle would bring up a destroyed pipeline that once had it.

use std::ffi::{CStr, c_void};

use ash::vk;

use super::Deferred;
use crate::device::{self, Device};
use crate::ffi::Allocator;
use crate::hooks::UNKNOWN_DEVICE;

/// # Safety
/// `F` is the type of that command.
unsafe fn next<F: Copy>(device: &Device, name: &CStr) -> Option<F> {
    // SAFETY: the device is alive, and the rest is the caller's promise.
    unsafe {
        let function = (device.next.proc_addr)(device.handle, name.as_ptr())?;
        Some(std::mem::transmute_copy(&function))
    }
}

fn without_shaders(count: u32, out: *mut vk::Pipeline) -> Deferred {
    Deferred {
        handles_address: out as usize,
        shaders: vec![Vec::new(); count as usize],
    }
}

pub unsafe extern "system" fn create_execution_graphs(
    handle: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const c_void,
    allocator: Allocator,
    out: *mut vk::Pipeline,
) -> vk::Result {
    // SAFETY: valid usage. Whatever the result, each handle is null or valid.
    unsafe {
        let name = c"vkCreateExecutionGraphPipelinesAMDX";
        let found = device::of(handle).and_then(|device| Some((device, next(device, name)?)));
        let Some((device, create)): Option<(_, vk::PFN_vkCreateExecutionGraphPipelinesAMDX)> =
            found
        else {
            return UNKNOWN_DEVICE;
        };
        let result = create(handle, cache, count, infos.cast(), allocator, out);
        device.track(|objects| without_shaders(count, out).complete(objects));
        result
    }
}

pub unsafe extern "system" fn create_data_graphs(
    handle: vk::Device,
    operation: vk::DeferredOperationKHR,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const c_void,
    allocator: Allocator,
    out: *mut vk::Pipeline,
) -> vk::Result {
    /// The command is newer than ash, and differs from this one only in what `infos` points to.
    type Create = vk::PFN_vkCreateRayTracingPipelinesKHR;
    // SAFETY: valid usage; the handles are read only once the driver has written them.
    unsafe {
        let name = c"vkCreateDataGraphPipelinesARM";
        let found =
            device::of(handle).and_then(|device| Some((device, next::<Create>(device, name)?)));
        let Some((device, create)) = found else {
            return UNKNOWN_DEVICE;
        };
        let result = create(
            handle,
            operation,
            cache,
            count,
            infos.cast(),
            allocator,
            out,
        );
        device.track(|objects| without_shaders(count, out).follow(objects, operation, result));
        result
    }
}

//! Allocation callbacks that fail at call N, for every N.

use std::ffi::c_void;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};

use anyhow::Result;
use ash::prelude::VkResult;
use ash::vk;
use crashtrace_scenes::shaders;

use super::{MAY_DO_WITHOUT, harmless, unvalidated};
use crate::bare::{Defer, Device, Instance};
use crate::support::{announce_layer, words};

on_every_stack! {
    // The validation layer itself crashes when an allocation fails while an instance is created.
    creation_may_fail_anywhere, vk14_creation_may_fail_anywhere: |stack| unvalidated(stack, failing_creation);
    any_allocation_may_fail, vk14_any_allocation_may_fail: |stack| harmless(stack, failing_allocations);
}

static UNTIL_FAILURE: AtomicIsize = AtomicIsize::new(-1);
static LIVE: AtomicIsize = AtomicIsize::new(0);

unsafe extern "system" fn allocate(
    _: *mut c_void,
    size: usize,
    alignment: usize,
    _: vk::SystemAllocationScope,
) -> *mut c_void {
    if UNTIL_FAILURE.fetch_sub(1, SeqCst) == 0 {
        return std::ptr::null_mut();
    }
    LIVE.fetch_add(1, SeqCst);
    // SAFETY: Vulkan's alignments are powers of two.
    unsafe { libc::memalign(alignment.max(16), size) }
}

unsafe extern "system" fn reallocate(
    user: *mut c_void,
    old: *mut c_void,
    size: usize,
    alignment: usize,
    scope: vk::SystemAllocationScope,
) -> *mut c_void {
    // SAFETY: `old` is null or comes from `allocate`.
    unsafe {
        let new = allocate(user, size, alignment, scope);
        if !new.is_null() && !old.is_null() {
            libc::memcpy(new, old, size.min(libc::malloc_usable_size(old)));
            free(user, old);
        }
        new
    }
}

unsafe extern "system" fn free(_: *mut c_void, memory: *mut c_void) {
    LIVE.fetch_sub((!memory.is_null()).into(), SeqCst);
    // SAFETY: `memory` is null or comes from `allocate`.
    unsafe { libc::free(memory) }
}

/// Runs `attempt` with the first allocation failing, then the second, until none was left to fail.
fn fail_each(what: &str, attempt: impl Fn(&vk::AllocationCallbacks) -> VkResult<()>) {
    let allocator = vk::AllocationCallbacks::default()
        .pfn_allocation(Some(allocate))
        .pfn_reallocation(Some(reallocate))
        .pfn_free(Some(free));
    println!("{MAY_DO_WITHOUT}");
    for call in 0.. {
        eprintln!("{what}: failing allocation {call}");
        UNTIL_FAILURE.store(call, SeqCst);
        LIVE.store(0, SeqCst);
        let result = attempt(&allocator);
        if UNTIL_FAILURE.swap(-1, SeqCst) >= 0 {
            assert!(call > 0 && result.is_ok(), "{result:?}");
            assert_eq!(LIVE.load(SeqCst), 0, "allocations were not given back");
            return;
        }
    }
}

fn failing_creation() -> Result<()> {
    let instance = Instance::new(Some(vk::API_VERSION_1_2), &[])?;
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    // SAFETY: the infos are complete, and each object goes back to the allocator that made it.
    unsafe {
        fail_each("instance", |allocator| {
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            instance
                .entry
                .create_instance(&info, Some(allocator))?
                .destroy_instance(Some(allocator));
            Ok(())
        });
        fail_each("device", |allocator| {
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            let device = instance
                .raw
                .create_device(instance.physical, &info, Some(allocator))?;
            announce_layer(&instance.raw, &device);
            device.destroy_device(Some(allocator));
            Ok(())
        });
    }
    Ok(())
}

fn failing_allocations() -> Result<()> {
    let instance = Instance::new(Some(vk::API_VERSION_1_2), &[])?;
    let mut features = vk::PhysicalDeviceVulkan12Features::default().buffer_device_address(true);
    let device = instance.device(Default::default(), (&raw mut features).cast())?;
    fail_each("objects", |allocator| objects(&device, Some(allocator)));
    // SAFETY: the instance is alive.
    let properties = unsafe {
        instance
            .raw
            .get_physical_device_properties(instance.physical)
    };
    // lavapipe 22.3 itself crashes when an allocation fails during recording.
    if properties.api_version >= vk::make_api_version(0, 1, 4, 0) {
        fail_each("commands", |allocator| {
            device.exercise_shader_with(Some(allocator))
        });
    }
    Ok(device.exercise_shader()?)
}

fn objects(device: &Device, allocator: Option<&vk::AllocationCallbacks>) -> VkResult<()> {
    let device = &device.raw;
    let code = words(shaders::STORE_COMP);
    // SAFETY: the infos are complete, and each object goes back to the allocator that made it.
    unsafe {
        let semaphore = device.create_semaphore(&Default::default(), allocator)?;
        let _semaphore = Defer(|| device.destroy_semaphore(semaphore, allocator));
        let event = device.create_event(&Default::default(), allocator)?;
        let _event = Defer(|| device.destroy_event(event, allocator));
        let sampler = device.create_sampler(&Default::default(), allocator)?;
        let _sampler = Defer(|| device.destroy_sampler(sampler, allocator));
        let module = device.create_shader_module(
            &vk::ShaderModuleCreateInfo::default().code(&code),
            allocator,
        )?;
        let _module = Defer(|| device.destroy_shader_module(module, allocator));
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(16)];
        let layout = device.create_pipeline_layout(
            &vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges),
            allocator,
        )?;
        let _layout = Defer(|| device.destroy_pipeline_layout(layout, allocator));
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        let infos = [vk::ComputePipelineCreateInfo::default()
            .stage(stage)
            .layout(layout); 2];
        let (pipelines, result) =
            match device.create_compute_pipelines(Default::default(), &infos, allocator) {
                Ok(pipelines) => (pipelines, Ok(())),
                Err((pipelines, error)) => (pipelines, Err(error)),
            };
        pipelines
            .into_iter()
            .for_each(|pipeline| device.destroy_pipeline(pipeline, allocator));
        result
    }
}

//! Shader modules, pipelines and shader objects. They hold their code by hash.

mod graphs;

use ash::vk;
use crashtrace_dump::{ShaderCode, ShaderUse};

use super::pipeline_parts::{CreateInfo, Parts};
use super::{Kind, Objects, create_hook, created, destroy_hook, shaders};
use crate::device::{self, Device};
use crate::ffi::{self, Allocator};
use crate::hooks::{UNKNOWN_DEVICE, hook_table};
use crate::profile::compiled::Capture;
use graphs::{create_data_graphs, create_execution_graphs};

hook_table! {
    create_module: c"vkCreateShaderModule",
    destroy_module: c"vkDestroyShaderModule",
    create_graphics: c"vkCreateGraphicsPipelines",
    create_compute: c"vkCreateComputePipelines",
    create_ray_tracing: c"vkCreateRayTracingPipelinesKHR",
    create_ray_tracing_nv: c"vkCreateRayTracingPipelinesNV",
    create_execution_graphs: c"vkCreateExecutionGraphPipelinesAMDX",
    create_data_graphs: c"vkCreateDataGraphPipelinesARM",
    destroy_pipeline: c"vkDestroyPipeline",
    create_shaders: c"vkCreateShadersEXT",
    destroy_shader: c"vkDestroyShaderEXT",
    shader_binary: c"vkGetShaderBinaryDataEXT",
    create_operation: c"vkCreateDeferredOperationKHR",
    destroy_operation: c"vkDestroyDeferredOperationKHR",
    join_operation: c"vkDeferredOperationJoinKHR",
    operation_result: c"vkGetDeferredOperationResultKHR",
    operation_concurrency: c"vkGetDeferredOperationMaxConcurrencyKHR",
}

/// Pipelines whose handles the driver will write when a deferred operation completes.
pub struct Deferred {
    handles_address: usize,
    shaders: Vec<Vec<ShaderUse>>,
}

/// The shaders of a pipeline's own stages and of its libraries.
unsafe fn shaders_of(device: &Device, info: &impl CreateInfo) -> Vec<ShaderUse> {
    // SAFETY: valid usage.
    let Parts {
        stages,
        libraries,
        is_from_binary,
        ..
    } = unsafe { info.parts() };
    // SAFETY: valid usage.
    let of_stage = |stage| unsafe { shaders::of_stage(device, stage, is_from_binary) };
    let mut all: Vec<_> = stages.iter().map(of_stage).collect();
    for library in libraries {
        let linked = |kind: &mut Kind| {
            if let Kind::Pipeline(shaders) = kind {
                Some(shaders.clone())
            } else {
                None
            }
        };
        all.extend(device.objects.update(*library, linked).unwrap_or_default());
    }
    if is_from_binary && all.is_empty() {
        all.push(ShaderUse {
            code: ShaderCode::Binary,
            ..ShaderUse::default()
        });
    }
    all
}

/// The hook of a call that creates several pipelines. Whatever its result, each handle is null or valid.
macro_rules! pipelines_hook {
    ($name:ident, $($next:ident).+ $(().$function:ident)?, $info:ty) => {
        unsafe extern "system" fn $name(
            handle: vk::Device,
            cache: vk::PipelineCache,
            count: u32,
            infos: *const $info,
            allocator: Allocator,
            out: *mut vk::Pipeline,
        ) -> vk::Result {
            // SAFETY: valid usage.
            unsafe {
                let Some(device) = device::of(handle) else { return UNKNOWN_DEVICE };
                let capture = Capture::new(device, ffi::slice(infos, count), |info| shaders_of(device, info));
                let passed = capture.as_ref().map_or(infos, |capture| capture.infos.as_ptr());
                let result = (device.next.$($next).+ $(().$function)?)(handle, cache, count, passed, allocator, out);
                device.track(|objects| {
                    for (pipeline, info) in ffi::slice(out, count).iter().zip(ffi::slice(infos, count)) {
                        if *pipeline != vk::Pipeline::null() {
                            objects.insert(*pipeline, Kind::Pipeline(shaders_of(device, info)));
                        }
                    }
                });
                if let Some(capture) = capture {
                    capture.keep(device, ffi::slice(out, count));
                }
                result
            }
        }
    };
}
pipelines_hook!(
    create_graphics,
    v1_0().create_graphics_pipelines,
    vk::GraphicsPipelineCreateInfo
);
pipelines_hook!(
    create_compute,
    v1_0().create_compute_pipelines,
    vk::ComputePipelineCreateInfo
);
pipelines_hook!(
    create_ray_tracing_nv,
    ray_tracing_nv.create_ray_tracing_pipelines_nv,
    vk::RayTracingPipelineCreateInfoNV
);

unsafe fn module(device: &Device, info: &vk::ShaderModuleCreateInfo) -> Kind {
    // SAFETY: valid usage.
    Kind::ShaderModule(unsafe { shaders::take_in(device, info.p_code.cast(), info.code_size) })
}

create_hook!(
    create_module,
    v1_0().create_shader_module,
    vk::ShaderModuleCreateInfo,
    vk::ShaderModule,
    module
);
destroy_hook!(
    destroy_module,
    v1_0().destroy_shader_module,
    vk::ShaderModule
);
destroy_hook!(destroy_pipeline, v1_0().destroy_pipeline, vk::Pipeline);
destroy_hook!(
    destroy_shader,
    shader_object.destroy_shader_ext,
    vk::ShaderEXT
);
destroy_hook!(
    destroy_operation,
    deferred.destroy_deferred_operation_khr,
    vk::DeferredOperationKHR
);

unsafe extern "system" fn create_shaders(
    handle: vk::Device,
    count: u32,
    infos: *const vk::ShaderCreateInfoEXT,
    allocator: Allocator,
    out: *mut vk::ShaderEXT,
) -> vk::Result {
    // SAFETY: valid usage. Whatever the result, each handle is null or valid.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result =
            (device.next.shader_object.create_shaders_ext)(handle, count, infos, allocator, out);
        device.track(|objects| {
            for (shader, info) in ffi::slice(out, count).iter().zip(ffi::slice(infos, count)) {
                if *shader != vk::ShaderEXT::null() {
                    objects.insert(
                        *shader,
                        Kind::ShaderObject(Box::new(shaders::of_shader_object(device, info))),
                    );
                }
            }
        });
        result
    }
}

/// Only a guard has anything to do here.
unsafe extern "system" fn shader_binary(
    handle: vk::Device,
    shader: vk::ShaderEXT,
    size: *mut usize,
    data: *mut std::ffi::c_void,
) -> vk::Result {
    // SAFETY: the application's own call, passed on.
    unsafe {
        device::of(handle).map_or(UNKNOWN_DEVICE, |device| {
            (device.next.shader_object.get_shader_binary_data_ext)(handle, shader, size, data)
        })
    }
}

impl Deferred {
    /// # Safety
    /// The create call has given `result`, and has not yet returned to the application.
    unsafe fn follow(
        self,
        objects: &Objects,
        operation: vk::DeferredOperationKHR,
        result: vk::Result,
    ) {
        if result == vk::Result::OPERATION_DEFERRED_KHR {
            swap_deferred(objects, operation, Some(self));
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.complete(objects) };
        }
    }

    /// # Safety
    /// The driver has written the handles, and the application has not yet been told so.
    unsafe fn complete(self, objects: &Objects) {
        // SAFETY: the caller's promise.
        let handles = unsafe {
            ffi::slice(
                self.handles_address as *const vk::Pipeline,
                self.shaders.len() as u32,
            )
        };
        for (pipeline, shaders) in handles.iter().zip(self.shaders) {
            objects.insert(*pipeline, Kind::Pipeline(shaders));
        }
    }
}

fn swap_deferred(
    objects: &Objects,
    operation: vk::DeferredOperationKHR,
    new: Option<Deferred>,
) -> Option<Deferred> {
    objects.update(operation, |kind| {
        if let Kind::DeferredOperation(slot) = kind {
            std::mem::replace(slot, new)
        } else {
            None
        }
    })
}

unsafe extern "system" fn create_ray_tracing(
    handle: vk::Device,
    operation: vk::DeferredOperationKHR,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::RayTracingPipelineCreateInfoKHR,
    allocator: Allocator,
    out: *mut vk::Pipeline,
) -> vk::Result {
    // SAFETY: valid usage; the handles are read only once the driver has written them.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let shaders = device.track(|_| {
            ffi::slice(infos, count)
                .iter()
                .map(|info| shaders_of(device, info))
                .collect()
        });
        let create = device.next.ray_tracing.create_ray_tracing_pipelines_khr;
        // A deferred operation would read the copies after this call.
        let capture = (operation == vk::DeferredOperationKHR::null())
            .then(|| {
                Capture::new(device, ffi::slice(infos, count), |info| {
                    shaders_of(device, info)
                })
            })
            .flatten();
        let passed = capture
            .as_ref()
            .map_or(infos, |capture| capture.infos.as_ptr());
        let result = create(handle, operation, cache, count, passed, allocator, out);
        device.track(|objects| {
            let pipelines = Deferred {
                handles_address: out as usize,
                shaders: shaders.unwrap_or_default(),
            };
            pipelines.follow(objects, operation, result);
        });
        if let Some(capture) = capture {
            capture.keep(device, ffi::slice(out, count));
        }
        result
    }
}

unsafe extern "system" fn create_operation(
    handle: vk::Device,
    allocator: Allocator,
    out: *mut vk::DeferredOperationKHR,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result = (device.next.deferred.create_deferred_operation_khr)(handle, allocator, out);
        created(device, result, out, || Kind::DeferredOperation(None))
    }
}

unsafe extern "system" fn join_operation(
    handle: vk::Device,
    operation: vk::DeferredOperationKHR,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result = (device.next.deferred.deferred_operation_join_khr)(handle, operation);
        if result == vk::Result::SUCCESS {
            operation_completed(device, operation);
        }
        result
    }
}

unsafe extern "system" fn operation_result(
    handle: vk::Device,
    operation: vk::DeferredOperationKHR,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result = (device.next.deferred.get_deferred_operation_result_khr)(handle, operation);
        if result != vk::Result::NOT_READY {
            operation_completed(device, operation);
        }
        result
    }
}

/// Zero tells the application that the operation is complete, and so that it may free the handles.
unsafe extern "system" fn operation_concurrency(
    handle: vk::Device,
    operation: vk::DeferredOperationKHR,
) -> u32 {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return 0;
        };
        let threads = (device
            .next
            .deferred
            .get_deferred_operation_max_concurrency_khr)(handle, operation);
        if threads == 0 {
            _ = operation_result(handle, operation);
        }
        threads
    }
}

/// # Safety
/// The operation is complete.
unsafe fn operation_completed(device: &Device, operation: vk::DeferredOperationKHR) {
    device.track(|objects| {
        // Another thread that learns of the completion waits here, and so cannot free the handles yet.
        objects.get(operation)?.exclusively(|| {
            // SAFETY: the caller's promise.
            swap_deferred(objects, operation, None)
                .map(|pipelines| unsafe { pipelines.complete(objects) })
        })
    });
}

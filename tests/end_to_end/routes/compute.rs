//! Modules, inline stages, batches, identifiers and binaries.

use std::ffi::{CStr, c_void};

use anyhow::Result;
use ash::vk::{self, Handle};
use crashtrace_scenes::{Gpu, Options, Pipeline};

use super::{
    Shader, assert_blames, assert_no_code, check, check_probed, check_unvalidated, execute,
};
use crate::chain::{Layer, under};
use crate::common::{Driver, DumpFile};
use crate::support::{gpu, gpu_with};

on_every_stack! {
    destroyed_modules_and_reused_handles, vk14_destroyed_modules_and_reused_handles: |stack| check_probed(stack, reused_handles);
    a_batch_that_partly_fails, vk14_a_batch_that_partly_fails: |stack| check(stack, partial_batch);
    a_simulated_module_identifier, vk14_a_simulated_module_identifier: |stack| check_unvalidated(stack, identifier);
    a_simulated_pipeline_binary, vk14_a_simulated_pipeline_binary: |stack| check_unvalidated(stack, binary);
}

on_the_new_driver! {
    vk14_an_inline_stage: |stack| {
        check(stack, inline);
    };
}

#[test]
fn a_simulated_graph_is_not_taken_for_the_dead_pipeline_whose_handle_it_has() {
    let child = under(Driver::System, &[Layer::Crashtrace, Layer::Probe]);
    let child = child.env("PROBE_GRAPHS", "1").env(super::HOLD, "1");
    for command in [
        "vkCreateExecutionGraphPipelinesAMDX",
        "vkCreateDataGraphPipelinesARM",
    ] {
        let outcome = child.run_with(command, graph);
        let report = outcome.assert_success().report();
        assert_eq!(report["suspects"][0]["pipeline"], "graph", "{report:#}");
        assert_eq!(outcome.dump().shaders(), [""; 0]);
    }
}

fn graph(command: &str) -> Result<()> {
    type Amd = unsafe extern "system" fn(vk::Device, u64, u32, usize, usize, &mut u64) -> i32;
    type Arm = unsafe extern "system" fn(vk::Device, u64, u64, u32, usize, usize, &mut u64) -> i32;
    let (gpu, shader) = (gpu()?, Shader::storing("dead", "comp"));
    let info = vk::ComputePipelineCreateInfo::default().stage(shader.with_module(&gpu)?);
    let pipeline = create(&gpu, info)?;
    gpu.name(pipeline.handle, "dead");
    gpu.destroy(pipeline.handle);
    let function = gpu.function(&std::ffi::CString::new(command)?).unwrap();
    let (device, mut handle) = (gpu.device.handle(), 0);
    // SAFETY: these are the commands' types, and the probe reads no create info.
    let result = unsafe {
        use std::mem::transmute_copy;
        match command.ends_with("AMDX") {
            true => transmute_copy::<_, Amd>(&function)(device, 0, 1, 0, 0, &mut handle),
            false => transmute_copy::<_, Arm>(&function)(device, 0, 0, 1, 0, 0, &mut handle),
        }
    };
    assert_eq!((result, handle), (0, pipeline.handle.as_raw()));
    gpu.name(pipeline.handle, "graph");
    dispatch(&gpu, &pipeline).map(drop)
}

fn create(gpu: &Gpu, info: vk::ComputePipelineCreateInfo) -> Result<Pipeline> {
    let layout = gpu.pipeline_layout(&[])?;
    // SAFETY: with the layout, the info is complete.
    let made = unsafe {
        gpu.device
            .create_compute_pipelines(Default::default(), &[info.layout(layout)], None)
    };
    let handle = gpu.own(made.map_err(|(_, error)| error)?[0], "");
    Ok(Pipeline {
        handle,
        layout,
        bind_point: vk::PipelineBindPoint::COMPUTE,
    })
}

fn dispatch(gpu: &Gpu, pipeline: &Pipeline) -> Result<Option<DumpFile>> {
    execute(gpu, |c, push| {
        _ = c.bind(pipeline).push(pipeline, push).dispatch(1, 1, 1)
    })
}

/// lavapipe's handle of a module is the address of its one allocation, and this allocator has a
/// single block, so every module gets the same handle.
fn one_block_allocator() -> vk::AllocationCallbacks<'static> {
    type Scope = vk::SystemAllocationScope;
    extern "system" fn allocate(
        block: *mut c_void,
        size: usize,
        _: usize,
        _: Scope,
    ) -> *mut c_void {
        assert!(size <= 1 << 16);
        block
    }
    extern "system" fn reallocate(
        block: *mut c_void,
        _: *mut c_void,
        size: usize,
        alignment: usize,
        scope: Scope,
    ) -> *mut c_void {
        allocate(block, size, alignment, scope)
    }
    extern "system" fn free(_: *mut c_void, _: *mut c_void) {}
    vk::AllocationCallbacks::default()
        .user_data(vec![0u128; 1 << 12].leak().as_mut_ptr().cast())
        .pfn_allocation(Some(allocate))
        .pfn_reallocation(Some(reallocate))
        .pfn_free(Some(free))
}

fn reused_handles() -> Result<()> {
    let gpu = gpu()?;
    let (wanted, other) = (
        Shader::storing("wanted", "comp"),
        Shader::storing("other", "comp"),
    );
    let allocator = one_block_allocator();
    let make = |shader: &Shader| {
        // SAFETY: the info is complete, and one module at a time uses the block.
        unsafe {
            let module = gpu
                .device
                .create_shader_module(&shader.code(), Some(&allocator))?;
            let pipeline = create(
                &gpu,
                vk::ComputePipelineCreateInfo::default().stage(shader.stage_info().module(module)),
            )?;
            gpu.device.destroy_shader_module(module, Some(&allocator));
            anyhow::Ok((module, pipeline))
        }
    };
    let (first, earlier) = make(&other)?;
    gpu.destroy(earlier.handle);
    let (second, pipeline) = make(&wanted)?;
    assert_eq!([second, make(&other)?.0], [first; 2]);
    assert_blames(dispatch(&gpu, &pipeline)?, "vkCmdDispatch", &[&wanted]);
    Ok(())
}

/// lavapipe has no cache, so it fails each pipeline that may not be compiled.
fn partial_batch() -> Result<()> {
    let gpu = gpu()?;
    let shaders = ["first", "fails", "third"].map(|name| Shader::storing(name, "comp"));
    let layout = gpu.pipeline_layout(&[])?;
    let mut infos = shaders.each_ref().map(|shader| {
        vk::ComputePipelineCreateInfo::default()
            .stage(shader.with_module(&gpu).unwrap())
            .layout(layout)
    });
    infos[1].flags = vk::PipelineCreateFlags::FAIL_ON_PIPELINE_COMPILE_REQUIRED;
    // SAFETY: the infos are complete.
    let made = unsafe {
        gpu.device
            .create_compute_pipelines(Default::default(), &infos, None)
    };
    let (handles, result) = made.unwrap_err();
    assert_eq!(
        (result, handles[1].is_null()),
        (vk::Result::PIPELINE_COMPILE_REQUIRED, true)
    );
    gpu.own(handles[0], "first");
    let third = Pipeline {
        handle: gpu.own(handles[2], "third"),
        layout,
        bind_point: vk::PipelineBindPoint::COMPUTE,
    };
    assert_blames(dispatch(&gpu, &third)?, "vkCmdDispatch", &[&shaders[2]]);
    Ok(())
}

fn inline() -> Result<()> {
    let mut features = vk::PhysicalDeviceMaintenance5FeaturesKHR::default().maintenance5(true);
    let gpu = gpu_with(&Options {
        device_extensions: &[ash::khr::maintenance5::NAME],
        device_next: (&raw mut features).cast(),
        ..Options::default()
    })?;
    let shader = Shader::storing("inlined", "comp");
    let mut code = shader.code();
    let mut name = vk::DebugUtilsObjectNameInfoEXT::default().object_name(c"named inline");
    name.object_type = vk::ObjectType::SHADER_MODULE;
    let stage = shader
        .stage_info()
        .push_next(&mut code)
        .push_next(&mut name);
    let dump = dispatch(
        &gpu,
        &create(&gpu, vk::ComputePipelineCreateInfo::default().stage(stage))?,
    )?;
    if let Some(dump) = &dump {
        assert_eq!(super::uses(dump)[0].name.as_deref(), Some("named inline"));
    }
    assert_blames(dump, "vkCmdDispatch", &[&shader]);
    Ok(())
}

fn probed_gpu(extension: &CStr) -> Result<Gpu> {
    gpu_with(&Options {
        device_extensions: &[extension],
        ..Options::default()
    })
}

fn identifier() -> Result<()> {
    let gpu = probed_gpu(ash::ext::shader_module_identifier::NAME)?;
    let shader = Shader::storing("identified", "comp");
    let bytes = gpu.shader_module(&shader.spirv)?.as_raw().to_ne_bytes();
    let mut identifier =
        vk::PipelineShaderStageModuleIdentifierCreateInfoEXT::default().identifier(&bytes);
    let info = vk::ComputePipelineCreateInfo::default()
        .flags(vk::PipelineCreateFlags::FAIL_ON_PIPELINE_COMPILE_REQUIRED)
        .stage(shader.stage_info().push_next(&mut identifier));
    assert_no_code(
        dispatch(&gpu, &create(&gpu, info)?)?,
        "identifier",
        &shader.entry_point,
    );
    Ok(())
}

/// With a binary, the stage's module and inline code are ignored.
fn binary() -> Result<()> {
    /// `VkPipelineBinaryInfoKHR`, which is newer than `ash`.
    #[repr(C)]
    struct BinaryInfo(i32, *const c_void, u32, *const vk::ShaderModule);

    let gpu = probed_gpu(c"VK_KHR_pipeline_binary")?;
    let shader = Shader::storing("binary", "comp");
    let module = gpu.shader_module(&shader.spirv)?;
    let binaries = BinaryInfo(1_000_483_002, std::ptr::null(), 1, &module);
    let mut ignored = vk::ShaderModuleCreateInfo {
        code_size: 400,
        p_code: std::ptr::dangling(),
        ..Default::default()
    };
    let mut info =
        vk::ComputePipelineCreateInfo::default().stage(shader.stage_info().push_next(&mut ignored));
    info.p_next = (&raw const binaries).cast();
    assert_no_code(
        dispatch(&gpu, &create(&gpu, info)?)?,
        "binary",
        &shader.entry_point,
    );
    Ok(())
}

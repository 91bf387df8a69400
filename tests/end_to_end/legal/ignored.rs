//! Null handles, empty lists, and garbage in pointers that the specification says to ignore.

use anyhow::Result;
use ash::vk::{self, Handle};
use crashtrace_scenes::{Gpu, Options, Push, shaders};

use super::harmless;
use super::modes::{Mode, in_each};
use super::recording::Counter;
use crate::common::Child;
use crate::routes::State;
use crate::support::{dump_in_trap, gpu, gpu_with, trap};

on_every_stack! {
    null_handles_are_destroyed, vk14_null_handles_are_destroyed: |stack| harmless(stack, null_handles);
    empty_work_completes, vk14_empty_work_completes: |stack| harmless(stack, empty_work);
    ignored_pointers_are_not_read, vk14_ignored_pointers_are_not_read: |stack| {
        harmless(stack, ignored_pointers);
        in_each(Mode::portable(stack), &Child::on(stack).env(ALSO_DUMP, "1"), |_, child| {
            let outcome = child.run(ignored_pointers);
            outcome.assert_success().dump();
            outcome
        })
    };
}

on_the_new_driver! {
    vk14_null_handles_of_extensions_are_destroyed: |stack| harmless(stack, null_extension_handles);
}

/// The layer might keep a pointer while recording and follow it only at a dump.
const ALSO_DUMP: &str = "TEST_ALSO_DUMP";

/// Aligned, and in the page that is never mapped.
pub fn garbage<T>() -> *const T {
    std::ptr::without_provenance(0x100)
}

fn garbage_handle<H: Handle>() -> H {
    H::from_raw(0x100)
}

fn null_handles() -> Result<()> {
    let gpu = gpu()?;
    let device = &gpu.device;
    macro_rules! destroy_null {
        ($($function:ident)*) => {
            // SAFETY: each of these takes a null handle.
            unsafe { $(device.$function(Default::default(), None);)* }
        };
    }
    destroy_null!(
        destroy_buffer destroy_buffer_view destroy_command_pool destroy_descriptor_pool
        destroy_descriptor_set_layout destroy_descriptor_update_template destroy_event destroy_fence
        destroy_framebuffer destroy_image destroy_image_view destroy_pipeline destroy_pipeline_cache
        destroy_pipeline_layout destroy_private_data_slot destroy_query_pool destroy_render_pass
        destroy_sampler destroy_sampler_ycbcr_conversion destroy_semaphore destroy_shader_module
        free_memory
    );
    let real = gpu.command_buffer("among nulls", vk::CommandBufferLevel::PRIMARY)?;
    let sizes = [vk::DescriptorPoolSize::default().descriptor_count(1)];
    let pool = vk::DescriptorPoolCreateInfo::default()
        .flags(vk::DescriptorPoolCreateFlags::FREE_DESCRIPTOR_SET)
        .max_sets(1)
        .pool_sizes(&sizes);
    // SAFETY: as above.
    unsafe {
        device.free_command_buffers(gpu.pool, &[Default::default(), real, Default::default()]);
        let pool = gpu.own(device.create_descriptor_pool(&pool, None)?, "");
        device.free_descriptor_sets(pool, &[Default::default()])?;
        ash::ext::debug_utils::Instance::new(&gpu.entry, &gpu.instance)
            .destroy_debug_utils_messenger(Default::default(), None);
        (gpu.instance.fp_v1_0().destroy_instance)(Default::default(), std::ptr::null());
        (device.fp_v1_0().destroy_device)(Default::default(), std::ptr::null());
    }
    let counter = Counter::new(&gpu)?;
    gpu.run(|c| counter.dispatch(c))?;
    assert_eq!(counter.count(), 1);
    Ok(())
}

fn null_extension_handles() -> Result<()> {
    use ash::khr::{acceleration_structure, deferred_host_operations, surface, swapchain};
    let mut features =
        vk::PhysicalDeviceAccelerationStructureFeaturesKHR::default().acceleration_structure(true);
    let gpu = gpu_with(&Options {
        instance_extensions: &[surface::NAME],
        device_extensions: &[
            acceleration_structure::NAME,
            deferred_host_operations::NAME,
            swapchain::NAME,
        ],
        device_next: (&raw mut features).cast(),
        ..Options::default()
    })?;
    let Gpu {
        instance,
        device,
        entry,
        ..
    } = &gpu;
    // SAFETY: each of these takes a null handle.
    unsafe {
        acceleration_structure::Device::new(instance, device)
            .destroy_acceleration_structure(Default::default(), None);
        deferred_host_operations::Device::new(instance, device)
            .destroy_deferred_operation(Default::default(), None);
        swapchain::Device::new(instance, device).destroy_swapchain(Default::default(), None);
        surface::Instance::new(entry, instance).destroy_surface(Default::default(), None);
    }
    Ok(gpu.run(|_| {})?)
}

fn empty_work() -> Result<()> {
    let gpu = gpu()?;
    let (device, queue) = (&gpu.device, gpu.queue);
    gpu.run(|_| {})?;
    let fences = [
        gpu.fence("a")?,
        gpu.fence("b")?,
        gpu.fence("c")?,
        gpu.fence("d")?,
    ];
    // SAFETY: a submit may have no batch, and a batch no buffer.
    unsafe {
        device.queue_submit(queue, &[], Default::default())?;
        (device.fp_v1_0().queue_submit)(queue, 0, garbage(), fences[0]).result()?;
        (device.fp_v1_3().queue_submit2)(queue, 0, std::ptr::null(), fences[1]).result()?;
        device.queue_submit(queue, &[Default::default(); 2], fences[2])?;
        device.queue_submit2(queue, &[Default::default()], fences[3])?;
        device.wait_for_fences(&fences, true, u64::MAX)?;
        (device.fp_v1_0().update_descriptor_sets)(
            device.handle(),
            0,
            std::ptr::null(),
            0,
            std::ptr::null(),
        );
    }
    Ok(())
}

fn ignored_pointers() -> Result<()> {
    let gpu = gpu_with(&Options {
        device_extensions: &[ash::khr::push_descriptor::NAME],
        ..Options::default()
    })?;
    let device = &gpu.device;
    let counter = Counter::new(&gpu)?;
    let storage = gpu.buffer("storage", 16)?;
    let kinds = [
        vk::DescriptorType::STORAGE_BUFFER,
        vk::DescriptorType::STORAGE_IMAGE,
    ];

    let mut state = State::new(&gpu)?;
    state.raster.rasterizer_discard_enable = vk::TRUE;
    let stages = state.plain_stages(&gpu)?;
    let discards = state.create(
        &gpu,
        vk::GraphicsPipelineCreateInfo {
            p_viewport_state: garbage(),
            p_multisample_state: garbage(),
            p_depth_stencil_state: garbage(),
            p_color_blend_state: garbage(),
            p_tessellation_state: garbage(),
            base_pipeline_handle: garbage_handle(),
            ..state.info().stages(&stages[..1])
        },
    )?;

    let bindings = [0, 1].map(|binding| vk::DescriptorSetLayoutBinding {
        binding,
        descriptor_type: kinds[binding as usize],
        descriptor_count: 1,
        stage_flags: vk::ShaderStageFlags::ALL,
        p_immutable_samplers: garbage(),
        ..Default::default()
    });
    let buffer = vk::DescriptorBufferInfo::default()
        .buffer(storage.handle)
        .range(16);
    let image = vk::DescriptorImageInfo::default()
        .sampler(garbage_handle())
        .image_view(counter.target.image.view)
        .image_layout(vk::ImageLayout::GENERAL);
    let writes = |dst_set| {
        [0, 1].map(|dst_binding| vk::WriteDescriptorSet {
            dst_set,
            dst_binding,
            descriptor_type: kinds[dst_binding as usize],
            descriptor_count: 1,
            p_buffer_info: if dst_binding == 0 { &buffer } else { garbage() },
            p_image_info: if dst_binding == 1 { &image } else { garbage() },
            p_texel_buffer_view: garbage(),
            ..Default::default()
        })
    };

    let trap = trap(&gpu)?;
    let handle = gpu.command_buffer("primary", vk::CommandBufferLevel::PRIMARY)?;
    // SAFETY: each garbage value is in a member that is ignored in this use.
    unsafe {
        let info = vk::BufferCreateInfo {
            size: 4,
            usage: vk::BufferUsageFlags::INDIRECT_BUFFER,
            queue_family_index_count: 3,
            p_queue_family_indices: garbage(),
            ..Default::default()
        };
        gpu.own(device.create_buffer(&info, None)?, "exclusive");

        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        let layout = gpu.own(device.create_descriptor_set_layout(&info, None)?, "");
        let pushed = gpu.set_layout(
            &kinds,
            vk::DescriptorSetLayoutCreateFlags::PUSH_DESCRIPTOR_KHR,
        )?;
        let set = gpu.descriptor_set("set", layout)?;
        device.update_descriptor_sets(&writes(set), &[]);
        let store = gpu.compute("store", shaders::STORE_COMP, &[layout, pushed])?;

        let begin = vk::CommandBufferBeginInfo {
            flags: vk::CommandBufferUsageFlags::RENDER_PASS_CONTINUE,
            p_inheritance_info: garbage(),
            ..Default::default()
        };
        device.begin_command_buffer(handle, &begin)?;
        let c = crashtrace_scenes::Commands { gpu: &gpu, handle };
        c.pass(&counter.target, |c| _ = c.bind(&discards).draw(3, 1))
            .full_barrier();
        counter.dispatch(&c);
        c.full_barrier().bind(&store).bind_set(&store, set);
        ash::khr::push_descriptor::Device::new(&gpu.instance, device).cmd_push_descriptor_set(
            handle,
            store.bind_point,
            store.layout,
            1,
            &writes(garbage_handle()),
        );
        c.push(&store, Push::new().address(trap.address()).word(1))
            .dispatch(1, 1, 1);
        device.end_command_buffer(handle)?;
    }
    if std::env::var_os(ALSO_DUMP).is_some() {
        let dump = dump_in_trap(&gpu, &trap, &[handle])?;
        assert!(
            dump.suspects()
                .iter()
                .any(|suspect| suspect["pipeline"] == "store")
        );
    } else {
        trap.release()?;
        gpu.wait(gpu.submit(&[handle])?)?;
    }
    assert_eq!(counter.count(), 1);
    Ok(())
}

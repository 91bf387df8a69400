//! Commands with arrays, nested structs and scopes of their own, whose hooks are generated.

use anyhow::Result;
use ash::ext::{conditional_rendering, multi_draw};
use ash::vk;
use crashtrace_scenes::{Buffer, Commands, Gpu, Image, Options, Push, shaders};

use super::recording::Counter;
use super::{MODES, harmless};
use crate::common::Child;
use crate::support::{dump_in_trap, gpu_with, trap};

on_every_stack! {
    many_kinds_of_command_work, vk14_many_kinds_of_command_work: |stack| harmless(stack, || variety(false));
    many_kinds_of_command_are_dumped, vk14_many_kinds_of_command_are_dumped: |stack| {
        for mode in MODES {
            let outcome = Child::on(stack).set("markers", mode).run(|| variety(true));
            let snapshot = outcome.assert_success().dump().snapshot();
            let commands = &snapshot.queues[0].submissions[0].batches[0].command_buffers[0].commands;
            let arguments = |name: &str| commands.iter().find(|it| it.name == name).expect(name).arguments.to_map();
            assert_eq!(arguments("vkCmdDispatchBase")["groupCountY"], 5);
            assert_eq!(arguments("vkCmdDrawMultiEXT")["drawCount"], 2);
            assert_eq!(arguments("vkCmdUpdateBuffer")["dataSize"], 32);
            assert!(!outcome.stderr.contains("internal error"), "{outcome}");
        }
    };
}

fn variety(hold: bool) -> Result<()> {
    let mut multi = vk::PhysicalDeviceMultiDrawFeaturesEXT::default().multi_draw(true);
    let mut features =
        vk::PhysicalDeviceConditionalRenderingFeaturesEXT::default().conditional_rendering(true);
    features.p_next = (&raw mut multi).cast();
    let gpu = gpu_with(&Options {
        device_extensions: &[
            conditional_rendering::NAME,
            multi_draw::NAME,
            ash::khr::draw_indirect_count::NAME,
        ],
        device_next: (&raw mut features).cast(),
        ..Options::default()
    })?;
    let counter = Counter::new(&gpu)?;
    let (trap, store) = (trap(&gpu)?, gpu.compute("store", shaders::STORE_COMP, &[])?);
    let (arguments, pixels) = (gpu.buffer("arguments", 64)?, gpu.buffer("pixels", 64)?);
    let images = [gpu.image("from", 4)?, gpu.image("to", 4)?];
    let handle = gpu.command_buffer("frame", vk::CommandBufferLevel::PRIMARY)?;
    let mut recorded = Ok(());
    gpu.record_into(handle, Default::default(), None, |c| {
        transfers(c, &arguments, &pixels, &images);
        recorded = events(c, &counter).and_then(|()| draws(c, &counter, &arguments));
        c.full_barrier()
            .bind(&store)
            .push(&store, Push::new().address(trap.address()).word(1));
        c.dispatch_indirect(&arguments, 16);
    })?;
    recorded?;
    if hold {
        dump_in_trap(&gpu, &trap, &[handle])?;
    } else {
        trap.release()?;
        gpu.wait(gpu.submit(&[handle])?)?;
    }
    assert_eq!((pixels.read(15), counter.count()), (0xff00_00ff, 8));
    Ok(())
}

fn transfers(c: &Commands, arguments: &Buffer, pixels: &Buffer, [from, to]: &[Image; 2]) {
    let (device, general) = (&c.gpu.device, vk::ImageLayout::GENERAL);
    let layers = vk::ImageSubresourceLayers::default()
        .aspect_mask(vk::ImageAspectFlags::COLOR)
        .layer_count(1);
    let corners = [Default::default(), vk::Offset3D { x: 4, y: 4, z: 1 }];
    let blit = [vk::ImageBlit2::default()
        .src_subresource(layers)
        .dst_subresource(layers)
        .src_offsets(corners)
        .dst_offsets(corners)];
    let blit = vk::BlitImageInfo2::default()
        .src_image(from.handle)
        .src_image_layout(general)
        .dst_image(to.handle)
        .dst_image_layout(general)
        .regions(&blit);
    let copy = [vk::BufferImageCopy::default()
        .image_subresource(layers)
        .image_extent(vk::Extent3D {
            width: 4,
            height: 4,
            depth: 1,
        })];
    // A draw of one triangle, then a dispatch of one group, which is also a count of one.
    let words = [3u32, 1, 0, 0, 1, 1, 1, 0].map(u32::to_ne_bytes);
    let red = vk::ClearColorValue {
        float32: [1.0, 0.0, 0.0, 1.0],
    };
    // SAFETY: the buffer is being recorded, and the infos are complete.
    unsafe {
        device.cmd_update_buffer(c.handle, arguments.handle, 0, words.as_flattened());
        device.cmd_clear_color_image(c.handle, from.handle, general, &red, &[Image::RANGE]);
        device.cmd_blit_image2(c.full_barrier().handle, &blit);
        device.cmd_copy_image_to_buffer(
            c.full_barrier().handle,
            to.handle,
            general,
            pixels.handle,
            &copy,
        );
    }
    c.full_barrier();
}

/// Three dispatches, with a split barrier of each kind around one.
fn events(c: &Commands, counter: &Counter) -> Result<()> {
    let device = &c.gpu.device;
    let (old, new) = (c.gpu.event("old")?, c.gpu.event("new")?);
    let (stage, all) = (
        vk::PipelineStageFlags::COMPUTE_SHADER,
        vk::PipelineStageFlags2::ALL_COMMANDS,
    );
    let barriers = [vk::MemoryBarrier2::default()
        .src_stage_mask(all)
        .dst_stage_mask(all)];
    let dependency = [vk::DependencyInfo::default().memory_barriers(&barriers)];
    // SAFETY: the buffer is being recorded, and each wait follows its own signal.
    unsafe {
        counter.dispatch(c);
        device.cmd_set_event(c.handle, old, stage);
        device.cmd_set_event2(c.handle, new, &dependency[0]);
        device.cmd_dispatch(c.handle, 1, 1, 1);
        device.cmd_wait_events(c.handle, &[old], stage, stage, &[], &[], &[]);
        device.cmd_wait_events2(c.handle, &[new], &dependency);
        device.cmd_dispatch(c.handle, 1, 1, 1);
        device.cmd_dispatch_base(c.handle, 0, 0, 0, 0, 5, 0);
        device.cmd_pipeline_barrier2(c.handle, &Default::default());
    }
    c.full_barrier();
    Ok(())
}

/// Five draws inside a query, and one that a condition suppresses.
fn draws(c: &Commands, counter: &Counter, arguments: &Buffer) -> Result<()> {
    let Gpu {
        instance, device, ..
    } = c.gpu;
    // lavapipe 22.3 itself crashes on these draws inside a query.
    let in_query = c.gpu.properties.api_version >= vk::make_api_version(0, 1, 4, 0);
    let conditional = conditional_rendering::Device::new(instance, device);
    let clear = vk::ClearAttachment::default().aspect_mask(vk::ImageAspectFlags::COLOR);
    let area = vk::ClearRect::default()
        .rect(counter.target.area())
        .layer_count(1);
    let triangles = [vk::MultiDrawInfoEXT::default().vertex_count(3); 2];
    // SAFETY: the buffer is being recorded, the infos are complete, and `arguments` has room.
    unsafe {
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::OCCLUSION)
            .query_count(1);
        let queries = c.gpu.own(device.create_query_pool(&info, None)?, "");
        let info = vk::BufferCreateInfo::default()
            .size(4)
            .usage(vk::BufferUsageFlags::CONDITIONAL_RENDERING_EXT);
        let zero = c.gpu.own(device.create_buffer(&info, None)?, "zero");
        device.bind_buffer_memory(zero, c.gpu.buffer("zeroes", 4096)?.memory, 0)?;

        device.cmd_reset_query_pool(c.handle, queries, 0, 1);
        c.begin_pass(&counter.target, Default::default());
        device.cmd_clear_attachments(c.handle, &[clear], &[area]);
        if in_query {
            device.cmd_begin_query(c.handle, queries, 0, Default::default());
        }
        counter.draw(c);
        c.draw_indirect(arguments, 0);
        ash::khr::draw_indirect_count::Device::new(instance, device).cmd_draw_indirect_count(
            c.handle,
            arguments.handle,
            0,
            arguments.handle,
            16,
            1,
            16,
        );
        (multi_draw::Device::new(instance, device)
            .fp()
            .cmd_draw_multi_ext)(c.handle, 2, triangles.as_ptr(), 1, 0, 8);
        (conditional.fp().cmd_begin_conditional_rendering_ext)(
            c.handle,
            &vk::ConditionalRenderingBeginInfoEXT::default().buffer(zero),
        );
        c.draw(3, 1);
        (conditional.fp().cmd_end_conditional_rendering_ext)(c.handle);
        if in_query {
            device.cmd_end_query(c.handle, queries, 0);
        }
        c.end_pass(&counter.target);
    }
    Ok(())
}

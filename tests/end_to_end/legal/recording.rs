//! Unusual command buffers.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{
    Buffer, Commands, Gpu, Image, Options, Pipeline, Push, Submit, Target, shaders,
};

use super::modes::{Mode, in_each};
use super::{harmless, harmless_under};
use crate::bare;
use crate::chain::{Layer::*, under};
use crate::common::{Child, Driver, Stack};
use crate::routes::State;
use crate::support::{dump_in_trap, gpu, gpu_with, trap};

on_every_stack! {
    labels_span_buffers, vk14_labels_span_buffers: |stack| harmless(stack, label_across_buffers);
    a_buffer_holds_70000_commands, vk14_a_buffer_holds_70000_commands: |stack| {
        harmless(stack, many_commands);
        // With a marker behind each, synchronisation validation would take minutes.
        super::unvalidated(stack, many_actions)
    };
    the_first_of_two_buffers_is_blamed, vk14_the_first_of_two_buffers_is_blamed: blame;
    rendering_may_be_suspended, vk14_rendering_may_be_suspended: |stack| harmless(stack, suspended);
    secondaries_render_and_repeat, vk14_secondaries_render_and_repeat: harmless_with_repeated_secondaries;
    multiview_works, vk14_multiview_works: |stack| harmless(stack, multiview);
    a_simulated_transfer_queue_works, vk14_a_simulated_transfer_queue_works: |stack| {
        let child = |layers| under(stack, layers).env("PROBE_TRANSFER_ONLY", "1");
        harmless_under(&child(&[Crashtrace, Validation, Probe]), &child(&[Validation, Probe]), transfer_only)
    };
}

const START: u32 = 1_000_000;

/// Counts the dispatches and draws that really ran.
pub struct Counter {
    countdown: Buffer,
    compute: Pipeline,
    graphics: Pipeline,
    pub target: Target,
}

impl Counter {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let countdown = gpu.buffer("countdown", 4)?;
        countdown.write(0, &[START]);
        let target = gpu.target("target", 4)?;
        let stages = [shaders::FULLSCREEN_VERT, shaders::GATE_FRAG];
        Ok(Self {
            countdown,
            compute: gpu.compute("count", shaders::GATE_COMP, &[])?,
            graphics: gpu.graphics("count", stages, &target, &[])?,
            target,
        })
    }

    fn push(&self) -> Push {
        Push::new().address(self.countdown.address).address(0)
    }

    pub fn dispatch(&self, c: &Commands) {
        c.bind(&self.compute)
            .push(&self.compute, self.push())
            .dispatch(1, 1, 1);
    }

    pub fn draw(&self, c: &Commands) {
        c.bind(&self.graphics)
            .push(&self.graphics, self.push())
            .draw(3, 1);
    }

    pub fn count(&self) -> u32 {
        START - self.countdown.read(0)
    }
}

fn label_across_buffers() -> Result<()> {
    let gpu = gpu()?;
    let counter = Counter::new(&gpu)?;
    let opens = gpu.record("opens", |c| counter.dispatch(c.begin_label("frame")))?;
    let closes = gpu.record("closes", |c| counter.dispatch(c.end_label()))?;
    for buffers in [&[opens, closes][..], &[opens], &[closes]] {
        gpu.wait(gpu.submit(buffers)?)?;
    }
    assert_eq!(counter.count(), 4);
    Ok(())
}

fn many_commands() -> Result<()> {
    let gpu = gpu()?;
    let counter = Counter::new(&gpu)?;
    gpu.run(|c| {
        for _ in 0..7 {
            // SAFETY: the buffer is being recorded.
            (0..10_000).for_each(|_| unsafe { gpu.device.cmd_set_line_width(c.handle, 1.0) });
            counter.dispatch(c.full_barrier());
        }
    })?;
    assert_eq!(counter.count(), 7);
    Ok(())
}

fn many_actions() -> Result<()> {
    let gpu = gpu()?;
    let counter = Counter::new(&gpu)?;
    let scratch = gpu.buffer("scratch", 4)?;
    gpu.run(|c| {
        (1..=70_000).for_each(|word| _ = c.fill(&scratch, word));
        counter.dispatch(c.full_barrier());
    })?;
    assert_eq!((scratch.read(0), counter.count()), (70_000, 1));
    Ok(())
}

/// The second buffer opens with a barrier. Both have run to their end before, so their old markers
/// all say "finished".
fn blame(stack: Stack) {
    in_each(
        Mode::portable(stack),
        &Child::on(stack).validation(),
        |mode, child| {
            let outcome = child.run_with(mode.markers, |mode| {
                let gpu = gpu()?;
                let trap = trap(&gpu)?;
                let [guilty, innocent] = ["guilty", "innocent"]
                    .map(|name| gpu.compute(name, shaders::STORE_COMP, &[]).unwrap());
                let scratch = gpu.buffer("scratch", 4)?;
                let store = |c: &Commands, pipeline: &Pipeline, address| {
                    c.bind(pipeline)
                        .push(pipeline, Push::new().address(address).word(1))
                        .dispatch(1, 1, 1);
                };
                let buffers = [
                    gpu.record("first", |c| store(c, &guilty, trap.address()))?,
                    gpu.record("second", |c| {
                        store(c.full_barrier(), &innocent, scratch.address)
                    })?,
                ];
                trap.release()?;
                gpu.wait(gpu.submit(&buffers)?)?;
                trap.arm()?;
                let dump = dump_in_trap(&gpu, &trap, &buffers)?;
                let blamed: Vec<_> = dump
                    .suspects()
                    .iter()
                    .map(|suspect| &suspect["pipeline"])
                    .collect();
                match mode {
                    "off" => assert_eq!(blamed[0], "guilty"),
                    _ => assert_eq!(blamed, ["guilty"]),
                }
                Ok(())
            });
            assert!(
                outcome.assert_success().validation_messages().is_empty(),
                "{outcome}"
            );
            outcome
        },
    );
}

fn suspended() -> Result<()> {
    use vk::RenderingFlags as Flags;
    let gpu = gpu()?;
    let counter = Counter::new(&gpu)?;
    let part = |c: &Commands, flags| {
        counter.draw(c.begin_pass(&counter.target, flags));
        c.end_pass(&counter.target);
    };
    let buffers = [
        gpu.record("suspends", |c| {
            counter.dispatch(c);
            part(c.full_barrier(), Flags::SUSPENDING);
        })?,
        gpu.record("empty", |_| {})?,
        gpu.record("both, twice", |c| {
            part(c, Flags::RESUMING | Flags::SUSPENDING);
            part(c, Flags::RESUMING | Flags::SUSPENDING);
        })?,
        gpu.record("resumes", |c| {
            part(c, Flags::RESUMING);
            counter.dispatch(c.full_barrier());
        })?,
    ];
    for sync2 in [false, true] {
        let fence = gpu.fence("done")?;
        gpu.submit_with(Submit {
            buffers: &buffers,
            fence,
            sync2,
            ..Submit::default()
        })?;
        gpu.wait(fence)?;
    }
    assert_eq!(counter.count(), 12);
    Ok(())
}

/// Validation 1.3.239 aborts on a query in a secondary that is pending twice, as the profiler's is.
fn harmless_with_repeated_secondaries(stack: Stack) {
    let can_validate = |mode: &Mode| mode.profile == "off" || stack.validation() == Driver::Vk14;
    let (validated, others) = Mode::all(stack).into_iter().partition(can_validate);
    let bare = Child::on(stack);
    for (modes, child) in [(validated, bare.clone().validation()), (others, bare)] {
        super::harmless_in(
            modes,
            &child,
            &child.clone().without_crashtrace(),
            secondaries,
        );
    }
}

fn secondaries() -> Result<()> {
    let gpu = gpu()?;
    let counter = Counter::new(&gpu)?;
    let target = &counter.target;
    let simultaneous = vk::CommandBufferUsageFlags::SIMULTANEOUS_USE;
    let record = |level, inside, body: &dyn Fn(&Commands)| {
        let handle = gpu.command_buffer("simultaneous", level)?;
        gpu.record_into(handle, simultaneous, inside, body)
            .map(|()| handle)
    };
    let secondary = vk::CommandBufferLevel::SECONDARY;
    let renders = record(secondary, None, &|c| {
        _ = c.full_barrier().pass(target, |c| counter.draw(c))
    })?;
    let continues = record(secondary, Some(target), &|c| counter.draw(c))?;
    let primary = record(vk::CommandBufferLevel::PRIMARY, None, &|c| {
        c.execute(&[renders, renders]).full_barrier();
        c.begin_pass(
            target,
            vk::RenderingFlags::CONTENTS_SECONDARY_COMMAND_BUFFERS,
        );
        c.execute(&[continues, continues])
            .end_pass(target)
            .full_barrier();
    })?;
    let other = gpu.record("shares a secondary", |c| _ = c.execute(&[renders]))?;

    // The wait keeps all of them pending at once.
    let gate = gpu.timeline("gate", 0)?;
    gpu.submit_with(Submit {
        waits: &[(gate, 1)],
        buffers: &[primary, primary],
        ..Submit::default()
    })?;
    let fence = gpu.submit(&[primary, other])?;
    gpu.signal(gate, 1)?;
    gpu.wait(fence)?;
    assert_eq!(counter.count(), 13);
    Ok(())
}

fn multiview() -> Result<()> {
    let mut features = vk::PhysicalDeviceVulkan11Features::default().multiview(true);
    let gpu = gpu_with(&Options {
        device_next: (&raw mut features).cast(),
        ..Options::default()
    })?;
    let counter = Counter::new(&gpu)?;
    let device = &gpu.device;
    // SAFETY: the infos are complete, and lavapipe has one memory type.
    let view = unsafe {
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(Image::FORMAT)
            .extent(vk::Extent3D {
                width: 4,
                height: 4,
                depth: 1,
            })
            .mip_levels(1)
            .array_layers(2)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(vk::ImageUsageFlags::COLOR_ATTACHMENT);
        let image = gpu.own(device.create_image(&info, None)?, "eyes");
        let size = device.get_image_memory_requirements(image).size;
        let memory = device.allocate_memory(
            &vk::MemoryAllocateInfo::default().allocation_size(size),
            None,
        )?;
        device.bind_image_memory(image, gpu.own(memory, ""), 0)?;
        let range = Image::RANGE.layer_count(2);
        let barrier = [vk::ImageMemoryBarrier::default()
            .image(image)
            .new_layout(vk::ImageLayout::GENERAL)
            .subresource_range(range)];
        let all = vk::PipelineStageFlags::ALL_COMMANDS;
        gpu.run(|c| {
            device.cmd_pipeline_barrier(c.handle, all, all, Default::default(), &[], &[], &barrier)
        })?;
        let info = vk::ImageViewCreateInfo::default()
            .image(image)
            .view_type(vk::ImageViewType::TYPE_2D_ARRAY)
            .format(Image::FORMAT)
            .subresource_range(range);
        gpu.own(device.create_image_view(&info, None)?, "")
    };
    let mut state = State::new(&gpu)?;
    state.rendering.view_mask = 0b11;
    let stages = state.plain_stages(&gpu)?;
    let pipeline = state.create(&gpu, state.info().stages(&stages))?;
    let colors = [vk::RenderingAttachmentInfo::default()
        .image_view(view)
        .image_layout(vk::ImageLayout::GENERAL)];
    let info = vk::RenderingInfo::default()
        .render_area(counter.target.area())
        .view_mask(0b11)
        .color_attachments(&colors);
    gpu.run(|c| {
        // SAFETY: the buffer is being recorded.
        unsafe { device.cmd_begin_rendering(c.full_barrier().handle, &info) };
        c.bind(&pipeline)
            .push(&pipeline, counter.push())
            .draw(3, 1)
            .draw(3, 1)
            .end_pass(&counter.target);
    })?;
    assert_eq!(counter.count(), 4);
    Ok(())
}

fn transfer_only() -> Result<()> {
    let instance = bare::Instance::new(Some(vk::API_VERSION_1_1), &[])?;
    // SAFETY: the instance is alive.
    let families = unsafe {
        instance
            .raw
            .get_physical_device_queue_family_properties(instance.physical)
    };
    assert_eq!(families[0].queue_flags, vk::QueueFlags::TRANSFER);
    instance.plain_device()?.exercise()?;
    Ok(())
}

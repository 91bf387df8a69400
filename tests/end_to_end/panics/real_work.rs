//! A small application gets the right results from lavapipe whichever of its calls has a panic
//! planted in it, at the start of the layer's work there or at the end.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Gpu, Push, Submit, shaders};

use super::every_hook::CREATE_OR_DESTROY_THE_CHAIN;
use super::{NOWHERE, PLANT, fully_armed, plant, words_after};
use crate::common::Child;
use crate::support::{connect, gpu};

#[test]
fn results_are_right_after_a_panic_at_the_start_of_a_hook() {
    plant_in_each(fully_armed(Child::new().validation()), "");
}

#[test]
fn results_are_right_after_a_panic_at_the_end_of_a_hook() {
    plant_in_each(fully_armed(Child::new()), ":end");
}

fn plant_in_each(child: Child, moment: &str) {
    let listed = child.clone().env(PLANT, "vk?").run(frames);
    let hooks = words_after("contained work in ", listed.assert_success());
    assert!(hooks.len() > 50, "{hooks:?}");
    for hook in CREATE_OR_DESTROY_THE_CHAIN {
        assert!(hooks.contains(hook), "{hook} has no contained work");
    }
    // An alias is the same function.
    let is_alias = |hook: &&&str| {
        hook.strip_suffix("KHR")
            .is_some_and(|it| hooks.contains(it))
    };
    let places: Vec<_> = (hooks.iter().filter(|hook| !is_alias(hook)))
        .map(|hook| format!("{hook}{moment}"))
        .collect();

    let child = child
        .env(PLANT, NOWHERE)
        .limit(std::time::Duration::from_secs(600));
    let outcome = child.run_with(&places.join(" "), |places| {
        for place in places.split(' ') {
            println!("{place}");
            plant(place);
            match frames() {
                // With no record of the device, the layer could not pass its calls on.
                Err(error)
                    if place.starts_with("vkCreateDevice")
                        || place.starts_with("vkCreateInstance") =>
                {
                    assert_eq!(
                        error.downcast_ref(),
                        Some(&vk::Result::ERROR_INITIALIZATION_FAILED)
                    );
                }
                result => result?,
            }
        }
        Ok(())
    });
    let sprung = words_after("planted in ", outcome.assert_success());
    assert_eq!(sprung, places.iter().map(String::as_str).collect());
    assert!(outcome.dumps.is_empty(), "{outcome}");
    // What the layer made for itself may be left over when the device is destroyed, and the
    // profiler's timestamps stay in a command buffer whose recording failed, with no reset.
    let excused = ["VUID-vkDestroyDevice-device", "QueryNotReset"];
    let mut complaints = outcome.validation_messages();
    complaints.retain(|line| !excused.iter().any(|id| line.contains(id)));
    assert!(complaints.is_empty(), "{complaints:#?}");
}

fn frames() -> Result<()> {
    const START: u32 = 100;
    let gpu = gpu()?;
    let (countdown, arguments) = (gpu.buffer("countdown", 4)?, gpu.buffer("arguments", 12)?);
    countdown.write(0, &[START]);
    let sets = gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default())?;
    let set = gpu.descriptor_set("set", sets)?;
    gpu.write_storage_buffer(set, 0, &countdown);
    let count = gpu.compute("count", shaders::GATE_COMP, &[sets])?;
    let push = Push::new().address(countdown.address).address(0);
    let targets = [
        gpu.target("dynamic", 4)?,
        gpu.render_pass_target("pass", 4)?,
    ];
    gpu.sampler("sampler")?;

    let secondary = gpu.command_buffer("secondary", vk::CommandBufferLevel::SECONDARY)?;
    gpu.record_into(secondary, Default::default(), None, |c| {
        c.bind(&count).bind_set(&count, set).push(&count, push);
        c.dispatch(1, 1, 1);
    })?;
    let all = vk::PipelineStageFlags2::ALL_COMMANDS;
    let frame = gpu.record("frame", |c| {
        c.label("frame", |c| {
            c.update(&arguments, &[2, 1, 1]).full_barrier();
            c.execute(&[secondary]).barrier2(all, all);
            targets.iter().for_each(|it| _ = c.pass(it, |_| {}));
            c.bind(&count).bind_set(&count, set).push(&count, push);
            c.dispatch_indirect(&arguments, 0).full_barrier();
        });
    })?;
    assert!(connect(&gpu).is_active());
    for sync2 in [false, true] {
        submit_and_wait(&gpu, frame, sync2)?;
    }
    assert_eq!(countdown.read(0), START - 2 * 2);
    Ok(())
}

fn submit_and_wait(gpu: &Gpu, frame: vk::CommandBuffer, sync2: bool) -> Result<()> {
    let (ready, done) = (gpu.timeline("ready", 0)?, gpu.timeline("done", 0)?);
    let (device, fence, event) = (&gpu.device, gpu.fence("done")?, gpu.event("event")?);
    gpu.submit_with(Submit {
        waits: &[(ready, 1)],
        buffers: &[frame],
        signals: &[(done, 1)],
        fence,
        sync2,
        ..Submit::default()
    })?;
    gpu.signal(ready, 1)?;
    let semaphores = [done];
    let wait = vk::SemaphoreWaitInfo::default().semaphores(&semaphores);
    // SAFETY: the objects are alive, and the fence is reset only once it has signalled.
    unsafe {
        device.set_event(event)?;
        if sync2 {
            gpu.wait(fence)?;
        }
        device.wait_semaphores(&wait.values(&[1]), u64::MAX)?;
        gpu.wait(fence)?;
        assert!(device.get_fence_status(fence)? && device.get_event_status(event)?);
        assert_eq!(device.get_semaphore_counter_value(done)?, 1);
        device.queue_wait_idle(gpu.queue)?;
        device.reset_fences(&[fence])?;
        device.reset_event(event)?;
    }
    Ok(())
}

//! Devices and instances that come and go.

use std::sync::Mutex;

use anyhow::Result;
use ash::vk;

use super::{harmless, unvalidated};
use crate::bare::{Device, Instance};
use crate::support::gpu;

// The validation layer does not itself survive exit handlers, and is slow to load twenty times.
on_every_stack! {
    devices_die_on_other_threads, vk14_devices_die_on_other_threads: |stack| harmless(stack, other_threads);
    twenty_instances_leave_nothing, vk14_twenty_instances_leave_nothing: |stack| unvalidated(stack, twenty_instances);
    an_exit_handler_tears_down, vk14_an_exit_handler_tears_down: |stack| harmless(stack, exit_handler);
    exit_needs_no_teardown, vk14_exit_needs_no_teardown: |stack| harmless(stack, no_teardown);
}

fn instance() -> Result<Instance> {
    Instance::new(Some(vk::API_VERSION_1_2), &[])
}

fn other_threads() -> Result<()> {
    let instance = instance()?;
    let survivor = instance.plain_device()?;
    for _ in 0..3 {
        // The new device tends to get the old one's addresses.
        let device = instance.plain_device()?;
        device.exercise_shader()?;
        let destroyer = std::thread::spawn(move || device.exercise());
        survivor.exercise()?;
        destroyer.join().unwrap()?;
    }
    Ok(())
}

fn twenty_instances() -> Result<()> {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let in_use = || [count("/proc/self/task"), count("/proc/self/fd")];
    instance()?.plain_device()?.exercise()?;
    let first = in_use();
    for _ in 1..20 {
        instance()?.plain_device()?.exercise()?;
    }
    // A thread that was joined can still be listed for a moment, but a leak would be 19.
    let last = in_use();
    assert!(
        last[0] < first[0] + 10 && last[1] <= first[1],
        "threads and files: {first:?}, then {last:?}"
    );
    Ok(())
}

/// By then the thread's own storage has been destroyed.
fn exit_handler() -> Result<()> {
    static KEPT: Mutex<Option<(Device, Instance)>> = Mutex::new(None);
    extern "C" fn tear_down() {
        let kept = KEPT.lock().unwrap().take().unwrap();
        kept.0.exercise().unwrap();
        drop(kept);
    }
    let instance = instance()?;
    let device = instance.plain_device()?;
    device.exercise_shader()?;
    *KEPT.lock().unwrap() = Some((device, instance));
    // SAFETY: the handler is a plain function.
    assert_eq!(unsafe { libc::atexit(tear_down) }, 0);
    Ok(())
}

fn no_teardown() -> Result<()> {
    let gpu = gpu()?;
    gpu.run(|_| {})?;
    // Finished or not, the layer never learns it from the application.
    gpu.submit(&[])?;
    std::mem::forget(gpu);
    Ok(())
}

//! The many ways to create an instance and a device.

use std::ffi::c_void;
use std::ptr::null;

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::HostPages;

use super::{MAY_DO_WITHOUT, harmless, harmless_under};
use crate::bare::{Device, Instance};
use crate::chain::{Layer::*, under};
use crate::support::announce_layer;

on_every_stack! {
    features_come_in_any_form, vk14_features_come_in_any_form: |stack| harmless(stack, features_in_read_only_memory);
    an_unknown_struct_reaches_the_driver, vk14_an_unknown_struct_reaches_the_driver: |stack| {
        harmless(stack, unknown_struct);
        for outcome in harmless_under(&under(stack, &[Crashtrace, Probe]), &under(stack, &[Probe]), unknown_struct) {
            assert_eq!(outcome.stdout.matches(&format!("vkCreateDevice chains {UNKNOWN}")).count(), 1, "{outcome}");
        }
    };
    old_instances_and_queue_fetches_work, vk14_old_instances_and_queue_fetches_work: |stack| harmless(stack, old_instances);
    a_simulated_protected_queue_works, vk14_a_simulated_protected_queue_works: |stack| {
        harmless_under(&under(stack, &[Crashtrace, Validation, Probe]), &under(stack, &[Validation, Probe]), flagged_queue)
    };
}

const UNKNOWN: i32 = 1_000_999_000;

/// Copies `value` into a page of its own that cannot be written.
fn read_only<T>(value: T) -> *mut T {
    let pages = HostPages::new(4096, 4096).unwrap();
    // SAFETY: the page is new, large enough and never unmapped. Reading past the value faults too.
    unsafe {
        let place = pages.pointer().add(4096 - size_of::<T>()).cast::<T>();
        place.write(value);
        assert_eq!(
            libc::mprotect(pages.pointer().cast(), 4096, libc::PROT_READ),
            0
        );
        place
    }
}

/// Links a read-only copy of a struct in front of `$next`.
macro_rules! link {
    ($type:ident, $next:expr) => {
        read_only(vk::$type {
            p_next: $next,
            ..Default::default()
        })
        .cast::<c_void>()
    };
}

/// Every feature that the layer may want is present but off.
fn features_in_read_only_memory() -> Result<()> {
    let instance = Instance::new(Some(vk::API_VERSION_1_3), &[])?;
    let end = std::ptr::null_mut();
    let aggregates = link!(
        PhysicalDeviceVulkan12Features,
        link!(PhysicalDeviceVulkan13Features, end)
    );
    let singles = link!(
        PhysicalDeviceTimelineSemaphoreFeatures,
        link!(
            PhysicalDeviceBufferDeviceAddressFeatures,
            link!(PhysicalDeviceSynchronization2Features, end)
        )
    );
    let vendors = link!(
        PhysicalDeviceFaultFeaturesEXT,
        link!(PhysicalDeviceAddressBindingReportFeaturesEXT, end)
    );
    let legacy = read_only(vk::PhysicalDeviceFeatures::default()).cast_const();
    for (p_enabled_features, p_next) in [
        (null(), end),
        (legacy, end),
        (legacy, aggregates),
        (null(), link!(PhysicalDeviceFeatures2, end)),
        (null(), link!(PhysicalDeviceFeatures2, aggregates)),
        (null(), singles),
        (null(), link!(PhysicalDeviceFeatures2, vendors)),
    ] {
        let queue = vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0]);
        let info = read_only(vk::DeviceCreateInfo {
            p_next,
            p_enabled_features,
            queue_create_info_count: 1,
            p_queue_create_infos: read_only(queue),
            ..Default::default()
        });
        // SAFETY: the page stays mapped.
        instance.device_from(unsafe { &*info })?.exercise_shader()?;
    }
    Ok(())
}

/// The layer cannot copy the first struct, so it cannot change the ones behind it.
fn unknown_struct() -> Result<()> {
    println!("{MAY_DO_WITHOUT}");
    let instance = Instance::new(Some(vk::API_VERSION_1_3), &[])?;
    let known = link!(
        PhysicalDeviceVulkan12Features,
        link!(PhysicalDeviceFaultFeaturesEXT, std::ptr::null_mut())
    );
    let unknown = read_only(vk::BaseOutStructure {
        s_type: vk::StructureType::from_raw(UNKNOWN),
        p_next: known.cast(),
        ..Default::default()
    });
    instance
        .device(Default::default(), unknown.cast())?
        .exercise_shader()?;
    Ok(())
}

fn old_instances() -> Result<()> {
    for version in [None, Some(0), Some(vk::API_VERSION_1_0)] {
        Instance::new(version, &[])?
            .plain_device()?
            .exercise_shader()?;
    }
    let instance = Instance::new(Some(vk::API_VERSION_1_1), &[])?;
    let device = instance.plain_device()?;
    for _ in 0..2 {
        device.exercise_shader()?;
        // SAFETY: the device has this queue.
        let fetched = unsafe {
            [
                device.raw.get_device_queue2(&Default::default()),
                device.raw.get_device_queue(0, 0),
            ]
        };
        assert_eq!(fetched, [device.queue; 2]);
    }
    Ok(())
}

/// Only `vkGetDeviceQueue2` may fetch such a queue; the probe aborts on `vkGetDeviceQueue`.
fn flagged_queue() -> Result<()> {
    println!("{MAY_DO_WITHOUT}");
    let instance = Instance::new(Some(vk::API_VERSION_1_1), &[])?;
    let flags = vk::DeviceQueueCreateFlags::PROTECTED;
    let queues = [vk::DeviceQueueCreateInfo::default()
        .flags(flags)
        .queue_priorities(&[1.0])];
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
    // SAFETY: the infos are complete and agree.
    let device = unsafe {
        let raw = instance.raw.create_device(instance.physical, &info, None)?;
        let queue = raw.get_device_queue2(&vk::DeviceQueueInfo2::default().flags(flags));
        Device { raw, queue }
    };
    announce_layer(&instance.raw, &device.raw);
    Ok(device.exercise_shader()?)
}

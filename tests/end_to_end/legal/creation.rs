//! The many ways to create an instance and a device, and to name a function.

use std::ffi::c_void;
use std::ptr::null;

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::HostPages;

use super::{harmless, harmless_under};
use crate::bare::Instance;
use crate::chain::{Layer::*, under};
use crate::common::Child;
use crate::support::LAYER_IS_ON;

on_both_drivers! {
    features_come_in_any_form, vk14_features_come_in_any_form: |driver| harmless(driver, features_in_read_only_memory);
    an_unknown_struct_reaches_the_driver, vk14_an_unknown_struct_reaches_the_driver: |driver| {
        harmless(driver, unknown_struct);
        for outcome in harmless_under(&under(driver, &[Crashtrace, Probe]), &under(driver, &[Probe]), unknown_struct) {
            assert_eq!(outcome.stdout.matches(&format!("vkCreateDevice chains {UNKNOWN}")).count(), 1, "{outcome}");
        }
    };
    old_instances_and_queue_fetches_work, vk14_old_instances_and_queue_fetches_work: |driver| harmless(driver, old_instances);
    what_was_not_enabled_is_null, vk14_what_was_not_enabled_is_null: |driver| {
        harmless(driver, not_enabled);
        let child = super::with_vendor_extensions(Child::on(driver));
        let [with, without] = [child.clone(), child.without_crashtrace()].map(|child| child.run(not_enabled).assert_success().stdout.clone());
        assert_eq!(with.replace(&format!("{LAYER_IS_ON}\n"), ""), without);
    };
    debug_report_works, vk14_debug_report_works: |driver| harmless(driver, debug_report);
    khr_names_work, vk14_khr_names_work: |driver| harmless(driver, khr_names);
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
        instance.device_from(unsafe { &*info })?.exercise()?;
    }
    Ok(())
}

/// The layer cannot copy the first struct, so it cannot change the ones behind it.
fn unknown_struct() -> Result<()> {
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
        .exercise()?;
    Ok(())
}

fn old_instances() -> Result<()> {
    for version in [None, Some(0), Some(vk::API_VERSION_1_0)] {
        Instance::new(version, &[])?.plain_device()?.exercise()?;
    }
    let instance = Instance::new(Some(vk::API_VERSION_1_1), &[])?;
    let device = instance.plain_device()?;
    for _ in 0..2 {
        device.exercise()?;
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

fn not_enabled() -> Result<()> {
    for version in [vk::API_VERSION_1_0, vk::API_VERSION_1_3] {
        let instance = Instance::new(Some(version), &[])?;
        let device = instance.plain_device()?;
        for name in [
            c"vkCmdWriteBufferMarkerAMD",
            c"vkCmdWriteBufferMarker2AMD",
            c"vkCmdSetCheckpointNV",
            c"vkGetQueueCheckpointDataNV",
            c"vkGetQueueCheckpointData2NV",
            c"vkGetDeviceFaultInfoEXT",
            c"vkGetDeviceFaultReportsKHR",
            c"vkGetMemoryHostPointerPropertiesEXT",
            c"vkQueuePresentKHR",
            c"vkQueueSubmit2KHR",
            c"vkGetSemaphoreCounterValueKHR",
            c"vkCmdDrawMeshTasksEXT",
            c"vkCreateShadersEXT",
            c"vkNoSuchFunction",
        ] {
            assert!(!instance.has_function(&device, name), "{name:?}");
        }
        assert!(instance.has_function(&device, c"vkCmdDraw"));
        // Loaders and drivers disagree on these, so they only have to be as without the layer.
        for name in [
            c"vkCmdBeginDebugUtilsLabelEXT",
            c"vkSetDebugUtilsObjectNameEXT",
            c"vkCmdDebugMarkerBeginEXT",
            c"vkQueueSubmit2",
            c"vkWaitSemaphores",
            c"vkCmdBeginRendering",
            c"vkCmdPushConstants2",
        ] {
            println!(
                "has {name:?} in {version:x}: {}",
                instance.has_function(&device, name)
            );
        }
        // SAFETY: the instance is alive.
        let messenger = unsafe {
            instance.entry.get_instance_proc_addr(
                instance.raw.handle(),
                c"vkCreateDebugUtilsMessengerEXT".as_ptr(),
            )
        };
        assert!(messenger.is_none());
        device.exercise()?;
    }
    Ok(())
}

#[allow(deprecated, reason = "applications still use it")]
fn debug_report() -> Result<()> {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    static HEARD: AtomicU32 = AtomicU32::new(0);
    unsafe extern "system" fn hear(
        _: vk::DebugReportFlagsEXT,
        _: vk::DebugReportObjectTypeEXT,
        _: u64,
        _: usize,
        code: i32,
        _: *const std::ffi::c_char,
        _: *const std::ffi::c_char,
        _: *mut c_void,
    ) -> vk::Bool32 {
        HEARD.fetch_add((code == 4711).into(), SeqCst);
        vk::FALSE
    }
    let instance = Instance::new(Some(vk::API_VERSION_1_1), &[ash::ext::debug_report::NAME])?;
    let report = ash::ext::debug_report::Instance::new(&instance.entry, &instance.raw);
    let flags = vk::DebugReportFlagsEXT::INFORMATION;
    let info = vk::DebugReportCallbackCreateInfoEXT::default()
        .flags(flags)
        .pfn_callback(Some(hear));
    // SAFETY: the info is complete, and the texts are terminated.
    unsafe {
        let callback = report.create_debug_report_callback(&info, None)?;
        instance.plain_device()?.exercise()?;
        let text = c"hello".as_ptr();
        (report.fp().debug_report_message_ext)(
            instance.raw.handle(),
            flags,
            Default::default(),
            0,
            0,
            4711,
            text,
            text,
        );
        report.destroy_debug_report_callback(callback, None);
    }
    assert!(HEARD.load(SeqCst) > 0);
    Ok(())
}

/// On a 1.1 device only the KHR names exist, so a hook must not go down by the core name.
fn khr_names() -> Result<()> {
    use ash::khr::{synchronization2, timeline_semaphore};
    for version in [vk::API_VERSION_1_1, vk::API_VERSION_1_3] {
        let instance = Instance::new(Some(version), &[])?;
        let names = [
            synchronization2::NAME.as_ptr(),
            timeline_semaphore::NAME.as_ptr(),
        ];
        let mut timelines =
            vk::PhysicalDeviceTimelineSemaphoreFeatures::default().timeline_semaphore(true);
        let mut features =
            vk::PhysicalDeviceSynchronization2Features::default().synchronization2(true);
        features.p_next = (&raw mut timelines).cast();
        let info = vk::DeviceCreateInfo::default().enabled_extension_names(&names);
        let device = instance.device(info, (&raw const features).cast())?;
        let sync2 = synchronization2::Device::new(&instance.raw, &device.raw);
        let timeline = timeline_semaphore::Device::new(&instance.raw, &device.raw);
        let has_core = version == vk::API_VERSION_1_3;
        let all = vk::PipelineStageFlags2::ALL_COMMANDS;
        let barriers = [vk::MemoryBarrier2::default()
            .src_stage_mask(all)
            .dst_stage_mask(all)];
        let dependency = vk::DependencyInfo::default().memory_barriers(&barriers);
        // SAFETY: the infos are complete, and the core names are used only where they exist.
        unsafe {
            device.exercise_with(None, |commands, _| {
                sync2.cmd_pipeline_barrier2(commands, &dependency);
                if has_core {
                    device.raw.cmd_pipeline_barrier2(commands, &dependency);
                }
            })?;
            let mut kind =
                vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let semaphore = [device.raw.create_semaphore(
                &vk::SemaphoreCreateInfo::default().push_next(&mut kind),
                None,
            )?];
            let at = |value| {
                [vk::SemaphoreSubmitInfo::default()
                    .semaphore(semaphore[0])
                    .value(value)
                    .stage_mask(all)]
            };
            let (waits, signals) = (at(1), at(2));
            let batch = vk::SubmitInfo2::default()
                .wait_semaphore_infos(&waits)
                .signal_semaphore_infos(&signals);
            sync2.queue_submit2(device.queue, &[batch], Default::default())?;
            timeline.signal_semaphore(
                &vk::SemaphoreSignalInfo::default()
                    .semaphore(semaphore[0])
                    .value(1),
            )?;
            timeline.wait_semaphores(
                &vk::SemaphoreWaitInfo::default()
                    .semaphores(&semaphore)
                    .values(&[2]),
                u64::MAX,
            )?;
            assert_eq!(timeline.get_semaphore_counter_value(semaphore[0])?, 2);
            if has_core {
                assert_eq!(device.raw.get_semaphore_counter_value(semaphore[0])?, 2);
            }
            device.raw.queue_wait_idle(device.queue)?;
            device.raw.destroy_semaphore(semaphore[0], None);
        }
    }
    Ok(())
}

//! Which functions an application gets, and under which names.

use std::ffi::c_void;

use anyhow::Result;
use ash::vk;

use super::{SAME, harmless};
use crate::bare::{Device, Instance};
use crate::common::Child;
use crate::support::command_names;

on_every_stack! {
    what_was_not_enabled_is_null, vk14_what_was_not_enabled_is_null: |stack| harmless(stack, not_enabled);
    debug_utils_that_the_layer_enabled_works, vk14_debug_utils_that_the_layer_enabled_works: |stack| {
        Child::on(stack).set("binding_reports", "on").run(debug_utils_of_the_layer).assert_success();
    };
    debug_report_works, vk14_debug_report_works: |stack| harmless(stack, debug_report);
    khr_names_work, vk14_khr_names_work: |stack| harmless(stack, khr_names);
}

fn not_enabled() -> Result<()> {
    let mut names = command_names();
    names.retain(|name| !name.to_string_lossy().contains("Crashtrace"));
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
        // Loaders and drivers disagree on the rest, so they only have to be as without the layer.
        for name in &names {
            if instance.has_function(&device, name) {
                println!("{SAME} {name:?} exists in {version:x}");
            }
        }
        assert!(!has_messenger(&instance));
    }
    Ok(())
}

fn has_messenger(instance: &Instance) -> bool {
    let name = c"vkCreateDebugUtilsMessengerEXT".as_ptr();
    // SAFETY: the instance is alive.
    unsafe {
        instance
            .entry
            .get_instance_proc_addr(instance.raw.handle(), name)
    }
    .is_some()
}

fn debug_utils_of_the_layer() -> Result<()> {
    let instance = Instance::new(Some(vk::API_VERSION_1_3), &[])?;
    messenger_works(&instance)?;
    labels_and_names_work(&instance, &instance.plain_device()?)
}

/// The loader answers for `VK_EXT_debug_utils` itself once any layer has enabled it, so the layer
/// cannot hide these. An application that takes the pointer as a sign of support must be right.
fn messenger_works(instance: &Instance) -> Result<()> {
    extern "system" fn ignore(
        _: vk::DebugUtilsMessageSeverityFlagsEXT,
        _: vk::DebugUtilsMessageTypeFlagsEXT,
        _: *const vk::DebugUtilsMessengerCallbackDataEXT,
        _: *mut c_void,
    ) -> vk::Bool32 {
        vk::FALSE
    }
    assert!(has_messenger(instance));
    let utils = ash::ext::debug_utils::Instance::new(&instance.entry, &instance.raw);
    let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::GENERAL)
        .pfn_user_callback(Some(ignore));
    // SAFETY: the instance is alive, and the info is complete.
    unsafe {
        utils.destroy_debug_utils_messenger(utils.create_debug_utils_messenger(&info, None)?, None);
    }
    Ok(())
}

fn labels_and_names_work(instance: &Instance, device: &Device) -> Result<()> {
    let utils = ash::ext::debug_utils::Device::new(&instance.raw, &device.raw);
    Ok(device.exercise_with(None, |commands, buffer| {
        let name = vk::DebugUtilsObjectNameInfoEXT::default()
            .object_handle(buffer)
            .object_name(c"named");
        let label = vk::DebugUtilsLabelEXT::default().label_name(c"label");
        // SAFETY: the command buffer is being recorded, and the buffer is alive.
        unsafe {
            utils.cmd_insert_debug_utils_label(commands, &label);
            utils.set_debug_utils_object_name(&name).unwrap();
        }
    })?)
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

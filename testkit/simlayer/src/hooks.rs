//! The entry point and the tables of hooked commands.

use std::ffi::{CStr, c_char, c_void};

use ash::vk;

use crate::config::{AMD_MARKER, EXECUTABLES, EXT_FAULT, KHR_FAULT, NV_CHECKPOINTS};
use crate::device::{self, Device};
use crate::instance::{self, Instance};
use crate::{control, executables, fault, memory, miscompile, recording, submit, waits};

macro_rules! table {
    ($name:expr; $($pattern:pat => $function:path,)*) => {
        match $name.to_bytes() {
            // SAFETY: the caller casts the pointer back to the type that belongs to the name.
            $($pattern => unsafe {
                std::mem::transmute::<*const (), vk::PFN_vkVoidFunction>($function as *const ())
            },)*
            _ => None,
        }
    };
}

/// `VkNegotiateLayerInterface`.
#[repr(C)]
pub struct Negotiation {
    s_type: u32,
    p_next: *mut c_void,
    version: u32,
    get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    get_device_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    get_physical_device_proc_addr: vk::PFN_vkVoidFunction,
}

#[unsafe(no_mangle)]
unsafe extern "system" fn vkNegotiateLoaderLayerInterfaceVersion(
    negotiation: *mut Negotiation,
) -> vk::Result {
    // SAFETY: the loader passes a valid structure, whose function pointers are only written.
    unsafe {
        (*negotiation).version = (*negotiation).version.min(2);
        (*negotiation).get_instance_proc_addr = get_instance_proc_addr;
        (*negotiation).get_device_proc_addr = get_device_proc_addr;
        (*negotiation).get_physical_device_proc_addr = None;
    }
    vk::Result::SUCCESS
}

unsafe extern "system" fn get_instance_proc_addr(
    handle: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the name is terminated.
    let text = unsafe { CStr::from_ptr(name) };
    let always = table! { text;
        b"vkGetInstanceProcAddr" => get_instance_proc_addr,
        b"vkGetDeviceProcAddr" => get_device_proc_addr,
        b"vkCreateInstance" => instance::create,
        b"vkCreateDevice" => device::create,
    };
    if always.is_some() || handle == vk::Instance::null() {
        return always;
    }
    // SAFETY: the instance is alive.
    let next = unsafe { (Instance::of(handle).get_proc_addr)(handle, name) }?;
    let hook = table! { text;
        b"vkDestroyInstance" => instance::destroy,
        b"vkEnumerateDeviceExtensionProperties" => instance::extensions,
        b"vkGetPhysicalDeviceFeatures2" | b"vkGetPhysicalDeviceFeatures2KHR" => instance::features2,
        b"vkGetPhysicalDeviceProperties" => instance::properties,
        b"vkGetPhysicalDeviceProperties2"
            | b"vkGetPhysicalDeviceProperties2KHR" => instance::properties2,
        b"vkGetPhysicalDeviceMemoryProperties2"
            | b"vkGetPhysicalDeviceMemoryProperties2KHR" => instance::memory_properties2,
        b"vkGetPhysicalDeviceQueueFamilyProperties" => instance::families,
        b"vkGetPhysicalDeviceQueueFamilyProperties2"
            | b"vkGetPhysicalDeviceQueueFamilyProperties2KHR" => instance::families2,
        b"vkCreateDebugUtilsMessengerEXT" => instance::create_messenger,
        b"vkDestroyDebugUtilsMessengerEXT" => instance::destroy_messenger,
    };
    hook.or(annotation(text)).or(Some(next))
}

unsafe extern "system" fn get_device_proc_addr(
    handle: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the name is terminated and the device is alive.
    let (text, device) = unsafe { (CStr::from_ptr(name), Device::of(handle)) };
    if let Some(function) = simulated(&device, text) {
        return Some(function);
    }
    // SAFETY: as above.
    let next = unsafe { (device.get_proc_addr)(handle, name) }?;
    wrapped(text).or(annotation(text)).or(Some(next))
}

/// The commands that the driver does not have.
fn simulated(device: &Device, name: &CStr) -> vk::PFN_vkVoidFunction {
    let of = |extension, hook: vk::PFN_vkVoidFunction| hook.filter(|_| device.has(extension));
    let amd = table! { name;
        b"vkCmdWriteBufferMarkerAMD" => recording::buffer_marker,
        b"vkCmdWriteBufferMarker2AMD" => recording::buffer_marker2,
    };
    let nv = table! { name;
        b"vkCmdSetCheckpointNV" => recording::checkpoint,
        b"vkGetQueueCheckpointDataNV" => fault::checkpoints,
        b"vkGetQueueCheckpointData2NV" => fault::checkpoints2,
    };
    let ext = table! { name; b"vkGetDeviceFaultInfoEXT" => fault::info, };
    let khr = table! { name;
        b"vkGetDeviceFaultReportsKHR" => fault::reports,
        b"vkGetDeviceFaultDebugInfoKHR" => fault::debug_info,
    };
    let compiled = table! { name;
        b"vkCreateComputePipelines" => executables::create_compute,
        b"vkCreateGraphicsPipelines" => executables::create_graphics,
        b"vkGetPipelineExecutablePropertiesKHR" => executables::properties,
        b"vkGetPipelineExecutableStatisticsKHR" => executables::statistics,
        b"vkGetPipelineExecutableInternalRepresentationsKHR" => executables::representations,
    };
    (table! { name; b"vkCrashtraceSimulated" => control::control, })
        .or(of(AMD_MARKER, amd))
        .or(of(NV_CHECKPOINTS, nv))
        .or(of(EXT_FAULT, ext))
        .or(of(KHR_FAULT, khr))
        .or(of(EXECUTABLES, compiled))
}

/// Labels and names stop here: the driver must never see the handle of the second queue, and
/// lavapipe 22 crashes on labels that span command buffers.
fn annotation(name: &CStr) -> vk::PFN_vkVoidFunction {
    table! { name;
        b"vkQueueBeginDebugUtilsLabelEXT" | b"vkQueueInsertDebugUtilsLabelEXT" => submit::label,
        b"vkQueueEndDebugUtilsLabelEXT" => submit::end_label,
        b"vkCmdBeginDebugUtilsLabelEXT" | b"vkCmdInsertDebugUtilsLabelEXT" => submit::label,
        b"vkCmdEndDebugUtilsLabelEXT" => submit::end_label,
        b"vkSetDebugUtilsObjectNameEXT" => submit::set_name,
    }
}

fn wrapped(name: &CStr) -> vk::PFN_vkVoidFunction {
    table! { name;
        b"vkGetDeviceProcAddr" => get_device_proc_addr,
        b"vkDestroyDevice" => device::destroy,
        b"vkGetDeviceQueue" => submit::get_queue,
        b"vkGetDeviceQueue2" => submit::get_queue2,
        b"vkQueueSubmit" => submit::submit,
        b"vkQueueSubmit2" | b"vkQueueSubmit2KHR" => submit::submit2,
        b"vkQueueBindSparse" => submit::bind_sparse,
        b"vkQueuePresentKHR" => submit::present,
        b"vkQueueWaitIdle" => waits::queue_idle,
        b"vkDeviceWaitIdle" => waits::device_idle,
        b"vkWaitForFences" => waits::fences,
        b"vkGetFenceStatus" => waits::fence_status,
        b"vkWaitSemaphores" | b"vkWaitSemaphoresKHR" => waits::semaphores,
        b"vkGetSemaphoreCounterValue" | b"vkGetSemaphoreCounterValueKHR" => waits::counter,
        b"vkGetEventStatus" => waits::event_status,
        b"vkGetQueryPoolResults" => waits::query_results,
        b"vkAcquireNextImageKHR" => submit::acquire,
        b"vkCreateShaderModule" => miscompile::create_module,
        b"vkAllocateMemory" => memory::allocate,
        b"vkFreeMemory" => memory::free,
        b"vkBindBufferMemory" => memory::bind_buffer,
        b"vkBindBufferMemory2" | b"vkBindBufferMemory2KHR" => memory::bind_buffers,
        b"vkBindImageMemory" => memory::bind_image,
        b"vkBindImageMemory2" | b"vkBindImageMemory2KHR" => memory::bind_images,
        b"vkDestroyBuffer" => memory::destroy_buffer,
        b"vkDestroyImage" => memory::destroy_image,
        b"vkBeginCommandBuffer" => recording::begin,
        b"vkCmdDraw" => recording::draw,
        b"vkCmdDrawIndexed" => recording::draw_indexed,
        b"vkCmdDrawIndirect" => recording::draw_indirect,
        b"vkCmdDrawIndirectCount" => recording::draw_indirect_count,
        b"vkCmdDrawIndexedIndirect" => recording::draw_indexed_indirect,
        b"vkCmdDrawMultiEXT" => recording::draw_multi,
        b"vkCmdDrawMultiIndexedEXT" => recording::draw_multi_indexed,
        b"vkCmdDispatch" => recording::dispatch,
        b"vkCmdDispatchIndirect" => recording::dispatch_indirect,
        b"vkCmdEndRenderPass" => recording::end_render_pass,
        b"vkCmdEndRendering" | b"vkCmdEndRenderingKHR" => recording::end_rendering,
        b"vkCmdCopyBuffer" => recording::copy,
        b"vkCmdFillBuffer" => recording::fill,
        b"vkCmdPipelineBarrier" => recording::barrier,
        b"vkCmdPipelineBarrier2" | b"vkCmdPipelineBarrier2KHR" => recording::barrier2,
        b"vkCmdExecuteCommands" => recording::execute,
    }
}

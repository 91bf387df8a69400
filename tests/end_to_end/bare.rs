//! Instances and devices made exactly as a test says, with no feature that it did not ask for.

use std::ffi::{CStr, c_void};

use anyhow::Result;
use ash::prelude::VkResult;
use ash::vk;

use crate::support::announce_layer;

pub struct Instance {
    pub raw: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub entry: ash::Entry,
}

impl Instance {
    /// `None` gives no application info.
    pub fn new(version: Option<u32>, extensions: &[&CStr]) -> Result<Self> {
        let application = vk::ApplicationInfo::default().api_version(version.unwrap_or(0));
        let extensions: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
        let mut info = vk::InstanceCreateInfo::default().enabled_extension_names(&extensions);
        if version.is_some() {
            info = info.application_info(&application);
        }
        // SAFETY: the info is complete, and the harness offers lavapipe alone.
        unsafe {
            let entry = ash::Entry::load()?;
            let raw = entry.create_instance(&info, None)?;
            let physical = raw.enumerate_physical_devices()?[0];
            Ok(Self {
                raw,
                physical,
                entry,
            })
        }
    }

    /// With one queue, and whatever else `info` and the chain `next` hold.
    pub fn device(&self, info: vk::DeviceCreateInfo, next: *const c_void) -> Result<Device> {
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let mut info = info.queue_create_infos(&queues);
        info.p_next = next;
        self.device_from(&info)
    }

    pub fn plain_device(&self) -> Result<Device> {
        self.device(Default::default(), std::ptr::null())
    }

    pub fn device_from(&self, info: &vk::DeviceCreateInfo) -> Result<Device> {
        // SAFETY: the caller's info is complete and asks for one queue of family 0.
        let (raw, queue) = unsafe {
            let raw = self.raw.create_device(self.physical, info, None)?;
            let queue = raw.get_device_queue(0, 0);
            (raw, queue)
        };
        announce_layer(&self.raw, &raw);
        Ok(Device { raw, queue })
    }

    pub fn has_function(&self, device: &Device, name: &CStr) -> bool {
        // SAFETY: the device is alive.
        unsafe {
            self.raw
                .get_device_proc_addr(device.raw.handle(), name.as_ptr())
        }
        .is_some()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: tests drop their devices first.
        unsafe { self.raw.destroy_instance(None) }
    }
}

pub struct Device {
    pub raw: ash::Device,
    pub queue: vk::Queue,
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: tests leave the device idle and without objects.
        unsafe { self.raw.destroy_device(None) }
    }
}

/// Runs its closure when dropped, so that an early return leaks nothing.
pub struct Defer<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Defer<F> {
    fn drop(&mut self) {
        (self.0)()
    }
}

impl Device {
    pub fn exercise(&self) -> VkResult<()> {
        self.exercise_with(None, |_, _| {})
    }

    /// Fills a buffer twice around a barrier, with Vulkan 1.0 calls that any queue has, and checks
    /// the result. `more` may record more, with that buffer.
    pub fn exercise_with(
        &self,
        allocator: Option<&vk::AllocationCallbacks>,
        more: impl FnOnce(vk::CommandBuffer, vk::Buffer),
    ) -> VkResult<()> {
        let device = &self.raw;
        // SAFETY: the infos are complete, lavapipe's one memory type is coherent, and each object
        // is destroyed only after the wait.
        unsafe {
            let memory = vk::MemoryAllocateInfo::default().allocation_size(4096);
            let memory = device.allocate_memory(&memory, allocator)?;
            let _memory = Defer(|| device.free_memory(memory, allocator));
            let buffer = vk::BufferCreateInfo::default()
                .size(16)
                .usage(vk::BufferUsageFlags::TRANSFER_DST | vk::BufferUsageFlags::STORAGE_BUFFER);
            let buffer = device.create_buffer(&buffer, allocator)?;
            let _buffer = Defer(|| device.destroy_buffer(buffer, allocator));
            assert!(device.get_buffer_memory_requirements(buffer).size <= 4096);
            device.bind_buffer_memory(buffer, memory, 0)?;
            let mapped = device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default())?;
            let fence = device.create_fence(&Default::default(), allocator)?;
            let _fence = Defer(|| device.destroy_fence(fence, allocator));
            let pool = device.create_command_pool(&Default::default(), allocator)?;
            let _pool = Defer(|| device.destroy_command_pool(pool, allocator));
            let info = vk::CommandBufferAllocateInfo::default()
                .command_pool(pool)
                .command_buffer_count(1);
            let commands = device.allocate_command_buffers(&info)?;

            device.begin_command_buffer(commands[0], &Default::default())?;
            for word in [1, 2] {
                let stage = vk::PipelineStageFlags::TRANSFER;
                let barrier = [vk::MemoryBarrier::default()
                    .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
                    .dst_access_mask(vk::AccessFlags::TRANSFER_WRITE)];
                device.cmd_fill_buffer(commands[0], buffer, 0, 16, word);
                device.cmd_pipeline_barrier(
                    commands[0],
                    stage,
                    stage,
                    Default::default(),
                    &barrier,
                    &[],
                    &[],
                );
            }
            more(commands[0], buffer);
            device.end_command_buffer(commands[0])?;
            device.queue_submit(
                self.queue,
                &[vk::SubmitInfo::default().command_buffers(&commands)],
                fence,
            )?;
            device.wait_for_fences(&[fence], true, u64::MAX)?;
            assert_eq!(mapped.cast::<[u32; 4]>().read(), [2; 4]);
        }
        Ok(())
    }
}

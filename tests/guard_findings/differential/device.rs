//! A CPU device with every feature that it offers, and one mapped buffer that holds everything.
//!
//! The scenes' `Gpu` has no 8- or 16-bit types.

use anyhow::{Context, Result};
use ash::vk::{self, DescriptorType};

use super::types::Features;
use crate::support::has_loop_budget;

/// Its vendor id.
pub const SWIFTSHADER: u32 = 0x1ae0;
const ARENA_BYTES: u64 = 4 << 20;

/// A part of the buffer.
#[derive(Clone, Copy)]
pub struct Span {
    pub offset: u64,
    pub size: u64,
}

/// By set, binding and element: the type of each descriptor. The second set is the guard's.
const DESCRIPTORS: [(usize, u32, u32, DescriptorType); 6] = [
    (0, 0, 0, DescriptorType::STORAGE_BUFFER),
    (0, 0, 1, DescriptorType::STORAGE_BUFFER),
    (0, 1, 0, DescriptorType::UNIFORM_BUFFER),
    (0, 1, 1, DescriptorType::UNIFORM_BUFFER),
    (0, 2, 0, DescriptorType::STORAGE_BUFFER),
    (1, 0, 0, DescriptorType::UNIFORM_BUFFER),
];

/// It lasts until the process ends.
pub struct Device {
    pub features: Features,
    pub properties: vk::PhysicalDeviceProperties,
    pub address: u64,
    pub words: &'static mut [u32],
    device: ash::Device,
    buffer: vk::Buffer,
    layout: vk::PipelineLayout,
    sets: Vec<vk::DescriptorSet>,
    commands: vk::CommandBuffer,
}

impl Device {
    pub fn open() -> Result<Self> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: the loader is never unloaded, and each handle comes from the call before.
        unsafe {
            let entry = Box::leak(Box::new(ash::Entry::load()?));
            let instance = entry.create_instance(&info, None)?;
            let properties = |it| instance.get_physical_device_properties(it);
            let mut all = instance.enumerate_physical_devices()?.into_iter();
            let is_cpu = |it: &_| properties(*it).device_type == vk::PhysicalDeviceType::CPU;
            let physical = all.find(is_cpu).context("there is no CPU device")?;
            let (device, features) = create_device(&instance, physical)?;
            let (buffer, mapped) = create_buffer(&device)?;
            let (layout, sets) = create_sets(&device)?;
            let pool = vk::CommandPoolCreateInfo::default()
                .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
            let commands = vk::CommandBufferAllocateInfo::default()
                .command_pool(device.create_command_pool(&pool, None)?)
                .command_buffer_count(1);
            let address = vk::BufferDeviceAddressInfo::default().buffer(buffer);
            Ok(Self {
                features,
                properties: properties(physical),
                address: device.get_buffer_device_address(&address),
                words: std::slice::from_raw_parts_mut(mapped, ARENA_BYTES as usize / 4),
                commands: device.allocate_command_buffers(&commands)?[0],
                device,
                buffer,
                layout,
                sets,
            })
        }
    }

    pub fn at(&mut self, span: Span) -> &mut [u32] {
        &mut self.words[span.offset as usize / 4..][..span.size.div_ceil(4) as usize]
    }

    /// Runs one workgroup, and waits for it. `spans` has one for each of the `DESCRIPTORS`.
    pub fn run(&mut self, code: &[u32], spans: [Span; 6], push: &[u8]) -> Result<()> {
        let (device, commands, compute) =
            (&self.device, self.commands, vk::PipelineBindPoint::COMPUTE);
        // SAFETY: the device is idle before and after, and each span lies in the buffer.
        unsafe {
            for ((set, binding, element, kind), span) in DESCRIPTORS.into_iter().zip(spans) {
                let info = [vk::DescriptorBufferInfo {
                    buffer: self.buffer,
                    offset: span.offset,
                    range: span.size,
                }];
                let write = vk::WriteDescriptorSet::default()
                    .dst_set(self.sets[set])
                    .dst_binding(binding)
                    .dst_array_element(element)
                    .descriptor_type(kind);
                device.update_descriptor_sets(&[write.buffer_info(&info)], &[]);
            }
            let module = vk::ShaderModuleCreateInfo::default().code(code);
            let module = device.create_shader_module(&module, None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main");
            let info = vk::ComputePipelineCreateInfo::default()
                .stage(stage)
                .layout(self.layout);
            let made = device.create_compute_pipelines(Default::default(), &[info], None);
            let pipeline = made.map_err(|it| it.1)?[0];
            device.begin_command_buffer(commands, &Default::default())?;
            device.cmd_bind_pipeline(commands, compute, pipeline);
            device.cmd_bind_descriptor_sets(commands, compute, self.layout, 0, &self.sets, &[]);
            device.cmd_push_constants(commands, self.layout, stage.stage, 0, push);
            device.cmd_dispatch(commands, 1, 1, 1);
            device.end_command_buffer(commands)?;
            let (queue, buffers) = (device.get_device_queue(0, 0), [commands]);
            let submit = vk::SubmitInfo::default().command_buffers(&buffers);
            device.queue_submit(queue, &[submit], vk::Fence::null())?;
            device.queue_wait_idle(queue)?;
            device.destroy_pipeline(pipeline, None);
            device.destroy_shader_module(module, None);
        }
        Ok(())
    }
}

fn create_device(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
) -> Result<(ash::Device, Features)> {
    let mut v11 = vk::PhysicalDeviceVulkan11Features::default();
    let mut v12 = vk::PhysicalDeviceVulkan12Features::default();
    let mut v13 = vk::PhysicalDeviceVulkan13Features::default();
    let mut all = vk::PhysicalDeviceFeatures2::default()
        .push_next(&mut v11)
        .push_next(&mut v12)
        .push_next(&mut v13);
    // SAFETY: the physical device is the instance's, and has Vulkan 1.3.
    unsafe { instance.get_physical_device_features2(physical, &mut all) };
    all.features.robust_buffer_access = vk::FALSE;
    let core = all.features;
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .push_next(&mut all);
    // SAFETY: it asks only for what was offered.
    let device = unsafe { instance.create_device(physical, &info, None) }?;
    let has = |flags: &[vk::Bool32]| !flags.contains(&vk::FALSE);
    // SAFETY: as above.
    let properties = unsafe { instance.get_physical_device_properties(physical) };
    let vendor = properties.vendor_id;
    let features = Features {
        compiles_quickly: !has_loop_budget(&properties),
        chooses_pointers: vendor != SWIFTSHADER,
        ends_loops_unevenly: vendor != SWIFTSHADER,
        narrow: has(&[core.shader_int16, v12.shader_int8, v12.shader_float16])
            && has(&[v11.storage_push_constant16, v12.storage_push_constant8]),
        wide: has(&[core.shader_int64, core.shader_float64]),
        non_uniform_indexing: has(&[v12.shader_storage_buffer_array_non_uniform_indexing]),
    };
    Ok((device, features))
}

fn create_buffer(device: &ash::Device) -> Result<(vk::Buffer, *mut u32)> {
    use vk::BufferUsageFlags as Usage;
    let usage = Usage::STORAGE_BUFFER | Usage::UNIFORM_BUFFER | Usage::SHADER_DEVICE_ADDRESS;
    let info = vk::BufferCreateInfo::default()
        .size(ARENA_BYTES)
        .usage(usage);
    let mut flags =
        vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    // SAFETY: the first memory type of these drivers takes any buffer, and can be mapped.
    unsafe {
        let buffer = device.create_buffer(&info, None)?;
        let size = device.get_buffer_memory_requirements(buffer).size;
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(size)
            .push_next(&mut flags);
        let memory = device.allocate_memory(&info, None)?;
        device.bind_buffer_memory(buffer, memory, 0)?;
        let mapped = device.map_memory(memory, 0, size, Default::default())?;
        mapped.write_bytes(0, size as usize);
        Ok((buffer, mapped.cast()))
    }
}

fn create_sets(device: &ash::Device) -> Result<(vk::PipelineLayout, Vec<vk::DescriptorSet>)> {
    let stage = vk::ShaderStageFlags::COMPUTE;
    let set_layout = |set| {
        let own = Vec::from_iter(DESCRIPTORS.into_iter().filter(|it| it.0 == set));
        let binding = |elements: &[(usize, u32, u32, DescriptorType)]| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(elements[0].1)
                .descriptor_type(elements[0].3)
                .descriptor_count(elements.len() as u32)
                .stage_flags(stage)
        };
        let bindings = Vec::from_iter(own.chunk_by(|a, b| a.1 == b.1).map(binding));
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: the info is complete.
        unsafe { device.create_descriptor_set_layout(&info, None) }
    };
    let layouts = [set_layout(0)?, set_layout(1)?];
    let sizes = DESCRIPTORS.map(|it| vk::DescriptorPoolSize {
        ty: it.3,
        descriptor_count: 1,
    });
    let pool = vk::DescriptorPoolCreateInfo::default()
        .max_sets(2)
        .pool_sizes(&sizes);
    let ranges = [vk::PushConstantRange::default()
        .stage_flags(stage)
        .size(128)];
    let layout = vk::PipelineLayoutCreateInfo::default()
        .set_layouts(&layouts)
        .push_constant_ranges(&ranges);
    // SAFETY: the infos are complete, and the pool has room for both sets.
    unsafe {
        let sets = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(device.create_descriptor_pool(&pool, None)?)
            .set_layouts(&layouts);
        Ok((
            device.create_pipeline_layout(&layout, None)?,
            device.allocate_descriptor_sets(&sets)?,
        ))
    }
}

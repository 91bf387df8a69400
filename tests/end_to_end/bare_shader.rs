//! A compute shader that needs nothing beyond Vulkan 1.0, for devices with no feature.

use ash::prelude::VkResult;
use ash::vk;

use crate::bare::{Defer, Device};
use crate::support::{compile_for, words};

/// It has an index and a loop for guards to check.
const ADD_ONE: &str = "#version 450
layout(binding = 0) buffer Words { uint words[]; };
void main() { for (int i = 0; i < words.length(); i++) words[i] += 1; }";

impl Device {
    pub fn exercise_shader(&self) -> VkResult<()> {
        self.exercise_shader_with(None)
    }

    /// As `exercise`, but the result is right only if a shader has run too.
    pub fn exercise_shader_with(
        &self,
        allocator: Option<&vk::AllocationCallbacks>,
    ) -> VkResult<()> {
        let device = &self.raw;
        let code = words(&compile_for("vulkan1.0", "add_one.comp", "main", ADD_ONE));
        let (kind, stage) = (
            vk::DescriptorType::STORAGE_BUFFER,
            vk::ShaderStageFlags::COMPUTE,
        );
        // SAFETY: the infos are complete, and each object is destroyed only after the wait.
        unsafe {
            let info = vk::ShaderModuleCreateInfo::default().code(&code);
            let module = device.create_shader_module(&info, allocator)?;
            let _module = Defer(|| device.destroy_shader_module(module, allocator));
            let bindings = [vk::DescriptorSetLayoutBinding::default()
                .descriptor_type(kind)
                .descriptor_count(1)
                .stage_flags(stage)];
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&info, allocator)?];
            let _sets = Defer(|| device.destroy_descriptor_set_layout(sets[0], allocator));
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            let layout = device.create_pipeline_layout(&info, allocator)?;
            let _layout = Defer(|| device.destroy_pipeline_layout(layout, allocator));
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(stage)
                .module(module);
            let infos = [vk::ComputePipelineCreateInfo::default()
                .stage(stage.name(c"main"))
                .layout(layout)];
            let made = device.create_compute_pipelines(Default::default(), &infos, allocator);
            let pipeline = made.map_err(|(_, error)| error)?[0];
            let _pipeline = Defer(|| device.destroy_pipeline(pipeline, allocator));
            let sizes = [vk::DescriptorPoolSize::default()
                .ty(kind)
                .descriptor_count(1)];
            let info = vk::DescriptorPoolCreateInfo::default()
                .max_sets(1)
                .pool_sizes(&sizes);
            let pool = device.create_descriptor_pool(&info, allocator)?;
            let _pool = Defer(|| device.destroy_descriptor_pool(pool, allocator));
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool);
            let set = device.allocate_descriptor_sets(&info.set_layouts(&sets))?;

            self.exercise_with(allocator, |commands, buffer| {
                let range = [vk::DescriptorBufferInfo::default().buffer(buffer).range(16)];
                let write = vk::WriteDescriptorSet::default()
                    .dst_set(set[0])
                    .descriptor_type(kind);
                device.update_descriptor_sets(&[write.buffer_info(&range)], &[]);
                device.cmd_fill_buffer(commands, buffer, 0, 16, 1);
                let barrier = [vk::MemoryBarrier::default()
                    .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
                    .dst_access_mask(vk::AccessFlags::SHADER_READ | vk::AccessFlags::SHADER_WRITE)];
                let (from, to) = (
                    vk::PipelineStageFlags::TRANSFER,
                    vk::PipelineStageFlags::COMPUTE_SHADER,
                );
                device.cmd_pipeline_barrier(
                    commands,
                    from,
                    to,
                    Default::default(),
                    &barrier,
                    &[],
                    &[],
                );
                let point = vk::PipelineBindPoint::COMPUTE;
                device.cmd_bind_pipeline(commands, point, pipeline);
                device.cmd_bind_descriptor_sets(commands, point, layout, 0, &set, &[]);
                device.cmd_dispatch(commands, 1, 1, 1);
            })
        }
    }
}

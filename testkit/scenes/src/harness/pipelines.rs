//! Pipelines and render targets.

use anyhow::{Context, Result};
use ash::vk;

use super::{Gpu, Image};

#[derive(Clone, Copy, Debug)]
pub struct Pipeline {
    pub handle: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub bind_point: vk::PipelineBindPoint,
}

/// An image to draw to. With a null `render_pass` it is used through dynamic rendering.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub image: Image,
    pub render_pass: vk::RenderPass,
    pub framebuffer: vk::Framebuffer,
}

impl Target {
    pub fn area(&self) -> vk::Rect2D {
        let side = self.image.side;
        vk::Extent2D::default().width(side).height(side).into()
    }
}

impl Gpu {
    /// A target for dynamic rendering.
    pub fn target(&self, name: &str, side: u32) -> Result<Target> {
        Ok(Target {
            image: self.image(name, side)?,
            render_pass: vk::RenderPass::null(),
            framebuffer: vk::Framebuffer::null(),
        })
    }

    /// A target with a render pass of one subpass.
    pub fn render_pass_target(&self, name: &str, side: u32) -> Result<Target> {
        let image = self.image(name, side)?;
        let attachments = [vk::AttachmentDescription::default()
            .format(Image::FORMAT)
            .samples(vk::SampleCountFlags::TYPE_1)
            .load_op(vk::AttachmentLoadOp::CLEAR)
            .initial_layout(vk::ImageLayout::GENERAL)
            .final_layout(vk::ImageLayout::GENERAL)];
        let colors = [vk::AttachmentReference::default().layout(vk::ImageLayout::GENERAL)];
        let subpasses = [vk::SubpassDescription::default().color_attachments(&colors)];
        let info = vk::RenderPassCreateInfo::default()
            .attachments(&attachments)
            .subpasses(&subpasses);
        // SAFETY: the info is complete.
        let render_pass = self.own(
            unsafe { self.device.create_render_pass(&info, None) }?,
            name,
        );
        let views = [image.view];
        let info = vk::FramebufferCreateInfo::default()
            .render_pass(render_pass)
            .attachments(&views)
            .width(side)
            .height(side)
            .layers(1);
        // SAFETY: the info is complete.
        let framebuffer = self.own(
            unsafe { self.device.create_framebuffer(&info, None) }?,
            name,
        );
        Ok(Target {
            image,
            render_pass,
            framebuffer,
        })
    }

    pub fn shader_module(&self, spirv: &[u8]) -> Result<vk::ShaderModule> {
        let words = ash::util::read_spv(&mut std::io::Cursor::new(spirv)).context("not SPIR-V")?;
        let info = vk::ShaderModuleCreateInfo::default().code(&words);
        // SAFETY: the info is complete.
        Ok(self.own(
            unsafe { self.device.create_shader_module(&info, None) }?,
            "",
        ))
    }

    /// With 128 bytes of push constants for all stages.
    pub fn pipeline_layout(&self, sets: &[vk::DescriptorSetLayout]) -> Result<vk::PipelineLayout> {
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::ALL)
            .size(128)];
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(sets)
            .push_constant_ranges(&ranges);
        // SAFETY: the info is complete.
        Ok(self.own(
            unsafe { self.device.create_pipeline_layout(&info, None) }?,
            "",
        ))
    }

    /// The module is destroyed at once, as engines do.
    pub fn compute(
        &self,
        name: &str,
        spirv: &[u8],
        sets: &[vk::DescriptorSetLayout],
    ) -> Result<Pipeline> {
        self.compute_from(name, self.shader_module(spirv)?, sets)
    }

    /// Destroys the module.
    pub fn compute_from(
        &self,
        name: &str,
        module: vk::ShaderModule,
        sets: &[vk::DescriptorSetLayout],
    ) -> Result<Pipeline> {
        let layout = self.pipeline_layout(sets)?;
        let info = [vk::ComputePipelineCreateInfo::default()
            .stage(stage(vk::ShaderStageFlags::COMPUTE, module))
            .layout(layout)];
        // SAFETY: the info is complete.
        let made =
            unsafe { (self.device).create_compute_pipelines(Default::default(), &info, None) };
        self.destroy(module);
        Ok(Pipeline {
            handle: self.own(made.map_err(|(_, error)| error)?[0], name),
            layout,
            bind_point: vk::PipelineBindPoint::COMPUTE,
        })
    }

    /// A compute pipeline whose specialization constant `id` is `value`. The module stays.
    pub fn specialized(
        &self,
        name: &str,
        module: vk::ShaderModule,
        layout: vk::PipelineLayout,
        (id, value): (u32, u32),
    ) -> Result<vk::Pipeline> {
        let entries = [vk::SpecializationMapEntry::default()
            .constant_id(id)
            .size(4)];
        let data = value.to_ne_bytes();
        let constants = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(&data);
        let info = [vk::ComputePipelineCreateInfo::default()
            .stage(stage(vk::ShaderStageFlags::COMPUTE, module).specialization_info(&constants))
            .layout(layout)];
        // SAFETY: the info is complete.
        let made =
            unsafe { (self.device).create_compute_pipelines(Default::default(), &info, None) };
        Ok(self.own(made.map_err(|(_, error)| error)?[0], name))
    }

    /// Triangle lists with no vertex input, over the whole of `target`.
    pub fn graphics(
        &self,
        name: &str,
        shaders: [&[u8]; 2],
        target: &Target,
        sets: &[vk::DescriptorSetLayout],
    ) -> Result<Pipeline> {
        self.graphics_with_input(name, shaders, target, sets, &Default::default())
    }

    pub fn graphics_with_input(
        &self,
        name: &str,
        [vertex, fragment]: [&[u8]; 2],
        target: &Target,
        sets: &[vk::DescriptorSetLayout],
        input: &vk::PipelineVertexInputStateCreateInfo,
    ) -> Result<Pipeline> {
        let layout = self.pipeline_layout(sets)?;
        let stages = [
            stage(vk::ShaderStageFlags::VERTEX, self.shader_module(vertex)?),
            stage(
                vk::ShaderStageFlags::FRAGMENT,
                self.shader_module(fragment)?,
            ),
        ];

        let assembly = vk::PipelineInputAssemblyStateCreateInfo::default()
            .topology(vk::PrimitiveTopology::TRIANGLE_LIST);
        let side = target.image.side as f32;
        let viewports = [vk::Viewport::default()
            .width(side)
            .height(side)
            .max_depth(1.0)];
        let scissors = [target.area()];
        let viewport = vk::PipelineViewportStateCreateInfo::default()
            .viewports(&viewports)
            .scissors(&scissors);
        let raster = vk::PipelineRasterizationStateCreateInfo::default().line_width(1.0);
        let samples = vk::PipelineMultisampleStateCreateInfo::default()
            .rasterization_samples(vk::SampleCountFlags::TYPE_1);
        let attachments = [vk::PipelineColorBlendAttachmentState::default()
            .color_write_mask(vk::ColorComponentFlags::RGBA)];
        let blend = vk::PipelineColorBlendStateCreateInfo::default().attachments(&attachments);
        let mut rendering =
            vk::PipelineRenderingCreateInfo::default().color_attachment_formats(&[Image::FORMAT]);
        let mut info = vk::GraphicsPipelineCreateInfo::default()
            .stages(&stages)
            .vertex_input_state(input)
            .input_assembly_state(&assembly)
            .viewport_state(&viewport)
            .rasterization_state(&raster)
            .multisample_state(&samples)
            .color_blend_state(&blend)
            .layout(layout)
            .render_pass(target.render_pass);
        if target.render_pass == vk::RenderPass::null() {
            info = info.push_next(&mut rendering);
        }
        // SAFETY: the info is complete.
        let made =
            unsafe { (self.device).create_graphics_pipelines(Default::default(), &[info], None) };
        stages.iter().for_each(|stage| self.destroy(stage.module));
        Ok(Pipeline {
            handle: self.own(made.map_err(|(_, error)| error)?[0], name),
            layout,
            bind_point: vk::PipelineBindPoint::GRAPHICS,
        })
    }
}

fn stage(
    stage: vk::ShaderStageFlags,
    module: vk::ShaderModule,
) -> vk::PipelineShaderStageCreateInfo<'static> {
    vk::PipelineShaderStageCreateInfo::default()
        .stage(stage)
        .module(module)
        .name(c"main")
}

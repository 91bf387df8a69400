//! Graphics pipelines: whole, linked from libraries, and with mesh and task shaders.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Gpu, Image, Options, Pipeline, shaders};

use super::{Shader, assert_blames, check, execute};
use crate::support::{gpu, gpu_with};

on_every_stack! {
    a_whole_graphics_pipeline, vk14_a_whole_graphics_pipeline: |stack| check(stack, whole);
    nested_pipeline_libraries, vk14_nested_pipeline_libraries: |stack| check(stack, libraries);
}

on_the_new_driver! {
    vk14_mesh_and_task_shaders: |stack| {
        check(stack, mesh);
    };
}

const SIDE: u32 = 4;
const CORNERS: &str = "const vec2 corners[] = { vec2(-1, -1), vec2(3, -1), vec2(-1, 3) };";

/// The fixed-function state of a pipeline that draws to a target of four by four pixels.
pub struct State {
    pub raster: vk::PipelineRasterizationStateCreateInfo<'static>,
    pub rendering: vk::PipelineRenderingCreateInfo<'static>,
    layout: vk::PipelineLayout,
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl State {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            raster: vk::PipelineRasterizationStateCreateInfo::default().line_width(1.0),
            rendering: vk::PipelineRenderingCreateInfo::default()
                .color_attachment_formats(&[Image::FORMAT]),
            layout: gpu.pipeline_layout(&[])?,
        })
    }

    /// All but the stages.
    pub fn info(&self) -> vk::GraphicsPipelineCreateInfo<'_> {
        let viewport = vk::Viewport::default()
            .width(SIDE as f32)
            .height(SIDE as f32)
            .max_depth(1.0);
        let scissor = vk::Extent2D {
            width: SIDE,
            height: SIDE,
        }
        .into();
        let blend = vk::PipelineColorBlendAttachmentState::default();
        let mut info = vk::GraphicsPipelineCreateInfo::default()
            .vertex_input_state(leak(Default::default()))
            .input_assembly_state(leak(
                vk::PipelineInputAssemblyStateCreateInfo::default()
                    .topology(vk::PrimitiveTopology::TRIANGLE_LIST),
            ))
            .viewport_state(leak(
                vk::PipelineViewportStateCreateInfo::default()
                    .viewports(leak([viewport]))
                    .scissors(leak([scissor])),
            ))
            .rasterization_state(&self.raster)
            .multisample_state(leak(
                vk::PipelineMultisampleStateCreateInfo::default()
                    .rasterization_samples(vk::SampleCountFlags::TYPE_1),
            ))
            .depth_stencil_state(leak(Default::default()))
            .color_blend_state(leak(
                vk::PipelineColorBlendStateCreateInfo::default().attachments(leak([blend])),
            ))
            .layout(self.layout);
        info.p_next = (&raw const self.rendering).cast();
        info
    }

    /// The harness's full-screen triangle that counts its draws.
    pub fn plain_stages(
        &self,
        gpu: &Gpu,
    ) -> Result<[vk::PipelineShaderStageCreateInfo<'static>; 2]> {
        let stage = vk::PipelineShaderStageCreateInfo::default().name(c"main");
        Ok([
            stage
                .stage(vk::ShaderStageFlags::VERTEX)
                .module(gpu.shader_module(shaders::FULLSCREEN_VERT)?),
            stage
                .stage(vk::ShaderStageFlags::FRAGMENT)
                .module(gpu.shader_module(shaders::GATE_FRAG)?),
        ])
    }

    pub fn create(&self, gpu: &Gpu, info: vk::GraphicsPipelineCreateInfo) -> Result<Pipeline> {
        // SAFETY: the caller's info is complete.
        let made = unsafe {
            gpu.device
                .create_graphics_pipelines(Default::default(), &[info], None)
        };
        let handle = gpu.own(made.map_err(|(_, error)| error)?[0], "");
        Ok(Pipeline {
            handle,
            layout: self.layout,
            bind_point: vk::PipelineBindPoint::GRAPHICS,
        })
    }
}

fn triangle() -> [Shader; 2] {
    let body = format!(
        "{CORNERS} void main() {{ gl_Position = vec4(corners[gl_VertexIndex], 0, min(SEED, 1)); }}"
    );
    [
        Shader::new("place", "vert", &body),
        Shader::storing("shade", "frag"),
    ]
}

fn draw(gpu: &Gpu, pipeline: &Pipeline, shaders: &[Shader; 2]) -> Result<()> {
    let target = gpu.target("target", SIDE)?;
    let dump = execute(gpu, |c, push| {
        _ = c.pass(&target, |c| {
            _ = c.bind(pipeline).push(pipeline, push).draw(3, 1)
        })
    })?;
    assert_blames(dump, "vkCmdDraw", &shaders.each_ref());
    Ok(())
}

fn whole() -> Result<()> {
    let gpu = gpu()?;
    let (state, shaders) = (State::new(&gpu)?, triangle());
    let stages = [shaders[0].with_module(&gpu)?, shaders[1].with_module(&gpu)?];
    draw(
        &gpu,
        &state.create(&gpu, state.info().stages(&stages))?,
        &shaders,
    )
}

/// The vertex shader is inline in a library within a library, and the fragment shader is a module
/// in a third.
fn libraries() -> Result<()> {
    use vk::GraphicsPipelineLibraryFlagsEXT as Part;
    let mut features = vk::PhysicalDeviceGraphicsPipelineLibraryFeaturesEXT::default()
        .graphics_pipeline_library(true);
    let gpu = gpu_with(&Options {
        device_extensions: &[
            ash::khr::pipeline_library::NAME,
            ash::ext::graphics_pipeline_library::NAME,
        ],
        device_next: (&raw mut features).cast(),
        ..Options::default()
    })?;
    let (state, shaders) = (State::new(&gpu)?, triangle());
    let library = vk::PipelineCreateFlags::LIBRARY_KHR;
    let part = |flags, stages: &[vk::PipelineShaderStageCreateInfo]| {
        let mut part = vk::GraphicsPipelineLibraryCreateInfoEXT::default().flags(flags);
        state
            .create(
                &gpu,
                state
                    .info()
                    .flags(library)
                    .stages(stages)
                    .push_next(&mut part),
            )
            .map(|it| it.handle)
    };
    let link = |flags, parts: &[vk::Pipeline]| {
        let mut parts = vk::PipelineLibraryCreateInfoKHR::default().libraries(parts);
        state.create(
            &gpu,
            vk::GraphicsPipelineCreateInfo::default()
                .flags(flags)
                .layout(state.layout)
                .push_next(&mut parts),
        )
    };
    let mut code = shaders[0].code();
    let input = part(Part::VERTEX_INPUT_INTERFACE, &[])?;
    let vertex = part(
        Part::PRE_RASTERIZATION_SHADERS,
        &[shaders[0].stage_info().push_next(&mut code)],
    )?;
    let fragment = part(Part::FRAGMENT_SHADER, &[shaders[1].with_module(&gpu)?])?;
    let output = part(Part::FRAGMENT_OUTPUT_INTERFACE, &[])?;
    let front = link(library, &[input, vertex])?.handle;
    draw(
        &gpu,
        &link(Default::default(), &[front, fragment, output])?,
        &shaders,
    )
}

fn mesh() -> Result<()> {
    let mut features = vk::PhysicalDeviceMeshShaderFeaturesEXT::default()
        .task_shader(true)
        .mesh_shader(true);
    let gpu = gpu_with(&Options {
        device_extensions: &[ash::ext::mesh_shader::NAME],
        device_next: (&raw mut features).cast(),
        ..Options::default()
    })?;
    let task = Shader::new(
        "cull",
        "task",
        "void main() { EmitMeshTasksEXT(min(SEED, 1), 1, 1); }",
    );
    let mesh = Shader::new(
        "emit",
        "mesh",
        &format!(
            "layout(triangles, max_vertices = 3, max_primitives = 1) out; {CORNERS}
        void main() {{
            SetMeshOutputsEXT(3, 1);
            for (int i = 0; i < 3; i++) gl_MeshVerticesEXT[i].gl_Position = vec4(corners[i], 0, 1);
            gl_PrimitiveTriangleIndicesEXT[0] = uvec3(0, 1, 2);
        }}"
        ),
    );
    let fragment = Shader::storing("shade", "frag");
    let stages = [
        task.with_module(&gpu)?,
        mesh.with_module(&gpu)?,
        fragment.with_module(&gpu)?,
    ];
    let state = State::new(&gpu)?;
    let pipeline = state.create(&gpu, state.info().stages(&stages))?;
    let target = gpu.target("target", SIDE)?;
    let extension = ash::ext::mesh_shader::Device::new(&gpu.instance, &gpu.device);
    let dump = execute(&gpu, |c, push| {
        c.pass(&target, |c| {
            c.bind(&pipeline).push(&pipeline, push);
            // SAFETY: the buffer is being recorded, inside a pass.
            unsafe { extension.cmd_draw_mesh_tasks(c.handle, 1, 1, 1) };
        });
    })?;
    assert_blames(dump, "vkCmdDrawMeshTasksEXT", &[&task, &mesh, &fragment]);
    Ok(())
}

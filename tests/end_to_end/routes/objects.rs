//! Shader objects.

use anyhow::Result;
use ash::ext::shader_object;
use ash::vk;
use crashtrace_scenes::{Gpu, Options, Pipeline};

use super::{Shader, assert_blames, assert_no_code, check, execute, specialization};
use crate::bare::Defer;
use crate::common::DumpFile;
use crate::support::gpu_with;

on_the_new_driver! {
    vk14_shader_objects: |stack| {
        for scene in [compute, binary, vertex] {
            check(stack, scene);
        }
    };
}

const RANGES: [vk::PushConstantRange; 1] = [vk::PushConstantRange {
    stage_flags: vk::ShaderStageFlags::ALL,
    offset: 0,
    size: 128,
}];

struct Scene {
    objects: shader_object::Device,
    /// Lends its layout, and is bound first so that the shader objects have something to replace.
    decoy: Pipeline,
    gpu: Gpu,
}

impl Scene {
    fn new() -> Result<Self> {
        let mut features = vk::PhysicalDeviceShaderObjectFeaturesEXT::default().shader_object(true);
        let gpu = gpu_with(&Options {
            device_extensions: &[shader_object::NAME],
            device_next: (&raw mut features).cast(),
            ..Options::default()
        })?;
        let decoy = gpu.compute("decoy", crashtrace_scenes::shaders::STORE_COMP, &[])?;
        Ok(Self {
            objects: shader_object::Device::new(&gpu.instance, &gpu.device),
            decoy,
            gpu,
        })
    }

    fn create(
        &self,
        shader: &Shader,
        kind: vk::ShaderCodeTypeEXT,
        code: &[u8],
    ) -> Result<vk::ShaderEXT> {
        let info = vk::ShaderCreateInfoEXT::default()
            .stage(shader.stage)
            .code_type(kind)
            .code(code)
            .name(&shader.entry_point)
            .push_constant_ranges(&RANGES)
            .specialization_info(specialization());
        // SAFETY: the info is complete, and `malloc` aligns the code well enough.
        Ok(unsafe { self.objects.create_shaders(&[info], None) }.map_err(|(_, error)| error)?[0])
    }

    fn destroy(&self, object: vk::ShaderEXT) {
        // SAFETY: no work is pending.
        unsafe { self.objects.destroy_shader(object, None) }
    }

    fn dispatch(&self, object: vk::ShaderEXT) -> Result<Option<DumpFile>> {
        let _object = Defer(|| self.destroy(object));
        execute(&self.gpu, |c, push| {
            // SAFETY: the buffer is being recorded.
            unsafe {
                self.objects.cmd_bind_shaders(
                    c.bind(&self.decoy).handle,
                    &[vk::ShaderStageFlags::COMPUTE],
                    &[object],
                )
            };
            c.push(&self.decoy, push).dispatch(1, 1, 1);
        })
    }
}

fn compute() -> Result<()> {
    let (scene, shader) = (Scene::new()?, Shader::storing("object", "comp"));
    scene.destroy(vk::ShaderEXT::null());
    let dump =
        scene.dispatch(scene.create(&shader, vk::ShaderCodeTypeEXT::SPIRV, &shader.spirv)?)?;
    assert_blames(dump, "vkCmdDispatch", &[&shader]);
    Ok(())
}

fn binary() -> Result<()> {
    let (scene, shader) = (Scene::new()?, Shader::storing("object", "comp"));
    let original = scene.create(&shader, vk::ShaderCodeTypeEXT::SPIRV, &shader.spirv)?;
    // SAFETY: the object is alive.
    let binary = unsafe { scene.objects.get_shader_binary_data(original) }?;
    scene.destroy(original);
    let dump = scene.dispatch(scene.create(&shader, vk::ShaderCodeTypeEXT::BINARY, &binary)?)?;
    // The entry point of a binary is ignored, so the layer may not read it.
    assert_no_code(dump, "binary", c"");
    Ok(())
}

/// A fragment shader is bound, then unbound by a null array, so it is not in flight.
fn vertex() -> Result<()> {
    let scene = Scene::new()?;
    let shaders = [
        Shader::storing("place", "vert"),
        Shader::storing("unbound", "frag"),
    ];
    let objects = shaders.each_ref().map(|it| {
        scene
            .create(it, vk::ShaderCodeTypeEXT::SPIRV, &it.spirv)
            .unwrap()
    });
    let _objects = Defer(|| objects.into_iter().for_each(|object| scene.destroy(object)));
    let target = scene.gpu.target("target", 4)?;
    let dump = execute(&scene.gpu, |c, push| {
        let (it, handle) = (
            &scene.objects,
            c.begin_pass(&target, Default::default()).handle,
        );
        // SAFETY: the buffer is being recorded, and this is all the state that a discarded draw needs.
        unsafe {
            it.cmd_bind_shaders(handle, &[shaders[0].stage, shaders[1].stage], &objects);
            (it.fp().cmd_bind_shaders_ext)(handle, 1, &shaders[1].stage, std::ptr::null());
            it.cmd_set_rasterizer_discard_enable(handle, true);
            it.cmd_set_vertex_input(handle, &[], &[]);
            it.cmd_set_primitive_topology(handle, vk::PrimitiveTopology::TRIANGLE_LIST);
            it.cmd_set_primitive_restart_enable(handle, false);
            it.cmd_set_viewport_with_count(
                handle,
                &[vk::Viewport::default().width(4.0).height(4.0)],
            );
            it.cmd_set_scissor_with_count(handle, &[target.area()]);
        }
        c.push(&scene.decoy, push).draw(3, 1).end_pass(&target);
    })?;
    assert_blames(dump, "vkCmdDraw", &[&shaders[0]]);
    Ok(())
}

//! The bugs of `cases.glsl` and `cases.slang`, and a scene that has them.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Commands, Gpu, Push, shaders};
use crashtrace_shaderdb::Module;

use crate::compilers::{Tools, slang_files};
use crate::support::{LOOP_LIMIT, shader, source};

pub const STAGES: [&str; 3] = ["comp", "vert", "frag"];
/// By the number that chooses each in the shader, which is also its descriptor for the last two.
pub const BUGS: [&str; 6] = [
    "overrun",
    "sentinel",
    "wrap",
    "stale",
    "unwritten",
    "destroyed",
];
const CULPRIT: u32 = 21;

pub fn glsl(tools: &Tools, stage: &str, flags: &str) -> Module {
    let texts = ["cases.glsl", "materials.glsl"].map(|name| (name, source(name)));
    let files = texts
        .each_ref()
        .map(|(name, text)| (*name, text.as_bytes()));
    tools.glslang_files(
        &files,
        &format!("--target-env vulkan1.2 -S {stage} -DIS_{stage} {flags}"),
    )
}

pub fn slang(stage: &str, flags: &str) -> Module {
    let texts = ["cases.slang", "materials.slang"].map(|name| (name, source(name)));
    let files = texts
        .each_ref()
        .map(|(name, text)| (*name, text.as_bytes()));
    slang_files(&files, &format!("-DIS_{stage} {flags}"))
}

pub fn invocation(stage: &str) -> [u32; 3] {
    match stage {
        "comp" => [CULPRIT, 0, 0],
        "vert" => [CULPRIT % 3, CULPRIT / 3, 0],
        _ => [CULPRIT % 8, CULPRIT / 8, 0],
    }
}

/// The argument is a stage and the bugs, with spaces between. Each bug is a labelled command.
pub fn scene(argument: &str) -> Result<()> {
    let (stage, chosen) = argument.split_once(' ').unwrap();
    let bugs = || (0..).zip(BUGS).filter(|(_, name)| chosen.contains(name));
    let gpu = Gpu::cpu()?;
    let results = gpu.buffer("results", 6 * 64 * 4)?;
    let block = gpu.buffer("instance block", 16)?;
    let table = gpu.buffer("material table", 64)?;
    let stale = gpu.buffer("particles", 256)?;
    block.write(0, &[7]);
    table.write(0, &[30, 0, 0, 0, 12]);
    let textures = bugs()
        .any(|(bug, _)| bug >= 4)
        .then(|| textures(&gpu))
        .transpose()?;
    let layouts = Vec::from_iter(textures.map(|it| it.0));
    let (target, code) = (gpu.target("screen", 8)?, shader()?);
    let pipeline = match stage {
        "comp" => gpu.compute("cases", &code, &layouts)?,
        "vert" => gpu.graphics("cases", [&code, shaders::FLAT_FRAG], &target, &layouts)?,
        _ => gpu.graphics(
            "cases",
            [shaders::FULLSCREEN_VERT, &code],
            &target,
            &layouts,
        )?,
    };
    let pointers = [&results, &block, &table, &stale]
        .iter()
        .fold(Push::new(), |push, it| push.address(it.address));
    gpu.destroy_buffer(stale);

    let launch = |c: &Commands, bug| {
        c.bind(&pipeline)
            .push(&pipeline, pointers.word(bug).word(CULPRIT).word(0));
        textures.map(|(_, set)| c.bind_set(&pipeline, set));
        match stage {
            "comp" => c.dispatch(1, 1, 1),
            _ => c.pass(&target, |c| {
                _ = c.draw(3, if stage == "vert" { 10 } else { 1 })
            }),
        };
    };
    gpu.run(|c| {
        bugs().for_each(|(bug, name)| _ = c.label(name, |c| launch(c, bug)).full_barrier())
    })?;

    // The others are unharmed, and the culprit went on with zero for what it skipped.
    for (bug, name) in bugs() {
        let (healthy, culprit) = [
            (7, 0),
            (42, 30),
            (10, (LOOP_LIMIT + 1) * 5),
            (7, 0),
            (255, 0),
            (255, 0),
        ][bug as usize];
        for who in 0..30 {
            let expected = if who == CULPRIT { culprit } else { healthy };
            assert_eq!(
                results.read((bug * 64 + who) as usize),
                expected + 1,
                "{name}, {who}"
            );
        }
    }
    Ok(())
}

/// Elements 0 and 1 are white, 4 is never written, and the image of 5 is gone.
pub fn textures(gpu: &Gpu) -> Result<(vk::DescriptorSetLayout, vk::DescriptorSet)> {
    let kind = vk::DescriptorType::COMBINED_IMAGE_SAMPLER;
    let bindings = [vk::DescriptorSetLayoutBinding::default()
        .descriptor_type(kind)
        .descriptor_count(8)
        .stage_flags(vk::ShaderStageFlags::ALL)];
    let mut flags = vk::DescriptorSetLayoutBindingFlagsCreateInfo::default()
        .binding_flags(&[vk::DescriptorBindingFlags::PARTIALLY_BOUND]);
    let info = vk::DescriptorSetLayoutCreateInfo::default()
        .bindings(&bindings)
        .push_next(&mut flags);
    // SAFETY: the info is complete.
    let layout = gpu.own(
        unsafe { gpu.device.create_descriptor_set_layout(&info, None) }?,
        "",
    );
    let set = gpu.descriptor_set("bindless", layout)?;
    let (white, gone, sampler) = (
        gpu.image("white", 4)?,
        gpu.image("old decal", 4)?,
        gpu.sampler("point")?,
    );
    let (colour, general) = (
        vk::ClearColorValue { float32: [1.0; 4] },
        vk::ImageLayout::GENERAL,
    );
    gpu.run(|c| {
        let ranges = [crashtrace_scenes::Image::RANGE];
        // SAFETY: the buffer is being recorded, and the image is in that layout.
        unsafe {
            gpu.device
                .cmd_clear_color_image(c.handle, white.handle, general, &colour, &ranges)
        };
        c.full_barrier();
    })?;
    for (element, image) in [(0, white), (1, white), (5, gone)] {
        let info = [vk::DescriptorImageInfo::default()
            .sampler(sampler)
            .image_view(image.view)
            .image_layout(general)];
        let write = vk::WriteDescriptorSet::default()
            .dst_set(set)
            .dst_array_element(element)
            .descriptor_type(kind);
        // SAFETY: the write is complete.
        unsafe {
            gpu.device
                .update_descriptor_sets(&[write.image_info(&info)], &[])
        };
    }
    gpu.destroy_image(gone);
    Ok((layout, set))
}

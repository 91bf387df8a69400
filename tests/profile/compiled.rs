//! Statistics and compiled code. Neither lavapipe gives any, so they are the sim layer's.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use ash::vk;
use crashtrace_scenes::{Gpu, Options, Pipeline, Push, shaders};
use serde_json::json;

use crate::common::{Child, Driver};
use crate::support::*;

pub fn simulated(child: Child) -> Child {
    child.validation().sim("offer", "executables")
}

/// The contents of each file in the folders of `folder`, by the folder's name without its number and its own.
pub fn code_in(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|it| it.unwrap().path())
    };
    let files = entries(folder)
        .flat_map(|pipeline| entries(&pipeline))
        .map(|file| {
            let name = file.strip_prefix(folder).unwrap().to_str().unwrap();
            let (pipeline, own) = name.split_once('/').unwrap();
            (
                format!("{}/{own}", pipeline.rsplit_once('-').unwrap().0),
                fs::read(&file).unwrap(),
            )
        });
    files.collect()
}

fn both_pipelines() -> Result<()> {
    let gates = Gates::new()?;
    let hidden = [
        c"vkGetPipelineExecutableStatisticsKHR",
        c"vkGetCalibratedTimestampsEXT",
    ];
    ensure!(hidden.iter().all(|name| gates.gpu.function(name).is_none()));
    gates.gpu.name(gates.compute.handle, "../up");
    let frame = gates.gpu.record("frame", |c| {
        gates.dispatch(c);
        c.full_barrier().pass(&gates.target, |c| gates.draw(c));
    })?;
    gates.play(&[frame], 0)
}

#[test]
fn simulated_statistics_are_listed() {
    let outcome = text(simulated(on(Driver::System)), &[], both_pipelines);
    let line = "gate graphics (simulated fragment): Registers 25, Spills -1, Occupancy 0.5, Simulated true\n";
    let table = &outcome.assert_clean().stdout;
    assert!(
        table.contains(line) && table.contains("(simulated)\n"),
        "{table}"
    );
}

#[test]
fn simulated_code_is_saved_inside_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--code", folder.path().to_str().unwrap()];
    let profile = Profile::of(simulated(on(Driver::System)), &flags, both_pipelines);
    profile.outcome.assert_clean();
    let code = code_in(folder.path());
    assert_eq!(code.len(), 6, "{:?}", code.keys());
    let file = |end: &str| &code.iter().find(|(name, _)| name.ends_with(end)).unwrap().1[..];
    assert_eq!(
        file("fragment.assembly.txt"),
        b"; simulated assembly of executable 1\n"
    );
    assert_eq!(file("code.bin"), [0xde, 0xad, 0, 0xff]);
    let executable = &profile.pipeline("../up")["executables"][0];
    assert_eq!(
        (&executable["stages"], &executable["statistics"][0]),
        (&json!(["compute"]), &json!(["Registers", "24"]))
    );
}

#[test]
fn the_driver_is_left_alone_when_the_setting_is_off() {
    let profile = Profile::of(
        simulated(on(Driver::System)),
        &["--compiled-code", "off"],
        both_pipelines,
    );
    assert_eq!(profile.pipeline("gate graphics")["executables"], json!([]));
    assert_eq!(profile.device()["missing"], json!([]));
}

#[test]
#[ignore = "needs the Vulkan 1.4 toolchain"]
fn vk14_chained_flags_get_the_capture_bits_in_a_copy() {
    let profile = Profile::of(simulated(on(Driver::Vk14)), &[], || {
        let mut feature = vk::PhysicalDeviceMaintenance5FeaturesKHR::default().maintenance5(true);
        let gpu = Gpu::new(&Options {
            device_extensions: &[ash::khr::maintenance5::NAME],
            device_next: (&raw mut feature).cast(),
            ..Options::default()
        })?;
        let (layout, module) = (
            gpu.pipeline_layout(&[])?,
            gpu.shader_module(shaders::STORE_COMP)?,
        );
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .module(module)
            .name(c"main");
        let mut wide = vk::PipelineCreateFlags2CreateInfoKHR::default();
        let info = vk::ComputePipelineCreateInfo::default()
            .stage(stage.stage(vk::ShaderStageFlags::COMPUTE));
        let info = [info.layout(layout).push_next(&mut wide)];
        // SAFETY: the info is complete.
        let made = unsafe {
            gpu.device
                .create_compute_pipelines(Default::default(), &info, None)
        };
        ensure!(wide.flags.is_empty());
        let handle = gpu.own(made.map_err(|(_, error)| error)?[0], "wide");
        let pipeline = Pipeline {
            handle,
            layout,
            bind_point: vk::PipelineBindPoint::COMPUTE,
        };
        let push = Push::new().address(gpu.buffer("word", 4)?.address).word(1);
        Ok(gpu.run(|c| _ = c.bind(&pipeline).push(&pipeline, push).dispatch(1, 1, 1))?)
    });
    profile.outcome.assert_clean();
    assert_eq!(
        profile.pipeline("wide")["executables"][0]["statistics"][0][0],
        "Registers"
    );
}

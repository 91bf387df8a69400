//! The context set: it names the command, and takes nothing from the application.

use anyhow::Result;
use ash::vk::{self, DescriptorSetLayoutCreateFlags as Flags, DescriptorType};
use crashtrace_scenes::{Gpu, Options, Push, shaders};
use serde_json::json;

use super::{Store, finding_of, guard_of, guarding_all};
use crate::support::{compile, gpu, gpu_with};

const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;

const COPY: &str = "#version 460
layout(set = 0, binding = 0) buffer First { uint first[]; };
layout(set = 1, binding = 0) buffer Second { uint second[]; };
layout(set = 1, binding = 1) buffer Third { uint third[]; };
void main() { third[0] = first[0] + second[0]; }";

/// Binds sets for one pipeline, runs another that has none, and then counts on the sets.
fn sets_outlive_another_pipeline(route: &str) -> Result<()> {
    let gpu = gpu_with(&Options {
        device_extensions: &[ash::khr::push_descriptor::NAME],
        ..Options::default()
    })?;
    let storage = DescriptorType::STORAGE_BUFFER;
    let flags = match route {
        "bound" => Flags::empty(),
        _ => Flags::PUSH_DESCRIPTOR_KHR,
    };
    let layouts = [
        gpu.set_layout(&[storage], Flags::empty())?,
        gpu.set_layout(&[storage; 2], flags)?,
    ];
    let copy = gpu.compute("copy", &compile("copy.comp", "main", COPY), &layouts)?;
    let store = Store::new(&gpu)?;
    let buffers = [20, 22, 0].map(|value| {
        let buffer = gpu.buffer("", 16).unwrap();
        buffer.write(0, &[value]);
        buffer
    });
    let first = gpu.descriptor_set("first", layouts[0])?;
    gpu.write_storage_buffer(first, 0, &buffers[0]);
    let infos = [1, 2].map(|index| {
        vk::DescriptorBufferInfo::default()
            .buffer(buffers[index].handle)
            .range(vk::WHOLE_SIZE)
    });
    let pusher = ash::khr::push_descriptor::Device::new(&gpu.instance, &gpu.device);
    gpu.run(|c| {
        c.bind_set(&copy, first);
        // SAFETY: the buffer is being recorded, and the descriptors suit the layout.
        unsafe {
            match route {
                "bound" => {
                    let second = gpu.descriptor_set("second", layouts[1]).unwrap();
                    (0..2).for_each(|it| {
                        gpu.write_storage_buffer(second, it, &buffers[it as usize + 1])
                    });
                    (gpu.device).cmd_bind_descriptor_sets(
                        c.handle,
                        COMPUTE,
                        copy.layout,
                        1,
                        &[second],
                        &[],
                    );
                }
                "pushed" => {
                    for binding in 0..2 {
                        let write = vk::WriteDescriptorSet::default()
                            .dst_binding(binding as u32)
                            .descriptor_type(storage)
                            .buffer_info(&infos[binding..][..1]);
                        pusher.cmd_push_descriptor_set(c.handle, COMPUTE, copy.layout, 1, &[write]);
                    }
                }
                _ => {
                    let template = push_template(&gpu, copy.layout);
                    let data = infos.as_ptr().cast();
                    pusher.cmd_push_descriptor_set_with_template(
                        c.handle,
                        template,
                        copy.layout,
                        1,
                        data,
                    );
                }
            }
        }
        store.record(c, "between", 1);
        c.bind(&copy).dispatch(1, 1, 1);
    })?;
    assert_eq!(
        (store.buffer.read(0), buffers[2].read(0)),
        (Store::VALUE, 42)
    );
    Ok(())
}

fn push_template(gpu: &Gpu, layout: vk::PipelineLayout) -> vk::DescriptorUpdateTemplate {
    let stride = size_of::<vk::DescriptorBufferInfo>();
    let entries = [0, 1].map(|binding| {
        vk::DescriptorUpdateTemplateEntry::default()
            .dst_binding(binding)
            .descriptor_count(1)
            .descriptor_type(DescriptorType::STORAGE_BUFFER)
            .offset(binding as usize * stride)
    });
    let info = vk::DescriptorUpdateTemplateCreateInfo::default()
        .descriptor_update_entries(&entries)
        .template_type(vk::DescriptorUpdateTemplateType::PUSH_DESCRIPTORS_KHR)
        .pipeline_bind_point(COMPUTE)
        .pipeline_layout(layout)
        .set(1);
    // SAFETY: the info is complete.
    gpu.own(
        unsafe { gpu.device.create_descriptor_update_template(&info, None) }.unwrap(),
        "",
    )
}

/// The fifth of nine runs of one secondary's pipeline overruns.
fn overrun_in_a_secondary() -> Result<()> {
    let gpu = gpu()?;
    let store = Store::new(&gpu)?;
    let mut secondaries = Vec::new();
    for part in 0..3 {
        let secondary = gpu.command_buffer("part", vk::CommandBufferLevel::SECONDARY)?;
        gpu.record_into(secondary, Default::default(), None, |c| {
            for step in part * 3..part * 3 + 3 {
                store.record(c, &format!("step {step}"), 4 + u32::from(step == 4));
            }
        })?;
        secondaries.push(secondary);
    }
    let frame = [
        gpu.record("first", |c| store.record(c, "first", 4))?,
        gpu.record("second", |c| {
            _ = c.label("frame", |c| _ = c.execute(&secondaries))
        })?,
    ];
    Ok(gpu.wait(gpu.submit(&frame)?)?)
}

fn overrun_with_every_set_taken() -> Result<()> {
    let gpu = gpu()?;
    let count = gpu.properties.limits.max_bound_descriptor_sets as usize;
    let layouts = vec![gpu.set_layout(&[], Flags::empty())?; count];
    let store = Store {
        pipeline: gpu.compute("store", shaders::STORE_COMP, &layouts)?,
        buffer: gpu.buffer("four words", 16)?,
    };
    let other = gpu.compute("other", shaders::BUSY_COMP, &[])?;
    Ok(gpu.run(|c| {
        let push = Push::new().address(store.buffer.address).word(1);
        c.bind(&other).push(&other, push).dispatch(1, 1, 1);
        store.record(c, "overrun", 5);
    })?)
}

#[test]
fn a_finding_on_a_descriptor_names_its_resource() {
    let outcome = guarding_all(crate::common::Driver::System).run(|| {
        let gpu = gpu()?;
        let layout = gpu.set_layout(&[DescriptorType::STORAGE_BUFFER; 2], Flags::empty())?;
        let (set, skinned) = (gpu.descriptor_set("", layout)?, gpu.buffer("skinned", 4)?);
        gpu.write_storage_buffer(set, 0, &gpu.buffer("bones", 64)?);
        gpu.write_storage_buffer(set, 1, &gpu.buffer("weights", 16)?);
        let skin = gpu.compute("skin", shaders::SKIN_COMP, &[layout])?;
        Ok(gpu.run(|c| {
            let push = Push::new().address(skinned.address).word(4);
            c.bind(&skin)
                .bind_set(&skin, set)
                .push(&skin, push)
                .dispatch(1, 1, 1);
        })?)
    });
    assert_eq!(
        finding_of(&outcome).report["fault"]["resource"]["name"],
        "weights"
    );
}

/// The cache that an unguarded run has filled.
fn overrun_from_a_cache(path: &str) -> Result<()> {
    let (gpu, data) = (gpu()?, std::fs::read(path).unwrap_or_default());
    let stage = vk::PipelineShaderStageCreateInfo::default()
        .stage(vk::ShaderStageFlags::COMPUTE)
        .module(gpu.shader_module(shaders::STORE_COMP)?)
        .name(c"main");
    let mut store = Store::new(&gpu)?;
    let info = [vk::ComputePipelineCreateInfo::default()
        .stage(stage)
        .layout(store.pipeline.layout)];
    // SAFETY: the infos are complete.
    unsafe {
        let cache = vk::PipelineCacheCreateInfo::default().initial_data(&data);
        let cache = gpu.device.create_pipeline_cache(&cache, None)?;
        let made = gpu.device.create_compute_pipelines(cache, &info, None);
        store.pipeline.handle = gpu.own(made.map_err(|(_, error)| error)?[0], "cached");
        std::fs::write(path, gpu.device.get_pipeline_cache_data(cache)?)?;
        gpu.device.destroy_pipeline_cache(cache, None);
    }
    Ok(gpu.run(|c| store.record(c, "overrun", 5))?)
}

on_both_drivers! {
    the_applications_sets_are_restored, vk14_the_applications_sets_are_restored: |driver| {
        for route in ["bound", "pushed", "template"] {
            let child = guarding_all(driver).set("log", "info");
            let outcome = child.run_with(route, sets_outlive_another_pipeline);
            assert_eq!(outcome.assert_success().validation_messages(), [""; 0], "{route}");
            assert_eq!(outcome.stderr.matches("guarding shader").count(), 2, "{outcome}");
            assert!(outcome.dumps.is_empty(), "{outcome}");
        }
    };
    a_command_in_a_secondary_is_observed, vk14_a_command_in_a_secondary_is_observed: |driver| {
        let outcome = guarding_all(driver).run(overrun_in_a_secondary);
        let [suspect] = finding_of(&outcome).suspects() else { panic!("{:#}", outcome.report()) };
        assert_eq!(suspect["labels"], json!(["frame", "step 4"]));
        assert_eq!(suspect["certainty"], "observed");
    };
    with_no_set_free_the_pass_is_inferred, vk14_with_no_set_free_the_pass_is_inferred: |driver| {
        let outcome = guarding_all(driver).run(overrun_with_every_set_taken);
        let [suspect] = finding_of(&outcome).suspects() else { panic!("{:#}", outcome.report()) };
        let found = ["labels", "pipeline", "certainty"].map(|key| &suspect[key]);
        assert_eq!(json!(found), json!([["overrun"], "store", "inferred"]));
        assert_eq!(guard_of(outcome.dump()).findings[0].command, None);
        assert_eq!(outcome.report()["location"]["line"], Store::LINE);
        assert!(outcome.report()["missing"].to_string().contains("could not be told its sets"));
    };
    a_cache_serves_guarded_and_unguarded_runs, vk14_a_cache_serves_guarded_and_unguarded_runs: |driver| {
        let cache = tempfile::NamedTempFile::new().unwrap();
        let run = |guard| (guarding_all(driver).set("guard", guard))
            .run_with(cache.path().to_str().unwrap(), overrun_from_a_cache);
        for _ in 0..2 {
            run("off").assert_clean();
            finding_of(&run("all"));
        }
    };
}

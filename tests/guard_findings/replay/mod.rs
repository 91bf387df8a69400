//! Recording an invocation on a real driver, and running it again from the dump.

mod blame;
mod logs;
mod random;
mod specimen;

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Gpu, Push};
use serde_json::Value;

use crate::common::{Child, Outcome};
use crate::support::{self, shader};

const FILE: &str = "replay.comp";
/// The data's words, after which the shader's indices go wrong.
const WORDS: usize = 256;

/// Runs one workgroup of the case of that number. The data's word `n` is `n`, but 5,000 for word 7.
fn scene(case: &str) -> Result<()> {
    let gpu = Gpu::cpu()?;
    let data = gpu.buffer("data", WORDS as u64 * 4)?;
    data.write(0, &Vec::from_iter(0..WORDS as u32));
    data.write(7, &[5000]);
    let layout = gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default())?;
    let set = gpu.descriptor_set("inputs", layout)?;
    gpu.write_storage_buffer(set, 0, &data);
    let mut pipeline = gpu.compute("unspecialized", &shader()?, &[layout])?;
    let module = gpu.shader_module(&shader()?)?;
    pipeline.handle = gpu.specialized("case", module, pipeline.layout, (3, case.parse()?))?;
    gpu.destroy(module);
    gpu.run(|c| {
        let push = Push::new().address(data.address).word(40);
        c.bind(&pipeline)
            .bind_set(&pipeline, set)
            .push(&pipeline, push)
            .dispatch(1, 1, 1);
    })?;
    Ok(())
}

fn run(child: Child, case: u32) -> Outcome {
    support::run(
        child,
        &support::compile(FILE).to_bytes(),
        &case.to_string(),
        scene,
    )
}

fn line(tag: &str) -> u32 {
    support::line_of(FILE, tag)
}

/// With no driver in sight, as at a studio.
fn crashtrace(command: &str, dump: &Path, more: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_crashtrace"))
        .arg(command)
        .arg(dump)
        .args(more)
        .env("VK_DRIVER_FILES", "/nonexistent")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn debug(dump: &Path, more: &[&str]) -> Value {
    serde_json::from_str(&crashtrace(
        "debug",
        dump,
        &[&["--format", "json"], more].concat(),
    ))
    .unwrap()
}

/// The values that the variable was given, in order.
fn history<'a>(stepping: &'a Value, name: &str) -> Vec<&'a Value> {
    let steps = stepping["steps"].as_array().unwrap().iter();
    steps.filter_map(|it| it["changed"].get(name)).collect()
}

fn last_step(stepping: &Value) -> &Value {
    stepping["steps"].as_array().unwrap().last().unwrap()
}

//! Random shaders of each language and stage are replayed to the driver's own results.
//!
//! They stay in `target/tmp/specimens`, where `gpucheck replay --specimens` can take them to a real
//! GPU. `CRASHTRACE_TEST_ROUNDS` makes more of them.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::specimen::{self, Language};
use crate::common::{Child, Driver};
use crate::compilers::{Tools, slang_files};

fn assert_replayed(driver: Driver, language: Language) {
    let name = format!("{language:?}-{driver:?}").to_lowercase();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("specimens")
        .join(&name);
    _ = std::fs::remove_dir_all(&folder);
    let rounds = std::env::var("CRASHTRACE_TEST_ROUNDS").map_or(1, |it| it.parse().unwrap());
    let (tools, first) = (
        Tools::newer(),
        (driver as u64 * 3 + language as u64) * 10_000,
    );
    for seed in first..first + 3 * rounds {
        let (stage, long) = [
            ("comp", "compute"),
            ("vert", "vertex"),
            ("frag", "fragment"),
        ][seed as usize % 3];
        // Older lavapipe takes long to compile.
        let size = if driver == Driver::System { 6 } else { 20 };
        let source = specimen::source(seed, language, stage, size);
        let glslang = |file, flags| {
            let flags = format!("--target-env vulkan1.2 -g -S {stage} {flags}");
            tools.glslang_files(&[(file, source.as_bytes())], &flags)
        };
        let module = match language {
            Language::Glsl if seed % 2 == 0 => glslang("specimen.glsl", ""),
            Language::Glsl => tools.optimise(&glslang("specimen.glsl", ""), "-O"),
            Language::Hlsl => glslang("specimen.hlsl", "-D -e main"),
            Language::Slang => slang_files(
                &[("specimen.slang", source.as_bytes())],
                &format!("-stage {long} -g2"),
            ),
        };
        tools
            .validate_with(&module.to_bytes(), "--target-env vulkan1.3")
            .unwrap();
        crate::compilers::write(
            &folder.join(format!("{name}-{seed}-{stage}.spv")),
            module.to_bytes(),
        );
    }
    let mut command =
        Command::new(Path::new(env!("CARGO_BIN_EXE_crashtrace")).with_file_name("gpucheck"));
    command
        .arg(crate::common::layer_dir())
        .args(["replay", "--specimens"])
        .arg(&folder);
    // The older validation layer does not know all that Slang writes.
    command.args((driver == Driver::Vk14).then_some("--validate"));
    command.env("VK_LAYER_PATH", driver.data().join("explicit_layer.d"));
    let child = Child::on(driver)
        .without_crashtrace()
        .limit(Duration::from_secs(300 * rounds));
    let outcome = child.run_command(command);
    assert_eq!(
        outcome.assert_success().stdout.matches("agrees").count() as u64,
        3 * rounds
    );
    assert_eq!(outcome.validation_messages(), [""; 0]);
    println!("{}", outcome.stdout);
}

macro_rules! tests {
    ($($name:ident: $driver:ident, $language:ident;)*) => {
        $(#[test]
        #[ignore = "needs CRASHTRACE_TEST_TOOLS, for Slang CRASHTRACE_TEST_SLANGC, and gpucheck"]
        fn $name() {
            assert_replayed(Driver::$driver, Language::$language);
        })*
    };
}

tests! {
    vk14_glsl_on_the_newer_lavapipe: Vk14, Glsl;
    vk14_hlsl_on_the_newer_lavapipe: Vk14, Hlsl;
    slang_on_the_newer_lavapipe: Vk14, Slang;
    vk14_glsl_on_the_systems_lavapipe: System, Glsl;
    vk14_hlsl_on_the_systems_lavapipe: System, Hlsl;
    slang_on_the_systems_lavapipe: System, Slang;
}

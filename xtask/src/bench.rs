//! `cargo xtask bench` builds the layer and `gpucheck` for release, and runs the benchmark.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// `arguments` go to `gpucheck`.
pub fn run(root: &Path, arguments: &[String]) -> Result<()> {
    let built = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--release", "--manifest-path"])
        .arg(root.join("Cargo.toml"))
        .args(["-p", "crashtrace-layer", "-p", "crashtrace-scenes"])
        .status()
        .context("cannot run cargo")?;
    ensure!(built.success(), "the release build failed");

    // Wherever the target folder is, this program lies in one of its profiles.
    let release = env::current_exe()?
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .join("release");
    let separator = if cfg!(windows) { '\\' } else { '/' };
    let manifest = crashtrace_manifest::manifest_json(&format!(
        ".{separator}{DLL_PREFIX}VkLayer_crashtrace{DLL_SUFFIX}"
    ));
    fs::write(release.join("VkLayer_crashtrace.json"), manifest)
        .context("cannot write the layer's manifest")?;
    let status = Command::new(release.join(format!("gpucheck{EXE_SUFFIX}")))
        .arg(&release)
        .arg("bench")
        .args(arguments)
        .status()
        .context("cannot run gpucheck")?;
    if status.success() {
        return crate::bench_files::run(root, &release, arguments);
    }
    // It has said why.
    std::process::exit(status.code().unwrap_or(1))
}

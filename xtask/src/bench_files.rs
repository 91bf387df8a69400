//! The benchmark's rows that are about files: the layer's library, and a triage of many dumps.

use std::env;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const LIBRARY: &str = "the library that a game ships";
const TRIAGE: &str = "triage of 10,000 dumps, a tenth with 5 MB snapshots";

/// `arguments` are those of `gpucheck`, which has checked them.
pub fn run(root: &Path, release: &Path, arguments: &[String]) -> Result<()> {
    let own = Vec::from_iter(arguments.iter().take_while(|it| *it != "--"));
    let only = own
        .iter()
        .enumerate()
        .find_map(|(at, it)| match it.as_str() {
            "--only" => own.get(at + 1).map(|it| it.as_str()),
            other => other.strip_prefix("--only="),
        });
    let wants = |row: &str| row.contains(only.unwrap_or_default());
    let has = |flag| own.iter().any(|it| *it == flag);

    if wants(LIBRARY) {
        let library = release.join(format!("{DLL_PREFIX}VkLayer_crashtrace{DLL_SUFFIX}"));
        let installed = library.metadata().context("no library was built")?.len() as f64 / 1e6;
        let shipped = crate::release::shipped_layer_bytes()? as f64 / 1e6;
        println!(
            "\n{LIBRARY}: {shipped:.2} MB (goal 4 MB); from `cargo install`, {installed:.2} MB"
        );
    }
    if wants(TRIAGE) && cfg!(target_os = "linux") {
        let dumps = match (has("--ten-times"), has("--tiny")) {
            (true, _) => 100_000,
            (_, true) => 10,
            _ => 10_000,
        };
        triage(root, release, dumps)?;
    }
    Ok(())
}

fn triage(root: &Path, release: &Path, dumps: u32) -> Result<()> {
    let built = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--release", "--manifest-path"])
        .arg(root.join("Cargo.toml"))
        .status()
        .context("cannot run cargo")?;
    ensure!(built.success(), "the release build failed");
    println!("\n{TRIAGE}, on two cores (goal 15 s):");
    let timed = Command::new("python3")
        .arg(root.join("scripts/bench_triage.py"))
        .arg(release.join("crashtrace"))
        .args(["--dumps", &dumps.to_string()])
        .status()
        .context("cannot run python3")?;
    ensure!(timed.success(), "the triage could not be timed");
    Ok(())
}

//! Names the layers' files for the target, and gathers what only a release archive's program carries.
//! The layers themselves are dependencies, which `crashtrace-carry` embeds.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Names a folder with a smaller build of the layer, the notices of its dependencies, and perhaps a
/// 32-bit layer. `cargo xtask dist` makes it.
const EXTRAS: &str = "CRASHTRACE_RELEASE_EXTRAS";

fn main() -> Result<()> {
    let layer = declare_library("CRASHTRACE_LAYER_LIBRARY", "VkLayer_crashtrace")?;
    declare_library("CRASHTRACE_SIM_LIBRARY", "VkLayer_crashtrace_sim")?;
    let narrow = declare_library("CRASHTRACE_LAYER_LIBRARY_32", "VkLayer_crashtrace_32")?;

    println!("cargo::rerun-if-env-changed={EXTRAS}");
    let extras = env::var_os(EXTRAS).map(PathBuf::from);
    if let Some(folder) = &extras {
        println!("cargo::rerun-if-changed={}", folder.display());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    for name in [&layer, &narrow, "layer-notices.txt"] {
        match extras.as_ref().map(|folder| folder.join(name)) {
            Some(path) if path.exists() => fs::write(out.join(name), fs::read(path)?)?,
            _ => fs::write(out.join(name), "")?,
        }
    }
    Ok(())
}

/// Puts the library's file name into the variable, and returns it.
fn declare_library(variable: &str, name: &str) -> Result<String> {
    let file = match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "windows" => format!("{name}.dll"),
        "macos" => format!("lib{name}.dylib"),
        _ => format!("lib{name}.so"),
    };
    println!("cargo::rustc-env={variable}={file}");
    Ok(file)
}

//! `cargo xtask dist` and `cargo xtask cross`: builds for release and for other platforms.

mod archive;
mod notices;
mod target;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use target::Target;

const LAYER: &str = "VkLayer_crashtrace";
const LAYER_PACKAGES: [&str; 4] = ["-p", "crashtrace-layer", "-p", "crashtrace-simlayer"];
const WINDOWS: &str = "x86_64-pc-windows-gnu";

/// Each 64-bit target whose archive has a 32-bit layer, and that layer's target.
const NARROW: [(&str, &str); 1] = [("x86_64-unknown-linux-gnu", "i686-unknown-linux-gnu")];

/// With no target named, this machine's and Windows, as far as the toolchain allows.
pub fn dist(triples: &[&str]) -> Result<()> {
    let mut targets = Vec::new();
    for triple in triples {
        targets.push(Target::linkable(triple)?);
    }
    if targets.is_empty() {
        targets.push(Target::linkable(&target::host()?)?);
        targets.extend((!cfg!(windows)).then(|| optional(WINDOWS)).flatten());
    }
    for target in &targets {
        println!("{}", release(target)?.display());
    }
    Ok(())
}

/// A debug build of the program with its layers, for tests. It leaves out the decompiler, whose
/// C++ takes as long to compile as all the rest.
pub fn cross(triple: &str) -> Result<()> {
    let target = Target::linkable(triple)?;
    let build = Build::new(&target, false)?;
    println!("{}", build.program()?.display());
    Ok(())
}

/// Type-checks the layers, the SDK and the program for a target that need have no linker here.
pub fn check(triple: &str) -> Result<()> {
    let target = Target::new(triple)?;
    let mut cargo = target.cargo("clippy", &target.target_dir()?);
    cargo
        .args(LAYER_PACKAGES)
        .args(["-p", "crashtrace", "--no-default-features"])
        .args(["--", "-D", "warnings"])
        // It misreads how `thread_local!` expands on Android.
        .args(["-A", "clippy::missing_const_for_thread_local"]);
    target::run(&mut cargo)
}

fn optional(triple: &str) -> Option<Target> {
    let target = Target::linkable(triple);
    target.map_err(|why| eprintln!("left out: {why:#}")).ok()
}

/// The size of this machine's layer, as its release archive would have it.
pub fn shipped_layer_bytes() -> Result<usize> {
    Ok(shipped_layer(&Target::linkable(&target::host()?)?)?.len())
}

/// As a `cdylib` alone, or cargo would leave out LTO.
fn shipped_layer(target: &Target) -> Result<Vec<u8>> {
    const PROFILE: &str = "shipped";
    let target_dir = target.target_dir()?;
    let mut cargo = target.cargo("rustc", &target_dir);
    cargo
        .args(["-p", "crashtrace-layer", "--lib", "--crate-type", "cdylib"])
        .args(["--profile", PROFILE]);
    target::run(&mut cargo)?;
    let output = target.output_in(&target_dir, true).with_file_name(PROFILE);
    target::read(&output.join(target.library(LAYER)))
}

fn release(target: &Target) -> Result<PathBuf> {
    let build = Build::new(target, true)?;
    let narrow_path = build.extras.join(target.library(&format!("{LAYER}_32")));
    let narrow = NARROW.iter().find(|(wide, _)| *wide == target.triple);
    match narrow.and_then(|(_, triple)| optional(triple)) {
        Some(narrow) => target::write(&narrow_path, &shipped_layer(&narrow)?)?,
        None if narrow_path.exists() => std::fs::remove_file(narrow_path)?,
        None => {}
    }
    let path = build.extras.join(target.library(LAYER));
    target::write(&path, &shipped_layer(target)?)?;
    let of_layer = notices::notices(target, "crashtrace-layer")?;
    let path = build.extras.join("layer-notices.txt");
    target::write(&path, of_layer.as_bytes())?;

    let of_all = notices::notices(target, "crashtrace")?;
    let files = vec![
        (target.program().into(), target::read(&build.program()?)?),
        ("THIRD-PARTY-NOTICES.txt".into(), of_all.into_bytes()),
    ];
    archive::pack(target, files, &target::usual_target_dir()?.join("dist"))
}

struct Build<'a> {
    target: &'a Target,
    is_release: bool,
    target_dir: PathBuf,
    /// What `build.rs` adds to the program of a release.
    extras: PathBuf,
}

impl<'a> Build<'a> {
    fn new(target: &'a Target, is_release: bool) -> Result<Self> {
        let target_dir = target.target_dir()?;
        Ok(Self {
            target,
            is_release,
            extras: target.output_in(&target_dir, is_release).join("extras"),
            target_dir,
        })
    }

    fn output(&self) -> PathBuf {
        self.target.output_in(&self.target_dir, self.is_release)
    }

    fn cargo(&self) -> Command {
        let mut cargo = self.target.cargo("build", &self.target_dir);
        cargo.arg(match self.is_release {
            true => "--release",
            false => "--no-default-features",
        });
        cargo
    }

    fn program(&self) -> Result<PathBuf> {
        let mut cargo = self.cargo();
        cargo.args(["--bin", "crashtrace"]);
        if self.is_release {
            cargo.env("CRASHTRACE_RELEASE_EXTRAS", &self.extras);
        }
        target::run(&mut cargo)?;
        Ok(self.output().join(self.target.program()))
    }
}

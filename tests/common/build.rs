//! Tools that tests run to build their inputs.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs a tool that must succeed, and returns its standard output.
#[track_caller]
pub fn tool(command: &mut Command) -> String {
    // The Vulkan 1.4 toolchain's libraries do not suit the system's tools.
    let output = command.env_remove("LD_LIBRARY_PATH").output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{out}{err}",
        output.status
    );
    out.into_owned()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Compiles C into the build folder. It appears by renaming, so concurrent tests are safe.
pub fn compile_c(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let scratch = tempfile::tempdir_in(folder).unwrap();
    tool(
        Command::new("cc")
            .args([
                "-std=c99",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-Isdk/include",
                source,
                "-o",
            ])
            .arg(scratch.path().join(name))
            .args(flags)
            .current_dir(repository()),
    );
    let (built, kept) = (scratch.path().join(name), folder.join(name));
    // Another test may be copying or running the same build.
    if std::fs::read(&kept).ok() != Some(std::fs::read(&built).unwrap()) {
        std::fs::rename(built, &kept).unwrap();
    }
    kept
}

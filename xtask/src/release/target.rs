//! A target, and how cargo builds for it on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

/// Names the `library` folder of this compiler's sources, where rustup cannot add a target.
const SOURCES_VARIABLE: &str = "RUST_SRC_PATH";

pub struct Target {
    pub triple: String,
    pub is_host: bool,
    /// Where the standard library is not installed, cargo builds it from here.
    std_sources: Option<PathBuf>,
}

pub fn host() -> Result<String> {
    let triple = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    Ok(triple.trim().into())
}

impl Target {
    /// Fails if nothing can be compiled for it.
    pub fn new(triple: &str) -> Result<Self> {
        let print = |what| {
            let text = output(Command::new("rustc").args(["--target", triple, "--print", what]));
            text.map(|text| PathBuf::from(text.trim()))
        };
        let std_sources = if print("target-libdir")?.is_dir() {
            None
        } else {
            let installed = print("sysroot")?.join("lib/rustlib/src/rust/library");
            let sources = env::var_os(SOURCES_VARIABLE).map_or(installed, PathBuf::from);
            ensure!(
                sources.is_dir(),
                "no standard library for {triple}: run `rustup target add {triple}`, \
                 or set {SOURCES_VARIABLE}"
            );
            Some(sources)
        };
        Ok(Self {
            triple: triple.into(),
            is_host: triple == host()?,
            std_sources,
        })
    }

    #[cfg(test)]
    pub fn named(triple: &str) -> Self {
        Self {
            triple: triple.into(),
            is_host: false,
            std_sources: None,
        }
    }

    /// Fails if nothing can be linked for it.
    pub fn linkable(triple: &str) -> Result<Self> {
        let target = Self::new(triple)?;
        let (compiler, flags) = match triple {
            _ if target.is_host || cfg!(windows) => return Ok(target),
            "x86_64-pc-windows-gnu" => ("x86_64-w64-mingw32-gcc", None),
            "i686-pc-windows-gnu" => ("i686-w64-mingw32-gcc", None),
            "i686-unknown-linux-gnu" => ("cc", Some("-m32")),
            _ => return Ok(target),
        };
        // With no 32-bit libraries, `cc` answers with a bare name.
        let start_file = if flags.is_some() { "Scrt1.o" } else { "crt2.o" };
        let mut command = Command::new(compiler);
        command
            .args(flags)
            .arg(format!("-print-file-name={start_file}"));
        match output(&mut command) {
            Ok(path) if path.contains('/') => Ok(target),
            _ => bail!("no linker for {triple}: `{compiler}` is missing, or lacks its libraries"),
        }
    }

    pub fn is_windows(&self) -> bool {
        self.triple.contains("windows")
    }

    pub fn library(&self, name: &str) -> String {
        match () {
            _ if self.is_windows() => format!("{name}.dll"),
            _ if self.triple.contains("apple") => format!("lib{name}.dylib"),
            _ => format!("lib{name}.so"),
        }
    }

    pub fn program(&self) -> &'static str {
        match self.is_windows() {
            true => "crashtrace.exe",
            false => "crashtrace",
        }
    }

    /// Procedural macros are built again whenever `RUSTC_BOOTSTRAP` changes, and all else after
    /// them. So the builds that need it have a folder of their own.
    pub fn target_dir(&self) -> Result<PathBuf> {
        let usual = usual_target_dir()?;
        Ok(match self.std_sources {
            Some(_) => usual.join("cross"),
            None => usual,
        })
    }

    /// Where cargo puts what it builds under `target_dir`.
    pub fn output_in(&self, target_dir: &Path, is_release: bool) -> PathBuf {
        let folder = target_dir.join(if self.is_host { "" } else { &self.triple });
        folder.join(if is_release { "release" } else { "debug" })
    }

    pub fn cargo(&self, subcommand: &str, target_dir: &Path) -> Command {
        let mut cargo = cargo(subcommand);
        cargo.env("CARGO_TARGET_DIR", target_dir);
        if !self.is_host {
            cargo.args(["--target", &self.triple]);
        }
        if let Some(sources) = &self.std_sources {
            cargo
                .arg("-Zbuild-std=std,panic_unwind")
                .env("RUSTC_BOOTSTRAP", "1")
                // Cargo has no other way to take the sources from outside the toolchain's folder.
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", sources);
        }
        if self.triple.ends_with("windows-gnu") {
            // Else the program would need MinGW's DLLs beside it.
            let variable = format!("CXXSTDLIB_{}", self.triple.replace('-', "_"));
            cargo.env(variable, "static:-bundle=stdc++");
        }
        cargo
    }
}

pub fn usual_target_dir() -> Result<PathBuf> {
    let metadata = metadata(&["--no-deps"])?;
    let folder = metadata["target_directory"].as_str();
    Ok(folder.context("cargo names no target folder")?.into())
}

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args([subcommand, "--locked"]).current_dir(root());
    // `cargo run` set these for this program, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn metadata(arguments: &[&str]) -> Result<serde_json::Value> {
    let text = output(cargo("metadata").arg("--format-version=1").args(arguments))?;
    Ok(serde_json::from_str(&text)?)
}

pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", errors.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// An unchanged file keeps its time, so that cargo has nothing to do again.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|found| found == contents) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

//! Runs a command under the layers that this program carries.

pub mod carried;
pub mod place;
mod rivals;
mod unpack;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use crashtrace_manifest::LAYER_NAME;

pub const ENABLE_VARIABLE: &str = "CRASHTRACE_ENABLE";
pub const DISABLE_VARIABLE: &str = "CRASHTRACE_DISABLE";

const SIMULATOR_NAME: &str = "VK_LAYER_crashtrace_sim";

/// How the loader separates the entries of its lists, except those of its filters.
pub const SEPARATOR: &str = if cfg!(windows) { ";" } else { ":" };

/// What goes below crashtrace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Below {
    Nothing,
    /// The test layer, which simulates vendor markers, faults and losses.
    Simulator,
}

/// Unpacks the layers and turns them on for `command`, above the layers that the user has named.
/// Variables already set on `command` count as the user's. Returns crashtrace's folder.
pub fn enable_layers(command: &mut Command, below: Below) -> Result<PathBuf> {
    let mut names = vec![LAYER_NAME];
    let crashtrace = unpack::unpack(&carried::layers()?)?;
    let mut folders = vec![crashtrace.clone()];
    if below == Below::Simulator {
        names.push(SIMULATOR_NAME);
        folders.push(unpack::unpack(&[&carried::SIMULATOR])?);
    }

    // New loaders order layers as they are named and old ones as they are found, so ours go first
    // in both lists. VK_LAYER_PATH, when set, cancels VK_ADD_LAYER_PATH, and a script between us
    // and the application may yet set or unset it.
    let folders = std::env::join_paths(folders)?;
    search_first(command, ["VK_ADD_LAYER_PATH", "VK_LAYER_PATH"], &folders);
    rivals::outrank(command, &crashtrace);
    prepend(
        command,
        "VK_INSTANCE_LAYERS",
        names.join(SEPARATOR).into(),
        SEPARATOR,
    );

    // A filter such as `~all~` would hide us. This variable overrides it on old and new loaders.
    if value_for(command, "VK_LOADER_LAYERS_DISABLE").is_some() {
        prepend(
            command,
            "VK_LOADER_LAYERS_ENABLE",
            names.join(",").into(),
            ",",
        );
    }
    Ok(crashtrace)
}

/// The value that `command` would see.
pub fn value_for(command: &Command, name: &str) -> Option<OsString> {
    match command.get_envs().find(|(key, _)| *key == name) {
        Some((_, value)) => value.map(Into::into),
        None => std::env::var_os(name),
    }
}

/// The XDG specification says to ignore a relative path.
pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

fn search_first(command: &mut Command, [adding, replacing]: [&str; 2], folders: &OsStr) {
    prepend(command, adding, folders.into(), SEPARATOR);
    if value_for(command, replacing).is_some() {
        prepend(command, replacing, folders.into(), SEPARATOR);
    }
}

fn prepend(command: &mut Command, name: &str, mut list: OsString, separator: &str) {
    if let Some(theirs) = value_for(command, name).filter(|value| !value.is_empty()) {
        list.push(separator);
        list.push(theirs);
    }
    command.env(name, list);
}

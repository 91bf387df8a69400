//! Turning on a layer that ships beside the game.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::{env, io};

/// How the loader separates the entries of its lists.
const SEPARATOR: &str = if cfg!(windows) { ";" } else { ":" };

/// Turns on the layer that `crashtrace bundle` wrote to `folder`. A relative folder starts at the
/// executable's. Call it before the first Vulkan call; `VkInstanceCreateInfo` needs no change.
///
/// After an error the game runs without the layer, as it does if the library fails to load.
///
/// # Safety
/// It sets the loader's variables, so no other thread may use the environment meanwhile: see
/// [`env::set_var`].
pub unsafe fn enable_bundle(folder: impl AsRef<Path>) -> io::Result<()> {
    let folder = match folder.as_ref() {
        absolute if absolute.is_absolute() => absolute.into(),
        relative => env::current_exe()?.with_file_name("").join(relative),
    };
    let manifest = std::path::absolute(folder.join("VkLayer_crashtrace.json"))?;
    let failure = |kind, why: &dyn std::fmt::Display| {
        io::Error::new(kind, format!("{}: {why}", manifest.display()))
    };
    manifest
        .metadata()
        .map_err(|error| failure(error.kind(), &error))?;
    if manifest.to_string_lossy().contains(SEPARATOR) {
        let why = format!("the loader splits paths at each `{SEPARATOR}`");
        return Err(failure(io::ErrorKind::InvalidInput, &why));
    }
    let paths = match env::var_os("VK_LAYER_PATH") {
        // It cancels the other.
        Some(_) => "VK_LAYER_PATH",
        None => "VK_ADD_LAYER_PATH",
    };
    for (name, entry) in [
        (paths, manifest.as_os_str()),
        ("VK_INSTANCE_LAYERS", "VK_LAYER_crashtrace".as_ref()),
    ] {
        // SAFETY: the caller's promise.
        unsafe { env::set_var(name, with_first(entry, env::var_os(name))) };
    }
    Ok(())
}

/// A second call, or one in a child process, finds the entry in place.
fn with_first(entry: &OsStr, list: Option<OsString>) -> OsString {
    match list.filter(|list| !list.is_empty()) {
        None => entry.into(),
        Some(list) if env::split_paths(&list).next().is_some_and(|it| it == entry) => list,
        Some(list) => [entry, &list].join(SEPARATOR.as_ref()),
    }
}

//! Puts a carried layer where the loader can open it.
//!
//! The folder is named after its contents and outlives this process, because the application's
//! children may. Files appear by renaming, so concurrent runs are safe.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, bail, ensure};

/// A layer of another build is removed once nobody has used it for this long.
const KEEP_UNUSED: Duration = Duration::from_secs(14 * 24 * 60 * 60);
const FOLDER_PREFIX: &str = "layer-";
const LAST_USED: &str = "last-used";

pub struct Carried {
    library_name: &'static str,
    library: &'static [u8],
    manifest_name: &'static str,
    manifest: &'static [u8],
}

macro_rules! carried {
    ($library:literal, $manifest:literal) => {
        Carried {
            library_name: env!($library),
            library: include_bytes!(concat!(env!("CRASHTRACE_LAYER_DIR"), "/", env!($library))),
            manifest_name: $manifest,
            manifest: include_bytes!(concat!(env!("CRASHTRACE_LAYER_DIR"), "/", $manifest)),
        }
    };
}

pub static CRASHTRACE: Carried = carried!("CRASHTRACE_LAYER_LIBRARY", "VkLayer_crashtrace.json");
pub static SIMULATOR: Carried = carried!("CRASHTRACE_SIM_LIBRARY", "VkLayer_crashtrace_sim.json");

impl Carried {
    /// Returns a folder that holds this layer and no other.
    pub fn unpack(&self) -> Result<PathBuf> {
        ensure!(
            !self.library.is_empty(),
            "this program was built without its layers"
        );
        let mut failures = Vec::new();
        for root in roots() {
            match self.unpack_under(&root) {
                Ok(folder) => return Ok(folder),
                Err(error) => failures.push(format!("{}: {error}", root.display())),
            }
        }
        bail!(
            "cannot unpack the layer ({}); set XDG_CACHE_HOME to a folder that allows programs",
            failures.join("; ")
        )
    }

    fn unpack_under(&self, root: &Path) -> io::Result<PathBuf> {
        if env::join_paths([root]).is_err() {
            return Err(io::Error::other(
                "the loader cannot take this path in a list",
            ));
        }
        create_private(root)?;
        let hash = xxhash_rust::xxh3::xxh3_64;
        let hash = hash(self.library) ^ hash(self.manifest);
        let folder = root.join(format!("{FOLDER_PREFIX}{hash:016x}"));
        create_private(&folder)?;
        fs::write(folder.join(LAST_USED), "\n")?;
        let library = folder.join(self.library_name);
        place(&library, self.library)?;
        // Fails on a `noexec` mount, where the loader would skip the layer without a word.
        #[cfg(unix)]
        rustix::fs::access(&library, rustix::fs::Access::EXEC_OK)?;
        place(&folder.join(self.manifest_name), self.manifest)?;
        remove_unused(root);
        Ok(folder)
    }
}

/// The places to try, best first.
fn roots() -> impl Iterator<Item = PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let cache = variable(if cfg!(windows) {
        "LOCALAPPDATA"
    } else {
        "XDG_CACHE_HOME"
    })
    .or_else(|| Some(env::home_dir()?.join(".cache")));
    let own = [cache, variable("XDG_RUNTIME_DIR")].into_iter().flatten();

    #[cfg(unix)]
    let shared_name = format!("crashtrace-layers-{}", rustix::process::geteuid().as_raw());
    #[cfg(not(unix))]
    let shared_name = "crashtrace-layers";
    own.map(|folder| folder.join("crashtrace").join("layers"))
        .chain([env::temp_dir().join(shared_name)])
        .filter_map(|root| std::path::absolute(root).ok())
}

/// Code is loaded from here, so a folder that someone else made or can write to is refused.
#[cfg(unix)]
fn create_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    let ours = found.uid() == rustix::process::geteuid().as_raw();
    if found.is_dir() && ours && found.mode() & 0o022 == 0 {
        Ok(())
    } else {
        Err(io::Error::other("not a private folder of this user"))
    }
}

#[cfg(not(unix))]
fn create_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

fn place(path: &Path, contents: &[u8]) -> io::Result<()> {
    let in_place = || fs::read(path).is_ok_and(|found| found == contents);
    if in_place() {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(contents)?;
    #[cfg(unix)]
    rustix::fs::fchmod(&file, rustix::fs::Mode::RWXU)?;
    match file.persist(path) {
        // Windows cannot replace a library that a concurrent run has placed and loaded.
        Err(failure) if !in_place() => Err(failure.error),
        _ => Ok(()),
    }
}

/// Best effort: what stays only takes up room.
fn remove_unused(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let used = fs::metadata(entry.path().join(LAST_USED)).and_then(|file| file.modified());
        let idle = used.ok().and_then(|time| time.elapsed().ok());
        let ours = entry
            .file_name()
            .to_string_lossy()
            .starts_with(FOLDER_PREFIX);
        if ours && idle.is_some_and(|idle| idle > KEEP_UNUSED) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

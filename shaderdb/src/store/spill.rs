//! The spill file: nameless, so no other user can open it and it goes with the process.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// On a file system in memory, spilling only moves the cost.
const CAP_IN_MEMORY: u64 = 256 << 20;
/// Left free for the application's own files, and for the dump.
const DISK_RESERVE: u64 = 512 << 20;

pub(super) struct SpillFile {
    pub(super) file: File,
    cap: u64,
}

pub(super) fn default_dirs() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let mut dirs = vec![std::env::temp_dir()];
    if cfg!(unix) {
        dirs.push("/var/tmp".into());
        dirs.extend(variable("XDG_CACHE_HOME"));
        dirs.extend(variable("HOME").map(|home| home.join(".cache")));
    }
    dirs
}

impl SpillFile {
    pub(super) fn create(dirs: &[PathBuf], cap: u64) -> Result<Self, String> {
        let mut dirs: Vec<_> = dirs.iter().map(|dir| (is_in_memory(dir), dir)).collect();
        dirs.sort_by_key(|&(in_memory, _)| in_memory);
        let mut failure = "there is no folder for a spill file".to_owned();
        for (in_memory, dir) in dirs {
            let cap = if in_memory {
                cap.min(CAP_IN_MEMORY)
            } else {
                cap
            };
            match create_private(dir).map(|file| Self { file, cap }) {
                Ok(spill) => match spill.check_room(0, 1) {
                    Ok(()) => return Ok(spill),
                    Err(reason) => failure = reason,
                },
                // By kind only: the message would hold a path, and this text goes into the dump.
                Err(error) => failure = format!("no spill file could be created: {}", error.kind()),
            }
        }
        Err(failure)
    }

    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), String> {
        self.check_room(offset, bytes.len() as u64)?;
        let written = write_at(&self.file, offset, bytes);
        written.map_err(|error| format!("the spill file could not be written: {error}"))
    }

    pub(super) fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        read_at(&self.file, offset, &mut bytes)?;
        Ok(bytes)
    }

    fn check_room(&self, offset: u64, length: u64) -> Result<(), String> {
        if offset + length > self.cap {
            return Err(format!(
                "the spill file reached its cap of {} MiB",
                self.cap >> 20
            ));
        }
        // Writing past this limit raises SIGXFSZ, which would kill the application.
        if file_size_limit().is_some_and(|limit| offset + length > limit) {
            return Err("the spill file reached the process's file size limit".into());
        }
        if free_space(&self.file).is_some_and(|free| free < length + DISK_RESERVE) {
            return Err("the disk with the spill file is nearly full".into());
        }
        Ok(())
    }
}

fn create_private(dir: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(dir)?;
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok(file)
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn is_in_memory(dir: &Path) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    rustix::fs::statfs(dir).is_ok_and(|info| matches!(info.f_type as u32, TMPFS | RAMFS))
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn is_in_memory(_: &Path) -> bool {
    false
}

use platform::{file_size_limit, free_space, read_at, write_at};

#[cfg(unix)]
mod platform {
    use std::os::unix::fs::FileExt;

    use super::{File, io};

    pub fn file_size_limit() -> Option<u64> {
        rustix::process::getrlimit(rustix::process::Resource::Fsize).current
    }

    pub fn free_space(file: &File) -> Option<u64> {
        // Some network and FUSE file systems report no size at all.
        let info = rustix::fs::fstatvfs(file)
            .ok()
            .filter(|info| info.f_blocks != 0)?;
        Some(info.f_bavail.saturating_mul(info.f_frsize))
    }

    pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    pub fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        file.read_exact_at(bytes, offset)
    }
}

#[cfg(windows)]
mod platform {
    use std::os::windows::fs::FileExt;

    use super::{File, io};

    pub fn file_size_limit() -> Option<u64> {
        None
    }

    pub fn free_space(_: &File) -> Option<u64> {
        None
    }

    pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let whole = file.seek_write(bytes, offset)? == bytes.len();
        whole.then_some(()).ok_or(io::ErrorKind::WriteZero.into())
    }

    pub fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let whole = file.seek_read(bytes, offset)? == bytes.len();
        whole
            .then_some(())
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

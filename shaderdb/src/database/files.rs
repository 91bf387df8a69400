//! Finding, reading and publishing files.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{DatabaseError, io_error};
use crate::Module;
use crate::spirv::MAX_MODULE_BYTES;

const TEMPORARY_PREFIX: &str = ".crashtrace-part-";
/// No writer takes this long over one file, whatever the clocks of a shared folder say.
const LEFTOVER_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// The `.spv` files below a folder, sorted, and the folders that could not be read. A path that
/// is no folder is returned as it is, whatever its name.
pub fn find_spirv_files(path: &Path) -> (Vec<PathBuf>, Vec<DatabaseError>) {
    if path.is_dir() {
        walk(path, None)
    } else {
        (vec![path.into()], Vec::new())
    }
}

pub fn read_spirv_file(path: &Path) -> Result<Module, DatabaseError> {
    let bytes = read(path).map_err(io_error(path))?;
    Module::parse(&bytes).map_err(|cause| DatabaseError::Damaged {
        path: path.into(),
        cause,
    })
}

pub(super) fn is_past(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

pub(super) fn walk(root: &Path, deadline: Option<Instant>) -> (Vec<PathBuf>, Vec<DatabaseError>) {
    let (mut files, mut problems) = (Vec::new(), Vec::new());
    let mut folders = vec![root.to_owned()];
    // Links are followed, so a folder can turn up again.
    let mut visited = HashSet::new();
    while let Some(folder) = folders.pop().filter(|_| !is_past(deadline)) {
        if !visited.insert(fs::canonicalize(&folder).unwrap_or_else(|_| folder.clone())) {
            continue;
        }
        let listed = fs::read_dir(&folder).and_then(|entries| {
            for entry in entries.take_while(|_| !is_past(deadline)) {
                let entry = entry?;
                let (path, kind) = (entry.path(), entry.file_type()?);
                if kind.is_dir() || (kind.is_symlink() && path.is_dir()) {
                    folders.push(path);
                } else if path
                    .extension()
                    .is_some_and(|it| it.eq_ignore_ascii_case("spv"))
                {
                    files.push(path);
                }
            }
            Ok(())
        });
        problems.extend(listed.map_err(io_error(&folder)).err());
    }
    files.sort();
    (files, problems)
}

/// Reads one byte more than a module may have, so that the parser can say it is too large.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?
        .take(MAX_MODULE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The file appears whole or not at all, with the permissions of any new file.
pub(super) fn publish(root: &Path, path: &Path, bytes: &[u8]) -> Result<(), DatabaseError> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.prefix(TEMPORARY_PREFIX).tempfile_in(root)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(io_error(path))
}

pub(super) fn remove_leftovers(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let ours = entry
            .file_name()
            .to_string_lossy()
            .starts_with(TEMPORARY_PREFIX);
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if ours && age().is_some_and(|age| age > LEFTOVER_AGE) {
            // Another writer may have been quicker, and a leftover harms nobody.
            let _ = fs::remove_file(entry.path());
        }
    }
}

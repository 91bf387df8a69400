//! A file that exists while the driver compiles a guarded shader, so that a run that dies of that
//! is not repeated.

use std::fs;
use std::path::{Path, PathBuf};

use crashtrace_dump::write_whole;
use crashtrace_shaderdb::ShaderHash;
use parking_lot::Mutex;

use super::note::Note;
use crate::{log, os};

/// What this process is compiling, on all its devices and threads.
static UNDER_WAY: Mutex<Vec<(PathBuf, ShaderHash)>> = Mutex::new(Vec::new());

pub struct Compiling {
    path: PathBuf,
    hashes: Vec<ShaderHash>,
}

fn path_beside(note: &Path) -> PathBuf {
    note.with_extension("ctnote-compiling")
}

impl Compiling {
    pub fn begin(note: &Path, hashes: Vec<ShaderHash>) -> Self {
        let path = path_beside(note);
        let mut under_way = UNDER_WAY.lock();
        under_way.extend(hashes.iter().map(|hash| (path.clone(), *hash)));
        write(&path, &under_way);
        Self { path, hashes }
    }
}

impl Drop for Compiling {
    fn drop(&mut self) {
        let mut under_way = UNDER_WAY.lock();
        for hash in &self.hashes {
            let is_this = |(path, other): &(PathBuf, _)| *path == self.path && other == hash;
            if let Some(position) = under_way.iter().position(is_this) {
                under_way.swap_remove(position);
            }
        }
        write(&self.path, &under_way);
    }
}

fn write(path: &Path, under_way: &[(PathBuf, ShaderHash)]) {
    let own = under_way.iter().filter(|(other, _)| other == path);
    let lines: String = own.map(|(_, hash)| format!("{hash}\n")).collect();
    if lines.is_empty() {
        _ = fs::remove_file(path);
    } else if let Err(error) =
        write_whole(path, format!("{}\n{lines}", std::process::id()).as_bytes())
    {
        log::info(format_args!("cannot write {}: {error}", path.display()));
    }
}

/// Whether an earlier run ended in the middle of it. That is counted against its shaders, once.
pub fn last_run_died(note: &Path) -> bool {
    let (path, under_way) = (path_beside(note), UNDER_WAY.lock());
    if under_way.iter().any(|(own, _)| *own == path) || !path.is_file() {
        return false;
    }
    let hashes = fs::read_to_string(&path).unwrap_or_default();
    // The first line is the process, which may be another start that is still at it.
    let writer = hashes.lines().next().and_then(|line| line.parse().ok());
    if writer.is_some_and(|id| id != std::process::id() && os::is_running(id)) {
        return false;
    }
    _ = Note::change(note, |note| {
        note.count_death(|hash| hashes.lines().any(|line| line == hash))
    });
    _ = fs::remove_file(&path);
    true
}

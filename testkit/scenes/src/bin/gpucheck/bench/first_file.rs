//! When a dump is first on disk. Later steps replace that file, so its own times do not say.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(1);

/// Gives the result of `work`, and how long after its start a dump appeared in `folder`.
pub fn during<T>(folder: PathBuf, work: impl FnOnce() -> T) -> (T, Option<Duration>) {
    let (start, (working, over)) = (Instant::now(), mpsc::channel::<()>());
    let watcher = std::thread::spawn(move || {
        while !has_dump(&folder) && over.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout)
        {
        }
        has_dump(&folder).then(|| start.elapsed())
    });
    let result = work();
    drop(working);
    (result, watcher.join().ok().flatten())
}

fn has_dump(folder: &Path) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|it| it.path().extension() == Some("ctdump".as_ref()))
}

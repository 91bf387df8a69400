//! The dumps of earlier runs, for an application that asks the player before it sends them.

use std::ffi::{CStr, CString, c_void};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::{Crashtrace, Trigger, abi};

/// A dump that has been neither sent nor declined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnsentDump {
    pub path: PathBuf,
    pub trigger: Trigger,
    /// When it was made.
    pub time: SystemTime,
}

/// Either one takes a dump off the list, and keeps `crashtrace upload` from sending it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// The application has sent it by its own means.
    Sent,
    /// The player does not want it sent.
    Declined,
}

impl Crashtrace {
    /// This application's dumps that have no mark, oldest first. It reads the files, so it can take
    /// a moment. Without the layer, or with one that is too old, there are none.
    pub fn unsent_dumps(&self) -> Vec<UnsentDump> {
        let mut dumps = Vec::new();
        if let Some(list) = self.api.and_then(|api| api.unsent_dumps) {
            // SAFETY: `collect` takes this vector, and the layer calls it only before it returns.
            unsafe { list(self.device, Some(collect), (&raw mut dumps).cast()) };
        }
        dumps
    }

    /// Without the layer, or with one that is too old, it fails with `Unsupported`.
    pub fn mark_dump(&self, path: &Path, mark: Mark) -> io::Result<()> {
        let mark_dump = self.api.and_then(|api| api.mark_dump);
        let mark_dump = mark_dump.ok_or(io::ErrorKind::Unsupported)?;
        let path = CString::new(path.as_os_str().as_encoded_bytes())?;
        let mark = match mark {
            Mark::Sent => abi::MARK_SENT,
            Mark::Declined => abi::MARK_DECLINED,
        };
        // SAFETY: the path is terminated.
        match unsafe { mark_dump(path.as_ptr(), mark) } {
            abi::RESULT_OK => Ok(()),
            _ => Err(io::Error::other(
                "the dump cannot be read, or its mark cannot be written",
            )),
        }
    }
}

unsafe extern "C" fn collect(dumps: *mut c_void, dump: *const abi::UnsentDump) {
    // SAFETY: `unsent_dumps` gave its vector. The layer gives a struct with at least these members,
    // whose path is terminated.
    let (dumps, dump, path) = unsafe {
        let dumps = &mut *dumps.cast::<Vec<UnsentDump>>();
        (dumps, &*dump, CStr::from_ptr((*dump).path))
    };
    let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(dump.unix_time));
    dumps.push(UnsentDump {
        path: abi::path_from(path),
        trigger: Trigger::from_raw(dump.trigger),
        time: time.unwrap_or(SystemTime::UNIX_EPOCH),
    });
}

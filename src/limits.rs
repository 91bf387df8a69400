//! The last defence against a dump that is made to keep the reader busy: a thread that ends the
//! process when the work has taken too much time or memory.

use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const CHECK_EVERY: Duration = Duration::from_millis(50);

/// By default there are none, as for a dump that this program has just seen being written.
#[derive(Clone, Copy, Default, clap::Args, Serialize, Deserialize)]
pub struct Limits {
    /// Give up on a dump after this long; 0 for never
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    time_limit: u64,
    /// Give up on a dump that takes this much memory (Linux only); 0 for never
    #[arg(long, value_name = "MIB", default_value_t = 4096)]
    memory_limit: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Breach {
    Time { seconds: u64 },
    Memory { mib: u64 },
}

impl fmt::Display for Breach {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time { seconds } => {
                write!(out, "gave up after {seconds} s; --time-limit allows more")
            }
            Self::Memory { mib } => {
                write!(
                    out,
                    "gave up at {mib} MiB of memory; --memory-limit allows more"
                )
            }
        }
    }
}

impl Limits {
    /// Does `work`. Past a limit, `give_up` gets the reason and the process ends with status 1.
    pub fn around<T>(self, give_up: impl FnOnce(Breach) + Send, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        std::thread::scope(|scope| {
            // Dropped when the work is over, also by a panic.
            let (_working, over) = mpsc::channel::<()>();
            scope.spawn(move || {
                loop {
                    if let Some(reason) = self.breach(start) {
                        give_up(reason);
                        std::process::exit(1);
                    }
                    if over.recv_timeout(CHECK_EVERY) != Err(RecvTimeoutError::Timeout) {
                        return;
                    }
                }
            });
            work()
        })
    }

    /// As `around`, with the reason as the program's error.
    pub fn reading<T>(self, dump: &std::path::Path, work: impl FnOnce() -> T) -> T {
        let give_up = |reason| {
            crate::render::terminal::print_error(&anyhow::anyhow!("{}: {reason}", dump.display()))
        };
        self.around(give_up, work)
    }

    fn breach(self, start: Instant) -> Option<Breach> {
        let (seconds, mib) = (self.time_limit, self.memory_limit);
        if seconds > 0 && start.elapsed().as_secs() >= seconds {
            Some(Breach::Time { seconds })
        } else if mib > 0 && resident_mib()? >= mib {
            Some(Breach::Memory { mib })
        } else {
            None
        }
    }
}

fn resident_mib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? >> 10)
}

//! The crash path. It trusts nothing: each step that may block runs on a thread of its own with a
//! time limit, and what has been observed is on disk before the driver or the application is asked.

mod callbacks;
mod catalog;
mod commands;
mod contents;
mod effects;
mod faults;
mod findings;
mod indirect;
pub mod khr_fault;
mod observe;
mod pipeline;
#[cfg_attr(not(target_os = "linux"), path = "signals/absent.rs")]
pub mod signals;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crashtrace_dump::{Dump, Signal, Trigger};
use crashtrace_sdk::abi;
use parking_lot::Mutex;

use crate::device::{Device, Hardware};
use crate::guard::findings::Findings;
use crate::instance::Instance;
use crate::{health, threads};
pub use observe::LOCK_LIMIT;

/// The longest that the application is ever held up for a dump.
const DUMP_LIMIT: Duration = Duration::from_secs(30);

thread_local! {
    /// This thread works for a dump, so it must neither start one nor wait for one.
    static IN_DUMP: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Default)]
struct Cause {
    trigger: Trigger,
    detail: Option<String>,
    stalled_queues: Vec<u32>,
    signal: Option<Signal>,
    findings: Arc<Findings>,
}

#[derive(Default)]
pub struct Crashes {
    lost: AtomicBool,
    loss_is_on_file: AtomicBool,
    under_way: AtomicU32,
    latest: Mutex<(u32, Option<PathBuf>)>,
    fault_reports: Mutex<khr_fault::Reports>,
}

/// `wait_for_dumps` waits until this is dropped.
pub struct UnderWay<'a>(&'a Crashes);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, SeqCst);
    }
}

impl Crashes {
    pub fn begin_dump(&self) -> UnderWay<'_> {
        self.under_way.fetch_add(1, SeqCst);
        UnderWay(self)
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    /// The SDK's status of the latest dump, and its path.
    pub fn status(&self) -> (u32, Option<PathBuf>) {
        self.latest.lock().clone()
    }

    pub fn wait_for_dumps(&self) {
        if !IN_DUMP.get() {
            threads::wait_until(DUMP_LIMIT, || self.under_way.load(SeqCst) == 0);
        }
    }
}

/// The first thread to see the loss dumps, and the others wait for the file.
#[cold]
pub fn on_loss(device: &Device, call: &str) {
    let crashes = &device.crashes;
    // A loss that a callback of another dump meets is left for the application's next call.
    if crashes.loss_is_on_file.load(SeqCst) || IN_DUMP.get() {
        return;
    }
    if crashes.lost.swap(true, SeqCst) {
        threads::wait_until(DUMP_LIMIT, || crashes.loss_is_on_file.load(SeqCst));
    } else {
        let cause = || Cause {
            trigger: Trigger::DeviceLost,
            detail: Some(call.into()),
            ..Cause::default()
        };
        health::contain(|| dump(device, cause()));
        crashes.loss_is_on_file.store(true, SeqCst);
    }
}

pub fn on_stall(device: &Device, stalled_queues: Vec<u32>) {
    dump(
        device,
        Cause {
            trigger: Trigger::Watchdog,
            stalled_queues,
            ..Cause::default()
        },
    );
}

pub fn on_findings(device: &Device, findings: Findings) {
    let cause = Cause {
        trigger: Trigger::Guard,
        findings: Arc::new(findings),
        ..Cause::default()
    };
    dump(device, cause);
}

pub fn is_in_dump() -> bool {
    IN_DUMP.get()
}

/// Gives the SDK's status.
pub fn on_request(device: &Device, reason: Option<String>) -> u32 {
    if IN_DUMP.get() {
        return abi::STATUS_COLLECTING;
    }
    match dump(
        device,
        Cause {
            trigger: Trigger::Requested,
            detail: reason,
            ..Cause::default()
        },
    ) {
        Some(_) => abi::STATUS_FINISHED,
        None => abi::STATUS_FAILED,
    }
}

/// vkCreateDevice itself returned the loss: there is no work to explain, but the driver is on file.
pub fn on_failed_creation(instance: &Instance, hardware: &Hardware) {
    health::contain(|| {
        let cause = Cause {
            detail: Some("vkCreateDevice".into()),
            ..Cause::default()
        };
        let mut dump = Dump {
            snapshot: observe::surroundings(instance, hardware, &cause),
            ..Dump::default()
        };
        pipeline::analyse_and_write(&instance.settings, &mut dump, None)
    });
}

fn dump(device: &Device, mut cause: Cause) -> Option<PathBuf> {
    let shared = device.share()?;
    let _under_way = device.crashes.begin_dump();
    step(DUMP_LIMIT, move || {
        if shared.guard.is_some() && matches!(cause.trigger, Trigger::DeviceLost | Trigger::Signal)
        {
            let device = Arc::clone(&shared);
            let take = move || Some(device.guard.as_ref()?.take_findings(&device));
            cause.findings = Arc::new(step(LOCK_LIMIT, take).flatten().unwrap_or_default());
        }
        pipeline::run(&shared, &cause)
    })
    .flatten()
}

/// One step of a dump, abandoned after `limit`.
fn step<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    threads::within(limit, move || {
        let was_in_dump = IN_DUMP.replace(true);
        let result = health::contain(work);
        IN_DUMP.set(was_in_dump);
        result
    })?
}

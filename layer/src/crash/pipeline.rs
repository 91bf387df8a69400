//! The steps of one dump, in order.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crashtrace_dump::{Dump, MarkerBackend, Snapshot, Trigger};
use crashtrace_manifest::{DUMP_LIST_VARIABLE, Settings};
use crashtrace_sdk::abi;

use super::contents::{self, InFlight};
use super::observe::{self, Observation};
use super::{Cause, callbacks, faults, step};
use crate::device::Device;
use crate::guard::{self, strikes::Strike};
use crate::{health, log};

const POLL_LIMIT: Duration = Duration::from_millis(250);
const QUERY_LIMIT: Duration = Duration::from_secs(2);

pub(super) fn run(device: &Arc<Device>, cause: &Cause) -> Option<PathBuf> {
    let settings = &device.instance.settings;
    *device.crashes.latest.lock() = (abi::STATUS_COLLECTING, None);
    if matches!(cause.trigger, Trigger::Signal | Trigger::Requested) && !device.crashes.is_lost() {
        device.monitor.poll_now(POLL_LIMIT);
    }
    let mut observation = Observation::take(device, cause);
    let is_lost = cause.trigger == Trigger::DeviceLost;
    // The checkpoints decide who is a suspect, and so which shaders may be in the file at all.
    if is_lost
        && (device.capabilities.backend == MarkerBackend::NvCheckpoints
            || observe::has_own_checkpoints(device))
    {
        let shared = Arc::clone(device);
        observation
            .add_checkpoints(step(QUERY_LIMIT, move || faults::checkpoints(&shared)).flatten());
    }
    let mut dump = Dump {
        snapshot: observation.into_snapshot(device, cause),
        ..Dump::default()
    };
    let in_flight = InFlight::find(&mut dump);
    in_flight.embed(settings, &mut dump);
    add_guard(device, &mut dump.snapshot);
    crate::health::contain(|| crate::profile::add_to_dump(device, &mut dump.snapshot));

    let asks_driver = faults::can_query(device, is_lost);
    let asks_application = callbacks::can_add_to_dump(device);
    // Either step may end the process, so all that is known goes to disk before it.
    let write_early = |dump: &mut Dump, during: &str, earlier| {
        dump.snapshot
            .gaps
            .push(format!("the process ended while {during} ran"));
        let path = analyse_and_write(settings, dump, earlier);
        dump.snapshot.gaps.pop();
        dump.report = None;
        path
    };
    let mut path = None;
    if asks_driver || asks_application {
        path = write_early(
            &mut dump,
            "the driver's fault query or the application's callbacks",
            path,
        );
    }
    if asks_driver {
        let shared = Arc::clone(device);
        match step(QUERY_LIMIT, move || faults::query(&shared, is_lost)).flatten() {
            Some(findings) => findings.add_to(&mut dump),
            None => dump
                .snapshot
                .gaps
                .push("the driver did not answer the fault query in time".into()),
        }
        if asks_application {
            path = write_early(&mut dump, "the application's callbacks", path);
        }
    }
    if asks_application {
        callbacks::add_to_dump(device, &in_flight, &mut dump);
    }
    let path = analyse_and_write(settings, &mut dump, path);

    *device.crashes.latest.lock() = (
        if path.is_some() {
            abi::STATUS_FINISHED
        } else {
            abi::STATUS_FAILED
        },
        path.clone(),
    );
    callbacks::announce(device, &in_flight, cause.trigger, path.as_deref());
    path
}

/// The note comes before the dump, whose report tells of it.
fn add_guard(device: &Arc<Device>, snapshot: &mut Snapshot) {
    let (shared, strike) = (Arc::clone(device), Strike::of(snapshot));
    let noted = strike.and_then(|it| step(QUERY_LIMIT, move || it.leave_note(&shared)));
    let in_flight: Vec<_> = snapshot.shaders.iter().map(|it| it.hash.clone()).collect();
    let record = snapshot.guard.get_or_insert_default();
    record.noted = noted.unwrap_or_default();
    health::contain(|| guard::describe(device, &in_flight, record));
}

/// Writes a new file, or replaces the earlier version. Gives the path of the best version on disk.
pub(super) fn analyse_and_write(
    settings: &Settings,
    dump: &mut Dump,
    earlier: Option<PathBuf>,
) -> Option<PathBuf> {
    let shared = Arc::new(std::mem::take(dump));
    let report = contents::report(settings, &shared);
    *dump = Arc::unwrap_or_clone(shared);
    dump.report = report;
    let Some(path) = earlier else {
        return save(settings, dump);
    };
    if let Err(error) = dump.replace(&path) {
        log::warn(format_args!(
            "{} lacks the fault query's and the callbacks' findings: {error}",
            path.display()
        ));
    }
    Some(path)
}

fn save(settings: &Settings, dump: &Dump) -> Option<PathBuf> {
    let what = match dump.snapshot.trigger {
        Trigger::DeviceLost => "the device was lost",
        Trigger::Watchdog => "submitted work shows no progress",
        Trigger::Signal => "a fatal signal arrived",
        Trigger::Guard => "a guarded shader did something wrong",
        Trigger::Requested => "a dump was requested",
    };
    let saved = dump
        .save(&settings.output_dir)
        .inspect_err(|error| {
            log::warn(format_args!(
                "{what}, and no dump could be written: {error}"
            ))
        })
        .ok()?;
    saved.fallback.iter().for_each(log::warn);
    log::warn(format_args!("{what}; wrote {}", saved.path.display()));
    tell_launcher(&saved.path);
    Some(saved.path)
}

/// `crashtrace run` finds the dumps of its program through this list.
fn tell_launcher(path: &Path) {
    let Some(list) = std::env::var_os(DUMP_LIST_VARIABLE) else {
        return;
    };
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let line = [path.as_os_str().as_encoded_bytes(), b"\n"].concat();
    if let Err(error) = std::fs::OpenOptions::new()
        .append(true)
        .open(list)
        .and_then(|mut list| list.write_all(&line))
    {
        log::info(format_args!("cannot add to the list of dumps: {error}"));
    }
}

//! From what was frozen to a snapshot.

mod addresses;
mod buffers;
mod catalog;
pub mod checkpoint_query;
mod commands;
mod descriptor_memory;
mod dynamic_offsets;
mod effects;
mod excerpt;
mod findings;
mod freeze;
mod indirect;
mod neighbours;
pub mod observation;
mod stacks;

use std::time::{Instant, SystemTime};

use catalog::Catalog;
pub use catalog::is_alive;
use commands::Decoder;
use crashtrace_dump::{
    Hex, MarkerBackend, MarkerEffect, MarkerState, Snapshot, SubmissionState, Trigger,
    {self as dump},
};
use excerpt::Run;
use freeze::{FrozenQueue, Reading};
use neighbours::AddressesOfInterest;
use observation::{Observation, milliseconds};

use super::cause::Cause;
use crate::features::Features;
use crate::track::{SemaphoreUse, Submission, TrackedDevice, Wait};
use crate::vk::{Hardware, Instance, LOCK_LIMIT, health, os};

/// What a snapshot was made from, kept so that resources can be added to it.
pub struct Origin<'a> {
    catalog: Catalog<'a>,
    command_bytes: usize,
    /// Those whose resources it has, if it has not all.
    searched: AddressesOfInterest,
}

impl Origin<'_> {
    /// Roughly, the snapshot's memory.
    pub fn bytes(&self) -> usize {
        self.command_bytes + self.catalog.bytes
    }

    /// Where there are too many resources to list, searches them for the snapshot's addresses.
    pub fn add_resources(&mut self, snapshot: &mut Snapshot) {
        health::contain(|| {
            let addresses = snapshot
                .resources_are_selected
                .then(|| AddressesOfInterest::of(snapshot))?;
            if !addresses.is_empty() && addresses != self.searched {
                self.catalog.include_resources_at(&addresses);
                self.catalog.add_to(snapshot);
                self.searched = addresses;
            }
            Some(())
        });
    }
}

/// Its time and memory follow the pending work, and it takes about `room` bytes at most.
pub fn make<'a>(
    device: &'a TrackedDevice,
    features: &Features,
    cause: &Cause,
    seen: &Observation,
    room: usize,
) -> (Snapshot, Origin<'a>) {
    let capabilities = &device.capabilities;
    let mut snapshot = surroundings(&device.instance, &device.hardware, cause);
    snapshot.simulated = device.next.simulated;
    snapshot.application.uptime_ms = milliseconds(seen.now, device.created);
    snapshot.device.extensions = capabilities.requested.clone();
    snapshot.device.layer_extensions = capabilities.added.clone();
    snapshot.device.reports_faults = capabilities.fault.is_some();
    snapshot.device.markers_may_be_late = snapshot.device.rules().markers
        == MarkerEffect::MayBeCached
        && !capabilities.coherent_memory
        || device.hardware.is_traced;
    snapshot.device.reports_bindings = capabilities.reports_bindings;
    snapshot.device.robustness = capabilities.robustness;
    snapshot.frame = device.pending.frame();
    snapshot.memory.failures = device.failures.as_of(seen.now);
    let last_poll = device.polls.last.try_lock_for(LOCK_LIMIT);
    snapshot.polled_ms_ago = last_poll.and_then(|last| Some(milliseconds(seen.now, (*last)?)));
    snapshot.gaps = seen.gaps.clone();

    // The application was told that such work had ended, and was free to destroy what it used.
    let ends = seen
        .queues
        .iter()
        .flat_map(unfinished)
        .filter_map(|it| it.0.end);
    let crash = ends.min_by_key(|end| end.at).map_or(seen.now, |end| end.at);
    let mut catalog = Catalog::new(device, (seen.now, seen.epoch), crash, room / 4);
    let command_bytes = add_queues(&mut snapshot, device, seen, &mut catalog, room / 2);
    let blocked = |wait| blocked_thread(&mut catalog, wait, seen.now);
    snapshot.blocked_threads = seen.blocked.iter().map(blocked).collect();
    snapshot.guard =
        health::contain(|| findings::describe(&cause.findings, &snapshot, &mut catalog));
    health::contain(|| {
        snapshot.resources_are_selected = !catalog.include_all_resources();
        catalog.add_to(&mut snapshot);
    });
    add_gaps(&mut snapshot, device, features, cause);
    let origin = Origin {
        catalog,
        command_bytes,
        searched: AddressesOfInterest::default(),
    };
    (snapshot, origin)
}

/// Gives the memory that their commands take.
fn add_queues(
    snapshot: &mut Snapshot,
    device: &TrackedDevice,
    seen: &Observation,
    catalog: &mut Catalog,
    room: usize,
) -> usize {
    let runs: Vec<Vec<Run>> = (seen.queues.iter())
        .map(|queue| {
            unfinished(queue)
                .flat_map(|(it, reading)| runs(it, reading))
                .collect()
        })
        .collect();
    let mut decoder = Decoder::new(device, catalog, &runs, room);
    for (queue, runs) in seen.queues.iter().zip(&runs) {
        let mut description = queue.description.clone();
        if let Some(end) = unfinished(queue).next().and_then(|it| it.0.end) {
            (description.no_progress_ms, description.advances) =
                (end.no_progress.as_millis() as u64, end.advances);
        }
        decoder.begin_queue(runs);
        decoder.has_cut |= queue.is_cut;
        for (submission, reading) in unfinished(queue) {
            match health::contain(|| describe(&mut decoder, submission, reading, seen.now)) {
                Some(described) => description.submissions.push(described),
                None => snapshot.gaps.push(format!(
                    "submission {} is left out after an internal error",
                    submission.serial
                )),
            }
        }
        snapshot.queues.push(description);
    }
    snapshot.commands_are_cut = decoder.has_cut;
    snapshot.gaps.extend(decoder.gaps());
    decoder.descriptor_reader.add_to(snapshot);
    decoder.bytes
}

fn unfinished(queue: &FrozenQueue) -> impl Iterator<Item = &(Submission, Reading)> {
    (queue.submissions.iter()).filter(|(submission, reading)| is_unfinished(submission, reading))
}

fn runs<'a>(submission: &'a Submission, reading: &'a Reading) -> impl Iterator<Item = Run<'a>> {
    (submission.executions.iter()).zip(reading.iter().map(Vec::as_slice))
}

fn add_gaps(snapshot: &mut Snapshot, device: &TrackedDevice, features: &Features, cause: &Cause) {
    let capabilities = &device.capabilities;
    snapshot.tracking_failed = device.health.gaps().next().is_some();
    snapshot.gaps.extend(
        capabilities
            .gaps
            .iter()
            .cloned()
            .chain(device.health.gaps()),
    );
    snapshot.gaps.extend(features.gaps());
    if features.markers.backend == MarkerBackend::NvCheckpoints
        && !matches!(cause.trigger, Trigger::DeviceLost | Trigger::Guard)
    {
        snapshot.gaps.push("NV checkpoints can be read only after a loss; set marker_backend=portable to locate a stall".into());
    }
    if let Some(names) = device
        .unhooked_commands
        .try_lock_for(LOCK_LIMIT)
        .filter(|names| !names.is_empty())
    {
        let names = names.iter().cloned().collect::<Vec<_>>().join(", ");
        snapshot.gaps.push(format!("these commands are newer than the layer, which cannot see whether they were recorded: {names}"));
    }
}

pub fn surroundings(instance: &Instance, hardware: &Hardware, cause: &Cause) -> Snapshot {
    let settings = &instance.settings;
    Snapshot {
        format_version: dump::FORMAT_VERSION,
        crashtrace_version: env!("CARGO_PKG_VERSION").into(),
        unix_time: SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs()),
        trigger: cause.trigger,
        trigger_detail: cause.detail.clone(),
        provisional: cause.is_provisional,
        application: dump::Application {
            pid: std::process::id(),
            ..instance.application.clone()
        },
        device: hardware.description.clone(),
        system: dump::System {
            kernel: os::kernel_release(),
            ..Default::default()
        },
        settings: dump::RecordedSettings {
            markers: settings.markers.to_string(),
            watchdog_ms: settings.watchdog_ms,
            embed: settings.embed.to_string(),
        },
        signal: cause.signal.clone(),
        ..Snapshot::default()
    }
}

fn is_unfinished(submission: &Submission, reading: &Reading) -> bool {
    submission.state != SubmissionState::CutShort
        || submission.has_failed()
        || reading
            .iter()
            .flatten()
            .any(|state| *state == MarkerState::NotReached)
}

fn describe(
    decoder: &mut Decoder,
    submission: &Submission,
    reading: &Reading,
    now: Instant,
) -> dump::Submission {
    let mut batches = Vec::new();
    for batch in &submission.batches {
        let range = batch.executions.clone();
        let mut runs = submission.executions[range.clone()]
            .iter()
            .zip(reading[range].iter().map(Vec::as_slice));
        let command_buffers = std::iter::from_fn(|| decoder.command_buffer(&mut runs)).collect();
        let mut semaphore = |used: &SemaphoreUse| dump::SemaphoreUse {
            semaphore: decoder.catalog.include(&used.semaphore),
            value: used.value,
            stages: Hex(used.stages.as_raw()),
            source: used.source,
        };
        let waits = batch.waits.iter().map(&mut semaphore).collect();
        batches.push(dump::Batch {
            waits,
            command_buffers,
            signals: batch.signals.iter().map(semaphore).collect(),
        });
    }
    dump::Submission {
        serial: submission.serial,
        kind: submission.kind,
        state: submission.state,
        frame: submission.frame,
        submitted_ms_ago: milliseconds(now, submission.at),
        ended_ms_ago: submission.end.map(|end| milliseconds(now, end.at)),
        job_error: submission.job_error,
        fence: submission
            .fence
            .as_ref()
            .map(|fence| decoder.catalog.include(fence)),
        queue_labels: submission.queue_labels.texts(),
        open_labels: submission.open_labels.texts(),
        batches,
    }
}

fn blocked_thread(catalog: &mut Catalog, wait: &Wait, now: Instant) -> dump::BlockedThread {
    dump::BlockedThread {
        id: wait.thread,
        name: os::thread_name(wait.thread),
        call: wait.call.into(),
        blocked_ms: milliseconds(now, wait.since),
        objects: wait
            .objects
            .iter()
            .filter_map(|(key, value)| Some((catalog.refer(*key, wait.epoch)?, *value)))
            .collect(),
        queue: wait.queue,
        query_count: wait.query_count,
    }
}

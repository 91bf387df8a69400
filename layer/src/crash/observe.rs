//! Taking the snapshot: first what changes while the GPU runs, then the rest.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crashtrace_dump as dump;
use crashtrace_dump::{
    Hex, MarkerBackend, MarkerState, Snapshot, SubmissionKind, SubmissionState, Trigger,
};

use super::catalog::Catalog;
use super::commands::Decoder;
use super::faults::QueueCheckpoints;
use super::{Cause, findings};
use crate::device::{Device, Hardware};
use crate::health;
use crate::instance::Instance;
use crate::markers::checkpoints;
use crate::os;
use crate::queues::Queue;
use crate::queues::blocked::Wait;
use crate::queues::execution::Execution;
use crate::queues::submission::{SemaphoreUse, Submission, backwards};

/// No lock is held for long, so one that takes this long belongs to a thread that has stopped.
pub const LOCK_LIMIT: Duration = Duration::from_millis(500);

/// The states of each execution's markers.
type Reading = Vec<Vec<MarkerState>>;

struct FrozenQueue {
    /// Without its submissions.
    description: dump::Queue,
    submissions: Vec<(Submission, Reading)>,
}

pub(super) struct Observation {
    now: Instant,
    queues: Vec<FrozenQueue>,
    blocked: Vec<Wait>,
    catalog: Catalog,
    gaps: Vec<String>,
}

pub fn milliseconds(now: Instant, then: Instant) -> u64 {
    now.saturating_duration_since(then).as_millis() as u64
}

pub fn has_own_checkpoints(device: &Device) -> bool {
    device
        .capabilities
        .application_enabled(ash::nv::device_diagnostic_checkpoints::NAME)
}

impl Observation {
    pub fn take(device: &Arc<Device>, cause: &Cause) -> Self {
        let (now, mut gaps) = (Instant::now(), Vec::new());
        let queues = device.queues.all();
        let mut queues: Vec<_> = queues
            .iter()
            .map(|queue| freeze(device, queue, cause, now, &mut gaps))
            .collect();
        // What is pending now has no part in a guard's finding.
        if cause.trigger == Trigger::Guard {
            let listed = findings::submissions(&cause.findings, &mut gaps);
            for (position, queue) in (0..).zip(&mut queues) {
                let own = listed.iter().filter(|(queue, _)| *queue == position);
                queue.submissions = own.map(|(_, it)| (it.clone(), unread(it))).collect();
            }
        }
        let blocked = device.blocked.list(LOCK_LIMIT);
        let catalog = Catalog::take(device, now, &mut gaps);
        Self {
            now,
            queues,
            blocked,
            catalog,
            gaps,
        }
    }

    pub fn add_checkpoints(&mut self, readings: Option<Vec<QueueCheckpoints>>) {
        let Some(readings) = readings else {
            return self
                .gaps
                .push("the driver did not answer the checkpoint query in time".into());
        };
        for (queue, reading) in self.queues.iter_mut().zip(readings) {
            queue.description.application_checkpoints = reading.of_application;
            if queue.description.backend != MarkerBackend::NvCheckpoints {
                continue;
            }
            let executions: Vec<_> = queue
                .submissions
                .iter()
                .flat_map(|(submission, _)| &submission.executions)
                .collect();
            let retired = (queue.submissions.iter())
                .take_while(|(submission, _)| submission.state == dump::SubmissionState::CutShort)
                .map(|(submission, _)| submission.executions.len())
                .sum();
            let mut states =
                checkpoints::states(&executions, retired, reading.last_finished).into_iter();
            for (submission, reading) in &mut queue.submissions {
                *reading = states.by_ref().take(submission.executions.len()).collect();
            }
        }
    }

    pub fn into_snapshot(mut self, device: &Device, cause: &Cause) -> Snapshot {
        let capabilities = &device.capabilities;
        let mut snapshot = surroundings(&device.instance, &device.hardware, cause);
        snapshot.simulated = device.next.simulated;
        snapshot.application.uptime_ms = milliseconds(self.now, device.created);
        snapshot.device.extensions = capabilities.requested.clone();
        snapshot.device.layer_extensions = capabilities.added.clone();
        snapshot.device.reports_faults = capabilities.fault.is_some();
        snapshot.device.reports_bindings = capabilities.reports_bindings;
        snapshot.frame = device.queues.frame();
        snapshot.polled_ms_ago = device
            .monitor
            .last_poll
            .try_lock_for(LOCK_LIMIT)
            .and_then(|last| *last)
            .map(|last| milliseconds(self.now, last));

        let commands = (self.queues.iter().flat_map(|queue| &queue.submissions))
            .filter(|(submission, reading)| is_unfinished(submission, reading))
            .flat_map(|(submission, _)| &submission.executions)
            .filter_map(|execution| Some(execution.recording.as_ref()?.entries.len()))
            .sum();
        let mut decoder = Decoder::new(device, &mut self.catalog, commands);
        for FrozenQueue {
            mut description,
            submissions,
        } in self.queues
        {
            for (submission, reading) in submissions
                .iter()
                .filter(|(submission, reading)| is_unfinished(submission, reading))
            {
                match health::contain(|| describe(&mut decoder, submission, reading, self.now)) {
                    Some(described) => description.submissions.push(described),
                    None => self.gaps.push(format!(
                        "submission {} is left out after an internal error",
                        submission.serial
                    )),
                }
            }
            snapshot.queues.push(description);
        }
        self.gaps.extend(decoder.gap());
        snapshot.blocked_threads = self
            .blocked
            .iter()
            .map(|wait| blocked_thread(&mut self.catalog, wait, self.now))
            .collect();
        snapshot.guard = health::contain(|| {
            findings::describe(&cause.findings, &snapshot.queues, &mut self.catalog)
        });
        snapshot.forgotten_frees = self.catalog.forgotten_frees;
        snapshot.objects = health::contain(|| self.catalog.into_objects()).unwrap_or_default();

        snapshot.tracking_failed = device.health.gaps().next().is_some();
        snapshot.gaps = self.gaps;
        snapshot.gaps.extend(
            capabilities
                .gaps
                .iter()
                .cloned()
                .chain(device.health.gaps()),
        );
        if capabilities.backend == MarkerBackend::NvCheckpoints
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
        snapshot
    }
}

pub(super) fn surroundings(instance: &Instance, hardware: &Hardware, cause: &Cause) -> Snapshot {
    let settings = &instance.settings;
    Snapshot {
        format_version: dump::FORMAT_VERSION,
        crashtrace_version: env!("CARGO_PKG_VERSION").into(),
        unix_time: SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs()),
        trigger: cause.trigger,
        trigger_detail: cause.detail.clone(),
        application: dump::Application {
            pid: std::process::id(),
            ..instance.application.clone()
        },
        device: hardware.description.clone(),
        settings: dump::RecordedSettings {
            markers: settings.markers.to_string(),
            watchdog_ms: settings.watchdog_ms,
            embed: settings.embed.to_string(),
        },
        signal: cause.signal.clone(),
        ..Snapshot::default()
    }
}

fn freeze(
    device: &Device,
    queue: &Queue,
    cause: &Cause,
    now: Instant,
    gaps: &mut Vec<String>,
) -> FrozenQueue {
    let mut description = dump::Queue {
        family: queue.family,
        index: queue.index,
        backend: queue.backend,
        stalled: cause.stalled_queues.contains(&queue.position),
        ..dump::Queue::default()
    };
    let Some(state) = queue.state.try_lock_for(LOCK_LIMIT) else {
        gaps.push(format!(
            "the work of queue {}.{} is left out: a stopped thread holds its lock",
            queue.family, queue.index
        ));
        return FrozenQueue {
            description,
            submissions: Vec::new(),
        };
    };
    description.name = state.name.clone();
    if queue.pending_range().is_some() {
        description.no_progress_ms = state
            .progress
            .last
            .map_or(0, |last| milliseconds(now, last));
        description.advances = state.progress.advances;
    }
    // Only a loss makes it believable that a driver reported unfinished work as finished.
    let doubtful = state
        .doubtful
        .iter()
        .filter(|_| cause.trigger == Trigger::DeviceLost);
    let submissions: Vec<Submission> = doubtful.chain(&state.pending).cloned().collect();
    drop(state);

    let is_readable = queue.backend != MarkerBackend::NvCheckpoints;
    let read = || {
        device.while_alive(|| {
            // SAFETY: the device is alive in there.
            backwards(&submissions, |submission| unsafe {
                submission.read_markers()
            })
        })
    };
    let readings = is_readable
        .then(read)
        .flatten()
        .unwrap_or_else(|| submissions.iter().map(unread).collect());
    let mut submissions: Vec<_> = submissions.into_iter().zip(readings).collect();
    // The layer cannot see a present end, but one whose waits are satisfied holds nothing up.
    submissions.retain(|(submission, _)| {
        submission.kind != SubmissionKind::Present
            || submission.waits().any(|wait| is_open(device, wait))
    });
    FrozenQueue {
        description,
        submissions,
    }
}

fn unread(submission: &Submission) -> Reading {
    let unknown = |execution: &Execution| vec![MarkerState::Unknown; execution.marks().len()];
    submission.executions.iter().map(unknown).collect()
}

fn is_open(device: &Device, wait: &SemaphoreUse) -> bool {
    let is_pending = |serial| {
        device.queues.all().iter().any(|queue| {
            queue
                .state
                .try_lock_for(LOCK_LIMIT)
                .is_some_and(|state| state.position(serial).is_some())
        })
    };
    match wait.source {
        Some(dump::SignalSource::Submission { serial, .. }) => is_pending(serial),
        source => source == Some(dump::SignalSource::Nobody),
    }
}

fn is_unfinished(submission: &Submission, reading: &Reading) -> bool {
    submission.state != SubmissionState::CutShort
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
    }
}

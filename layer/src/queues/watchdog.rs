//! Dumps once per stall, when submitted work shows no progress.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crashtrace_dump::SignalSource;
use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::Queue;
use super::submission::SemaphoreUse;
use crate::crash;
use crate::device::Device;
use crate::health::Feature;

/// A tick this late means that the process was stopped, by a debugger or a suspend.
const PAUSE: Duration = Duration::from_secs(1);
const POLL_LIMIT: Duration = Duration::from_millis(500);

/// With a zero limit it only samples, for the dumps that something else triggers.
pub fn run(device: &Device, stop: &Receiver<()>, tick: Duration, limit: Duration) {
    let mut awake_since = Instant::now();
    loop {
        let asleep_at = Instant::now();
        if stop.recv_timeout(tick) != Err(RecvTimeoutError::Timeout) || device.crashes.is_lost() {
            return;
        }
        if asleep_at.elapsed() > PAUSE {
            awake_since = Instant::now();
        }
        let look = || {
            device
                .health
                .run(Feature::Submissions, || stalled_queues(device, limit))
                .unwrap_or_default()
        };
        if look().is_empty() || awake_since.elapsed() < limit {
            continue;
        }
        // The work may have ended since the last poll.
        device.monitor.poll_now(POLL_LIMIT);
        let stalled = look();
        if !stalled.is_empty() && !device.crashes.is_lost() {
            // Queues that stopped at about the same time are part of the same stall.
            for queue in device
                .queues
                .all()
                .iter()
                .filter(|queue| idle_for(queue) >= Some(limit / 2))
            {
                queue.state.lock().progress.reported = true;
            }
            crash::on_stall(device, stalled);
        }
    }
}

/// The positions of the queues that have newly stalled.
fn stalled_queues(device: &Device, limit: Duration) -> Vec<u32> {
    let queues = device.queues.all();
    device.while_alive(|| {
        for queue in queues
            .iter()
            .filter(|queue| queue.pending_range().is_some())
        {
            // SAFETY: the device is alive in here.
            unsafe { queue.state.lock().sample_markers(queue.backend) };
        }
    });
    queues
        .iter()
        .for_each(|queue| sample_semaphores(queue, &queues));
    let is_new_stall = |queue: &&Arc<Queue>| {
        !limit.is_zero()
            && idle_for(queue) >= Some(limit)
            && !queue.state.lock().progress.reported
            && !is_explained(queue, &queues, limit, queues.len())
    };
    queues
        .iter()
        .filter(is_new_stall)
        .map(|queue| queue.position)
        .collect()
}

/// A wait that has been satisfied is progress: the time spent in it says nothing of the work behind
/// it, which may hold no marker. So is a timeline signal, as it ends a batch.
fn sample_semaphores(queue: &Queue, queues: &[Arc<Queue>]) {
    let oldest = queue.state.lock().watched().next().map(|oldest| {
        let uses: Vec<SemaphoreUse> = oldest.waits().chain(oldest.signals()).cloned().collect();
        (oldest.serial, uses)
    });
    let Some((serial, uses)) = oldest else { return };
    let is_passed = |used: &&SemaphoreUse| match (used.value, used.source) {
        (Some(_), _) => {
            used.semaphore
                .as_semaphore(|semaphore| semaphore.value >= used.value)
                == Some(true)
        }
        (_, Some(SignalSource::Submission { serial, .. })) => queues
            .iter()
            .all(|other| other.state.lock().position(serial).is_none()),
        _ => false,
    };
    let passed = uses.iter().filter(is_passed).count();
    let progress = &mut queue.state.lock().progress;
    let earlier = progress.semaphores_passed.replace((serial, passed));
    if earlier.is_some_and(|(sampled, count)| sampled == serial && count < passed) {
        (progress.last, progress.reported) = (Some(Instant::now()), false);
    }
}

/// `None` for a queue with no work.
fn idle_for(queue: &Queue) -> Option<Duration> {
    queue.pending_range()?;
    queue.state.lock().progress.last.map(|last| last.elapsed())
}

/// Whether the queue only waits for another that is getting on, or whose stall is already on file.
fn is_explained(queue: &Queue, queues: &[Arc<Queue>], limit: Duration, depth: usize) -> bool {
    let waits: Vec<SemaphoreUse> = queue
        .state
        .lock()
        .watched()
        .take(1)
        .flat_map(|oldest| oldest.waits())
        .cloned()
        .collect();
    let mut others = queues
        .iter()
        .filter(|other| other.position != queue.position);
    depth > 0
        && others.any(|other| {
            waits.iter().any(|wait| will_signal(other, wait))
                && (idle_for(other) < Some(limit)
                    || other.state.lock().progress.reported
                    || is_explained(other, queues, limit, depth - 1))
        })
}

fn will_signal(queue: &Queue, wait: &SemaphoreUse) -> bool {
    let is_open = wait
        .semaphore
        .as_semaphore(|semaphore| semaphore.value < wait.value)
        == Some(true);
    let state = queue.state.lock();
    match wait.source {
        Some(SignalSource::Submission { serial, .. }) => state.position(serial).is_some(),
        _ => {
            let mut signals = state
                .pending
                .iter()
                .flat_map(|submission| submission.signals());
            is_open
                && signals.any(|signal| {
                    signal.semaphore.id == wait.semaphore.id && signal.value >= wait.value
                })
        }
    }
}

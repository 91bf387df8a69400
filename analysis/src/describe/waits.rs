//! Pending waits, blocked threads and the application's checkpoints.

use crashtrace_dump::{BlockedThread, Effect};

use crate::case::Case;
use crate::report::{Checkpoint, Thread, Wait, WaitKind};
use crate::suspects::{BatchId, PendingWait, Signaller, Subject};
use crate::wording::{duration, listed};

const MAX_LISTED: usize = 256;

/// Those at which queues stand come first.
pub(crate) fn waits(case: &Case) -> Vec<Wait> {
    let execution = &case.execution;
    let events = execution.suspects.iter().flat_map(|found| {
        let position = match found.subject {
            Subject::Command(position) => Some(position),
            Subject::Wait(_) => None,
        };
        let events = position
            .into_iter()
            .flat_map(|at| execution.dead_events(found.queue, at));
        events.map(|event| Wait {
            semaphore: case.objects().name(event),
            kind: WaitKind::Event,
            waiter: case.describe_batch(execution.batch_of(found)),
            ..Wait::default()
        })
    });
    let mut pending: Vec<_> = execution.waits.pending.iter().enumerate().collect();
    pending.sort_by_key(|(at, wait)| execution.waits.front[wait.waiter.queue] != Some(*at));
    let semaphores = pending.into_iter().map(|(_, wait)| Wait {
        semaphore: case.objects().name(wait.usage.semaphore),
        wants: wait.usage.value,
        has: wait.has,
        signalled_by: signaller(case, wait),
        kind: wait
            .usage
            .value
            .map_or(WaitKind::Binary, |_| WaitKind::Timeline),
        waiter: case.describe_batch(wait.waiter),
    });
    events.chain(semaphores).take(MAX_LISTED).collect()
}

fn signaller(case: &Case, wait: &PendingWait) -> Option<String> {
    match wait.signaller {
        Signaller::Nobody => None,
        Signaller::Batch(batch) => Some(case.describe_batch(batch)),
        Signaller::External => Some("another process or API".into()),
        Signaller::Acquire => Some("the presentation engine (vkAcquireNextImageKHR)".into()),
    }
}

pub(crate) fn describe_wait(case: &Case, wait: &PendingWait) -> String {
    let semaphore = case.describe_object(wait.usage.semaphore);
    let mut text = format!("{} waits for {semaphore}", case.describe_batch(wait.waiter));
    if let (Some(wants), Some(has)) = (wait.usage.value, wait.has) {
        text += &format!(" to reach {wants} (it is at {has})");
    }
    let signaller = signaller(case, wait).unwrap_or("no pending submission".into());
    format!("{text}; {signaller} would signal it")
}

pub(crate) fn threads(case: &Case) -> Vec<Thread> {
    let describe = |thread: &BlockedThread| Thread {
        id: thread.id,
        name: thread.name.clone(),
        call: thread.call.clone(),
        blocked_ms: thread.blocked_ms,
        waits_for: awaited(case, thread),
    };
    case.snapshot
        .blocked_threads
        .iter()
        .take(MAX_LISTED)
        .map(describe)
        .collect()
}

fn awaited(case: &Case, thread: &BlockedThread) -> Vec<String> {
    let objects = thread
        .objects
        .iter()
        .take(16)
        .map(|(id, value)| match value {
            Some(value) => format!("value {value} of {}", case.describe_object(*id)),
            None => case.describe_object(*id),
        });
    objects
        .chain(thread.queue.map(|it| case.describe_queue(it as usize)))
        .collect()
}

pub(crate) fn describe_thread(case: &Case, thread: &BlockedThread) -> String {
    let who = thread
        .name
        .as_ref()
        .map_or(thread.id.to_string(), |name| format!("\"{name}\""));
    let text = format!(
        "thread {who} has been in {} for {}",
        thread.call,
        duration(thread.blocked_ms)
    );
    match listed(awaited(case, thread)) {
        what if what.is_empty() => text,
        what => format!("{text}, on {what}"),
    }
}

/// Those that the driver saw, and the last one recorded before the suspect of rank `first`.
pub(crate) fn checkpoints(case: &Case, first: Option<usize>) -> Vec<Checkpoint> {
    let recorded = first.and_then(|rank| {
        let found = &case.execution.suspects[rank];
        let BatchId { queue, batch } = case.execution.batch_of(found);
        let stream = &case.execution.streams[queue];
        let end = match found.subject {
            Subject::Command(position) => position,
            Subject::Wait(_) => stream.batches[batch].positions.start,
        };
        stream.entries[..end]
            .iter()
            .rev()
            .find_map(|entry| match entry.effect()? {
                Effect::Checkpoint { marker } => Some((queue, None, *marker)),
                _ => None,
            })
    });
    let seen = case
        .snapshot
        .queues
        .iter()
        .enumerate()
        .flat_map(|(index, queue)| {
            queue
                .application_checkpoints
                .iter()
                .map(move |it| (index, Some(it.stage), it.marker))
        });
    let named = |(queue, stage, marker)| {
        let name = case
            .snapshot
            .checkpoint_names
            .iter()
            .find(|(known, _)| *known == marker);
        Checkpoint {
            queue,
            stage,
            marker,
            name: name.map(|(_, name)| name.clone()),
        }
    };
    recorded
        .into_iter()
        .chain(seen)
        .take(MAX_LISTED)
        .map(named)
        .collect()
}

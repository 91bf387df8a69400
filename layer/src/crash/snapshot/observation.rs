//! What changes while the GPU runs, as it stood at one moment, and what later queries add to that.

use std::time::Instant;

use crashtrace_dump::{
    MarkerBackend, MarkerState, Trigger, {self as dump},
};
use rustc_hash::FxHashMap;

use super::checkpoint_query::QueueCheckpoints;
use super::freeze::{FrozenQueue, Reading};
use super::{findings, freeze};
use crate::crash::cause::Cause;
use crate::features::markers::checkpoints;
use crate::track::{TrackedDevice, Wait};
use crate::vk::{LOCK_LIMIT, key};

/// By the submission's serial.
pub type Readings = FxHashMap<u64, Reading>;

pub struct Observation {
    pub now: Instant,
    pub epoch: u64,
    pub queues: Vec<FrozenQueue>,
    pub blocked: Vec<Wait>,
    pub gaps: Vec<String>,
}

pub fn milliseconds(now: Instant, then: Instant) -> u64 {
    now.saturating_duration_since(then).as_millis() as u64
}

impl Observation {
    pub fn take(device: &TrackedDevice, cause: &Cause, mut room: usize) -> Self {
        let (now, mut gaps) = (Instant::now(), Vec::new());
        let queues = device.queues.all();
        let mut queues: Vec<_> = queues
            .iter()
            .map(|queue| freeze::freeze(device, queue, cause, now, &mut room, &mut gaps))
            .collect();
        // What is pending now has no part in a guard's finding.
        if cause.trigger == Trigger::Guard {
            let listed = findings::submissions(&cause.findings, &mut gaps);
            for (position, queue) in (0..).zip(&mut queues) {
                let own = listed.iter().filter(|(queue, _)| *queue == position);
                queue.submissions = own
                    .map(|(_, it)| (it.clone(), it.unread_markers()))
                    .collect();
            }
        }
        let blocked = device.blocked.list(LOCK_LIMIT);
        Self {
            now,
            queues,
            blocked,
            epoch: key::epoch(),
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

    /// A loss may wipe marker memory. What the stall before it showed then still holds, if the
    /// queue has not moved since.
    pub fn fill_in_from(&mut self, stall: &Readings, has_moved: impl Fn(u32) -> bool) {
        for (position, queue) in (0..).zip(&mut self.queues) {
            let holds =
                |state: &MarkerState| *state == MarkerState::Reached || !has_moved(position);
            // The markers of recovered work are unknown on purpose: they have moved past the culprit.
            let all = queue.submissions.iter_mut();
            for (submission, reading) in
                all.filter(|it| it.0.state != dump::SubmissionState::Stalled)
            {
                let earlier = stall
                    .get(&submission.serial)
                    .into_iter()
                    .flatten()
                    .flatten();
                for (state, earlier) in reading.iter_mut().flatten().zip(earlier) {
                    if *state == MarkerState::Unknown && holds(earlier) {
                        *state = *earlier;
                    }
                }
            }
        }
    }

    /// How many are pending.
    pub fn commands(&self) -> usize {
        let submissions = self.queues.iter().flat_map(|queue| &queue.submissions);
        let executions = submissions.flat_map(|(it, _)| &it.executions);
        let recordings = executions.filter_map(|it| it.recording.as_ref());
        recordings.map(|it| it.entries.len()).sum()
    }

    pub fn readings(&self) -> Readings {
        let all = self.queues.iter().flat_map(|queue| &queue.submissions);
        all.map(|(it, reading)| (it.serial, reading.clone()))
            .collect()
    }
}

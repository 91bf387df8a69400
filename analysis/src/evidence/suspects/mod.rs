//! Which commands and waits can be the culprit. The set depends on the snapshot alone.

pub(crate) mod bound;
pub(crate) mod guarded;
mod labels;
mod ordering;
mod progress;
mod stages;
mod stream;
mod waits;
mod window;

use crashtrace_dump::{Detail, JobError, ObjectId, Snapshot, SubmissionState, Trigger};
pub(crate) use progress::Progress;
use progress::Rules;
pub(crate) use stages::Class;
use stages::Classes;
pub(crate) use stream::{Entry, Item, Stream, is_guilty};
pub(crate) use waits::{BatchId, End, PendingWait, Signaller, Waits};
pub(crate) use window::Tier;
use window::{Question, Window, window};

use super::address;
use super::objects::Objects;
use crate::model::Certainty;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    /// A position in the queue's stream.
    Command(usize),
    /// An index into `Waits::pending`.
    Wait(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub queue: usize,
    pub subject: Subject,
    pub tier: Tier,
    pub certainty: Certainty,
}

/// The state of every queue, and the suspects that follow from it.
pub(crate) struct Execution<'a> {
    pub snapshot: &'a Snapshot,
    pub objects: Objects<'a>,
    pub streams: Vec<Stream<'a>>,
    pub progress: Vec<Progress<'a>>,
    pub waits: Waits<'a>,
    /// The likeliest first.
    pub suspects: Vec<Candidate>,
    /// Commands that may have started, but cannot be what a stall waits for.
    pub left_out: usize,
}

impl<'a> Execution<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let objects = Objects::new(snapshot);
        let streams: Vec<_> = snapshot
            .queues
            .iter()
            .map(|it| Stream::new(it, &objects))
            .collect();
        let rules = Rules::Measured(snapshot.device.barrier_behaviour);
        let progress: Vec<_> = streams
            .iter()
            .map(|it| Progress::new(it, &objects, rules))
            .collect();
        let waits = Waits::new(snapshot, &objects, &streams, &progress);
        let mut execution = Self {
            snapshot,
            objects,
            streams,
            progress,
            waits,
            suspects: Vec::new(),
            left_out: 0,
        };
        if guarded::is_about_findings(snapshot) {
            execution.suspect_findings();
            return execution;
        }
        if snapshot.is_reset_by_other() {
            return execution;
        }
        execution.find_commands(true);
        if execution.suspects.is_empty() && address::has_fault(snapshot) {
            // Something ran, so a wait that looks unsatisfied was not.
            execution.find_commands(false);
        }
        execution.find_waits();
        execution.rank();
        execution
    }

    pub fn entry(&self, found: &Candidate) -> Option<&Entry<'a>> {
        match found.subject {
            Subject::Command(position) => Some(&self.streams[found.queue].entries[position]),
            Subject::Wait(_) => None,
        }
    }

    pub fn batch_of(&self, found: &Candidate) -> BatchId {
        let queue = found.queue;
        match found.subject {
            Subject::Wait(at) => self.waits.pending[at].waiter,
            Subject::Command(position) => {
                let batch = self.streams[queue].entries[position].place.batch;
                BatchId { queue, batch }
            }
        }
    }

    pub fn submission(&self, batch: BatchId) -> &'a crashtrace_dump::Submission {
        self.streams[batch.queue].batches[batch.batch].submission
    }

    /// The events of the wait at `position` that were read as unset and that no earlier work sets.
    pub fn dead_events(&self, queue: usize, position: usize) -> impl Iterator<Item = ObjectId> {
        let unset = self.streams[queue].unset_events.get(&position);
        unset.into_iter().flatten().copied().filter(|event| {
            let detail = self.objects.get(*event).map(|object| &object.detail);
            matches!(detail, Some(Detail::Event { set: Some(false) }))
        })
    }

    /// Those with a job that the kernel says hung. The others were only caught up in its reset.
    fn guilty_queues(&self) -> Option<Vec<usize>> {
        let has_guilty =
            |queue: &usize| self.streams[*queue].queue.submissions.iter().any(is_guilty);
        let guilty: Vec<_> = (0..self.streams.len()).filter(has_guilty).collect();
        // A fault need not hang its own queue.
        (!guilty.is_empty() && !address::has_fault(self.snapshot)).then_some(guilty)
    }

    /// For the watchdog, the stalled queues and those that they wait for; else the guilty ones, or all.
    fn queues_of_interest(&self) -> Vec<usize> {
        let all = 0..self.streams.len();
        let stalled = all
            .clone()
            .filter(|queue| self.streams[*queue].queue.stalled);
        let mut to_visit: Vec<_> = stalled.collect();
        if self.snapshot.trigger != Trigger::Watchdog || to_visit.is_empty() {
            return self.guilty_queues().unwrap_or_else(|| all.collect());
        }
        let mut awaited = vec![Vec::new(); all.len()];
        for wait in &self.waits.pending {
            let BatchId { queue, batch } = wait.waiter;
            let start = self.streams[queue].batches[batch].positions.start;
            if let Signaller::Batch(signaller) = wait.signaller
                && !self.progress[queue].is_unfinished_before(start)
            {
                awaited[queue].push(signaller.queue);
            }
        }
        let mut chosen = vec![false; all.len()];
        while let Some(queue) = to_visit.pop() {
            chosen[queue] = true;
            to_visit.append(&mut awaited[queue]);
        }
        all.filter(|queue| chosen[*queue]).collect()
    }

    fn find_commands(&mut self, waits_hold: bool) {
        let is_stall = self.snapshot.trigger == Trigger::Watchdog;
        let has_fault = address::has_fault(self.snapshot);
        let faulted = address::faulted_objects(self.snapshot, &self.objects);
        let is_implicated = |attachment, serial| {
            let destruction = self.objects.destruction(attachment);
            destruction.is_some_and(|(_, it)| it.after_submission >= serial)
                || self
                    .objects
                    .chain(attachment)
                    .any(|part| faulted.contains(&part.id))
        };
        let question = |queue: usize, is_stall| Question {
            is_stall,
            fills_race: self.snapshot.trigger != Trigger::Watchdog && !self.snapshot.device.is_cpu,
            markers_may_be_late: self.snapshot.device.markers_may_be_late,
            held: self.waits.holding[queue].filter(|_| waits_hold).map(|at| {
                let wait = &self.waits.pending[at];
                let start = self.streams[queue].batches[wait.waiter.batch]
                    .positions
                    .start;
                let named = Classes::held_by(wait.usage.stages.0);
                (start, if has_fault { named } else { Classes::ALL })
            }),
            is_implicated: &is_implicated,
        };
        let (mut suspects, mut left_out) = (Vec::new(), 0);
        for queue in self.queues_of_interest() {
            let window = window(
                &self.streams[queue],
                &self.progress[queue],
                &question(queue, is_stall),
            );
            left_out += window.left_out;
            suspects.extend(
                window
                    .suspects
                    .into_iter()
                    .map(|(position, tier)| Candidate {
                        queue,
                        subject: Subject::Command(position),
                        tier,
                        certainty: Certainty::Possible,
                    }),
            );
        }
        if let [only] = &mut suspects[..]
            && let Subject::Command(position) = only.subject
        {
            let stream = &self.streams[only.queue];
            let guaranteed = Progress::new(stream, &self.objects, Rules::Guaranteed);
            let Window {
                suspects, frontier, ..
            } = window(stream, &guaranteed, &question(only.queue, false));
            if suspects == [(position, Tier::Awaited)]
                && frontier.is_some()
                && guaranteed.contradictory == 0
                && stream.submission_at(position).state == SubmissionState::Pending
            {
                only.certainty = Certainty::Observed;
            }
        }
        (self.suspects, self.left_out) = (suspects, left_out);
    }

    /// Waits are suspects where no running work explains them, and no fault shows that work ran.
    fn find_waits(&mut self) {
        if address::has_fault(self.snapshot) {
            return;
        }
        for at in 0..self.suspects.len() {
            let Candidate {
                queue,
                subject,
                tier,
                ..
            } = self.suspects[at];
            if let (Subject::Command(position), Tier::Awaited) = (subject, tier)
                && self.dead_events(queue, position).next().is_some()
            {
                self.suspects[at].tier = Tier::Blocked;
            }
        }
        // The host may be waiting for another queue's running work before it signals.
        let is_busy = self
            .suspects
            .iter()
            .any(|it| self.waits.front[it.queue].is_none());
        for queue in self.queues_of_interest() {
            let (chain, end) = self.waits.chain(queue);
            let (Some(&first), Some(&last)) = (chain.first(), chain.last()) else {
                continue;
            };
            if self.submission(self.waits.pending[first].waiter).state == SubmissionState::Rejected
            {
                continue;
            }
            let is_held = self.waits.holding[self.waits.pending[last].waiter.queue] == Some(last);
            let tier = match end {
                End::Work => continue,
                End::Cycle => Tier::Blocked,
                End::Nobody | End::External if is_held && first == last && !is_busy => {
                    Tier::Blocked
                }
                _ => Tier::Uncleared,
            };
            self.suspects.push(Candidate {
                queue,
                subject: Subject::Wait(first),
                tier,
                certainty: Certainty::Possible,
            });
        }
    }

    fn rank(&mut self) {
        let mut suspects = std::mem::take(&mut self.suspects);
        suspects.sort_by_cached_key(|found| {
            let submission = self.submission(self.batch_of(found));
            let is_pass = self.entry(found).is_some_and(Entry::is_pass_boundary);
            (
                // The kernel has named the guilty job, if any.
                matches!(submission.job_error, None | Some(JobError::Cancelled)),
                submission.state == SubmissionState::Rejected,
                found.tier,
                is_pass,
                submission.serial,
            )
        });
        let is_alone = suspects.len() == 1;
        let best = suspects.first().map(|found| found.tier);
        let leaders = suspects.iter().filter(|it| Some(it.tier) == best).count();
        for found in &mut suspects {
            found.certainty = match found.certainty {
                _ if self.snapshot.commands_are_cut => Certainty::Possible,
                Certainty::Observed if is_alone => Certainty::Observed,
                _ if found.tier == Tier::Blocked => Certainty::Inferred,
                _ if leaders == 1 && Some(found.tier) == best => Certainty::Inferred,
                _ => Certainty::Possible,
            };
        }
        self.suspects = suspects;
    }
}

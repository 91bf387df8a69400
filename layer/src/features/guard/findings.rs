//! Reading findings out of the arena, and deciding when they become a dump.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crashtrace_dump::{DescriptorSlot, GuardFinding, GuardFindingKind, Trigger};
use crashtrace_guard::root;
use rustc_hash::FxHashMap;

use super::program::Program;
use super::recording::GuardedWork;
use super::{Guard, strikes};
use crate::features::feature::Submit;
use crate::track::{Content, Object, Submission, TrackedDevice};
use crate::vk::LOCK_LIMIT;

/// A finding waits this long for the end of its submission, so that one dump holds them all.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time between the first two dumps. It doubles with each.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Words that a running shader has stored are in memory after this.
const LANDING_TIME: Duration = Duration::from_millis(1);
/// Bounds what is kept where the layer cannot see submissions end.
const MAX_RUNS: usize = 4096;
const MAX_REPORTED: usize = 64;

/// One submission with guarded work.
pub struct GuardedSubmission {
    /// The queue's position.
    pub queue: u32,
    pub submission: Submission,
    pub work: Vec<Arc<GuardedWork>>,
    /// By the id of each of its sets, the version that was submitted.
    versions: FxHashMap<u64, u64>,
}

#[derive(Clone)]
pub struct Occurrence {
    pub details: GuardFinding,
    /// The pointer's buffer, or what the descriptor held.
    pub buffer: Option<Arc<Object>>,
    pub descriptor: Option<Content>,
    /// The id of the recording and the index of the command.
    pub command: Option<(u32, u32)>,
    /// Those that may have made it, oldest first.
    pub runs: Vec<Arc<GuardedSubmission>>,
    /// Until the log of its invocation is read, or cannot come any more.
    pub(super) record: Option<root::Record>,
    at: Instant,
}

#[derive(Default)]
pub struct Findings {
    pub found: Vec<Occurrence>,
    /// Those that there was no room for.
    pub dropped: u32,
    /// The hashes of pending shaders that the driver may still be compiling.
    pub maybe_compiling: Vec<String>,
}

#[derive(Default)]
pub struct FindingLog {
    reader: root::Reader,
    /// Until they have ended and their findings have been read.
    runs: VecDeque<Arc<GuardedSubmission>>,
    waiting: Findings,
    /// The first that are on file, for the dump of a crash that follows.
    reported: Vec<Occurrence>,
    dumps: u32,
    quiet_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Routine,
    /// The application has seen work end, and may free or exit next.
    AfterWait,
    Now,
}

impl GuardedSubmission {
    /// `None` if it has no guarded work.
    fn of(submit: Submit) -> Option<Self> {
        let (submission, work) = submit.read(|submission| {
            let logs = submission
                .executions
                .iter()
                .filter_map(|it| it.recording.as_deref());
            let work: Vec<_> = logs.filter_map(GuardedWork::of).collect();
            (!work.is_empty()).then(|| (submission.clone(), work))
        })?;
        let tables = work.iter().flat_map(|work| work.tables.values());
        let versions = tables.map(|it| (it.set_id(), it.version())).collect();
        Some(Self {
            queue: submit.queue.position,
            submission,
            work,
            versions,
        })
    }

    fn descriptor(&self, command: u32, slot: DescriptorSlot) -> Option<Content> {
        let command = self.work.iter().find_map(|it| it.commands.get(&command))?;
        let table = command.tables.get(slot.set as usize)?.as_ref()?;
        table.content_at(
            *self.versions.get(&table.set_id())?,
            slot.binding,
            slot.element,
        )
    }

    fn new_programs(&self) -> impl Iterator<Item = &Arc<Program>> {
        let programs = self.work.iter().flat_map(|work| work.new_programs.values());
        programs.filter(|program| !program.has_run.load(Relaxed))
    }

    pub(super) fn is_pending(&self, device: &TrackedDevice) -> bool {
        device.pending.contains(self.queue, self.submission.serial)
    }
}

impl Findings {
    pub fn are_breakpoints(&self) -> bool {
        (self.found.iter()).all(|it| it.details.kind == GuardFindingKind::Breakpoint)
    }
}

impl FindingLog {
    pub fn add(&mut self, run: GuardedSubmission) {
        self.runs.push_back(Arc::new(run));
        (self.runs).drain(..self.runs.len().saturating_sub(MAX_RUNS));
    }

    pub fn pending_runs(
        &self,
        device: &TrackedDevice,
    ) -> impl Iterator<Item = Arc<GuardedSubmission>> {
        self.runs
            .iter()
            .filter(|run| run.is_pending(device))
            .cloned()
    }

    /// The positions of the runs that have ended. A wait must not cost a look at each pending one.
    fn ended(&self, device: &TrackedDevice, urgency: Urgency) -> Vec<usize> {
        let runs = self
            .runs
            .iter()
            .map(|run| !run.is_pending(device))
            .enumerate();
        let runs = runs.take_while(|(_, has_ended)| *has_ended || urgency != Urgency::AfterWait);
        runs.filter_map(|(position, has_ended)| has_ended.then_some(position))
            .collect()
    }

    fn remember(&mut self, found: &Occurrence) {
        if self.reported.len() < MAX_REPORTED {
            let mut found = found.clone();
            found.details.reported_before = true;
            found.runs.truncate(1);
            self.reported.push(found);
        }
    }
}

impl Guard {
    pub(super) fn note_submit(&self, submit: Submit) {
        if let Some(run) = GuardedSubmission::of(submit) {
            self.finding_log.lock().add(run);
            self.shared().inspect(|shared| shared.arena.log_writes());
        }
    }

    /// By default, an access that may be legal is told only beside a real finding or a crash.
    fn deserves_dump(&self, found: &Occurrence) -> bool {
        !(found.details.ambiguous && self.plan.is_second_strike())
    }

    fn is_due(&self, device: &TrackedDevice, finding_log: &FindingLog, urgency: Urgency) -> bool {
        let is_ripe = |found: &Occurrence| {
            urgency != Urgency::Routine
                || found.at.elapsed() > PATIENCE
                || !found.runs.first().is_some_and(|run| run.is_pending(device))
        };
        let may_dump = urgency == Urgency::Now || finding_log.quiet_until < Some(Instant::now());
        may_dump
            && (finding_log.waiting.found.iter()).any(|it| self.deserves_dump(it) && is_ripe(it))
    }

    /// `read` is given the words of the root.
    fn read_root<T>(
        &self,
        device: &TrackedDevice,
        read: impl FnOnce(&dyn Fn(usize) -> u32) -> T,
    ) -> Option<T> {
        let root = &self.shared()?.root;
        device.while_alive(|alive| read(&|index| root.read(alive, index)))
    }

    /// Gives how many findings were waiting before.
    fn collect(
        &self,
        device: &TrackedDevice,
        finding_log: &mut FindingLog,
        urgency: Urgency,
    ) -> usize {
        // Asked first: whatever had ended by now has all its findings in memory.
        let (ended, before) = (
            finding_log.ended(device, urgency),
            finding_log.waiting.found.len(),
        );
        let records = self.read_root(device, |word| {
            finding_log.waiting.dropped = finding_log.reader.dropped(word);
            let reader = &mut finding_log.reader;
            let mut records = reader.take_new(word);
            if !ended.is_empty() && !device.is_lost() && reader.has_unsealed(word) {
                std::thread::sleep(LANDING_TIME);
                records.extend(reader.take_new(word));
                records.extend(reader.take_unsealed(word));
            }
            records
        });
        let Some(records) = records else {
            return before;
        };
        let found = records
            .iter()
            .filter_map(|it| self.trace(it, &finding_log.runs));
        finding_log.waiting.found.extend(found);
        self.read_logs(device, &mut finding_log.waiting.found);
        for run in ended
            .into_iter()
            .rev()
            .filter_map(|at| finding_log.runs.remove(at))
        {
            run.new_programs()
                .for_each(|it| it.has_run.store(true, Relaxed));
        }
        before
    }

    fn trace(
        &self,
        record: &root::Record,
        runs: &VecDeque<Arc<GuardedSubmission>>,
    ) -> Option<Occurrence> {
        let mut finding = self.modules.lock().checks(record.tag())?.describe(record)?;
        let buffer = self.addresses.lock().blame(&mut finding);
        let command_in = |work: &Arc<GuardedWork>| {
            let index = work.commands.get(&finding.command)?.index;
            Some((work.recording?, index)).filter(|_| finding.command != 0)
        };
        let command = (runs.iter().flat_map(|run| &run.work)).find_map(command_in);
        let may_have_made_it = |work: &Arc<GuardedWork>| match command {
            Some(_) => command_in(work).is_some(),
            None => work.tags.contains(&record.tag()),
        };
        let runs = runs
            .iter()
            .filter(|run| run.work.iter().any(may_have_made_it));
        let runs: Vec<Arc<GuardedSubmission>> = runs.cloned().collect();
        let descriptor = (finding.details.descriptor.zip(runs.first()))
            .and_then(|(slot, run)| run.descriptor(finding.command, slot));
        Some(Occurrence {
            descriptor,
            buffer,
            command,
            runs,
            details: finding.details,
            record: Some(record.clone()),
            at: Instant::now(),
        })
    }

    /// Takes the findings that are due for a dump. `begin_dump` runs before another thread can find
    /// them gone; if it gives nothing, they stay.
    pub fn take_due<T>(
        &self,
        device: &TrackedDevice,
        urgency: Urgency,
        begin_dump: impl FnOnce() -> Option<T>,
    ) -> Option<(Findings, T)> {
        let mut finding_log = self.finding_log.lock();
        let first_new = self.collect(device, &mut finding_log, urgency);
        if let Some(note) = &self.plan.note {
            let is_on_file = |it: &mut Occurrence| {
                self.deserves_dump(it) && strikes::is_on_file(note, &self.plan.chosen, &it.details)
            };
            let known: Vec<_> = (finding_log
                .waiting
                .found
                .extract_if(first_new.., is_on_file))
            .collect();
            known.iter().for_each(|found| finding_log.remember(found));
        }
        let dump = self
            .is_due(device, &finding_log, urgency)
            .then(begin_dump)??;
        finding_log.quiet_until =
            Some(Instant::now() + FIRST_PAUSE * (1 << finding_log.dumps.min(12)));
        finding_log.dumps += 1;
        let mut findings = std::mem::take(&mut finding_log.waiting);
        findings
            .found
            .iter()
            .for_each(|it| finding_log.remember(it));
        self.choose_invocations(&mut findings.found);
        Some((findings, dump))
    }

    /// A later run that meets the same findings then writes no new dump.
    pub fn note_dump(&self, findings: &Findings, dump: &Path) {
        if let Some(note) = &self.plan.note {
            let real = findings.found.iter().filter(|it| self.deserves_dump(it));
            strikes::note_findings(note, real.map(|it| &it.details), dump);
        }
    }

    /// For a dump that has another trigger. `None` if a stopped thread holds them.
    pub fn findings_for(&self, device: &TrackedDevice, trigger: Trigger) -> Option<Findings> {
        let mut finding_log = self.finding_log.try_lock_for(LOCK_LIMIT)?;
        let mut findings = Findings::default();
        if trigger != Trigger::Requested {
            self.collect(device, &mut finding_log, Urgency::Now);
            findings.found = [&finding_log.waiting.found[..], &finding_log.reported].concat();
            findings.dropped = finding_log.waiting.dropped;
        }
        // After a stall or a signal the application may go on, and those still get their own dump.
        if trigger == Trigger::DeviceLost {
            finding_log.waiting.found.clear();
        }
        let loops = self.running_loops(device, &finding_log);
        if loops.is_empty() {
            findings.maybe_compiling = self.never_run(device, &finding_log);
        }
        findings.found.extend(loops);
        Some(findings)
    }

    /// Whether a stall may be no more than the driver compiling a guard.
    pub fn may_be_compiling(&self, device: &TrackedDevice) -> bool {
        (self.finding_log.try_lock_for(LOCK_LIMIT)).is_some_and(|finding_log| {
            !self.never_run(device, &finding_log).is_empty()
                && self.running_loops(device, &finding_log).is_empty()
        })
    }

    pub fn has_long_loop(&self, device: &TrackedDevice) -> bool {
        self.read_root(device, |word| !root::running_loops(word).is_empty()) == Some(true)
    }

    fn running_loops(&self, device: &TrackedDevice, finding_log: &FindingLog) -> Vec<Occurrence> {
        let records = self.read_root(device, |word| root::running_loops(word));
        let pending = finding_log.pending_runs(device).collect();
        let loops = records
            .iter()
            .flatten()
            .filter_map(|it| self.trace(it, &pending));
        let mut loops: Vec<Occurrence> = loops.collect();
        for found in &mut loops {
            found.details.still_running = true;
            found.details.unrecorded = Some("a log is written when its invocation ends".into());
        }
        loops
    }

    /// Of pending work. A CPU driver compiles a shader when it first runs.
    fn never_run(&self, device: &TrackedDevice, finding_log: &FindingLog) -> Vec<String> {
        let is_cpu = device.hardware.description.is_cpu;
        let Some(modules) = is_cpu
            .then(|| self.modules.try_lock_for(LOCK_LIMIT))
            .flatten()
        else {
            return Vec::new();
        };
        let runs = finding_log.runs.iter().filter(|run| run.is_pending(device));
        let tags = runs
            .flat_map(|run| run.new_programs())
            .flat_map(|it| &it.tags);
        let hashes: BTreeSet<_> = tags.filter_map(|tag| modules.hash(*tag)).collect();
        hashes.iter().map(ToString::to_string).collect()
    }
}

//! Reading findings out of the arena, and deciding when they become a dump.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ash::vk;
use crashtrace_dump::{DescriptorSlot, GuardFinding};
use crashtrace_guard::root;
use rustc_hash::FxHashMap;

use super::Guard;
use super::recorder::Work;
use crate::device::Device;
use crate::objects::{Object, descriptors::Content};
use crate::queues::submission::Submission;
use crate::{crash, threads};

const TICK: Duration = Duration::from_millis(25);
/// A finding waits this long for the end of its submission, so that one dump holds them all.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time between the first two dumps. It doubles with each.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Bounds what is kept where the layer cannot see submissions end.
const MAX_RUNS: usize = 4096;

/// One submission with guarded work.
pub struct Run {
    /// The queue's position and the tracker's record, if it made one.
    pub tracked: Option<(u32, Submission)>,
    pub work: Vec<Arc<Work>>,
    /// By the id of each of its sets, the version that was submitted.
    versions: FxHashMap<u64, u64>,
}

pub struct Found {
    pub details: GuardFinding,
    /// The pointer's buffer, or what the descriptor held.
    pub buffer: Option<Arc<Object>>,
    pub descriptor: Option<Content>,
    /// The id of the recording and the index of the command.
    pub command: Option<(u32, u32)>,
    /// Those that may have made it, oldest first.
    pub runs: Vec<Arc<Run>>,
    at: Instant,
}

#[derive(Default)]
pub struct Findings {
    pub found: Vec<Found>,
    /// Those that there was no room for.
    pub dropped: u32,
}

#[derive(Default)]
pub struct Harvest {
    reader: root::Reader,
    /// Until they have ended and their findings have been read.
    runs: VecDeque<Arc<Run>>,
    waiting: Findings,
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

impl Run {
    /// The tracker notes a submission before it passes it on.
    pub fn of_newest_submission(device: &Device, queue: vk::Queue, work: Vec<Arc<Work>>) -> Self {
        let tracked = device.queues.find(queue).and_then(|queue| {
            let newest = queue.state.lock().pending.back().cloned()?;
            Some((queue.position, newest))
        });
        let tables = work.iter().flat_map(|work| work.tables.values());
        let versions = tables.map(|it| (it.set_id(), it.version())).collect();
        Self {
            tracked,
            work,
            versions,
        }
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

    fn is_pending(&self, device: &Device) -> bool {
        (self.tracked.as_ref())
            .is_some_and(|(queue, submission)| device.queues.is_pending(*queue, submission.serial))
    }
}

impl Harvest {
    pub fn add(&mut self, run: Run) {
        self.runs.push_back(Arc::new(run));
        (self.runs).drain(..self.runs.len().saturating_sub(MAX_RUNS));
    }

    pub fn pending_runs(&self, device: &Device) -> Vec<Arc<Run>> {
        let pending = self.runs.iter().filter(|run| run.is_pending(device));
        pending.cloned().collect()
    }

    fn is_due(&self, device: &Device, urgency: Urgency) -> bool {
        let is_ripe = |found: &Found| {
            urgency != Urgency::Routine
                || found.at.elapsed() > PATIENCE
                || !found.runs.first().is_some_and(|run| run.is_pending(device))
        };
        let may_dump = urgency == Urgency::Now || self.quiet_until < Some(Instant::now());
        may_dump && self.waiting.found.iter().any(is_ripe)
    }
}

impl Guard {
    fn collect(&self, device: &Device, harvest: &mut Harvest) {
        // Asked first: whatever had ended by now has all its findings in memory.
        let unfinished = harvest.pending_runs(device);
        let read = || {
            // SAFETY: the device is alive in here.
            let words = unsafe { self.shared()?.root.words() };
            let word = |index: usize| words.get(index).map_or(0, |word| word.load(Relaxed));
            harvest.waiting.dropped = harvest.reader.dropped(word);
            Some(harvest.reader.take_new(word))
        };
        let Some(records) = device.while_alive(read).flatten() else {
            return;
        };
        for record in records {
            let found = self.trace(&record, &harvest.runs);
            harvest.waiting.found.extend(found);
        }
        harvest.runs = unfinished.into();
    }

    fn trace(&self, record: &root::Record, runs: &VecDeque<Arc<Run>>) -> Option<Found> {
        let finding = self.modules.lock().checks(record.tag())?.describe(record)?;
        let command_in = |work: &Arc<Work>| {
            let index = work.commands.get(&finding.command)?.index;
            Some((work.recording?, index)).filter(|_| finding.command != 0)
        };
        let command = (runs.iter().flat_map(|run| &run.work)).find_map(command_in);
        let may_have_made_it = |work: &Arc<Work>| match command {
            Some(_) => command_in(work).is_some(),
            None => work.tags.contains(&record.tag()),
        };
        let runs = runs
            .iter()
            .filter(|run| run.work.iter().any(may_have_made_it));
        let runs: Vec<Arc<Run>> = runs.cloned().collect();
        let descriptor = (finding.details.descriptor.zip(runs.first()))
            .and_then(|(slot, run)| run.descriptor(finding.command, slot));
        Some(Found {
            descriptor,
            buffer: (finding.buffer).and_then(|number| self.addresses.lock().object(number)),
            command,
            runs,
            details: finding.details,
            at: Instant::now(),
        })
    }

    /// Dumps the findings that are due.
    pub(super) fn report(&self, device: &Device, urgency: Urgency) {
        let mut harvest = self.harvest.lock();
        self.collect(device, &mut harvest);
        if !harvest.is_due(device, urgency) || crash::is_in_dump() {
            return;
        }
        harvest.quiet_until = Some(Instant::now() + FIRST_PAUSE * (1 << harvest.dumps.min(12)));
        harvest.dumps += 1;
        let findings = std::mem::take(&mut harvest.waiting);
        // From here on, an exit waits for the dump.
        let _under_way = device.crashes.begin_dump();
        drop(harvest);
        crash::on_findings(device, findings);
    }

    /// For the dump of a loss or a signal, after which there may be no other.
    pub fn take_findings(&self, device: &Device) -> Findings {
        let mut harvest = self.harvest.lock();
        self.collect(device, &mut harvest);
        std::mem::take(&mut harvest.waiting)
    }
}

/// For the applications that learn of the end of their work without waiting for it.
pub fn watch(device: &Arc<Device>) {
    let device = Arc::clone(device);
    threads::spawn("crashtrace-guard", move || {
        let Some(guard) = &device.guard else { return };
        // SAFETY: the device is alive in there.
        let refresh = || unsafe { guard.refresh_pending(&device) };
        while device.monitor.is_running() && !device.crashes.is_lost() {
            device.while_alive(refresh);
            guard.report(&device, Urgency::Routine);
            std::thread::sleep(TICK);
        }
    });
}

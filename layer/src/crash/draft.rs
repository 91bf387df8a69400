//! The steps of one dump, in order. The raw snapshot is written first, and each later step
//! replaces the file.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crashtrace_dump::{Dump, MarkerBackend, Trigger, UNFINISHED_GAP, WriteError, make_room_for};
use crashtrace_sdk::abi;

use super::cause::{Cause, Doubt};
use super::contents::InFlight;
use super::device::WatchedDevice;
use super::incident::{Author, Evidence, Incident, Recovery};
use super::snapshot::observation::Observation;
use super::snapshot::{Origin, checkpoint_query};
use super::steps::{compute, step};
use super::{callbacks, contents, faults, heaps, memory, snapshot, system, values};
use crate::features::guard::strikes;
use crate::features::guard::strikes::Strike;
use crate::track::{fences, poll};
use crate::vk::{Hardware, Instance, LOCK_LIMIT, health, log, threads};

const POLL_LIMIT: Duration = Duration::from_millis(250);
const QUERY_LIMIT: Duration = Duration::from_secs(2);
const RECOVERY_LIMIT: Duration = Duration::from_secs(10);
/// A snapshot that is past a reader's limits is made again, down to this size.
const LEAST_ROOM: usize = 1 << 12;
/// With more commands pending, those near the GPU's position go to disk first, in this much room.
/// Listing all takes a millisecond for every thousand or two, and the process may not last.
const MAX_COMMANDS_AT_ONCE: usize = 20_000;
const EXCERPT_ROOM: usize = 4 << 20;
/// Where a snapshot lists only some resources, a chain of this many pointers is followed.
const MAX_POINTER_HOPS: usize = 3;

/// One dump on its way.
struct Draft<'a> {
    device: &'a Arc<WatchedDevice>,
    cause: &'a Cause,
    author: &'a Author,
    room: usize,
    seen: Observation,
    origin: Origin<'a>,
    is_excerpt: bool,
    dump: Dump,
    in_flight: InFlight,
    /// Why the file is not in the output folder, or not up to date.
    complaints: Vec<String>,
}

pub(super) fn run(device: &Arc<WatchedDevice>, cause: &Cause, author: &Author) -> Option<PathBuf> {
    let set_status = |status, path: &Option<PathBuf>| {
        if !cause.is_provisional {
            *device.crashes.latest.lock() = (status, path.clone());
        }
    };
    set_status(abi::STATUS_COLLECTING, &None);
    let Some(room) = memory::room() else {
        set_status(abi::STATUS_FAILED, &None);
        log::warn("there is no memory left for a dump");
        return None;
    };
    let mut draft = Draft::new(device, cause, author, room);
    draft.write_raw();
    draft.ask_for_progress();
    super::build_sizes::add_to(&mut draft.dump.snapshot, device);
    if !cause.is_provisional {
        draft.ask_system();
    }
    draft.add_shaders();
    draft.add_values();
    if !cause.is_provisional {
        draft.add_memory();
        draft.ask_driver_and_application();
    }
    draft.analyse_and_write(None);

    let path = author.path();
    if let Some(recovery) = author.finish() {
        mark_recovered(&device.instance, recovery);
    }
    path.iter().for_each(|path| make_room_for(path));
    set_status(
        path.as_ref()
            .map_or(abi::STATUS_FAILED, |_| abi::STATUS_FINISHED),
        &path,
    );
    if !cause.is_provisional && author.is_wanted() {
        draft.complaints.dedup();
        tell_user(cause, &path, &draft.complaints);
        callbacks::announce(device, &draft.in_flight, cause.trigger, path.as_deref());
    }
    path
}

/// With what the dump of an earlier stall has kept of the markers.
fn observe(device: &WatchedDevice, cause: &Cause, author: &Author, room: usize) -> Observation {
    let mut seen = Observation::take(device, cause, room / 4);
    if let Some(Evidence {
        readings, stuck, ..
    }) = author.evidence()
    {
        let stands = |queue| {
            stuck
                .iter()
                .any(|it| it.queue == queue && !it.has_moved(device))
        };
        let standing: Vec<u32> = (0..seen.queues.len() as u32)
            .filter(|it| stands(*it))
            .collect();
        seen.fill_in_from(&readings, |queue| !standing.contains(&queue));
    }
    seen
}

impl<'a> Draft<'a> {
    fn new(
        device: &'a Arc<WatchedDevice>,
        cause: &'a Cause,
        author: &'a Author,
        room: usize,
    ) -> Self {
        let (stall, seen) = (author.evidence(), observe(device, cause, author, room));
        // An earlier file of the incident says more than an excerpt would.
        let is_excerpt = room > EXCERPT_ROOM
            && author.path().is_none()
            && seen.commands() > MAX_COMMANDS_AT_ONCE;
        let first_room = if is_excerpt { EXCERPT_ROOM } else { room };
        let (snapshot, origin) = snapshot::make(device, &device.features, cause, &seen, first_room);
        // The file that this one replaces has them, and must not lose them meanwhile.
        let shaders = stall.map(|it| it.shaders).unwrap_or_default();
        Self {
            device,
            cause,
            author,
            room,
            seen,
            origin,
            is_excerpt,
            dump: Dump {
                snapshot,
                shaders,
                ..Dump::default()
            },
            in_flight: InFlight::default(),
            complaints: Vec::new(),
        }
    }

    fn remake(&mut self) {
        // Dropped first, or there would be two.
        self.dump.snapshot = Default::default();
        (self.dump.snapshot, self.origin) = snapshot::make(
            self.device,
            &self.device.features,
            self.cause,
            &self.seen,
            self.room,
        );
    }

    fn write_raw(&mut self) {
        if std::mem::take(&mut self.is_excerpt) {
            self.write(Some("the listing of all commands"));
            assert!(!health::is_planted("listing"), "planted panic");
            self.remake();
        }
        while !self.write(Some("the analysis")) && self.room > LEAST_ROOM {
            self.room = self.room.min(self.origin.bytes()) / 2;
            self.remake();
        }
    }

    /// `during` is the next step, which may end the process. False if the snapshot is too large.
    fn write(&mut self, during: Option<&str>) -> bool {
        // The file is packed in memory, and its JSON to about a tenth.
        let dump = &self.dump;
        let files = (dump.shaders.values().chain(dump.debug_shaders.values()))
            .chain(dump.attachments.values().chain(&dump.vendor_binary));
        if !memory::fits(self.origin.bytes() / 8 + files.map(Vec::len).sum::<usize>()) {
            self.complaints
                .push("there was no memory to write all that is known".into());
            return true;
        }
        let settings = &self.device.instance.settings;
        contents::withhold_shader_names(settings, &mut self.dump.snapshot);
        values::withhold(settings, &mut self.dump.snapshot);
        let outcome = self.with_warning(during, |draft| {
            draft.author.write(&draft.dump, &settings.output_dir)
        });
        if let Doubt::Stall { stuck, .. } = self.cause.doubt() {
            self.author.keep(Evidence {
                at: self.seen.now,
                stuck,
                readings: Arc::new(self.seen.readings()),
                shaders: self.dump.shaders.clone(),
                bytes: self.origin.bytes(),
                is_explained: (self.dump.report.as_ref())
                    .is_some_and(|it| it["verdict"]["kind"] != "unknown"),
            });
        }
        match outcome {
            Ok(fallback) => self.complaints.extend(fallback),
            Err(WriteError::Pack(error))
                if error.kind() == ErrorKind::FileTooLarge && self.room > LEAST_ROOM =>
            {
                return false;
            }
            Err(error) => self.complaints.push(error.to_string()),
        }
        true
    }

    fn with_warning<T>(&mut self, during: Option<&str>, work: impl FnOnce(&mut Self) -> T) -> T {
        let (gaps, gap) = (
            &mut self.dump.snapshot.gaps,
            during.map(|it| format!("{UNFINISHED_GAP} {it} ran")),
        );
        gaps.extend(gap.clone());
        let outcome = work(self);
        self.dump
            .snapshot
            .gaps
            .retain(|it| Some(it) != gap.as_ref());
        outcome
    }

    fn analyse_and_write(&mut self, during: Option<&str>) {
        if self.author.is_wanted() {
            let (settings, bytes) = (&self.device.instance.settings, self.origin.bytes());
            values::withhold(settings, &mut self.dump.snapshot);
            self.with_warning(during, |draft| {
                contents::add_report(settings, &mut draft.dump, bytes)
            });
            if !self.write(during) {
                self.complaints
                    .push("its later findings would make it too large to read".into());
            }
        }
    }

    /// What the driver knows of the progress decides who is a suspect, and so which shaders may be
    /// in the file at all.
    fn ask_for_progress(&mut self) {
        let device = self.device;
        match self.cause.trigger {
            Trigger::DeviceLost | Trigger::Reset if device.capabilities.reads_job_errors => {
                // Another queue's job may be the guilty one.
                let shared = Arc::clone(device);
                step(QUERY_LIMIT, move || {
                    shared.while_alive(|it| match it.is_lost() {
                        true => fences::read_errors_after_loss(it),
                        false => _ = poll::all_fences(it),
                    })
                });
                self.seen = observe(device, self.cause, self.author, self.room);
            }
            Trigger::DeviceLost
                if device.features.markers.backend == MarkerBackend::NvCheckpoints
                    || checkpoint_query::has_own_checkpoints(device) =>
            {
                let shared = Arc::clone(device);
                self.seen.add_checkpoints(
                    step(QUERY_LIMIT, move || checkpoint_query::ask(&shared)).flatten(),
                );
            }
            Trigger::Signal | Trigger::Requested if !device.is_lost() => {
                device.monitor.poll_now(POLL_LIMIT);
                self.seen = Observation::take(device, self.cause, self.room / 4);
            }
            _ => return,
        }
        self.remake();
    }

    /// The note comes before the report, which tells of it.
    fn add_shaders(&mut self) {
        if !self.author.is_wanted() {
            return;
        }
        let (device, dump) = (self.device, &mut self.dump);
        self.origin.add_resources(&mut dump.snapshot);
        self.in_flight = InFlight::find(dump, self.origin.bytes());
        self.in_flight.embed(&device.instance.settings, dump);
        let writers = super::writers::find(dump, self.origin.bytes());
        let snapshot = &mut dump.snapshot;
        if device.features.need_ticks() {
            let shared = Arc::clone(device);
            threads::within(LOCK_LIMIT, move || shared.features.tick(&shared));
        }
        device.features.add_to_snapshot(device, snapshot);
        let (shared, id) = (Arc::clone(device), self.author.incident.id);
        let is_sure = self.cause.doubt() == Doubt::None;
        let noted = Strike::of(snapshot, writers)
            .filter(|_| device.features.guard.obstacle.is_none())
            .and_then(|it| {
                step(QUERY_LIMIT, move || {
                    it.leave_note(&shared.instance, id, is_sure)
                })
            });
        snapshot.guard.get_or_insert_default().noted = noted.unwrap_or_default();
        if self.author.is_taken_back()
            || snapshot.is_reset_by_other()
            || snapshot.is_logged_as_others()
        {
            strikes::take_back(&device.instance, id);
        }
    }

    /// A pointer that was read may lead to a buffer that the snapshot does not list yet.
    fn add_values(&mut self) {
        let snapshot = &mut self.dump.snapshot;
        for _ in (0..MAX_POINTER_HOPS).take_while(|_| self.author.is_wanted()) {
            values::add(self.device, &self.in_flight, snapshot, self.origin.bytes());
            let known = snapshot.objects.len();
            self.origin.add_resources(snapshot);
            if snapshot.objects.len() == known {
                break;
            }
        }
    }

    fn add_memory(&mut self) {
        let (snapshot, shared) = (&mut self.dump.snapshot, Arc::clone(self.device));
        if let Some(totals) = compute(QUERY_LIMIT, move || heaps::add_up(&shared)) {
            (snapshot.memory.heaps, snapshot.memory.largest) = totals;
        }
        let shared = Arc::clone(self.device);
        let budgets = step(QUERY_LIMIT, move || heaps::ask_for_budgets(&shared)).flatten();
        for (heap, (budget, usage)) in snapshot
            .memory
            .heaps
            .iter_mut()
            .zip(budgets.unwrap_or_default())
        {
            (heap.budget, heap.usage) = (Some(budget), Some(usage));
        }
    }

    /// Before the shaders and the note: its log may hold a fault address, or clear this process.
    fn ask_system(&mut self) {
        let snapshot = &mut self.dump.snapshot;
        let question = system::Question::about(snapshot, self.seen.now);
        match step(QUERY_LIMIT, move || question.ask()) {
            Some(system) => snapshot.system = system,
            None => {
                snapshot.system.gap = Some("the system's log: it could not be read in time".into())
            }
        }
    }

    /// Either may end the process, so all that is known goes to disk before it.
    fn ask_driver_and_application(&mut self) {
        let (device, is_lost) = (self.device, self.cause.trigger == Trigger::DeviceLost);
        if faults::can_query(device, is_lost) {
            self.analyse_and_write(Some("the driver's fault query"));
            let shared = Arc::clone(device);
            match step(QUERY_LIMIT, move || faults::query(&shared, is_lost)).flatten() {
                Some(answer) => answer.add_to(&mut self.dump),
                None => (self.dump.snapshot.gaps)
                    .push("the driver did not answer the fault query in time".into()),
            }
            // A fault address changes which suspects are the likeliest.
            if (self.dump.snapshot.device_fault.as_ref()).is_some_and(|it| !it.addresses.is_empty())
            {
                self.add_shaders();
                self.add_values();
            }
        }
        if callbacks::can_add_to_dump(device) && self.author.is_wanted() {
            self.analyse_and_write(Some("the application's callbacks"));
            callbacks::add_to_dump(device, &self.in_flight, &mut self.dump);
        }
    }
}

/// vkCreateDevice itself returned the loss: there is no work to explain, but the driver is on file.
pub(super) fn run_without_device(instance: &Instance, hardware: &Hardware, cause: &Cause) {
    let snapshot = snapshot::surroundings(instance, hardware, cause);
    let (mut dump, author) = (
        Dump {
            snapshot,
            ..Dump::default()
        },
        Author::of(Incident::new(), Doubt::None),
    );
    contents::add_report(&instance.settings, &mut dump, 0);
    let complaint = (author.write(&dump, &instance.settings.output_dir))
        .unwrap_or_else(|it| Some(it.to_string()));
    author.path().iter().for_each(|path| make_room_for(path));
    tell_user(cause, &author.path(), complaint.as_slice());
}

/// From the file, which has all that the callbacks gave.
pub(super) fn mark_recovered(instance: &Arc<Instance>, Recovery { path, after, bytes }: Recovery) {
    let instance = Arc::clone(instance);
    compute(RECOVERY_LIMIT, move || {
        let size = path.metadata().ok()?.len() as usize;
        let needed = bytes.saturating_add(size).saturating_mul(2);
        let mut dump = memory::fits(needed).then(|| Dump::read(&path).ok())??;
        dump.snapshot.recovered_after_ms = Some(after.as_millis() as u64);
        if let Some(guard) = &mut dump.snapshot.guard {
            guard.findings.retain(|it| !it.still_running);
            guard.noted.clear();
        }
        contents::add_report(&instance.settings, &mut dump, bytes);
        dump.replace(&path).ok()?;
        log::warn(format_args!(
            "the stalled work has ended; marked {} as recovered",
            path.display()
        ));
        Some(())
    });
    memory::set_reserve_aside();
}

fn tell_user(cause: &Cause, path: &Option<PathBuf>, complaints: &[String]) {
    let what = match cause.trigger {
        Trigger::Guard if cause.findings.are_breakpoints() => "a shader reached the breakpoint",
        Trigger::DeviceLost => "the device was lost",
        Trigger::Reset => "the driver cut work short in a reset",
        Trigger::Watchdog => "submitted work shows no progress",
        Trigger::Signal => "a fatal signal arrived",
        Trigger::Guard => "a guarded shader did something wrong",
        Trigger::Requested => "a dump was requested",
    };
    match path {
        Some(path) => {
            complaints.iter().for_each(log::warn);
            log::warn(format_args!("{what}; wrote {}", path.display()));
        }
        None => log::warn(format_args!(
            "{what}, and no dump could be written: {}",
            complaints.first().map_or("", String::as_str)
        )),
    }
}

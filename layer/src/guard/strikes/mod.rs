//! Two strikes: a crash notes its suspects, and the next start guards them.

pub mod compiling;
pub mod note;

use std::path::PathBuf;
use std::time::Duration;

use crashtrace_dump::{SignalOrigin, Snapshot, Trigger};
use crashtrace_manifest::Guard as Setting;
use parking_lot::Mutex;

use crate::device::Device;
use crate::instance::Instance;
use crate::{log, threads};
use note::Note;

const STALL_TICK: Duration = Duration::from_millis(25);

/// What a stall has added to the note, to be taken back if the work ends after all.
#[derive(Default)]
pub struct Strikes(Mutex<Vec<Stall>>);

struct Stall {
    /// Each stalled queue's position, and the serial of its oldest submission.
    stuck: Vec<(u32, u64)>,
    added: Vec<String>,
}

pub fn note_path(instance: &Instance) -> PathBuf {
    note::path(&instance.settings.output_dir, &instance.application)
}

/// A crash that the GPU's work may have caused.
pub struct Strike {
    /// Of the shaders in flight, the likeliest first.
    hashes: Vec<String>,
    /// As in `Stall`; `None` unless the watchdog fired.
    stuck: Option<Vec<(u32, u64)>>,
}

impl Strike {
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        let is_strike = match snapshot.trigger {
            Trigger::DeviceLost | Trigger::Watchdog => true,
            Trigger::Signal => (snapshot.signal.as_ref())
                .is_some_and(|signal| signal.origin != SignalOrigin::Application),
            Trigger::Guard | Trigger::Requested => false,
        };
        let stalled = (0..).zip(&snapshot.queues).filter(|(_, it)| it.stalled);
        let stuck =
            stalled.filter_map(|(position, it)| Some((position, it.submissions.first()?.serial)));
        (is_strike && !snapshot.shaders.is_empty()).then(|| Self {
            hashes: snapshot.shaders.iter().map(|it| it.hash.clone()).collect(),
            stuck: (snapshot.trigger == Trigger::Watchdog).then(|| stuck.collect()),
        })
    }

    /// Gives the hashes that the next start will guard.
    pub fn leave_note(self, device: &Device) -> Vec<String> {
        if device.instance.settings.guard != Setting::Suspects
            || device.capabilities.guard_gap.is_some()
        {
            return Vec::new();
        }
        let Self { hashes, stuck } = self;
        // Held while the file changes, so that an earlier stall is not taken back in between.
        let mut stalls = device.strikes.0.lock();
        let path = note_path(&device.instance);
        let changed = Note::change(&path, |note| {
            let is_provisional = |hash| stalls.iter().any(|stall| stall.added.contains(hash));
            let is_new = |hash: &_| !note.holds(hash);
            let added =
                (hashes.iter()).filter(|hash| is_new(hash.as_str()) || is_provisional(hash));
            let added: Vec<String> = added.cloned().collect();
            note.add(&hashes, note::now());
            let is_of_this_crash = |hash: &&str| hashes.iter().any(|own| own == hash);
            let noted = note.suspects().filter(is_of_this_crash).map(Into::into);
            (added, noted.collect())
        });
        let (added, noted) = changed.unwrap_or_else(|error| {
            log::info(format_args!("cannot write {}: {error}", path.display()));
            Default::default()
        });
        for stall in stalls.iter_mut() {
            stall.added.retain(|hash| !hashes.contains(hash));
        }
        if let Some(stuck) = stuck.filter(|_| !added.is_empty()) {
            stalls.push(Stall { stuck, added });
            watch_stalls(device);
        }
        noted
    }
}

fn watch_stalls(device: &Device) {
    let Some(device) = device.share() else { return };
    threads::spawn("crashtrace-note", move || {
        while device.while_alive(|| review_stalls(&device)) == Some(true) {
            std::thread::sleep(STALL_TICK);
        }
    });
}

/// Takes back what the stalls that have ended had noted. Says whether one may yet end.
pub fn review_stalls(device: &Device) -> bool {
    let mut stalls = device.strikes.0.lock();
    if device.crashes.is_lost() {
        return false;
    }
    let has_ended = |stall: &mut Stall| {
        let is_stuck = |(queue, serial): &(u32, u64)| device.queues.is_pending(*queue, *serial);
        !stall.stuck.iter().any(is_stuck)
    };
    for stall in stalls.extract_if(.., has_ended) {
        _ = Note::change(&note_path(&device.instance), |note| {
            note.remove(&stall.added)
        });
    }
    !stalls.is_empty()
}

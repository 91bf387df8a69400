//! Two strikes: a crash notes its suspects, and the next start guards them.

pub mod compiling;
pub mod note;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crashtrace_dump::{GuardFinding, GuardFindingKind, SignalOrigin, Snapshot, Trigger};
use crashtrace_manifest::Guard as Setting;
use note::{Chosen, Crash, Note};
use parking_lot::Mutex;

use crate::vk::{Instance, launcher, log, os};

pub fn note_path(instance: &Instance) -> PathBuf {
    note::path(&instance.settings.output_dir, &instance.application)
}

fn change<T>(path: &Path, change: impl FnOnce(&mut Note) -> T) -> Option<T> {
    let complain = |error: &_| log::info(format_args!("cannot write {}: {error}", path.display()));
    Note::change(path, change).inspect_err(complain).ok()
}

/// A crash that the GPU's work may have caused.
pub struct Strike(Crash);

impl Strike {
    /// The snapshot has its shaders, and says which of them ran guarded. `writers` may have supplied their data.
    pub fn of(snapshot: &Snapshot, mut writers: Vec<String>) -> Option<Self> {
        let is_strike = match snapshot.trigger {
            Trigger::DeviceLost | Trigger::Reset => {
                !snapshot.is_reset_by_other() && !snapshot.is_logged_as_others()
            }
            Trigger::Watchdog => true,
            Trigger::Signal => (snapshot.signal.as_ref())
                .is_some_and(|signal| signal.origin != SignalOrigin::Application),
            Trigger::Guard | Trigger::Requested => false,
        };
        let guard = snapshot.guard.as_ref().filter(|_| is_strike)?;
        let hashes = snapshot.shaders.iter().map(|it| it.hash.clone());
        // A stall of the guard's own making must not keep its shader guarded.
        let mut suspects: Vec<_> = hashes
            .filter(|it| !guard.maybe_compiling.contains(it))
            .collect();
        let shows_nothing = |hash: &&String| guard.findings.iter().all(|it| it.shader != **hash);
        // While a suspect has yet to be guarded, or another has a long loop, that one is likelier.
        let is_covered = |hash: &String| {
            guard.guarded.contains(hash) || guard.unguarded.iter().any(|it| it.hash == *hash)
        };
        let is_any_of_them = snapshot.shaders.iter().all(|it| is_covered(&it.hash))
            && !guard.findings.iter().any(|it| it.still_running);
        let may_be_slowed = |hash: &&String| {
            let own = || guard.findings.iter().filter(|it| it.shader == **hash);
            snapshot.trigger != Trigger::Signal
                && own().all(|it| it.still_running || it.ambiguous)
                && (is_any_of_them || own().any(|it| it.still_running))
        };
        let slowed = suspects.iter().filter(|it| guard.guarded.contains(it));
        let slowed = slowed.filter(may_be_slowed).cloned().collect();
        writers.retain(|it| {
            !suspects.is_empty() && !snapshot.shaders.iter().any(|known| known.hash == *it)
        });
        suspects.extend(writers);
        (!suspects.is_empty()).then(|| {
            Self(Crash {
                unix_time: note::now(),
                suspects,
                slowed,
                tried: guard
                    .guarded
                    .iter()
                    .filter(shows_nothing)
                    .cloned()
                    .collect(),
            })
        })
    }

    /// Gives the hashes that the next start will guard. Unless it `is_sure`, it can be taken back.
    pub fn leave_note(self, instance: &Instance, incident: u64, is_sure: bool) -> Vec<String> {
        if instance.settings.guard != Setting::Suspects {
            return Vec::new();
        }
        let (Self(crash), process) = (self, std::process::id());
        let noted = change(&note_path(instance), |note| {
            // Or an older stall would be counted after this crash.
            note.settle_stalls(|other| other != process && !os::is_running(other));
            note.remove_stall(process, incident);
            match is_sure {
                true => note.add(&crash),
                false => note.add_stall(process, incident, &crash),
            }
            note.suspects()
        });
        let mut noted = noted.unwrap_or_default();
        noted.retain(|hash| crash.suspects.contains(hash));
        noted
    }
}

/// The incident was no crash.
pub fn take_back(instance: &Instance, incident: u64) {
    if instance.settings.guard == Setting::Suspects {
        change(&note_path(instance), |note| {
            note.remove_stall(std::process::id(), incident)
        });
    }
}

/// The notes for which this process has begun a run, however many devices it makes.
static RUNS: Mutex<Vec<(u32, PathBuf)>> = Mutex::new(Vec::new());

/// Called when the application first makes a pipeline: a device that only probes is no run.
pub(super) fn begin_run(path: &Path) {
    let (run, mut runs) = ((std::process::id(), path.to_owned()), RUNS.lock());
    if !runs.contains(&run) {
        change(path, |note| {
            note.settle_stalls(|process| process == run.0 || !os::is_running(process));
            note.begin_run();
        });
        runs.push(run);
    }
}

pub(super) fn end_run(path: &Path) {
    change(path, Note::retire_clean);
    compiling::finish(path);
}

/// The same for the same bug in one shader.
fn key_of(finding: &GuardFinding) -> String {
    let GuardFinding {
        kind,
        entry_point,
        site,
        ..
    } = finding;
    format!(
        "{kind:?} at {entry_point}:{}:{}",
        site.function, site.instruction
    )
}

fn choice_of(finding: &GuardFinding) -> Chosen {
    Chosen {
        finding: key_of(finding),
        invocation: finding.invocation_id(),
    }
}

/// Whether an earlier run has dumped this finding, and no new dump is needed. `chosen` has the
/// invocations whose long logs this run is to bring.
pub(super) fn is_on_file(
    path: &Path,
    chosen: &BTreeMap<String, Chosen>,
    finding: &GuardFinding,
) -> bool {
    let key = key_of(finding);
    if finding.kind == GuardFindingKind::Breakpoint
        || chosen.get(&finding.shader) == Some(&choice_of(finding))
    {
        return false;
    }
    let name = change(path, |note| {
        // The chosen one may never go wrong again.
        if let Some(Some(waiting)) = note.chosen_in(&finding.shader)
            && waiting.finding == key
        {
            *waiting = choice_of(finding);
        }
        note.add_finding(&finding.shader, &key, None);
        note.dump_of(&finding.shader, &key).cloned()
    });
    let name = name.flatten();
    let Some(dump) = name
        .as_ref()
        .and_then(|it| Some(path.with_file_name(Path::new(it).file_name()?)))
    else {
        return false;
    };
    // Whoever waits for this run's dumps must not take it for a clean one.
    if launcher::is_listening() && !dump.is_file() {
        return false;
    }
    launcher::tell(&dump);
    log::warn(format_args!(
        "a guarded shader did the same wrong as in {}",
        dump.display()
    ));
    true
}

pub(super) fn note_findings<'a>(
    path: &Path,
    findings: impl Iterator<Item = &'a GuardFinding>,
    dump: &Path,
) {
    let name = dump.file_name().and_then(|name| name.to_str());
    change(path, |note| {
        for it in findings.filter(|it| it.kind != GuardFindingKind::Breakpoint) {
            note.add_finding(&it.shader, &key_of(it), name);
            match (note.chosen_in(&it.shader), &it.recording) {
                (Some(chosen), Some(log)) if log.is_chosen_next => *chosen = Some(choice_of(it)),
                (Some(chosen), _) => drop(chosen.take_if(|chosen| chosen.finding == key_of(it))),
                _ => {}
            }
        }
    });
}

//! The note that a crash leaves in the output folder for the application's next start.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use crashtrace_dump::{Application, safe_file_name, write_whole};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::vk::{os, threads};

const VERSION: u32 = 1;
const MAX_SHADERS: usize = 64;
const MAX_BYTES: u64 = 1 << 20;
const MAX_AGE_SECONDS: u64 = 14 * 24 * 3600;
const TURN_LIMIT: Duration = Duration::from_secs(2);
/// Some other tool may hold the folder's lock for as long as it likes.
const FOLDER_LIMIT: Duration = Duration::from_millis(300);
const MAX_CLEAN_RUNS: u32 = 3;
const MAX_TRIED: usize = 4096;
const MAX_FINDINGS: usize = 32;
const MAX_STALLS: usize = 8;
/// One death may have been the user's doing; after this many, guarding the shader is what kills.
const MAX_DEATHS: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    version: u32,
    /// Those of the latest crash first, and of each crash the likeliest first.
    shaders: Vec<NotedShader>,
    /// Kept apart while their process runs, so that taking one back leaves the rest as it was.
    stalls: Vec<Stall>,
    /// Shaders that ran guarded in a crash and showed nothing, the latest first.
    tried: Vec<String>,
}

/// The suspects of a dump that may yet turn out to be no crash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Stall {
    process: u32,
    incident: u64,
    crash: Crash,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub unix_time: u64,
    /// The likeliest first.
    pub suspects: Vec<String>,
    /// Those of them that ran guarded and showed nothing.
    pub tried: Vec<String>,
    /// Those that ran guarded in a stall or a loss, and made no bad access. A guard slows a shader,
    /// so it may be what passed a time limit, and would do so at every start.
    pub slowed: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct NotedShader {
    hash: String,
    unix_time: u64,
    /// Guarded runs begun since it last was a suspect or had a finding.
    clean_runs: u32,
    /// Those that are on file, each with the name of its dump.
    findings: BTreeMap<String, String>,
    /// Runs that ended while the driver compiled its guarded form.
    deaths: u32,
    chosen: Option<Chosen>,
}

/// An invocation that read more than a short log holds before that finding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chosen {
    pub finding: String,
    pub invocation: [u32; 3],
}

pub fn path(folder: &Path, application: &Application) -> PathBuf {
    let mut name = safe_file_name(&application.name);
    // Many programs give the name of their engine or of a translation layer.
    if application.executable != application.name {
        name = format!("{name}-{}", safe_file_name(&application.executable));
    }
    folder.join(format!("{name}.ctnote"))
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}

impl Note {
    /// A note that is absent, damaged or of another version is an empty one.
    pub fn read(path: &Path, now: u64) -> Self {
        let is_small_file = |found: fs::Metadata| found.is_file() && found.len() <= MAX_BYTES;
        let bytes = fs::metadata(path)
            .is_ok_and(is_small_file)
            .then(|| fs::read(path).ok());
        let mut note: Self = bytes
            .flatten()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .filter(|note: &Self| note.version == VERSION)
            .unwrap_or_default();
        note.shaders
            .retain(|entry| entry.unix_time.abs_diff(now) <= MAX_AGE_SECONDS);
        note.shaders.truncate(MAX_SHADERS);
        (note.stalls).retain(|it| it.crash.unix_time.abs_diff(now) <= MAX_AGE_SECONDS);
        note
    }

    /// Changes the note on disk; one that ends up empty is removed.
    pub fn change<T>(path: &Path, change: impl FnOnce(&mut Self) -> T) -> io::Result<T> {
        // Or one thread would undo another's change.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN
            .try_lock_for(TURN_LIMIT)
            .ok_or(io::ErrorKind::TimedOut)?;
        // So would another process. Where the folder cannot be locked, the change is still made.
        static IS_HELD_FOR_LONG: AtomicBool = AtomicBool::new(false);
        let limit = FOLDER_LIMIT * u32::from(!IS_HELD_FOR_LONG.load(Relaxed));
        let folder_turn = threads::retry(limit, || match os::FileTurn::try_take(path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            taken => Some(taken),
        });
        IS_HELD_FOR_LONG.store(folder_turn.is_none(), Relaxed);
        let before = Self::read(path, now());
        let mut note = before.clone();
        let outcome = change(&mut note);
        if note.shaders.is_empty() && note.stalls.is_empty() {
            _ = fs::remove_file(path);
        } else if note != before {
            note.version = VERSION;
            write_whole(path, &serde_json::to_vec_pretty(&note)?)?;
        }
        Ok(outcome)
    }

    /// The hashes to guard, the likeliest first, if no stall is taken back.
    pub fn suspects(&self) -> Vec<String> {
        let mut note = self.clone();
        note.settle_stalls(|_| true);
        note.retire_clean();
        let usable = note.shaders.into_iter().filter(|it| it.deaths < MAX_DEATHS);
        usable.map(|entry| entry.hash).collect()
    }

    pub fn add(&mut self, crash: &Crash) {
        self.tried.retain(|hash| !crash.tried.contains(hash));
        self.tried.splice(..0, crash.tried.iter().cloned());
        self.tried.truncate(MAX_TRIED);
        let newest = self.likeliest(crash).into_iter().map(|hash| {
            let earlier = self.shaders.iter().position(|entry| entry.hash == hash);
            NotedShader {
                hash,
                unix_time: crash.unix_time,
                clean_runs: 0,
                ..earlier
                    .map(|at| self.shaders.remove(at))
                    .unwrap_or_default()
            }
        });
        let newest: Vec<NotedShader> = newest.collect();
        self.shaders.splice(..0, newest);
        (self.shaders).retain(|it| !(it.findings.is_empty() && crash.slowed.contains(&it.hash)));
        self.shaders.truncate(MAX_SHADERS);
    }

    /// Of more than fit, those that have not been tried go first, so that all get their turn.
    fn likeliest(&self, crash: &Crash) -> Vec<String> {
        let mut hashes = crash.suspects.clone();
        if hashes.len() > MAX_SHADERS {
            let tried: HashSet<_> = self.tried.iter().chain(&crash.tried).collect();
            hashes.sort_by_key(|hash| tried.contains(hash));
        }
        hashes.truncate(MAX_SHADERS);
        hashes
    }

    pub fn add_stall(&mut self, process: u32, incident: u64, crash: &Crash) {
        let suspects = self.likeliest(crash);
        let crash = Crash {
            suspects,
            ..crash.clone()
        };
        self.remove_stall(process, incident);
        self.stalls.push(Stall {
            process,
            incident,
            crash,
        });
        (self.stalls).drain(..self.stalls.len().saturating_sub(MAX_STALLS));
    }

    pub fn remove_stall(&mut self, process: u32, incident: u64) {
        (self.stalls).retain(|it| (it.process, it.incident) != (process, incident));
    }

    /// A stall that its process never took back was a crash.
    pub fn settle_stalls(&mut self, has_ended: impl Fn(u32) -> bool) {
        let ended: Vec<_> = self
            .stalls
            .extract_if(.., |it| has_ended(it.process))
            .collect();
        ended.iter().for_each(|stall| self.add(&stall.crash));
    }

    /// The name of the dump that has this finding.
    pub fn dump_of(&self, hash: &str, finding: &str) -> Option<&String> {
        let entry = self.shaders.iter().find(|entry| entry.hash == hash)?;
        entry.findings.get(finding)
    }

    /// The run was not clean for this shader, which stays guarded.
    pub fn add_finding(&mut self, hash: &str, finding: &str, dump: Option<&str>) {
        if let Some(entry) = self.shaders.iter_mut().find(|entry| entry.hash == hash) {
            entry.clean_runs = 0;
            let has_room =
                entry.findings.len() < MAX_FINDINGS || entry.findings.contains_key(finding);
            (entry.findings).extend(
                dump.filter(|_| has_room)
                    .map(|it| (finding.into(), it.into())),
            );
        }
    }

    /// By hash.
    pub fn chosen(&self) -> BTreeMap<String, Chosen> {
        let entry = |it: &NotedShader| Some((it.hash.clone(), it.chosen.clone()?));
        self.shaders.iter().filter_map(entry).collect()
    }

    pub fn chosen_in(&mut self, hash: &str) -> Option<&mut Option<Chosen>> {
        let entry = self.shaders.iter_mut().find(|entry| entry.hash == hash)?;
        Some(&mut entry.chosen)
    }

    pub fn count_death(&mut self, was_compiling: impl Fn(&str) -> bool) {
        for entry in &mut self.shaders {
            entry.deaths = entry
                .deaths
                .saturating_add(was_compiling(&entry.hash).into());
        }
    }

    /// A run counts as clean from its start, since not every run has an end that the layer sees.
    pub fn begin_run(&mut self) {
        self.retire_clean();
        (self.shaders.iter_mut())
            .for_each(|entry| entry.clean_runs = entry.clean_runs.saturating_add(1));
    }

    /// One that has killed the driver's compiler stays, so that it is not tried again.
    pub fn retire_clean(&mut self) {
        (self.shaders).retain(|it| it.clean_runs < MAX_CLEAN_RUNS || it.deaths >= MAX_DEATHS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hashes(range: std::ops::Range<u32>) -> Vec<String> {
        range.map(|number| format!("{number:032x}")).collect()
    }

    fn crash(suspects: Vec<String>, unix_time: u64) -> Crash {
        Crash {
            unix_time,
            suspects,
            ..Crash::default()
        }
    }

    #[test]
    fn no_other_process_gets_a_turn_during_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("game.ctnote");
        let try_turn = || {
            os::FileTurn::try_take(&path)
                .map(drop)
                .map_err(|it| it.kind())
        };
        let during = Note::change(&path, |_| try_turn()).unwrap();
        assert_eq!(
            (during, try_turn()),
            (Err(io::ErrorKind::WouldBlock), Ok(()))
        );
    }

    #[test]
    fn the_latest_crash_pushes_out_the_oldest() {
        let mut note = Note::default();
        note.add(&crash(hashes(0..60), 5));
        note.add(&crash(hashes(58..68), 6));
        assert_eq!(note.suspects(), [hashes(58..68), hashes(0..54)].concat());
    }

    #[test]
    fn each_of_too_many_suspects_gets_its_turn() {
        let (mut note, mut guarded) = (Note::default(), HashSet::new());
        for _ in 0..8 {
            let tried = note.suspects();
            note.add(&Crash {
                tried,
                ..crash(hashes(0..500), 5)
            });
            guarded.extend(note.suspects());
        }
        assert_eq!(guarded.len(), 500);
    }

    #[test]
    fn it_lapses_by_age_even_if_the_clock_went_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new folder/game.ctnote");
        let written = now();
        Note::change(&path, |note| note.add(&crash(hashes(0..1), written))).unwrap();
        let count = |time| Note::read(&path, time).suspects().len();
        assert_eq!(count(written + MAX_AGE_SECONDS), 1);
        assert_eq!(count(written + MAX_AGE_SECONDS + 1), 0);
        assert_eq!(count(written - MAX_AGE_SECONDS - 1), 0);
    }

    #[test]
    fn a_shader_retires_after_three_clean_runs_in_a_row() {
        let (mut note, both) = (Note::default(), hashes(0..2));
        note.add(&crash(both.clone(), 5));
        for _ in 0..3 {
            assert_eq!(note.suspects(), both);
            note.begin_run();
        }
        note.add_finding(&both[1], "a bad store", Some("a.ctdump"));
        assert_eq!(note.suspects(), both[1..]);
        assert_eq!(note.dump_of(&both[1], "a bad store").unwrap(), "a.ctdump");
    }

    #[test]
    fn a_stall_that_is_taken_back_leaves_no_trace() {
        let mut note = Note::default();
        note.add(&crash(hashes(0..60), 5));
        note.begin_run();
        let before = note.clone();
        note.add_stall(7, 1, &crash(hashes(50..90), 6));
        assert_eq!(note.suspects(), [hashes(50..90), hashes(0..24)].concat());
        note.remove_stall(7, 1);
        assert_eq!(note, before);
    }

    #[test]
    fn a_shader_that_killed_twice_stays_unguarded_after_another_crash() {
        let (mut note, both) = (Note::default(), hashes(0..2));
        note.add(&crash(both.clone(), 5));
        note.count_death(|hash| hash == both[0]);
        assert_eq!(note.suspects(), both);
        note.count_death(|hash| hash == both[0]);
        note.add(&crash(both.clone(), 6));
        assert_eq!(note.suspects(), both[1..]);
    }

    #[test]
    fn a_damaged_note_is_an_empty_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("game.ctnote");
        for text in [
            "",
            "{\"version\": 1, \"shaders\": [",
            "[1]",
            "{\"version\": 2}",
        ] {
            fs::write(&path, text).unwrap();
            assert_eq!(Note::read(&path, 0).shaders, []);
        }
        assert_eq!(Note::read(folder.path(), 0), Note::default());
    }
}

//! The note that a crash leaves in the output folder for the application's next start.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use crashtrace_dump::{Application, safe_file_name, write_whole};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_SHADERS: usize = 64;
const MAX_BYTES: u64 = 1 << 20;
const MAX_AGE_SECONDS: u64 = 14 * 24 * 3600;
/// One run may just not have got as far as the shader; after this many, it has changed.
const MAX_RUNS_WITHOUT: u32 = 3;
/// One death may have been the user's doing; after this many, guarding the shader is what kills.
const MAX_DEATHS: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    version: u32,
    /// Those of the latest crash first.
    shaders: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    hash: String,
    unix_time: u64,
    /// Guarded runs in a row that made pipelines, and none with this shader.
    runs_without: u32,
    /// Runs that ended while the driver compiled its guarded form.
    deaths: u32,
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
        note
    }

    /// Changes the note on disk; one that ends up empty is removed.
    pub fn change<T>(path: &Path, change: impl FnOnce(&mut Self) -> T) -> io::Result<T> {
        let before = Self::read(path, now());
        let mut note = before.clone();
        let outcome = change(&mut note);
        if note.shaders.is_empty() {
            _ = fs::remove_file(path);
        } else if note != before {
            note.version = VERSION;
            write_whole(path, &serde_json::to_vec_pretty(&note)?)?;
        }
        Ok(outcome)
    }

    /// The hashes to guard.
    pub fn suspects(&self) -> impl Iterator<Item = &str> {
        let usable = |entry: &&Entry| entry.deaths < MAX_DEATHS;
        let entries = self.shaders.iter().filter(usable);
        entries.map(|entry| entry.hash.as_str())
    }

    pub fn holds(&self, hash: &str) -> bool {
        self.shaders.iter().any(|entry| entry.hash == hash)
    }

    /// `hashes` has the likeliest first.
    pub fn add(&mut self, hashes: &[String], now: u64) {
        let renewed = |hash: &String| Entry {
            hash: hash.clone(),
            unix_time: now,
            runs_without: 0,
            deaths: (self.shaders.iter().find(|entry| entry.hash == *hash))
                .map_or(0, |entry| entry.deaths),
        };
        let newest: Vec<Entry> = hashes.iter().map(renewed).collect();
        self.remove(hashes);
        self.shaders.splice(..0, newest);
        self.shaders.truncate(MAX_SHADERS);
    }

    pub fn remove(&mut self, hashes: &[String]) {
        self.shaders.retain(|entry| !hashes.contains(&entry.hash));
    }

    pub fn count_death(&mut self, was_compiling: impl Fn(&str) -> bool) {
        for entry in &mut self.shaders {
            entry.deaths = entry
                .deaths
                .saturating_add(was_compiling(&entry.hash).into());
        }
    }

    /// A run has ended that looked for some of the shaders: `met` says whether it met each of those.
    pub fn count_run(&mut self, met: impl Fn(&str) -> Option<bool>) {
        for entry in &mut self.shaders {
            match met(&entry.hash) {
                Some(true) => entry.runs_without = 0,
                Some(false) => entry.runs_without = entry.runs_without.saturating_add(1),
                None => {}
            }
        }
        self.shaders
            .retain(|entry| entry.runs_without < MAX_RUNS_WITHOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hashes(range: std::ops::Range<u32>) -> Vec<String> {
        range.map(|number| format!("{number:032x}")).collect()
    }

    fn suspects(note: &Note) -> Vec<String> {
        note.suspects().map(Into::into).collect()
    }

    #[test]
    fn the_latest_crash_pushes_out_the_oldest() {
        let mut note = Note::default();
        note.add(&hashes(0..60), 5);
        note.add(&hashes(58..68), 6);
        assert_eq!(suspects(&note), [hashes(58..68), hashes(0..54)].concat());
    }

    #[test]
    fn it_lapses_by_age_even_if_the_clock_went_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new folder/game.ctnote");
        let written = now();
        Note::change(&path, |note| note.add(&hashes(0..1), written)).unwrap();
        let count = |time| Note::read(&path, time).suspects().count();
        assert_eq!(count(written + MAX_AGE_SECONDS), 1);
        assert_eq!(count(written + MAX_AGE_SECONDS + 1), 0);
        assert_eq!(count(written - MAX_AGE_SECONDS - 1), 0);
    }

    #[test]
    fn a_shader_lapses_after_three_runs_in_a_row_without_it() {
        let mut note = Note::default();
        note.add(&hashes(0..1), 5);
        for met in [Some(false), Some(false), Some(true), Some(false), None] {
            note.count_run(|_| met);
        }
        note.count_run(|_| Some(false));
        assert_eq!(note.suspects().count(), 1);
        note.count_run(|_| Some(false));
        assert_eq!(note.suspects().count(), 0);
    }

    #[test]
    fn a_shader_that_killed_twice_stays_unguarded_after_another_crash() {
        let (mut note, both) = (Note::default(), hashes(0..2));
        note.add(&both, 5);
        note.count_death(|hash| hash == both[0]);
        assert_eq!(suspects(&note), both);
        note.count_death(|hash| hash == both[0]);
        note.add(&both, 6);
        assert_eq!(suspects(&note), both[1..]);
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

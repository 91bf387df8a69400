//! Which shaders a device guards.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crashtrace_dump::Application;
use crashtrace_manifest::{Guard as Setting, Settings};
use crashtrace_shaderdb::ShaderHash;

use super::strikes::note::{Chosen, Note};
use super::strikes::{compiling, note, note_path};
use crate::vk::{Instance, log};

#[derive(Default)]
pub struct Plan {
    /// The starts of their hashes; the empty one stands for all.
    pub(super) prefixes: Vec<String>,
    /// The note that named them.
    pub(super) note: Option<PathBuf>,
    /// By hash, the invocations that it wants a long log of.
    pub(super) chosen: BTreeMap<String, Chosen>,
    /// Any shader may have the line of the `break` setting.
    has_break: bool,
}

impl Plan {
    /// `Err` says why this run guards nothing, though it was meant to.
    pub fn choose(instance: &Instance) -> Result<Self, String> {
        let plan = Self::wanted(&instance.settings, &instance.application);
        if plan.is_second_strike() && compiling::last_run_died(&note_path(instance)) {
            let why = "the last run ended while the driver compiled a guarded shader, so this one runs unguarded";
            log::warn(why);
            return Err(why.into());
        }
        Ok(plan)
    }

    pub fn wanted(settings: &Settings, application: &Application) -> Self {
        let mut chosen = BTreeMap::new();
        let (prefixes, note) = match &settings.guard {
            Setting::All => (vec![String::new()], None),
            Setting::Hashes(hashes) => (hashes.clone(), None),
            Setting::Suspects => {
                let path = note::path(&settings.output_dir, application);
                let note = Note::read(&path, note::now());
                let mut hashes = note.suspects();
                hashes.retain(|text| text.parse::<ShaderHash>().is_ok());
                chosen = note.chosen();
                (hashes, Some(path))
            }
            _ => (Vec::new(), None),
        };
        let note = note.filter(|_| !prefixes.is_empty());
        Self {
            prefixes,
            note,
            chosen,
            has_break: settings.breakpoint.is_some(),
        }
    }

    pub fn is_second_strike(&self) -> bool {
        self.note.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.prefixes.is_empty() && !self.has_break
    }

    /// The starts of the hashes of the shaders that may be rewritten.
    pub(super) fn candidates(&self) -> Vec<String> {
        let all = self.has_break.then(String::new);
        self.prefixes.iter().cloned().chain(all).collect()
    }

    /// Whether it is guarded even without the line of the `break` setting.
    pub(super) fn guards(&self, hash: &str) -> bool {
        self.prefixes.iter().any(|start| hash.starts_with(start))
    }

    pub(super) fn is_noted(&self, hash: &str) -> bool {
        self.is_second_strike() && self.guards(hash)
    }

    /// Exact markers keep commands from overlapping. That could hide the race behind an earlier
    /// crash, and would cost a whole program many times its speed.
    pub(super) fn marks_exactly(&self) -> bool {
        !self.is_second_strike() && self.names_shaders()
    }

    pub(super) fn names_shaders(&self) -> bool {
        !self.has_break && self.prefixes.iter().all(|start| !start.is_empty())
    }

    /// The likeliest first.
    pub(super) fn earlier_suspects(&self) -> impl Iterator<Item = &String> {
        self.prefixes.iter().filter(|_| self.is_second_strike())
    }
}

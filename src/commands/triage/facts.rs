//! What a triage keeps of each dump. It is small, whatever the dump holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use crashtrace_analysis::Options;
use crashtrace_analysis::views::{Brief, brief};
use crashtrace_dump::{Dump, Parts, Salvaged};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::dump_files::{DumpFile, passing_identity};
use crate::render::escape::clipped;
use crate::render::report::{application_version, driver};

const MAX_KEYS: usize = 32;
const MAX_KEY_OR_VALUE_CHARACTERS: usize = 200;
const MAX_LABELS: usize = 32;
const MAX_NOTED_SHADERS: usize = 128;

#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub file: DumpFile,
    pub identity: u128,
    pub brief: Brief,
    pub gpu: String,
    pub driver: String,
    pub version: String,
    /// The application's own key/values. Of a key that is given twice, the last value.
    pub description: Vec<(String, String)>,
    pub unix_time: u64,
    pub simulated: bool,
    /// The shaders that this crash left for the next start to guard, each as a short hash.
    pub noted: Vec<u64>,
    /// The shaders that had a finding while they were guarded for an earlier crash.
    pub caught: Vec<u64>,
    /// How many shaders have their code in the file.
    pub shaders: usize,
    pub losses: Vec<String>,
}

impl Facts {
    pub fn read(file: DumpFile, shader_dbs: &[PathBuf]) -> Result<Self> {
        let Salvaged { dump, losses, .. } = file.read(Parts::Evidence)?;
        let snapshot = &dump.snapshot;
        let pairs = snapshot.description.iter().take(MAX_KEYS);
        let description: BTreeMap<_, _> = pairs
            .map(|(key, value)| (short(key), short(value)))
            .collect();
        let second_strike = snapshot.guard.iter().filter(|it| it.second_strike);
        Ok(Self {
            file,
            brief: short_brief(&dump, shader_dbs),
            gpu: clipped(&snapshot.device.name),
            driver: clipped(&driver(&snapshot.device)),
            version: clipped(&application_version(&snapshot.application)),
            description: description.into_iter().collect(),
            unix_time: snapshot.unix_time,
            simulated: snapshot.simulated,
            noted: short_hashes(snapshot.guard.iter().flat_map(|it| &it.noted)),
            caught: short_hashes(
                second_strike
                    .flat_map(|it| &it.findings)
                    .map(|it| &it.shader),
            ),
            shaders: dump.shaders.len(),
            losses,
            identity: passing_identity(dump.snapshot)?,
        })
    }
}

fn short(text: &str) -> String {
    match text.char_indices().nth(MAX_KEY_OR_VALUE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

fn short_hashes<'a>(shaders: impl Iterator<Item = &'a String>) -> Vec<u64> {
    let hashes = shaders.map(|it| xxh3_64(it.as_bytes()));
    hashes.take(MAX_NOTED_SHADERS).collect()
}

fn short_brief(dump: &Dump, shader_dbs: &[PathBuf]) -> Brief {
    // A debug twin adds names and lines, which no signature holds, so most dumps need no search.
    let mut listed = dump.snapshot.shaders.iter();
    let has_all_code = listed.all(|it| dump.shaders.contains_key(&it.hash));
    let options = Options {
        shader_dbs: match has_all_code && !dump.shaders.is_empty() {
            true => Vec::new(),
            false => shader_dbs.to_vec(),
        },
        ..Options::default()
    };
    let mut brief = brief(dump, &options);
    brief.summary = clipped(&brief.summary);
    // Labels that are never closed pile up in front.
    let outer = brief.labels.len().saturating_sub(MAX_LABELS);
    brief.labels.drain(..outer);
    brief
}

//! What `upload` asks of a worker process, and how that answers.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use crashtrace_dump::{DumpId, Parts};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::commands::report::Options;
use crate::commands::worker::{self, Worker, in_one_line};
use crate::dump_files::{DumpFile, dumps_at, identity};
use crate::sentry::EventId;
use crate::sentry::event::event;

#[derive(Serialize, Deserialize)]
enum Question {
    List(OsString),
    Read(DumpFile),
}

/// The one who asks knows which it gets.
#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Listing(Listing),
    Reading(Box<Reading>),
}

/// The dumps at one path, each with its id or why it has none.
pub type Listing = Vec<(DumpFile, Result<DumpId, String>)>;

#[derive(Serialize, Deserialize)]
pub struct Reading {
    /// As it was after the reading.
    pub dump: DumpId,
    pub event_id: EventId,
    pub event: Value,
    pub is_recovered: bool,
    pub is_damaged: bool,
    pub lacking_symbols: Vec<String>,
    /// Its program may yet replace it, or take it back.
    pub may_still_change: bool,
}

pub struct Reader(Worker);

impl Reader {
    pub fn new(options: &Options) -> Self {
        Self(Worker::new("upload-worker", options))
    }

    pub fn list(&mut self, path: &Path) -> Result<Listing, String> {
        self.ask(&Question::List(path.into()))
    }

    pub fn read(&mut self, file: &DumpFile) -> Result<Reading, String> {
        self.ask(&Question::Read(file.clone()))
    }

    fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, String> {
        self.0.ask(question).map_err(in_one_line)?
    }
}

pub fn serve() -> anyhow::Result<ExitCode> {
    worker::serve(|question, options| {
        Ok(match question {
            Question::List(path) => Answer::Listing(listing(path.as_ref())?),
            Question::Read(file) => Answer::Reading(Box::new(reading(&file, options)?)),
        })
    })
}

fn id_of(file: &DumpFile) -> anyhow::Result<DumpId> {
    Ok(DumpId::of(file.open()?)?)
}

fn listing(path: &Path) -> anyhow::Result<Listing> {
    let with_id = |file| {
        let id = id_of(&file).map_err(in_one_line);
        (file, id)
    };
    Ok(dumps_at(path)?.into_iter().map(with_id).collect())
}

/// The dump's own report is never looked at: it is a stranger's word, and lacks the studio's sources.
fn reading(file: &DumpFile, options: &Options) -> anyhow::Result<Reading> {
    let salvaged = file.read(Parts::Evidence)?;
    let snapshot = &salvaged.dump.snapshot;
    // Before the id: a process that is gone by now has made its last change by then.
    let may_still_change = snapshot.may_still_change();
    let report = options.report(&salvaged.dump, &salvaged.losses);
    Ok(Reading {
        dump: id_of(file)?,
        event_id: EventId::from_hash(identity(snapshot)?),
        event: event(&report),
        is_recovered: report.recovered,
        is_damaged: !salvaged.losses.is_empty(),
        lacking_symbols: options.lacking_symbols(&report).cloned().collect(),
        may_still_change,
    })
}

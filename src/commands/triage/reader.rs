//! What `triage` asks of a worker process, and how that answers.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::example::Example;
use super::facts::Facts;
use crate::commands::report::Options;
use crate::commands::worker;
use crate::dump_files::{DumpFile, dumps_at};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// For the facts of the one dump there, or else for what it holds.
    Path(OsString),
    Facts(DumpFile),
    Example {
        file: DumpFile,
        wants_page: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Facts(Box<Facts>),
    Holds(Vec<DumpFile>),
    Example(Box<Example>),
}

impl Request {
    pub fn name(&self) -> PathBuf {
        match self {
            Self::Path(path) => path.into(),
            Self::Facts(file) | Self::Example { file, .. } => file.name(),
        }
    }
}

pub fn serve() -> Result<ExitCode> {
    let mut shader_dbs = None;
    worker::serve(|request, options| {
        let shader_dbs = shader_dbs.get_or_insert_with(|| options.all_shader_dbs());
        answer(request, options, shader_dbs)
    })
}

/// The dump's own report is never looked at: it is a stranger's word, and may be an older release's.
fn answer(request: Request, options: &Options, shader_dbs: &[PathBuf]) -> Result<Answer> {
    Ok(match request {
        Request::Path(path) => match <[_; 1]>::try_from(dumps_at(path.as_ref())?) {
            Ok([only]) => answer(Request::Facts(only), options, shader_dbs)?,
            Err(dumps) => Answer::Holds(dumps),
        },
        Request::Facts(file) => Answer::Facts(Box::new(Facts::read(file, shader_dbs)?)),
        Request::Example { file, wants_page } => {
            Answer::Example(Box::new(Example::read(&file, wants_page, options)?))
        }
    })
}

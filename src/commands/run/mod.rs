//! `crashtrace run`.

mod flags;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use crashtrace_dump::{Dump, Parts};

use super::report;
use crate::loader::launch::Below;
use crate::loader::supervise::{Finished, supervise};
use crate::loader::wait::end_like;
pub use flags::SettingFlags;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: SettingFlags,
    /// Exit with status 1 if the program exits with 0 but has left a dump, a recovered stall aside
    #[arg(long)]
    fail_on_dump: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let finished = supervise(command(&args.command, &args.settings)?, Below::Nothing)?;
    print_reports(&finished, &args.settings);
    if finished.dumps.is_empty() && args.settings.has("break") {
        crate::render::terminal::note(
            "crashtrace: no dump was written, so no invocation was seen at that line",
        );
    }
    if args.fail_on_dump
        && finished.status.success()
        && let Some(dump) = finished.dumps.iter().find(|dump| !is_recovered(dump))
    {
        bail!("the program exited with 0, but left {}", dump.display());
    }
    Ok(end_like(finished.status))
}

fn is_recovered(dump: &Path) -> bool {
    Dump::salvage(dump, Parts::Evidence)
        .is_ok_and(|it| it.dump.snapshot.recovered_after_ms.is_some())
}

/// The program with its arguments, and the flags as its environment.
pub fn command(words: &[OsString], settings: &SettingFlags) -> Result<Command> {
    let (program, arguments) = words.split_first().context("no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments).envs(settings.variables()?);
    if crashtrace_manifest::disabled_by_environment() {
        crate::render::terminal::print_error(&anyhow::anyhow!(
            "CRASHTRACE_DISABLE is set, so the layer stays off"
        ));
    }
    Ok(command)
}

pub fn print_reports(finished: &Finished, settings: &SettingFlags) {
    let options = report::Options {
        shader_dbs: settings.shader_dbs(),
        loaded_modules: finished.modules.clone(),
        ..Default::default()
    };
    for dump in &finished.dumps {
        // The program's status is kept even so.
        if let Err(error) = report::print(dump, &options) {
            crate::render::terminal::print_error(&error);
        }
    }
}

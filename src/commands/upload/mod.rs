//! `crashtrace upload`: sends each dump once to a Sentry-compatible service.

mod found;
mod progress;
pub mod reader;
mod sender;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::error::ErrorKind;
use crashtrace_manifest::folders;

use super::report;
use crate::limits::Limits;
use crate::sentry::{Dsn, Failure, Service};
use found::Found;
use progress::Progress;
use reader::Reader;
use sender::{Outcome, Sender};

/// After this many failed requests in a row, the fault is taken to be the service's.
const MAX_FAILED_REQUESTS: u32 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Dumps, ZIPs that hold some, or folders to search for them, with all below
    #[arg(required = true, value_name = "DUMP|DIR")]
    paths: Vec<PathBuf>,
    /// The project's address, such as https://KEY@HOST/PROJECT; also SENTRY_DSN
    #[arg(long)]
    dsn: Option<String>,
    /// Also send stalls that ended well
    #[arg(long)]
    recovered: bool,
    /// Sit out a rate limit of up to this long; a longer one leaves the rest for the next run
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    wait: u32,
    /// Give up on a request that makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// A shader database, or a folder of .spv files, with the debug builds; also CRASHTRACE_SHADER_DB
    #[arg(long = "shader-db", value_name = "DIR")]
    shader_dbs: Vec<PathBuf>,
    /// A folder with the source files that shaders name but do not embed
    #[arg(long = "source-root", value_name = "DIR")]
    source_roots: Vec<PathBuf>,
    /// A folder with the program's builds, split debug files or PDBs, to name the frames of CPU stacks
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
    #[command(flatten)]
    limits: Limits,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = report::Options {
        shader_dbs: args.shader_dbs,
        source_roots: args.source_roots,
        symbols: args.symbols,
        limits: args.limits,
        ..Default::default()
    };
    let dsn = args.dsn.or_else(|| std::env::var("SENTRY_DSN").ok());
    let Some(dsn) = dsn.filter(|it| !it.is_empty()) else {
        let why = "upload needs --dsn DSN, or SENTRY_DSN\n";
        clap::Error::raw(ErrorKind::MissingRequiredArgument, why).exit()
    };
    let dsn = Dsn::parse(&dsn)?;
    // The error about such a path would show a DSN's key.
    let is_address = |it: &PathBuf| it.to_string_lossy().contains("://") && !it.exists();
    ensure!(
        !args.paths.iter().any(is_address),
        "an address was given in place of a dump; a DSN goes after --dsn"
    );
    options.check_folders()?;

    let (mut progress, mut reader) = (Progress::new()?, Reader::new(&options));
    let dumps = found::dumps(&args.paths, &mut reader, &mut progress)?;
    let [timeout, wait] = [args.timeout, args.wait].map(|it| Duration::from_secs(it.into()));
    let state = folders::state();
    let service = Service::new(dsn, timeout, wait, state.as_deref());
    let sender = Sender::new(service, reader, state, args.recovered);
    send_all(&dumps, sender, &mut progress);
    found::tidy_marks(&args.paths, &dumps);
    Ok(progress.finish())
}

fn send_all(dumps: &[Found], mut sender: Sender, progress: &mut Progress) {
    progress.start("sending", dumps.len());
    // Each with whether this is its second turn.
    let (mut dumps, mut failed_requests) =
        (VecDeque::from_iter(dumps.iter().map(|it| (it, false))), 0);
    while failed_requests < MAX_FAILED_REQUESTS
        && let Some((dump, is_back)) = dumps.pop_front()
    {
        let name = dump.file.name();
        match sender.send(dump, is_back, |text| progress.note(text)) {
            Ok((Outcome::Damaged, _)) => {
                dumps.push_back((dump, true));
                continue;
            }
            Ok((outcome, event)) => {
                if let Some(id) = event {
                    progress.sent(&name, outcome, id);
                    failed_requests = 0;
                }
                progress.count(outcome);
            }
            Err(Failure::Dump(why)) => progress.failed(&name, &why),
            Err(Failure::Request(why)) => {
                progress.failed(&name, &why);
                failed_requests += 1;
            }
            Err(Failure::Service(why)) => {
                progress.failed(&name, &why);
                break;
            }
        }
        progress.step();
    }
    for (dump, _) in dumps {
        progress.count(sender.settled(dump).unwrap_or(Outcome::NotTried));
    }
}

//! `crashtrace debug`: the steps of a recorded invocation.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use crashtrace_analysis::views::{Stepping, stepping};
use crashtrace_dump::Parts;

use super::report;
use crate::dap::{self, Launch};
use crate::limits::Limits;
use crate::render::escape::terminal_safe_json;

#[derive(clap::Args)]
pub struct Args {
    /// A .ctdump file, a ZIP that holds one, or one that was unpacked
    #[arg(required_unless_present = "dap")]
    dump: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Serve an editor by the Debug Adapter Protocol, on standard input and output
    #[arg(long, conflicts_with = "format")]
    dap: bool,
    /// Which of the report's findings, from 1 [default: the first that has a log]
    #[arg(long, value_name = "NUMBER")]
    finding: Option<usize>,
    /// When to colour text; auto is on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t)]
    color: clap::ColorChoice,
    /// A shader database, or a folder of .spv files, with the debug builds; also CRASHTRACE_SHADER_DB
    #[arg(long = "shader-db", value_name = "DIR")]
    shader_dbs: Vec<PathBuf>,
    /// A folder with the source files that shaders name but do not embed
    #[arg(long = "source-root", value_name = "DIR")]
    source_roots: Vec<PathBuf>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let given = Launch {
        dump: args.dump,
        finding: args.finding,
        shader_db: args.shader_dbs,
        source_root: args.source_roots,
        stop_on_entry: false,
    };
    let open = |launch: &Launch| {
        let path = launch
            .dump
            .as_ref()
            .context("name the dump in the launch configuration's \"dump\"")?;
        let options = report::Options {
            shader_dbs: launch.shader_db.clone(),
            source_roots: launch.source_root.clone(),
            limits: args.limits,
            ..Default::default()
        };
        options.check_folders()?;
        read(path, &options, launch.finding)
    };
    if args.dap {
        dap::serve(
            std::io::stdin().lock(),
            std::io::stdout().lock(),
            &given,
            &open,
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let stepping = open(&given)?;
    let (format, output) = match args.format {
        Format::Text => (report::Format::Text, crate::render::steps::text(&stepping)),
        Format::Json => (
            report::Format::Json,
            terminal_safe_json(&serde_json::to_string_pretty(&stepping)?),
        ),
    };
    let options = report::Options {
        format,
        color: args.color,
        ..Default::default()
    };
    options.write(&output)?;
    Ok(ExitCode::SUCCESS)
}

pub fn read(
    path: &Path,
    options: &report::Options,
    finding: Option<usize>,
) -> anyhow::Result<Stepping> {
    options.limits.reading(path, || {
        let dump = report::salvage(path, Parts::AllButReport)?.dump;
        stepping(&dump, &options.sources(), finding)
            .map_err(|why| anyhow!("{}: {why}", path.display()))
    })
}

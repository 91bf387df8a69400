//! `crashtrace report`: reads a dump afresh and prints what it shows.

mod context;
mod page;
mod source;
mod suspects;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use crashtrace_analysis::analyze;
use crashtrace_dump::Dump;

use crate::decompile::ChildDecompiler;
pub use page::escaped;

#[derive(clap::Args)]
pub struct Args {
    /// A .ctdump file
    dump: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, Default)]
pub struct Options {
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// A shader database, or a folder of .spv files, with the debug builds; also CRASHTRACE_SHADER_DB
    #[arg(long = "shader-db", value_name = "DIR")]
    pub shader_dbs: Vec<PathBuf>,
    /// A folder with the source files that shaders name but do not embed
    #[arg(long = "source-root", value_name = "DIR")]
    pub source_roots: Vec<PathBuf>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    for folder in args
        .options
        .shader_dbs
        .iter()
        .chain(&args.options.source_roots)
    {
        let metadata = folder
            .metadata()
            .with_context(|| format!("cannot read {}", folder.display()))?;
        ensure!(metadata.is_dir(), "{} is not a folder", folder.display());
    }
    print(&args.dump, &args.options)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the report of the dump at `path` to standard output.
pub fn print(path: &Path, options: &Options) -> anyhow::Result<()> {
    let dump = Dump::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let report = analyze(
        &dump,
        &crashtrace_analysis::Options {
            shader_dbs: options
                .shader_dbs
                .iter()
                .cloned()
                .chain(configured_databases())
                .collect(),
            source_roots: options.source_roots.clone(),
            decompiler: Some(Box::new(ChildDecompiler::new())),
            ..Default::default()
        },
    );
    let output = match options.format {
        Format::Text => text::render(&report),
        Format::Json => page::terminal_safe_json(&serde_json::to_string_pretty(&report)?),
    };
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(output.as_bytes())
        .and_then(|()| stdout.flush())
    {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

/// Those of the `shader_db` setting, as the layer would read it.
fn configured_databases() -> Vec<PathBuf> {
    let (settings, _warnings) = crashtrace_manifest::Settings::load(&[]);
    settings.shader_db
}

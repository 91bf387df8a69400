//! `crashtrace report`: reads a dump afresh and prints what it shows.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;

use anstream::AutoStream;
use anyhow::{Context, anyhow, ensure};
use crashtrace_analysis::views::{Overview, overview};
use crashtrace_analysis::{Report, analyze};
use crashtrace_dump::{Dump, Parts, Salvaged};

use crate::decompile::ChildDecompiler;
use crate::limits::Limits;
use crate::render::escape::{clipped, terminal_safe_json};
use crate::render::report::{html, text};
use crate::symbols::{self, Search};

#[derive(clap::Args)]
pub struct Args {
    /// A .ctdump file, a ZIP that holds one, or one that was unpacked
    dump: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, Default)]
pub struct Options {
    /// html is one page that needs no other file
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// When to colour text; auto is on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t)]
    pub color: clap::ColorChoice,
    /// A shader database, or a folder of .spv files, with the debug builds; also CRASHTRACE_SHADER_DB
    #[arg(long = "shader-db", value_name = "DIR")]
    pub shader_dbs: Vec<PathBuf>,
    /// A folder with the source files that shaders name but do not embed
    #[arg(long = "source-root", value_name = "DIR")]
    pub source_roots: Vec<PathBuf>,
    /// A folder with the program's builds, split debug files or PDBs, to name the frames of CPU stacks
    #[arg(long, value_name = "DIR")]
    pub symbols: Vec<PathBuf>,
    /// The files that a program which has just run was loaded from.
    #[arg(skip)]
    pub loaded_modules: Vec<PathBuf>,
    #[arg(skip)]
    pub symbol_search: OnceLock<Search>,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Html,
}

impl Options {
    pub fn check_folders(&self) -> anyhow::Result<()> {
        for folder in [&self.shader_dbs, &self.source_roots, &self.symbols]
            .into_iter()
            .flatten()
        {
            let metadata = folder
                .metadata()
                .with_context(|| format!("cannot read {}", folder.display()))?;
            ensure!(metadata.is_dir(), "{} is not a folder", folder.display());
        }
        Ok(())
    }

    /// With those of the `shader_db` setting, as the layer would read it.
    pub fn all_shader_dbs(&self) -> Vec<PathBuf> {
        let (settings, _warnings) = crashtrace_manifest::Settings::load(&[]);
        [self.shader_dbs.clone(), settings.shader_db].concat()
    }

    /// With all that these options can add. `losses` are those of a damaged dump.
    pub fn report(&self, dump: &Dump, losses: &[String]) -> Report {
        let mut report = analyze(dump, &self.sources());
        report.missing.splice(..0, losses.iter().cloned());
        self.name_frames(&mut report);
        report
    }

    /// As `report`, for a page.
    pub fn overview(&self, dump: &Dump) -> Overview {
        let mut overview = overview(dump, &self.sources());
        self.name_frames(&mut overview.report);
        overview
    }

    /// Why the folders of `--symbols` gave a report no lines.
    pub fn lacking_symbols<'a>(&self, report: &'a Report) -> impl Iterator<Item = &'a String> {
        symbols::lacks(report).filter(|_| !self.symbols.is_empty())
    }

    pub fn sources(&self) -> crashtrace_analysis::Options {
        crashtrace_analysis::Options {
            shader_dbs: self.all_shader_dbs(),
            source_roots: self.source_roots.clone(),
            decompiler: Some(Box::new(ChildDecompiler::new())),
            ..Default::default()
        }
    }

    fn name_frames(&self, report: &mut Report) {
        let search =
            (self.symbol_search).get_or_init(|| Search::new(&self.symbols, &self.loaded_modules));
        symbols::resolve(report, search, &self.source_roots);
    }

    /// To standard output. Text loses its colours where they are not wanted.
    pub fn write(&self, output: &str) -> anyhow::Result<()> {
        let stdout = io::stdout().lock();
        let mut stdout = match (self.format, self.color) {
            (Format::Text, clap::ColorChoice::Auto) => AutoStream::auto(stdout),
            (Format::Text, clap::ColorChoice::Always) => AutoStream::always(stdout),
            (Format::Text, clap::ColorChoice::Never) => AutoStream::never(stdout),
            (Format::Json | Format::Html, _) => AutoStream::always_ansi(stdout),
        };
        match stdout
            .write_all(output.as_bytes())
            .and_then(|()| stdout.flush())
        {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the report"),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.options.check_folders()?;
    print(&args.dump, &args.options)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the report of the dump at `path` to standard output.
pub fn print(path: &Path, options: &Options) -> anyhow::Result<()> {
    options.write(&options.limits.reading(path, || render(path, options))?)
}

/// Reads what is left of a dump, and warns of what is not.
pub fn salvage(path: &Path, parts: Parts) -> anyhow::Result<Salvaged> {
    let salvaged = crate::dump_files::one_dump(path)
        .and_then(|file| file.read(parts))
        .map_err(|error| anyhow!(clipped(&format!("{error:#}"))))
        .with_context(|| format!("cannot read {}", path.display()))?;
    if !salvaged.losses.is_empty() {
        let losses = salvaged.losses.join("; ");
        crate::render::terminal::print_error(&anyhow!("{}: {losses}", path.display()));
    }
    Ok(salvaged)
}

fn render(path: &Path, options: &Options) -> anyhow::Result<String> {
    let Salvaged { dump, losses, .. } = salvage(path, Parts::AllButReport)?;
    let report = || options.report(&dump, &losses);
    Ok(match options.format {
        Format::Text => text::render(&report()),
        Format::Json => terminal_safe_json(&serde_json::to_string_pretty(&report())?),
        Format::Html => html::render(&options.overview(&dump), &losses),
    })
}

//! `crashtrace triage`: many dumps, grouped by signature.

mod counts;
mod example;
mod facts;
pub mod groups;
mod html;
mod pool;
pub mod reader;
mod related;
mod site;
mod tally;
mod text;

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::report::{self, Format};
use crate::dump_files::{self, DumpFile};
use crate::render::escape::terminal_safe_json;
use crate::render::html::counted;
use crate::render::terminal::{note, print_error};
use groups::Triage;
use pool::Pool;
use reader::{Answer, Request};
use site::Site;
use tally::Tally;

/// Without a site, the largest this many groups get a source line, which costs a full report each.
const GROUPS_WITH_SOURCE: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Folders to search for dumps, with all below them; or dumps, or ZIPs of them
    #[arg(required = true, value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Also write SITE/index.html, linked to a report page for each group
    #[arg(short, long, value_name = "SITE")]
    out: Option<PathBuf>,
    /// How many dumps to read at once [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    #[command(flatten)]
    options: report::Options,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.options.check_folders()?;
    let found = dump_files::search(&args.paths)?;
    let mut site = args.out.map(Site::open).transpose()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let pool = Pool {
        size: args.jobs.map_or(cores, usize::from),
        options: &args.options,
    };

    let mut triage = read_all(&pool, found)?;
    read_examples(&pool, &mut triage, site.as_mut())?;
    if let Some(site) = site {
        let index = site.finish(&html::render(&triage))?;
        note(&format!("crashtrace: wrote {}", index.display()));
    }
    let output = match args.options.format {
        Format::Text => text::render(&triage),
        Format::Json => terminal_safe_json(&serde_json::to_string_pretty(&triage)?),
        Format::Html => html::render(&triage),
    };
    args.options.write(&output)?;
    Ok(ExitCode::SUCCESS)
}

/// It is drawn only where standard error is a terminal.
fn progress(length: usize, noun: &str) -> Result<ProgressBar> {
    let template = format!("{{wide_bar}} {{human_pos}}/{{human_len}} {noun}, {{eta}} left");
    let bar = ProgressBar::new(length as u64).with_finish(ProgressFinish::AndClear);
    Ok(bar.with_style(ProgressStyle::with_template(&template)?))
}

fn read_all(pool: &Pool, found: dump_files::Found) -> Result<Triage> {
    let (mut tally, mut passed_over) = (Tally::default(), found.passed_over);
    for (folder, error) in found.unreadable {
        tally.add_unreadable(folder, error.to_string());
    }
    let bar = progress(found.paths.len(), "dumps")?;
    let mut requests = Vec::from_iter(found.paths.into_iter().map(|it| Request::Path(it.into())));
    // The dumps of an archive that has several come in a second round, so that each has its own limits.
    while !requests.is_empty() {
        let mut inner: Vec<DumpFile> = Vec::new();
        pool.ask(&requests, |index, answer| {
            match answer {
                Ok(Answer::Facts(facts)) => tally.add(*facts),
                Ok(Answer::Holds(dumps)) => {
                    passed_over += usize::from(dumps.is_empty());
                    bar.inc_length(dumps.len() as u64);
                    inner.extend(dumps);
                }
                Ok(Answer::Example(_)) => {}
                Err(error) => tally.add_unreadable(requests[index].name(), error),
            }
            bar.inc(1);
            Ok(())
        })?;
        requests = inner.into_iter().map(Request::Facts).collect();
    }
    drop(bar);
    if passed_over > 0 {
        let files = counted(passed_over, "file");
        print_error(&anyhow!("passed over {files} with no dump"));
    }
    Ok(tally.finish())
}

fn read_examples(pool: &Pool, triage: &mut Triage, mut site: Option<&mut Site>) -> Result<()> {
    let wants_page = site.is_some();
    let largest = triage.groups.iter().take(GROUPS_WITH_SOURCE);
    let second_strikes: HashSet<_> = largest.filter_map(|it| it.second_strike.clone()).collect();
    let mut groups = Vec::new();
    for (index, group) in triage.groups.iter_mut().enumerate() {
        if wants_page || index < GROUPS_WITH_SOURCE || second_strikes.contains(&group.signature) {
            groups.push(group);
        }
    }
    let requests = Vec::from_iter(groups.iter().map(|it| Request::Example {
        file: it.example_file.clone(),
        wants_page,
    }));
    let bar = progress(requests.len(), "reports")?;
    pool.ask(&requests, |index, answer| {
        let group = &mut groups[index];
        match answer {
            Ok(Answer::Example(example)) => {
                (group.location, group.cpu_lines) = (example.location, example.cpu_lines);
                if let Some((site, page)) = site.as_mut().zip(example.page) {
                    group.page = Some(site.add_report(&group.signature, &page)?);
                }
            }
            Err(error) => group.example_error = Some(error),
            Ok(Answer::Facts(_) | Answer::Holds(_)) => {}
        }
        bar.inc(1);
        Ok(())
    })
}

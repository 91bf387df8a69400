//! `crashtrace extract`: what a dump holds, as files.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use crashtrace_dump::{Dump, Parts};
use crashtrace_shaderdb::{Database, Identity, Module, SourceView, TwinSearch};

use crate::decompile::ChildDecompiler;
use crate::limits::Limits;
use crate::output_folder::Output;
use crate::render::escape::printable;

/// Each costs a run of the decompiler.
const MAX_ENTRY_POINTS: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// A .ctdump file, a ZIP that holds one, or one that was unpacked
    dump: PathBuf,
    /// The folder to write to; no file in it is overwritten
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// A shader database, or a folder of .spv files, with debug builds; may be repeated
    #[arg(long, value_name = "DIR")]
    shader_db: Vec<PathBuf>,
    #[command(flatten)]
    limits: Limits,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let written = args.limits.reading(&args.dump, || extract(&args))?;
    // Only now, so that a reader that leaves early cannot cut the work short.
    for path in &written {
        writeln!(io::stdout(), "{}", printable(path))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn extract(args: &Args) -> anyhow::Result<Vec<PathBuf>> {
    let dump = crate::commands::report::salvage(&args.dump, Parts::All)?.dump;
    let databases = args
        .shader_db
        .iter()
        .map(Database::open)
        .collect::<Result<Vec<_>, _>>()?;
    let mut out = Output::new(args.out.clone());

    out.write(
        &["snapshot.json"],
        &serde_json::to_vec_pretty(&dump.snapshot)?,
    )?;
    if let Some(report) = &dump.report {
        out.write(&["report.json"], &serde_json::to_vec_pretty(report)?)?;
    }
    for (name, bytes) in &dump.attachments {
        out.write(&["attachments", name], bytes)?;
    }
    if let Some(bytes) = &dump.vendor_binary {
        out.write(&["vendor.bin"], bytes)?;
    }
    crate::compiled_code::write_of_dump(&mut out, &dump.snapshot)?;
    let listed = dump.snapshot.shaders.iter().map(|shader| &shader.hash);
    let hashes: BTreeSet<_> = listed
        .chain(dump.shaders.keys())
        .chain(dump.debug_shaders.keys())
        .collect();
    for hash in hashes {
        extract_shader(&dump, hash, &databases, &mut out)?;
    }
    let options = crate::commands::report::Options {
        shader_dbs: args.shader_db.clone(),
        ..Default::default()
    };
    crate::driver_bug::write(&mut out, &dump, &options.sources())?;
    Ok(out.written)
}

fn extract_shader(
    dump: &Dump,
    hash: &str,
    databases: &[Database],
    out: &mut Output,
) -> anyhow::Result<()> {
    let note =
        |text: String| crate::render::terminal::print_error(&anyhow!("shader {hash}: {text}"));
    let mut embedded = None;
    if let Some(bytes) = dump.shaders.get(hash) {
        out.write(&["shaders", &format!("{hash}.spv")], bytes)?;
        embedded = Module::parse(bytes)
            .inspect_err(|error| note(error.to_string()))
            .ok();
    }
    let twin = identity(dump, hash, embedded.as_ref()).and_then(|identity| {
        let mut search = TwinSearch::new(identity);
        if let Some(bytes) = dump.debug_shaders.get(hash) {
            search.try_code("the application's look-up callback", bytes);
        }
        databases
            .iter()
            .for_each(|database| search.try_database(database));
        let lookup = search.finish();
        lookup.conflict.into_iter().for_each(note);
        lookup.twin.map(|twin| twin.module)
    });
    let twin = twin.filter(|twin| {
        embedded
            .as_ref()
            .is_none_or(|it| it.debug_level() < twin.debug_level())
    });
    if let Some(twin) = &twin {
        out.write(&["shaders", &format!("{hash}.debug.spv")], &twin.to_bytes())?;
    }
    let Some(module) = twin.or(embedded) else {
        note("no usable code in the dump; pass --shader-db with a database that holds it".into());
        return Ok(());
    };
    for source in module.source_files() {
        let name = source.name.rsplit(['/', '\\']).next().unwrap_or_default();
        out.write(&["shaders", &format!("{hash}.source"), name], &source.text)?;
    }
    let entries = module.entry_points();
    if let Some(entry) = entries.first() {
        let view = SourceView::disassembled(&module, entry);
        out.write(
            &["shaders", &format!("{hash}.spvasm")],
            view.listing().unwrap_or_default().as_bytes(),
        )?;
    }
    for entry in entries.iter().take(MAX_ENTRY_POINTS) {
        let name = match entries.len() {
            1 => format!("{hash}.glsl"),
            _ => format!("{hash}.{}.{}.glsl", entry.name, entry.stage),
        };
        match SourceView::decompiled(&module, entry, &ChildDecompiler::new()) {
            Ok(view) => out.write(
                &["shaders", &name],
                view.listing().unwrap_or_default().as_bytes(),
            )?,
            Err(reason) => note(reason),
        }
    }
    if entries.len() > MAX_ENTRY_POINTS {
        note(format!(
            "only the first {MAX_ENTRY_POINTS} entry points were decompiled"
        ));
    }
    Ok(())
}

/// The dump's copy may be stripped, so the exact hash is the one that the driver saw.
fn identity(dump: &Dump, hash: &str, embedded: Option<&Module>) -> Option<Identity> {
    let hash_of_original = hash.parse().ok();
    if let Some(module) = embedded {
        return Some(Identity {
            hash: hash_of_original.unwrap_or(module.hash()),
            ..module.identity()
        });
    }
    let listed = dump
        .snapshot
        .shaders
        .iter()
        .find(|shader| shader.hash == hash);
    Some(Identity {
        hash: hash_of_original?,
        structural_hash: listed.and_then(|shader| shader.structural_hash.as_ref()?.parse().ok()),
        build_id: listed.and_then(|shader| shader.build_id.clone()),
    })
}

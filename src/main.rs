//! The `crashtrace` program.

mod commands;
mod compiled_code;
mod dap;
mod decompile;
mod driver_bug;
mod dump_files;
mod limits;
mod loader;
mod output_folder;
mod render;
#[cfg(test)]
mod schemas;
mod sentry;
mod symbols;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use commands::{
    bundle, completions, debug, demo, doctor, extract, install, profile, report, run, shaders,
    triage, upload,
};
use loader::registration::Scope;
use render::terminal::print_error;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Provoke a crash on a CPU driver, and print its report
    Demo(demo::Args),
    /// Run a program under the layer, and print the report of any dump
    Run(run::Args),
    /// Run a program, and print where its GPU time goes: by label, render pass and pipeline
    Profile(profile::Args),
    /// Print what a dump shows: the verdict, the suspects and the source line
    Report(report::Args),
    /// Step through the shader invocation that a dump has recorded, here or in an editor
    Debug(debug::Args),
    /// Group many dumps by signature, with counts per GPU, driver and version
    Triage(triage::Args),
    /// Send each dump once to Sentry, or to a service that speaks its protocol
    Upload(upload::Args),
    /// Write the shaders, attachments and vendor data of a dump to a folder
    Extract(extract::Args),
    /// Keep debug builds of shaders in a database; hash and strip SPIR-V
    Shaders(shaders::Args),
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
    /// Check the set-up, and say for each GPU what a crash will tell
    Doctor(doctor::Args),
    /// Register the layer with the Vulkan loader; it stays off until turned on
    Install(Scope),
    /// Remove what `install` put in place
    Uninstall(Scope),
    /// Write the files that a game ships beside its executable
    Bundle(bundle::Args),
    #[command(hide = true)]
    Probe(doctor::probe::Args),
    #[command(hide = true)]
    TriageWorker,
    #[command(hide = true)]
    UploadWorker,
    #[command(hide = true)]
    Decompile(decompile::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Report(args) => report::run(args),
        Command::Debug(args) => debug::run(args),
        Command::Triage(args) => triage::run(args),
        Command::TriageWorker => triage::reader::serve(),
        Command::UploadWorker => upload::reader::serve(),
        Command::Upload(args) => upload::run(args),
        Command::Completions(args) => completions::run(args, &Cli::command()),
        Command::Extract(args) => extract::run(args),
        Command::Shaders(args) => shaders::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Install(scope) => install::install(scope),
        Command::Uninstall(scope) => install::uninstall(scope),
        Command::Bundle(args) => bundle::run(args),
        Command::Probe(args) => doctor::probe::run(args),
        Command::Decompile(args) => decompile::run(args),
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough: that is no failure.
        if error.chain().any(is_broken_pipe) {
            return ExitCode::SUCCESS;
        }
        print_error(&error);
        ExitCode::FAILURE
    })
}

fn is_broken_pipe(cause: &(dyn std::error::Error + 'static)) -> bool {
    let io = cause.downcast_ref::<std::io::Error>();
    io.is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

//! Ships a stripped shader, crashes in it, and prints each of crashtrace's callbacks as it fires.
//! docs/sdk.md shows how to run it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use crashtrace_scenes::{Gpu, Options, Push};
use crashtrace_sdk::{Callbacks, Crashtrace, Description, ShaderReason, Trigger};

const PARTICLES_CHECKPOINT: u64 = 1;

#[derive(Parser)]
pub struct Args {
    /// The stripped SPIR-V of particles.comp
    shader: PathBuf,
    /// A folder of debug builds named HASH.spv, which the look-up callback serves
    debug_builds: Option<PathBuf>,
    /// Fault a real GPU, which can hang the machine, instead of a CPU driver
    #[arg(long)]
    crash_my_real_gpu: bool,
}

struct Game {
    debug_builds: Option<PathBuf>,
}

impl Callbacks for Game {
    fn shader_debug_info(&self, hash: &str, spirv: &[u8], reason: ShaderReason) {
        let why = match reason {
            ShaderReason::Created => "it is being created (debug_info=immediate)",
            _ => "it was in flight (debug_info=deferred)",
        };
        println!(
            "shader_debug_info: {hash}, {} bytes, because {why}",
            spirv.len()
        );
    }

    fn describe(&self, description: &mut Description) {
        println!("describe: because a dump is being written");
        description.add_value("level", "harbour");
        description.add_attachment("game.log", b"loaded harbour\nspawned 64 particles\n");
    }

    fn lookup_shader(&self, hash: &str) -> Option<Vec<u8>> {
        let file = self
            .debug_builds
            .as_ref()
            .map(|folder| folder.join(format!("{hash}.spv")));
        let found = file.and_then(|file| std::fs::read(file).ok());
        let answer = if found.is_some() {
            "here it is"
        } else {
            "we have none"
        };
        println!("lookup_shader: {hash}, because the dump wants its debug build; {answer}");
        found
    }

    fn resolve_marker(&self, marker: u64) -> Option<String> {
        println!("resolve_marker: {marker}, because unfinished work holds this checkpoint");
        (marker == PARTICLES_CHECKPOINT).then(|| "settle the particles".into())
    }

    fn dump_written(&self, path: &Path, trigger: Trigger) {
        println!("dump_written: {}, because of: {trigger:?}", path.display());
    }
}

pub fn run(args: Args) -> Result<()> {
    let spirv =
        std::fs::read(&args.shader).with_context(|| format!("cannot read {:?}", args.shader))?;
    // The harness stands for an engine's own Vulkan set-up.
    let gpu = Gpu::new(&Options {
        application: c"rust-example",
        real_gpu: args.crash_my_real_gpu,
        ..Options::default()
    })?;

    let mut crashtrace = Crashtrace::new(&gpu.instance, &gpu.device);
    crashtrace.set_callbacks(Game {
        debug_builds: args.debug_builds,
    });
    if !crashtrace.is_active() {
        println!("The layer is absent, so no callback will fire. Use `crashtrace run`.");
    }

    let particles = gpu.compute("particles", &spirv, &[])?;
    let frame = gpu.record("frame", |commands| {
        // SAFETY: the buffer is being recorded, on this thread alone.
        unsafe { crashtrace.cmd_checkpoint(commands.handle, PARTICLES_CHECKPOINT) };
        // The bug: the address of the heights is still null.
        let push = Push::new().address(0).word(0);
        commands
            .bind(&particles)
            .push(&particles, push)
            .dispatch(64, 1, 1);
    })?;

    // A CPU driver dies of SIGSEGV here, after the dump. A GPU returns the loss, after the dump.
    let result = gpu.submit(&[frame]).and_then(|fence| gpu.wait(fence));
    println!(
        "{result:?}; the dump's status is {:?}",
        crashtrace.dump_status()
    );
    Ok(result?)
}

fn main() -> Result<()> {
    run(Args::parse())
}

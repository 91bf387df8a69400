//! Checks the layer on a real GPU, with valid and finite work only.

mod attribution;
mod bench;
mod descriptor_cost;
mod guard;
mod overhead;
mod profile;
mod replay;
mod second_strike;
mod shader_cost;
mod stack_cost;

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use crashtrace_scenes::{Gpu, Options};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    /// Makes one command among 200 take 100 ms, and shows whom the watchdog's dump names
    Attribution,
    /// Compares no layer, each marker mode and a peer layer in time and memory
    Bench,
    /// Times five workloads with the layer over without
    Overhead,
    /// Times allocating, writing and freeing descriptor sets
    Descriptors,
    /// Shows what guards find in harmless mistakes, and times guarded shaders
    Guard,
    /// Times a lighting shader that keeps logs, or replays each of --specimens from a breakpoint
    Replay,
    /// Guards a finite loop past the limit by default, and reads its note while it runs
    SecondStrike,
    /// Times an action and a free with each choice of cpu_stacks
    Stacks,
    /// Times guarded submits beside unguarded ones, while buffers and descriptors stream
    Streaming,
    /// Time and memory for 50,000 distinct shaders of 20 KB, on a CPU driver
    Shaders,
    /// Sets the profiler against own timestamps and against no layer, and lists statistics
    Profile,
}

/// Checks the layer on the fastest device, with valid and finite work only
#[derive(Parser)]
struct Args {
    /// The folder with VkLayer_crashtrace.json and its library
    layer_dir: PathBuf,
    check: Check,
    /// Marker modes [default: auto,exact,sync for attribution, all for bench, else auto]
    #[arg(long, value_delimiter = ',')]
    markers: Vec<String>,
    /// Marker back ends [default: auto,portable for attribution, else auto]
    #[arg(long, value_delimiter = ',')]
    backends: Vec<String>,
    /// Only the workloads whose name contains this
    #[arg(long, default_value = "")]
    only: String,
    /// Timed rounds for each workload
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Put the Khronos validation layer below crashtrace
    #[arg(long)]
    validate: bool,
    /// Put the sim layer at the bottom, to validate the vendor back ends on lavapipe
    #[arg(long)]
    simulate: bool,
    /// Time the GPU-assisted mode of the Khronos layer beside the guards
    #[arg(long)]
    gpu_assisted: bool,
    /// A folder of shaders that the tests have left in target/tmp/specimens
    #[arg(long)]
    specimens: Option<PathBuf>,
    /// Keep the dumps in this folder
    #[arg(long)]
    out: Option<PathBuf>,
    /// This process is to run the one configuration that its environment gives
    #[arg(long, hide = true)]
    configured: bool,
    #[command(flatten)]
    bench: bench::Options,
}

impl Args {
    fn open(&self, with_layer: bool) -> Result<Gpu> {
        self.open_under(
            with_layer.then_some(c"VK_LAYER_crashtrace"),
            std::ptr::null(),
        )
    }

    /// Under crashtrace, with these settings given through `VK_EXT_layer_settings`.
    fn open_with(&self, settings: &[(&CStr, &str)]) -> Result<Gpu> {
        let values = settings.iter().map(|it| CString::new(it.1));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let pointers = Vec::from_iter(values.iter().map(|it| it.as_ptr()));
        let describe = |((key, _), value): (_, &*const c_char)| ash::vk::LayerSettingEXT {
            value_count: 1,
            p_values: std::ptr::from_ref(value).cast(),
            ..ash::vk::LayerSettingEXT::default()
                .layer_name(c"VK_LAYER_crashtrace")
                .setting_name(key)
                .ty(ash::vk::LayerSettingTypeEXT::STRING)
        };
        let settings = Vec::from_iter(settings.iter().copied().zip(&pointers).map(describe));
        let chain = ash::vk::LayerSettingsCreateInfoEXT::default().settings(&settings);
        self.open_under(Some(c"VK_LAYER_crashtrace"), (&raw const chain).cast())
    }

    /// `instance_next` is chained to the instance's create info.
    fn open_under(&self, layer: Option<&CStr>, instance_next: *const c_void) -> Result<Gpu> {
        let with_layer = layer == Some(c"VK_LAYER_crashtrace");
        let layers = [
            (layer.unwrap_or_default(), layer.is_some()),
            (c"VK_LAYER_KHRONOS_validation", self.validate),
            (c"VK_LAYER_crashtrace_sim", self.simulate),
        ];
        let layers: Vec<_> = layers
            .iter()
            .filter(|(_, on)| *on)
            .map(|(name, _)| *name)
            .collect();
        let gpu = Gpu::new(&Options {
            application: c"gpucheck",
            real_gpu: self.check != Check::Shaders,
            layers: &layers,
            instance_next,
            ..Options::default()
        })?;
        let layer_answers = gpu.function(c"vkGetCrashtraceApi").is_some();
        ensure!(
            layer_answers == with_layer,
            "the layer is not in the chain exactly where wanted"
        );
        Ok(gpu)
    }

    /// This program again, with an environment in which the loader finds the layers.
    fn configured_copy(&self, scratch: &Path, more_layers: Option<&Path>) -> Result<Command> {
        let path_variable = match std::env::var_os("VK_LAYER_PATH") {
            Some(_) => "VK_LAYER_PATH",
            None => "VK_ADD_LAYER_PATH",
        };
        let mut folders = vec![std::path::absolute(&self.layer_dir)?];
        folders.extend(more_layers.map(std::path::absolute).transpose()?);
        folders.extend(
            std::env::var_os(path_variable)
                .iter()
                .flat_map(std::env::split_paths),
        );
        let mut child = Command::new(std::env::current_exe()?);
        (child.arg("--configured").args(std::env::args_os().skip(1)))
            .env(path_variable, std::env::join_paths(&folders)?)
            .env(
                "CRASHTRACE_OUTPUT_DIR",
                self.out.as_deref().unwrap_or(scratch),
            )
            .env("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true");
        Ok(child)
    }
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let passed = match (args.configured, args.check) {
        (false, Check::Bench) => bench::launch(&args)?,
        (false, _) => run_configurations(&args)?,
        (true, Check::Attribution) => attribution::run(&args)?,
        (true, Check::Bench) => bench::run(&args).map(|()| true)?,
        (true, Check::Guard) => guard::run(&args)?,
        (true, Check::Streaming) => guard::streaming::run(&args).map(|()| true)?,
        (true, Check::Overhead) => overhead::run(&args).map(|()| true)?,
        (true, Check::Descriptors) => descriptor_cost::run(&args).map(|()| true)?,
        (true, Check::Stacks) => stack_cost::run(&args).map(|()| true)?,
        (true, Check::Profile) => profile::run(&args)?,
        (true, Check::Replay) => replay::run(&args)?,
        (true, Check::SecondStrike) => second_strike::run(&args)?,
        (true, Check::Shaders) => shader_cost::run(&args).map(|()| true)?,
    };
    Ok(ExitCode::from(u8::from(!passed)))
}

/// Settings come from the environment, so each configuration gets a process.
fn run_configurations(args: &Args) -> Result<bool> {
    let attribution = args.check == Check::Attribution;
    let or = |given: &[String], all: &[&str]| match given {
        [] if attribution => all.iter().map(|name| name.to_string()).collect(),
        [] => vec!["auto".to_owned()],
        given => given.to_vec(),
    };
    let scratch = tempfile::tempdir().context("cannot create a folder for the dumps")?;
    let mut passed = true;
    for backend in or(&args.backends, &["auto", "portable"]) {
        for markers in or(&args.markers, &["auto", "exact", "sync"]) {
            println!("\n== markers={markers}, back end {backend}");
            let mut child = args.configured_copy(scratch.path(), None)?;
            (child.env("CRASHTRACE_MARKERS", markers)).env("CRASHTRACE_MARKER_BACKEND", &backend);
            if attribution {
                child.env("CRASHTRACE_WATCHDOG_MS", "30");
            }
            if args.check == Check::Guard {
                guard::configure(&mut child);
            }
            if args.check == Check::Replay {
                // Each device gets a folder of its own, by a setting that the environment would override.
                child.env_remove("CRASHTRACE_OUTPUT_DIR");
            }
            passed &= child.status()?.success();
        }
    }
    Ok(passed)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

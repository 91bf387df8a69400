//! `crashtrace demo`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use crashtrace_analysis::VerdictKind;
use crashtrace_dump::Parts;
use crashtrace_manifest::Settings;
use crashtrace_scenes::NoDevice;
use crashtrace_scenes::demo::{SCENES, Scene, Variant};

use super::report;
use crate::loader::launch::Below;
use crate::loader::supervise::{Finished, supervise};
use crate::render;

/// How the scene's process says that it found no CPU driver.
const NO_DRIVER_STATUS: u8 = 3;

/// The variables by which a user narrows the loader down to some drivers.
const DRIVER_FILTERS: [&str; 6] = [
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
    "VK_LOADER_DRIVERS_SELECT",
    "VK_LOADER_DRIVERS_DISABLE",
    "MESA_VK_DEVICE_SELECT",
    "MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE",
];

/// A kind that plays several scenes.
const TOUR: (&str, &str) = (
    "replay",
    "step through a bad index, a healthy invocation and a miscompile (simulated)",
);

#[derive(clap::Args)]
pub struct Args {
    /// The crash to provoke
    #[arg(default_value = SCENES[0].name, value_parser = kinds())]
    kind: String,
    /// Where the dump goes [default: the user's state folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Start the game again after its crash, with the suspects guarded, and print that report too
    #[arg(long)]
    twice: bool,
    /// List the kinds of crash
    #[arg(long, conflicts_with_all = ["kind", "out", "twice"])]
    list: bool,
    /// Be the process that crashes
    #[arg(long, hide = true)]
    play: bool,
}

fn kinds() -> PossibleValuesParser {
    let all = SCENES.iter().map(|it| (it.name, it.summary)).chain([TOUR]);
    PossibleValuesParser::new(all.map(|(name, summary)| PossibleValue::new(name).help(summary)))
}

fn describe(scene: &Scene) -> String {
    let note = if scene.simulated { " (simulated)" } else { "" };
    format!("{}{note}", scene.summary)
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.list {
        for scene in SCENES {
            writeln!(std::io::stdout(), "{:17}{}", scene.name, describe(scene))?;
        }
        writeln!(std::io::stdout(), "{:17}{}", TOUR.0, TOUR.1)?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.kind == TOUR.0 {
        return tour(&folder_with_no_note(args.out)?);
    }
    let scene = Scene::named(&args.kind).context("no such kind")?;
    if args.play {
        return match scene.play(Variant::Bug) {
            Err(error) if error.is::<NoDevice>() => Ok(NO_DRIVER_STATUS.into()),
            result => result.map(|()| ExitCode::SUCCESS),
        };
    }

    if args.twice {
        args.out = Some(folder_with_no_note(args.out)?);
    }
    let take = Take {
        scene,
        out: args.out.as_deref(),
        guard: if args.twice { "suspects" } else { "off" },
        breakpoint: None,
    };
    let mut dump =
        take.play_and_report(&format!("Crashing on the CPU driver: {}.", describe(scene)))?;
    if args.twice && dump.is_some() {
        dump = take.play_and_report("\nStarting the game again.")?;
    }
    Ok(dump.map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS))
}

fn tour(out: &Path) -> Result<ExitCode> {
    let acts = [
        (
            "bad-index",
            "all",
            None,
            "A guard catches a bad index, and records the invocation.",
        ),
        (
            "miscompile",
            "off",
            Some("ring.comp:19@5"),
            "\nNothing is wrong here: `--break ring.comp:19@5`.",
        ),
        (
            "miscompile",
            "all",
            None,
            "\nThe same shader, which a simulated driver now compiles wrongly.",
        ),
    ];
    for (name, guard, breakpoint, opening) in acts {
        // Not every system has every scene.
        let Some(scene) = Scene::named(name) else {
            continue;
        };
        let take = Take {
            scene,
            out: Some(out),
            guard,
            breakpoint,
        };
        let Some(dump) = take.play(opening)?.dumps.pop() else {
            return Ok(ExitCode::FAILURE);
        };
        let options = report::Options::default();
        let dump_report = options.report(&report::salvage(&dump, Parts::AllButReport)?.dump, &[]);
        if dump_report.verdict.kind == VerdictKind::Miscompile {
            options.write(&render::report::text::headline(&dump_report))?;
        }
        note(&format!("\n$ crashtrace debug {}", dump.display()));
        options.write(&render::steps::text(&super::debug::read(
            &dump, &options, None,
        )?))?;
    }
    note(
        "\n`crashtrace report DUMP --format html` has a stepper, and `crashtrace debug --dap` serves an editor.",
    );
    Ok(ExitCode::SUCCESS)
}

fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

fn folder_with_no_note(inside: Option<PathBuf>) -> Result<PathBuf> {
    let parent = inside.unwrap_or_else(|| Settings::load(&[]).0.output_dir);
    std::fs::create_dir_all(&parent)
        .and_then(|()| tempfile::Builder::new().prefix("demo-").tempdir_in(&parent))
        .map(tempfile::TempDir::keep)
        .with_context(|| format!("cannot create a folder in {parent:?}"))
}

/// One run of a scene.
struct Take<'a> {
    scene: &'a Scene,
    out: Option<&'a Path>,
    /// Not `suspects` by default, or the note of an earlier demo would keep this one from crashing.
    guard: &'a str,
    /// With one, the scene runs without the sim layer.
    breakpoint: Option<&'a str>,
}

impl Take<'_> {
    /// It has no dump only if the scene has printed an error.
    fn play(&self, opening: &str) -> Result<Finished> {
        ensure!(
            !crashtrace_manifest::disabled_by_environment(),
            "CRASHTRACE_DISABLE is set, so the demo would write no dump"
        );
        note(opening);
        let finished = self.on_cpu()?;
        if finished.dumps.is_empty() && finished.status.code() != Some(1) {
            bail!("the scene left no dump ({})", finished.status);
        }
        Ok(finished)
    }

    fn play_and_report(&self, opening: &str) -> Result<Option<()>> {
        let finished = self.play(opening)?;
        let options = report::Options {
            loaded_modules: finished.modules.clone(),
            ..Default::default()
        };
        finished
            .dumps
            .last()
            .map(|it| report::print(it, &options))
            .transpose()
    }

    /// The scene opens a CPU device only. If the user's choice of drivers holds none, all are tried.
    fn on_cpu(&self) -> Result<Finished> {
        for hidden in [&[][..], &DRIVER_FILTERS] {
            let mut command = self.command()?;
            hidden.iter().for_each(|name| _ = command.env_remove(name));
            let below = match self.scene.simulated && self.breakpoint.is_none() {
                true => Below::Simulator,
                false => Below::Nothing,
            };
            let finished = supervise(command, below)?;
            if finished.status.code() != Some(NO_DRIVER_STATUS.into()) {
                return Ok(finished);
            }
        }
        Err(NoDevice::default().into())
    }

    fn command(&self) -> Result<Command> {
        let mut command =
            Command::new(std::env::current_exe().context("cannot find this program")?);
        command.args(["demo", self.scene.name, "--play"]);
        let guard = [
            ("CRASHTRACE_GUARD", self.guard),
            // Older lavapipe leaves any loop after 65,535 iterations.
            ("CRASHTRACE_GUARD_LOOP_LIMIT", "30000"),
        ];
        for (name, value) in guard.iter().chain(self.scene.variables) {
            // The user's own settings win, so that a scene can be tried in each marker mode.
            let is_setting = crashtrace_manifest::SETTINGS
                .iter()
                .any(|s| s.variable() == *name);
            if !is_setting || std::env::var_os(name).is_none() {
                command.env(name, value);
            }
        }
        command.envs(self.breakpoint.map(|it| ("CRASHTRACE_BREAK", it)));
        if let Some(folder) = self.out {
            command.env("CRASHTRACE_OUTPUT_DIR", std::path::absolute(folder)?);
        }
        Ok(command)
    }
}

//! A whole program under each layer.

use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::sides::Side;
use super::table::{Row, Shown};

const MAX_RUNS: u32 = 5;
/// Such a program is short, and its figure varies from one process to the next.
const MAX_SELF_TIMED_RUNS: u32 = 11;

impl Bench<'_> {
    pub(super) fn program(&self) -> Result<()> {
        let (name, unit, runs) = match self.args.bench.self_timed {
            true => ("the program, by its own clock", "ms", MAX_SELF_TIMED_RUNS),
            false => ("the program, from start to exit", "s", MAX_RUNS),
        };
        let row = Row::new(name, "", unit, Shown::Ratio);
        if self.args.bench.program.is_empty() || !self.wants(&row) {
            return Ok(());
        }
        for side in &self.sides {
            let Some(layer) = &side.layer else { continue };
            let layer = layer.to_string_lossy();
            let output = self.command(side).env("VK_LOADER_DEBUG", "layer").output();
            let output = output.context("cannot start the program")?;
            // A wrapper such as xvfb-run may join the two streams.
            let log =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let is_loaded =
                |line: &str| line.contains("Inserted device layer") && line.contains(&*layer);
            ensure!(
                log.lines().any(is_loaded),
                "the program made no device under {layer}"
            );
        }
        let runs = self.args.rounds.min(runs);
        self.compare_in_rounds(&row, &self.sides, 0, runs, |side| self.time(side).map(Some))
    }

    fn time(&self, side: &Side) -> Result<f64> {
        let start = Instant::now();
        let output = self.command(side).stderr(Stdio::null()).output()?;
        ensure!(
            output.status.success(),
            "under \"{}\" the program ended with {}",
            side.title,
            output.status
        );
        if !self.args.bench.self_timed {
            return Ok(start.elapsed().as_secs_f64());
        }
        let text = String::from_utf8_lossy(&output.stdout);
        // A layer may log there too.
        let figure = text.lines().rev().find_map(|line| line.trim().parse().ok());
        figure.context("no line of the program's output is a number")
    }

    fn command(&self, side: &Side) -> Command {
        let mut words = self.args.bench.program.iter();
        let mut command = Command::new(words.next().map_or(OsStr::new(""), |name| name));
        command.args(words).stdin(Stdio::null());
        for (name, value) in [
            ("VK_INSTANCE_LAYERS", &side.layer),
            ("CRASHTRACE_MARKERS", &side.markers),
        ] {
            command.envs(
                value
                    .iter()
                    .map(|value| (name, value.to_string_lossy().into_owned())),
            );
        }
        command
    }
}

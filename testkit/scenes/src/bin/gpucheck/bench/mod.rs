//! The benchmark: no layer, crashtrace in each marker mode and a peer layer, interleaved in one run.

mod backlog;
mod calls;
#[cfg(unix)]
mod first_file;
mod frame;
mod instructions;
mod isolated;
mod program;
mod sides;
mod table;
mod threads;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args as Arguments;

use crate::{Args, descriptor_cost, median, overhead};
use sides::Side;
use table::{Row, Shown, Table};

#[derive(Arguments)]
#[command(next_help_heading = "Options of bench")]
pub struct Options {
    /// Another layer to compare with: the folder of its manifest, and its name
    #[arg(long, num_args = 2, value_names = ["DIR", "NAME"])]
    peer: Vec<String>,
    /// Ten times the sizes, on a CPU driver only
    #[arg(long, conflicts_with = "tiny")]
    ten_times: bool,
    /// A thousandth of the sizes: shows that every row runs, and no more
    #[arg(long)]
    tiny: bool,
    /// Count instructions with callgrind in place of all other rows, on a CPU driver only
    #[arg(long)]
    instructions: bool,
    /// The program times itself, and prints the milliseconds on a line of their own
    #[arg(long, requires = "program")]
    self_timed: bool,
    /// This process is to take one measurement that needs a process of its own
    #[arg(long, hide = true, num_args = 2)]
    isolated: Vec<String>,
    /// A program to time under each layer
    #[arg(last = true)]
    program: Vec<OsString>,
}

const WARM_UP_ROUNDS: u32 = 2;
const SETS: u32 = 500;

struct Bench<'a> {
    args: &'a Args,
    sides: Vec<Side>,
    table: Table,
}

impl Options {
    fn size(&self, usual: u32) -> u32 {
        match (self.ten_times, self.tiny) {
            (true, _) => usual * 10,
            (_, true) => usual.div_ceil(1000),
            _ => usual,
        }
    }
}

/// Starts the benchmark in a process whose environment leads to the layers.
pub fn launch(args: &Args) -> Result<bool> {
    let scratch = tempfile::tempdir().context("cannot create a folder for the dumps")?;
    let peer = args.bench.peer.first().map(Path::new);
    let mut child = args.configured_copy(scratch.path(), peer)?;
    // The environment would override each side's own setting.
    child.env_remove("CRASHTRACE_MARKERS");
    Ok(child.status()?.success())
}

pub fn run(args: &Args) -> Result<()> {
    let sides = Side::all(args)?;
    if let [measurement, side] = &args.bench.isolated[..] {
        let side = sides.iter().find(|each| each.title == *side);
        return isolated::measure(args, measurement, side.context("no such side")?);
    }
    keep_freed_memory();
    let gpu = sides[0].open(args)?;
    let is_cpu = gpu.is_cpu();
    ensure!(
        is_cpu || !(args.bench.ten_times || args.bench.instructions),
        "--ten-times and --instructions run on a CPU driver only"
    );
    println!("{}; median of {} rounds\n", gpu.device_name(), args.rounds);
    drop(gpu);

    let table = Table::start(sides.iter().map(|side| side.title.as_str()));
    let bench = Bench { args, sides, table };
    if args.bench.instructions {
        return bench.instructions();
    }
    bench.game_frame()?;
    bench.submit_to_fence()?;
    bench.calls(is_cpu)?;
    bench.descriptor_churn()?;
    if is_cpu {
        bench.polls_behind_a_backlog()?;
        bench.isolated()?;
    } else {
        eprintln!("The rows on threads, memory and a loss need a CPU driver.");
    }
    bench.program()
}

/// The sides share a heap. If glibc gave its top back, one side would pay for the pages of another.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set limits of the allocator's, to the highest values that it takes.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        // Setting one stops the other from adapting.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

impl Bench<'_> {
    fn wants(&self, row: &Row) -> bool {
        row.name.contains(&self.args.only)
    }

    fn size(&self, usual: u32) -> u32 {
        self.args.bench.size(usual)
    }

    fn rigs<R>(&self, new: impl Fn(crashtrace_scenes::Gpu) -> Result<R>) -> Result<Vec<R>> {
        self.sides
            .iter()
            .map(|side| new(side.open(self.args)?))
            .collect()
    }

    /// Prints a row of medians. A side for which `measure` gives `None` is left out.
    fn compare<R>(
        &self,
        row: &Row,
        rigs: &[R],
        measure: impl Fn(&R) -> Result<Option<f64>>,
    ) -> Result<()> {
        let warm_up = if self.args.bench.tiny {
            0
        } else {
            WARM_UP_ROUNDS
        };
        self.compare_in_rounds(row, rigs, warm_up, self.args.rounds, measure)
    }

    fn compare_in_rounds<R>(
        &self,
        row: &Row,
        rigs: &[R],
        warm_up: u32,
        rounds: u32,
        measure: impl Fn(&R) -> Result<Option<f64>>,
    ) -> Result<()> {
        if !self.wants(row) {
            return Ok(());
        }
        let mut samples = vec![Some(Vec::new()); rigs.len()];
        let mut order: Vec<_> = (0..rigs.len()).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..warm_up + rounds {
            // No side always runs in the wake of the same one.
            random.shuffle(&mut order);
            for &side in &order {
                let Some(taken) = &mut samples[side] else {
                    continue;
                };
                match measure(&rigs[side])? {
                    Some(value) => taken.extend((round >= warm_up).then_some(value)),
                    None => samples[side] = None,
                }
            }
        }
        let medians: Vec<_> = samples.into_iter().map(|taken| taken.map(median)).collect();
        self.table.print(row, &medians);
        Ok(())
    }

    fn submit_to_fence(&self) -> Result<()> {
        let goals = ["1.02x", "1.05x", "1.04x", "1.10x", "1.10x"];
        let rows: Vec<_> = (overhead::WORKLOADS.iter().zip(goals))
            .map(|(workload, goal)| {
                let name = format!("submit to fence: {}", workload.name);
                (
                    Row::new(&name, goal, "ms", Shown::Ratio),
                    workload.resized(|size| self.size(size)),
                )
            })
            .filter(|(row, _)| self.wants(row))
            .collect();
        if rows.is_empty() {
            return Ok(());
        }
        let rigs = self.rigs(overhead::Rig::new)?;
        for (row, workload) in rows {
            let affordable: Vec<_> = (rigs.iter())
                .map(|rig| Ok(rig.can_afford(&workload)?.then_some(rig)))
                .collect::<Result<_>>()?;
            self.compare(&row, &affordable, |rig| {
                let Some(rig) = rig else { return Ok(None) };
                // A GPU takes about 0.1 ms to switch between devices: an untimed round pays for that.
                if !rig.gpu.is_cpu() {
                    rig.round(&workload)?;
                }
                let [_, _, to_fence] = rig.round(&workload)?;
                Ok(Some(to_fence))
            })?;
        }
        Ok(())
    }

    fn descriptor_churn(&self) -> Result<()> {
        let row = Row::new(
            "a set of four allocated, written and freed",
            "+100 ns",
            "ns",
            Shown::Added,
        );
        if !self.wants(&row) {
            return Ok(());
        }
        let rigs = self.rigs(|gpu| descriptor_cost::Rig::new(gpu, self.size(SETS)))?;
        self.compare(&row, &rigs, |rig| rig.nanoseconds_per_set().map(Some))
    }
}

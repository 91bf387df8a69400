//! Instructions for each call, counted by callgrind. Unlike times, they hardly change on a busy machine.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use ash::vk::PipelineStageFlags as Stages;
use crashtrace_scenes::Commands;

use super::Bench;
use super::calls::Rig;
use super::sides::Side;
use super::table::{Row, Shown};
use crate::{Args, descriptor_cost};

pub const MEASUREMENT: &str = "instructions";
const REPEATS: u32 = 1000;
/// Enough rounds of sets to fill the layer's history, whose memory it then reuses.
const CHURN_ROUNDS: u32 = 6;

/// In the order in which `count_all` runs them: each name, its goal, and how many calls share the count.
const ROWS: [(&str, &str, u32); 7] = [
    (
        "a command of bind + push + dispatch + barrier",
        "+60",
        4 * REPEATS,
    ),
    ("a pipeline bound", "", REPEATS),
    ("a dispatch", "", REPEATS),
    ("a barrier", "", REPEATS),
    ("a set bound", "", REPEATS),
    ("a descriptor write", "", REPEATS),
    ("a set of four allocated, written and freed", "", REPEATS),
];

/// Callgrind counts only inside this, and writes a file each time that it returns.
#[inline(never)]
fn counted_work(work: &mut dyn FnMut()) {
    work();
    // A tail call would leave this function early.
    std::hint::black_box(());
}

/// The work of one process under callgrind.
pub fn count_all(args: &Args, side: &Side, rig: &Rig) -> Result<()> {
    let gpu = &rig.gpu;
    let commands: [&dyn Fn(&Commands); 5] = [
        &|c| rig.group(c),
        &|c| _ = c.bind(&rig.compute),
        &|c| _ = c.dispatch(1, 1, 1),
        &|c| _ = c.barrier(Stages::COMPUTE_SHADER, Stages::COMPUTE_SHADER),
        &|c| _ = c.bind_set(&rig.compute, rig.sets[0]),
    ];
    for command in commands {
        for is_warm in [false, false, true] {
            gpu.record_into(rig.scratch, Default::default(), None, |c| {
                rig.group(c);
                let mut work = || (0..REPEATS).for_each(|_| command(c));
                match is_warm {
                    true => counted_work(&mut work),
                    false => work(),
                }
            })?;
        }
    }
    counted_work(&mut || _ = rig.write(REPEATS));

    let churn = descriptor_cost::Rig::new(side.open(args)?, REPEATS)?;
    (0..CHURN_ROUNDS).try_for_each(|_| churn.nanoseconds_per_set().map(drop))?;
    let mut outcome = Ok(());
    counted_work(&mut || outcome = churn.nanoseconds_per_set().map(drop));
    outcome
}

impl Bench<'_> {
    pub(super) fn instructions(&self) -> Result<()> {
        let all: Vec<_> = self.sides.iter().map(counts).collect::<Result<_>>()?;
        for (index, (name, goal, calls)) in ROWS.into_iter().enumerate() {
            let row = Row::new(&format!("instructions: {name}"), goal, "", Shown::Added);
            let each = |counts: &Vec<f64>| Some(counts[index] / f64::from(calls));
            self.table
                .print(&row, &Vec::from_iter(all.iter().map(each)));
        }
        Ok(())
    }
}

fn counts(side: &Side) -> Result<Vec<f64>> {
    let folder = tempfile::tempdir().context("cannot create a folder for callgrind's files")?;
    let function = std::any::type_name_of_val(&counted_work);
    let output = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--collect-atstart=no"])
        .arg(format!("--toggle-collect={function}"))
        .arg(format!("--dump-after={function}"))
        .arg(format!(
            "--callgrind-out-file={}/counts",
            folder.path().display()
        ))
        .arg(std::env::current_exe()?)
        .args(["--isolated", MEASUREMENT, &side.title])
        .args(std::env::args_os().skip(1))
        .output()
        .context("cannot start valgrind")?;
    ensure!(
        output.status.success(),
        "under callgrind, \"{}\" ended with {}: {}",
        side.title,
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    let count = |number| {
        let text = std::fs::read_to_string(folder.path().join(format!("counts.{number}")))
            .context("callgrind counted nothing: gpucheck must keep its symbols")?;
        let total = text.lines().find_map(|it| it.strip_prefix("totals: "));
        Ok(total.context("callgrind gave no total")?.trim().parse()?)
    };
    (1..=ROWS.len()).map(count).collect()
}

//! One invocation is recorded to its last line, and what its replay stores is what the driver stored.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use crashtrace_dump::GuardFinding;
use crashtrace_guard::{Options, logs};
use crashtrace_replay::{Agreement, Ending, Replay};
use crashtrace_shaderdb::Module;
use fastrand::Rng;

use super::arena::Arena;
use super::device::Device;
use super::memory::INVOCATIONS;
use crate::compilers::{entry, line_of, view};

pub fn break_at_end(options: &mut Options, module: &Module, source: &str, random: &mut Rng) {
    options.breaks = view(module).sites_at(|_| true, line_of(source, "end"));
    match random.u32(..4) {
        0 => options.short_log = logs::LONGEST_SHORT,
        _ => options.chosen = Some([random.u32(..INVOCATIONS), 0, 0]),
    }
}

/// Gives whether the log was long enough.
pub fn compare(
    device: &Device,
    arena: &Arena,
    module: &Module,
    finding: &GuardFinding,
) -> Result<bool> {
    let outcome = Replay::with(module, &entry(module), finding, |it| {
        (it.agreement(), it.ending(), it.writes())
    });
    let (agreement, ending, writes) = outcome.context("it has no log")?;
    if ending == Ending::LogEnded {
        return Ok(false);
    }
    ensure!(agreement == Agreement::Agrees, "{agreement:?}, {ending:?}");
    let last: BTreeMap<_, _> = writes
        .iter()
        .filter_map(|it| Some((arena.offset_of(device, &it.memory)?, it)))
        .collect();
    let bytes = |at: u64| u64::from(device.words[at as usize / 4].to_le_bytes()[at as usize % 4]);
    // What an atomic operation stores is not known, and they take only integers.
    for (&offset, written) in last.iter().filter(|it| it.1.bits.is_some()) {
        let actual = (0..u64::from(written.width) / 8)
            .fold(0, |bits, at| bits | bytes(offset + at) << (8 * at));
        ensure!(
            written.bits == Some(actual) || written.rounded.is_some_and(f64::is_nan),
            "at {offset} the driver stored {actual:#x}, and the replay {written:x?}"
        );
    }
    ensure!(
        writes.last().is_some_and(|it| it.bits.is_some()),
        "the replay has no hash of all that it read"
    );
    Ok(true)
}

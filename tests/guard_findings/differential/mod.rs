//! Random valid shaders compute the same bits with and without their guards, and nothing is found. A
//! replay of one invocation stores those bits too.
//!
//! `CRASHTRACE_TEST_SEED=n` runs that shader alone and shows it if it fails, and `n-m` a range.
//! `CRASHTRACE_TEST_ROUNDS` makes a run longer.

mod arena;
mod device;
mod extent;
mod memory;
mod program;
mod replayed;
mod types;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use crashtrace_dump::{GuardFindingKind, ShaderStage};
use crashtrace_guard::{Options, instrument, root};
use crashtrace_shaderdb::Module;
use fastrand::Rng;

use crate::common::{Child, Driver};
use crate::compilers::{Tools, bytes, variable, words};
use crate::support::has_loop_budget;
use arena::{Arena, LOGS, ROOT};
use device::{Device, SWIFTSHADER};

/// The lines that the child prints.
const SEED: &str = "seed ";
const INVALID: &str = "the shader itself is invalid";
const UNGUARDED: &str = "running it as it is";
const GUARDED: &str = "running it guarded";
const REPLAYED: &str = "replayed to its end";
const SAME: &str = "the same";
const NOTED: &str = "the same, and a loop was noted meanwhile";

fn options(device: &Device, random: &mut Rng) -> Options {
    let mut options = Options::new("main", ShaderStage::Compute, device.address, random.u32(..));
    options.context_set = random.bool().then_some(1);
    options.leave_loops = random.u32(..4) == 0;
    options.loop_limit = match options.leave_loops {
        true => 60_000,
        false => random.u32(1..6),
    };
    options.int64 = device.features.wide && random.u32(..4) > 0;
    options.avoid_loops = has_loop_budget(&device.properties);
    options.for_swiftshader = device.properties.vendor_id == SWIFTSHADER;
    options.runs_untaken_branches = random.u32(..4) > 0;
    options.logs = Some(device.address + LOGS.offset);
    options
}

/// Gives it as compiled, as then optimised or not, and the flag for its version of Vulkan.
fn build(tools: &Tools, source: &str, random: &mut Rng) -> (Module, Module, String) {
    let environment = format!("--target-env vulkan1.{}", random.u32(1..=3));
    let plain = tools.glslang_files(
        &[("a.comp", source.as_bytes())],
        &format!("{environment} -g"),
    );
    let passes = [
        "",
        "--ssa-rewrite --eliminate-dead-branches --merge-blocks",
        "-O",
    ];
    let passes = random.choice(passes).unwrap();
    let built = tools.optimise(&plain, &format!("--skip-validation {passes}"));
    (plain, built, environment)
}

/// Gives the line to print.
fn compare(device: &mut Device, source: &str, random: &mut Rng) -> Result<&'static str> {
    let tools = Tools::newer();
    let (plain, module, environment) = build(&tools, source, random);
    let validate = |code: &[u8]| {
        tools
            .validate_with(code, &environment)
            .map_err(|it| anyhow!(it))
    };
    // The compiler gets a few copies of structures with booleans wrong.
    if validate(&module.to_bytes()).is_err() {
        return Ok(INVALID);
    }
    let mut options = options(device, random);
    // Pointers to narrow types cannot be checked without 64-bit integers.
    options.int64 |= source.contains("16bit_storage");
    replayed::break_at_end(&mut options, &module, source, random);
    let guarded = instrument(&module, &options)?;
    validate(&bytes(&guarded.code))?;

    let arena = Arena::new(device, &plain, random);
    println!("{UNGUARDED}");
    let expected = arena.run(device, &words(&module.to_bytes()))?;
    println!("{GUARDED}");
    let actual = arena.run(device, &guarded.code)?;

    let word = |at: usize| device.words[at];
    let mut records = root::Reader::default().take_new(word);
    records.extend(root::running_loops(word));
    let found = Vec::from_iter(records.iter().map(|it| guarded.checks.describe(it)));
    let mut finding = match &found[..] {
        [Some(only)] if only.details.kind == GuardFindingKind::Breakpoint => only.details.clone(),
        _ => bail!("with {options:?} it left {found:?}"),
    };
    finding.recording =
        (guarded.checks).recording(&records[0], |at| word(LOGS.offset as usize / 4 + at));
    if let Some(at) = (0..expected.len()).find(|at| actual[*at] != expected[*at]) {
        let (actual, expected) = (actual[at], expected[at]);
        return Err(anyhow!(
            "with {options:?} word {at} is {actual:#x}, not {expected:#x}"
        ));
    }
    if replayed::compare(device, &arena, &module, &finding)? {
        println!("{REPLAYED}");
    }
    // Notes end the root, and one that is withdrawn leaves all but its first word.
    let notes = device.at(ROOT).rchunks(root::NOTES_WORDS).next();
    Ok(
        match notes.is_some_and(|it| it.iter().any(|word| *word != 0)) {
            true => NOTED,
            false => SAME,
        },
    )
}

/// The argument is the first seed and the one after the last. It prints a line at each step, which
/// tells how far it came if the driver crashes.
fn scene(seeds: &str) -> Result<()> {
    let (first, end) = seeds.split_once(' ').unwrap();
    let (mut device, seeds) = (Device::open()?, first.parse()?..end.parse()?);
    for seed in seeds.clone() {
        println!("{SEED}{seed}");
        let mut random = Rng::with_seed(seed);
        let source = program::source(&mut random, device.features);
        if seeds.clone().count() == 1 {
            eprintln!("{source}");
        }
        let verdict = compare(&mut device, &source, &mut random);
        println!("{}", verdict.with_context(|| format!("seed {seed}"))?);
    }
    Ok(())
}

fn seeds(usual_rounds: u64) -> Range<u64> {
    if let Ok(seed) = std::env::var("CRASHTRACE_TEST_SEED") {
        let (first, last) = seed.split_once('-').unwrap_or((&seed, &seed));
        return first.parse().unwrap()..last.parse::<u64>().unwrap() + 1;
    }
    0..std::env::var("CRASHTRACE_TEST_ROUNDS").map_or(usual_rounds, |it| it.parse().unwrap())
}

fn assert_same(child: Child, usual_rounds: u64) {
    let Range { mut start, end } = seeds(usual_rounds);
    let rounds = (end - start) as usize;
    let limit = Duration::from_secs(120 + rounds as u64 * 30);
    let (child, mut log) = (child.without_crashtrace().limit(limit), String::new());
    while start < end {
        let outcome = child.run_with(&format!("{start} {end}"), scene);
        let mut lines = outcome.stdout.lines().rev();
        // Drivers crash on a few valid shaders with no guard in them.
        let is_drivers = outcome.status.code().is_none() && lines.next() == Some(UNGUARDED);
        let seed = lines.find_map(|it| it.strip_prefix(SEED));
        let (seed, status) = (seed.unwrap_or("none"), outcome.status);
        assert!(
            status.success() || is_drivers,
            "seed {seed}: {status}\n{}",
            outcome.stderr
        );
        start = seed.parse::<u64>().unwrap() + 1;
        log += &outcome.stdout;
    }
    let [same, noted, replayed] =
        [SAME, NOTED, REPLAYED].map(|line| log.lines().filter(|it| *it == line).count());
    let summary = format!(
        "{} of {rounds} were compared, {noted} with a loop noted, {replayed} replayed whole",
        same + noted
    );
    assert!(
        same + noted >= rounds * 7 / 8 && noted >= rounds / 8 && replayed >= rounds / 2,
        "{summary}"
    );
    println!("{summary}");
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_guards_change_nothing_on_the_systems_lavapipe() {
    assert_same(Child::on(Driver::System), 2);
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_guards_change_nothing_on_the_newer_lavapipe() {
    assert_same(Child::on(Driver::Vk14), 16);
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_SWIFTSHADER and CRASHTRACE_TEST_TOOLS"]
fn swiftshader_guards_change_nothing() {
    let manifest = variable("CRASHTRACE_TEST_SWIFTSHADER");
    assert_same(Child::new().env("VK_DRIVER_FILES", manifest), 8);
}

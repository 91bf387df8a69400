//! Runs each shader of a folder as it is and with a breakpoint, and replays the dump.
//!
//! A specimen reads `INPUT_WORDS` random words and then as many floats at binding 0, may sample
//! binding 2, and writes its results to binding 1. Its last line ends in `// @break`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ash::vk::{self, DescriptorType};
use crashtrace_dump::{Dump, GuardFindingKind, dumps_in};
use crashtrace_replay::{Agreement, Replay, Written};
use crashtrace_scenes::{Gpu, Push, shaders};
use crashtrace_shaderdb::{Module, find_spirv_files};

use crate::Args;

const INPUT_WORDS: usize = 64;
const RESULT_WORDS: usize = 16 * 1024;
/// Vulkan lets a sine be wrong by 2^-11, and an arc tangent by 4,096 steps.
const TOLERANCE: f64 = 4e-3;

pub fn run(args: &Args, folder: &Path) -> Result<bool> {
    let (mut paths, _) = find_spirv_files(folder);
    ensure!(!paths.is_empty(), "{} holds no .spv file", folder.display());
    paths.sort();
    // It keeps the driver loaded. NVIDIA's cannot be loaded more than some 30 times in a process.
    let keeper = super::open(args, &[])?;
    let mut passed = true;
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        match check(args, &std::fs::read(&path)?, &name, keeper.is_cpu()) {
            Ok(line) => println!("{name}: {line}"),
            Err(error) => {
                println!("{name}: FAILED: {error:#}");
                passed = false;
            }
        }
    }
    Ok(passed)
}

fn check(args: &Args, code: &[u8], name: &str, is_cpu: bool) -> Result<String> {
    let module = Module::parse(code)?;
    let entry = module
        .entry_points()
        .pop()
        .context("it has no entry point")?;
    let line = module.source_files().into_iter().find_map(|file| {
        let text = String::from_utf8_lossy(&file.text).into_owned();
        let line = text.lines().position(|it| it.ends_with("// @break"))?;
        // glslang puts comments of its own first, and then starts the count anew.
        let skipped = text
            .lines()
            .position(|it| it == "#line 1")
            .map_or(0, |it| it + 1);
        Some(format!("{}:{}", file.name, line + 1 - skipped))
    });
    let at = line.context("its source has no line that ends in `// @break`")? + "@1,0,0";
    let scratch = tempfile::tempdir()?;
    let settings = [
        (c"break", &*at),
        (c"output_dir", &scratch.path().to_string_lossy()),
    ];
    let expected = play(&super::open(args, &[])?, code, entry.stage)?;
    let actual = play(&super::open(args, &settings)?, code, entry.stage)?;
    let unchanged = match rounded_otherwise(&expected, &actual)? {
        0 => String::new(),
        count => {
            ensure!(!is_cpu, "recording changed {count} results");
            let plain = [(c"guard", "all"), (c"values", "none"), settings[1]];
            let by_guard = rounded_otherwise(
                &expected,
                &play(&super::open(args, &plain)?, code, entry.stage)?,
            )?;
            format!(
                "; {count} floats round otherwise than with no layer, and {by_guard} with a guard that keeps no log"
            )
        }
    };

    let path = dumps_in(scratch.path())?.pop().context("it left no dump")?;
    if let Some(out) = &args.out {
        std::fs::create_dir_all(out)?;
        std::fs::copy(&path, out.join(format!("{name}.ctdump")))?;
    }
    let findings = Dump::read(&path)?
        .snapshot
        .guard
        .unwrap_or_default()
        .findings;
    let finding = match &findings[..] {
        [only] if only.kind == GuardFindingKind::Breakpoint => only,
        all => bail!("its findings are {all:?}"),
    };
    let outcome = Replay::with(&module, &entry, finding, |it| {
        (it.agreement(), it.ending(), it.writes())
    });
    let (agreement, ending, writes) =
        outcome.with_context(|| format!("no log: {:?}", finding.unrecorded))?;
    ensure!(agreement == Agreement::Agrees, "{agreement:?}, {ending:?}");
    let words = finding.recording.as_ref().map_or(0, |it| it.words.len());
    Ok(format!(
        "agrees, a log of {words} words, {}{unchanged}",
        compare(&writes, &actual)?
    ))
}

/// How many floats differ in their last bits, as when a compiler fuses other operations.
fn rounded_otherwise(expected: &[u32], actual: &[u32]) -> Result<usize> {
    let pairs = expected.iter().zip(actual).enumerate();
    let changed = Vec::from_iter(pairs.filter(|(_, (a, b))| a != b));
    for (at, (a, b)) in &changed {
        let [x, y] = [a, b].map(|it| f32::from_bits(**it));
        let is_close = x.abs() > 1e-3 && x.abs() < 1e3 && (x - y).abs() <= 4e-6 * x.abs().max(1.0);
        ensure!(
            is_close,
            "the guard changed result word {at} from {a:#x} ({x}) to {b:#x} ({y})"
        );
    }
    Ok(changed.len())
}

fn compare(writes: &[Written], actual: &[u32]) -> Result<String> {
    let results = writes
        .iter()
        .filter(|it| it.memory.descriptor.is_some_and(|it| it.binding == 1));
    let last: BTreeMap<_, _> = results.map(|it| (it.memory.offset, it)).collect();
    let mut floats = 0;
    for (offset, written) in &last {
        let at = offset.context("a result has no offset")? as usize / 4;
        let word = *actual.get(at).context("a result lies past the buffer")?;
        let float = f64::from(f32::from_bits(word));
        let is_close = |own: f64| (own - float).abs() <= TOLERANCE * own.abs().max(1.0);
        floats += usize::from(written.rounded.is_some());
        ensure!(
            written.bits == Some(word.into()) || written.rounded.is_some_and(is_close),
            "result word {at} is {word:#x} ({float}), and the replay has {written:?}"
        );
    }
    ensure!(!last.is_empty(), "the replay wrote no result");
    Ok(format!(
        "{} results equal and {floats} floats close",
        last.len() - floats
    ))
}

/// Gives the results.
fn play(gpu: &Gpu, code: &[u8], stage: &str) -> Result<Vec<u32>> {
    let (inputs, results) = (
        gpu.buffer("inputs", INPUT_WORDS as u64 * 8)?,
        gpu.buffer("results", RESULT_WORDS as u64 * 4)?,
    );
    let mut random = fastrand::Rng::with_seed(code.len() as u64);
    inputs.write(0, &[(); INPUT_WORDS].map(|()| random.u32(..)));
    inputs.write(
        INPUT_WORDS,
        &[(); INPUT_WORDS].map(|()| (0.25 + 1.5 * random.f32()).to_bits()),
    );
    results.write(0, &[0; RESULT_WORDS]);

    let (texture, target) = (gpu.target("texture", 4)?, gpu.target("target", 4)?);
    let paint = gpu.graphics(
        "paint",
        [shaders::FULLSCREEN_VERT, shaders::FLAT_FRAG],
        &texture,
        &[],
    )?;
    let [buffer, sampler] = [
        DescriptorType::STORAGE_BUFFER,
        DescriptorType::COMBINED_IMAGE_SAMPLER,
    ];
    let layouts = [gpu.set_layout(&[buffer, buffer, sampler], Default::default())?];
    let set = gpu.descriptor_set("specimen's set", layouts[0])?;
    gpu.write_storage_buffer(set, 0, &inputs);
    gpu.write_storage_buffer(set, 1, &results);
    gpu.write_texture(set, 2, &texture.image, gpu.sampler("sampler")?);
    let pipeline = match stage {
        "compute" => gpu.compute("specimen", code, &layouts)?,
        "vertex" => gpu.graphics("specimen", [code, shaders::FLAT_FRAG], &target, &layouts)?,
        "fragment" => gpu.graphics(
            "specimen",
            [shaders::FULLSCREEN_VERT, code],
            &target,
            &layouts,
        )?,
        other => bail!("a {other} shader cannot be run here"),
    };
    gpu.run(|c| {
        c.pass(&texture, |c| _ = c.bind(&paint).draw(3, 1))
            .full_barrier();
        c.bind(&pipeline)
            .bind_set(&pipeline, set)
            .push(&pipeline, Push::new().word(5));
        match stage {
            "compute" => c.dispatch(1, 1, 1),
            _ => c.pass(&target, |c| _ = c.draw(3, 1)),
        };
        c.full_barrier().barrier(
            vk::PipelineStageFlags::ALL_COMMANDS,
            vk::PipelineStageFlags::HOST,
        );
    })?;
    Ok((0..RESULT_WORDS).map(|at| results.read(at)).collect())
}

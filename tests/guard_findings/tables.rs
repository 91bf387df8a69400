//! Guarded code with no layer, against made-up address tables: what it skips is what the rules say.
//!
//! Every address that a table calls live lies in one real buffer.

use anyhow::Result;
use ash::vk;
use crashtrace_dump::ShaderStage;
use crashtrace_guard::{BufferRange, Options, address_table, instrument, root};
use crashtrace_scenes::Gpu;
use crashtrace_shaderdb::Module;
use fastrand::Rng;

use crate::common::{Child, Driver};
use crate::compilers::bytes;
use crate::support::{compile, run, shader};

const MEMORY: u64 = 1 << 16;
const PROBES: usize = 1024;

/// `Some` where the rules leave no choice: whether the load of a word is made.
fn is_made(buffers: &[BufferRange], base: u64, address: u64) -> Option<bool> {
    let live = || {
        buffers
            .iter()
            .filter(|it| !it.freed)
            .map(|it| it.start..it.start + it.size)
    };
    let mut holding = live().filter(|it| it.contains(&address));
    let is_base_live = live().any(|it| it.contains(&base));
    match holding
        .clone()
        .any(|it| !is_base_live || it.contains(&base) || it.end == base)
    {
        true => Some(true),
        // The range that an earlier probe cached may let an access into another buffer through.
        false if holding.next().is_some() => None,
        false => Some(false),
    }
}

fn ranges(random: &mut Rng, count: u32, memory: u64) -> Vec<BufferRange> {
    let longest = MEMORY / 4 / u64::from(count).max(4);
    let range = |id| {
        let size = random.u64(1..=longest * 2) * 4;
        let start = memory + random.u64(..=(MEMORY - size) / 4) * 4;
        let freed = random.u8(..4) == 0;
        BufferRange {
            id,
            // Some differ in the high word, where nothing may be read.
            start: if freed && random.bool() {
                start ^ random.u64(1..8) << 32
            } else {
                start
            },
            size,
            freed,
        }
    };
    (0..count).map(range).collect()
}

/// The argument names the options to turn on.
fn scene(argument: &str) -> Result<()> {
    let gpu = Gpu::cpu()?;
    let (arena, memory) = (gpu.buffer("arena", 1 << 20)?, gpu.buffer("memory", MEMORY)?);
    memory.write(0, &vec![1; MEMORY as usize / 4]);
    let mut options = Options::new("main", ShaderStage::Compute, arena.address, 1);
    (options.avoid_loops, options.int64) =
        (argument.contains("unrolled"), argument.contains("int64"));
    options.runs_untaken_branches = true;
    let guarded = instrument(&Module::parse(&shader()?)?, &options)?;

    let probes = gpu.buffer("probes", PROBES as u64 * 16)?;
    let layout = gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default())?;
    let set = gpu.descriptor_set("probes", layout)?;
    gpu.write_storage_buffer(set, 0, &probes);
    let pipeline = gpu.compute("probe", &bytes(&guarded.code), &[layout])?;
    let (mut random, mut outcomes) = (Rng::with_seed(9), [0, 0]);
    for count in [0, 1, 2, 5, 40, 300, 2000] {
        let buffers = ranges(&mut random, count, memory.address);
        arena.write(root::WORDS, &address_table(&buffers));
        arena.write(root::ADDRESS_TABLE, &[root::WORDS as u32]);
        let probe = |at| {
            let (start, size) = random
                .choice(&buffers)
                .map_or((0, 4), |it| (it.start, it.size));
            let (words, inside) = (size as i32 / 4, random.u64(..size / 4) * 4);
            let base = start + [0, size, inside, size + 4][random.usize(..4)];
            let index = [0, -1, words - 1, words, random.i32(-words..=words)][random.usize(..5)];
            probes.write(at * 4, &[base as u32, (base >> 32) as u32, index as u32, 7]);
            (base, base.wrapping_add_signed(i64::from(index) * 4))
        };
        let asked: Vec<_> = (0..PROBES).map(probe).collect();
        gpu.run(|c| {
            _ = c
                .bind(&pipeline)
                .bind_set(&pipeline, set)
                .dispatch(PROBES as u32 / 256, 1, 1)
        })?;
        for (at, (base, address)) in asked.into_iter().enumerate() {
            if let Some(expected) = is_made(&buffers, base, address) {
                assert_eq!(
                    probes.read(at * 4 + 3),
                    u32::from(expected),
                    "{address:#x} from {base:#x}, of {count}"
                );
                outcomes[usize::from(expected)] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 1000), "{outcomes:?}");
    // One instruction: its first certain finding, and its first ambiguous one.
    let records = root::Reader::default().take_new(|at| arena.read(at));
    let ambiguous = |record| {
        guarded
            .checks
            .describe(record)
            .map(|it| it.details.ambiguous)
    };
    assert_eq!(
        Vec::from_iter(records.iter().map(ambiguous)),
        [Some(false), Some(true)]
    );
    Ok(())
}

fn assert_rules_hold(driver: Driver, builds: &[&str]) {
    let code = compile("probe.comp").to_bytes();
    for options in builds {
        run(
            Child::on(driver).without_crashtrace(),
            &code,
            options,
            scene,
        );
    }
}

#[test]
fn the_unrolled_search_follows_the_rules_without_64_bit_integers() {
    assert_rules_hold(Driver::System, &["unrolled"]);
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_the_search_follows_the_rules_with_and_without_64_bit_integers() {
    assert_rules_hold(Driver::Vk14, &["", "int64"]);
}

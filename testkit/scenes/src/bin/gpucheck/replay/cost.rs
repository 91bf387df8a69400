//! A lighting loop of 31 lights, timed with no layer, guarded, and with each kind of log.

use std::time::Instant;

use anyhow::{Result, ensure};
use ash::vk;
use crashtrace_scenes::{Buffer, Gpu, Pipeline, shaders};
use crashtrace_shaderdb::ShaderHash;

use crate::{Args, median};

const LIGHTS: u32 = 1024;
const LIGHTS_A_PIXEL: u32 = 31;
const MAX_GROUPS: u32 = 32_768;
/// The work doubles until the slowest side nears the limit of 100 ms.
const HALF_LIMIT_MS: f64 = 40.0;
const DISPATCHES: u32 = 8;

struct Rig {
    name: &'static str,
    gpu: Gpu,
    pipeline: Pipeline,
    set: vk::DescriptorSet,
    pixels: Buffer,
    compile_ms: f64,
}

impl Rig {
    fn new(name: &'static str, gpu: Gpu) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut words = vec![LIGHTS_A_PIXEL, LIGHTS - 1, 0, 0];
        words.extend((0..LIGHTS * 8).map(|_| (0.5 + 7.0 * random.f32()).to_bits()));
        let lights = gpu.local_buffer("lights", words.len() as u64 * 4)?;
        gpu.run(|c| _ = c.update(&lights, &words).full_barrier())?;
        let pixels = gpu.local_buffer("pixels", u64::from(MAX_GROUPS) * 64 * 16)?;
        let layout =
            gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER; 2], Default::default())?;
        let set = gpu.descriptor_set("lighting", layout)?;
        gpu.write_storage_buffer(set, 0, &lights);
        gpu.write_storage_buffer(set, 1, &pixels);
        let start = Instant::now();
        Ok(Self {
            pipeline: gpu.compute("lighting", shaders::LIGHTING_COMP, &[layout])?,
            compile_ms: start.elapsed().as_secs_f64() * 1e3,
            name,
            gpu,
            set,
            pixels,
        })
    }

    /// The milliseconds from submit to fence.
    fn time(&self, groups: u32) -> Result<f64> {
        let frame = self.gpu.record("lighting", |c| {
            c.bind(&self.pipeline).bind_set(&self.pipeline, self.set);
            (0..DISPATCHES).for_each(|_| _ = c.full_barrier().dispatch(groups, 1, 1));
        })?;
        let fence = self.gpu.fence("lit")?;
        let start = Instant::now();
        self.gpu.submit_with(crashtrace_scenes::Submit {
            buffers: &[frame],
            fence,
            ..Default::default()
        })?;
        self.gpu.wait_patiently(fence)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }

    /// Of the first pixels.
    fn results(&self, groups: u32) -> Result<Vec<u32>> {
        let words = groups.min(256) as usize * 64 * 4;
        let readable = self.gpu.buffer("results", words as u64 * 4)?;
        let region = vk::BufferCopy::default().size(readable.size);
        self.gpu.run(|c| {
            _ = c
                .full_barrier()
                .copy(&self.pixels, &readable, &[region])
                .full_barrier()
        })?;
        Ok((0..words).map(|at| readable.read(at)).collect())
    }
}

pub fn run(args: &Args) -> Result<()> {
    let hash = ShaderHash::of(shaders::LIGHTING_COMP).to_string();
    let scratch = tempfile::tempdir()?;
    let folder = args
        .out
        .as_deref()
        .unwrap_or(scratch.path())
        .to_string_lossy();
    let noted = scratch.path().join("noted");
    crate::second_strike::leave_note(&noted, shaders::LIGHTING_COMP)?;
    let (noted, kept) = (
        (c"output_dir", &*noted.to_string_lossy()),
        (c"output_dir", &*folder),
    );
    let sides: [(_, &[_]); 6] = [
        ("no layer", &[]),
        ("second strike, values=none", &[noted, (c"values", "none")]),
        ("second strike, recording", &[noted]),
        ("guard=HASH, recording", &[(c"guard", &*hash)]),
        (
            "break, one invocation chosen",
            &[(c"break", "lighting.comp:42@7"), kept],
        ),
        (
            "break, none chosen",
            &[(c"break", "lighting.comp:42"), kept],
        ),
    ];
    let rigs = sides.map(|(name, settings)| Rig::new(name, super::open(args, settings)?));
    let rigs = rigs.into_iter().collect::<Result<Vec<_>>>()?;
    let mut groups = 1;
    // A driver may finish compiling at the first use, and a breakpoint writes its dump then.
    rigs.iter().try_for_each(|rig| rig.time(groups).map(drop))?;
    while groups < MAX_GROUPS {
        let times = rigs
            .iter()
            .map(|rig| rig.time(groups))
            .collect::<Result<Vec<_>>>()?;
        if times.iter().any(|ms| *ms > HALF_LIMIT_MS) {
            break;
        }
        groups *= 2;
    }
    let mut samples = vec![Vec::new(); rigs.len()];
    for _ in 0..args.rounds {
        for (rig, samples) in rigs.iter().zip(&mut samples) {
            // Switching between devices costs the GPU time.
            rig.time(groups)?;
            samples.push(rig.time(groups)?);
        }
    }
    let (device, expected) = (rigs[0].gpu.device_name(), rigs[0].results(groups)?);
    println!(
        "{device}, {DISPATCHES} dispatches of {} invocations, medians of {}",
        groups * 64,
        args.rounds
    );
    let times = Vec::from_iter(samples.into_iter().map(median));
    for (rig, ms) in rigs.iter().zip(&times) {
        println!(
            "{:40} {ms:7.3} ms {:5.2}x, made in {:.0} ms",
            rig.name,
            ms / times[0],
            rig.compile_ms
        );
    }
    for rig in &rigs {
        ensure!(
            rig.results(groups)? == expected,
            "{}: the shader computed something else",
            rig.name
        );
    }
    Ok(())
}

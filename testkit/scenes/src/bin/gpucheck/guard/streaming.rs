//! What a guarded submit costs while buffers and descriptors stream, beside an unguarded one.

use std::time::Instant;

use anyhow::{Result, ensure};
use ash::vk;
use crashtrace_scenes::{Buffer, Gpu, Pipeline, Push, Stream, Submit, shaders};

use crate::{Args, median};

/// Of buffers, and of slots. The last is for CPU drivers only.
const COUNTS: [u32; 3] = [1000, 100_000, 1_000_000];
const CHANGES_PER_SUBMIT: u32 = 3;
const SUBMITS_PER_ROUND: u32 = 200;

struct Rig<'a> {
    gpu: &'a Gpu,
    stream: Stream<'a>,
    pipeline: Pipeline,
    result: Buffer,
    commands: vk::CommandBuffer,
    fence: vk::Fence,
}

impl<'a> Rig<'a> {
    fn new(gpu: &'a Gpu, count: u32) -> Result<Self> {
        let stream = Stream::new(gpu, count, count)?;
        stream.buffer(0).write(0, &[3]);
        Ok(Self {
            gpu,
            pipeline: gpu.compute("skin", shaders::SKIN_COMP, &[stream.layout])?,
            stream,
            result: gpu.buffer("result", 4)?,
            commands: gpu.command_buffer("frame", vk::CommandBufferLevel::PRIMARY)?,
            fence: gpu.fence("")?,
        })
    }

    /// The microseconds from the first change to the end of the wait, on average.
    fn time(&mut self) -> Result<f64> {
        let (gpu, start) = (self.gpu, Instant::now());
        for _ in 0..SUBMITS_PER_ROUND {
            self.stream.replace(CHANGES_PER_SUBMIT)?;
            self.result.write(0, &[0]);
            gpu.record_into(self.commands, Default::default(), None, |c| {
                let push = Push::new().address(self.result.address).word(0);
                c.bind(&self.pipeline)
                    .bind_set(&self.pipeline, self.stream.set);
                c.push(&self.pipeline, push)
                    .dispatch(1, 1, 1)
                    .full_barrier();
            })?;
            gpu.submit_with(Submit {
                buffers: &[self.commands],
                fence: self.fence,
                ..Submit::default()
            })?;
            gpu.wait(self.fence)?;
            // SAFETY: the fence's work has ended.
            unsafe { gpu.device.reset_fences(&[self.fence]) }?;
            ensure!(
                self.result.read(0) == 9,
                "the shader computed something else"
            );
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(SUBMITS_PER_ROUND))
    }
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        std::env::var_os("CRASHTRACE_GUARD").is_none(),
        "CRASHTRACE_GUARD would decide for both sides"
    );
    for count in COUNTS {
        let name = format!("{count} buffers and slots");
        if !name.contains(&args.only) {
            continue;
        }
        let open = |guard| args.open_with(&[(c"guard", guard)]);
        let gpus = [open("off")?, open("all")?];
        if count == COUNTS[2] && !gpus[0].is_cpu() {
            continue;
        }
        let mut rigs = [Rig::new(&gpus[0], count)?, Rig::new(&gpus[1], count)?];
        let mut samples = [Vec::new(), Vec::new()];
        // The first round compiles the shader and makes the set's table.
        for round in 0..=args.rounds {
            for (rig, samples) in rigs.iter_mut().zip(&mut samples) {
                samples.extend(Some(rig.time()?).filter(|_| round > 0));
            }
        }
        let [unguarded, guarded] = samples.map(median);
        println!(
            "{name:26} unguarded {unguarded:6.1} us a submit, guarded {guarded:6.1} us: {:.2}x",
            guarded / unguarded
        );
    }
    Ok(())
}

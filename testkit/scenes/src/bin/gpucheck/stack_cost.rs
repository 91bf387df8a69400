//! What each choice of `cpu_stacks` adds to an action and to a free. Nothing is submitted.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Gpu, Pipeline, shaders};

use crate::{Args, median};

const CALLS: u32 = 2000;
/// Frames of the program's own above each call. The layer keeps 32.
const DEPTH: u32 = 40;

struct Rig {
    gpu: Gpu,
    pipeline: Pipeline,
    scratch: vk::CommandBuffer,
}

#[inline(never)]
fn deep(depth: u32, work: &mut dyn FnMut()) {
    match depth {
        0 => work(),
        _ => deep(black_box(depth - 1), work),
    }
    black_box(depth);
}

fn nanoseconds_each(mut call: impl FnMut(usize)) -> f64 {
    let start = Instant::now();
    deep(DEPTH, &mut || (0..CALLS as usize).for_each(&mut call));
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

impl Rig {
    fn new(gpu: Gpu) -> Result<Self> {
        Ok(Self {
            pipeline: gpu.compute("busy", shaders::BUSY_COMP, &[])?,
            scratch: gpu.command_buffer("scratch", vk::CommandBufferLevel::PRIMARY)?,
            gpu,
        })
    }

    fn dispatch(&self) -> Result<f64> {
        let mut time = 0.0;
        (self.gpu).record_into(self.scratch, Default::default(), None, |c| {
            c.bind(&self.pipeline).push(
                &self.pipeline,
                crashtrace_scenes::Push::new().address(0).word(0),
            );
            time = nanoseconds_each(|_| _ = c.dispatch(0, 0, 0));
        })?;
        Ok(time)
    }

    fn free(&self) -> Result<f64> {
        let info = vk::BufferCreateInfo::default()
            .size(256)
            .usage(vk::BufferUsageFlags::STORAGE_BUFFER);
        // SAFETY: the info is complete.
        let buffers = (0..CALLS).map(|_| unsafe { self.gpu.device.create_buffer(&info, None) });
        let buffers: Vec<_> = buffers.collect::<Result<_, _>>()?;
        // SAFETY: nothing has used it, and it is destroyed once.
        Ok(nanoseconds_each(|index| unsafe {
            self.gpu.device.destroy_buffer(buffers[index], None)
        }))
    }
}

pub fn run(args: &Args) -> Result<()> {
    let rigs = ["off", "auto", "all"].map(|it| Rig::new(args.open_with(&[(c"cpu_stacks", it)])?));
    let rigs: Vec<_> = rigs.into_iter().collect::<Result<_>>()?;
    println!("device: {}", rigs[0].gpu.device_name());
    let rows = [
        ("recording a dispatch", Rig::dispatch as fn(&Rig) -> _),
        ("destroying a buffer", Rig::free),
    ];
    for (name, measure) in rows {
        let mut times: [Vec<f64>; 3] = Default::default();
        for turn in (0..args.rounds as usize).flat_map(|round| round..round + 3) {
            // The first run warms the caches, which the other sides have used since.
            measure(&rigs[turn % 3])?;
            times[turn % 3].push(measure(&rigs[turn % 3])?);
        }
        let [off, auto, all] = times.map(median);
        println!(
            "{name}: {off:.1} ns with cpu_stacks=off, auto {:+.1} ns, all {:+.1} ns",
            auto - off,
            all - off
        );
    }
    Ok(())
}

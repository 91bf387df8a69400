//! What the layer costs: the same work on a device with it and on one without, interleaved.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::Result;
use ash::vk::{self, PipelineStageFlags as Stages};
use crashtrace_scenes::{Commands, Gpu, Pipeline, Push, Submit, Target, shaders};

use crate::{Args, median};

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Dispatch,
    DispatchAndBarrier,
    Draw,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    action: Action,
    actions_per_buffer: u32,
    buffers: usize,
    submits: usize,
}

pub const WORKLOADS: [Workload; 5] = {
    const fn new(
        name: &'static str,
        action: Action,
        each: u32,
        buffers: usize,
        submits: usize,
    ) -> Workload {
        Workload {
            name,
            action,
            actions_per_buffer: each,
            buffers,
            submits,
        }
    }
    [
        new(
            "2,000 dispatches, barriers",
            Action::DispatchAndBarrier,
            2000,
            1,
            1,
        ),
        new("2,000 dispatches, none", Action::Dispatch, 2000, 1, 1),
        new("10,000 draws", Action::Draw, 10_000, 1, 1),
        new("100 buffers of 20", Action::Dispatch, 20, 100, 1),
        new("1,000 submits", Action::Dispatch, 1, 1000, 1000),
    ]
};

impl Workload {
    /// With more or fewer actions; one that consists of many buffers keeps their length.
    pub fn resized(self, resize: impl Fn(u32) -> u32) -> Self {
        let count = |count: usize| resize(count as u32) as usize;
        match (self.buffers, self.submits) {
            (1, _) => Self {
                actions_per_buffer: resize(self.actions_per_buffer),
                ..self
            },
            (_, 1) => Self {
                buffers: count(self.buffers),
                ..self
            },
            _ => Self {
                buffers: count(self.buffers),
                submits: count(self.submits),
                ..self
            },
        }
    }
}

const WARM_UP_ROUNDS: u32 = 2;
/// The longest that a real GPU is kept busy.
const LONGEST_MS: f64 = 100.0;

pub struct Rig {
    pub gpu: Gpu,
    target: Target,
    compute: Pipeline,
    graphics: Pipeline,
    push: Push,
    buffers: RefCell<Vec<vk::CommandBuffer>>,
}

impl Rig {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let target = gpu.target("target", if gpu.is_cpu() { 8 } else { 64 })?;
        let stages = [shaders::FULLSCREEN_VERT, shaders::BUSY_FRAG];
        Ok(Self {
            compute: gpu.compute("busy", shaders::BUSY_COMP, &[])?,
            graphics: gpu.graphics("busy", stages, &target, &[])?,
            push: Push::new()
                .address(gpu.local_buffer("sink", 4)?.address)
                .word(0),
            buffers: RefCell::default(),
            target,
            gpu,
        })
    }

    fn record(&self, c: &Commands, workload: &Workload) {
        let count = workload.actions_per_buffer;
        if workload.action == Action::Draw {
            c.full_barrier().pass(&self.target, |c| {
                c.bind(&self.graphics);
                (0..count).for_each(|_| _ = c.push(&self.graphics, self.push).draw(3, 1));
            });
            return;
        }
        c.bind(&self.compute);
        for _ in 0..count {
            c.push(&self.compute, self.push).dispatch(1, 1, 1);
            if workload.action == Action::DispatchAndBarrier {
                c.barrier(Stages::COMPUTE_SHADER, Stages::COMPUTE_SHADER);
            }
        }
    }

    /// Doubles a small part of the workload up to half of it, and says whether the whole will be short enough.
    pub fn can_afford(&self, workload: &Workload) -> Result<bool> {
        if self.gpu.is_cpu() {
            return Ok(true);
        }
        for halvings in (1..=7).rev() {
            let part = workload.resized(|size| size.div_ceil(1 << halvings));
            // The first round may compile a shader or create fences.
            if self.round(&part)?[2] * 2.0 > LONGEST_MS && self.round(&part)?[2] * 2.0 > LONGEST_MS
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Milliseconds of recording, inside the submit calls, and from the first submit to the fence.
    pub fn round(&self, workload: &Workload) -> Result<[f64; 3]> {
        let mut buffers = self.buffers.borrow_mut();
        while buffers.len() < workload.buffers {
            buffers.push(
                self.gpu
                    .command_buffer("frame", vk::CommandBufferLevel::PRIMARY)?,
            );
        }
        let per_submit = workload.buffers / workload.submits;
        time_frame(
            &self.gpu,
            &buffers[..workload.buffers],
            per_submit,
            |c, _| self.record(c, workload),
        )
    }
}

/// Records each buffer and submits them, with a fence only at the end. Gives the times of `Rig::round`.
pub fn time_frame(
    gpu: &Gpu,
    buffers: &[vk::CommandBuffer],
    per_submit: usize,
    record: impl Fn(&Commands, usize),
) -> Result<[f64; 3]> {
    let ms = |since: Instant| since.elapsed().as_secs_f64() * 1e3;
    let fence = gpu.fence("")?;
    let start = Instant::now();
    for (index, buffer) in buffers.iter().enumerate() {
        let once = vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT;
        gpu.record_into(*buffer, once, None, |c| record(c, index))?;
    }
    let recording = ms(start);
    let start = Instant::now();
    for (left, buffers) in (0..buffers.len().div_ceil(per_submit))
        .rev()
        .zip(buffers.chunks(per_submit))
    {
        gpu.submit_with(Submit {
            buffers,
            fence: if left == 0 { fence } else { vk::Fence::null() },
            ..Submit::default()
        })?;
    }
    let submitting = ms(start);
    gpu.wait(fence)?;
    let to_fence = ms(start);
    gpu.destroy(fence);
    Ok([recording, submitting, to_fence])
}

pub fn run(args: &Args) -> Result<()> {
    let rigs = [Rig::new(args.open(false)?)?, Rig::new(args.open(true)?)?];
    println!("device: {}", rigs[0].gpu.device_name());
    println!(
        "median of {} rounds: ms without the layer, ms with it, ratio",
        args.rounds
    );
    println!(
        "{:27}{:>26}{:>26}{:>26}",
        "", "recording", "submit calls", "submit to fence"
    );
    for workload in WORKLOADS.iter().filter(|w| w.name.contains(&args.only)) {
        let mut rounds = [Vec::new(), Vec::new()];
        for round in 0..WARM_UP_ROUNDS + args.rounds {
            // Neither side always runs in the other's wake.
            for side in [round % 2, 1 - round % 2].map(|side| side as usize) {
                // A GPU takes about 0.1 ms to switch between devices: an untimed round pays for that.
                rigs[side].round(workload)?;
                let times = rigs[side].round(workload)?;
                rounds[side].extend((round >= WARM_UP_ROUNDS).then_some(times));
            }
        }
        print!("{:27}", workload.name);
        for column in 0..3 {
            let [bare, layered] = (rounds.each_ref())
                .map(|times| median(times.iter().map(|times| times[column]).collect()));
            print!("{bare:10.3}{layered:9.3}{:6.2}x", layered / bare);
        }
        println!();
    }
    Ok(())
}

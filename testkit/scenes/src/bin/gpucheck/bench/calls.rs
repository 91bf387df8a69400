//! The CPU time of single calls: recording, submitting and writing descriptors.

use std::time::Instant;

use anyhow::Result;
use ash::vk::{self, PipelineStageFlags as Stages};
use crashtrace_scenes::{Buffer, Commands, Gpu, Pipeline, Push, Submit, Target, shaders};

use super::table::{Row, Shown};
use super::{Bench, threads};
use crate::median;

/// How many groups of commands, or single calls, one round times.
const REPEATS: u32 = 2000;
const SUBMITS: usize = 15;
const SETS: usize = 64;

pub struct Rig {
    pub gpu: Gpu,
    pub compute: Pipeline,
    pub push: Push,
    graphics: Pipeline,
    target: Target,
    data: Buffer,
    pub sets: Vec<vk::DescriptorSet>,
    /// Recorded again and again, and never submitted.
    pub scratch: vk::CommandBuffer,
    /// Ten command buffers and a fence for each.
    submits: Vec<(Vec<vk::CommandBuffer>, vk::Fence)>,
}

impl Rig {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let layout = gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default())?;
        let (target, data) = (gpu.target("target", 8)?, gpu.local_buffer("data", 256)?);
        let compute = gpu.compute("busy", shaders::BUSY_COMP, &[layout])?;
        let push = Push::new().address(data.address).word(0);
        let sets: Vec<_> = (0..SETS)
            .map(|_| gpu.descriptor_set("material", layout))
            .collect::<Result<_>>()?;
        sets.iter()
            .for_each(|set| gpu.write_storage_buffer(*set, 0, &data));
        let submit = |_| {
            let new = |_| gpu.command_buffer("pass", vk::CommandBufferLevel::PRIMARY);
            let buffers: Result<_, _> = (0..10).map(new).collect();
            Ok((buffers?, gpu.fence("frame done")?))
        };
        let stages = [shaders::FULLSCREEN_VERT, shaders::BUSY_FRAG];
        Ok(Self {
            graphics: gpu.graphics("busy", stages, &target, &[])?,
            scratch: gpu.command_buffer("scratch", vk::CommandBufferLevel::PRIMARY)?,
            submits: (0..SUBMITS).map(submit).collect::<Result<_>>()?,
            compute,
            push,
            target,
            data,
            sets,
            gpu,
        })
    }

    /// Four commands.
    pub fn group(&self, c: &Commands) {
        self.group_without_barrier(c);
        c.barrier(Stages::COMPUTE_SHADER, Stages::COMPUTE_SHADER);
    }

    fn group_without_barrier(&self, c: &Commands) {
        c.bind(&self.compute)
            .push(&self.compute, self.push)
            .dispatch(1, 1, 1);
    }

    /// Nanoseconds for each call of `body`. The driver's reset of the buffer is not counted.
    fn record(
        &self,
        repeats: u32,
        around: impl FnOnce(&Commands, &mut dyn FnMut()),
        body: impl Fn(&Commands, usize),
    ) -> Result<f64> {
        let mut time = 0.0;
        self.gpu
            .record_into(self.scratch, Default::default(), None, |c| {
                around(c, &mut || {
                    time = nanoseconds_each(repeats, |index| body(c, index))
                });
            })?;
        Ok(time)
    }

    fn record_in_labels(
        &self,
        repeats: u32,
        depth: usize,
        body: impl Fn(&Commands, usize),
    ) -> Result<f64> {
        let labels = |c: &Commands, timed: &mut dyn FnMut()| {
            (0..depth).for_each(|_| _ = c.begin_label("a pass of the frame"));
            timed();
            (0..depth).for_each(|_| _ = c.end_label());
        };
        self.record(repeats, labels, body)
    }

    fn record_draws(&self, repeats: u32) -> Result<f64> {
        let pass = |c: &Commands, timed: &mut dyn FnMut()| {
            c.bind(&self.graphics).pass(&self.target, |_| timed());
        };
        self.record(repeats, pass, |c, _| {
            _ = c.push(&self.graphics, self.push).draw(3, 1)
        })
    }

    /// Microseconds inside each call of a burst, each right after its buffers were recorded.
    fn submit(&self, has_fence: bool) -> Result<f64> {
        let gpu = &self.gpu;
        // A CPU driver's queue is held meanwhile: waking its thread costs more than any layer, and varies.
        let gate = gpu.timeline("gate", 0)?;
        if gpu.is_cpu() {
            gpu.submit_with(Submit {
                waits: &[(gate, 1)],
                ..Submit::default()
            })?;
        }
        let time_one = |(buffers, fence): &(Vec<vk::CommandBuffer>, vk::Fence)| {
            let fence = if has_fence { *fence } else { vk::Fence::null() };
            for buffer in buffers {
                gpu.record_into(*buffer, Default::default(), None, |c| {
                    self.group_without_barrier(c)
                })?;
            }
            let start = Instant::now();
            gpu.submit_with(Submit {
                buffers,
                fence,
                ..Submit::default()
            })?;
            Ok(start.elapsed().as_secs_f64() * 1e6)
        };
        let times: Result<_> = self.submits.iter().map(time_one).collect();
        gpu.signal(gate, 1)?;
        let fences: Vec<_> = self.submits.iter().map(|(_, fence)| *fence).collect();
        // SAFETY: only this thread uses the queue and the fences.
        unsafe {
            gpu.device.queue_wait_idle(gpu.queue)?;
            gpu.device.reset_fences(&fences)?;
        }
        gpu.destroy(gate);
        times.map(median)
    }

    /// One descriptor to a call, and each call to another set.
    pub fn write(&self, repeats: u32) -> f64 {
        nanoseconds_each(repeats, |index| {
            self.gpu
                .write_storage_buffer(self.sets[index % SETS], 0, &self.data)
        })
    }
}

fn nanoseconds_each(repeats: u32, call: impl Fn(usize)) -> f64 {
    let start = Instant::now();
    (0..repeats as usize).for_each(call);
    start.elapsed().as_secs_f64() * 1e9 / f64::from(repeats)
}

impl Bench<'_> {
    pub(super) fn calls(&self, is_cpu: bool) -> Result<()> {
        type Measure<'a> = &'a dyn Fn(&Rig) -> Result<f64>;
        let repeats = self.size(REPEATS);
        let group = |rig: &Rig| rig.record_in_labels(repeats, 0, |c, _| rig.group(c));
        let command = |rig: &Rig, depth| {
            Ok(rig.record_in_labels(repeats, depth, |c, _| rig.group_without_barrier(c))? / 3.0)
        };
        let bind_set = |rig: &Rig| {
            rig.record_in_labels(repeats, 0, |c, index| {
                _ = c.bind_set(&rig.compute, rig.sets[index % SETS])
            })
        };
        let added = |name, goal, unit| Row::new(name, goal, unit, Shown::Added);
        let rows: [(Row, Measure); 9] = [
            (
                Row::new(
                    "recording bind + push + dispatch + barrier",
                    if is_cpu { "1.4x" } else { "1.15x" },
                    "ns",
                    Shown::Ratio,
                ),
                &group,
            ),
            (
                Row::new("recording push + draw", "", "ns", Shown::Ratio),
                &|rig| rig.record_draws(repeats),
            ),
            (
                added(
                    "recording, per command of bind + push + dispatch",
                    "+15 ns",
                    "ns",
                ),
                &|rig| command(rig, 0),
            ),
            (
                added("recording, per command inside 3 labels", "+15 ns", "ns"),
                &|rig| command(rig, 3),
            ),
            (
                added("recording, per command inside 30 labels", "+15 ns", "ns"),
                &|rig| command(rig, 30),
            ),
            (
                added("a submit of ten buffers, with a fence", "+1 µs", "µs"),
                &|rig| rig.submit(true),
            ),
            (
                added("a submit of ten buffers, with no fence", "+1 µs", "µs"),
                &|rig| rig.submit(false),
            ),
            (added("a descriptor write", "+12 ns", "ns"), &|rig| {
                Ok(rig.write(repeats))
            }),
            (added("a set bound", "+10 ns", "ns"), &bind_set),
        ];
        let on_threads = Row::new(
            "recording on 8 threads against 1, per command",
            "1.1x",
            "x",
            Shown::AsItIs,
        );
        if !rows.iter().any(|(row, _)| self.wants(row)) && !self.wants(&on_threads) {
            return Ok(());
        }
        let rigs = self.rigs(Rig::new)?;
        for (row, measure) in rows {
            // The first run warms the caches, which the other sides have used since.
            self.compare(&row, &rigs, |rig| {
                measure(rig).and_then(|_| measure(rig)).map(Some)
            })?;
        }
        if is_cpu {
            self.compare(&on_threads, &rigs, |rig| {
                threads::slowdown(rig, repeats).map(Some)
            })?;
        }
        Ok(())
    }
}

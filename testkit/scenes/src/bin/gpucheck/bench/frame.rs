//! A frame shaped like a game's: 60 labelled command buffers in 12 submits, with one fence.

use anyhow::Result;
use ash::vk::{self, PipelineStageFlags as Stages};
use crashtrace_scenes::{Buffer, Commands, Gpu, Pipeline, Push, Target, shaders};

use super::Bench;
use super::table::{Row, Shown};
use crate::overhead::time_frame;

const SUBMITS: u32 = 12;
const BUFFERS_PER_SUBMIT: usize = 5;
/// Every other buffer draws, which makes 3,000 draws and 180 dispatches.
const DRAWS_PER_PASS: usize = 100;
const DISPATCHES_PER_PASS: usize = 6;
const DRAWS_PER_PIPELINE: usize = 10;
const MATERIALS: usize = 64;

struct Rig {
    gpu: Gpu,
    target: Target,
    compute: Pipeline,
    graphics: [Pipeline; 2],
    materials: Vec<vk::DescriptorSet>,
    mesh: Buffer,
    push: Push,
    buffers: Vec<vk::CommandBuffer>,
}

impl Rig {
    fn new(gpu: Gpu, submits: usize) -> Result<Self> {
        let layout = gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default())?;
        let target = gpu.target("target", if gpu.is_cpu() { 8 } else { 64 })?;
        let (mesh, data) = (gpu.local_buffer("mesh", 12)?, gpu.local_buffer("data", 4)?);
        gpu.run(|c| _ = c.update(&mesh, &[0, 1, 2]).full_barrier())?;
        let material = |_| {
            let set = gpu.descriptor_set("material", layout)?;
            gpu.write_storage_buffer(set, 0, &data);
            Ok(set)
        };
        let stages = [shaders::FULLSCREEN_VERT, shaders::BUSY_FRAG];
        let graphics = |name| gpu.graphics(name, stages, &target, &[layout]);
        let buffer = |_| gpu.command_buffer("pass", vk::CommandBufferLevel::PRIMARY);
        Ok(Self {
            compute: gpu.compute("busy", shaders::BUSY_COMP, &[layout])?,
            graphics: [graphics("opaque")?, graphics("masked")?],
            materials: (0..MATERIALS).map(material).collect::<Result<_>>()?,
            buffers: ((0..submits * BUFFERS_PER_SUBMIT).map(buffer)).collect::<Result<_, _>>()?,
            push: Push::new().address(data.address).word(0),
            mesh,
            target,
            gpu,
        })
    }

    fn draw(&self, c: &Commands) {
        c.full_barrier().pass(&self.target, |c| {
            for draw in 0..DRAWS_PER_PASS {
                let pipeline = &self.graphics[draw / DRAWS_PER_PIPELINE % 2];
                if draw.is_multiple_of(DRAWS_PER_PIPELINE) {
                    c.bind(pipeline);
                }
                c.bind_set(pipeline, self.materials[draw % MATERIALS])
                    .bind_mesh(&self.mesh, &self.mesh)
                    .push(pipeline, self.push)
                    .draw_indexed(3, 1);
            }
        });
    }

    fn dispatch(&self, c: &Commands) {
        for set in &self.materials[..DISPATCHES_PER_PASS] {
            c.bind(&self.compute)
                .bind_set(&self.compute, *set)
                .push(&self.compute, self.push)
                .dispatch(1, 1, 1)
                .barrier(Stages::COMPUTE_SHADER, Stages::COMPUTE_SHADER);
        }
    }

    fn round(&self) -> Result<[f64; 3]> {
        time_frame(&self.gpu, &self.buffers, BUFFERS_PER_SUBMIT, |c, index| {
            match index % 2 {
                0 => c.label("geometry", |c| self.draw(c)),
                _ => c.label("lighting", |c| self.dispatch(c)),
            };
        })
    }
}

impl Bench<'_> {
    pub(super) fn game_frame(&self) -> Result<()> {
        let row =
            |part, goal| Row::new(&format!("a game's frame: {part}"), goal, "µs", Shown::Ratio);
        let rows = [
            row("recording", "1.08x"),
            row("the submit calls", "1.15x"),
            row("submit to fence", "1.01x"),
        ];
        if !rows.iter().any(|row| self.wants(row)) {
            return Ok(());
        }
        let rigs = self.rigs(|gpu| Rig::new(gpu, self.size(SUBMITS) as usize))?;
        for (part, row) in rows.iter().enumerate() {
            self.compare(row, &rigs, |rig| {
                // A GPU takes about 0.1 ms to switch between devices: an untimed round pays for that.
                if !rig.gpu.is_cpu() {
                    rig.round()?;
                }
                Ok(Some(rig.round()?[part] * 1e3))
            })?;
        }
        Ok(())
    }
}

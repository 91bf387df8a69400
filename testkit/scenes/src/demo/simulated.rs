//! Scenes that need what lavapipe lacks. The sim layer makes up their stall, fault and loss.

use std::time::Duration;

use anyhow::Result;
use ash::vk;

use super::Variant;
use super::game::Game;
use crate::{Commands, Fault, Options, Sim, Submit, shaders};

/// How long the simulated kernel lets a queue stand still.
const TIME_LIMIT: Duration = Duration::from_secs(2);

fn game() -> Result<Game> {
    let game = Game::new(Options {
        queues: 2,
        ..Options::default()
    })?;
    game.gpu.name(game.gpu.queues[1], "background queue");
    Ok(game)
}

fn time_out(game: &Game, fence: vk::Fence) -> Result<()> {
    std::thread::sleep(TIME_LIMIT);
    Sim::of(&game.gpu)?.lose();
    game.await_crash(fence)
}

pub fn freed_image(variant: Variant) -> Result<()> {
    let game = game()?;
    let (gpu, sim) = (&game.gpu, Sim::of(&game.gpu)?);
    let albedo = gpu.image("terrain albedo", 256)?;
    let unused = gpu.image("loading screen", 256)?;
    let layout = gpu.set_layout(
        &[vk::DescriptorType::COMBINED_IMAGE_SAMPLER],
        Default::default(),
    )?;
    let material = gpu.descriptor_set("terrain material", layout)?;
    gpu.write_texture(material, 0, &albedo, gpu.sampler("nearest")?);
    let stages = [shaders::FULLSCREEN_VERT, shaders::TERRAIN_FRAG];
    let pipeline = gpu.graphics("terrain", stages, &game.target, &[layout])?;
    let draw = |c: &Commands| {
        c.pass(&game.target, |c| {
            c.bind(&pipeline).bind_set(&pipeline, material).draw(3, 1);
        });
    };
    game.warm_up("minimap", draw)?;

    let fence = gpu.fence("minimap done")?;
    sim.stall_after(Game::ACTIONS_BEFORE_PASS);
    gpu.submit_with(Submit {
        queue: 1,
        buffers: &[game.frame("minimap", draw)?],
        fence,
        ..Submit::default()
    })?;
    sim.wait_until_stalled()?;
    // The streamer waits for the graphics queue only, and takes the image to be idle.
    gpu.wait_patiently(gpu.submit(&[])?)?;
    let (freed, address) = match variant {
        Variant::Bug => (albedo, sim.address_of(albedo.handle) + 0x8000),
        Variant::LookAlike => (unused, 0xdead_0000),
    };
    gpu.destroy_image(freed);
    sim.set_fault(&Fault::read(address));
    sim.lose();
    game.await_crash(fence)
}

pub fn queue_cycle(variant: Variant) -> Result<()> {
    let game = game()?;
    let (gpu, sim) = (&game.gpu, Sim::of(&game.gpu)?);
    let (shadows, physics) = (
        gpu.timeline("shadows done", 0)?,
        gpu.timeline("physics done", 0)?,
    );
    let fence = gpu.fence("frame done")?;
    gpu.submit_with(Submit {
        waits: &[(physics, 1)],
        buffers: &[game.frame("shadows", |_| {})?],
        signals: &[(shadows, 1)],
        fence,
        ..Submit::default()
    })?;
    // In the look-alike the second queue waits for nothing, but is stuck in a dispatch.
    let waits: &[_] = match variant {
        Variant::Bug => &[(shadows, 1)],
        Variant::LookAlike => &[],
    };
    sim.stall_after(0);
    gpu.submit_with(Submit {
        queue: 1,
        waits,
        buffers: &[game.frame("physics", |_| {})?],
        signals: &[(physics, 1)],
        ..Submit::default()
    })?;
    if variant == Variant::LookAlike {
        sim.wait_until_stalled()?;
    }
    time_out(&game, fence)
}

pub fn driver_hang(variant: Variant) -> Result<()> {
    let game = game()?;
    let sim = Sim::of(&game.gpu)?;
    match variant {
        Variant::Bug => sim.stall_at_end(),
        // The frame's last dispatch.
        Variant::LookAlike => sim.stall_after(2),
    }
    let fence = game.gpu.submit(&[game.frame("interface", |_| {})?])?;
    sim.wait_until_stalled()?;
    time_out(&game, fence)
}

/// The shader is sound. Only a layer below that changes it makes it go wrong.
pub fn miscompile(variant: Variant) -> Result<()> {
    const CAPACITY: u32 = 62;
    let game = Game::new(Options::default())?;
    let gpu = &game.gpu;
    let ring = gpu.buffer("spark ring", 4 * (2 + u64::from(CAPACITY)))?;
    let claimed = match variant {
        Variant::Bug => CAPACITY,
        Variant::LookAlike => 2 * CAPACITY,
    };
    ring.write(0, &[1000 * claimed + claimed - 8, claimed]);
    let layout = gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default())?;
    let set = gpu.descriptor_set("sparks", layout)?;
    gpu.write_storage_buffer(set, 0, &ring);
    let pipeline = gpu.compute("append sparks", shaders::RING_COMP, &[layout])?;
    let frame = game.frame("sparks", |c| {
        c.bind(&pipeline).bind_set(&pipeline, set).dispatch(1, 1, 1);
    })?;
    Ok(gpu.wait_patiently(gpu.submit(&[frame])?)?)
}

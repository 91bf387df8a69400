//! Memory and the loss: each measurement gets a process of its own, and a CPU driver.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ash::vk;
use crashtrace_scenes::{Gpu, Submit};
use crashtrace_sdk::{Crashtrace, DumpStatus};

use super::calls::Rig;
use super::sides::Side;
use super::table::{Row, Shown};
use super::{Bench, instructions};
use crate::Args;
use crate::shader_cost::status_megabytes;

const MEGABYTE: f64 = (1 << 20) as f64;
const RECORDED_COMMANDS: u32 = 400_000;
const PENDING_COMMANDS: u32 = 100_000;
const LIVE_OBJECTS: u32 = 100_000;
/// Lavapipe maps memory for each, and a process has 65,530 mappings at most.
const FILLED_SETS: u32 = 5000;
const SLOTS: u32 = 1_000_000;
const FRAMES: u32 = 1_000_000;
const FRAMES_IN_FLIGHT: usize = 16;

/// Lavapipe loses the device when one wait lasts this long.
const LOSS_AFTER: Duration = Duration::from_millis(40);
/// How long a layer is given for its dump.
const DUMP_LIMIT: Duration = Duration::from_secs(10);
/// What the process prints before it loses the device, and before its figures.
const LOSING: &str = "losing the device";
const FIGURES: &str = "figures:";

impl Bench<'_> {
    pub(super) fn isolated(&self) -> Result<()> {
        let added = |name, goal| Row::new(name, goal, "B", Shown::Added);
        let plain = |name, goal, unit| Row::new(name, goal, unit, Shown::AsItIs);
        let is_default = |side: &Side| side.title == "auto";
        self.in_processes(
            "commands",
            &[added(
                "memory per recorded command, push data aside",
                "+32 B",
            )],
            |_| true,
        )?;
        let per_slot = [
            added("memory per slot of a bindless set: whole buffers", "+16 B"),
            added(
                "memory per slot of a bindless set: parts of buffers",
                "+16 B",
            ),
        ];
        self.in_processes("slots", &per_slot, |side| {
            is_default(side) || side.markers.is_none()
        })?;
        for (measurement, name) in [
            ("buffers", "memory per live buffer, with its name"),
            ("sets", "memory per live set of four buffers"),
        ] {
            self.in_processes(measurement, &[added(name, "+160 B")], |side| {
                is_default(side) || side.markers.is_none()
            })?;
        }
        let loss = [
            plain(
                "a loss with 100,000 commands pending: time to the last file",
                "100 ms",
                "ms",
            ),
            plain(
                "a loss with 100,000 commands pending: the file",
                "1 MB",
                "MB",
            ),
            plain(
                "a loss with 100,000 commands pending: time to the first file",
                "40 ms",
                "ms",
            ),
        ];
        // With `sync` the submit call itself would meet the loss, before the frame is half over.
        self.in_processes("loss", &loss, |side| {
            side.layer.is_some() && side.title != "sync"
        })?;
        let beside = [plain(
            "a dump beside 100,000 buffers: memory",
            "32 MB",
            "MB",
        )];
        self.in_processes("dump", &beside, is_default)?;
        let frames = [
            plain(
                "a million frames: memory gained in the first tenth",
                "16 MB",
                "MB",
            ),
            plain("a million frames: memory gained after it", "0 MB", "MB"),
        ];
        self.in_processes("frames", &frames, is_default)
    }

    fn in_processes(
        &self,
        measurement: &str,
        rows: &[Row],
        takes_part: impl Fn(&Side) -> bool,
    ) -> Result<()> {
        if !rows.iter().any(|row| self.wants(row)) {
            return Ok(());
        }
        let figures = |side: &Side| match takes_part(side) {
            true => self
                .in_process(measurement, side)
                .with_context(|| format!("{}, \"{}\"", rows[0].name, side.title)),
            false => Ok(Vec::new()),
        };
        let all: Vec<_> = self.sides.iter().map(figures).collect::<Result<_>>()?;
        for (index, row) in rows.iter().enumerate() {
            let values: Vec<_> = all
                .iter()
                .map(|figures| figures.get(index).copied())
                .collect();
            self.table.print(row, &values);
        }
        Ok(())
    }

    fn in_process(&self, measurement: &str, side: &Side) -> Result<Vec<f64>> {
        // Whatever a layer writes by default lands here, and nothing else does.
        let home = tempfile::tempdir().context("cannot create a folder for the dump")?;
        let mut command = Command::new(std::env::current_exe()?);
        (command.args(["--isolated", measurement, &side.title]))
            .args(std::env::args_os().skip(1))
            .stdout(Stdio::piped());
        if measurement == "dump" {
            command.env("CRASHTRACE_LOG", "off");
        }
        if measurement == "loss" {
            (command.env("HOME", home.path()))
                .env("CRASHTRACE_OUTPUT_DIR", home.path())
                .env("CRASHTRACE_WATCHDOG_MS", "0")
                .env("CRASHTRACE_LOG", "off")
                .env("MESA_LOG_FILE", "/dev/null")
                .env("MESA_SHADER_CACHE_DISABLE", "true")
                .env("MESA_VK_MAX_TIMEOUT", LOSS_AFTER.as_millis().to_string());
        }
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        let (send, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| send.send(line))
        });
        let mut deadline: Option<Instant> = None;
        loop {
            let limit = deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(Instant::now())
            });
            match lines.recv_timeout(limit) {
                Ok(line) if line == LOSING => {
                    deadline = Some(Instant::now() + DUMP_LIMIT * self.size(1))
                }
                Ok(line) => {
                    let Some(figures) = line.strip_prefix(FIGURES) else {
                        eprintln!("{line}");
                        continue;
                    };
                    child.wait()?;
                    return Ok(serde_json::from_str(figures)?);
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    child.kill().and_then(|()| child.wait())?;
                    return Ok(vec![f64::INFINITY]);
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    bail!("the process ended with {}", child.wait()?)
                }
            }
        }
    }
}

/// The work of one such process.
pub fn measure(args: &Args, measurement: &str, side: &Side) -> Result<()> {
    let gpu = side.open(args)?;
    ensure!(gpu.is_cpu(), "this is measured on a CPU driver only");
    let (rig, size) = (Rig::new(gpu)?, |usual| args.bench.size(usual));
    let figures = match measurement {
        "commands" => per_command(&rig, size(RECORDED_COMMANDS), side.layer.is_some())?,
        "slots" => per_slot(&rig.gpu, size(SLOTS))?,
        "buffers" => per_object(size(LIVE_OBJECTS), |it| rig.gpu.many_buffers(it).map(drop))?,
        "sets" => per_object(size(FILLED_SETS), |it| fill_sets(&rig.gpu, it))?,
        instructions::MEASUREMENT => {
            instructions::count_all(args, side, &rig).map(|()| Vec::new())?
        }
        "dump" => dump_beside_objects(&rig, size(LIVE_OBJECTS))?,
        "frames" => over_frames(&rig, size(FRAMES))?,
        #[cfg(unix)]
        "loss" => loss(&rig, size(PENDING_COMMANDS))?,
        _ => Vec::new(),
    };
    println!("{FIGURES}{}", serde_json::to_string(&figures)?);
    // After a loss the device cannot be taken down, and exit handlers would wait for it.
    #[cfg(unix)]
    // SAFETY: it only ends the process; the line above has been flushed.
    unsafe {
        libc::_exit(0)
    };
    #[cfg(not(unix))]
    Ok(())
}

/// Without the pages of libraries, which the system may take back at any time.
fn resident_bytes() -> Result<f64> {
    Ok((status_megabytes("RssAnon:")? + status_megabytes("RssShmem:")?) * MEGABYTE)
}

fn per_command(rig: &Rig, commands: u32, has_layer: bool) -> Result<Vec<f64>> {
    let groups = commands.div_ceil(4);
    // The first recording pays for code and marker memory that every later one shares.
    rig.gpu.record("first", |c| rig.group(c))?;
    let before = resident_bytes()?;
    rig.gpu
        .record("frame", |c| (0..groups).for_each(|_| rig.group(c)))?;
    let per_group = (resident_bytes()? - before) / f64::from(groups);
    // A layer keeps the push data once more than the driver does.
    let copies = 1 + u8::from(has_layer);
    Ok(vec![
        (per_group - f64::from(copies) * rig.push.bytes().len() as f64) / 4.0,
    ])
}

fn per_object(count: u32, create: impl FnOnce(u32) -> Result<()>) -> Result<Vec<f64>> {
    let before = resident_bytes()?;
    create(count)?;
    Ok(vec![(resident_bytes()? - before) / f64::from(count)])
}

fn fill_sets(gpu: &Gpu, count: u32) -> Result<()> {
    let buffer = gpu.local_buffer("data", 256)?;
    for set in gpu.many_sets_of(&[vk::DescriptorType::STORAGE_BUFFER; 4], count)? {
        (0..4).for_each(|binding| gpu.write_storage_buffer(set, binding, &buffer));
    }
    Ok(())
}

/// Nothing if the driver has no set of that size.
fn per_slot(gpu: &Gpu, slots: u32) -> Result<Vec<f64>> {
    const TYPE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;
    const AT_ONCE: u32 = 1000;
    let (per_set, sets) = (slots.min(SLOTS), slots.div_ceil(SLOTS));
    if gpu.properties.limits.max_descriptor_set_storage_buffers < per_set {
        return Ok(Vec::new());
    }
    let buffer = gpu.local_buffer("materials", 1024)?.handle;
    let bindings = [vk::DescriptorSetLayoutBinding::default()
        .descriptor_type(TYPE)
        .descriptor_count(per_set)
        .stage_flags(vk::ShaderStageFlags::COMPUTE)];
    let sizes = [vk::DescriptorPoolSize {
        ty: TYPE,
        descriptor_count: slots,
    }];
    let before = resident_bytes()?;
    // SAFETY: the infos are complete.
    let sets = unsafe {
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        let layouts =
            vec![gpu.own(gpu.device.create_descriptor_set_layout(&info, None)?, ""); sets as usize];
        let info = vk::DescriptorPoolCreateInfo::default()
            .max_sets(sets)
            .pool_sizes(&sizes);
        let pool = gpu.own(gpu.device.create_descriptor_pool(&info, None)?, "");
        let info = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(pool)
            .set_layouts(&layouts);
        gpu.device.allocate_descriptor_sets(&info)?
    };
    let fill = |(offset, range)| {
        let infos = [vk::DescriptorBufferInfo {
            buffer,
            offset,
            range,
        }; AT_ONCE as usize];
        let write = vk::WriteDescriptorSet::default()
            .descriptor_type(TYPE)
            .buffer_info(&infos);
        for set in &sets {
            for first in (0..per_set).step_by(AT_ONCE as usize) {
                // SAFETY: the write lies within the binding, and no command uses the set.
                unsafe {
                    gpu.device.update_descriptor_sets(
                        &[write.dst_set(*set).dst_array_element(first)],
                        &[],
                    )
                };
            }
        }
        Ok((resident_bytes()? - before) / f64::from(slots))
    };
    [(0, vk::WHOLE_SIZE), (256, 256)]
        .into_iter()
        .map(fill)
        .collect()
}

/// How far a dump takes the peak of resident memory above what was resident before.
fn dump_beside_objects(rig: &Rig, count: u32) -> Result<Vec<f64>> {
    let gpu = &rig.gpu;
    gpu.many_buffers(count)?;
    let (gate, frame) = (
        gpu.timeline("gate", 0)?,
        gpu.record("frame", |c| rig.group(c))?,
    );
    gpu.submit_with(Submit {
        waits: &[(gate, 1)],
        buffers: &[frame],
        ..Submit::default()
    })?;
    // This resets the peak.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let before = status_megabytes("VmRSS:")?;
    let status = Crashtrace::new(&gpu.instance, &gpu.device).request_dump("a benchmark");
    ensure!(
        matches!(status, DumpStatus::Finished(_)),
        "the dump is {status:?}"
    );
    Ok(vec![status_megabytes("VmHWM:")? - before])
}

/// Each frame creates and names a buffer with its memory, a descriptor set, a command buffer and a
/// fence, and frees them once it is over.
fn over_frames(rig: &Rig, frames: u32) -> Result<Vec<f64>> {
    let gpu = &rig.gpu;
    let layouts = [gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default())?];
    let sizes = [vk::DescriptorPoolSize {
        ty: vk::DescriptorType::STORAGE_BUFFER,
        descriptor_count: FRAMES_IN_FLIGHT as u32,
    }];
    let info = vk::DescriptorPoolCreateInfo::default()
        .max_sets(FRAMES_IN_FLIGHT as u32)
        .pool_sizes(&sizes);
    // SAFETY: the info is complete.
    let pool = gpu.own(
        unsafe { gpu.device.create_descriptor_pool(&info, None) }?,
        "",
    );
    let allocation = vk::DescriptorSetAllocateInfo::default()
        .descriptor_pool(pool)
        .set_layouts(&layouts);
    let (mut in_flight, mut resident) = (Vec::new(), Vec::new());
    for frame in 0..=frames {
        let name = format!("upload of frame {frame}");
        let buffer = gpu.local_buffer(&name, 256)?;
        // SAFETY: the pool has room for the frames in flight.
        let set = unsafe { gpu.device.allocate_descriptor_sets(&allocation) }?[0];
        gpu.name(set, &name);
        gpu.write_storage_buffer(set, 0, &buffer);
        let commands = gpu.record(&name, |c| {
            _ = c.label(&name, |c| {
                _ = c.bind_set(&rig.compute, set).fill(&buffer, frame)
            })
        })?;
        let fence = gpu.fence(&name)?;
        gpu.submit_with(Submit {
            buffers: &[commands],
            fence,
            ..Submit::default()
        })?;
        in_flight.push((buffer, commands, fence));
        if in_flight.len() == FRAMES_IN_FLIGHT {
            gpu.wait(fence)?;
            for (buffer, commands, fence) in in_flight.drain(..) {
                // SAFETY: the frame is over.
                unsafe { gpu.device.free_command_buffers(gpu.pool, &[commands]) };
                gpu.destroy_buffer(buffer);
                gpu.destroy(fence);
            }
            // SAFETY: the frames that used its sets are over.
            unsafe { gpu.device.reset_descriptor_pool(pool, Default::default()) }?;
        }
        if [0, frames / 10, frames].contains(&frame) {
            resident.push(resident_bytes()? / MEGABYTE);
        }
    }
    Ok(resident.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

/// A real loss, with a shader stuck half way through the frame. Every dispatch has other arguments.
#[cfg(unix)]
fn loss(rig: &Rig, commands: u32) -> Result<Vec<f64>> {
    use crashtrace_scenes::{Push, Trap, shaders};
    let (gpu, groups) = (&rig.gpu, commands.div_ceil(4));
    let (store, scratch) = (
        gpu.compute("store", shaders::STORE_COMP, &[])?,
        gpu.buffer("scratch", 4096)?,
    );
    let trap = Trap::new(gpu)?;
    let frame = gpu.record("frame", |c| {
        for group in 0..groups {
            let address = if group == groups / 2 {
                trap.address()
            } else {
                scratch.address + u64::from(group % 512) * 4
            };
            let compute = vk::PipelineStageFlags::COMPUTE_SHADER;
            (c.bind(&store)
                .push(&store, Push::new().address(address).word(group)))
            .dispatch(1, 1, 1)
            .barrier(compute, compute);
        }
    })?;
    let fence = gpu.submit(&[frame])?;
    trap.wait_until_entered()?;
    let home = std::env::var_os("HOME").context("HOME is not set")?;
    println!("{LOSING}");
    let start = Instant::now();
    let (result, first) = super::first_file::during(home.clone().into(), || gpu.wait(fence));
    let time = start.elapsed().saturating_sub(LOSS_AFTER);
    ensure!(
        result == Err(vk::Result::ERROR_DEVICE_LOST),
        "the wait gave {result:?}"
    );
    let written = bytes_in(Path::new(&home))?;
    let first = first.map(|it| it.saturating_sub(LOSS_AFTER).as_secs_f64() * 1e3);
    // Released, the shader would run on while the process ends.
    std::mem::forget(trap);
    Ok(match written {
        0 => Vec::new(),
        _ => [time.as_secs_f64() * 1e3, written as f64 / MEGABYTE]
            .into_iter()
            .chain(first)
            .collect(),
    })
}

#[cfg(unix)]
fn bytes_in(path: &Path) -> std::io::Result<u64> {
    match path.symlink_metadata()? {
        file if !file.is_dir() => Ok(file.len()),
        _ => path.read_dir()?.map(|entry| bytes_in(&entry?.path())).sum(),
    }
}

//! A second strike on a valid shader: its finite loop passes the limit, and it is handed a new
//! buffer meanwhile. Both addresses that it can see are those of live buffers.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use ash::vk;
use crashtrace_dump::{Dump, dumps_in};
use crashtrace_scenes::{Buffer, Gpu, Pipeline, Push, shaders};
use crashtrace_sdk::{Crashtrace, DumpStatus};
use crashtrace_shaderdb::ShaderHash;
use serde_json::{Value, json};

use crate::Args;

const DEFAULT_LOOP_LIMIT: u32 = 1_000_000;
const MAILBOX_SLOTS: usize = 64;
const LOOP_LINE: u32 = 17;
/// The rounds are doubled while the result stays under this.
const LONGEST: Duration = Duration::from_millis(100);
const ATTEMPTS: u32 = 10;

struct Rig {
    gpu: Gpu,
    tally: Pipeline,
    mailbox: Buffer,
    first: Buffer,
}

pub fn run(args: &Args) -> Result<bool> {
    let folder = PathBuf::from(std::env::var_os("CRASHTRACE_OUTPUT_DIR").context("no folder")?);
    leave_note(&folder, shaders::TALLY_COMP)?;
    let gpu = args.open(true)?;
    let rig = Rig {
        tally: gpu.compute("tally", shaders::TALLY_COMP, &[])?,
        mailbox: gpu.buffer("mailbox", 8 * MAILBOX_SLOTS as u64)?,
        first: gpu.buffer("first", 256)?,
        gpu,
    };
    let (rounds, time) = rig.size_by_trial()?;
    println!("{}: {rounds} rounds take {time:.1?}", rig.gpu.device_name());
    ensure!(
        rounds > DEFAULT_LOOP_LIMIT,
        "the limit is not reached in time"
    );
    let expected = (0..rounds).fold(1_u32, |state, _| {
        (state ^ state >> 15)
            .wrapping_mul(747_796_405)
            .wrapping_add(2_891_336_453)
    });

    let (mut right, mut handed_over, mut noted, mut left) = (0, 0, 0, 0);
    for _ in 0..ATTEMPTS {
        let fence = rig.submit(rounds)?;
        // By then the shader has read the table, and is past the limit.
        std::thread::sleep(time * 2 / 3);
        let late = rig.hand_over_a_buffer()?;
        let note = rig.running_loop()?;
        rig.gpu.wait(fence)?;
        right += u32::from(late.read(0) == expected || rig.first.read(0) == expected);
        handed_over += u32::from(late.read(0) == expected);
        noted += u32::from(note == json!(["tally.comp", LOOP_LINE, [0, 0, 0]]));
        left += u32::from(!rig.running_loop()?.is_null());
    }
    let dumps = dumps_in(&folder)?.len();
    println!(
        "of {ATTEMPTS} runs: {right} gave the right result, {handed_over} into a buffer made while they ran; \
         {noted} had a note with the loop's line while they ran, {left} afterwards; {dumps} dumps"
    );
    Ok(right == ATTEMPTS && handed_over > 0 && noted > 0 && left == 0 && dumps == 0)
}

/// As an earlier crash would have.
pub fn leave_note(folder: &Path, shader: &[u8]) -> Result<()> {
    let (hash, now) = (ShaderHash::of(shader), SystemTime::UNIX_EPOCH.elapsed()?);
    let note = json!({ "version": 1, "shaders": [{ "hash": hash.to_string(), "unix_time": now.as_secs() }] });
    std::fs::create_dir_all(folder)?;
    Ok(std::fs::write(
        folder.join("gpucheck.ctnote"),
        note.to_string(),
    )?)
}

impl Rig {
    fn post(&self, address: u64) {
        let slots = self.mailbox.mapped.cast::<u64>();
        for slot in 0..MAILBOX_SLOTS {
            // SAFETY: the mailbox is mapped and aligned. One store, so the shader sees either address whole.
            unsafe { AtomicU64::from_ptr(slots.add(slot)) }.store(address, SeqCst);
        }
    }

    fn submit(&self, rounds: u32) -> Result<vk::Fence> {
        self.first.write(0, &[0]);
        self.post(self.first.address);
        let push = Push::new().address(self.mailbox.address).word(rounds);
        let frame = (self.gpu).record("frame", |c| {
            _ = c
                .bind(&self.tally)
                .push(&self.tally, push)
                .dispatch(1, 1, 1)
        })?;
        Ok(self.gpu.submit(&[frame])?)
    }

    fn size_by_trial(&self) -> Result<(u32, Duration)> {
        let mut rounds = 1024;
        self.gpu.wait(self.submit(rounds)?)?;
        loop {
            let start = Instant::now();
            self.gpu.wait(self.submit(rounds)?)?;
            let time = start.elapsed();
            if time * 2 > LONGEST || rounds == 1 << 30 {
                return Ok((rounds, time));
            }
            rounds *= 2;
        }
    }

    fn hand_over_a_buffer(&self) -> Result<Buffer> {
        let late = self.gpu.buffer("late", 256)?;
        late.write(0, &[0]);
        self.post(late.address);
        Ok(late)
    }

    /// Its file, line and invocation in a dump taken now; null if there is none.
    fn running_loop(&self) -> Result<Value> {
        let layer = Crashtrace::new(&self.gpu.instance, &self.gpu.device);
        let DumpStatus::Finished(path) = layer.request_dump("is the loop noted?") else {
            bail!("no dump was written");
        };
        let report = Dump::read(&path)?.report.unwrap_or_default();
        std::fs::remove_file(path)?;
        Ok(match report["findings"].get(0) {
            Some(finding) => {
                json!(["file", "line", "invocation"].map(|key| &finding["location"][key]))
            }
            None => Value::Null,
        })
    }
}

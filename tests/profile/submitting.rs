//! Every way to submit, under validation. Reading results must never hold the application up.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ash::vk::{self, CommandBufferLevel as Level, CommandBufferUsageFlags as Usage};
use crashtrace_scenes::{Options, Submit};

use crate::common::{Driver, Stage};
use crate::support::*;

/// All runs are submitted before the first may start, by the thread that then lets them go.
fn simultaneous_use() -> Result<()> {
    let gates = Gates::new()?;
    let (gpu, go) = (&gates.gpu, gates.gpu.timeline("go", 0)?);
    let frame = gpu.command_buffer("frame", Level::PRIMARY)?;
    gpu.record_into(frame, Usage::SIMULTANEOUS_USE, None, |c| {
        c.full_barrier()
            .label("outside", |c| gates.dispatch(c))
            .full_barrier();
        c.pass(&gates.target, |c| _ = c.label("inside", |c| gates.draw(c)));
    })?;
    gates.arm(2)?;
    for run in 0..10 {
        let sync2 = run % 2 == 1;
        gpu.submit_with(Submit {
            waits: &[(go, 1)],
            buffers: &[frame],
            sync2,
            ..Submit::default()
        })?;
    }
    gpu.signal(go, 1)?;
    gates.hold(HOLD_MS)?;
    // SAFETY: no other thread uses the device.
    unsafe { gpu.device.device_wait_idle() }?;
    gates.play(&[frame, frame], 0)
}

on_both!(
    each_run_of_a_pending_buffer_is_timed,
    vk14_each_run_of_a_pending_buffer_is_timed,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], simultaneous_use);
        profile.outcome.assert_clean();
        for path in ["outside", "inside"] {
            assert_eq!(profile.region(path)["count"], 11);
            profile.assert_untimed(path, 1, "ran again in the same batch");
        }
        let inside = profile.complete_events("label")[1];
        assert!(
            inside["name"] == "inside" && number(&inside["dur"]) >= 1e3 * HOLD_MS as f64,
            "{inside}"
        );
    }
);

const IDLE: Duration = Duration::from_millis(100);

fn spanning_labels() -> Result<()> {
    let gates = Gates::new()?;
    let gpu = &gates.gpu;
    let first = gpu.record("first", |c| {
        gates.dispatch(c.begin_label("span").full_barrier())
    })?;
    let second = gpu.record("second", |c| {
        gates.dispatch(c.full_barrier());
        c.end_label();
    })?;
    for _ in 0..2 {
        let label = vk::DebugUtilsLabelEXT::default().label_name(c"frame");
        // SAFETY: no other thread uses the queue.
        unsafe {
            gpu.debug_utils
                .queue_begin_debug_utils_label(gpu.queue, &label)
        };
        gates.play(&[first], 0)?;
        std::thread::sleep(IDLE);
        gates.play(&[second], 1)?;
        // SAFETY: as above.
        unsafe { gpu.debug_utils.queue_end_debug_utils_label(gpu.queue) };
    }
    gates.play(&[first], 0)
}

on_both!(
    labels_span_buffers_and_submits,
    vk14_labels_span_buffers_and_submits,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], spanning_labels);
        profile.outcome.assert_clean();
        for path in ["frame", "frame > span"] {
            profile.assert_timed(path, 2);
            profile.assert_slow(path);
        }
        profile.assert_untimed("span", 1, "never closed");
        let spans = profile
            .complete_events("label")
            .into_iter()
            .filter(|it| it["name"] == "span");
        let in_trace: f64 = spans.map(|it| number(&it["dur"]) / 1e3).sum();
        let idle = in_trace - number(&profile.region("frame > span")["total_ms"]);
        assert!(
            idle >= 1.5 * IDLE.as_millis() as f64,
            "the table leaves out {idle} ms"
        );
    }
);

on_both!(
    batches_of_one_call_are_one_submission,
    vk14_batches_of_one_call_are_one_submission,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], || {
            let stage = Stage::new()?;
            let [first, second] =
                [(); 2].map(|()| stage.record(stage.scratch.address).map(|it| [it]));
            let (first, second) = (first?, second?);
            let mut group = vk::DeviceGroupSubmitInfo::default().command_buffer_device_masks(&[1]);
            let batches = [
                vk::SubmitInfo::default()
                    .command_buffers(&first)
                    .push_next(&mut group),
                vk::SubmitInfo::default(),
                vk::SubmitInfo::default().command_buffers(&second),
            ];
            // SAFETY: the infos are complete. Dropping the stage waits.
            Ok(unsafe {
                stage
                    .gpu
                    .device
                    .queue_submit(stage.gpu.queue, &batches, vk::Fence::null())
            }?)
        });
        profile.outcome.assert_clean();
        profile.assert_timed("culprit", 3);
        assert_eq!(profile.device()["submissions"]["count"], 2);
    }
);

#[test]
fn each_simulated_queue_gets_a_track() {
    let profile = Profile::of(on(Driver::System).sim("offer", "second_queue"), &[], || {
        let stage = Stage::with(&Options {
            queues: 2,
            ..Options::default()
        })?;
        let shared = stage.gpu.command_buffer("shared", Level::PRIMARY)?;
        stage
            .gpu
            .record_into(shared, Usage::SIMULTANEOUS_USE, None, |c| {
                c.full_barrier()
                    .label("shared", |c| _ = c.fill(&stage.scratch, 1))
                    .full_barrier();
            })?;
        let buffers = [shared, stage.record(stage.scratch.address)?];
        Ok(stage.gpu.submit_with(Submit {
            queue: 1,
            buffers: &buffers,
            ..Submit::default()
        })?)
    });
    profile.outcome.assert_clean();
    let track_names = profile
        .complete_events("label")
        .into_iter()
        .filter(|it| it["name"] == "culprit")
        .map(|label| {
            let names = profile
                .events
                .iter()
                .find(|it| it["name"] == "thread_name" && it["tid"] == label["tid"]);
            names.unwrap()["args"]["name"].as_str().unwrap()[..9].to_owned()
        });
    assert_eq!(Vec::from_iter(track_names), ["queue 0.0", "queue 0.1"]);
    profile.assert_untimed("shared", 1, "two queues at once");
}

#[test]
fn a_simulated_queue_with_no_timestamps_says_so() {
    let child = on(Driver::System).validation().sim("no_timestamps", "1");
    let outcome = text(child, &[], || Stage::new().map(drop));
    for row in ["all submissions", "culprit", "store"] {
        let is_explained =
            |line: &str| line.contains(row) && line.ends_with("queue family has no timestamps");
        assert!(
            outcome.assert_clean().stdout.lines().any(is_explained),
            "{outcome}"
        );
    }
}

fn resident_bytes(pid: u32) -> Result<u64> {
    let pages = std::fs::read_to_string(format!("/proc/{pid}/statm"))?;
    Ok(pages.split(' ').nth(1).unwrap_or_default().parse::<u64>()? * 4096)
}

/// Buffers are recorded anew, and labels count frames.
fn long_run() -> Result<()> {
    let stage = Stage::new()?;
    let (gpu, frame) = (
        &stage.gpu,
        stage.gpu.command_buffer("frame", Level::PRIMARY)?,
    );
    let play = |numbers: std::ops::Range<u32>| -> Result<u64> {
        for number in numbers {
            gpu.record_into(frame, Usage::ONE_TIME_SUBMIT, None, |c| {
                c.label(&format!("frame {number}"), |c| {
                    (0..20).for_each(|pass| {
                        _ = c.label(&format!("pass {pass}"), |c| _ = c.full_barrier())
                    });
                });
            })?;
            let fence = gpu.submit(&[frame])?;
            gpu.wait(fence)?;
            gpu.destroy(fence);
        }
        resident_bytes(std::process::id())
    };
    let (warm, later) = (play(0..300)?, play(300..1500)?);
    ensure!(later < warm + (3 << 20), "{warm} bytes grew to {later}");
    Ok(())
}

#[test]
fn a_long_run_loses_nothing_and_keeps_little() {
    let profile = Profile::of(on(Driver::System), &[], long_run);
    profile.outcome.assert_clean();
    profile.assert_timed("frame # > pass 19", 1500);
    assert_eq!(list(&profile.device()["regions"]).len(), 21 + 3);
}

#[test]
fn submits_return_while_the_queue_is_stuck() {
    let profile = Profile::of(on(Driver::System), &[], || {
        let stage = Stage::new()?;
        let trap = crashtrace_scenes::Trap::new(&stage.gpu)?;
        stage.submit(trap.address())?;
        trap.wait_until_entered()?;
        let start = Instant::now();
        // More than the layer lets wait unread, and for longer than its thread sleeps.
        for _ in 0..300 {
            stage.submit(stage.scratch.address)?;
        }
        std::thread::sleep(IDLE.saturating_sub(start.elapsed()));
        trap.release()?;
        // SAFETY: no other thread uses the device.
        Ok(unsafe { stage.gpu.device.device_wait_idle() }?)
    });
    profile.outcome.assert_success();
    profile.assert_timed("culprit", 302);
}

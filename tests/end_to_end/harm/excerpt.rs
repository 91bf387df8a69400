//! A dump that lists only the commands near the GPU's position: the first file of a long frame, or
//! all that there is memory for.

use anyhow::Result;
use ash::vk;
use crashtrace_dump::Effect;
use crashtrace_scenes::{Commands, Push, Trap};
use serde_json::json;

use crate::common::{Child, DumpFile, Stage, assert_blames_culprit, exit_now};
use crate::examples::json_report;
use crate::support::request_dump;

const BEFORE: usize = 6000;

pub fn stall_in_long_frame() -> Result<(Stage, Trap)> {
    let stage = Stage::new()?;
    let trap = Trap::new(&stage.gpu)?;
    let frame = stage.gpu.record("frame", |c| {
        c.begin_label("culprit").bind(&stage.store);
        steps(&stage, c, stage.scratch.address, BEFORE);
        steps(&stage, c, trap.address(), 1);
        steps(&stage, c, stage.scratch.address, 4 * BEFORE);
    })?;
    stage.gpu.submit(&[
        stage.record(stage.scratch.address)?,
        frame,
        stage.record(stage.scratch.address)?,
    ])?;
    trap.wait_until_entered()?;
    Ok((stage, trap))
}

/// What the report says is missing, once it has named the command that `stall_in_long_frame` traps.
pub fn missing_beside_culprit(mut dump: DumpFile) -> String {
    dump.report = json_report(&dump.path, None);
    assert_blames_culprit(&dump);
    let suspect = &dump.suspects()[0];
    assert_eq!(
        json!([suspect["command_index"], suspect["pipeline"]]),
        json!([3 * BEFORE + 3, "store"])
    );
    dump.report["missing"].to_string()
}

#[test]
fn the_first_file_of_a_long_frame_names_the_culprit_and_the_last_has_all_commands() {
    for planted in ["listing", "nothing"] {
        let child = Child::new().env("CRASHTRACE_TEST_PANIC", planted);
        let outcome = child.set("watchdog_ms", "0").run_with(planted, |planted| {
            let (stage, _trap) = stall_in_long_frame()?;
            assert_eq!(request_dump(&stage.gpu).is_ok(), planted == "nothing");
            exit_now(0)
        });
        outcome.assert_success();
        let [dump] = outcome.dumps.try_into().ok().expect("one dump");
        let is_first = planted == "listing";
        assert_eq!(dump.snapshot().commands_are_cut, is_first);
        let missing = missing_beside_culprit(dump);
        assert_eq!(missing.contains("the listing of all commands"), is_first);
    }
}

/// The dump ends after its first file.
fn first_file(child: Child, scene: fn() -> Result<()>) -> DumpFile {
    let child = child.env("CRASHTRACE_TEST_PANIC", "listing");
    let outcome = child.set("watchdog_ms", "0").run(scene);
    outcome.assert_success();
    let [mut dump] = outcome.dumps.try_into().ok().expect("one dump");
    assert!(dump.snapshot().commands_are_cut);
    dump.report = json_report(&dump.path, None);
    dump
}

fn steps(stage: &Stage, c: &Commands, address: u64, count: usize) {
    for _ in 0..count {
        c.push(&stage.store, Push::new().address(address).word(1))
            .dispatch(1, 1, 1)
            .full_barrier();
    }
}

/// Queues a long command buffer behind these, and asks for a dump once the trap holds the GPU.
fn dump_in_trap(stage: &Stage, trap: &Trap, mut buffers: Vec<vk::CommandBuffer>) -> Result<()> {
    buffers.push(stage.gpu.record("behind", |c| {
        steps(stage, c.bind(&stage.store), stage.scratch.address, 7000)
    })?);
    stage.gpu.submit(&buffers)?;
    trap.wait_until_entered()?;
    _ = request_dump(&stage.gpu);
    exit_now(0)
}

#[test]
fn finished_primaries_with_secondaries_leave_room_for_the_culprit() {
    let dump = first_file(Child::new(), || {
        let stage = Stage::new()?;
        let (gpu, mut buffers) = (&stage.gpu, Vec::new());
        let trap = Trap::new(gpu)?;
        for _ in 0..30 {
            let inner = gpu.command_buffer("inner", vk::CommandBufferLevel::SECONDARY)?;
            gpu.record_into(inner, Default::default(), None, |c| {
                steps(&stage, c.bind(&stage.store), stage.scratch.address, 1)
            })?;
            buffers.push(gpu.record("innocent", |c| {
                c.execute(&[inner]).bind(&stage.store);
                steps(&stage, c, stage.scratch.address, 60);
            })?);
        }
        buffers.push(gpu.record("last", |c| {
            c.begin_label("culprit").bind(&stage.store);
            steps(&stage, c, trap.address(), 1);
            c.end_label();
        })?);
        dump_in_trap(&stage, &trap, buffers)
    });
    assert_blames_culprit(&dump);
}

#[test]
fn labels_binds_and_events_from_the_part_that_is_left_out_still_hold() {
    let dump = first_file(Child::new(), || {
        let stage = Stage::new()?;
        let (gpu, scratch) = (&stage.gpu, stage.scratch.address);
        let trap = Trap::new(gpu)?;
        let opening = |text| {
            gpu.record(text, |c| {
                steps(&stage, c.begin_label(text).bind(&stage.store), scratch, 1)
            })
        };
        let vertices = gpu.local_buffer("vertices", 256)?.handle;
        let events = [gpu.event("stays set")?, gpu.event("is reset")?];
        let last = gpu.record("last", |c| {
            c.end_label().bind(&stage.store);
            let all = vk::PipelineStageFlags::ALL_COMMANDS;
            for event in events {
                // SAFETY: the event is alive, and no pass is open.
                unsafe { gpu.device.cmd_set_event(c.handle, event, all) };
            }
            // SAFETY: as above, and nothing waits for it.
            unsafe { (gpu.device).cmd_reset_event(c.full_barrier().handle, events[1], all) };
            for binding in [0, 1, 1] {
                // SAFETY: the buffer is alive, and may hold vertices.
                unsafe {
                    (gpu.device).cmd_bind_vertex_buffers(c.handle, binding, &[vertices], &[0])
                };
            }
            steps(&stage, c, scratch, 200);
            steps(&stage, c, trap.address(), 1);
        })?;
        let buffers = vec![opening("culprit")?, opening("over")?, last];
        dump_in_trap(&stage, &trap, buffers)
    });
    assert_blames_culprit(&dump);
    let snapshot = dump.snapshot();
    let last = &snapshot.queues[0].submissions[0].batches[0].command_buffers[2];
    let bindings = last.commands.iter().filter_map(|it| match it.effect {
        Some(Effect::BindVertexBuffers { first_binding, .. }) => Some(first_binding),
        _ => None,
    });
    assert_eq!(Vec::from_iter(bindings), [0, 1]);
    let changes = last.commands.iter().filter_map(|it| match it.effect {
        Some(Effect::SetEvent { set, .. }) => Some(set),
        _ => None,
    });
    assert_eq!(Vec::from_iter(changes), [true, true, false]);
    assert!(last.skipped_commands > Some(400));
}

#[test]
fn what_rests_on_an_excerpt_is_only_possible() {
    let dump = first_file(Child::new().set("markers", "off"), || {
        let stage = Stage::new()?;
        let trap = Trap::new(&stage.gpu)?;
        let frame = stage.gpu.record("frame", |c| {
            // This finished dispatch is the only one that fits.
            c.bind(&stage.store);
            steps(&stage, c, stage.scratch.address, 1);
            (0..7000).for_each(|_| _ = c.bind(&stage.store));
            steps(&stage, c, trap.address(), 1);
        })?;
        dump_in_trap(&stage, &trap, vec![frame])
    });
    let [only] = dump.suspects() else {
        panic!("{}", dump.report)
    };
    let verdict = &dump.report["verdict"];
    assert_eq!([&only["certainty"], &verdict["certainty"]], ["possible"; 2]);
    assert!(
        verdict["evidence"]
            .to_string()
            .contains("the culprit may be another")
    );
}

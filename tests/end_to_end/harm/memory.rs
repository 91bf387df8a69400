//! A dump's memory follows the pending work and what there is, and pools give theirs back.

use ash::vk;
use crashtrace_scenes::{Push, Trap};
use serde_json::json;

use super::excerpt::{missing_beside_culprit, stall_in_long_frame};
use crate::common::{Child, Driver, Stage, assert_blames_culprit, exit_now};
use crate::examples::json_report;
use crate::support::request_dump;

const MIB: u64 = 1 << 20;

fn status_bytes(key: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        << 10
}

/// `kind` is `data` or `address space`.
fn leave_only(kind: &str, bytes: u64) {
    let (resource, used) = match kind {
        "data" => (libc::RLIMIT_DATA, status_bytes("VmData")),
        _ => (libc::RLIMIT_AS, status_bytes("VmSize")),
    };
    let limit = libc::rlimit {
        rlim_cur: used + bytes,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: the limit is a whole struct.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
}

#[test]
fn a_dump_holds_the_resources_that_its_addresses_concern_and_not_all() {
    let outcome = Child::new().run(|| {
        let stage = Stage::new()?;
        let first = stage.gpu.many_buffers(100_000)?;
        stage.gpu.many_sets(100_000)?;
        let frame = stage.gpu.record("frame", |c| {
            c.bind(&stage.store);
            for address in [first + 77_777 * 64, 0x1_0000] {
                c.push(&stage.store, Push::new().address(address).word(1))
                    .dispatch(1, 1, 1);
            }
        })?;
        leave_only("data", 8 * MIB);
        Ok(stage.gpu.wait(stage.gpu.submit(&[frame])?)?)
    });
    let dump = outcome.assert_signal(libc::SIGSEGV).dump();
    let snapshot = dump.snapshot();
    assert!(snapshot.resources_are_selected && snapshot.objects.len() < 100);
    for name in ["mesh 77777", "mesh 0"] {
        assert!(
            snapshot
                .objects
                .iter()
                .any(|it| it.name.as_deref() == Some(name)),
            "{name}"
        );
    }
    let report = json_report(&dump.path, None);
    assert_eq!(
        json!([report["verdict"]["kind"], report["location"]["line"]]),
        json!(["page_fault", 14])
    );
}

#[test]
fn with_no_memory_to_spare_a_dump_shrinks_to_where_the_gpu_stands() {
    for kind in ["data", "address space"] {
        let outcome = Child::new().set("watchdog_ms", "0").run_with(kind, |kind| {
            let (stage, _trap) = stall_in_long_frame()?;
            leave_only(kind, 0);
            // The reserve must last for more than one.
            (0..3).try_for_each(|_| request_dump(&stage.gpu).map(drop))?;
            exit_now(0)
        });
        assert_eq!(outcome.assert_success().dumps.len(), 3, "{kind}: {outcome}");
        for dump in outcome.dumps {
            assert!(dump.snapshot().commands_are_cut);
            assert!(missing_beside_culprit(dump).contains("left out"));
        }
    }
}

#[test]
fn the_raw_snapshot_is_on_disk_before_a_simulated_driver_is_asked() {
    // The first query never returns, and the test ends the process as soon as there is a file.
    let child = Child::on(Driver::System)
        .sim("offer", "nv_checkpoints")
        .sim("fault_query", "blocks");
    let outcome = child.set("embed", "none").run(|| {
        let stage = Stage::new()?;
        let (sim, fence) = stage.stall_simulated()?;
        std::thread::spawn(|| {
            let is_loss = |it: &crate::common::DumpFile| {
                it.snapshot().trigger == crashtrace_dump::Trigger::DeviceLost
            };
            crate::common::wait_for(|| {
                crate::common::DumpFile::all_in(&crate::common::output_dir())
                    .into_iter()
                    .find(is_loss)
            });
            exit_now(0)
        });
        sim.lose();
        _ = stage.gpu.wait(fence);
        exit_now(1)
    });
    let dump = outcome.assert_success().dump();
    assert_eq!(Vec::from_iter(dump.entries.keys()), ["snapshot.json"]);
    let report = json_report(&dump.path, None);
    assert!(
        report["suspects"].to_string().contains("culprit"),
        "{report:#}"
    );
    assert!(
        report["missing"].to_string().contains("the process ended"),
        "{report:#}"
    );
}

fn heap_in_use() -> usize {
    // SAFETY: it has no preconditions.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}

#[test]
fn a_pool_that_gives_its_memory_back_takes_the_layers_along() {
    let outcome = Child::new().run(|| {
        let stage = Stage::new()?;
        let (device, pool, store) = (&stage.gpu.device, stage.gpu.pool, &stage.store);
        for way in ["pool", "trim", "buffer"] {
            let before = heap_in_use();
            let frame = stage.gpu.record("spike", |c| {
                c.bind(store);
                (0..20_000).for_each(|_| {
                    _ = c
                        .push(store, Push::new().address(0).word(1))
                        .dispatch(1, 1, 1)
                });
            })?;
            // SAFETY: nothing of the pool is pending, and its buffers may be reset one by one.
            unsafe {
                match way {
                    "pool" => device
                        .reset_command_pool(pool, vk::CommandPoolResetFlags::RELEASE_RESOURCES)?,
                    "buffer" => device.reset_command_buffer(
                        frame,
                        vk::CommandBufferResetFlags::RELEASE_RESOURCES,
                    )?,
                    _ => {
                        device.reset_command_pool(pool, Default::default())?;
                        device.trim_command_pool(pool, Default::default());
                    }
                }
            }
            // The log alone took over a megabyte.
            assert!(
                heap_in_use() < before + 200_000,
                "{way}: {before} to {}",
                heap_in_use()
            );
        }
        // A trim leaves alone what can still be submitted.
        let trap = Trap::new(&stage.gpu)?;
        let frame = stage.record(trap.address())?;
        // SAFETY: no other thread uses the pool.
        unsafe { device.trim_command_pool(pool, Default::default()) };
        assert_blames_culprit(&crate::support::dump_in_trap(&stage.gpu, &trap, &[frame])?);
        Ok(())
    });
    outcome.assert_success();
}

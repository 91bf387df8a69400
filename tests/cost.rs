//! What keeps the layer cheap loses nothing, and the benchmark runs. Nothing here asserts a speed.
#![cfg(target_os = "linux")]

mod common;

use std::path::Path;
use std::process::Command;

use common::{Child, Driver, Stage, assert_blames_culprit, exit_now};
use crashtrace_scenes::{Push, Trap};

#[test]
fn a_long_dump_has_the_arguments_around_its_culprit() {
    const FILLER: usize = 26_000;
    let outcome = Child::new().set("watchdog_ms", "0").run(|| {
        let stage = Stage::new()?;
        let (gpu, store) = (&stage.gpu, &stage.store);
        let trap = Trap::new(gpu)?;
        let frame = gpu.record("frame", |c| {
            let scratch = stage.scratch.address;
            for (label, address) in [
                ("before", scratch),
                ("culprit", trap.address()),
                ("after", scratch),
            ] {
                c.full_barrier().bind(store).label(label, |c| {
                    c.push(store, Push::new().address(address).word(1))
                        .dispatch(1, 1, 1);
                });
                if address == scratch {
                    (0..FILLER).for_each(|_| _ = c.bind(store));
                }
            }
        })?;
        gpu.submit(&[frame])?;
        trap.wait_until_entered()?;
        crashtrace_sdk::Crashtrace::new(&gpu.instance, &gpu.device).request_dump("stalled");
        exit_now(0)
    });
    let snapshot = outcome.assert_success().dump().snapshot();
    let commands = &snapshot.queues[0].submissions[0].batches[0].command_buffers[0].commands;
    let listed = |name: &str| -> Vec<bool> {
        let named = commands.iter().filter(|command| command.name == name);
        named.map(|command| !command.arguments.is_empty()).collect()
    };
    assert_eq!(listed("vkCmdDispatch"), [true; 3]);
    assert_eq!(listed("vkCmdPushConstants"), [false, true, true]);
    assert!(commands.iter().all(|command| command.effect.is_some()));
    assert!(snapshot.gaps.iter().any(|gap| gap.contains("arguments")));
    assert_blames_culprit(outcome.dump());
}

/// The cells of one column, for each row.
fn bench(arguments: &[&str], column: usize) -> Vec<String> {
    let program = Path::new(env!("CARGO_BIN_EXE_crashtrace")).with_file_name("gpucheck");
    let mut bench = Command::new(program);
    bench
        .args([
            env!("CRASHTRACE_LAYER_DIR"),
            "bench",
            "--tiny",
            "--rounds",
            "1",
            "--markers",
            "auto",
        ])
        .args(arguments)
        .env(
            "VK_LAYER_PATH",
            Driver::Vk14.data().join("explicit_layer.d"),
        )
        .env("PATH", common::tools().join("bin"));
    let outcome = Child::on(Driver::Vk14)
        .without_crashtrace()
        .run_command(bench);
    outcome.assert_success().assert_clean();
    let rows = outcome
        .stdout
        .lines()
        .filter(|line| line.starts_with("| "))
        .skip(2);
    let cells: Vec<_> = rows
        .map(|row| row.split('|').nth(column).unwrap().to_owned())
        .collect();
    let is_figure = |cell: &String| cell.contains(|it: char| it.is_ascii_digit());
    assert!(cells.iter().all(is_figure), "{outcome}");
    cells
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS, and `cargo build --workspace --bins` for gpucheck"]
fn bench_fills_every_row_and_is_clean_under_validation() {
    assert_eq!(
        bench(&["--validate", "--", "vulkaninfo", "--summary"], 3).len(),
        24
    );
    let peer = [
        "--peer",
        env!("CRASHTRACE_LAYER_DIR"),
        "VK_LAYER_crashtrace_sim",
    ];
    assert_eq!(
        bench(&[&peer[..], &["--only", "a set bound"]].concat(), 4).len(),
        1
    );
}

//! What a dump says of its suspect's earlier durations and compiled code.

use std::process::Command;

use anyhow::Result;
use crashtrace_scenes::{Push, shaders};
use serde_json::{Value, json};

use crate::common::{
    Child, Driver, DumpFile, Outcome, Stage, dumps_so_far, exit_now, wait_for_dumps,
};
use crate::compiled::{code_in, simulated};
use crate::support::*;

fn crashtrace(words: &[&str], dump: &DumpFile) -> Outcome {
    let mut command = Command::new(CRASHTRACE);
    command.args(words).arg(&dump.path);
    on(Driver::System).run_command(command)
}

fn evidence(dump: &DumpFile) -> String {
    dump.report["verdict"]["evidence"].to_string()
}

/// Two runs that each stall until the watchdog has dumped.
fn always_slow() -> Result<()> {
    let gates = Gates::new()?;
    let frame = gates
        .gpu
        .record("frame", |c| gates.dispatch(c.full_barrier()))?;
    for _ in 0..2 {
        gates.arm(1)?;
        let (earlier, fence) = (dumps_so_far().len(), gates.gpu.submit(&[frame])?);
        wait_for_dumps(earlier + 1);
        gates.hold(300)?;
        gates.gpu.wait(fence)?;
    }
    Ok(())
}

#[test]
fn a_pipeline_that_was_always_this_slow_is_told_so() {
    let outcome = Child::new()
        .set("profile", "passes")
        .set("watchdog_ms", "200")
        .run(always_slow);
    // On a busy machine, healthy work may add dumps.
    let saying = |words| {
        let mut dumps = outcome.assert_success().dumps.iter();
        dumps
            .find(|dump| evidence(dump).contains(words))
            .unwrap_or_else(|| panic!("{outcome}"))
    };
    saying("no earlier run");
    let second = saying("always this slow (inferred): 1 earlier run ");
    let durations = &second.suspects()[0]["profile"]["durations"];
    assert!(
        durations["runs"] == 1 && number(&durations["last_ms"]) >= 300.0,
        "{durations}"
    );
}

fn stuck_after_ten_runs() -> Result<()> {
    let gates = Gates::new()?;
    let frame = gates
        .gpu
        .record("frame", |c| gates.dispatch(c.full_barrier()))?;
    (0..10).try_for_each(|_| gates.play(&[frame], 0))?;
    gates.arm(1)?;
    let earlier = dumps_so_far().len();
    gates.gpu.submit(&[frame])?;
    wait_for_dumps(earlier + 1);
    exit_now(0)
}

#[test]
fn a_dump_under_profile_is_printed_with_the_earlier_durations() {
    let outcome = text(
        on(Driver::System),
        &["--watchdog-ms", "500"],
        stuck_after_ten_runs,
    );
    assert!(
        outcome.stdout.contains("earlier   10 x, median "),
        "{outcome}"
    );
    assert!(outcome.stdout.contains("  gate compute\n"), "{outcome}");

    // How long those runs took depends on the machine, so the reading is tested with set times.
    let dump = crashtrace_dump::Dump::read(&outcome.dumps.last().unwrap().path).unwrap();
    let reading = |recent_ms: &[u64], longest_ms: u64| {
        let mut dump = dump.clone();
        dump.snapshot.queues[0].no_progress_ms = 2000;
        let durations = dump.snapshot.pipeline_profiles[0]
            .durations
            .as_mut()
            .unwrap();
        durations.recent_ns = recent_ms.iter().map(|ms| ms * 1_000_000).collect();
        durations.longest_ns = longest_ms * 1_000_000;
        let report = crashtrace_analysis::analyze(&dump, &Default::default());
        let line = report
            .verdict
            .evidence
            .iter()
            .find(|line| line.contains("earlier runs"));
        line.unwrap().split_once("10 earlier").unwrap().0.to_owned()
    };
    assert_eq!(reading(&[1, 2, 3], 40), "suddenly stuck (inferred): ");
    assert_eq!(
        reading(&[1900, 1, 1800], 1900),
        "always this slow (inferred): "
    );
    assert_eq!(
        reading(&[1, 2, 3], 1900),
        "as slow before, though not usually (inferred): "
    );
    assert_eq!(reading(&[600], 600), "");
}

/// A simulated loss in `store`. The pipeline before it is pending too, and is no suspect.
fn lose() -> Result<()> {
    let stage = Stage::new()?;
    let gpu = &stage.gpu;
    let other = gpu.compute("bystander", shaders::BUSY_COMP, &[])?;
    let push = Push::new().address(stage.scratch.address).word(0);
    let before = gpu.record("before", |c| {
        _ = c.bind(&other).push(&other, push).dispatch(1, 1, 1)
    })?;
    let sim = crashtrace_scenes::Sim::of(gpu)?;
    sim.stall_after(2);
    let fence = gpu.submit(&[before, stage.record(stage.scratch.address)?])?;
    sim.wait_until_stalled()?;
    sim.lose();
    anyhow::ensure!(gpu.wait(fence).is_err());
    Ok(())
}

fn holds_code(dump: &DumpFile) -> bool {
    let holds = |bytes: &Vec<u8>, text: &str| String::from_utf8_lossy(bytes).contains(text);
    (dump.entries.values())
        .any(|bytes| holds(bytes, "simulated assembly") || holds(bytes, "dead00ff"))
}

#[test]
fn simulated_code_of_the_suspect_alone_is_in_the_dump_when_asked_for() {
    let outcome = simulated(Child::new()).set("compiled_code", "on").run(lose);
    let dump = outcome.assert_success().dump();
    let profile = &dump.suspects()[0]["profile"];
    assert_eq!(
        (&profile["durations"], &profile["guarded"]),
        (&Value::Null, &json!(false))
    );
    assert_eq!(
        profile["executables"][0]["code"][1],
        json!({ "name": "machine code", "size": 4 })
    );
    let report = crashtrace(&["report"], dump).stdout;
    assert!(
        report.contains("compiled  simulated compute: Registers 24, "),
        "{report}"
    );

    let folder = tempfile::tempdir().unwrap();
    crashtrace(&["extract", "--out", folder.path().to_str().unwrap()], dump).assert_success();
    let code = code_in(&folder.path().join("compiled"));
    assert!(
        code.len() == 2 && code.keys().all(|name| name.starts_with("store/")),
        "{code:?}"
    );
    assert!(holds_code(dump));
}

#[test]
fn simulated_code_stays_out_of_a_dump_that_may_not_hold_source() {
    for embed in ["none", "stripped"] {
        let outcome = simulated(Child::new())
            .set("compiled_code", "on")
            .set("embed", embed)
            .run(lose);
        let dump = outcome.dump();
        assert!(!holds_code(dump));
        assert_eq!(
            dump.suspects()[0]["profile"]["executables"][0]["statistics"][0][0],
            "Registers"
        );
        assert!(
            dump.report["missing"]
                .to_string()
                .contains("it needs embed=full")
        );
    }
}

#[test]
fn a_dump_has_no_profile_unless_asked_and_says_when_the_driver_gives_none() {
    let outcome = simulated(Child::new()).run(lose);
    let snapshot = outcome.dump().snapshot();
    assert!(snapshot.pipeline_profiles.is_empty() && snapshot.device.layer_extensions.is_empty());

    let outcome = Child::new()
        .sim("offer", "")
        .set("compiled_code", "on")
        .run(lose);
    assert!(
        outcome.report()["missing"]
            .to_string()
            .contains("the driver gives no statistics")
    );
}

#[test]
fn a_second_strike_brings_simulated_code_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let child = simulated(Child::new()).set("output_dir", folder.path());
    for _ in 0..2 {
        child.run(lose).assert_success();
    }
    let [first, second] = &DumpFile::all_in(folder.path())[..] else {
        panic!("not two dumps")
    };
    assert!(!holds_code(first) && holds_code(second));
    assert_eq!(second.suspects()[0]["profile"]["guarded"], true);
}

//! One bug of a known kind is planted in a random frame, and the sim layer loses the device in it.
//! The first dump must name the cause, and must find nothing in the same frame without the bug.
//! `CRASHTRACE_TEST_ROUNDS` sets how often each kind is planted.

mod bugs;
mod engine;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use ash::vk;
use bugs::{BUGS, Bug};
use crashtrace_dump::Dump;
use crashtrace_scenes::Sim;
use engine::Engine;
use serde_json::Value;

use crate::common::{Child, dumps_so_far};

/// The report of the loss.
fn play(bug: &Bug, seed: u64, is_planted: bool) -> Result<Value> {
    let engine = Engine::new(seed, is_planted)?;
    let (gpu, sim) = (&engine.gpu, Sim::of(&engine.gpu)?);
    let frame = gpu.record("frame", |c| {
        c.label("frame", |c| {
            engine.healthy_passes(c);
            c.label("culprit", |c| (bug.record)(&engine, c))
                .full_barrier();
            engine.healthy_passes(c);
        });
    })?;
    sim.stall_after(engine.culprit());
    let fence = gpu.submit(&[frame])?;
    let behind = gpu.record("next frame", |c| engine.healthy_passes(c))?;
    gpu.submit(&[behind])?;
    sim.wait_until_stalled()?;
    engine.while_pending();
    if let Some(fault) = engine.fault(bug.kind != "unwritten_query") {
        sim.set_fault(&fault);
    }
    sim.lose();
    ensure!(gpu.wait(fence) == Err(vk::Result::ERROR_DEVICE_LOST));
    let dump = dumps_so_far().remove(0);
    check_with_sorted_keys(Dump::read(&dump.path)?, &dump.report)?;
    std::fs::remove_file(&dump.path)?;
    Ok(dump.report)
}

/// A tool such as `jq -S` changes the order of a snapshot's keys.
fn check_with_sorted_keys(mut dump: Dump, expected: &Value) -> Result<()> {
    let mut snapshot = serde_json::to_value(&dump.snapshot)?;
    snapshot.sort_all_objects();
    dump.snapshot = serde_json::from_str(&snapshot.to_string())?;
    let report = serde_json::to_value(crashtrace_analysis::analyze(&dump, &Default::default()))?;
    for part in ["verdict", "failed_checks", "signature"] {
        assert_eq!(report[part], expected[part]);
    }
    Ok(())
}

fn play_all(first_seed: &str) -> Result<()> {
    let rounds: u64 = std::env::var("CRASHTRACE_TEST_ROUNDS").map_or(Ok(2), |it| it.parse())?;
    let (first_seed, mut faults): (u64, _) = (first_seed.parse()?, Vec::new());
    for (bug, seed) in BUGS.iter().zip((first_seed..).step_by(10_000)) {
        let mut signatures = HashSet::new();
        for seed in seed..seed + rounds {
            let report = play(bug, seed, true)?;
            let (verdict, first) = (&report["verdict"], &report["suspects"][0]);
            let summary = verdict["summary"].as_str().unwrap();
            let writer = report["writer"]["labels"]
                .as_array()
                .and_then(|it| it.last()?.as_str());
            let is_named = verdict["kind"] == bug.kind
                && summary.contains(bug.words)
                && first["labels"][1] == "culprit"
                && (bug.writer.is_none() || writer == bug.writer);
            if !is_named {
                faults.push(format!(
                    "seed {seed}, {}: {verdict}, by {writer:?}",
                    bug.words
                ));
            }
            signatures.insert(report["signature"].to_string());
        }
        if bug.has_one_signature && signatures.len() > 1 {
            faults.push(format!("{}: {signatures:?}", bug.words));
        }
        let report = play(bug, seed, false)?;
        let is_silent = ["unknown", "long_running", "page_fault"]
            .contains(&report["verdict"]["kind"].as_str().unwrap());
        if !is_silent || report["failed_checks"] != serde_json::json!([]) {
            faults.push(format!(
                "seed {seed}, without {}: {} {}",
                bug.words, report["verdict"], report["failed_checks"]
            ));
        }
    }
    println!(
        "{} planted in {} kinds, {} misjudged",
        rounds * BUGS.len() as u64,
        BUGS.len(),
        faults.len()
    );
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

fn check(offer: &str, driver: &str, first_seed: u64) {
    let child = Child::new()
        .sim("offer", offer)
        .sim("driver", driver)
        .set("guard", "off")
        .set("watchdog_ms", "0");
    let outcome = child
        .limit(Duration::from_secs(600))
        .run_with(&first_seed.to_string(), play_all);
    print!("{}", outcome.assert_success().stdout);
}

#[test]
fn each_kind_is_named_where_the_pass_is_the_unit() {
    check("ext_fault", "unlisted", 0);
}

#[test]
fn each_kind_is_named_with_vendor_markers() {
    check("amd_marker,ext_fault", "nvidia", 5000);
}

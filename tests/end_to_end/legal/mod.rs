//! Legal calls that have broken other layers. Each scene checks its own results, and runs in every
//! marker mode with validation below crashtrace.

mod allocation;
mod creation;
mod fail_open;
mod functions;
mod ignored;
mod lifetime;
mod recording;
mod submission;
mod threads;
mod variety;

use std::collections::BTreeSet;

use anyhow::Result;

use crate::common::{Child, Driver, Outcome};
use crate::support::{layer_was_on, logged};

pub const MODES: [&str; 4] = ["auto", "exact", "sync", "off"];

/// On the portable back end in every mode, and on each simulated vendor back end.
pub fn harmless(driver: Driver, scene: fn() -> Result<()>) {
    let child = Child::on(driver).validation();
    harmless_under(&child, &child.clone().without_crashtrace(), scene);
    const NVIDIA: &str = "0x10de";
    const AMD: &str = "0x1002";
    for (vendor, backend, modes) in [
        (NVIDIA, "amd", &["auto"][..]),
        (AMD, "amd", &["auto", "sync"]),
        (NVIDIA, "nv", &["exact"]),
    ] {
        let child = with_vendor_extensions(child.clone())
            .sim("vendor", vendor)
            .set("marker_backend", backend);
        harmless_in(modes, &child, &child.clone().without_crashtrace(), scene);
    }
}

/// For scenes that the validation layer cannot take.
pub fn unvalidated(driver: Driver, scene: fn() -> Result<()>) {
    let child = Child::on(driver);
    harmless_under(&child, &child.clone().without_crashtrace(), scene);
}

/// The sim layer, offering all that a vendor's driver would.
pub fn with_vendor_extensions(child: Child) -> Child {
    child.sim(
        "offer",
        "amd_marker,nv_checkpoints,ext_fault,binding_report",
    )
}

/// `baseline` is `child` without crashtrace.
pub fn harmless_under(child: &Child, baseline: &Child, scene: fn() -> Result<()>) -> Vec<Outcome> {
    harmless_in(&MODES, child, baseline, scene)
}

fn harmless_in(
    modes: &[&str],
    child: &Child,
    baseline: &Child,
    scene: fn() -> Result<()>,
) -> Vec<Outcome> {
    let without = std::cell::LazyCell::new(|| complaints(baseline.run(scene).assert_success()));
    let run = |mode: &&str| {
        println!("markers={mode}");
        // A loaded machine must not look like a stall.
        let outcome = child
            .clone()
            .set("markers", mode)
            .set("watchdog_ms", "100000")
            .run(scene);
        assert!(layer_was_on(outcome.assert_success()), "{outcome}");
        assert!(
            outcome.dumps.is_empty() && logged(&outcome).is_empty(),
            "{outcome}"
        );
        let with = complaints(&outcome);
        assert!(
            with.is_empty() || with.is_subset(&without),
            "without: {:?}\n{outcome}",
            *without
        );
        outcome
    };
    modes.iter().map(run).collect()
}

/// The ids of what validation reported.
pub fn complaints(outcome: &Outcome) -> BTreeSet<String> {
    let id = |line: &&str| {
        let from_id = line.split_once("[ ").map_or(*line, |(_, rest)| rest);
        from_id.split(" ]").next().unwrap_or(line).to_owned()
    };
    outcome.validation_messages().iter().map(id).collect()
}

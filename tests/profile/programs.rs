//! Profiles of programs that others wrote.

use crate::common::Driver;
use crate::common::programs::{Launcher, Program};
use crate::support::*;

/// Also checks that the program makes what it makes alone, and that all of its work is timed.
fn profile(program: Program) -> Profile {
    let launcher = Launcher::new(program, Driver::Vk14);
    let child = launcher.child().without_crashtrace();
    let alone = launcher.run(&child).output;
    let profile = Profile::by(&["--limit-ms", "1000000"], |wrapper| {
        let run = launcher.run_through(&child, wrapper);
        assert!(!alone.is_empty() && run.output == alone, "{}", run.outcome);
        run.outcome
    });
    profile.outcome.assert_clean();
    profile
}

/// The device that did the most.
fn busiest(profile: &Profile) -> &serde_json::Value {
    let devices = list(&profile.results["devices"]).iter();
    let device = devices
        .max_by_key(|it| it["submissions"]["count"].as_u64())
        .unwrap();
    let rows = list(&device["regions"])
        .iter()
        .chain(list(&device["pipelines"]));
    assert!(
        rows.chain([&device["submissions"]])
            .all(|row| list(&row["untimed"]).is_empty()),
        "{device:#}"
    );
    let share: f64 = list(&device["pipelines"])
        .iter()
        .map(|it| number(&it["share"]))
        .sum();
    assert!(share > 0.0 && share <= 1.0, "{device:#}");
    device
}

#[test]
#[ignore = "needs third-party programs"]
fn programs_glmark2_over_zink_is_profiled() {
    let profile = profile(Program::Glmark2);
    let device = busiest(&profile);
    assert!(profile.complete_events("render_pass").len() >= 18);
    let draws = list(&device["pipelines"])
        .iter()
        .filter(|it| !list(&it["shaders"]).is_empty());
    assert!(draws.count() >= 3, "{device:#}");
}

#[test]
#[ignore = "needs third-party programs"]
fn programs_llama_is_profiled_by_pipeline() {
    let profile = profile(Program::Llama);
    let pipelines = list(&busiest(&profile)["pipelines"]).iter();
    let kernels: Vec<_> = pipelines
        .filter(|it| it["shaders"][0]["stage"] == "compute")
        .collect();
    assert!(
        kernels.len() >= 5 && kernels.iter().any(|it| number(&it["count"]) >= 16.0),
        "{kernels:#?}"
    );
    assert!(profile.complete_events("pipeline").len() >= 16 * 5);
}

//! Finding where the time goes.

use anyhow::Result;
use serde_json::Value;

use crate::common::Driver;
use crate::support::*;

const PASSES: u32 = 48;
const FRAMES: u64 = 5;

/// Even passes compute and odd ones render.
fn frames(slow: u32) -> Result<()> {
    let gates = Gates::new()?;
    let frame = gates.gpu.record("frame", |c| {
        c.label("frame", |c| {
            for index in 0..PASSES {
                c.full_barrier()
                    .label(&format!("pass {index}"), |c| match index % 2 {
                        0 => gates.dispatch(c),
                        _ => _ = c.pass(&gates.target, |c| gates.draw(c)),
                    });
            }
        });
    })?;
    (0..FRAMES).try_for_each(|_| gates.play(&[frame], slow + 1))
}

/// By the median, which a compile or a busy machine does not move.
fn slowest<'a>(rows: impl Iterator<Item = &'a Value>) -> &'a Value {
    let median = |row: &Value| number(&row["median_ms"]);
    rows.max_by(|a, b| median(a).total_cmp(&median(b))).unwrap()
}

fn assert_finds(profile: &Profile, slow: u32) {
    profile.outcome.assert_clean();
    let name = format!("pass {slow}");
    let passes = list(&profile.device()["regions"]).iter();
    let found = slowest(passes.filter(|it| list(&it["path"]).len() == 2));
    assert_eq!(path_of(found), format!("frame > {name}"));
    assert!(number(&found["median_ms"]) >= HOLD_MS as f64);
    assert!(number(&found["share"]) <= number(&profile.region("frame")["share"]));
    (0..PASSES).for_each(|index| profile.assert_timed(&format!("frame > pass {index}"), FRAMES));
    assert_eq!(
        profile.device()["submissions"]["count"],
        FRAMES + 1,
        "one sets the image's layout"
    );

    let labels = profile.complete_events("label");
    assert_eq!(labels.len() as u64, FRAMES * u64::from(PASSES + 1));
    assert!(labels.iter().all(|it| it["tid"] == labels[0]["tid"]));
    let is_always_slow = |index: &u32| {
        let mut own = labels
            .iter()
            .filter(|it| it["name"] == format!("pass {index}"));
        own.all(|it| number(&it["dur"]) >= 1e3 * HOLD_MS as f64)
    };
    assert_eq!(Vec::from_iter((0..PASSES).filter(is_always_slow)), [slow]);
    assert_eq!(
        profile.complete_events("render_pass").len() as u64,
        FRAMES * 24
    );

    // A label and its pass share their timestamps, and a viewer nests them in the file's order.
    let position = |name: &str| profile.events.iter().position(|it| it["name"] == name);
    assert!(position("pass 1") < position("render pass 1 (8x8)"));

    // On one clock, each frame lies between its own submit and the next.
    let submits = profile.complete_events("cpu");
    let frames = labels.iter().filter(|it| it["name"] == "frame");
    assert_eq!(submits.len() as u64, FRAMES + 1);
    for (index, frame) in frames.enumerate() {
        let (begin, middle) = (
            number(&frame["ts"]),
            number(&frame["ts"]) + number(&frame["dur"]) / 2.0,
        );
        assert!(number(&submits[index + 1]["ts"]) <= begin);
        assert!(
            submits
                .get(index + 2)
                .is_none_or(|next| middle <= number(&next["ts"]))
        );
    }
}

on_both!(
    the_slow_compute_pass_among_48_is_found,
    vk14_the_slow_compute_pass_among_48_is_found,
    |driver| { assert_finds(&Profile::of(on(driver), &[], || frames(30)), 30) }
);

on_both!(
    the_slow_render_pass_among_48_is_found,
    vk14_the_slow_render_pass_among_48_is_found,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], || frames(17));
        assert_finds(&profile, 17);
        profile.assert_slow("frame > pass 17 > render pass 1 (8x8)");
        assert!(
            number(&profile.pipeline("gate graphics")["total_ms"]) >= (FRAMES * HOLD_MS) as f64
        );
    }
);

#[test]
fn the_table_has_a_row_for_each_pass_and_pipeline() {
    let outcome = text(on(Driver::System), &[], || frames(30));
    let table = &outcome.assert_clean().stdout;
    let cells = |name: &str| {
        let row = table
            .lines()
            .find(|line| line.ends_with(&format!("  {name}")));
        Vec::from_iter(row.unwrap_or_else(|| panic!("{table}")).split_whitespace())
    };
    let slow = cells("frame > pass 30");
    assert!(
        slow[0] == "5" && slow[1].parse::<f64>().unwrap() >= HOLD_MS as f64,
        "{table}"
    );
    assert_eq!(
        (cells("frame > pass 47")[0], cells("gate compute")[0]),
        ("5", "120")
    );
    assert_eq!(cells("all submissions")[5], "100.0%");
    assert!(
        table.contains("the driver gives no statistics or compiled code"),
        "{table}"
    );
    assert!(!table.contains('\x1b'));
}

fn unlabelled() -> Result<()> {
    let gates = Gates::new()?;
    let scratch = gates.gpu.buffer("scratch", 64)?;
    let frame = gates.gpu.record("frame", |c| {
        (0..3).for_each(|_| gates.dispatch(c));
        c.fill(&scratch, 1).full_barrier();
        c.pass(&gates.target, |c| (0..4).for_each(|_| gates.draw(c)));
    })?;
    (0..FRAMES).try_for_each(|_| gates.play(&[frame], 6))
}

#[test]
fn a_program_with_no_labels_gets_its_pipelines() {
    let profile = Profile::of(on(Driver::System), &[], unlabelled);
    let counts = |name| {
        ["count", "actions"].map(|key| profile.pipeline(name)[key].as_u64().unwrap() / FRAMES)
    };
    assert_eq!(
        ["gate compute", "gate graphics", "vkCmdFillBuffer"].map(counts),
        [[1, 3], [1, 4], [1, 1]]
    );
    assert_eq!(
        slowest(list(&profile.device()["pipelines"]).iter())["name"],
        "gate graphics"
    );
    assert_eq!(
        profile.pipeline("gate graphics")["shaders"][1]["stage"],
        "fragment"
    );
    assert_eq!(
        profile.complete_events("pipeline").len() as u64,
        2 * FRAMES,
        "those outside the pass"
    );
}

on_both!(
    each_action_is_timed_with_the_flag,
    vk14_each_action_is_timed_with_the_flag,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &["--actions"], unlabelled);
        profile.outcome.assert_clean();
        let actions = profile.complete_events("pipeline");
        assert_eq!(actions.len() as u64, 8 * FRAMES);
        let is_always_slow = |place: &usize| {
            let mut own = actions.iter().skip(*place).step_by(8);
            own.all(|it| number(&it["dur"]) >= 1e3 * HOLD_MS as f64)
        };
        assert_eq!(
            Vec::from_iter((0..8).filter(is_always_slow)),
            [6],
            "the third draw"
        );
    }
);

fn long_submission() -> Result<()> {
    let gates = Gates::new()?;
    let frame = gates
        .gpu
        .record("frame", |c| _ = c.label("bake", |c| gates.dispatch(c)))?;
    gates.arm(1)?;
    let fence = gates.gpu.submit(&[frame])?;
    gates.hold(1100)?;
    Ok(gates.gpu.wait(fence)?)
}

#[test]
fn a_submission_near_two_seconds_gets_a_warning() {
    let outcome = text(on(Driver::System), &[], long_submission);
    let warning = outcome
        .stdout
        .lines()
        .find(|line| line.starts_with("warning: submission 2 "));
    let warning = warning.unwrap_or_else(|| panic!("{outcome}"));
    assert!(
        warning.contains("the 2 s limit") && warning.ends_with("gate compute in bake"),
        "{warning}"
    );
}

#[test]
fn the_warning_follows_the_limit() {
    let warnings = |limit| {
        let profile = Profile::of(on(Driver::System), &["--limit-ms", limit], unlabelled);
        profile.device()["near_limit"].as_u64().unwrap()
    };
    assert!(warnings("100") >= FRAMES);
    assert_eq!(warnings("1000000"), 0);
}

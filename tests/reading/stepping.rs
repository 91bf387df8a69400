//! Stepping through a dump: in a terminal, an editor and a browser.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::common::{assert_snapshot, repository};
use crate::pages::page;
use crate::support::*;

/// Recorded on an NVIDIA GPU, at the last line of `lighting.comp`.
const FROM_A_GPU: &[u8] = include_bytes!("../../dump/tests/golden/format-1-recording.ctdump");

/// It holds `it.ctdump`, in which a guard has caught the demo's bad index.
fn with_bad_index() -> Folder {
    let folder = Folder::new();
    let mut demo = folder.command(PROGRAM);
    demo.args(["demo", "bad-index", "--out", "dumps"]);
    outcome(demo.env("CRASHTRACE_GUARD", "all")).succeeded();
    let dumps = crashtrace_dump::dumps_in(&folder.path("dumps")).unwrap();
    std::fs::rename(&dumps[0], folder.path("it.ctdump")).unwrap();
    folder
}

#[test]
fn the_demo_shows_a_bad_index_a_breakpoint_and_a_miscompile() {
    let text = Folder::new().run("demo replay --out .").succeeded();
    assert_snapshot("replay", &text);
}

#[test]
fn a_dump_from_a_real_gpu_is_stepped_with_no_driver() {
    let folder = Folder::new();
    folder.write("it.ctdump", FROM_A_GPU);
    let stepping = folder.json("debug it.ctdump");
    assert_eq!(
        (&stepping["invocation"], &stepping["agreement"]),
        (&json!([7, 0, 0]), &json!("agrees"))
    );
    let steps = stepping["steps"].as_array().unwrap();
    assert_eq!(
        steps
            .iter()
            .filter(|it| it["arguments"]["light"]["colour"][2].is_f64())
            .count(),
        31
    );
    assert_eq!(steps.last().unwrap()["wrote"]["pixels.colours[7]"][3], 1.0);
}

#[test]
fn a_dump_with_no_recording_says_how_to_get_one() {
    let folder = Folder::new();
    folder.write("old.ctdump", GOLDEN);
    let outcome = folder.run("debug old.ctdump");
    assert_eq!(
        (outcome.code, outcome.stderr.lines().count()),
        (Some(1), 1),
        "{outcome:?}"
    );
    assert!(outcome.stderr.contains("--break FILE:LINE"), "{outcome:?}");
}

#[test]
fn the_adapter_refuses_what_is_not_its_protocol() {
    let request = r#"{"seq":1,"command":"launch","arguments":{"dump":"nowhere.ctdump"}}"#;
    let folder = Folder::new();
    let mut adapter = folder.command(PROGRAM);
    adapter.args(["debug", "--dap"]).stdin(Stdio::piped());
    let adapter = adapter
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(
        adapter.stdin.as_ref().unwrap(),
        "Content-Length: {}\r\n\r\n{request}hello\n",
        request.len()
    )
    .unwrap();
    let output = adapter.wait_with_output().unwrap();
    let [answer, complaint] =
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(
        answer.contains(r#""success":false,"message":"cannot read nowhere.ctdump"#),
        "{answer}"
    );
    assert!(
        output.status.code() == Some(1) && complaint.contains("no Content-Length"),
        "{complaint}"
    );
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_DAP"]
fn editor_client_sets_a_breakpoint_steps_both_ways_and_reads_variables() {
    let (folder, sources) = (
        with_bad_index(),
        repository().join("testkit/scenes/shaders"),
    );
    let session = |more: &[&std::path::Path]| -> Value {
        let mut node = folder.command("node");
        node.env(
            "NODE_PATH",
            std::env::var_os("CRASHTRACE_TEST_DAP").unwrap(),
        );
        node.arg(repository().join("tests/reading/dap_client.js"));
        serde_json::from_str(&outcome(node.args([PROGRAM, "it.ctdump"]).args(more)).succeeded())
            .unwrap()
    };
    let seen = session(&[]);
    assert_eq!(
        (&seen["stepsBack"], &seen["verified"]),
        (&json!(true), &json!([true, false]))
    );
    let inside = json!(["material_tint materials.glsl:9", "main shade.comp:19"]);
    for (after, reason, stack) in [
        ("hit", "breakpoint", json!(["main shade.comp:19"])),
        ("back", "entry", json!(["main shade.comp:18"])),
        ("next", "breakpoint", json!(["main shade.comp:19"])),
        ("inside", "exception", inside.clone()),
        ("reversed", "breakpoint", json!(["main shade.comp:19"])),
        ("end", "exception", inside),
    ] {
        assert_eq!(
            (&seen[after]["reason"], &seen[after]["stack"]),
            (&json!(reason), &stack),
            "{after}"
        );
    }
    assert_eq!(
        (&seen["back"]["locals"], &seen["hit"]["locals"]),
        (&json!({}), &json!({"pixel": "77"}))
    );
    assert_eq!(seen["index"], "134217727");
    assert!(
        seen["read"]
            .as_array()
            .unwrap()
            .contains(&json!("pixels.values[77]"))
    );
    assert_eq!(
        seen["text"].as_str().unwrap().lines().nth(8),
        Some("    return table.tints[index];")
    );

    let on_disk = sources.join("materials.glsl").canonicalize().unwrap();
    assert_eq!(
        session(&[&sources])["inside"]["source"],
        json!({"name": "materials.glsl", "path": on_disk})
    );
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_BROWSER"]
fn browser_steps_back_and_forth_over_the_source() {
    let (folder, mut browser) = (with_bad_index(), Browser::start());
    browser.open(&page(&folder, "bad-index", "report it.ctdump"));
    assert!(
        browser
            .text("#replay table")
            .contains("offset 308 of \"visibility buffer\"")
    );
    let shown = |browser: &mut Browser| {
        (
            browser.text("#stepper .current"),
            browser.text("#step-values"),
        )
    };
    let (line, values) = shown(&mut browser);
    assert!(
        line.contains("table.tints[index]") && values.contains("index134217727"),
        "{line} {values}"
    );
    browser.click("#step-back");
    let (line, values) = shown(&mut browser);
    assert!(
        line.contains("material_tint(materials") && !values.contains("index"),
        "{line} {values}"
    );
    browser.click("#step-first");
    assert!(browser.text("#stepper .changed").contains("pixel77"));

    folder.write("gpu.ctdump", FROM_A_GPU);
    browser.open(&page(&folder, "gpu", "report gpu.ctdump"));
    let line = |browser: &mut Browser| browser.ask("Number($('#stepper .current').dataset.line)");
    browser.click("#step-first");
    browser.click("#stepper [data-line='40']");
    browser.click("#step-next");
    assert_eq!(line(&mut browser), 23);
    browser.click("#step-out");
    assert_eq!(line(&mut browser), 40);
    browser.click("#step-over");
    assert_eq!(line(&mut browser), 39);
    browser.resize(360);
    browser.assert_nothing_is_cut();
    browser.assert_quiet();
}

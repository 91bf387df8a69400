//! What a log holds, and how a user gets a longer one.

use crashtrace_shaderdb::{ShaderHash, strip};
use serde_json::json;

use super::{FILE, crashtrace, debug, history, last_step, line, run, scene};
use crate::common::{Child, Driver};
use crate::compilers::Tools;
use crate::support::{self, guarded};

fn assert_leads_back_to_the_buffer(driver: Driver) {
    let outcome = run(guarded(driver).validation(), 0);
    assert_eq!(outcome.validation_messages(), [""; 0]);
    let (report, stepping) = (outcome.report(), debug(&outcome.dump().path, &[]));
    assert_eq!(report["verdict"]["kind"], "out_of_bounds");
    assert_eq!(
        (&stepping["invocation"], &stepping["agreement"]),
        (&json!([7, 0, 0]), &json!("agrees"))
    );
    assert_eq!(last_step(&stepping)["line"], line("overrun"));
    assert_eq!(history(&stepping, "index"), [15_040]);
    assert_eq!(history(&stepping, "cell")[0]["row"], 5000);
    let in_callee = stepping["steps"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["line"] == line("product"));
    assert_eq!(in_callee.unwrap()["function"], "offset_of");

    let origin = report["replay"]["origin"].as_array().unwrap();
    let source = origin.last().unwrap();
    assert_eq!(
        (&origin[0]["value"], &origin[1]["name"]),
        (&json!(15_140), &json!("index"))
    );
    assert_eq!(
        [
            &source["name"],
            &source["buffer"],
            &source["offset"],
            &source["line"]
        ],
        [
            &json!("data.words[7]"),
            &json!("data"),
            &json!(28),
            &json!(line("read"))
        ]
    );
    assert_eq!(report["replay"]["other_reads"][0]["name"], "forty");
}

#[test]
fn a_bad_index_leads_back_to_the_buffer() {
    assert_leads_back_to_the_buffer(Driver::System);
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_bad_index_leads_back_to_the_buffer() {
    assert_leads_back_to_the_buffer(Driver::Vk14);
}

#[test]
fn a_value_behind_an_address_and_a_loops_bound_are_traced_too() {
    let outcome = run(guarded(Driver::System), 7);
    let source = outcome.report()["replay"]["origin"]
        .as_array()
        .unwrap()
        .last()
        .unwrap();
    assert_eq!(
        (&source["buffer"], &source["offset"]),
        (&json!("data"), &json!(28)),
        "{source}"
    );
    assert_eq!(outcome.report()["replay"]["agreement"], "agrees");

    let outcome = run(guarded(Driver::System), 8);
    let origin = outcome.report()["replay"]["origin"].as_array().unwrap();
    assert_eq!(
        (&origin[0]["name"], &origin[0]["value"]),
        (&json!("i"), &json!(4))
    );
    assert_eq!(origin.last().unwrap()["name"], "forty");
}

#[test]
fn a_log_that_ends_early_says_where_and_the_next_start_keeps_all() {
    let (folder, code) = (
        tempfile::tempdir().unwrap(),
        support::compile(FILE).to_bytes(),
    );
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let note = json!({"version": 1, "shaders": [{"hash": ShaderHash::of(&code).to_string(), "unix_time": now}]});
    let program = std::env::current_exe().unwrap();
    let name = format!("scene-{}.ctnote", program.file_name().unwrap().display());
    std::fs::write(folder.path().join(name), note.to_string()).unwrap();
    let start = || {
        let child = Child::new()
            .set("output_dir", folder.path())
            .set("watchdog_ms", "0");
        support::run(child, &code, "1", scene);
        crate::common::DumpFile::all_in(folder.path())
    };

    let short = debug(&start()[0].path, &[]);
    let summary = short["summary"].as_str().unwrap();
    assert_eq!(short["agreement"], "incomplete");
    assert!(
        summary.contains(&format!("ends at {FILE}:{}", last_step(&short)["line"])),
        "{summary}"
    );
    assert!(
        summary.ends_with("the next start keeps a long log of it"),
        "{summary}"
    );

    let long = debug(&start()[1].path, &[]);
    assert_eq!(
        (&long["agreement"], &last_step(&long)["line"]),
        (&json!("agrees"), &json!(line("late")))
    );
    assert_eq!(
        **history(&long, "sum").last().unwrap(),
        (8..48).sum::<u32>()
    );
    assert_eq!(start().len(), 2);
}

#[test]
fn a_breakpoint_records_a_healthy_invocation_of_a_stripped_shader() {
    let (database, module) = (tempfile::tempdir().unwrap(), support::compile(FILE));
    std::fs::write(database.path().join("debug.spv"), module.to_bytes()).unwrap();
    let (stripped, folder) = (
        strip(&module.to_bytes()).unwrap(),
        database.path().to_str().unwrap(),
    );
    let at = format!("{FILE}:{}@3", line("test"));
    let child = Child::new().set("break", &at).set("shader_db", folder);
    let outcome = support::run(child, &stripped, "2", scene);
    assert_eq!(outcome.report()["verdict"]["kind"], "breakpoint");
    let dump = &outcome.dump().path;

    let named = debug(dump, &["--shader-db", folder]);
    assert_eq!(
        (&named["invocation"], &named["agreement"]),
        (&json!([3, 0, 0]), &json!("agrees"))
    );
    assert_eq!(
        (history(&named, "index"), &last_step(&named)["line"]),
        (vec![&json!(103)], &json!(line("test")))
    );

    // With no debug build, the names are those of the decompiled text.
    let bare = debug(dump, &[]);
    let mut changes = bare["steps"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["changed"].as_object().unwrap());
    let (name, _) = changes.find(|it| *it.1 == 103).unwrap();
    assert!(
        crashtrace("debug", dump, &[]).contains(&format!("uint {name} =")),
        "{name}"
    );

    let blind = support::run(Child::new().set("break", &at), &stripped, "2", scene);
    assert!(
        blind.dumps.is_empty() && blind.stderr.contains("no shader has code at"),
        "{blind}"
    );
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_an_optimised_shader_has_its_names_and_inlined_calls() {
    let (tools, source) = (Tools::newer(), support::source(FILE));
    let plain = tools.glslang_files(&[(FILE, source.as_bytes())], "--target-env vulkan1.2 -gVS");
    let outcome = support::run(
        guarded(Driver::Vk14),
        &tools.optimise(&plain, "-O").to_bytes(),
        "0",
        scene,
    );
    let stepping = debug(&outcome.dump().path, &[]);
    assert_eq!(
        (&stepping["agreement"], history(&stepping, "index")),
        (&json!("agrees"), vec![&json!(15_040)])
    );
    let callee = stepping["calls"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["function"] == "offset_of");
    assert_eq!(callee.unwrap()["line"], line("sum"));
}

#[test]
fn values_none_keeps_the_log_out() {
    let outcome = run(guarded(Driver::System).set("values", "none"), 0);
    assert_eq!(
        outcome.dump().snapshot().guard.unwrap().findings[0].recording,
        None
    );
    let missing = outcome.report()["missing"].to_string();
    assert!(
        missing.contains("the steps of invocation (7, 0, 0): values=none kept it out"),
        "{missing}"
    );
}

#[test]
fn the_origin_is_the_smaller_side_of_a_minimum_and_no_unrelated_branch() {
    let outcome = run(guarded(Driver::System), 10);
    let stepping = debug(&outcome.dump().path, &[]);
    assert_eq!(
        stepping["origin"].as_array().unwrap().last().unwrap()["name"],
        "data.words[200]"
    );
    // The inner variable hides the outer one only for a while.
    assert_eq!(history(&stepping, "limit"), [5000, 100, 5000]);
    let steps = stepping["steps"].as_array().unwrap();
    assert_eq!(steps[steps.len() - 2]["arguments"]["limit"], 5000);
    assert_eq!(steps[steps.len() - 2]["line"], line("unhidden"));

    let outcome = run(guarded(Driver::System), 11);
    let origin = outcome.report()["replay"]["origin"].as_array().unwrap();
    assert_eq!(origin.last().unwrap()["name"], "fixed_index");
}

#[test]
fn a_breakpoint_waits_for_a_loops_condition_and_captures_no_float() {
    let at = |tag| Child::new().set("break", format!("{FILE}:{}", line(tag)));
    let outcome = run(at("until"), 12);
    assert_eq!(history(&debug(&outcome.dump().path, &[]), "rounds"), [0, 1]);

    let findings = run(at("float"), 13)
        .dump()
        .snapshot()
        .guard
        .unwrap()
        .findings;
    let kinds = Vec::from_iter(findings[0].values.iter().map(|it| it.scalar));
    assert!(
        !kinds.is_empty() && !kinds.contains(&crashtrace_dump::ScalarKind::Float),
        "{kinds:?}"
    );
}

#[test]
fn the_origin_is_an_unset_variable_a_loops_own_bound_or_what_chose_a_constant() {
    for (case, source, beside) in [
        (16, "base", Some("data.words[5]")),
        (17, "data.words[7]", Some("data.words[3]")),
        (18, "data.words[1]", None),
    ] {
        let outcome = run(guarded(Driver::System), case);
        let replay = &outcome.report()["replay"];
        let last = replay["origin"].as_array().unwrap().last().unwrap();
        assert_eq!(last["name"], source, "{replay}");
        assert_eq!(replay["other_reads"][0]["name"].as_str(), beside);
    }
}

//! Whose bug it is. The sim layer stands for a driver that compiles one instruction wrongly.

use rspirv::spirv::Op;
use serde_json::json;

use super::{FILE, crashtrace, debug, line, run};
use crate::common::{Child, Driver};
use crate::support::guarded;

fn miscompiling(from: Op, to: Op) -> Child {
    guarded(Driver::System).sim(
        "miscompile",
        format!("{FILE}:{}:{}", from as u32, to as u32),
    )
}

/// Without the sim layer, `logs` shows the same case to be the shader's own bug.
#[test]
fn a_wrong_product_is_a_miscompile_with_both_values_and_its_line() {
    let outcome = run(miscompiling(Op::IMul, Op::ShiftLeftLogical), 0);
    let (report, difference) = (outcome.report(), &outcome.report()["replay"]["difference"]);
    assert_eq!(report["verdict"]["kind"], "miscompile", "{outcome}");
    assert_eq!(
        (&difference["replay"], &difference["gpu"]),
        (&json!(15_040), &json!(40_040))
    );
    assert_eq!(
        (&difference["name"], &report["location"]["line"]),
        (&json!("index"), &json!(line("sum")))
    );

    let folder = tempfile::tempdir().unwrap();
    crashtrace(
        "extract",
        &outcome.dump().path,
        &["--out", folder.path().to_str().unwrap()],
    );
    let read = |name| std::fs::read(folder.path().join("driver-bug").join(name)).unwrap();
    let text = String::from_utf8(read("README.txt")).unwrap();
    for expected in [
        "llvmpipe",
        "expected: 15040",
        "the GPU had: 40040",
        "data.words[7] = 5000",
        "constant 3 = 0x0",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    assert_eq!(read("shader.spv"), crate::support::compile(FILE).to_bytes());
}

#[test]
fn a_bounds_check_that_is_compiled_away_is_a_miscompile() {
    run(guarded(Driver::System), 2).assert_clean();
    let outcome = run(miscompiling(Op::ULessThanEqual, Op::INotEqual), 2);
    let report = outcome.report();
    assert_eq!(report["verdict"]["kind"], "miscompile", "{outcome}");
    assert_eq!(report["location"]["line"], line("test"));
    assert_eq!(report["replay"]["difference"]["gpu"], true);
}

#[test]
fn floats_undefined_values_and_races_are_never_a_miscompile() {
    let plain = || guarded(Driver::System);
    for (child, case, agreement) in [
        (
            miscompiling(Op::FMul, Op::FAdd).set("break", format!("{FILE}:{}", line("first"))),
            3,
            "agrees",
        ),
        (plain(), 3, "agrees"),
        (plain(), 4, "incomplete"),
        (plain(), 5, "incomplete"),
        (plain(), 6, "agrees"),
        (plain(), 14, "agrees"),
    ] {
        let outcome = run(child, case);
        let report = outcome.report();
        assert_ne!(report["verdict"]["kind"], "miscompile", "case {case}");
        assert_eq!(
            report["replay"]["agreement"], agreement,
            "case {case}: {}",
            report["replay"]
        );
    }
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_an_unset_variable_in_a_subgroup_operation_keeps_its_finding_and_its_log() {
    for driver in [Driver::System, Driver::Vk14] {
        let outcome = run(guarded(driver), 9);
        let report = outcome.report();
        assert_eq!(report["verdict"]["kind"], "out_of_bounds", "{driver:?}");
        assert!(
            ["agrees", "incomplete"].contains(&report["replay"]["agreement"].as_str().unwrap()),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_store_at_the_exponent_of_a_denormal_is_no_miscompile() {
    let outcome = run(guarded(Driver::Vk14), 15);
    assert_eq!(outcome.report()["verdict"]["kind"], "out_of_bounds");
    assert_eq!(outcome.report()["replay"]["agreement"], "incomplete");
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_finding_behind_a_loop_that_the_guard_left_says_so() {
    let outcome = run(guarded(Driver::Vk14).set("guard_loop_limit", "10"), 19);
    let stepping = debug(&outcome.dump().path, &["--finding", "2"]);
    let summary = stepping["summary"].as_str().unwrap();
    assert!(summary.contains("a guard has left a loop"), "{summary}");
}

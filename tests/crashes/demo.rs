//! `crashtrace demo`, as a user runs it.

use std::process::Command;

use crate::common::{Child, Driver, DumpFile, Outcome};
use crashtrace_scenes::demo::SCENES;

fn demo(child: Child, arguments: &[&str]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_crashtrace"));
    command
        .arg("demo")
        .args(arguments)
        .env_remove("VK_LAYER_PATH");
    child.without_crashtrace().run_command(command)
}

fn assert_default_scene_really_loses_the_device(driver: Driver) {
    let outcome = demo(Child::on(driver), &[]);
    let dump = outcome.assert_success().dump();
    assert_eq!(dump.report["trigger"], "device_lost");
    assert!(!dump.snapshot().simulated);
    let opening = outcome
        .stdout
        .lines()
        .take(10)
        .collect::<Vec<_>>()
        .join("\n");
    for expected in ["vkCmdDispatch", "relax cloth", "cloth.comp"] {
        assert!(opening.contains(expected), "{expected}: {outcome}");
    }
}

#[test]
fn the_default_scene_really_loses_the_device() {
    assert_default_scene_really_loses_the_device(Driver::System);
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_the_default_scene_really_loses_the_device() {
    assert_default_scene_really_loses_the_device(Driver::Vk14);
}

#[test]
fn a_scene_that_dies_by_signal_is_a_success_and_obeys_out() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = demo(
        Child::new(),
        &["use-after-free", "--out", folder.path().to_str().unwrap()],
    );
    assert!(outcome.assert_success().dumps.is_empty());
    assert_eq!(DumpFile::paths_in(folder.path()).len(), 1);
    assert!(outcome.stdout.contains("smoke particles"), "{outcome}");
}

#[test]
fn a_second_start_survives_and_names_the_invocation() {
    let outcome = demo(Child::new(), &["bad-index", "--twice"]);
    assert!(outcome.assert_success().stderr.contains("the game went on"));
    let folder = outcome
        .folder
        .path()
        .join("dumps")
        .read_dir()
        .unwrap()
        .next();
    let [first, second] = &DumpFile::all_in(&folder.unwrap().unwrap().path())[..] else {
        panic!("{outcome}")
    };
    assert_eq!(first.report["trigger"], "signal");
    assert_eq!(second.report["location"]["invocation"][0], 77);
}

#[test]
fn a_simulated_scene_says_so() {
    let outcome = demo(Child::new(), &["freed-image"]);
    assert_eq!(
        outcome.assert_success().report()["verdict"]["kind"],
        "use_after_free"
    );
    assert!(
        outcome.stdout.to_lowercase().contains("simulated"),
        "{outcome}"
    );
}

#[test]
fn the_cpu_driver_is_found_even_if_the_user_has_chosen_another() {
    let child = Child::new().env("VK_DRIVER_FILES", "/nonexistent/gpu_icd.json");
    let outcome = demo(child, &["overrun"]);
    assert!(outcome.assert_success().dump().snapshot().device.is_cpu);
}

#[test]
fn no_cpu_driver_is_a_clear_error() {
    let empty = tempfile::tempdir().unwrap();
    let child = Child::new()
        .env("VK_DRIVER_FILES", "/nonexistent/gpu_icd.json")
        .env("XDG_DATA_DIRS", empty.path());
    let outcome = demo(child, &[]);
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    let last = outcome.stderr.lines().last().unwrap();
    assert!(last.contains("install lavapipe"), "{outcome}");
}

#[test]
fn kinds_are_listed_and_an_unknown_one_is_a_wrong_call() {
    let listed = demo(Child::new(), &["--list"]);
    let names: Vec<_> = (listed.assert_success().stdout.lines())
        .map(|line| {
            (
                line.split(' ').next().unwrap(),
                line.ends_with("(simulated)"),
            )
        })
        .collect();
    assert_eq!(
        names,
        SCENES
            .iter()
            .map(|s| (s.name, s.simulated))
            .chain([("replay", true)])
            .collect::<Vec<_>>()
    );

    let unknown = demo(Child::new(), &["meltdown"]);
    assert_eq!(unknown.status.code(), Some(2));
    assert!(unknown.stderr.contains("use-after-free"), "{unknown}");
}

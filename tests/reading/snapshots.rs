//! The whole text of real reports, from the system's lavapipe under the real loader.

use crashtrace_scenes::demo::{Scene, Variant};

use crate::common::{Child, Stage, assert_snapshot, headline, text_report};
use crate::support::{DEMOS, Folder, ONE_DRIVER_THREAD, PROGRAM, outcome};

/// At a signal, the game may or may not have reached its wait.
fn without_blocked_threads(report: &str) -> String {
    let is_settled = |part: &&str| !part.starts_with("blocked threads:");
    Vec::from_iter(report.split("\n\n").filter(is_settled)).join("\n\n")
}

#[test]
fn each_demo_has_the_report_of_its_snapshot() {
    let folder = Folder::new();
    for (name, bytes) in DEMOS.iter() {
        let report = text_report(&folder.write("it.ctdump", bytes));
        let settled = match *name {
            // How far the work has come depends on the machine.
            "long-submission" => headline(&report).into(),
            _ if report.contains("SIGSEGV") => without_blocked_threads(&report),
            _ => report,
        };
        assert_snapshot(name, &settled);
    }
}

#[test]
fn a_null_pointer() {
    let (name, value) = ONE_DRIVER_THREAD;
    let outcome = Child::new().env(name, value).set("guard", "off").run(|| {
        let scene = Scene::named("use-after-free").unwrap();
        scene.play(Variant::LookAlike)
    });
    let report = text_report(&outcome.assert_signal(libc::SIGSEGV).dump().path);
    assert_snapshot("null-pointer", &without_blocked_threads(&report));
}

#[test]
fn a_requested_dump_of_an_idle_device() {
    let outcome = Child::new().run(|| {
        let gpu = Stage::new()?.gpu;
        crashtrace_sdk::Crashtrace::new(&gpu.instance, &gpu.device).request_dump("a test asked");
        Ok(())
    });
    assert_snapshot(
        "requested",
        &text_report(&outcome.assert_success().dump().path),
    );
}

#[test]
fn a_guard_catches_the_bad_index() {
    let folder = Folder::new();
    let mut demo = folder.command(PROGRAM);
    demo.args(["demo", "bad-index", "--out", "."]);
    let report = outcome(demo.env("CRASHTRACE_GUARD", "all")).succeeded();
    assert_snapshot("bad-index-guarded", &without_blocked_threads(&report));
}

#[test]
fn triage_of_a_whole_dump_a_damaged_one_and_another_file() {
    let folder = Folder::new();
    let (_, dump) = DEMOS.iter().find(|(name, _)| *name == "overrun").unwrap();
    let mut other = crashtrace_dump::Dump::read(&folder.write("dumps/a.ctdump", dump)).unwrap();
    folder.write("dumps/a.ctdump.zip", &dump[..dump.len() - 10]);
    other.snapshot.application.pid += 1;
    let other = std::fs::read(folder.save("dumps/b.ctdump", &other)).unwrap();
    folder.write("dumps/b.ctdump", &other[..other.len() - 10]);
    folder.write("dumps/c.ctdump", "some other file");
    assert_snapshot("triage", &folder.run("triage dumps").succeeded());
}

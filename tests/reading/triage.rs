//! `crashtrace triage`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::time::Instant;

use crashtrace_dump::*;
use serde_json::{Value, json};

use crate::support::*;
use crate::synthetic::*;

/// Six dumps of one bug and two of another, and two files that are no dumps.
pub fn fill(folder: &Folder) {
    for index in 0..8_u32 {
        let name = if index < 6 {
            format!("smoke {index}")
        } else {
            "sparks".into()
        };
        let mut it = use_after_free(PARTICLES, &name);
        it.device.name = if index % 3 == 2 {
            "Red 9070"
        } else {
            "Green 5080"
        }
        .into();
        (it.device.driver_name, it.device.driver_info) = ("driver".into(), (index / 5).to_string());
        (it.application.name, it.application.version) =
            ("game".into(), 1 << 22 | (index % 2) << 12);
        (it.frame, it.unix_time) = (index.into(), u64::from(index) * 86_400);
        it.description
            .push(("build".into(), format!("r{}", 900 + index / 4)));
        it.dump.report = Some(json!({"signature": "unknown-0000000000000000"}));
        folder.save(
            format!("dumps/player {}/{index}.ctdump", index % 2),
            &it.dump,
        );
    }
    folder.write("dumps/empty.ctdump", "");
    folder.write("dumps/half.CTDUMP", &GOLDEN[..500]);
}

pub fn column(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|it| it[field].clone())
        .collect()
}

#[test]
fn dumps_are_grouped_and_counted_whatever_their_own_reports_say() {
    let folder = Folder::new();
    fill(&folder);
    let triage = folder.json("triage dumps");
    assert_eq!(
        (&triage["dumps"], column(&triage["groups"], "count")),
        (&json!(8), json!([6, 2]))
    );
    let group = &triage["groups"][0];
    let counts = |pairs: [(&str, u32); 2]| {
        json!(pairs.map(|(name, count)| json!({"name": name, "count": count})))
    };
    assert_eq!(group["gpus"], counts([("Green 5080", 4), ("Red 9070", 2)]));
    assert_eq!(group["drivers"], counts([("driver 0", 5), ("driver 1", 1)]));
    assert_eq!(
        group["versions"],
        counts([("game 1.0.0 (4194304)", 3), ("game 1.1.0 (4198400)", 3)])
    );
    assert_eq!(triage["gpus"], counts([("Green 5080", 6), ("Red 9070", 2)]));
    assert_eq!(group["last_seen"], "1970-01-06T00:00:00Z");
    assert_eq!(group["example"], "dumps/player 1/5.ctdump");
    assert_eq!(group["location"]["text"], STORE);
    assert_eq!(
        column(&triage["unreadable"], "path"),
        json!(["dumps/empty.ctdump", "dumps/half.CTDUMP"])
    );
    for jobs in [1, 7] {
        assert_eq!(folder.json(&format!("triage dumps --jobs {jobs}")), triage);
    }

    let text = folder.run("triage dumps");
    assert_eq!(text.stderr, "");
    for words in [
        "8 dumps, 2 signatures",
        "6 dumps (75.0%)",
        "4 x Green 5080; 2 x Red 9070",
        "empty.ctdump: not a",
    ] {
        assert!(text.stdout.contains(words), "{}", text.stdout);
    }
}

#[test]
fn each_demo_has_the_signature_of_its_report() {
    let folder = Folder::new();
    for (name, bytes) in DEMOS.iter() {
        folder.write(format!("{name}.ctdump"), bytes);
    }
    let triage = folder.json("triage .");
    assert_eq!(triage["dumps"], DEMOS.len());
    for group in triage["groups"].as_array().unwrap() {
        for file in group["files"].as_array().unwrap() {
            let report = folder.json(&format!("report {}", file.as_str().unwrap()));
            assert_eq!(
                (&report["signature"], &report["verdict"]["kind"]),
                (&group["signature"], &group["kind"]),
                "{file}"
            );
        }
    }
}

#[test]
fn a_bug_seen_with_less_evidence_is_tied_to_the_better_group() {
    let overrun = |pass: &str, has_address, reports_faults| {
        let mut it = snapshot(Trigger::DeviceLost);
        it.buffer("emitter", 0x10_0000, 64);
        it.buffer("smoke", 0x20_0000, 64);
        let pipeline = it.pipeline("spawn", PARTICLES);
        let earlier = commands()
            .label(pass)
            .copy("earlier")
            .bind(BindPoint::Compute, pipeline);
        it.submit(earlier.push(&[0x10_0000, 0x20_0000]).dispatch("culprit"));
        it.device.reports_faults = reports_faults;
        if has_address {
            it.fault(FaultAddressKind::Write, 0x20_0040);
        }
        it.dump
    };
    let related_to = |vague: Dump| {
        let folder = Folder::new();
        folder.save("exact.ctdump", &overrun("smoke", true, true));
        folder.save("vague.ctdump", &vague);
        let groups = folder.json("triage .")["groups"].take();
        assert_eq!(
            column(&groups, "kind"),
            json!(["long_running", "out_of_bounds"])
        );
        assert_eq!(groups[1]["may_be_same_as"], json!([]));
        groups[0]["may_be_same_as"] == json!([groups[1]["signature"]])
    };
    assert!(related_to(overrun("smoke", false, false)));
    assert!(!related_to(overrun("water", false, false)), "another pass");
    assert!(
        !related_to(overrun("smoke", false, true)),
        "this driver would have shown the fault"
    );
}

#[test]
fn a_first_strike_is_tied_to_the_guards_finding() {
    let folder = Folder::new();
    let mut first = use_after_free(PARTICLES, "smoke");
    first.objects[1].destroyed = None;
    first.device_fault.as_mut().unwrap().addresses[0].address.0 += 64;
    folder.save("first.ctdump", &first.dump);
    first.frame += 1;
    folder.save("again.ctdump", &first.dump);
    folder.save("second.ctdump", &guarded("smoke"));
    let groups = folder.json("triage .")["groups"].take();
    assert_eq!(
        column(&groups, "may_be_same_as"),
        json!([[groups[1]["signature"]], []])
    );
    assert_eq!(
        groups[1]["signature"],
        folder.json("report second.ctdump")["signature"]
    );
    assert_eq!(groups[0]["second_strike"], groups[1]["signature"]);
}

#[test]
fn odd_files_are_listed_and_the_rest_go_on() {
    let folder = Folder::new();
    let mut dump = use_after_free(PARTICLES, "smoke").dump;
    folder.save(OsStr::from_bytes(b"caf\xe9\n.ctdump"), &dump);
    dump.snapshot.frame += 1;
    let whole = std::fs::read(folder.save("cut.ctdump", &dump)).unwrap();
    folder.write("cut.ctdump", &whole[..whole.len() - 40]);
    folder.write("notes.txt", "");
    std::os::unix::fs::symlink(".", folder.path("loop")).unwrap();
    std::os::unix::fs::symlink("absent", folder.path("dangling.ctdump")).unwrap();
    outcome(folder.command("mkfifo").arg("pipe.ctdump")).succeeded();
    let triage = folder.json("triage .");
    assert_eq!(column(&triage["groups"], "count"), json!([2]));
    assert_eq!(column(&triage["damaged"], "path"), json!(["./cut.ctdump"]));
    assert_eq!(
        column(&triage["unreadable"], "path"),
        json!(["./dangling.ctdump", "./pipe.ctdump"])
    );
    assert!(
        folder
            .run("triage .")
            .stderr
            .contains("passed over 2 files")
    );
}

#[test]
fn a_dump_that_ends_its_reader_costs_only_itself() {
    let folder = Folder::new();
    let mut small = use_after_free(PARTICLES, "smoke").dump;
    folder.save("a.ctdump", &small);
    small.snapshot.frame += 1;
    folder.save("c.ctdump", &small);
    // Three bytes of JSON for each submission, which takes hundreds in memory.
    let submissions = "{},".repeat(7_000_000);
    let json = format!(r#"{{"queues": [{{"submissions": [{submissions}{{}}]}}]}}"#);
    folder.write("b.ctdump", crate::strangers::with_snapshot(&json));
    let triage = folder.json("triage . --jobs 1 --memory-limit 60");
    assert_eq!(
        triage["groups"][0]["files"],
        json!(["./a.ctdump", "./c.ctdump"])
    );
    let error = triage["unreadable"][0]["error"].as_str().unwrap();
    assert!(error.contains("60 MiB"), "{error}");
    folder
        .run("report b.ctdump --memory-limit 60")
        .assert_refused("--memory-limit allows more");

    // Where the system refuses memory first, the reader aborts.
    let script = r#"ulimit -c 0; ulimit -d 120000; exec "$0" triage . --jobs 1"#;
    let text = outcome(folder.command("sh").args(["-c", script, PROGRAM])).succeeded();
    assert!(
        text.starts_with("2 dumps") && text.contains("b.ctdump: the reader crashed"),
        "{text}"
    );
}

#[test]
fn a_worker_that_is_killed_from_outside_costs_no_dump() {
    let folder = Folder::new();
    let mut dump = use_after_free(PARTICLES, "smoke").dump;
    for frame in 0..40 {
        dump.snapshot.frame = frame;
        folder.save(format!("{frame}.ctdump"), &dump);
    }
    let mut command = folder.command(PROGRAM);
    let triage = (command.args(["triage", ".", "--jobs", "1"]))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let first_worker = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", triage.id())).unwrap();
        let lists = threads.flatten().map(|it| it.path().join("children"));
        (lists.flat_map(std::fs::read_to_string)).find_map(|it| it.trim().parse::<i32>().ok())
    };
    let start = Instant::now();
    let worker = std::iter::repeat_with(first_worker)
        .take_while(|_| start.elapsed().as_secs() < 30)
        .flatten()
        .next();
    // SAFETY: it only sends a signal, to a child of this test's own child.
    assert_eq!(unsafe { libc::kill(worker.unwrap(), libc::SIGKILL) }, 0);
    let text = String::from_utf8(triage.wait_with_output().unwrap().stdout).unwrap();
    assert!(text.starts_with("40 dumps"), "{text}");
}

#[test]
fn no_dumps_are_no_failure_but_no_folder_is() {
    let folder = Folder::new();
    assert_eq!(
        folder.run("triage .").succeeded(),
        "0 dumps, 0 signatures\n"
    );
    assert!(
        folder
            .run("triage . --format html")
            .succeeded()
            .contains("0 dumps")
    );
    folder
        .run("triage absent")
        .assert_refused("cannot read absent");
    assert_eq!(folder.run("triage . --jobs 0").code, Some(2));
}

//! Dumps with a guard's findings, and first strikes. Lines and values are tested on a real driver.

use crashtrace_analysis::{Certainty, ResourceState, VerdictKind, shaders_in_flight};
use crashtrace_dump::*;

use crate::synthetic::*;

const HASH: &str = "0123456789abcdef0123456789abcdef";

fn finding(kind: GuardFindingKind) -> GuardFinding {
    GuardFinding {
        kind,
        access: GuardAccess::Write,
        shader: HASH.into(),
        stage: ShaderStage::Compute,
        entry_point: "main".into(),
        invocation: vec![5, 0, 0],
        ..GuardFinding::default()
    }
}

/// Dispatches `a` to `c` in the given labels, of which `b` and `c` run the guarded shader.
fn frame(trigger: Trigger, labels: [&str; 3], findings: Vec<GuardFinding>) -> Synthetic {
    let mut it = snapshot(trigger);
    let pipeline = |hash| Detail::Pipeline {
        shaders: vec![shader(ShaderStage::Compute, hash)],
    };
    let (other, guarded) = (
        it.object("other", pipeline("ff")),
        it.object("guarded", pipeline(HASH)),
    );
    let mut buffer = commands();
    for ((label, tag), pipeline) in labels
        .into_iter()
        .zip(["a", "b", "c"])
        .zip([other, guarded, guarded])
    {
        buffer = buffer
            .label(label)
            .bind(BindPoint::Compute, pipeline)
            .dispatch(tag)
            .end_label();
    }
    it.submit(commands().execute(buffer));
    it.guard = Some(Guard {
        findings,
        ..Guard::default()
    });
    it
}

fn in_dispatch(number: u32, finding: GuardFinding) -> GuardFinding {
    let position = CommandPosition {
        submission: 1,
        path: vec![0, 0, 0, number * 4 + 2],
        ..CommandPosition::default()
    };
    GuardFinding {
        command: Some(position),
        ..finding
    }
}

fn certainties(it: &Synthetic) -> Vec<Certainty> {
    it.report().suspects.iter().map(|it| it.certainty).collect()
}

#[test]
fn a_command_is_observed_only_where_the_shader_told_it() {
    let found = finding(GuardFindingKind::ArrayIndex);
    let told = frame(
        Trigger::Guard,
        ["x", "y", "y"],
        vec![in_dispatch(2, found.clone())],
    );
    assert_eq!(
        (told.suspects(), certainties(&told)),
        (vec!["c".into()], vec![Certainty::Observed])
    );
    assert!(!mentions(&told.report().missing, "exact command"));

    let one_pass = frame(Trigger::Guard, ["x", "y", "y"], vec![found.clone()]);
    assert_eq!(one_pass.suspects(), ["b", "c"]);
    assert_eq!(certainties(&one_pass), [Certainty::Inferred; 2]);
    assert!(mentions(&one_pass.report().missing, "the exact command"));
    assert_eq!(one_pass.report().signature, told.report().signature);

    let two_passes = frame(Trigger::Guard, ["x", "y", "z"], vec![found]);
    assert_eq!(certainties(&two_passes), [Certainty::Possible; 2]);
}

#[test]
fn a_certain_finding_gives_the_verdict_before_an_earlier_ambiguous_one() {
    let ambiguous = GuardFinding {
        ambiguous: true,
        ..in_dispatch(1, finding(GuardFindingKind::PointerOutOfBounds))
    };
    let alone = frame(Trigger::Guard, ["x"; 3], vec![ambiguous.clone()]).report();
    assert_eq!(
        (alone.verdict.kind, alone.verdict.certainty),
        (VerdictKind::OutOfBounds, Certainty::Inferred)
    );

    let certain = in_dispatch(2, finding(GuardFindingKind::DescriptorNeverWritten));
    let both = frame(Trigger::Guard, ["x"; 3], vec![ambiguous, certain]);
    let report = both.report();
    assert_eq!(
        (report.verdict.kind, report.verdict.certainty),
        (VerdictKind::BadDescriptor, Certainty::Observed)
    );
    assert_eq!(both.suspects(), ["c", "b"]);
    assert_eq!(
        Vec::from_iter(report.findings.iter().map(|it| it.suspect)),
        [Some(0), Some(1)]
    );
    assert_ne!(report.signature, alone.signature);
}

#[test]
fn a_buffer_that_was_freed_only_after_its_overrun_was_live() {
    let mut it = frame(Trigger::Guard, ["x"; 3], Vec::new());
    let bones = it.buffer("bones", 0x10_0000, 256);
    it.destroy(bones);
    it.guard.as_mut().unwrap().findings.push(GuardFinding {
        address: Some(Hex(0x10_0110)),
        base: Some(Hex(0x10_0000)),
        resource: Some(bones),
        ..finding(GuardFindingKind::PointerOutOfBounds)
    });
    let report = it.report();
    let summary = &report.verdict.summary;
    assert!(
        summary.ends_with("16 bytes past the end of buffer \"bones\" (256 bytes)"),
        "{summary}"
    );
    let resource = report.fault.unwrap().resource.unwrap();
    assert_eq!(
        (resource.state, resource.offset, resource.freed_in_frame),
        (ResourceState::Live, Some(272), None)
    );
}

#[test]
fn a_finding_explains_another_dump_only_if_it_is_a_loop_of_the_stalled_work() {
    let report =
        |trigger, kind| frame(trigger, ["x"; 3], vec![in_dispatch(1, finding(kind))]).report();
    assert_eq!(
        report(Trigger::Watchdog, GuardFindingKind::LoopLimit)
            .verdict
            .kind,
        VerdictKind::EndlessLoop
    );
    for trigger in [Trigger::Watchdog, Trigger::DeviceLost, Trigger::Requested] {
        let skipped = report(trigger, GuardFindingKind::ArrayIndex);
        assert_eq!(
            (skipped.verdict.kind, skipped.findings.len()),
            (VerdictKind::LongRunning, 1)
        );
    }
}

#[test]
fn a_findings_shader_is_in_flight_though_no_command_is_listed() {
    let mut it = frame(
        Trigger::Guard,
        ["x"; 3],
        vec![in_dispatch(9, finding(GuardFindingKind::WildPointer))],
    );
    it.queues.clear();
    assert_eq!(shaders_in_flight(&it), [HASH]);
    let report = it.report();
    assert_eq!(report.verdict.kind, VerdictKind::PageFault);
    assert!(report.suspects.is_empty() && mentions(&report.missing, "the finding's source line"));
}

#[test]
fn a_first_strike_promises_guards_only_if_it_left_a_note() {
    let mut it = frame(Trigger::DeviceLost, ["x"; 3], Vec::new());
    assert!(!it.report().verdict.next_step.contains("next start"));
    let guard = it.guard.as_mut().unwrap();
    guard.noted = vec![HASH.into()];
    guard.unguarded = vec![UnguardedShader {
        hash: "ff".into(),
        reason: "it has decoration groups".into(),
    }];
    let report = it.report();
    assert!(
        report
            .verdict
            .next_step
            .contains("the next start guards 1 shader")
    );
    assert!(mentions(
        &report.missing,
        "shader ff, which ran unguarded: it has decoration groups"
    ));
}

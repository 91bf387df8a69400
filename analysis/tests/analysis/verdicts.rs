//! Slow work, indirect arguments, and losses with nothing to blame.

use crashtrace_analysis::{Certainty, VerdictKind::*};
use crashtrace_dump::*;

use crate::synthetic::*;

#[test]
fn advancing_markers_tell_a_large_submission_from_a_slow_command() {
    let mut it = snapshot(Trigger::DeviceLost);
    it.submit(
        commands()
            .dispatch("a")
            .bottom(Reached)
            .dispatch("b")
            .argument("groupCountX", 60_000),
    );
    it.queues[0].advances = 40;
    let slow = it.report();
    assert_eq!(
        (slow.verdict.kind, slow.timing.unwrap().markers_advancing),
        (LongRunning, false)
    );
    assert!(mentions(&slow.verdict.evidence, "groupCountX = 60000"));
    assert!(mentions(&slow.verdict.evidence, "would look the same"));

    it.queues[0].no_progress_ms = 20;
    let large = it.report();
    assert_eq!(
        (large.verdict.kind, large.timing.unwrap().markers_advancing),
        (LongRunning, true)
    );
    assert!(large.verdict.next_step.contains("split the submission"));
}

#[test]
fn a_loss_just_after_the_submit_is_unknown_unless_the_driver_timed_out() {
    let mut it = snapshot(Trigger::DeviceLost);
    it.submit(commands().dispatch("a")).submitted_ms_ago = 20;
    assert_eq!(it.report().verdict.kind, Unknown);
    it.device_fault = Some(DeviceFault {
        timed_out: true,
        ..DeviceFault::default()
    });
    assert_eq!(it.report().verdict.kind, LongRunning);
}

#[test]
fn a_requested_dump_of_healthy_work_is_no_hang() {
    let mut it = snapshot(Trigger::Requested);
    let later = it.semaphore("later", Some(0));
    it.submit(commands().dispatch("a"));
    it.submit_to(0, &[timeline(later, 1)], commands(), &[]);
    it.queues[0].no_progress_ms = 5;
    assert_eq!(it.report().verdict.kind, Unknown);
}

#[test]
fn no_command_is_running_only_if_every_one_is_accounted_for() {
    let mut it = snapshot(Trigger::DeviceLost);
    it.device.driver_info = "Mesa 99".into();
    it.submit(commands().dispatch("a").bottom(Reached));
    let verdict = it.report().verdict;
    assert_eq!(verdict.kind, NoCommandRunning);
    assert!(mentions(&verdict.evidence, "Mesa 99") && verdict.next_step.contains("spirv-val"));

    it.submit(commands()).batches[0].command_buffers[0].gap = Some("its log was locked".into());
    let report = it.report();
    assert_eq!(report.verdict.kind, Unknown);
    assert!(mentions(&report.missing, "its log was locked"));
}

fn indirect(
    layout: IndirectLayout,
    words: &[u32],
    count: Option<u32>,
    source: IndirectSource,
) -> Synthetic {
    let mut it = snapshot(Trigger::DeviceLost);
    it.device.limits.max_compute_work_group_count = [65_535; 3];
    it.device.limits.max_draw_indirect_count = 100;
    it.device.limits.max_ray_dispatch_invocation_count = 1 << 30;
    it.device.limits.max_mesh_work_group_total_count = 1 << 22;
    let buffer = Some(it.buffer("indices", 0, 600));
    let indices = BufferBinding {
        buffer,
        ..BufferBinding::default()
    };
    let indirect = Some(Indirect {
        layout,
        buffer,
        words: words.into(),
        count,
        source,
    });
    let bound = commands().effect(
        "",
        Effect::BindIndexBuffer {
            buffer: indices,
            index_bytes: 2,
        },
    );
    it.submit(bound.effect(
        "vkCmdIndirect",
        Effect::Action {
            work: Work::Draw,
            indirect,
        },
    ));
    it
}

#[test]
fn indirect_arguments_are_held_against_the_limits() {
    use IndirectLayout::*;
    for (layout, words, count, kind) in [
        (Dispatch, &[1, 65_536, 1][..], None, BadIndirectArguments),
        (Dispatch, &[65_535, 65_535, 1], None, LongRunning),
        (DrawIndexed, &[300, 1, 1, 0, 0], None, BadIndirectArguments),
        (DrawIndexed, &[300, 1, 0, 0, 0], None, LongRunning),
        (
            DrawIndexed,
            &[3, 1, 0, 0, 0, 9999, 1, 0, 0, 0],
            Some(1),
            LongRunning,
        ),
        (Draw, &[3, 1, 0, 0], Some(101), BadIndirectArguments),
        (TraceRays, &[u32::MAX; 3], None, BadIndirectArguments),
        (MeshTasks, &[4096, 4096, 1], None, BadIndirectArguments),
    ] {
        let report = indirect(layout, words, count, IndirectSource::GpuCopy).report();
        assert_eq!(report.verdict.kind, kind, "{layout:?} {words:?}");
        assert_eq!(
            report.suspects[0].indirect_arguments.as_deref(),
            Some(words)
        );
    }
}

#[test]
fn arguments_read_by_the_host_are_best_effort() {
    let report =
        |source| indirect(IndirectLayout::Dispatch, &[1 << 30, 1, 1], None, source).report();
    assert_eq!(
        report(IndirectSource::GpuCopy).verdict.certainty,
        Certainty::Observed
    );
    let by_host = report(IndirectSource::HostRead);
    assert_eq!(by_host.verdict.certainty, Certainty::Inferred);
    assert!(mentions(&by_host.missing, "best effort"));
}

#[test]
fn in_an_excerpt_a_command_only_may_have_taken_bad_arguments() {
    let words = [1 << 30, 1, 1];
    let mut it = indirect(
        IndirectLayout::Dispatch,
        &words,
        None,
        IndirectSource::GpuCopy,
    );
    it.commands_are_cut = true;
    let verdict = it.report().verdict;
    assert_eq!(
        (verdict.kind, verdict.certainty),
        (BadIndirectArguments, Certainty::Possible)
    );
    assert!(verdict.summary.contains("may have taken"), "{verdict:?}");
    assert!(mentions(&verdict.evidence, "a command that is not listed"));
}

#[test]
fn arguments_that_may_not_have_been_read_are_never_observed() {
    let bad = || {
        indirect(
            IndirectLayout::DrawIndexed,
            &[300, 1, 1, 0, 0],
            None,
            IndirectSource::GpuCopy,
        )
    };
    let after = |names: &[&str]| {
        let mut it = bad();
        let earlier = names.iter().map(|name| Command {
            name: name.to_string(),
            effect: name.contains("RenderPass").then_some(Effect::BeginPass {
                attachments: Vec::new(),
                resuming: false,
                views: None,
            }),
            ..Command::default()
        });
        let commands = &mut it.queues[0].submissions[0].batches[0].command_buffers[0].commands;
        commands.splice(..0, earlier);
        it.report().verdict.certainty
    };
    let [begin, end] = [
        "vkCmdBeginConditionalRenderingEXT",
        "vkCmdEndConditionalRenderingEXT",
    ];
    assert_eq!(after(&[begin]), Certainty::Possible);
    assert_eq!(after(&[begin, end]), Certainty::Observed);
    assert_eq!(
        after(&["vkCmdBeginRenderPass", "vkCmdNextSubpass2"]),
        Certainty::Possible
    );
    assert_eq!(after(&["vkCmdBeginRenderPass"]), Certainty::Observed);

    let mut robust = bad();
    robust.device.robustness = 2;
    assert_eq!(robust.report().verdict.kind, LongRunning);
}

#[test]
fn a_bad_copy_does_not_explain_a_fault_in_a_shader() {
    for (origin, kind) in [
        (SignalOrigin::Shader, PageFault),
        (SignalOrigin::Driver, BadArguments),
    ] {
        let mut it = snapshot(Trigger::Signal);
        let small = it.buffer("small", 0, 16);
        let fill = commands()
            .action("vkCmdFillBuffer", Work::Transfer, "fill")
            .using("dstBuffer", small);
        it.submit(
            fill.argument("dstOffset", 0)
                .argument("size", 20)
                .dispatch("guilty"),
        );
        it.fault(FaultAddressKind::Read, 0x14);
        it.signal = Some(Signal {
            origin,
            ..Signal::default()
        });
        let report = it.report();
        assert_eq!((report.verdict.kind, report.failed_checks.len()), (kind, 1));
    }
}

#[test]
fn a_shaders_abort_and_a_simulation_are_stated() {
    let mut it = snapshot(Trigger::DeviceLost);
    it.submit(commands().dispatch("a"));
    it.simulated = true;
    let abort_messages = vec![HexBytes(b"bad bone %u\0\x07\0\0\0".to_vec())];
    it.device_fault = Some(DeviceFault {
        abort_messages,
        ..DeviceFault::default()
    });
    let verdict = it.report().verdict;
    assert_eq!(
        verdict.summary,
        "a shader of vkCmdDispatch aborted itself (simulated)"
    );
    assert!(mentions(&verdict.evidence, "\"bad bone %u\""));
}

#[test]
fn a_busy_queue_caught_between_two_commands_is_still_too_much_work() {
    let mut it = snapshot(Trigger::DeviceLost);
    it.submit(
        commands()
            .dispatch("a")
            .bottom(Reached)
            .top(NotReached)
            .dispatch("b"),
    );
    assert_eq!(it.report().verdict.kind, NoCommandRunning);
    (it.queues[0].advances, it.queues[0].no_progress_ms) = (40, 20);
    assert_eq!(it.report().verdict.kind, LongRunning);
}

#[test]
fn an_overlong_submission_is_known_by_its_first_label() {
    let signature = |label: &str, second_marker| {
        let mut it = snapshot(Trigger::DeviceLost);
        let work = commands()
            .label(label)
            .dispatch("a")
            .bottom(Reached)
            .dispatch("b");
        it.submit(work.bottom(second_marker).dispatch("c"));
        (it.queues[0].advances, it.queues[0].no_progress_ms) = (40, 20);
        it.report().signature
    };
    assert_eq!(signature("bake", Reached), signature("bake", NotReached));
    assert_ne!(signature("bake", Reached), signature("upscale", Reached));
}

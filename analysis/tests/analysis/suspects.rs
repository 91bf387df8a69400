//! The rules by which markers and barriers narrow the suspects down.

use crashtrace_analysis::Certainty;
use crashtrace_dump::*;

use crate::synthetic::*;

fn with(trigger: Trigger, buffer: Commands) -> Synthetic {
    let mut it = snapshot(trigger);
    it.submit(buffer);
    it
}

fn lost(buffer: Commands) -> Synthetic {
    with(Trigger::DeviceLost, buffer)
}

fn on(behaviour: BarrierBehaviour, mut it: Synthetic) -> Synthetic {
    it.device.barrier_behaviour = behaviour;
    it
}

#[test]
fn a_command_between_covering_barriers_is_observed() {
    let step =
        |buffer: Commands, tag, state| buffer.dispatch(tag).bottom(state).barrier(COMPUTE, COMPUTE);
    let it = lost(step(
        step(step(commands(), "a", Reached), "b", NotReached),
        "c",
        NotReached,
    ));
    assert_eq!(it.suspects(), ["b"]);
    assert_eq!(it.report().suspects[0].certainty, Certainty::Observed);
}

#[test]
fn a_marker_clears_only_what_its_stages_cover_unless_the_driver_drains() {
    let buffer = commands()
        .copy("copy")
        .dispatch("a")
        .filled(COMPUTE, COMPUTE, Reached);
    let buffer = buffer
        .dispatch("b")
        .filled(COMPUTE, COMPUTE, NotReached)
        .copy("later");
    assert_eq!(lost(buffer.clone()).suspects(), ["b", "copy", "later"]);
    let draining = on(BarrierBehaviour::DrainsEverything, lost(buffer));
    assert_eq!(draining.suspects(), ["b"]);
    assert_eq!(draining.report().suspects[0].certainty, Certainty::Inferred);
}

#[test]
fn barriers_exclude_later_work_through_chains() {
    let stuck = commands()
        .copy("copy")
        .bottom(NotReached)
        .barrier(TRANSFER, COMPUTE);
    let chained = stuck.clone().barrier(COMPUTE, VERTEX).draw("draw");
    assert_eq!(lost(chained).suspects(), ["copy"]);
    let vertices_may_run = stuck.barrier(COMPUTE, FRAGMENT).draw("draw");
    assert_eq!(lost(vertices_may_run).suspects(), ["copy", "draw"]);
}

#[test]
fn after_a_loss_the_segment_behind_an_unwritten_fill_stays() {
    let buffer = ["a", "b", "c"].iter().fold(commands(), |it, tag| {
        it.dispatch(tag).filled(COMPUTE, COMPUTE, NotReached)
    });
    for (trigger, expected) in [
        (Trigger::DeviceLost, &["a", "b"][..]),
        (Trigger::Watchdog, &["a"]),
    ] {
        let mut it = with(trigger, buffer.clone());
        it.queues[0].backend = MarkerBackend::Portable;
        assert_eq!(it.suspects(), expected);
    }
}

#[test]
fn a_stall_in_a_later_buffers_opening_barrier_is_the_earlier_work() {
    let mut it = on(
        BarrierBehaviour::DrainsEverything,
        lost(commands().top(Reached).dispatch("first")),
    );
    it.submit(
        commands()
            .top(Reached)
            .filled(COMPUTE, COMPUTE, NotReached)
            .dispatch("second"),
    );
    assert_eq!(it.suspects(), ["first"]);
}

#[test]
fn top_of_pipe_clears_only_where_barriers_stop_the_front_end() {
    let step =
        |buffer: Commands, tag, state| buffer.top(state).dispatch(tag).barrier(COMPUTE, COMPUTE);
    let buffer = step(
        step(step(commands(), "a", Reached), "b", Reached),
        "c",
        NotReached,
    );
    assert_eq!(lost(buffer.clone()).suspects(), ["a", "b"]);
    let stopping = on(BarrierBehaviour::StopsFrontEnd, lost(buffer));
    assert_eq!(stopping.suspects(), ["b"]);
    assert_eq!(stopping.report().suspects[0].certainty, Certainty::Inferred);

    let not_held = commands()
        .top(Reached)
        .dispatch("a")
        .barrier(COMPUTE, COMPUTE)
        .top(Reached)
        .copy("copy");
    assert_eq!(
        on(BarrierBehaviour::StopsFrontEnd, lost(not_held)).suspects(),
        ["a", "copy"]
    );
}

#[test]
fn the_watchdog_names_the_one_slow_draw_and_a_loss_keeps_the_later_ones() {
    let draw = |buffer: Commands, at: usize| {
        buffer
            .bottom(if at <= 137 { Reached } else { NotReached })
            .draw(&at.to_string())
    };
    let buffer = (0..200)
        .fold(commands().begin_pass(&[]), draw)
        .end_pass()
        .bottom(NotReached);
    let stalled = with(Trigger::Watchdog, buffer.clone());
    assert_eq!(stalled.suspects(), ["137"]);
    assert!(mentions(&stalled.report().missing, "up to 62 commands"));
    let suspects = lost(buffer).suspects();
    assert_eq!((suspects[0].as_str(), suspects.len()), ("137", 63));
}

#[test]
fn contradictory_and_unknown_markers_widen() {
    let between = |states: [MarkerState; 4]| {
        let steps = ["a", "b", "c", "d"].iter().zip(states);
        let buffer = steps.fold(commands(), |it, (tag, state)| {
            it.dispatch(tag).bottom(state).barrier(ALL, ALL)
        });
        lost(buffer.dispatch("e")).suspects()
    };
    assert_eq!(
        between([Reached, NotReached, Reached, NotReached]),
        ["b", "c", "d"]
    );
    assert_eq!(
        between([Reached, MarkerState::Unknown, NotReached, NotReached]),
        ["b", "c"]
    );
}

#[test]
fn a_pass_is_a_suspect_only_for_want_of_another() {
    assert_eq!(
        lost(commands().begin_pass(&[]).end_pass().bottom(NotReached)).suspects(),
        ["begin", "end"]
    );
    assert_eq!(
        lost(
            commands()
                .begin_pass(&[])
                .draw("a")
                .end_pass()
                .bottom(NotReached)
        )
        .suspects(),
        ["a"]
    );
}

#[test]
fn a_draw_past_its_shaders_stays_only_if_its_attachment_is_implicated() {
    let mut it = snapshot(Trigger::DeviceLost);
    let (image, view) = it.image("target");
    let pass = |source| {
        commands()
            .begin_pass(&[view])
            .draw("draw")
            .end_pass()
            .filled(source, COMPUTE, Reached)
            .dispatch("next")
    };
    it.submit(pass(FRAGMENT));
    assert_eq!(it.suspects(), ["next"]);
    it.destroy(image);
    assert_eq!(it.suspects()[0], "draw");
    it.queues[0].submissions[0].batches[0].command_buffers[0] = pass(COLOR).0;
    assert_eq!(it.suspects(), ["next"]);
}

#[test]
fn resubmission_and_timeline_signals_clear_work_unless_it_was_cut_short() {
    let mut it = snapshot(Trigger::DeviceLost);
    let done = it.semaphore("done", Some(1));
    it.submit_to(
        0,
        &[],
        commands().dispatch("signalled"),
        &[timeline(done, 1)],
    );
    it.submit(commands().dispatch("again").bottom(NotReached))
        .batches[0]
        .command_buffers[0]
        .finished = true;
    it.submit(commands().barrier(ALL, ALL).dispatch("running"));
    assert_eq!(it.suspects(), ["running"]);
    it.queues[0].submissions[0].state = SubmissionState::CutShort;
    assert_eq!(it.suspects(), ["signalled", "running"]);
}

#[test]
fn the_watchdog_leaves_healthy_queues_out() {
    let mut it = with(Trigger::Watchdog, commands().dispatch("stuck"));
    it.submit_to(1, &[], commands().copy("healthy"), &[]);
    it.queues[1].stalled = false;
    assert_eq!(it.suspects(), ["stuck"]);
}

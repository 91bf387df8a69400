//! Semaphores and events.

use crashtrace_analysis::{Certainty, VerdictKind::*};
use crashtrace_dump::*;

use crate::synthetic::*;

fn work(tag: &str) -> Commands {
    commands().dispatch(tag).bottom(NotReached)
}

#[test]
fn a_wait_that_nobody_signals_is_the_suspect() {
    for trigger in [Trigger::Watchdog, Trigger::DeviceLost] {
        let mut it = snapshot(trigger);
        let upload = it.semaphore("upload-done", Some(4));
        it.submit_to(0, &[timeline(upload, 5)], work("held"), &[]);
        it.blocked_threads.push(BlockedThread {
            call: "vkWaitForFences".into(),
            ..BlockedThread::default()
        });
        assert_eq!(it.suspects(), ["vkQueueSubmit"]);
        let report = it.report();
        assert_eq!(report.verdict.kind, SemaphoreDeadlock);
        let wait = &report.waits[0];
        assert_eq!(
            (
                wait.semaphore.as_str(),
                wait.wants,
                wait.has,
                &wait.signalled_by
            ),
            ("upload-done", Some(5), Some(4), &None)
        );
        assert!(mentions(&report.verdict.evidence, "vkWaitForFences"));
    }
}

#[test]
fn a_wait_for_slow_work_on_another_queue_blames_that_work() {
    for is_timeline in [true, false] {
        let mut it = snapshot(Trigger::Watchdog);
        let done = it.semaphore("done", is_timeline.then_some(0));
        let source = Some(SignalSource::Submission {
            serial: 1,
            batch: 0,
        });
        let usage = if is_timeline {
            timeline(done, 1)
        } else {
            binary(done, source)
        };
        it.submit_to(1, &[], work("slow"), std::slice::from_ref(&usage));
        it.submit_to(0, &[usage], work("held"), &[]);
        it.queues[1].stalled = false;
        assert_eq!(it.suspects(), ["slow"]);
        let report = it.report();
        assert_eq!(report.verdict.kind, LongRunning);
        assert_eq!(
            report.waits[0].signalled_by.as_deref(),
            Some("submission 1 on queue 0.1")
        );
    }
}

#[test]
fn a_wait_for_the_host_is_no_deadlock_while_work_runs() {
    for queue in [0, 1] {
        let mut it = snapshot(Trigger::Watchdog);
        let host = it.semaphore("host", Some(0));
        it.submit(work("slow"));
        it.submit_to(queue, &[timeline(host, 1)], work("held"), &[]);
        assert_eq!(
            (it.report().verdict.kind, it.suspects()[0].as_str()),
            (LongRunning, "slow")
        );
    }
}

#[test]
fn cycles_are_found_across_queues_and_within_one() {
    for (trigger, other_queue) in [
        (Trigger::Watchdog, 1),
        (Trigger::DeviceLost, 1),
        (Trigger::DeviceLost, 0),
    ] {
        let mut it = snapshot(trigger);
        let [a, b] = ["a", "b"].map(|name| it.semaphore(name, Some(0)));
        it.submit_to(
            0,
            &[timeline(a, 1)],
            commands().dispatch("x"),
            &[timeline(b, 1)],
        );
        it.submit_to(
            other_queue,
            &[timeline(b, 1)],
            commands().dispatch("y"),
            &[timeline(a, 1)],
        );
        assert_eq!(it.suspects(), vec!["vkQueueSubmit"; other_queue + 1]);
        let verdict = it.report().verdict;
        assert_eq!(verdict.kind, SemaphoreDeadlock);
        assert!(
            verdict
                .summary
                .contains(["same queue", "cycle"][other_queue])
        );
    }
}

#[test]
fn markers_and_faults_outweigh_a_stale_value() {
    let mut it = snapshot(Trigger::DeviceLost);
    let stale = it.semaphore("stale", Some(0));
    it.submit_to(
        0,
        &[timeline(stale, 1)],
        commands().top(Reached).dispatch("started"),
        &[],
    );
    assert_eq!(it.suspects(), ["started"]);

    it.queues[0].submissions[0].batches[0].command_buffers[0]
        .markers
        .clear();
    it.fault(FaultAddressKind::Read, 0);
    assert_eq!(it.suspects(), ["started"]);
}

#[test]
fn a_signal_that_may_have_come_unseen_holds_nothing() {
    let mut it = snapshot(Trigger::Watchdog);
    let link = it.semaphore("link", None);
    it.submit_to(
        0,
        &[],
        commands().dispatch("unmarked"),
        &[binary(link, None)],
    );
    let source = Some(SignalSource::Submission {
        serial: 1,
        batch: 0,
    });
    it.submit_to(1, &[binary(link, source)], work("waiter"), &[]);
    assert_eq!(it.suspects(), ["unmarked", "waiter"]);
}

#[test]
fn acquires_and_shared_semaphores_are_not_provably_dead() {
    for (source, certainty) in [
        (SignalSource::Acquire, Certainty::Possible),
        (SignalSource::External, Certainty::Possible),
        (SignalSource::Nobody, Certainty::Inferred),
    ] {
        let mut it = snapshot(Trigger::Watchdog);
        let ready = it.semaphore("ready", None);
        it.submit_to(0, &[binary(ready, Some(source))], commands(), &[])
            .kind = SubmissionKind::Present;
        assert_eq!(it.suspects(), ["vkQueuePresentKHR"]);
        let verdict = it.report().verdict;
        assert_eq!(
            (verdict.kind, verdict.certainty),
            (SemaphoreDeadlock, certainty)
        );
    }
}

#[test]
fn an_event_blocks_only_if_it_is_unset_and_no_earlier_work_sets_it() {
    for (set, is_set_by_work, kind, first) in [
        (false, false, SemaphoreDeadlock, "vkCmdWaitEvents"),
        (false, true, LongRunning, "before"),
        (true, false, LongRunning, "before"),
    ] {
        let mut it = snapshot(Trigger::Watchdog);
        let event = it.object("culled", Detail::Event { set: Some(set) });
        let before = commands().dispatch("before").effect(
            "",
            Effect::SetEvent {
                event: Some(event),
                set: is_set_by_work,
            },
        );
        it.submit(
            before
                .effect(
                    "vkCmdWaitEvents",
                    Effect::WaitEvents {
                        events: vec![event],
                    },
                )
                .bottom(NotReached),
        );
        assert_eq!(
            (it.report().verdict.kind, it.suspects()[0].as_str()),
            (kind, first)
        );
    }
}

#[test]
fn an_earlier_submission_is_running_even_with_no_marker_behind_it() {
    let mut it = snapshot(Trigger::Watchdog);
    let host = it.semaphore("host", Some(0));
    it.submit(commands().dispatch("slow"));
    it.submit_to(0, &[timeline(host, 1)], work("held"), &[]);
    assert_eq!(it.suspects(), ["slow"]);
    assert_eq!(it.report().verdict.kind, LongRunning);
}

#[test]
fn a_signal_that_finished_work_never_delivers_is_the_drivers() {
    let mut it = snapshot(Trigger::Watchdog);
    let done = it.semaphore("done", Some(0));
    it.submit_to(
        0,
        &[],
        commands().dispatch("a").bottom(Reached),
        &[timeline(done, 1)],
    );
    it.submit_to(1, &[timeline(done, 1)], work("held"), &[]);
    assert_eq!(it.report().verdict.kind, NoCommandRunning);
}

//! A simulated loss that comes back from any call, on several threads at once, while the fault
//! query fails, to an application that spins on it or aborts.

use std::sync::Barrier;

use anyhow::Result;
use ash::vk;

use super::modes::{Mode, in_each};
use crate::common::{CALLS_THAT_LOSE, Child, Stack, Stage, dumps_so_far, make_call};

on_every_stack! {
    a_simulated_loss_gives_one_dump, vk14_a_simulated_loss_gives_one_dump: one_dump;
}

const LOST: Result<(), vk::Result> = Err(vk::Result::ERROR_DEVICE_LOST);

/// The modes take the calls in turn; `tests/loss.rs` tries each call in one mode.
fn one_dump(stack: Stack) {
    let child = (Child::on(stack).validation())
        .sim("offer", "ext_fault")
        .sim("fault_query", "fails");
    let first = Stack::ALL.iter().position(|it| *it == stack).unwrap() * 3;
    let calls = std::cell::RefCell::new(CALLS_THAT_LOSE.iter().cycle().skip(first));
    in_each(Mode::all(stack), &child, |mode, child| {
        let outcome = child.run_with(calls.borrow_mut().next().unwrap(), lose_in);
        let dump = outcome.assert_signal(libc::SIGABRT).dump();
        assert_eq!(dump.report["trigger"], "device_lost");
        let blamed: Vec<_> = dump.suspects().iter().map(|it| &it["labels"][0]).collect();
        assert!(blamed.contains(&&"culprit".into()), "{:#}", dump.report);
        assert!(
            blamed.len() == 1 || mode.markers == "off",
            "{:#}",
            dump.report
        );
        let before_the_loss = outcome.stdout.split(LOSING).next().unwrap();
        assert!(!before_the_loss.contains("Validation Error"), "{outcome}");
        outcome
    });
}

/// From here on the calls are made only for their result, and need not be valid.
const LOSING: &str = "losing the device";

fn lose_in(call: &str) -> Result<()> {
    let stage = Stage::new()?;
    let (sim, fence) = stage.stall_simulated()?;
    // SAFETY: it only flushes C's streams, to which the validation layer prints.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    println!("{LOSING}");
    let start = Barrier::new(4);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                start.wait();
                assert_eq!(stage.gpu.wait(fence), LOST);
                assert_eq!(dumps_so_far().len(), 1, "the loss came before its dump");
                (0..100).for_each(|_| assert_eq!(stage.gpu.wait(fence), LOST));
            });
        }
        start.wait();
        sim.lose_in(call);
        assert_eq!(make_call(&stage.gpu, call, fence).unwrap(), LOST);
    });
    std::process::abort()
}

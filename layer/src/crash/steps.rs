//! The steps of a dump, each on a thread of its own with a time limit.

use std::any::Any;
use std::cell::Cell;
use std::time::Duration;

use super::memory;
use crate::vk::{health, threads};

thread_local! {
    /// This thread works for a dump, so it must neither start one nor wait for one.
    static IN_DUMP: Cell<bool> = const { Cell::new(false) };
}

pub fn is_in_dump() -> bool {
    IN_DUMP.get()
}

/// One step of a dump that may block. It is abandoned after `limit`.
pub fn step<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let result = boxed_step(limit, Box::new(move || Box::new(work())))?;
    result.downcast().ok().map(|it| *it)
}

type Outcome = Box<dyn Any + Send>;

/// Not generic, as the thread and its channels would add 50 KB to the library for each step.
fn boxed_step(limit: Duration, work: Box<dyn FnOnce() -> Outcome + Send>) -> Option<Outcome> {
    threads::within(limit, move || in_dump(work))?
}

/// A step that needs memory more than it needs a limit, which takes a thread.
pub fn compute<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    match memory::is_short() {
        true => in_dump(work),
        false => step(limit, work),
    }
}

fn in_dump<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_in_dump = IN_DUMP.replace(true);
    let result = health::contain(work);
    IN_DUMP.set(was_in_dump);
    result
}

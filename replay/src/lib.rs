//! Runs one invocation of a shader again on the CPU, from the log of what it read.
//!
//! A [`Plan`] says which instructions a guard logs: reads of memory that others can write, branch
//! conditions, and every result that this crate cannot compute or a GPU may round otherwise. A dump
//! holds that list with the log, so the plan is free to change between releases.
//!
//! Modules and logs come from strangers. No input may panic, and time and memory have a budget.
//! Each folder uses only those after it: `explain`, `machine`, `plan`, `code`, `arithmetic`.
#![forbid(unsafe_code)]

mod arithmetic;
mod code;
mod explain;
mod machine;
mod plan;

pub use explain::{
    Agreement, Call, Difference, Link, LinkKind, Memory, MemoryKind, Names, Origin, Step, Steps,
    Written,
};
pub use machine::{Ending, Replay, site};
pub use plan::{Logged, Part, Plan};

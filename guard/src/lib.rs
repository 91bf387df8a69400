//! Rewrites SPIR-V so that a bad access is skipped and recorded, and a runaway loop noted or left.
//!
//! [`instrument`] makes the code. The rest is the host's side of the memory that this code reads
//! and writes, all of it as plain `u32` words:
//!
//! | block | written by | found through |
//! |---|---|---|
//! | [`root`] | shaders, but for three words | [`Options::root`] |
//! | [`logs`] | shaders | [`Options::logs`] |
//! | [`AddressTable`] | the host, buffer by buffer | the word [`root::ADDRESS_TABLE`] |
//! | [`context`] | the host, once | binding 0 of [`Options::context_set`] |
//! | [`SlotLayout`]'s table | the host, slot by slot | the context |
#![forbid(unsafe_code)]

mod checks;
mod code;
mod emit;
mod host;
mod options;
mod passes;
mod rewrite;
mod runtime;

pub use checks::{Checks, Finding};
pub use host::addresses::{AddressTable, BufferRange, TableFull, TableMemory};
pub use host::slots::{CONTEXT_SETS, CONTEXT_WORDS, Slot, SlotLayout, context};
pub use host::{logs, root};
pub use options::{Options, Refusal};
pub use rewrite::instrument;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instrumented {
    /// A module whose only entry point is the one that was asked for.
    pub code: Vec<u32>,
    /// Needed to read its findings, and so to be kept for as long as the code can run.
    pub checks: Checks,
}

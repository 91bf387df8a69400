//! Rewrites SPIR-V so that a bad access is skipped, a runaway loop is left, and both are recorded.
//!
//! [`instrument`] makes the code. The rest is the host's side of the memory that this code reads
//! and writes, all of it as plain `u32` words:
//!
//! | block | written by | found through |
//! |---|---|---|
//! | [`root`] | shaders, but for one word | [`Options::root`] |
//! | [`address_table`] | the host, once | the word [`root::ADDRESS_TABLE`] |
//! | [`context`] | the host, once | binding 0 of [`Options::context_set`] |
//! | [`SlotLayout`]'s table | the host, slot by slot | the context |
#![forbid(unsafe_code)]
#![expect(dead_code, reason = "the rewriter follows")]

mod checks;
mod host;
mod options;

use crashtrace_shaderdb::Module;

pub use checks::{Checks, Finding};
pub use host::addresses::{BufferRange, address_table};
pub use host::root;
pub use host::slots::{CONTEXT_SETS, CONTEXT_WORDS, Slot, SlotLayout, context};
pub use options::{Options, Refusal};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instrumented {
    /// A module whose only entry point is the one that was asked for.
    pub code: Vec<u32>,
    /// Needed to read its findings, and so to be kept for as long as the code can run.
    pub checks: Checks,
}

/// Guards one entry point. The code needs the `bufferDeviceAddress` feature, and stores and atomics
/// in its stage.
pub fn instrument(module: &Module, options: &Options) -> Result<Instrumented, Refusal> {
    let _ = (module, options);
    Err(Refusal::Unsupported("the rewriter is not built yet".into()))
}

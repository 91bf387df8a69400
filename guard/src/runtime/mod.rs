//! The guard's own functions in the shader, and what all passes share.

mod addresses;
mod atomics;
mod invocation;
mod log;
mod notes;
mod reads;
mod report;
mod search;
mod slots;

use std::cell::{OnceCell, RefCell};

use crashtrace_shaderdb::reader::Instruction;

use crate::code::{Program, Types};
use crate::emit::{Builder, Edits};
use crate::{Checks, Options};
pub(crate) use invocation::invocation_words;
pub(crate) use log::Log;
pub(crate) use notes::Note;
pub(crate) use report::{Subject, Verdict};
pub(crate) use slots::Descriptor;

pub(crate) struct Rewriter<'a> {
    pub options: &'a Options,
    /// The `OpEntryPoint`.
    pub entry: Instruction<'a>,
    pub types: &'a Types<'a>,
    pub program: &'a Program<'a>,
    pub b: &'a Builder<'a>,
    pub edits: Edits<'a>,
    pub checks: RefCell<Checks>,
    /// Set before any check is written, if invocations keep one.
    pub log: OnceCell<Log>,
    /// Whether the code ever indexes an array of images, samplers or acceleration structures.
    pub picks_descriptors: OnceCell<bool>,
    /// Whether it ever picks a descriptor of any kind by an index that is not a constant.
    pub computes_descriptor_indices: OnceCell<bool>,
}

impl Rewriter<'_> {
    pub fn root(&self) -> u32 {
        self.b.wide_constant(self.options.root)
    }
}

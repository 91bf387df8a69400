//! What the rewriter is told, and why it may decline.

use crashtrace_dump::ShaderStage;
use crashtrace_shaderdb::Site;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    pub entry_point: String,
    pub stage: ShaderStage,
    /// The device address of the [`root`](crate::root) block, a multiple of 16.
    pub root: u64,
    /// Comes back in each record. Modules with the same tag share their "first finding only"
    /// marks, so each distinct result of `instrument` needs its own.
    pub tag: u32,
    /// The set whose binding 0 is a uniform buffer with the [`context`](crate::context). With
    /// `None` no descriptor is declared, and the command is always 0.
    pub context_set: Option<u32>,
    /// How often a loop may repeat, together with the loops inside it and in what it calls.
    pub loop_limit: u32,
    /// A loop past the limit is left, and a finding recorded. Otherwise it goes on, and is among
    /// the [`running_loops`](crate::root::running_loops) until it ends.
    pub leave_loops: bool,
    /// Robustness defines what an access past the bound range does, so it is not checked.
    pub robust_uniform_buffers: bool,
    pub robust_storage_buffers: bool,
    /// The `nullDescriptor` feature: a buffer of no length may be a null descriptor.
    pub null_descriptors: bool,
    /// The `shaderInt64` feature is enabled. Pointer checks are then cheaper, and a module that only
    /// loads and stores its 8- and 16-bit values can have them at all.
    pub int64: bool,
    /// Adds no loop, at the price of more code: for older lavapipe, which ends all loops of an
    /// invocation after 65,535 iterations in total. With a higher limit no loop is noted.
    pub avoid_loops: bool,
    /// A skipped load is also given a harmless address: for lavapipe, which runs a short branch
    /// that no invocation takes, and loads in it from an address that all invocations share.
    pub runs_untaken_branches: bool,
    /// Avoids what that driver gets wrong. It takes a descriptor's index from the first invocation
    /// of a subgroup even if that is idle, crashes when asked for the length of a non-uniform
    /// buffer, and drops code from a loop that it unrolls.
    pub for_swiftshader: bool,
    /// The device address of the [`logs`](crate::logs) block, a multiple of 16. With it, an
    /// invocation keeps what it reads, so that a finding can be replayed.
    pub logs: Option<u64>,
    /// How many words every invocation keeps: a multiple of 4, up to
    /// [`LONGEST_SHORT`](crate::logs::LONGEST_SHORT).
    pub short_log: u32,
    /// The invocation that keeps a [long](crate::logs::LONG) log.
    pub chosen: Option<[u32; 3]>,
    /// The instructions of one line, in order. The first invocation to run them, or else only the
    /// chosen one, records a finding.
    pub breaks: Vec<Site>,
}

impl Options {
    pub fn new(entry_point: &str, stage: ShaderStage, root: u64, tag: u32) -> Self {
        Self {
            entry_point: entry_point.to_owned(),
            stage,
            root,
            tag,
            context_set: None,
            loop_limit: u32::MAX,
            leave_loops: false,
            robust_uniform_buffers: false,
            robust_storage_buffers: false,
            null_descriptors: false,
            int64: false,
            avoid_loops: false,
            runs_untaken_branches: false,
            for_swiftshader: false,
            logs: None,
            short_log: crate::logs::SHORT,
            chosen: None,
            breaks: Vec::new(),
        }
    }

    /// Older lavapipe takes a uniform buffer's index from an idle invocation, as SwiftShader does.
    pub(crate) fn reads_idle_lanes(&self) -> bool {
        self.for_swiftshader || self.avoid_loops
    }
}

/// Why a module is to run as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No failure: a guard could find nothing in it.
    #[error("it has no access or loop to check")]
    NothingToCheck,
    #[error("it has no entry point {0:?} for that stage")]
    NoEntryPoint(String),
    #[error("it uses descriptor set {0}, which was taken to be free")]
    SetInUse(u32),
    #[error("{0}")]
    Unsupported(String),
    #[error("it is not valid SPIR-V: {0}")]
    Invalid(&'static str),
}

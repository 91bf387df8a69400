//! What guarded shaders found, and which shaders were guarded.

use serde::{Deserialize, Serialize};

use super::{ObjectId, ShaderStage};
use crate::Hex;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guard {
    /// The `guard` setting, spelled as the user sets it.
    pub setting: String,
    pub loop_limit: u32,
    /// The note of an earlier crash chose the guarded shaders.
    pub second_strike: bool,
    /// Why no shader can be guarded on this device or in this run.
    pub unavailable: Option<String>,
    /// How many entry points have been instrumented in all.
    pub instrumented: u32,
    /// The hashes of the shaders in flight that ran guarded.
    pub guarded: Vec<String>,
    /// Those of them that some pipeline runs without a check of descriptor slots.
    pub without_slots: Vec<String>,
    /// Shaders that were to be guarded and run untouched; those in flight come first.
    pub unguarded: Vec<UnguardedShader>,
    /// The hashes that this crash has noted for the next start to guard.
    pub noted: Vec<String>,
    /// The shaders of the findings, in the order in which the earlier crash suspected them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_suspects: Vec<String>,
    /// The guarded shaders in flight that had never finished a run, on a driver that compiles a
    /// shader when it first runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub maybe_compiling: Vec<String>,
    /// In the order in which the GPU recorded them.
    pub findings: Vec<GuardFinding>,
    /// Findings that there was no room for.
    pub dropped_findings: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnguardedShader {
    pub hash: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardFinding {
    pub kind: GuardFindingKind,
    /// The access may be legal, so it was let through.
    pub ambiguous: bool,
    /// A loop that had passed its limit, was not left, and had not ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub still_running: bool,
    /// It was found before, and an earlier dump has it too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reported_before: bool,
    pub access: GuardAccess,
    /// The hash of the application's code, not of the instrumented one.
    pub shader: String,
    pub stage: ShaderStage,
    pub entry_point: String,
    pub site: CodeSite,
    /// The calls that led to the site, innermost first.
    pub calls: Vec<CodeSite>,
    /// What the stage calls an invocation: a global id, a vertex and an instance, a pixel, a ray.
    pub invocation: Vec<u32>,
    pub values: Vec<CapturedValue>,
    /// `None` where the shader could not be told its command. A dump with trigger `guard` lists
    /// the submissions that may have run it, though they have finished.
    pub command: Option<CommandPosition>,
    /// Of an access through a device address: where it went, and the pointer that it came from.
    pub address: Option<Hex>,
    pub base: Option<Hex>,
    /// The bytes accessed.
    pub size: Option<u32>,
    /// The buffer that the base pointer belongs to, or the resource in the descriptor.
    pub resource: Option<ObjectId>,
    /// An index and the length that it had to be below; for a loop, the bound is its limit.
    pub index: Option<i64>,
    pub bound: Option<u64>,
    pub descriptor: Option<DescriptorSlot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<Recording>,
    /// Why there is no recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrecorded: Option<String>,
}

impl GuardFinding {
    /// `invocation`, with zeros where the stage has fewer than three numbers.
    pub fn invocation_id(&self) -> [u32; 3] {
        std::array::from_fn(|at| *self.invocation.get(at).unwrap_or(&0))
    }
}

/// What one invocation read on its way to a finding, which is all that a replay needs beside the code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    /// The instructions that add to the log. Each is its function and its instruction, then the
    /// numbers of the scalars of its result that are kept. A branch has none, and adds its condition.
    pub sites: Vec<Vec<u32>>,
    /// The start of the log: two words for a scalar of 64 bits, and one for any other, widened.
    pub words: Vec<u32>,
    /// How many words the log had at the finding. If it was full, only that this is more than it holds.
    pub length: u32,
    /// The instruction that was to run next.
    pub stop: CodeSite,
    /// The values that the specialization constants had, by their ids. Those that share an id are in
    /// the module's order.
    pub constants: Vec<(u32, Hex)>,
    /// The invocation was chosen beforehand, and so had room for a long log.
    pub was_chosen: bool,
    /// Its checksum failed: it holds an undefined value, or two invocations wrote it.
    pub is_unverified: bool,
    /// The next start chooses it.
    pub is_chosen_next: bool,
}

impl Recording {
    pub fn ends_early(&self) -> bool {
        self.words.len() < self.length as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GuardFindingKind {
    /// Outside the live buffer that the base pointer belongs to.
    PointerOutOfBounds,
    PointerToFreed,
    /// The base pointer belongs to no buffer.
    WildPointer,
    /// Into a storage or uniform buffer.
    BufferIndex,
    /// Into a shared, private or local array.
    ArrayIndex,
    DescriptorIndex,
    DescriptorNeverWritten,
    DescriptorDestroyed,
    LoopLimit,
    /// Nothing is wrong: the invocation reached the line of the `break` setting.
    Breakpoint,
    /// Of a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GuardAccess {
    Read,
    Write,
    Atomic,
    #[default]
    #[serde(other)]
    Unknown,
}

/// An instruction, named so that it is found in the module's debug twin too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeSite {
    pub function: u32,
    pub instruction: u32,
}

/// The result of an instruction that the address, the index or the loop's condition came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CapturedValue {
    pub site: CodeSite,
    pub bits: Hex,
    pub scalar: ScalarKind,
    pub width: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ScalarKind {
    Signed,
    Float,
    Bool,
    #[default]
    #[serde(other)]
    Unsigned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct DescriptorSlot {
    /// The set's number.
    pub set: u32,
    /// The binding's number.
    pub binding: u32,
    /// The index into the binding.
    pub element: u32,
}

/// Where a command stands in `Snapshot::queues`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandPosition {
    /// The serial of its submission.
    pub submission: u64,
    pub batch: u32,
    /// The index of the command buffer in its batch, then that of the command. Where that command
    /// executes secondaries, the index of the secondary and of its command follow, and so on.
    pub path: Vec<u32>,
    /// The command buffer ran more than once in the listed submissions, and this is its first run.
    pub repeated: bool,
}

//! What running the recorded invocation again has shown.

use crashtrace_dump::{DescriptorSlot, Hex};
pub use crashtrace_replay::{Agreement, LinkKind, MemoryKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Location;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct ReplayResult {
    /// Whether the GPU computed what the replay did.
    pub agreement: Agreement,
    /// One sentence on how far the replay came.
    pub summary: String,
    /// The earliest value that the GPU is known to have computed wrongly.
    pub difference: Option<Difference>,
    /// From the bad index or pointer back to what supplied it. It follows the largest operand, so
    /// it is inferred.
    pub origin: Vec<OriginLink>,
    /// The other reads that went into it.
    pub other_reads: Vec<OriginLink>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Difference {
    /// The first line known to differ.
    pub location: Option<Location>,
    /// The opcode that computed it, such as `OpIMul`.
    pub instruction: String,
    /// The variable that holds it.
    pub name: Option<String>,
    /// What the code gives.
    pub replay: Value,
    /// What the GPU had.
    pub gpu: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct OriginLink {
    /// How the value came about.
    pub kind: LinkKind,
    /// The variable or member, or the instruction that supplied it.
    pub name: Option<String>,
    /// `"undefined"` where SPIR-V gives it none.
    pub value: Value,
    /// Of the line that computed or read it.
    pub file: Option<String>,
    /// From 1.
    pub line: Option<u32>,
    /// The source line.
    pub text: Option<String>,
    /// What it was read from.
    pub memory: Option<MemoryKind>,
    /// The buffer's debug name, else its handle.
    pub buffer: Option<String>,
    /// In bytes: in that buffer, or else in the descriptor's range or the push constants.
    pub offset: Option<u64>,
    /// The descriptor that it was read through.
    pub descriptor: Option<DescriptorSlot>,
    /// The device address that it was read from.
    pub address: Option<Hex>,
}

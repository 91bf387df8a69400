//! How long pipelines took before the dump, and what the driver made of them.

use serde::{Deserialize, Serialize};

use super::{ObjectId, ShaderStage};
use crate::HexBytes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PipelineProfile {
    /// A pipeline or a shader object.
    pub object: ObjectId,
    /// `None` unless the layer was profiling.
    pub durations: Option<Durations>,
    /// `None` unless it was asked for.
    pub compiled: Option<CompiledPipeline>,
}

/// Of a pipeline's runs in finished submissions. A run is its actions up to the next barrier, label,
/// pass boundary or other pipeline; with `profile=actions`, one action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Durations {
    pub runs: u64,
    pub longest_ns: u64,
    /// Those of the last runs, the oldest first.
    pub recent_ns: Vec<u64>,
}

/// What `VK_KHR_pipeline_executable_properties` gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CompiledPipeline {
    pub executables: Vec<Executable>,
    /// The driver compiled it with the layer's guards in it.
    pub guarded: bool,
    /// What is not here, and why.
    pub missing: Option<String>,
}

/// One program that the driver compiled, for one stage or several. Names are the driver's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Executable {
    pub name: String,
    pub stages: Vec<ShaderStage>,
    pub subgroup_size: u32,
    /// Names, each with a number, `true` or `false`.
    pub statistics: Vec<(String, String)>,
    pub code: Vec<CompiledCode>,
}

/// One of the driver's internal representations: text, or else binary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CompiledCode {
    pub name: String,
    pub text: Option<String>,
    pub binary: HexBytes,
}

impl CompiledCode {
    pub fn bytes(&self) -> &[u8] {
        self.text.as_ref().map_or(&self.binary.0, String::as_bytes)
    }
}

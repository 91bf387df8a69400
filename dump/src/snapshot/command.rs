//! Recorded commands.

use serde::{Deserialize, Serialize};

use super::tagged::tagged_by_kind;
use super::{Arguments, Descriptor, ObjectId, ShaderStage};
use crate::{Hex, HexBytes};

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Command {
    /// As the application called it, such as `vkCmdDrawIndirectCountKHR`.
    pub name: String,
    /// By their names in the specification. Handles, addresses and masks are hex strings.
    #[serde(default, skip_serializing_if = "Arguments::is_empty")]
    pub arguments: Arguments,
    /// The tracked objects among the arguments, with the name of the argument or member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<(String, ObjectId)>,
    /// The device addresses among the arguments of an action.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<super::AddressArgument>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    /// Of an action: an index into the snapshot's CPU stacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_stack: Option<u32>,
}

tagged_by_kind! {
/// What a command means to the analysis. An object that the layer does not know is `None`.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Effect {
    Action {
        work: Work,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        indirect: Option<Indirect>,
    },
    /// A pipeline barrier, as the application gave it.
    Barrier {
        dependencies: Vec<Dependency>,
    },
    SetEvent {
        event: Option<ObjectId>,
        set: bool,
    },
    WaitEvents {
        events: Vec<ObjectId>,
    },
    BeginPass {
        attachments: Vec<ObjectId>,
        resuming: bool,
        /// Of a render pass object: the most that a subpass has, or zero without multiview.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        views: Option<u32>,
    },
    EndPass {
        suspending: bool,
    },
    Execute {
        secondaries: Vec<super::CommandBuffer>,
    },
    BeginLabel {
        text: String,
    },
    EndLabel,
    InsertLabel {
        text: String,
    },
    /// One of the application's own checkpoints.
    Checkpoint {
        marker: Hex,
    },
    BindPipeline {
        bind_point: BindPoint,
        pipeline: Option<ObjectId>,
    },
    /// `None` unbinds the stage.
    BindShaders {
        shaders: Vec<(ShaderStage, Option<ObjectId>)>,
    },
    /// `stages` is `VkShaderStageFlags`.
    PushConstants {
        stages: Hex,
        offset: u32,
        data: HexBytes,
    },
    BindDescriptorSets {
        bind_points: Vec<BindPoint>,
        first_set: u32,
        sets: Vec<Option<ObjectId>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        dynamic_offsets: Vec<super::DynamicOffset>,
    },
    PushDescriptors {
        bind_points: Vec<BindPoint>,
        set: u32,
        descriptors: Vec<Descriptor>,
    },
    /// Descriptor buffers or heaps replace the bound sets; the layer could not follow them.
    BindDescriptorMemory,
    /// It replaces the bound sets. `heap` is one of `Snapshot::descriptor_memory`.
    BindDescriptorHeap {
        heap: ObjectId,
    },
    BindVertexBuffers {
        first_binding: u32,
        buffers: Vec<BufferBinding>,
    },
    BindIndexBuffer {
        buffer: BufferBinding,
        index_bytes: u32,
    },
}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Draw,
    Dispatch,
    TraceRays,
    /// Copies, blits, fills, resolves and clears outside a pass.
    Transfer,
    /// `vkCmdClearAttachments`: runs in the graphics pipe, with no shader.
    ClearAttachments,
    /// Builds and copies of acceleration structures and micromaps.
    Build,
    /// Device-generated commands, which may use any bind point.
    Generated,
    /// Video, optical flow and the rest: only "all commands" covers their stages.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BindPoint {
    Graphics,
    Compute,
    RayTracing,
    Other,
}

/// Stage masks as `VkPipelineStageFlags2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dependency {
    pub source: Hex,
    pub destination: Hex,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct BufferBinding {
    pub buffer: Option<ObjectId>,
    pub offset: u64,
    /// `None`: to the buffer's end.
    pub size: Option<u64>,
    /// Of vertices, where the command gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stride: Option<u64>,
}

/// The arguments that an indirect command takes from memory.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Indirect {
    pub layout: IndirectLayout,
    pub buffer: Option<ObjectId>,
    /// The first records, packed without the stride's padding. Empty where `source` is `Unread`.
    pub words: Vec<u32>,
    /// The count buffer's value, for the commands that have one.
    pub count: Option<u32>,
    pub source: IndirectSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndirectLayout {
    Dispatch,
    Draw,
    DrawIndexed,
    /// `VkDrawMeshTasksIndirectCommandEXT`.
    MeshTasks,
    /// `VkDrawMeshTasksIndirectCommandNV`.
    MeshTasksNv,
    TraceRays,
}

impl IndirectLayout {
    /// The size of one record in 32-bit words.
    pub fn words(self) -> usize {
        match self {
            Self::MeshTasksNv => 2,
            Self::Dispatch | Self::MeshTasks | Self::TraceRays => 3,
            Self::Draw => 4,
            Self::DrawIndexed => 5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum IndirectSource {
    /// Copied on the GPU just before the command, or before its pass.
    GpuCopy,
    /// Copied on the GPU before the pass, with no barrier added: a write that races may have come later.
    GpuCopyWithoutBarrier,
    /// Read through the application's mapping at the crash: it may have changed since.
    HostRead,
    /// Neither copied nor mapped.
    Unread,
}

//! Vulkan objects, alive and destroyed.

use serde::{Deserialize, Serialize};

use crate::{Hex, HexBytes};

/// Unique within a device and rising with creation time, whereas drivers reuse handles.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ObjectId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub handle: Hex,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destroyed: Option<Destruction>,
    pub detail: Detail,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<Box<super::Declared>>,
    /// Where the driver has reused the handle: which of its remembered holders this is, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Destruction {
    pub ms_ago: u64,
    pub frame: u64,
    /// The serial of the last submission made before it.
    pub after_submission: u64,
    /// Per busy queue, the oldest and newest serial then not known to have finished.
    pub pending: Vec<PendingRange>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingRange {
    /// An index into `Snapshot::queues`.
    pub queue: u32,
    pub first: u64,
    pub last: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Detail {
    Buffer(Resource),
    Image(Resource),
    AccelerationStructure(Resource),
    Memory(Resource),
    /// Bindings that the driver reported for itself or for an object that is not tracked.
    DriverInternal(Resource),
    /// An image view or a buffer view.
    View {
        of: Option<ObjectId>,
    },
    Sampler,
    /// With the shaders of the libraries that it links.
    Pipeline {
        shaders: Vec<ShaderUse>,
    },
    ShaderObject {
        shader: ShaderUse,
    },
    /// The contents at the crash. Of a very large set, those of destroyed resources come first.
    DescriptorSet {
        descriptors: Vec<Descriptor>,
        omitted: u64,
    },
    /// `value` is `None` for a binary semaphore, else the highest value seen.
    Semaphore {
        value: Option<u64>,
        external: bool,
    },
    /// `set` is the last status read; `None` where it could not be read.
    Event {
        set: Option<bool>,
    },
    Fence,
    Swapchain,
    QueryPool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    /// In bytes; 0 where it is not known.
    pub size: u64,
    /// Where the GPU sees it, as far as known.
    pub ranges: Vec<AddressRange>,
    /// The memory that it is bound to; for an acceleration structure, its buffer.
    pub backing: Option<ObjectId>,
    pub backing_offset: u64,
    /// Of an image.
    pub extent: Option<[u32; 3]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRange {
    pub address: Hex,
    pub size: u64,
    /// The driver has reported this range as unbound.
    #[serde(default)]
    pub unbound: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Descriptor {
    pub binding: u32,
    pub element: u32,
    /// Such as `storage_buffer` or `combined_image_sampler`.
    pub descriptor_type: String,
    /// A buffer, a view, a sampler or an acceleration structure; `None` for a null descriptor.
    pub resource: Option<ObjectId>,
    pub offset: u64,
    /// `None`: the whole resource.
    pub range: Option<u64>,
    /// The binding is an array or partially bound, so a stale element need not be in use.
    pub may_be_unused: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShaderUse {
    pub stage: ShaderStage,
    pub entry_point: String,
    pub code: ShaderCode,
    /// The debug name of the module or of the inline stage.
    pub name: Option<String>,
    /// Constant ids with their values.
    pub specialization: Vec<(u32, HexBytes)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ShaderCode {
    Spirv {
        hash: String,
    },
    /// Only a module identifier arrived.
    Identifier {
        identifier: HexBytes,
    },
    /// A pipeline binary or a binary shader object.
    Binary,
    #[default]
    Unknown,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ShaderStage {
    Task,
    Mesh,
    Vertex,
    TessellationControl,
    TessellationEvaluation,
    Geometry,
    Fragment,
    Compute,
    RayGeneration,
    Intersection,
    AnyHit,
    ClosestHit,
    Miss,
    Callable,
    #[default]
    Other,
}

impl ShaderStage {
    const BITS: [(Self, u32); 14] = [
        (Self::Vertex, 0x1),
        (Self::TessellationControl, 0x2),
        (Self::TessellationEvaluation, 0x4),
        (Self::Geometry, 0x8),
        (Self::Fragment, 0x10),
        (Self::Compute, 0x20),
        (Self::Task, 0x40),
        (Self::Mesh, 0x80),
        (Self::RayGeneration, 0x100),
        (Self::AnyHit, 0x200),
        (Self::ClosestHit, 0x400),
        (Self::Miss, 0x800),
        (Self::Intersection, 0x1000),
        (Self::Callable, 0x2000),
    ];

    /// The stage of one `VkShaderStageFlagBits`.
    pub fn from_bit(bit: u32) -> Self {
        Self::BITS
            .iter()
            .find(|(_, known)| *known == bit)
            .map_or(Self::Other, |(stage, _)| *stage)
    }

    /// Its `VkShaderStageFlagBits`; 0 for `Other`.
    pub fn bit(self) -> u32 {
        Self::BITS
            .iter()
            .find(|(stage, _)| *stage == self)
            .map_or(0, |(_, bit)| *bit)
    }
}

//! What commands reach through device addresses: their arguments, builds of acceleration
//! structures, and descriptors in memory.

use serde::{Deserialize, Serialize};

use super::{Command, ObjectId};
use crate::Hex;

/// The memory that one argument leads to.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct AddressArgument {
    /// Such as `pHitShaderBindingTable` or `pInfos[0].pGeometries[2].indexData`.
    pub argument: String,
    /// Of the first byte that the command uses.
    pub address: Hex,
    /// `None` where it is not known.
    pub size: Option<u64>,
    /// The command may use less, and programs often overstate it.
    pub is_upper_bound: bool,
    /// Of several at that address, a live one that holds most of the range.
    pub buffer: Option<ObjectId>,
    /// Of `address`, in that buffer.
    pub offset: u64,
    /// Every buffer was searched, and none has the address.
    pub is_in_no_buffer: bool,
    /// An index into `Build::all_in`.
    pub build: Option<u32>,
    /// An index into that build's geometries; `None` for its scratch memory.
    pub geometry: Option<u32>,
}

/// One element of the argument `pInfos` of a command that builds acceleration structures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    #[serde(rename = "type")]
    pub level: i32,
    pub flags: Hex,
    pub mode: i32,
    pub src_acceleration_structure: Hex,
    pub dst_acceleration_structure: Hex,
    pub scratch_data: Hex,
    pub geometry_count: u32,
    /// From `pGeometries` or `ppGeometries`. Fewer than the count if the list was cut.
    #[serde(rename = "pGeometries")]
    pub geometries: Vec<Geometry>,
    /// A struct is chained to it or to a geometry, and may change the sizes that it needs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_chain: bool,
    /// The driver's answer at the dump, for this mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch_size_needed: Option<u64>,
    /// The driver's answer at the dump; `None` for an update, whose target may be compacted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structure_size_needed: Option<u64>,
}

impl Build {
    pub const ARGUMENT: &str = "pInfos";

    /// Empty for any other command, and in a dump that is older than these types.
    pub fn all_in(command: &Command) -> Vec<Self> {
        let infos = command.arguments.get(Self::ARGUMENT);
        (infos.and_then(|it| Vec::deserialize(&it.to_value()).ok())).unwrap_or_default()
    }

    pub fn store(all: &[Self], command: &mut Command) {
        let infos = serde_json::to_value(all).unwrap_or_default();
        command.arguments.insert(Self::ARGUMENT.into(), infos);
    }

    pub fn is_update(&self) -> bool {
        self.mode == 1
    }
}

/// With its build range. An indirect build has the highest `primitive_count` allowed, and no offsets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Geometry {
    #[serde(flatten)]
    pub data: GeometryData,
    pub flags: Hex,
    pub primitive_count: u32,
    pub primitive_offset: u32,
    pub first_vertex: u32,
    pub transform_offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "geometryType",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum GeometryData {
    Triangles {
        vertex_format: i32,
        vertex_data: Hex,
        vertex_stride: u64,
        max_vertex: u32,
        index_type: i32,
        index_data: Hex,
        transform_data: Hex,
    },
    Aabbs {
        data: Hex,
        stride: u64,
    },
    Instances {
        data: Hex,
        array_of_pointers: bool,
    },
    #[serde(other)]
    Other,
}

impl GeometryData {
    /// The size of one index; `None` without indices.
    pub fn index_bytes(self) -> Option<u64> {
        const NONE: i32 = 1_000_165_000;
        match self {
            Self::Triangles { index_type: 0, .. } => Some(2),
            Self::Triangles { index_type: 1, .. } => Some(4),
            Self::Triangles { index_type, .. } if index_type != NONE => Some(1),
            _ => None,
        }
    }
}

/// A part of a descriptor buffer, or a heap, that the snapshot lists as a descriptor set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DescriptorMemory {
    /// In a heap, a descriptor's `element` is its offset in bytes.
    pub set: ObjectId,
    pub buffer: Option<ObjectId>,
    pub offset: u64,
    /// Why descriptors are left out.
    pub gap: Option<String>,
}

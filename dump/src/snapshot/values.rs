//! The few words of the application's memory that the suspects' shaders depend on.

use serde::{Deserialize, Serialize};

use super::ObjectId;
use crate::HexBytes;

/// Read through the application's own mappings at the dump, so they may have changed since the GPU
/// read them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Values {
    /// Sorted by buffer and offset.
    pub words: Vec<Words>,
    /// Buffers that were needed, and whose memory was not mapped.
    pub unmapped: Vec<ObjectId>,
    /// The `values` setting kept them out.
    pub withheld: bool,
}

/// Adjacent 32-bit words of one buffer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Words {
    pub buffer: ObjectId,
    /// A multiple of 4.
    pub offset: u64,
    pub bytes: HexBytes,
}

/// What a bind adds to the offset of one dynamic buffer descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DynamicOffset {
    pub set: u32,
    pub binding: u32,
    pub element: u32,
    pub offset: u32,
}

impl Values {
    /// Every two adjacent words, as the device address that they may be.
    pub fn possible_addresses(&self) -> impl Iterator<Item = u64> {
        let pairs = self
            .words
            .iter()
            .flat_map(|it| it.bytes.0.windows(8).step_by(4));
        pairs.filter_map(|it| Some(u64::from_le_bytes(it.try_into().ok()?)))
    }
}

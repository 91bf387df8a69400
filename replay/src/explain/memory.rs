//! Where in the application's memory a scalar lies.

use crashtrace_dump::{DescriptorSlot, Hex};
use rspirv::spirv::{Decoration, StorageClass};
use serde::{Deserialize, Serialize};

use crate::machine::{Event, Replay, Trust};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MemoryKind {
    Buffer,
    PushConstants,
    /// A built-in, a vertex attribute or what the stage before gave.
    Input,
    Output,
    Shared,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub kind: MemoryKind,
    pub descriptor: Option<DescriptorSlot>,
    /// In bytes, from the start of the descriptor's range or of the push constants.
    pub offset: Option<u64>,
    pub address: Option<Hex>,
}

/// One scalar that the invocation stored where others can read it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written {
    pub memory: Memory,
    /// `None` where it is undefined or not known.
    pub bits: Option<u64>,
    pub width: u32,
    /// Its value, if it is a float that a GPU may round otherwise.
    pub rounded: Option<f64>,
}

impl Replay<'_> {
    pub(super) fn memory_at(&self, place: u32, scalar: u32) -> Memory {
        use StorageClass::*;
        let mut place = self.places[place as usize].clone();
        for index in place.ty.clone().path_to(scalar as usize).0 {
            self.step_into(&mut place, index.into());
        }
        let kind = match place.class {
            Uniform | StorageBuffer | PhysicalStorageBuffer => MemoryKind::Buffer,
            PushConstant => MemoryKind::PushConstants,
            Input => MemoryKind::Input,
            Output => MemoryKind::Output,
            Workgroup => MemoryKind::Shared,
            _ => MemoryKind::Other,
        };
        let decoration = |kind| self.code.module.decoration(place.variable, None, kind);
        let slot = decoration(Decoration::DescriptorSet).zip(decoration(Decoration::Binding));
        Memory {
            kind,
            descriptor: slot.map(|(set, binding)| DescriptorSlot {
                set,
                binding,
                element: place.element.unwrap_or(0) as u32,
            }),
            offset: (place.offset)
                .filter(|_| matches!(place.class, Uniform | StorageBuffer | PushConstant)),
            address: place
                .offset
                .filter(|_| place.class == PhysicalStorageBuffer)
                .map(Hex),
        }
    }

    /// In the order of the stores.
    pub fn writes(&self) -> Vec<Written> {
        let mut all = Vec::new();
        for event in &self.events {
            if let Event::Wrote(place, cells) = event {
                all.extend((0..).zip(cells.iter()).map(|(scalar, cell)| {
                    Written {
                        memory: self.memory_at(*place, scalar),
                        bits: cell.has_value().then_some(cell.bits),
                        width: cell.scalar.width(),
                        rounded: (cell.scalar.is_float() && cell.trust == Trust::Loose)
                            .then(|| cell.number()),
                    }
                }));
            }
        }
        all
    }
}

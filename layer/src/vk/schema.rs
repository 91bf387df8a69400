//! The shape of the generated tables: what each command is, and how its arguments are laid out.

use std::ffi::CStr;

use crashtrace_dump::{IndirectLayout, Work};

use super::pack::Pack;

pub struct CommandInfo {
    pub name: &'static CStr,
    pub role: Role,
    /// Each argument after the command buffer takes eight bytes.
    pub arguments: Layout,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Kept with its arguments, and no more.
    Plain,
    Action(Work),
    Indirect(Work, IndirectLayout),
    IndirectByAddress(Work, IndirectLayout),
    /// Builds acceleration structures from geometries.
    BuildStructures {
        is_indirect: bool,
    },
    Barrier,
    Barrier2,
    SetEvent,
    ResetEvent,
    WaitEvents,
    BeginRenderPass,
    BeginRenderPass2,
    NextSubpass,
    NextSubpass2,
    BeginRendering,
    EndPass,
    /// A scope in which the layer may add no command.
    BeginClosedScope,
    EndClosedScope,
    Execute,
    BeginLabel,
    EndLabel,
    InsertLabel,
    Checkpoint,
    BindPipeline,
    BindShaders,
    PushConstants,
    PushData,
    BindDescriptorSets,
    BindDescriptorSets2,
    PushDescriptors,
    PushDescriptors2,
    PushTemplate,
    PushTemplate2,
    BindDescriptorMemory,
    BindVertexBuffers,
    BindIndexBuffer,
}

impl Role {
    pub const fn is_action(self) -> bool {
        use Role::*;
        matches!(
            self,
            Action(_) | Indirect(..) | IndirectByAddress(..) | BuildStructures { .. }
        )
    }

    /// Whether it is frequent, and its arguments are all that the log keeps of it.
    pub const fn has_plain_entry(self) -> bool {
        use Role::*;
        self.is_only_logged()
            || matches!(
                self,
                Action(_)
                    | Indirect(..)
                    | IndirectByAddress(..)
                    | Barrier
                    | BindPipeline
                    | BindDescriptorSets
                    | BindDescriptorSets2
            )
    }

    /// Whether there is nothing to do about it but to keep its arguments.
    pub const fn is_only_logged(self) -> bool {
        use Role::*;
        matches!(
            self,
            Plain
                | SetEvent
                | ResetEvent
                | Checkpoint
                | PushConstants
                | BindDescriptorMemory
                | BindVertexBuffers
                | BindIndexBuffer
        )
    }
}

pub struct Layout {
    pub size: usize,
    pub values: &'static [Field],
    /// What the values take in the log.
    pub values_size: usize,
    /// Only those that valid usage makes safe to follow whenever they are not null.
    pub pointers: &'static [Field],
    pub pack: Pack,
}

pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub kind: FieldType,
    pub count: Count,
}

#[derive(Clone, Copy)]
pub enum FieldType {
    Byte,
    U16,
    U32,
    I32,
    U64,
    F32,
    Hex32,
    Hex64,
    /// A `VkDeviceAddress`.
    Address,
    /// With its `VkObjectType`.
    Handle(i32),
    Struct(&'static Layout),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    One,
    Fixed(usize),
    /// The `uint32_t` at this offset of the same struct.
    At(usize),
    /// The offsets of the count and of the stride.
    Strided(usize, usize),
    /// Up to a zero byte.
    Text,
}

impl Field {
    /// How many elements a value has.
    pub const fn fixed_count(&self) -> usize {
        match self.count {
            Count::Fixed(count) => count,
            _ => 1,
        }
    }
}

impl FieldType {
    /// In the application's memory.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::U16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::Hex32 => 4,
            // The dispatchable types, from the instance to the queue, and the command buffer.
            Self::Handle(1..=4 | 6) => size_of::<usize>(),
            Self::U64 | Self::Hex64 | Self::Address | Self::Handle(_) => 8,
            Self::Struct(layout) => layout.size,
        }
    }
}

/// A `size_t`.
pub const SIZE: FieldType = match usize::BITS {
    64 => FieldType::U64,
    _ => FieldType::U32,
};

/// This target's size or offset. 32-bit targets differ in how they align a `uint64_t`.
pub const fn per_abi(wide: usize, aligned: usize, packed: usize) -> usize {
    match (size_of::<usize>(), align_of::<u64>()) {
        (8, _) => wide,
        (_, 8) => aligned,
        _ => packed,
    }
}

pub const fn command(name: &'static CStr, role: Role, arguments: Layout) -> CommandInfo {
    CommandInfo {
        name,
        role,
        arguments,
    }
}

pub const fn value(name: &'static str, offset: usize, kind: FieldType) -> Field {
    pointer(name, offset, kind, Count::One)
}

pub const fn array(name: &'static str, offset: usize, kind: FieldType, count: usize) -> Field {
    pointer(name, offset, kind, Count::Fixed(count))
}

pub const fn pointer(name: &'static str, offset: usize, kind: FieldType, count: Count) -> Field {
    Field {
        name,
        offset,
        kind,
        count,
    }
}

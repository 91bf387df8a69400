//! The shape of the generated tables: what each command is, and how its arguments are laid out.

use std::ffi::CStr;

use crashtrace_dump::{IndirectLayout, Work};

use super::pack::Pack;
use crate::hooks::Hook;

pub struct CommandInfo {
    pub hook: Hook,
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
    Barrier,
    Barrier2,
    SetEvent,
    ResetEvent,
    WaitEvents,
    BeginRenderPass,
    BeginRendering,
    EndPass,
    /// A scope in which no marker is allowed.
    BeginUnmarkable,
    EndUnmarkable,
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
    PushDescriptors,
    PushDescriptors2,
    PushTemplate,
    PushTemplate2,
    BindDescriptorMemory,
    BindVertexBuffers,
    BindIndexBuffer,
}

impl Role {
    /// Whether the actions before and after it differ in their order, their shaders or their labels.
    #[inline]
    pub fn ends_run(self) -> bool {
        use Role::*;
        matches!(
            self,
            Barrier
                | Barrier2
                | WaitEvents
                | EndPass
                | Execute
                | BindPipeline
                | BindShaders
                | BeginLabel
                | EndLabel
                | InsertLabel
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
    pub kind: Kind,
    pub count: Count,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Byte,
    U16,
    U32,
    I32,
    U64,
    F32,
    Hex32,
    Hex64,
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

impl Kind {
    /// In the application's memory.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::U16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::Hex32 => 4,
            // The dispatchable types, from the instance to the queue, and the command buffer.
            Self::Handle(1..=4 | 6) => size_of::<usize>(),
            Self::U64 | Self::Hex64 | Self::Handle(_) => 8,
            Self::Struct(layout) => layout.size,
        }
    }
}

/// A `size_t`.
pub const SIZE: Kind = match usize::BITS {
    64 => Kind::U64,
    _ => Kind::U32,
};

/// This target's size or offset. 32-bit targets differ in how they align a `uint64_t`.
pub const fn per_abi(wide: usize, aligned: usize, packed: usize) -> usize {
    match (size_of::<usize>(), align_of::<u64>()) {
        (8, _) => wide,
        (_, 8) => aligned,
        _ => packed,
    }
}

pub const fn command(
    name: &'static CStr,
    hook: *const (),
    role: Role,
    arguments: Layout,
) -> CommandInfo {
    CommandInfo {
        hook: Hook::new(name, hook),
        role,
        arguments,
    }
}

pub const fn value(name: &'static str, offset: usize, kind: Kind) -> Field {
    pointer(name, offset, kind, Count::One)
}

pub const fn array(name: &'static str, offset: usize, kind: Kind, count: usize) -> Field {
    pointer(name, offset, kind, Count::Fixed(count))
}

pub const fn pointer(name: &'static str, offset: usize, kind: Kind, count: Count) -> Field {
    Field {
        name,
        offset,
        kind,
        count,
    }
}

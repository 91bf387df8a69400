//! Reading SPIR-V word by word. Unknown opcodes are skipped by their length.

mod debug_level;
mod defects;
pub(crate) mod instruction;
mod module;
pub(crate) mod operands;
mod parse;
pub mod reader;
mod shadow;
mod strip;
mod structural;

pub use debug_level::DebugLevel;
pub(crate) use module::InstructionSet;
pub use module::{EntryPoint, Module};
pub(crate) use parse::MAX_MODULE_BYTES;
pub use parse::SpirvError;
pub use strip::strip;

/// Instruction numbers of `NonSemantic.Shader.DebugInfo`.
pub mod debug_op {
    pub const TYPE_COMPOSITE: u32 = 10;
    pub const GLOBAL_VARIABLE: u32 = 18;
    pub const FUNCTION: u32 = 20;
    pub const LEXICAL_BLOCK: u32 = 21;
    pub const LEXICAL_BLOCK_DISCRIMINATOR: u32 = 22;
    pub const SCOPE: u32 = 23;
    pub const NO_SCOPE: u32 = 24;
    pub const INLINED_AT: u32 = 25;
    pub const DECLARE: u32 = 28;
    pub const VALUE: u32 = 29;
    pub const SOURCE: u32 = 35;
    pub const FUNCTION_DEFINITION: u32 = 101;
    pub const SOURCE_CONTINUED: u32 = 102;
    pub const LINE: u32 = 103;
    pub const NO_LINE: u32 = 104;
    pub const BUILD_IDENTIFIER: u32 = 105;
}

/// Tools by their number in the Khronos registry.
mod generator {
    pub const GLSLANG: u32 = 8;
    pub const GLSLC: u32 = 13;
    pub const DXC: u32 = 14;
    pub const NAGA: u32 = 28;
    pub const SLANG: u32 = 40;
}

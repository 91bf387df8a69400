//! How much a module says about its source, and which compiler flag would say more.

use std::fmt;

use rspirv::spirv::{Op, SourceLanguage};

use super::instruction::Instruction;
use super::{Module, debug_op, generator};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DebugLevel {
    None,
    /// Names of variables, members and functions.
    Names,
    /// File names and line numbers, with no text.
    Lines,
    /// Line numbers and source text.
    Source,
}

impl fmt::Display for DebugLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "no debug information",
            Self::Names => "names only",
            Self::Lines => "lines",
            Self::Source => "lines and source text",
        })
    }
}

impl Module {
    pub fn has_line_info(&self) -> bool {
        let is_line = |instruction: Instruction<'_>| {
            instruction.is(Op::Line)
                || matches!(self.debug_info(instruction), Some((debug_op::LINE, _)))
        };
        self.instructions().any(is_line)
    }

    pub fn debug_level(&self) -> DebugLevel {
        let has_text = |instruction: Instruction<'_>| match self.debug_info(instruction) {
            Some((debug_op::SOURCE, [_, text, ..])) => {
                self.definition(*text).is_some_and(|text| text.arg(0) != 0)
            }
            _ => instruction.is(Op::Source) && instruction.arg(3) != 0,
        };
        match self.has_line_info() {
            true if self.instructions().any(has_text) => DebugLevel::Source,
            true => DebugLevel::Lines,
            false if self.names.is_empty() => DebugLevel::None,
            false => DebugLevel::Names,
        }
    }

    /// One line that names the compiler flag that gives lines and source text, if either lacks.
    pub fn debug_advice(&self) -> Option<String> {
        let how = self.debug_flags();
        match self.debug_level() {
            DebugLevel::Source => None,
            DebugLevel::Lines => Some(format!(
                "the module has lines but no source text: pass --source-root, or compile with {how}"
            )),
            DebugLevel::None | DebugLevel::Names => Some(format!(
                "for source lines, compile with {how} and the same optimisation flags, then ship \
                 that build or keep it with `crashtrace shaders add`"
            )),
        }
    }

    fn debug_flags(&self) -> &'static str {
        let language = self
            .all(Op::Source)
            .next()
            .and_then(|source| SourceLanguage::from_u32(source.arg(0)));
        match (self.generator(), language) {
            (generator::GLSLANG, _) => "-g or -gVS (glslang)",
            (generator::GLSLC, _) => "-g (glslc)",
            (generator::DXC, _) => "-Zi or -fspv-debug=vulkan-with-source (DXC)",
            (generator::SLANG, _) | (_, Some(SourceLanguage::Slang)) => "-g2 (Slang)",
            (generator::NAGA, _) => "WriterFlags::DEBUG and Options::debug_info (naga)",
            _ => "-g (glslang, glslc), -Zi (DXC), -g2 (Slang) or Options::debug_info (naga)",
        }
    }
}

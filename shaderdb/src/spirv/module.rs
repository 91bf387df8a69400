//! A parsed module and the look-ups that everything else builds on.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use rspirv::spirv::{Decoration, ExecutionModel, Op};
use rustc_hash::FxHashMap;

use super::instruction::{Instruction, to_bytes};
use super::{debug_op, structural};
use crate::{Identity, ShaderHash};

#[derive(Clone)]
pub struct Module {
    pub(crate) words: Vec<u32>,
    pub(crate) functions: Vec<Function>,
    pub(super) records: Vec<Record>,
    pub(super) definitions: FxHashMap<u32, usize>,
    pub(super) instruction_sets: FxHashMap<u32, InstructionSet>,
    /// By id and member.
    pub(super) names: FxHashMap<(u32, Option<u32>), usize>,
    pub(super) decorations: FxHashMap<u32, Vec<usize>>,
    /// The first parameter, by id, member and decoration.
    pub(super) decoration_values: FxHashMap<(u32, Option<u32>, u32), u32>,
    swapped: bool,
    hash: ShaderHash,
    structural_hash: OnceLock<ShaderHash>,
}

#[derive(Clone, Copy)]
pub(super) struct Record {
    pub start: u32,
    pub op: Option<Op>,
    pub has_type: bool,
    pub has_result: bool,
    pub is_debug: bool,
    /// It counts as debug information, but is code, which stripping leaves alone.
    pub is_shadow: bool,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub id: u32,
    /// From `OpFunction` to `OpFunctionEnd`.
    pub body: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    Glsl,
    /// Its operands are all ids, like those of `Glsl`.
    Amd,
    ShaderDebugInfo,
    OtherDebug,
    Unknown,
}

impl InstructionSet {
    pub(super) fn named(name: &str) -> Self {
        match name {
            "GLSL.std.450" => Self::Glsl,
            "DebugInfo" | "OpenCL.DebugInfo.100" => Self::OtherDebug,
            _ if name.starts_with("NonSemantic.Shader.DebugInfo.") => Self::ShaderDebugInfo,
            _ if name.starts_with("NonSemantic.") => Self::OtherDebug,
            _ if name.starts_with("SPV_AMD_") => Self::Amd,
            _ => Self::Unknown,
        }
    }

    pub(super) fn is_debug(self) -> bool {
        matches!(self, Self::ShaderDebugInfo | Self::OtherDebug)
    }
}

/// It holds for the module's twins too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryPoint {
    pub name: String,
    /// Such as `compute` or `closest_hit`; `other` for a stage that this release does not know.
    pub stage: &'static str,
    /// The stage as SPIR-V numbers it.
    pub execution_model: u32,
    /// Index among the module's functions.
    pub(crate) function: usize,
}

impl Module {
    pub(super) fn empty(words: Vec<u32>, swapped: bool, hash: ShaderHash) -> Self {
        Self {
            words,
            functions: Vec::new(),
            records: Vec::new(),
            definitions: FxHashMap::default(),
            instruction_sets: FxHashMap::default(),
            names: FxHashMap::default(),
            decorations: FxHashMap::default(),
            decoration_values: FxHashMap::default(),
            swapped,
            hash,
            structural_hash: OnceLock::new(),
        }
    }

    /// The hash of the exact bytes.
    pub fn hash(&self) -> ShaderHash {
        self.hash
    }

    /// The same for modules that differ only in debug information, ids and unused declarations.
    pub fn structural_hash(&self) -> ShaderHash {
        *self.structural_hash.get_or_init(|| structural::hash(self))
    }

    /// The compiler's `DebugBuildIdentifier`.
    pub fn build_id(&self) -> Option<String> {
        self.build_identifier().map(|(_, text)| text)
    }

    pub fn identity(&self) -> Identity {
        Identity {
            hash: self.hash,
            structural_hash: Some(self.structural_hash()),
            build_id: self.build_id(),
        }
    }

    /// The bytes that were parsed.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = to_bytes(&self.words);
        if self.swapped {
            bytes.chunks_mut(4).for_each(<[u8]>::reverse);
        }
        bytes
    }

    pub fn entry_points(&self) -> Vec<EntryPoint> {
        let entry = |instruction: Instruction<'_>| {
            Some(EntryPoint {
                name: instruction.string_at(2),
                stage: stage_name(instruction.arg(0)),
                execution_model: instruction.arg(0),
                function: self.function_index(instruction.arg(1))?,
            })
        };
        self.all(Op::EntryPoint).filter_map(entry).collect()
    }

    /// The entry point of that name. `stage` chooses where several stages share the name.
    pub fn entry_point(&self, name: &str, stage: Option<&str>) -> Option<EntryPoint> {
        let named = self
            .entry_points()
            .into_iter()
            .filter(|entry| entry.name == name);
        named.min_by_key(|entry| Some(entry.stage) != stage)
    }

    pub(super) fn generator(&self) -> u32 {
        self.words.get(2).map_or(0, |word| word >> 16)
    }

    pub(crate) fn is_from_slang(&self) -> bool {
        self.generator() == super::generator::SLANG
    }

    /// `index` must come from this module.
    pub(crate) fn at(&self, index: usize) -> Instruction<'_> {
        let record = self.records[index];
        let start = record.start as usize;
        let words = &self.words[start..start + (self.words[start] >> 16) as usize];
        let result_at = 1 + usize::from(record.has_type);
        Instruction {
            index,
            opcode: words[0] as u16,
            op: record.op,
            is_debug: record.is_debug,
            result_type: record.has_type.then(|| words[1]),
            result: record.has_result.then(|| words[result_at]),
            words,
            args: &words[result_at + usize::from(record.has_result)..],
        }
    }

    pub(crate) fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        (0..self.records.len()).map(|index| self.at(index))
    }

    pub(crate) fn all(&self, op: Op) -> impl Iterator<Item = Instruction<'_>> {
        let indices =
            (0..self.records.len()).filter(move |&index| self.records[index].op == Some(op));
        indices.map(|index| self.at(index))
    }

    /// A function's instructions; none for an index that is out of range.
    pub(crate) fn body(&self, function: usize) -> impl Iterator<Item = Instruction<'_>> {
        let body = self
            .functions
            .get(function)
            .map_or(0..0, |function| function.body.clone());
        body.map(|index| self.at(index))
    }

    pub(crate) fn function_index(&self, id: u32) -> Option<usize> {
        let start = self.definitions.get(&id)?;
        self.functions
            .binary_search_by_key(start, |function| function.body.start)
            .ok()
    }

    pub(crate) fn definition(&self, id: u32) -> Option<Instruction<'_>> {
        self.definitions.get(&id).map(|&index| self.at(index))
    }

    pub(crate) fn type_of(&self, id: u32) -> Option<Instruction<'_>> {
        self.definition(self.definition(id)?.result_type?)
    }

    pub(crate) fn instruction_set(&self, id: u32) -> InstructionSet {
        self.instruction_sets
            .get(&id)
            .copied()
            .unwrap_or(InstructionSet::Unknown)
    }

    /// Number and operands, if this belongs to `NonSemantic.Shader.DebugInfo`.
    pub(crate) fn debug_info<'a>(&self, instruction: Instruction<'a>) -> Option<(u32, &'a [u32])> {
        let ours = instruction.is_extended()
            && self.instruction_set(instruction.arg(0)) == InstructionSet::ShaderDebugInfo;
        ours.then(|| (instruction.arg(1), instruction.args_from(2)))
    }

    pub(crate) fn name(&self, id: u32, member: Option<u32>) -> Option<String> {
        let name = self
            .at(*self.names.get(&(id, member))?)
            .name_at(1 + usize::from(member.is_some()));
        (!name.is_empty()).then_some(name)
    }

    /// An `OpString` that holds a name or a path.
    pub(crate) fn short_string(&self, id: u32) -> Option<String> {
        Some(
            self.definition(id)
                .filter(|def| def.is(Op::String))?
                .name_at(0),
        )
    }

    /// The decoration's first parameter, or 0 if it has none.
    pub(crate) fn decoration(&self, id: u32, member: Option<u32>, kind: Decoration) -> Option<u32> {
        self.decoration_values
            .get(&(id, member, kind as u32))
            .copied()
    }

    /// An integer constant that cannot be specialised, sign-extended from its width.
    pub(crate) fn constant(&self, id: u32) -> Option<i64> {
        let width = self.type_of(id).filter(|ty| ty.is(Op::TypeInt))?.arg(0);
        let constant = self.definition(id)?;
        match constant.op? {
            Op::ConstantNull => Some(0),
            Op::Constant if width == 64 => {
                Some(i64::from(constant.arg(1)) << 32 | i64::from(constant.arg(0)))
            }
            Op::Constant => Some(i64::from(constant.arg(0) as i32)),
            _ => None,
        }
    }

    /// It survives stripping, so one that could hold a path or source text does not count.
    pub(super) fn build_identifier(&self) -> Option<(Instruction<'_>, String)> {
        let is_identifier = |instruction: &Instruction<'_>| {
            matches!(
                self.debug_info(*instruction),
                Some((debug_op::BUILD_IDENTIFIER, _))
            )
        };
        let instruction = self.all(Op::ExtInst).find(is_identifier)?;
        let text = self.short_string(instruction.arg(2))?;
        let plain = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        (plain && (1..=128).contains(&text.len())).then_some((instruction, text))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({})", self.hash)
    }
}

fn stage_name(model: u32) -> &'static str {
    use ExecutionModel::*;
    match ExecutionModel::from_u32(model) {
        Some(Vertex) => "vertex",
        Some(TessellationControl) => "tessellation_control",
        Some(TessellationEvaluation) => "tessellation_evaluation",
        Some(Geometry) => "geometry",
        Some(Fragment) => "fragment",
        Some(GLCompute) => "compute",
        Some(TaskNV | TaskEXT) => "task",
        Some(MeshNV | MeshEXT) => "mesh",
        Some(RayGenerationKHR) => "ray_generation",
        Some(IntersectionKHR) => "intersection",
        Some(AnyHitKHR) => "any_hit",
        Some(ClosestHitKHR) => "closest_hit",
        Some(MissKHR) => "miss",
        Some(CallableKHR) => "callable",
        Some(Kernel) | None => "other",
    }
}

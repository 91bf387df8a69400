//! Removes debug information.

use rspirv::spirv::Op;
use rustc_hash::FxHashSet;

use super::instruction::{Instruction, emit, to_bytes};
use super::operands::possible_ids;
use super::parse::HEADER_WORDS;
use super::{Module, SpirvError};

/// The module without source text, paths, names, lines, reflection strings and non-semantic
/// instructions (`debugPrintf` among them). Ids, the code and the build identifier stay.
pub fn strip(code: &[u8]) -> Result<Vec<u8>, SpirvError> {
    let module = Module::parse(code)?;
    // The identifier's instruction, the import of its set, and its string.
    let kept: Vec<u32> = match module.build_identifier() {
        Some((it, _)) => it
            .result
            .into_iter()
            .chain([it.arg(0), it.arg(2)])
            .collect(),
        None => Vec::new(),
    };
    let maybe_used = ids_that_code_may_use(&module);
    let mut out = module.words[..HEADER_WORDS].to_vec();
    for instruction in module.instructions() {
        match instruction.result {
            Some(id) if kept.contains(&id) => out.extend_from_slice(instruction.words),
            Some(id) if instruction.is(Op::String) && maybe_used.contains(&id) => {
                emit(&mut out, Op::String, &[id, 0]);
            }
            _ if module.records[instruction.index].is_shadow => {
                out.extend_from_slice(instruction.words)
            }
            _ if instruction.is_debug || is_needless_extension(instruction, !kept.is_empty()) => {}
            _ => out.extend_from_slice(instruction.words),
        }
    }
    Ok(to_bytes(&out))
}

/// A string that the code refers to loses its text but must keep its id.
fn ids_that_code_may_use(module: &Module) -> FxHashSet<u32> {
    if module.all(Op::String).next().is_none() {
        return FxHashSet::default();
    }
    let code = module
        .instructions()
        .filter(|instruction| !instruction.is_debug);
    code.flat_map(|instruction| possible_ids(module, instruction))
        .collect()
}

/// Each of these would ask the device for an extension that the stripped module does not need.
fn is_needless_extension(instruction: Instruction<'_>, keeps_build_id: bool) -> bool {
    instruction.is(Op::Extension)
        && match instruction.name_at(0).as_str() {
            "SPV_KHR_non_semantic_info" => !keeps_build_id,
            "SPV_KHR_relaxed_extended_instruction" => true,
            "SPV_GOOGLE_hlsl_functionality1" | "SPV_GOOGLE_user_type" => true,
            _ => false,
        }
}

//! Writes the module out, with each addition in the section where it belongs.

use crashtrace_shaderdb::reader::Instruction;
use rspirv::spirv::{AddressingModel, Capability, Op, StorageClass};
use rustc_hash::FxHashMap;

use super::Builder;
use super::builder::Additions;
use crate::Refusal;
use crate::code::{Inst, Types};

/// Limits of the specification.
const MAX_BOUND: u32 = 0x3f_ffff;
const MAX_GLOBALS: usize = 60_000;

const VERSION_1_4: u32 = 0x1_0400;
const VERSION_1_5: u32 = 0x1_0500;
const ADDRESS_EXTENSION: &str = "SPV_KHR_physical_storage_buffer";

/// Other entry points are left out: functions that they share now use this one's built-ins.
pub(crate) fn assemble(
    types: &Types<'_>,
    b: &Builder<'_>,
    entry: Instruction<'_>,
    functions: &FxHashMap<u32, Vec<Inst>>,
) -> Result<Vec<u32>, Refusal> {
    b.require(Capability::PhysicalStorageBufferAddresses);
    let mut added = b.additions.take();
    if b.bound.get() > MAX_BOUND || added.variables.len() + entry.args.len() > MAX_GLOBALS {
        let reason = "with its checks it would be larger than SPIR-V allows";
        return Err(Refusal::Unsupported(reason.into()));
    }
    let mut out = types.module.header().to_vec();
    out[3] = b.bound.get();
    let version = out[1];
    added.capabilities.sort_unstable();
    added.capabilities.dedup();
    for &capability in added.capabilities.iter().filter(|it| !types.has(**it)) {
        Inst::new(Op::Capability, 0, 0, &[capability as u32]).write(&mut out);
    }
    let is_extension =
        |it: Instruction<'_>| it.is(Op::Extension) && it.name_at(0) == ADDRESS_EXTENSION;
    let mut lacks_extension =
        version < VERSION_1_5 && !types.module.instructions().any(is_extension);
    let mut is_replaced = false;
    for instruction in types.module.instructions() {
        if !instruction.is(Op::Capability) && std::mem::take(&mut lacks_extension) {
            Inst::new(Op::Extension, 0, 0, &string(ADDRESS_EXTENSION)).write(&mut out);
        }
        if !precedes_types(instruction) {
            out.append(&mut added.decorations);
        }
        match instruction.op {
            Some(Op::MemoryModel) => {
                let args = [
                    AddressingModel::PhysicalStorageBuffer64 as u32,
                    instruction.arg(1),
                ];
                Inst::new(Op::MemoryModel, 0, 0, &args).write(&mut out);
            }
            Some(Op::EntryPoint) if instruction.index == entry.index => {
                with_interface(entry, &added, version).write(&mut out);
            }
            Some(Op::EntryPoint) => {}
            Some(Op::ExecutionMode | Op::ExecutionModeId) if instruction.arg(0) != entry.arg(1) => {
            }
            Some(Op::Function) => {
                out.append(&mut added.globals);
                let code = instruction.result.and_then(|id| functions.get(&id));
                is_replaced = code.is_some();
                match code {
                    Some(code) => code.iter().for_each(|it| it.write(&mut out)),
                    None => out.extend(instruction.words),
                }
            }
            op if is_replaced => is_replaced = op != Some(Op::FunctionEnd),
            _ => out.extend(instruction.words),
        }
    }
    added.functions.iter().for_each(|it| it.write(&mut out));
    Ok(out)
}

fn with_interface(entry: Instruction<'_>, added: &Additions, version: u32) -> Inst {
    let listed = added.variables.iter();
    let listed =
        listed.filter(|(_, class)| version >= VERSION_1_4 || *class == StorageClass::Input);
    let mut inst = Inst::new(Op::EntryPoint, 0, 0, entry.args);
    inst.args.extend(listed.map(|(id, _)| id));
    inst
}

fn precedes_types(instruction: Instruction<'_>) -> bool {
    use Op::*;
    matches!(
        instruction.op,
        Some(Capability | Extension | ExtInstImport | MemoryModel | SamplerImageAddressingModeNV)
            | Some(EntryPoint | ExecutionMode | ExecutionModeId | String | ModuleProcessed)
            | Some(Source | SourceContinued | SourceExtension | Name | MemberName)
    )
}

fn string(text: &str) -> Vec<u32> {
    let byte = |at| text.as_bytes().get(at).copied().unwrap_or(0);
    let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|it| byte(at * 4 + it)));
    (0..=text.len() / 4).map(word).collect()
}

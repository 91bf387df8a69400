//! A guarded access reaches memory the way that the original did.

use std::collections::BTreeSet;

use crashtrace_guard::instrument;
use crashtrace_shaderdb::Module;
use crashtrace_shaderdb::reader::{Instruction, Reader};
use rspirv::spirv::Op;

use crate::common::{Tools, bytes, entry, source};
use crate::{environment, options};

/// All that tells a driver how to make an access: its memory operands, and the type, constant
/// indices and decorations of each step to its pointer. Ids that the rewriter keeps stand as they are.
fn way_of(module: Reader<'_>, access: Instruction<'_>) -> Option<String> {
    let operands = match access.op? {
        Op::Load | Op::AtomicLoad => access.args_from(1),
        Op::Store => access.args_from(2),
        _ => return None,
    };
    let mut way = format!("{:?} {operands:?}", access.op?);
    let mut step = module.definition(access.arg(0))?;
    while let Some(Op::AccessChain | Op::InBoundsAccessChain | Op::PtrAccessChain) = step.op {
        let indices = step.args_from(1).iter().map(|it| module.constant(*it));
        let decorations = module.decorations(step.result?).map(|it| it.args_from(1));
        way += &format!(
            ", of type {} at {:?} with {:?}",
            step.result_type?,
            Vec::from_iter(indices),
            Vec::from_iter(decorations)
        );
        let base = module.definition(step.arg(0))?;
        way += &format!(" from type {}", base.result_type?);
        step = base;
    }
    Some(way)
}

fn ways(module: &Module) -> BTreeSet<String> {
    let module = Reader(module);
    let accesses = module.instructions().filter(|it| !it.args.is_empty());
    let ways = accesses.filter_map(|it| way_of(module, it));
    ways.filter(|it| it.contains("from type")).collect()
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_no_access_loses_its_members_decorations_or_operands() {
    let (tools, text) = (Tools::newer(), source("layouts.comp"));
    let compile = |flags| {
        let flags = format!("--target-env vulkan1.2 {flags}");
        tools.glslang_files(&[("layouts.comp", text.as_bytes())], &flags)
    };
    for module in [compile(""), compile("-DMODEL")] {
        for runs_untaken_branches in [false, true] {
            let mut options = options(&entry(&module));
            options.runs_untaken_branches = runs_untaken_branches;
            let code = bytes(&instrument(&module, &options).unwrap().code);
            tools.validate_with(&code, environment(&module)).unwrap();
            let (before, after) = (ways(&module), ways(&Module::parse(&code).unwrap()));
            assert!(before.len() > 10, "{before:#?}");
            assert_eq!(Vec::from_iter(before.difference(&after)), [""; 0]);
        }
    }
}

#[test]
fn a_half_float_that_is_only_copied_is_never_converted() {
    let text = "#version 450
        #extension GL_EXT_shader_16bit_storage : require
        layout(binding = 0) buffer Data { uint at; float16_t halves[]; };
        void main() { halves[0] = halves[at]; }";
    let tools = Tools::system();
    let module = tools.glslang_files(&[("a.comp", text.as_bytes())], "--target-env vulkan1.1");
    // A log takes a widened copy, which the shader never uses.
    let mut options = options(&entry(&module));
    options.logs = None;
    let guarded = instrument(&module, &options).unwrap();
    let code = bytes(&guarded.code);
    tools.validate_with(&code, environment(&module)).unwrap();
    assert_eq!(guarded.checks.count(), 3);
    assert!(!tools.disassemble(&code).contains("OpFConvert"));
}

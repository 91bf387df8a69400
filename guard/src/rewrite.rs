//! The passes, in order.

use std::cell::{OnceCell, RefCell};

use crashtrace_dump::ShaderStage;
use crashtrace_replay::Plan;
use crashtrace_shaderdb::reader::{Instruction, Reader};
use crashtrace_shaderdb::{EntryPoint, Module};
use rspirv::spirv::{Decoration, ExecutionModel, Op};

use crate::code::{Function, Program, Types};
use crate::emit::{Builder, Edits, assemble};
use crate::passes::{accesses, breaks, calls, loops, record};
use crate::runtime::{Rewriter, invocation_words};
use crate::{Checks, Instrumented, Options, Refusal};

/// Guards one entry point. The code needs the `bufferDeviceAddress` feature, and stores and atomics
/// in its stage.
pub fn instrument(module: &Module, options: &Options) -> Result<Instrumented, Refusal> {
    let reader = Reader(module);
    let (entry, entry_point) = find_entry(module, options)
        .ok_or_else(|| Refusal::NoEntryPoint(options.entry_point.clone()))?;
    refuse_unknown_declarations(reader)?;
    let reachable = reader.reachable_functions(&entry_point);
    let read = reachable.into_iter().map(|it| Function::read(reader, it));
    let mut functions = read.collect::<Result<Vec<_>, _>>()?;

    let types = &Types::of(reader);
    let b = &Builder::new(types, options.int64);
    if !b.has_int64 && types.points_to_storage_only() {
        let reason =
            "its pointers to 8- or 16-bit values can be checked only with the shaderInt64 feature";
        return Err(Refusal::Unsupported(reason.into()));
    }
    let prepare = |function| loops::shapes::prepare(types, b, function, options.leave_loops);
    let all_loops: Vec<_> = functions.iter_mut().map(prepare).collect();
    let program = &Program::new(types, functions);
    refuse_taken_set(program, options)?;
    let paths = calls::count_paths(program)?;

    let r = Rewriter {
        options,
        entry,
        types,
        program,
        b,
        edits: Edits::new(b, program),
        checks: RefCell::new(Checks {
            shader: module.hash().to_string(),
            stage: options.stage,
            entry_point: options.entry_point.clone(),
            invocation_words: invocation_words(options.stage),
            ..Checks::default()
        }),
        log: OnceCell::new(),
        picks_descriptors: OnceCell::new(),
        computes_descriptor_indices: OnceCell::new(),
    };
    // First, since a check has to know how much of the log lies before it.
    let epilogue = options.logs.map(|pages| {
        let plan = Plan::of(module, &entry_point, !options.breaks.is_empty());
        let (log, hand_over) = record::record(&r, plan, pages);
        r.log.get_or_init(|| log);
        hand_over
    });
    if !options.breaks.is_empty() {
        breaks::guard(&r);
    }
    accesses::guard(&r, &paths);
    loops::guard(&r, all_loops);
    if r.checks.borrow().list.is_empty() {
        return Err(Refusal::NothingToCheck);
    }
    calls::track(&r, &paths);
    Ok(Instrumented {
        code: assemble(types, b, entry, &r.edits.apply(epilogue))?,
        checks: r.checks.take(),
    })
}

/// With its `OpEntryPoint`.
fn find_entry<'a>(module: &'a Module, options: &Options) -> Option<(Instruction<'a>, EntryPoint)> {
    let is_it =
        |name: &str, model| name == options.entry_point && stage_of(model) == Some(options.stage);
    let mut declarations = Reader(module)
        .instructions()
        .filter(|it| it.is(Op::EntryPoint));
    let declaration = declarations.find(|it| is_it(&it.string_at(2), it.arg(0)))?;
    let mut entries = module.entry_points().into_iter();
    let entry = entries.find(|it| is_it(&it.name, it.execution_model))?;
    Some((declaration, entry))
}

fn stage_of(model: u32) -> Option<ShaderStage> {
    use ExecutionModel::*;
    Some(match ExecutionModel::from_u32(model)? {
        Vertex => ShaderStage::Vertex,
        TessellationControl => ShaderStage::TessellationControl,
        TessellationEvaluation => ShaderStage::TessellationEvaluation,
        Geometry => ShaderStage::Geometry,
        Fragment => ShaderStage::Fragment,
        GLCompute => ShaderStage::Compute,
        TaskNV | TaskEXT => ShaderStage::Task,
        MeshNV | MeshEXT => ShaderStage::Mesh,
        RayGenerationKHR => ShaderStage::RayGeneration,
        IntersectionKHR => ShaderStage::Intersection,
        AnyHitKHR => ShaderStage::AnyHit,
        ClosestHitKHR => ShaderStage::ClosestHit,
        MissKHR => ShaderStage::Miss,
        CallableKHR => ShaderStage::Callable,
        Kernel => return None,
    })
}

fn refuse_unknown_declarations(module: Reader<'_>) -> Result<(), Refusal> {
    for instruction in module.instructions().take_while(|it| !it.is(Op::Function)) {
        let what = match instruction.op {
            None => format!(
                "a declaration (opcode {}) that this release does not know",
                instruction.opcode
            ),
            // They would hide offsets and bindings from the checks.
            Some(Op::DecorationGroup) => "decoration groups".to_owned(),
            _ => continue,
        };
        return Err(Refusal::Unsupported(format!("it has {what}")));
    }
    Ok(())
}

fn refuse_taken_set(program: &Program<'_>, options: &Options) -> Result<(), Refusal> {
    let Some(set) = options.context_set else {
        return Ok(());
    };
    let code = program.code().filter(|(_, it)| it.site.is_some());
    let mut used = code.flat_map(|(_, it)| it.ids());
    match used.any(|id| {
        program
            .module
            .decoration(id, None, Decoration::DescriptorSet)
            == Some(set)
    }) {
        true => Err(Refusal::SetInUse(set)),
        false => Ok(()),
    }
}

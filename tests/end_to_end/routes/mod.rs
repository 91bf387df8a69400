//! Every route by which SPIR-V reaches the driver. Each scene runs healthy in every marker mode,
//! once with its work held in flight, when the dump must name its shaders, and once guarded with a
//! pointer to no buffer, when a guard must catch that wherever the layer has the code.

mod compute;
mod graphics;
mod objects;
mod ray_tracing;

use std::ffi::{CStr, CString};

use anyhow::Result;
use ash::vk;
use crashtrace_dump::{Detail, ShaderCode, ShaderUse};
use crashtrace_scenes::{Commands, Gpu, Push, Trap};

pub use graphics::State;

use crate::chain::{Layer, under};
use crate::common::{Child, DumpFile, Outcome, Stack, dumps_so_far};
use crate::legal::harmless_under;
use crate::support::{compile, dump_in_trap, hash, trap, words};

const HOLD: &str = "TEST_HOLD";
const STRAY: &str = "TEST_STRAY";
const CONSTANT_ID: u32 = 7;
const CONSTANT: u32 = 0x0bad_5eed;

const PRELUDE: &str = "#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_mesh_shader : enable
#extension GL_EXT_ray_tracing : enable
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(push_constant) uniform Push { Word target; };
layout(constant_id = 7) const uint SEED = 1;
";

fn check(stack: Stack, scene: fn() -> Result<()>) {
    let child = Child::on(stack).validation();
    check_under(&child, &child.clone().without_crashtrace(), scene);
}

/// For features that only the probe has: the validation layer crashes on their structs.
fn check_unvalidated(stack: Stack, scene: fn() -> Result<()>) {
    check_under(
        &under(stack, &[Layer::Crashtrace, Layer::Probe]),
        &under(stack, &[Layer::Probe]),
        scene,
    );
}

/// Validation keeps the driver's handles here, for scenes that rely on their reuse.
fn check_probed(stack: Stack, scene: fn() -> Result<()>) {
    use Layer::*;
    check_under(
        &under(stack, &[Crashtrace, Validation, Probe]).unwrapped_handles(),
        &under(stack, &[Validation, Probe]).unwrapped_handles(),
        scene,
    );
}

fn check_under(child: &Child, baseline: &Child, scene: fn() -> Result<()>) {
    harmless_under(child, baseline, scene);
    // On a busy machine, compiling a guarded shader would look like a stall.
    let child = child.clone().shader_cache().set("watchdog_ms", "100000");
    // A dump holds the application's shaders, not their guarded forms.
    for guard in ["suspects", "all"] {
        let child = child.clone().set("guard", guard);
        child.env(HOLD, "1").run(scene).assert_success().dump();
    }
    let guarded = child.set("guard", "all").env(STRAY, "1").run(scene);
    let unguarded = baseline.run(scene);
    let count = |outcome: &Outcome| outcome.assert_success().validation_messages().len();
    assert!(count(&guarded) <= count(&unguarded), "{guarded}");
}

/// A shader with an entry point of its own and a specialization constant.
struct Shader {
    stage: vk::ShaderStageFlags,
    /// As the report spells it.
    stage_name: &'static str,
    entry_point: CString,
    spirv: Vec<u8>,
    words: Vec<u32>,
}

impl Shader {
    /// `extension` is glslang's name for the stage.
    fn new(entry_point: &str, extension: &str, body: &str) -> Self {
        use vk::ShaderStageFlags as Stage;
        let (stage, stage_name) = match extension {
            "comp" => (Stage::COMPUTE, "compute"),
            "vert" => (Stage::VERTEX, "vertex"),
            "frag" => (Stage::FRAGMENT, "fragment"),
            "task" => (Stage::TASK_EXT, "task"),
            "mesh" => (Stage::MESH_EXT, "mesh"),
            "rgen" => (Stage::RAYGEN_KHR, "ray_generation"),
            "rmiss" => (Stage::MISS_KHR, "miss"),
            other => panic!("no stage {other}"),
        };
        // A module that merely declares an extension needs the device to have it.
        let unused = |line: &&str| {
            line.contains("mesh_shader") && !["task", "mesh"].contains(&extension)
                || line.contains("ray_tracing") && !extension.starts_with('r')
        };
        let prelude: Vec<_> = PRELUDE.lines().filter(|line| !unused(line)).collect();
        let source = format!("{}\n{body}\n", prelude.join("\n"));
        let spirv = compile(&format!("{entry_point}.{extension}"), entry_point, &source);
        Self {
            stage,
            stage_name,
            entry_point: CString::new(entry_point).unwrap(),
            words: words(&spirv),
            spirv,
        }
    }

    /// Stores its constant through the pushed address.
    fn storing(entry_point: &str, extension: &str) -> Self {
        Self::new(
            entry_point,
            extension,
            "void main() { target.value = SEED; }",
        )
    }

    fn code(&self) -> vk::ShaderModuleCreateInfo<'_> {
        vk::ShaderModuleCreateInfo::default().code(&self.words)
    }

    /// Without a module.
    fn stage_info(&self) -> vk::PipelineShaderStageCreateInfo<'_> {
        vk::PipelineShaderStageCreateInfo::default()
            .stage(self.stage)
            .name(&self.entry_point)
            .specialization_info(specialization())
    }

    fn with_module(&self, gpu: &Gpu) -> Result<vk::PipelineShaderStageCreateInfo<'_>> {
        Ok(self.stage_info().module(gpu.shader_module(&self.spirv)?))
    }
}

/// The value is not at the start of the data, so the layer has to follow the map.
fn specialization() -> &'static vk::SpecializationInfo<'static> {
    let data = Box::leak(Box::new([[0xff; 4], CONSTANT.to_ne_bytes()]));
    let map = &[vk::SpecializationMapEntry {
        constant_id: CONSTANT_ID,
        offset: 4,
        size: 4,
    }];
    Box::leak(Box::new(
        vk::SpecializationInfo::default()
            .map_entries(map)
            .data(data.as_flattened()),
    ))
}

/// Runs what `body` records, which stores the constant through the address in the push constants.
/// Returns the dump if the test wants the work held.
fn execute(gpu: &Gpu, body: impl FnOnce(&Commands, Push)) -> Result<Option<DumpFile>> {
    let trap = if is_stray() {
        Trap::new(gpu)
    } else {
        trap(gpu)
    }?;
    let frame = [gpu.record("frame", |c| body(c, Push::new().address(trap.address())))?];
    let dump = if std::env::var_os(HOLD).is_some() {
        Some(dump_in_trap(gpu, &trap, &frame)?)
    } else {
        trap.release()?;
        gpu.wait(gpu.submit(&frame)?)?;
        None
    };
    // SAFETY: the trap's page is accessible once released.
    let stored = unsafe { (trap.address() as *const u32).read_volatile() };
    if is_stray() {
        let finding = dumps_so_far().pop();
        assert_eq!(stored, finding.as_ref().map_or(CONSTANT, |_| 0));
        return Ok(finding);
    }
    assert_eq!(stored, CONSTANT);
    Ok(dump)
}

fn is_stray() -> bool {
    std::env::var_os(STRAY).is_some()
}

fn uses(dump: &DumpFile) -> Vec<ShaderUse> {
    let of = |object: crashtrace_dump::Object| match object.detail {
        Detail::Pipeline { shaders } => shaders,
        Detail::ShaderObject { shader } => vec![shader],
        _ => Vec::new(),
    };
    dump.snapshot().objects.into_iter().flat_map(of).collect()
}

/// The dump blames `command`, and holds exactly these shaders.
fn assert_blames(dump: Option<DumpFile>, command: &str, shaders: &[&Shader]) {
    if is_stray() {
        let dump = dump.expect("a guard's dump");
        let location = &dump.report["location"];
        assert_eq!(dump.suspects()[0]["command"], command);
        assert!(
            shaders
                .iter()
                .any(|it| location["shader"] == hash(&it.spirv))
        );
        return assert!(location["text"].to_string().contains("target.value"));
    }
    let Some(dump) = dump else { return };
    let report = &dump.report;
    let suspect = dump
        .suspects()
        .iter()
        .find(|suspect| suspect["command"] == command);
    let blamed = suspect.unwrap_or_else(|| panic!("{report:#}"))["shaders"]
        .as_array()
        .unwrap();
    assert_eq!(
        (blamed.len(), dump.shaders().len()),
        (shaders.len(), shaders.len()),
        "{report:#}"
    );
    for shader in shaders {
        let (hash, entry_point) = (hash(&shader.spirv), shader.entry_point.to_str().unwrap());
        assert!(
            blamed.contains(&hash.as_str().into()),
            "{entry_point}: {report:#}"
        );
        assert!(dump.entries[&format!("shaders/{hash}.spv")] == shader.spirv);
        let listed = report["shaders"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["hash"] == *hash)
            .unwrap();
        let found = ["stage", "entry_point", "debug_info"].map(|key| &listed[key]);
        assert_eq!(found, [shader.stage_name, entry_point, "embedded"]);

        let code = ShaderCode::Spirv { hash };
        let used = uses(&dump).into_iter().find(|it| it.code == code).unwrap();
        let constants: Vec<_> = used
            .specialization
            .into_iter()
            .map(|(id, value)| (id, value.0))
            .collect();
        assert_eq!(constants, [(CONSTANT_ID, CONSTANT.to_ne_bytes().to_vec())]);
    }
}

/// The dump blames the dispatch, and says with `word` why it has no code.
fn assert_no_code(dump: Option<DumpFile>, word: &str, entry_point: &CStr) {
    let Some(dump) = dump else { return };
    assert_eq!(dump.suspects()[0]["command"], "vkCmdDispatch");
    assert_eq!(dump.shaders(), [""; 0]);
    assert!(
        dump.report["missing"].to_string().contains(word),
        "{:#}",
        dump.report
    );
    let opaque = uses(&dump)
        .into_iter()
        .find(|it| !matches!(it.code, ShaderCode::Spirv { .. }));
    assert_eq!(
        opaque.unwrap().entry_point.as_bytes(),
        entry_point.to_bytes()
    );
}

//! What the rewriter writes is valid. That it finds what it should is tested through the layer.

#[path = "../../../shaderdb/tests/common/mod.rs"]
mod common;
mod corpus;
mod layouts;
mod refusals;
mod shapes;

use crashtrace_dump::ShaderStage;
use crashtrace_guard::Options;
use crashtrace_shaderdb::{EntryPoint, Module};

const FREE_SET: u32 = 7;

fn options(entry: &EntryPoint) -> Options {
    use ShaderStage::*;
    let stage = match entry.stage {
        "task" => Task,
        "mesh" => Mesh,
        "vertex" => Vertex,
        "tessellation_control" => TessellationControl,
        "tessellation_evaluation" => TessellationEvaluation,
        "geometry" => Geometry,
        "fragment" => Fragment,
        "compute" => Compute,
        "ray_generation" => RayGeneration,
        "intersection" => Intersection,
        "any_hit" => AnyHit,
        "closest_hit" => ClosestHit,
        "miss" => Miss,
        "callable" => Callable,
        _ => Other,
    };
    let mut options = Options::new(&entry.name, stage, 0x7f12_3456_7000, 1);
    options.context_set = Some(FREE_SET);
    options.loop_limit = 1000;
    (options.logs, options.chosen) = (Some(0x7f12_3460_0000), Some([1, 0, 0]));
    options
}

/// The flag for the oldest Vulkan that takes the module.
fn environment(module: &Module) -> &'static str {
    match module.to_bytes()[5] {
        0 => "--target-env vulkan1.0",
        1..=3 => "--target-env vulkan1.1",
        4 => "--target-env vulkan1.1spv1.4",
        5 => "--target-env vulkan1.2",
        _ => "--target-env vulkan1.3",
    }
}

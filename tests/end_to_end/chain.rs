//! Chains of layers in any order.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::json;

use crate::common::{Child, Driver, Stack, tools};
use crate::support::compile_c;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    Crashtrace,
    Validation,
    /// gfxreconstruct.
    Capture,
    /// `probe.c`.
    Probe,
    /// `sink.c`.
    Sink,
}

/// The loader's data folder that comes with this driver.
pub fn explicit_layers(driver: Driver) -> PathBuf {
    let prefix = if driver == Driver::Vk14 {
        tools()
    } else {
        "/usr".into()
    };
    prefix.join("share/vulkan/explicit_layer.d")
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Crashtrace => "VK_LAYER_crashtrace",
            Self::Validation => "VK_LAYER_KHRONOS_validation",
            Self::Capture => "VK_LAYER_LUNARG_gfxreconstruct",
            Self::Probe => "VK_LAYER_test_probe",
            Self::Sink => "VK_LAYER_test_sink",
        }
    }

    pub fn manifest(self, driver: Driver) -> PathBuf {
        static PROBE: OnceLock<PathBuf> = OnceLock::new();
        match self {
            Self::Crashtrace => crate::common::layer_dir().join("VkLayer_crashtrace.json"),
            Self::Validation => explicit_layers(driver).join("VkLayer_khronos_validation.json"),
            Self::Capture => explicit_layers(Driver::System).join("VkLayer_gfxreconstruct.json"),
            Self::Probe => PROBE.get_or_init(build_probe).clone(),
            Self::Sink => sink_library().with_extension("json"),
        }
    }
}

/// A child under exactly these layers, from the application down.
pub fn under(stack: impl Into<Stack>, layers: &[Layer]) -> Child {
    let stack = stack.into();
    let manifests = layers
        .iter()
        .map(|layer| layer.manifest(stack.validation()));
    let names: Vec<_> = layers.iter().map(|layer| layer.name()).collect();
    // `validation` only turns synchronisation validation on: the two lists below replace its own.
    Child::on(stack)
        .validation()
        .env("VK_LAYER_PATH", std::env::join_paths(manifests).unwrap())
        .env("VK_INSTANCE_LAYERS", names.join(":"))
}

fn build_probe() -> PathBuf {
    let extensions = ["VK_EXT_shader_module_identifier", "VK_KHR_pipeline_binary"];
    build(Layer::Probe, "probe", &extensions).with_extension("json")
}

pub fn sink_library() -> &'static Path {
    static SINK: OnceLock<PathBuf> = OnceLock::new();
    SINK.get_or_init(|| build(Layer::Sink, "sink", &[]))
}

/// Gives the library, with its manifest beside it.
fn build(layer: Layer, file: &str, extensions: &[&str]) -> PathBuf {
    let source = format!("tests/end_to_end/{file}.c");
    let library = compile_c(&source, &format!("lib{file}.so"), &["-shared", "-fPIC"]);
    let extension = |name| json!({ "name": name, "spec_version": "1" });
    let manifest = json!({ "file_format_version": "1.2.0", "layer": {
        "name": layer.name(), "type": "GLOBAL", "library_path": library,
        "api_version": "1.4.341", "implementation_version": "1", "description": "a test's layer",
        "device_extensions": extensions.iter().map(extension).collect::<Vec<_>>(),
    }});
    // Another test's loader may be reading the manifest, and must never find it half written.
    let draft = tempfile::NamedTempFile::new_in(library.parent().unwrap()).unwrap();
    std::fs::write(&draft, manifest.to_string()).unwrap();
    draft.persist(library.with_extension("json")).unwrap();
    library
}

//! The layer's settings and its manifest.
#![forbid(unsafe_code)]

mod breakpoint;
mod choices;
mod file;
#[doc(hidden)]
pub mod folders;
mod guard;
mod json;
mod page;
mod settings;
mod sources;
mod spelling;
mod table;

pub use breakpoint::{Breakpoint, is_same_file};
pub use choices::{
    BindingReports, CompiledCode, CpuStacks, DebugInfo, Embed, Log, MarkerBackend, Markers,
    Profile, Signals, Values,
};
pub use guard::Guard;
pub use json::manifest_json;
pub use page::settings_page;
pub use settings::Settings;
pub use sources::settings_file;
pub use table::{SETTINGS, Setting};

pub const LAYER_NAME: &str = "VK_LAYER_crashtrace";
pub const LAYER_DESCRIPTION: &str =
    "Turns a lost device into one file that names the command and the shader";
/// What the layer itself implements, with the version.
pub const INSTANCE_EXTENSION: (&str, u32) = ("VK_EXT_layer_settings", 2);
pub const DEVICE_EXTENSION: (&str, u32) = ("VK_EXT_tooling_info", 1);

/// Names an existing file to which the layer appends the path of each dump and a newline.
pub const DUMP_LIST_VARIABLE: &str = "CRASHTRACE_DUMP_LIST";
/// The same for the path of each module in a dump's CPU stacks, and a zero byte.
pub const MODULE_LIST_VARIABLE: &str = "CRASHTRACE_MODULE_LIST";

const ENABLE_VARIABLE: &str = "CRASHTRACE_ENABLE";
const DISABLE_VARIABLE: &str = "CRASHTRACE_DISABLE";

/// Whether `CRASHTRACE_DISABLE` is set. Any value counts, as it does for the loader, so that the
/// variable means the same however the layer came to be loaded.
pub fn disabled_by_environment() -> bool {
    std::env::var_os(DISABLE_VARIABLE).is_some()
}

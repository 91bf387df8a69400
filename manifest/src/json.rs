//! `VkLayer_crashtrace.json`.

use serde_json::{Value, json};

use crate::table::Kind;
use crate::{
    DEVICE_EXTENSION, DISABLE_VARIABLE, ENABLE_VARIABLE, INSTANCE_EXTENSION, LAYER_DESCRIPTION,
    LAYER_NAME, SETTINGS, Setting, Settings,
};

/// The manifest. A relative `library_path` is resolved from the manifest's folder.
///
/// One text serves as the implicit and as the explicit manifest. Register it as both: older
/// loaders do not let `VK_INSTANCE_LAYERS` turn on an implicit layer.
pub fn manifest_json(library_path: &str) -> String {
    let manifest = json!({
        "file_format_version": "1.2.0",
        "layer": {
            "name": LAYER_NAME,
            "type": "GLOBAL",
            "library_path": library_path,
            "api_version": "1.4.366",
            "implementation_version": "1",
            "description": LAYER_DESCRIPTION,
            "platforms": ["LINUX", "WINDOWS"],
            "instance_extensions": [{ "name": INSTANCE_EXTENSION.0, "spec_version": INSTANCE_EXTENSION.1.to_string() }],
            "device_extensions": [{
                "name": DEVICE_EXTENSION.0,
                "spec_version": DEVICE_EXTENSION.1.to_string(),
                "entrypoints": ["vkGetPhysicalDeviceToolPropertiesEXT"],
            }],
            "enable_environment": { ENABLE_VARIABLE: "1" },
            "disable_environment": { DISABLE_VARIABLE: "1" },
            "features": { "settings": SETTINGS.iter().map(describe).collect::<Vec<_>>() },
        },
    });
    format!("{manifest:#}\n")
}

/// In the schema of Vulkan Configurator.
fn describe(setting: &Setting) -> Value {
    let mut entry = json!({
        "key": setting.key,
        "env": setting.variable(),
        "label": setting.label,
        "description": format!("{}.", setting.summary),
        "type": null,
        "default": setting.default_text(),
    });
    match setting.kind {
        Kind::Word { choices, .. } => {
            entry["type"] = "ENUM".into();
            entry["flags"] = choices
                .iter()
                .map(|choice| {
                    let description = choice.meaning.replace('`', "");
                    json!({ "key": choice.word, "label": choice.word, "description": description })
                })
                .collect();
        }
        Kind::Milliseconds(field) => {
            entry["type"] = "INT".into();
            entry["default"] = (*field(&mut Settings::default())).into();
            entry["range"] = json!({ "min": 0 });
            entry["unit"] = "ms".into();
        }
        Kind::Count(field) => {
            entry["type"] = "INT".into();
            entry["default"] = (*field(&mut Settings::default())).into();
            entry["range"] = json!({ "min": 1 });
        }
        Kind::Folder(_) => entry["type"] = "SAVE_FOLDER".into(),
        Kind::Guard | Kind::Breakpoint | Kind::Folders(_) => entry["type"] = "STRING".into(),
    }
    entry
}

//! Recording on a real GPU: whether a replay gives what the GPU gave, and what the log costs.

mod cost;
mod specimens;

use std::ffi::{CStr, CString};

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::Gpu;

use crate::Args;

pub fn run(args: &Args) -> Result<bool> {
    match &args.specimens {
        Some(folder) => specimens::run(args, folder),
        None => cost::run(args).map(|()| true),
    }
}

/// Under crashtrace with these settings, or with none of them without it.
fn open(args: &Args, settings: &[(&CStr, &str)]) -> Result<Gpu> {
    const LAYER: &CStr = c"VK_LAYER_crashtrace";
    let values = settings.iter().map(|it| CString::new(it.1));
    let values = values.collect::<Result<Vec<_>, _>>()?;
    let pointers = Vec::from_iter(values.iter().map(|it| it.as_ptr()));
    let described = settings
        .iter()
        .zip(&pointers)
        .map(|((key, _), value)| vk::LayerSettingEXT {
            value_count: 1,
            p_values: std::ptr::from_ref(value).cast(),
            ..vk::LayerSettingEXT::default()
                .layer_name(LAYER)
                .setting_name(key)
                .ty(vk::LayerSettingTypeEXT::STRING)
        });
    let described = Vec::from_iter(described);
    let chain = vk::LayerSettingsCreateInfoEXT::default().settings(&described);
    match settings {
        [] => args.open(false),
        _ => args.open_under(Some(LAYER), (&raw const chain).cast()),
    }
}

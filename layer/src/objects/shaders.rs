//! Taking in SPIR-V, and describing one use of it.

use std::ffi::c_char;

use ash::vk;
use crashtrace_dump::{HexBytes, ShaderCode, ShaderStage, ShaderUse};
use crashtrace_shaderdb::{ShaderHash, Store};
use once_cell::sync::Lazy;

use super::Kind;
use crate::device::Device;
use crate::{chain, ffi};

/// One for the process: its devices often use the same shaders.
pub static STORE: Lazy<Store> = Lazy::new(Store::new);

/// # Safety
/// `code` points to `size` bytes.
pub unsafe fn take_in(device: &Device, code: *const u8, size: usize) -> ShaderHash {
    // SAFETY: the caller's promise.
    let code = unsafe { ffi::slice(code, size as u32) };
    let hash = STORE.insert(code);
    device.callbacks.on_shader_created(device, hash, code);
    hash
}

fn spirv(hash: ShaderHash) -> ShaderCode {
    ShaderCode::Spirv {
        hash: hash.to_string(),
    }
}

/// # Safety
/// `stage` is valid. With `from_binary`, its code is ignored, and may be garbage.
pub unsafe fn of_stage(
    device: &Device,
    stage: &vk::PipelineShaderStageCreateInfo,
    from_binary: bool,
) -> ShaderUse {
    // SAFETY: the caller's promise.
    unsafe {
        let chained_name = chain::find::<vk::DebugUtilsObjectNameInfoEXT>(stage.p_next);
        let mut name = chained_name.and_then(|info| ffi::text(info.p_object_name));
        let identifier =
            chain::find::<vk::PipelineShaderStageModuleIdentifierCreateInfoEXT>(stage.p_next);
        let code = if from_binary {
            ShaderCode::Binary
        } else if let Some(module) = device.objects.get(stage.module) {
            let state = module.state.lock();
            name = name.or_else(|| state.name.clone());
            if let Kind::ShaderModule(hash) = state.kind {
                spirv(hash)
            } else {
                ShaderCode::Unknown
            }
        } else if let Some(info) = identifier.filter(|info| info.identifier_size > 0) {
            ShaderCode::Identifier {
                identifier: HexBytes(ffi::slice(info.p_identifier, info.identifier_size).to_vec()),
            }
        } else if let Some(inline) = chain::find::<vk::ShaderModuleCreateInfo>(stage.p_next) {
            spirv(take_in(device, inline.p_code.cast(), inline.code_size))
        } else {
            ShaderCode::Unknown
        };
        ShaderUse {
            name,
            ..shader_use(stage.stage, stage.p_name, stage.p_specialization_info, code)
        }
    }
}

/// # Safety
/// `info` is valid.
pub unsafe fn of_shader_object(device: &Device, info: &vk::ShaderCreateInfoEXT) -> ShaderUse {
    // SAFETY: the caller's promise. A binary's entry point and specialization are ignored.
    unsafe {
        if info.code_type != vk::ShaderCodeTypeEXT::SPIRV {
            return shader_use(
                info.stage,
                std::ptr::null(),
                std::ptr::null(),
                ShaderCode::Binary,
            );
        }
        let code = spirv(take_in(device, info.p_code.cast(), info.code_size));
        shader_use(info.stage, info.p_name, info.p_specialization_info, code)
    }
}

unsafe fn shader_use(
    stage: vk::ShaderStageFlags,
    entry_point: *const c_char,
    specialization: *const vk::SpecializationInfo,
    code: ShaderCode,
) -> ShaderUse {
    // SAFETY: the callers pass null or valid pointers.
    let (entry_point, entries, data) = unsafe {
        let info = specialization.as_ref().copied().unwrap_or_default();
        (
            ffi::text(entry_point).unwrap_or_default(),
            ffi::slice(info.p_map_entries, info.map_entry_count),
            ffi::slice(info.p_data.cast::<u8>(), info.data_size as u32),
        )
    };
    let constant = |entry: &vk::SpecializationMapEntry| {
        let bytes = data.get(entry.offset as usize..)?.get(..entry.size)?;
        Some((entry.constant_id, HexBytes(bytes.to_vec())))
    };
    let specialization = entries.iter().filter_map(constant).collect();
    ShaderUse {
        stage: ShaderStage::from_bit(stage.as_raw()),
        entry_point,
        code,
        name: None,
        specialization,
    }
}

//! Tells `crashtrace doctor` what the layer has decided for a device.

use ash::vk;
use crashtrace_sdk::abi;
use serde_json::{Value, json};

use crate::crash::signals;
use crate::device::{self, Device, FaultExtension};
use crate::health;
use crate::hooks::Hook;
use crate::markers::Policy;

pub static HOOKS: [Hook; 1] = [Hook::new(
    abi::DESCRIBE_DEVICE_NAME,
    describe_device as abi::DescribeDevice as _,
)];

unsafe extern "system" fn describe_device(
    handle: vk::Device,
    out: *mut u8,
    capacity: usize,
) -> usize {
    // SAFETY: the caller passes a live device.
    let text = health::contain(|| unsafe { device::of(handle) }.map(|it| describe(it).to_string()));
    let text = text.flatten().unwrap_or_default();
    // SAFETY: `out` has room for `capacity` bytes.
    unsafe { std::ptr::copy_nonoverlapping(text.as_ptr(), out, text.len().min(capacity)) };
    text.len()
}

fn describe(device: &Device) -> Value {
    let capabilities = &device.capabilities;
    let family_gaps = (0..device.hardware.families.len() as u32).filter_map(|family| {
        let gap = Policy::choose(device, family, false).gap?;
        Some(format!("queue family {family}: {gap}"))
    });
    let gaps = capabilities.gaps.iter().cloned().chain(family_gaps);
    json!({
        "backend": capabilities.backend,
        "fault_extension": capabilities.fault.map(|fault| match fault {
            FaultExtension::Ext => "VK_EXT_device_fault",
            FaultExtension::Khr => "VK_KHR_device_fault",
        }),
        "dumps_on_signals": signals::is_watched(device),
        "guard_gap": capabilities.guard_gap.as_ref().or(capabilities.guard_skipped.as_ref()),
        "guards_vertex_stages": capabilities.guard_features.vertex_stores,
        "guards_fragment_stage": capabilities.guard_features.fragment_stores,
        "gaps": gaps.collect::<Vec<_>>(),
    })
}

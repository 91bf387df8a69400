//! Only Linux has dumps on fatal signals.

use crashtrace_manifest::Signals;

use crate::device::Device;
use crate::log;

pub fn is_watched(_: &Device) -> bool {
    false
}

pub fn watch(device: &Device, _earlier_threads: &[u64]) {
    if device.instance.settings.signals == Signals::On {
        log::warn("signals=on has no effect on this operating system");
    }
}

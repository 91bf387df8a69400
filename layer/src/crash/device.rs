//! A device with all that the layer keeps for it, and the list of them.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ash::vk;
use ash::vk::Handle;

use super::monitor::Monitor;
use super::registrations::Registrations;
use super::triggers::Crashes;
use super::{triggers, watchdog};
use crate::features::Features;
use crate::features::guard::findings::Urgency;
use crate::track::TrackedDevice;
use crate::vk::registry::dispatch_key;
use crate::vk::{Live, Registry, health};

static DEVICES: Registry<WatchedDevice> = Registry::new();

pub struct WatchedDevice {
    tracked: TrackedDevice,
    pub features: Features,
    pub monitor: Monitor,
    pub crashes: Crashes,
    pub callbacks: Registrations,
    this: Weak<Self>,
    process: u32,
}

impl WatchedDevice {
    /// `key` is the device's dispatch key.
    pub fn add(key: u64, tracked: TrackedDevice, features: Features) -> Arc<Self> {
        let device = Arc::new_cyclic(|this| Self {
            tracked,
            features,
            monitor: Monitor::default(),
            crashes: Crashes::default(),
            callbacks: Registrations::default(),
            this: this.clone(),
            process: std::process::id(),
        });
        DEVICES.insert(key, Arc::clone(&device));
        device
    }

    pub fn remove(key: u64) {
        DEVICES.remove(key);
    }

    /// # Safety
    /// `handle` is null, or a device, queue or command buffer that is alive during `'a`.
    #[inline]
    pub unsafe fn of<'a>(handle: impl Handle) -> Option<Live<'a, Self>> {
        // SAFETY: only vkDestroyDevice removes the entry and destroys the device, and that ends the handle.
        unsafe { Some(Live::new(DEVICES.get(dispatch_key(handle)?)?)) }
    }

    /// Without those that a fork has inherited: their threads, and the driver's, did not come along.
    pub fn all() -> Vec<Arc<Self>> {
        let mut all = DEVICES.all();
        all.retain(|device| device.process == std::process::id());
        all
    }

    pub fn share(&self) -> Option<Arc<Self>> {
        self.this.upgrade()
    }

    /// Dumps, if this is the loss, before the application hears of it.
    #[inline]
    pub fn check(&self, call: &str, result: vk::Result) -> vk::Result {
        if result == vk::Result::ERROR_DEVICE_LOST {
            triggers::on_loss(self, call);
        }
        result
    }

    /// For the end of the device or, with `ending`, of the process.
    pub fn wind_down(&self, ending: Option<&str>, limit: Duration) {
        health::contain(|| watchdog::last_look(self, ending));
        triggers::on_findings(self, Urgency::Now);
        self.features.finish(self);
        self.monitor.stop();
        self.crashes.wait_for_dumps();

        self.monitor.join(limit);
    }
}

impl Deref for WatchedDevice {
    type Target = TrackedDevice;

    #[inline]
    fn deref(&self) -> &TrackedDevice {
        &self.tracked
    }
}

#[cfg(test)]
mod tests {
    /// `vkCreateDevice` moves one several times, on a stack that may be a small thread's.
    #[test]
    fn a_device_is_small() {
        let size = size_of::<super::WatchedDevice>();
        assert!(size <= 8 << 10, "{size} bytes");
    }
}

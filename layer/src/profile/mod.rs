//! Profiling: GPU timestamps, and what the driver made of pipelines. `docs/profiling.md` gives the reasons.
//!
//! `recorder` puts timestamps into the application's command buffers. `submit` puts each batch between
//! two of the layer's own, which reset the queries and copy the results to mapped memory. So `collect`
//! only reads memory, and a buffer can be submitted again before its last run has been read.

mod calibration;
mod collect;
pub mod compiled;
pub mod passes;
mod pipelines;
mod queries;
mod readout;
pub mod recorder;
mod replay;
pub mod submit;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ash::vk::{self, QueueFlags};
use crashtrace_manifest::Profile;
use parking_lot::Mutex;

use crate::device::Device;
use crate::{chain, ffi, health};
use calibration::Calibration;
use collect::{Collector, Lane};
pub use collect::{after_wait, finish};
pub use pipelines::{Pipelines, add_to_dump};

/// What a queue family can do for the profiler.
#[derive(Clone, Copy)]
struct Family {
    valid_bits: u32,
    /// Why nothing can be timed on it.
    gap: Option<&'static str>,
    has_several_queues: bool,
}

/// A device has one only while it is profiled.
pub struct Profiler {
    times_each_action: bool,
    period: f32,
    families: Vec<Family>,
    calibration: Calibration,
    views: passes::Views,
    queries: queries::Pools,
    /// Apart, so that recordings cannot take the queries without which theirs are not reset.
    readout_queries: queries::Pools,
    pages: readout::Pages,
    lanes: Mutex<Vec<Arc<Lane>>>,
    collector: Mutex<Collector>,
    /// The collecting thread is to end.
    finished: AtomicBool,
    failed: AtomicBool,
}

/// Starts profiling, if the settings ask for it.
///
/// # Safety
/// The device has just been created from `info`.
pub unsafe fn start(device: &Arc<Device>, info: &vk::DeviceCreateInfo) {
    let mode = device.instance.settings.profile;
    if mode == Profile::Off {
        return;
    }
    // SAFETY: the caller's promise.
    let (properties, families, calibration) = unsafe {
        (
            (device.instance.next).get_physical_device_properties(device.hardware.handle),
            families(device, info),
            Calibration::new(device),
        )
    };
    let profiler = Profiler {
        times_each_action: mode == Profile::Actions,
        period: properties.limits.timestamp_period,
        families,
        collector: Mutex::new(Collector::new(device, &calibration)),
        calibration,
        views: Default::default(),
        queries: Default::default(),
        readout_queries: Default::default(),
        pages: Default::default(),
        lanes: Default::default(),
        finished: AtomicBool::new(false),
        failed: AtomicBool::new(false),
    };
    _ = device.profiler.set(Box::new(profiler));
    collect::start(device);
}

unsafe fn families(device: &Device, info: &vk::DeviceCreateInfo) -> Vec<Family> {
    // SAFETY: as for `start`.
    let (families, queues, group) = unsafe {
        (
            (device.instance.next)
                .get_physical_device_queue_family_properties(device.hardware.handle),
            ffi::slice(info.p_queue_create_infos, info.queue_create_info_count),
            chain::find::<vk::DeviceGroupDeviceCreateInfo>(info.p_next),
        )
    };
    let describe = |(index, family): (u32, &vk::QueueFamilyProperties)| {
        let gap = if group.is_some_and(|group| group.physical_device_count > 1) {
            Some("the device is a group of several GPUs")
        } else if family.timestamp_valid_bits == 0 {
            Some("its queue family has no timestamps")
        } else if !(family.queue_flags).intersects(QueueFlags::GRAPHICS | QueueFlags::COMPUTE) {
            Some("a transfer or video queue cannot copy the results of queries")
        } else {
            None
        };
        let own = (queues.iter()).filter(|queue| queue.queue_family_index == index);
        Family {
            valid_bits: family.timestamp_valid_bits,
            gap,
            has_several_queues: own.map(|queue| queue.queue_count).sum::<u32>() > 1,
        }
    };
    (0..).zip(&families).map(describe).collect()
}

/// Runs the profiler's work, unless there is none or it has failed before.
#[inline]
fn with<T>(device: &Device, work: impl FnOnce(&Profiler) -> T) -> Option<T> {
    let profiler = device.profiler.get()?;
    if profiler.failed.load(Relaxed) {
        return None;
    }
    let outcome = health::contain(|| work(profiler));
    if outcome.is_none() {
        profiler.failed.store(true, Relaxed);
    }
    outcome
}

/// # Safety
/// The device is about to be destroyed, and no other thread uses it.
pub unsafe fn destroy(device: &Device) {
    let Some(profiler) = device.profiler.get() else {
        return;
    };
    // SAFETY: the caller's promise. The layer's command buffers end before the batches that hold them.
    unsafe {
        for lane in profiler.lanes.lock().drain(..) {
            lane.supply.lock().destroy(device);
        }
        profiler.pages.destroy(device);
        profiler.queries.destroy(device);
        profiler.readout_queries.destroy(device);
    }
}

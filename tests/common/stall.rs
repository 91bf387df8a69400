//! The smallest frame with a culprit: three dispatches between barriers.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Buffer, Gpu, Options, Pipeline, Push, Sim, Submit, shaders};
use serde_json::json;

use super::DumpFile;

pub struct Stage {
    pub gpu: Gpu,
    pub store: Pipeline,
    pub scratch: Buffer,
}

impl Stage {
    pub fn new() -> Result<Self> {
        Self::with(&Options::default())
    }

    /// The shader has already run once, so the driver has compiled it.
    pub fn with(options: &Options) -> Result<Self> {
        let gpu = Gpu::new(options)?;
        let stage = Self {
            store: gpu.compute("store", shaders::STORE_COMP, &[])?,
            scratch: gpu.buffer("scratch", 4096)?,
            gpu,
        };
        stage
            .gpu
            .wait_patiently(stage.submit(stage.scratch.address)?)?;
        Ok(stage)
    }

    /// The dispatch labelled `culprit` stores to `address`.
    pub fn record(&self, address: u64) -> Result<vk::CommandBuffer> {
        let scratch = self.scratch.address;
        Ok(self.gpu.record("frame", |c| {
            for (label, address) in [
                ("before", scratch),
                ("culprit", address),
                ("after", scratch),
            ] {
                c.full_barrier().label(label, |c| {
                    let push = Push::new().address(address).word(1);
                    c.bind(&self.store)
                        .push(&self.store, push)
                        .dispatch(1, 1, 1);
                });
            }
        })?)
    }

    pub fn submit(&self, address: u64) -> Result<vk::Fence> {
        Ok(self.gpu.submit(&[self.record(address)?])?)
    }

    /// Submits a frame, and returns once the sim layer has stalled it at the culprit.
    pub fn stall_simulated(&self) -> Result<(Sim<'_>, vk::Fence)> {
        let sim = Sim::of(&self.gpu)?;
        sim.stall_after(1);
        let fence = self.submit(self.scratch.address)?;
        sim.wait_until_stalled()?;
        Ok((sim, fence))
    }
}

#[track_caller]
pub fn assert_blames_culprit(dump: &DumpFile) {
    let labels: Vec<_> = dump.suspects().iter().map(|s| &s["labels"]).collect();
    assert_eq!(labels, [&json!(["culprit"])], "{:#}", dump.report);
}

/// The core commands that may return the loss.
pub const CALLS_THAT_LOSE: [&str; 11] = [
    "vkQueueSubmit",
    "vkQueueSubmit2",
    "vkQueueBindSparse",
    "vkQueueWaitIdle",
    "vkDeviceWaitIdle",
    "vkGetFenceStatus",
    "vkWaitForFences",
    "vkGetEventStatus",
    "vkGetSemaphoreCounterValue",
    "vkWaitSemaphores",
    "vkGetQueryPoolResults",
];

/// Makes one of them, after `Sim::lose_in`.
pub fn make_call(gpu: &Gpu, call: &str, fence: vk::Fence) -> Result<Result<(), vk::Result>> {
    let (device, semaphore) = (&gpu.device, gpu.timeline("timeline", 0)?);
    let wait = vk::SemaphoreWaitInfo::default()
        .semaphores(std::slice::from_ref(&semaphore))
        .values(&[1]);
    let queries = vk::QueryPoolCreateInfo::default()
        .query_type(vk::QueryType::TIMESTAMP)
        .query_count(1);
    let submit = |sync2| {
        gpu.submit_with(Submit {
            sync2,
            ..Submit::default()
        })
    };
    // SAFETY: every object is alive, and the sim layer returns the loss before the driver is called.
    Ok(unsafe {
        match call {
            "vkQueueSubmit" => submit(false),
            "vkQueueSubmit2" => submit(true),
            "vkQueueBindSparse" => device.queue_bind_sparse(gpu.queue, &[], vk::Fence::null()),
            "vkQueueWaitIdle" => device.queue_wait_idle(gpu.queue),
            "vkDeviceWaitIdle" => device.device_wait_idle(),
            "vkGetFenceStatus" => device.get_fence_status(fence).map(drop),
            "vkWaitForFences" => gpu.wait(fence),
            "vkGetEventStatus" => device.get_event_status(gpu.event("event")?).map(drop),
            "vkGetSemaphoreCounterValue" => device.get_semaphore_counter_value(semaphore).map(drop),
            "vkWaitSemaphores" => device.wait_semaphores(&wait, u64::MAX),
            "vkGetQueryPoolResults" => {
                let pool = device.create_query_pool(&queries, None)?;
                device.get_query_pool_results(pool, 0, &mut [0u32], Default::default())
            }
            _ => unreachable!("{call}"),
        }
    })
}

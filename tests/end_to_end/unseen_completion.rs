//! The application learns that work is over in a way that the layer does not watch, and then frees
//! what that work used.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Sim, Submit};

use crate::common::{Child, Stage};
use crate::support::request_dump;

const ROUNDS: usize = 60;

#[test]
fn a_buffer_freed_after_an_event_a_query_or_a_store_had_no_work_pending() {
    let child = Child::new().sim("offer", "").set("watchdog_ms", "0");
    let outcome = child.run(free_after_each);
    let objects = outcome.assert_success().dump().snapshot().objects;
    let frees: Vec<_> = objects
        .iter()
        .filter_map(|it| it.destroyed.as_ref())
        .collect();
    assert_eq!(frees.len(), ROUNDS);
    // A free does not wait for the layer's thread, which may be in the middle of the same poll.
    let early = frees.iter().filter(|free| !free.pending.is_empty()).count();
    assert!(
        early <= ROUNDS / 10,
        "{early} of {ROUNDS} look freed in use"
    );
}

fn free_after_each() -> Result<()> {
    let stage = Stage::new()?;
    let (gpu, device) = (&stage.gpu, &stage.gpu.device);
    let info = vk::QueryPoolCreateInfo::default()
        .query_type(vk::QueryType::TIMESTAMP)
        .query_count(1);
    let end = vk::PipelineStageFlags::BOTTOM_OF_PIPE;
    for round in 0..ROUNDS {
        let (buffer, event) = (gpu.buffer("upload", 4096)?, gpu.event("done")?);
        // SAFETY: the info is complete, and the objects outlive the work.
        unsafe {
            let queries = gpu.own(device.create_query_pool(&info, None)?, "");
            let tell = gpu.record("tell", |c| {
                device.cmd_reset_query_pool(c.handle, queries, 0, 1);
                device.cmd_write_timestamp(c.handle, end, queries, 0);
                device.cmd_set_event(c.handle, event, end);
            })?;
            gpu.submit_with(Submit {
                buffers: &[stage.record(buffer.address)?, tell],
                fence: if round % 2 == 0 {
                    gpu.fence("unread")?
                } else {
                    vk::Fence::null()
                },
                ..Submit::default()
            })?;
            Sim::of(gpu)?.wait_until_idle();
            match round % 3 {
                0 => assert!(device.get_event_status(event)?),
                1 => device.get_query_pool_results(queries, 0, &mut [0u32], Default::default())?,
                _ => assert_eq!(buffer.read(0), 1),
            }
        }
        gpu.destroy(buffer.handle);
    }
    request_dump(gpu).map(drop)
}

//! Many threads that create, record, submit and destroy at once, with and without dumps among them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Gpu, Push, shaders};

use super::{MODES, harmless};
use crate::common::Child;
use crate::support::{gpu, request_dump};

on_every_stack! {
    threads_share_a_device, vk14_threads_share_a_device: |stack| harmless(stack, || work(&gpu()?, 10));
    dumps_do_not_disturb_threads, vk14_dumps_do_not_disturb_threads: |stack| {
        for mode in MODES {
            let outcome = Child::on(stack).set("markers", mode).run(work_among_dumps);
            for dump in &outcome.assert_success().dumps {
                let kind = dump.report["verdict"]["kind"].as_str().unwrap();
                assert!(["unknown", "no_command_running", "long_running"].contains(&kind), "{:#}", dump.report);
            }
            assert!(!outcome.dumps.is_empty() && !outcome.stderr.contains("internal error"), "{outcome}");
        }
    };
}

fn work(gpu: &Gpu, rounds: u32) -> Result<()> {
    let store = gpu.compute("store", shaders::STORE_COMP, &[])?;
    let queue = Mutex::new(());
    let round = |value: u32| -> Result<()> {
        let target = gpu.buffer("target", 4)?;
        let module = gpu.shader_module(shaders::BUSY_COMP)?;
        // SAFETY: the infos are complete, and the pool is this thread's alone.
        let (pool, handle) = unsafe {
            let pool = gpu.own(
                gpu.device.create_command_pool(&Default::default(), None)?,
                "",
            );
            let info = vk::CommandBufferAllocateInfo::default()
                .command_pool(pool)
                .command_buffer_count(1);
            (pool, gpu.device.allocate_command_buffers(&info)?[0])
        };
        gpu.record_into(
            handle,
            vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT,
            None,
            |c| {
                c.bind(&store);
                for value in [0, value] {
                    c.full_barrier()
                        .push(&store, Push::new().address(target.address).word(value));
                    c.dispatch(1, 1, 1);
                }
            },
        )?;
        let fence = queue.lock().map(|_turn| gpu.submit(&[handle])).unwrap()?;
        gpu.wait(fence)?;
        assert_eq!(target.read(0), value);
        gpu.destroy(fence);
        gpu.destroy(pool);
        gpu.destroy(module);
        gpu.destroy_buffer(target);
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| (1..=rounds).try_for_each(round)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

fn work_among_dumps() -> Result<()> {
    let gpu = gpu()?;
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| while request_dump(&gpu).map(|_| !done.load(SeqCst)).unwrap() {});
        let result = work(&gpu, 100);
        done.store(true, SeqCst);
        result
    })
}

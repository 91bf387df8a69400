//! Labels and object names, as they reach the report.

use anyhow::Result;
use ash::vk::{self, Handle};
use crashtrace_scenes::{Options, Push, Trap, shaders};
use serde_json::json;

use crate::common::{Child, Driver};
use crate::support::{crashtrace, dump_in_trap, gpu, gpu_with, tool};

on_both_drivers! {
    labels_nest_across_queue_buffers_and_secondaries, vk14_labels_nest_across_queue_buffers_and_secondaries: nested;
    debug_marker_labels_and_names, vk14_debug_marker_labels_and_names: debug_marker;
}

fn nested(driver: Driver) {
    let outcome = Child::on(driver).validation().run(|| {
        let gpu = gpu()?;
        let (trap, store) = (
            Trap::new(&gpu)?,
            gpu.compute("old name", shaders::STORE_COMP, &[])?,
        );
        let queue_label = |text| vk::DebugUtilsLabelEXT::default().label_name(text);
        // SAFETY: one thread uses the queue.
        unsafe {
            gpu.debug_utils
                .queue_begin_debug_utils_label(gpu.queue, &queue_label(c"loading"));
            gpu.debug_utils.queue_end_debug_utils_label(gpu.queue);
            gpu.debug_utils
                .queue_begin_debug_utils_label(gpu.queue, &queue_label(c"queue"));
            gpu.debug_utils
                .queue_insert_debug_utils_label(gpu.queue, &queue_label(c"inserted"));
        }
        gpu.name(gpu.queue, "main queue");
        // Finished and freed long before the crash, with its label still open.
        gpu.run(|c| _ = c.begin_label("frame").begin_label("closed later"))?;

        let secondary = gpu.command_buffer("secondary", vk::CommandBufferLevel::SECONDARY)?;
        gpu.record_into(secondary, Default::default(), None, |c| {
            c.label("ünïcode \x1b[2J\nline", |c| {
                c.bind(&store)
                    .push(&store, Push::new().address(trap.address()).word(1))
                    .dispatch(1, 1, 1);
            });
        })?;
        // Alone in its buffer: lavapipe 22.3 corrupts its heap if a label begins after this end.
        let closes = gpu.record("closes", |c| _ = c.end_label())?;
        let first = gpu.record("first", |c| _ = c.begin_label("simulation"))?;
        let second = gpu.record("second", |c| {
            _ = c
                .label("sibling", |_| {})
                .label("particles", |c| _ = c.execute(&[secondary]))
        })?;
        gpu.name(store.handle, "new name");
        dump_in_trap(&gpu, &trap, &[closes, first, second]).map(drop)
    });
    let dump = outcome.assert_success().dump();
    let suspect = &dump.suspects()[0];
    assert_eq!(
        suspect["labels"],
        json!([
            "queue",
            "frame",
            "simulation",
            "particles",
            "ünïcode \x1b[2J\nline"
        ])
    );
    assert_eq!(suspect["pipeline"], "new name");
    assert_eq!(
        dump.snapshot().queues[0].name.as_deref(),
        Some("main queue")
    );
    let text = tool(crashtrace().arg("report").arg(&dump.path));
    assert!(text.contains("ünïcode") && !text.contains('\x1b'), "{text}");
}

/// lavapipe lacks the extension; the validation layer below offers it.
#[allow(deprecated, reason = "applications still use it")]
fn debug_marker(driver: Driver) {
    fn scene() -> Result<()> {
        let gpu = gpu_with(&Options {
            instance_extensions: &[ash::ext::debug_report::NAME],
            device_extensions: &[ash::ext::debug_marker::NAME],
            ..Options::default()
        })?;
        let markers = ash::ext::debug_marker::Device::new(&gpu.instance, &gpu.device);
        let (trap, store) = (Trap::new(&gpu)?, gpu.compute("", shaders::STORE_COMP, &[])?);
        let name = vk::DebugMarkerObjectNameInfoEXT::default()
            .object_type(vk::DebugReportObjectTypeEXT::PIPELINE)
            .object(store.handle.as_raw())
            .object_name(c"marked");
        // SAFETY: the pipeline is alive, and the buffer is being recorded.
        let frame = unsafe {
            markers.debug_marker_set_object_name(&name)?;
            gpu.record("frame", |c| {
                markers.cmd_debug_marker_begin(
                    c.handle,
                    &vk::DebugMarkerMarkerInfoEXT::default().marker_name(c"pass"),
                );
                c.bind(&store)
                    .push(&store, Push::new().address(trap.address()).word(1))
                    .dispatch(1, 1, 1);
                markers.cmd_debug_marker_end(c.handle);
            })?
        };
        dump_in_trap(&gpu, &trap, &[frame]).map(drop)
    }
    let outcome = Child::on(driver).validation().run(scene);
    let suspect = &outcome.assert_success().dump().suspects()[0];
    assert_eq!(
        (&suspect["labels"], &suspect["pipeline"]),
        (&json!(["pass"]), &json!("marked"))
    );
}

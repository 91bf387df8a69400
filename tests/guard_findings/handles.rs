//! Bad descriptors that all invocations share, that are passed to functions, or that are buffers.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Gpu, Push};
use serde_json::json;

use crate::cases::textures;
use crate::common::Driver;
use crate::support::{compile, finding_in, findings, guarded, line_of, run, shader};

const CASES: [(&str, u32); 3] = [("passed", 4), ("past the array", 1 << 24), ("buffer", 0)];

fn scene(_: &str) -> Result<()> {
    let gpu = Gpu::cpu()?;
    let (images, results) = (textures(&gpu)?, gpu.buffer("results", 12)?);
    let layout = gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER; 2], Default::default())?;
    let sets = [images.1, gpu.descriptor_set("buffers", layout)?];
    gpu.write_storage_buffer(sets[1], 0, &results);
    let pipeline = gpu.compute("handles", &shader()?, &[images.0, layout])?;
    gpu.run(|c| {
        let (point, layout) = (pipeline.bind_point, pipeline.layout);
        // SAFETY: the buffer is being recorded, and the sets fit the layout.
        unsafe {
            gpu.device
                .cmd_bind_descriptor_sets(c.handle, point, layout, 0, &sets, &[])
        };
        for (kind, (label, slot)) in (0..).zip(CASES) {
            c.bind(&pipeline)
                .push(&pipeline, Push::new().word(slot).word(kind));
            c.label(label, |c| _ = c.dispatch(1, 1, 1)).full_barrier();
        }
    })?;
    assert_eq!([0, 1, 2].map(|at| results.read(at)), [2, 1, 1]);
    Ok(())
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_bad_descriptor_is_found_where_it_is_used() {
    let outcome = run(
        guarded(Driver::Vk14),
        &compile("handles.comp").to_bytes(),
        "",
        scene,
    );
    assert_eq!(findings(&outcome).len(), 3, "{outcome}");
    let summaries = [
        "used set 0 binding 0 element 4, which was never written",
        "used element 16777216 of set 0 binding 0, which has 8 descriptors",
        "used set 1 binding 1 element 0, which was never written",
    ];
    for ((label, _), summary) in CASES.into_iter().zip(summaries) {
        let finding = finding_in(&outcome, label);
        assert_eq!(finding["kind"], "bad_descriptor");
        assert_eq!(
            finding["summary"],
            json!(format!("vkCmdDispatch in \"{label}\" {summary}"))
        );
        assert_eq!(finding["location"]["line"], line_of("handles.comp", label));
    }
}

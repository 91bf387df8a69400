//! Every way to record, under validation: secondaries, suspended passes, multiview, own queries.

use anyhow::{Result, ensure};
use ash::vk::{
    self, CommandBufferLevel as Level, CommandBufferUsageFlags as Usage, RenderingFlags,
};
use crashtrace_scenes::{Commands, Gpu, Image, Options, Target};

use crate::support::*;

const SECONDARIES: RenderingFlags = RenderingFlags::CONTENTS_SECONDARY_COMMAND_BUFFERS;

fn secondary(
    gpu: &Gpu,
    usage: Usage,
    inside: Option<&Target>,
    body: impl FnOnce(&Commands),
) -> Result<vk::CommandBuffer> {
    let handle = gpu.command_buffer("secondary", Level::SECONDARY)?;
    gpu.record_into(handle, usage, inside, body)?;
    Ok(handle)
}

fn secondaries() -> Result<()> {
    let gates = Gates::with(&Options::default(), |gpu| {
        gpu.render_pass_target("target", 8)
    })?;
    let (gpu, target) = (&gates.gpu, &gates.target);
    let drawing = |name, usage| {
        secondary(gpu, usage, Some(target), |c| {
            _ = c.label(name, |c| gates.draw(c))
        })
    };
    let computing = |name, usage| {
        secondary(gpu, usage, None, |c| {
            _ = c.label(name, |c| gates.dispatch(c))
        })
    };
    let [first, second] = [
        drawing("first", Usage::empty())?,
        drawing("second", Usage::empty())?,
    ];
    let shared_draw = drawing("shared draw", Usage::SIMULTANEOUS_USE)?;
    let once = computing("once", Usage::empty())?;
    let twice = computing("twice", Usage::SIMULTANEOUS_USE)?;
    let frame = gpu.record("frame", |c| {
        c.label("compute", |c| _ = c.execute(&[once, twice, twice]));
        for (name, buffers) in [("own", [first, second]), ("shared", [shared_draw; 2])] {
            c.full_barrier().label(name, |c| {
                c.begin_pass(target, SECONDARIES)
                    .execute(&buffers)
                    .end_pass(target);
            });
        }
    })?;
    [1, 3, 5, 7]
        .into_iter()
        .try_for_each(|slow| gates.play(&[frame], slow))
}

on_both!(
    secondaries_are_timed,
    vk14_secondaries_are_timed,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], secondaries);
        profile.outcome.assert_clean();
        for path in [
            "compute",
            "compute > once",
            "own > second",
            "own > render pass 1 (8x8)",
            "shared",
        ] {
            profile.assert_timed(path, 4);
            profile.assert_slow(path);
        }
        profile.assert_slow("compute > twice");
        // The timestamps of its first run are overwritten, and those of its neighbours serve.
        profile.assert_timed("compute > twice", 8);
        profile.assert_untimed("shared > shared draw", 8, "could run twice in one pass");
    }
);

fn suspended_pass() -> Result<()> {
    let gates = Gates::new()?;
    let (gpu, target) = (&gates.gpu, &gates.target);
    let (suspending, resuming) = (RenderingFlags::SUSPENDING, RenderingFlags::RESUMING);
    let piece = |c: &Commands, name, flags| {
        c.begin_pass(target, flags)
            .label(name, |c| gates.draw(c))
            .end_pass(target);
    };
    let middle = secondary(gpu, Usage::empty(), None, |c| {
        piece(c, "middle", resuming | suspending)
    })?;
    let buffers = [
        gpu.record("first", |c| piece(c.full_barrier(), "first", suspending))?,
        gpu.record("empty", |_| {})?,
        gpu.record("middle", |c| _ = c.execute(&[middle]))?,
        gpu.record("last", |c| piece(c, "last", resuming))?,
    ];
    [1, 2, 3]
        .into_iter()
        .try_for_each(|slow| gates.play(&buffers, slow))
}

on_both!(
    a_suspended_pass_is_one_region,
    vk14_a_suspended_pass_is_one_region,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], suspended_pass);
        profile.outcome.assert_clean();
        for path in ["first", "middle", "last", "render pass 1 (8x8)"] {
            profile.assert_timed(path, 3);
            profile.assert_slow(path);
        }
    }
);

/// Passes with no attachments: three views in the first subpass, and two in the second.
fn multiview() -> Result<()> {
    let mut feature = vk::PhysicalDeviceMultiviewFeatures::default().multiview(true);
    let device_next = (&raw mut feature).cast();
    let gpu = Gpu::new(&Options {
        device_next,
        ..Options::default()
    })?;
    let (device, area) = (
        &gpu.device,
        vk::Extent2D::default().width(8).height(8).into(),
    );
    let subpasses = [vk::SubpassDescription::default(); 2];
    let mut views = vk::RenderPassMultiviewCreateInfo::default().view_masks(&[0b111, 0b101]);
    let info = vk::RenderPassCreateInfo::default()
        .subpasses(&subpasses)
        .push_next(&mut views);
    // SAFETY: the infos are complete, and each command is allowed where it is recorded.
    unsafe {
        let pass = gpu.own(device.create_render_pass(&info, None)?, "views");
        let info = vk::FramebufferCreateInfo::default()
            .render_pass(pass)
            .width(8)
            .height(8)
            .layers(1);
        let framebuffer = gpu.own(device.create_framebuffer(&info, None)?, "views");
        let image = Image {
            side: 8,
            handle: Default::default(),
            view: Default::default(),
            memory: Default::default(),
        };
        let target = Target {
            image,
            render_pass: pass,
            framebuffer,
        };
        let stages = [
            crashtrace_scenes::shaders::FULLSCREEN_VERT,
            crashtrace_scenes::shaders::FLAT_FRAG,
        ];
        let pipeline = gpu.graphics("flat", stages, &target, &[])?;
        let draws = |c: &Commands| {
            for _ in 0..30 {
                c.label("eye", |c| _ = c.bind(&pipeline).draw(3, 1));
            }
        };
        let inherited = secondary(&gpu, Usage::empty(), Some(&target), draws)?;
        let frame = gpu.record("frame", |c| {
            let begin = vk::RenderPassBeginInfo::default()
                .render_pass(pass)
                .framebuffer(framebuffer)
                .render_area(area);
            for contents in [
                vk::SubpassContents::INLINE,
                vk::SubpassContents::SECONDARY_COMMAND_BUFFERS,
            ] {
                device.cmd_begin_render_pass(c.handle, &begin, contents);
                match contents {
                    vk::SubpassContents::INLINE => draws(c),
                    _ => _ = c.execute(&[inherited]),
                }
                device.cmd_next_subpass(c.handle, vk::SubpassContents::INLINE);
                c.label("second subpass", |_| {});
                device.cmd_end_render_pass(c.handle);
            }
            let rendering = vk::RenderingInfo::default()
                .render_area(area)
                .view_mask(0b11);
            device.cmd_begin_rendering(c.handle, &rendering);
            c.label("dynamic", |_| {});
            device.cmd_end_rendering(c.handle);
        })?;
        (0..2).try_for_each(|_| gpu.wait(gpu.submit(&[frame])?))?;
    }
    Ok(())
}

on_both!(
    multiview_takes_a_query_for_each_view,
    vk14_multiview_takes_a_query_for_each_view,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], multiview);
        let messages = profile.outcome.assert_success().validation_messages();
        let is_the_scenes_own = |message: &&str| message.contains("OutputNotConsumed");
        assert!(messages.iter().all(is_the_scenes_own), "{messages:#?}");
        for (path, count) in [
            ("eye", 120),
            ("second subpass", 4),
            ("dynamic", 2),
            ("render pass 3 (8x8)", 2),
        ] {
            profile.assert_timed(path, count);
        }
    }
);

/// Prints what its own timestamps around the slow dispatch say.
fn own_queries() -> Result<()> {
    let gates = Gates::new()?;
    let (gpu, device) = (&gates.gpu, &gates.gpu.device);
    let (mut ticks, mut samples) = ([0u64; 2], [0u64]);
    // SAFETY: the infos are complete, and each query is reset before it is written, and then read.
    unsafe {
        let [stamps, occlusion] =
            [vk::QueryType::TIMESTAMP, vk::QueryType::OCCLUSION].map(|kind| {
                let info = vk::QueryPoolCreateInfo::default()
                    .query_type(kind)
                    .query_count(2);
                gpu.own(device.create_query_pool(&info, None).unwrap(), "own")
            });
        let frame = gpu.record("frame", |c| {
            let stamp = |query| {
                device.cmd_write_timestamp(
                    c.handle,
                    vk::PipelineStageFlags::BOTTOM_OF_PIPE,
                    stamps,
                    query,
                )
            };
            for pool in [stamps, occlusion] {
                device.cmd_reset_query_pool(c.handle, pool, 0, 2);
            }
            stamp(0);
            c.label("measured", |c| gates.dispatch(c)).full_barrier();
            stamp(1);
            c.pass(&gates.target, |c| {
                // Lavapipe 22 crashes if a query begins with no pipeline bound.
                c.bind(&gates.graphics);
                device.cmd_begin_query(c.handle, occlusion, 0, Default::default());
                c.label("counted", |c| gates.draw(c))
                    .label("counted", |c| gates.draw(c));
                device.cmd_end_query(c.handle, occlusion, 0);
            });
        })?;
        gates.play(&[frame], 1)?;
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        device.get_query_pool_results(stamps, 0, &mut ticks, flags)?;
        device.get_query_pool_results(occlusion, 0, &mut samples, flags)?;
    }
    ensure!(samples == [2 * 64], "{samples:?} samples");
    println!(
        "{}",
        (ticks[1] - ticks[0]) as f64 * f64::from(gpu.properties.limits.timestamp_period) / 1e6
    );
    Ok(())
}

on_both!(
    the_applications_own_queries_are_untouched,
    vk14_the_applications_own_queries_are_untouched,
    |driver| {
        let profile = Profile::of(on(driver).validation(), &[], own_queries);
        let own: f64 = profile
            .outcome
            .assert_clean()
            .stdout
            .trim()
            .parse()
            .unwrap();
        profile.assert_slow("measured");
        assert!(number(&profile.region("measured")["total_ms"]) <= own);
        profile.assert_timed("counted", 2);
    }
);

#[test]
fn a_label_is_text_and_may_cross_a_pass() {
    let scene = || {
        let gates = Gates::new()?;
        let frame = gates.gpu.record("frame", |c| {
            c.begin_label("\"a\"\x1b[2J\n")
                .begin_pass(&gates.target, RenderingFlags::empty());
            gates.draw(c);
            c.end_label();
            gates.draw(c);
            c.end_pass(&gates.target);
        })?;
        gates.play(&[frame], 2)
    };
    let driver = crate::common::Driver::System;
    let profile = Profile::of(on(driver), &[], scene);
    let [label, pass] =
        ["label", "render_pass"].map(|category| profile.complete_events(category)[0]);
    assert_eq!(label["name"], "\"a\"\x1b[2J\n");
    assert_ne!(label["tid"], pass["tid"]);
    assert!(
        text(on(driver), &[], scene)
            .stdout
            .contains(r#"  "a"\u{1b}[2J\n"#)
    );
}

//! The SDK against the real layer.

use std::path::Path;

use anyhow::Result;
use crashtrace_scenes::{Push, Trap, shaders};
use crashtrace_sdk::{Callbacks, Description, DumpStatus, ShaderReason, Trigger};

use crate::common::{Child, DumpFile, Outcome, exit_now};
use crate::legal::with_vendor_extensions;
use crate::support::{
    compile, connect, dump_in_trap, gpu, gpu_with, hash, lose, request_dump, store_to,
};

/// Prints each call as a line that starts with its name.
struct Printer;

impl Callbacks for Printer {
    fn dump_written(&self, path: &Path, trigger: Trigger) {
        let entries = DumpFile::open(path).entries.len();
        println!("written {trigger:?} {entries} {}", path.display());
    }

    fn shader_debug_info(&self, name: &str, spirv: &[u8], reason: ShaderReason) {
        println!("shader {reason:?} {name} {}", hash(spirv));
    }

    fn describe(&self, description: &mut Description) {
        description.add_value("level", "harbour");
        description.add_value("player", "a\0b\n\x1b[2J");
        description.add_attachment("game.log", b"line\n");
        description.add_attachment("../../state.json", b"{}");
        description.add_attachment("empty", b"");
    }

    fn resolve_marker(&self, marker: u64) -> Option<String> {
        Some(format!("checkpoint number {marker}"))
    }
}

fn printed<'a>(outcome: &'a Outcome, start: &str) -> Vec<&'a str> {
    outcome
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix(start))
        .collect()
}

fn five_hundred_shaders() -> Result<()> {
    const PLACEHOLDER: [u8; 4] = 0x5eed_5eed_u32.to_ne_bytes();
    let template = compile(
        "variant.comp",
        "main",
        "#version 460
        #extension GL_EXT_buffer_reference : require
        layout(buffer_reference) buffer Word { uint value; };
        layout(push_constant) uniform Push { Word target; };
        void main() { target.value = 0x5eed5eedu; }",
    );
    let place = template
        .windows(4)
        .position(|word| word == PLACEHOLDER)
        .unwrap();
    let gpu = gpu()?;
    let mut crashtrace = connect(&gpu);
    crashtrace.set_callbacks(Printer);
    let mut pipelines = Vec::new();
    for variant in 0..500u32 {
        let mut spirv = template.clone();
        spirv[place..place + 4].copy_from_slice(&variant.to_ne_bytes());
        pipelines.push((gpu.compute("variant", &spirv, &[])?, hash(&spirv)));
    }
    // One more has run and finished, which does not make it in flight.
    gpu.wait(gpu.submit(&[store_to(
        &gpu,
        &pipelines[7].0,
        gpu.buffer("scratch", 16)?.address,
    )?])?)?;
    let (pipeline, hash) = &pipelines[321];
    println!("culprit {hash}");
    let trap = Trap::new(&gpu)?;
    dump_in_trap(&gpu, &trap, &[store_to(&gpu, pipeline, trap.address())?]).map(drop)
}

#[test]
fn of_500_shaders_one_is_called_back_and_embedded() {
    let outcome = Child::new().run(five_hundred_shaders);
    let culprit = printed(outcome.assert_success(), "culprit ")[0];
    assert_eq!(
        printed(&outcome, "shader "),
        [format!("InFlight {culprit} {culprit}")]
    );
    assert_eq!(outcome.dump().shaders(), [format!("{culprit}.spv")]);
}

#[test]
fn immediate_calls_back_all_500_at_creation() {
    let outcome = Child::new()
        .set("debug_info", "immediate")
        .run(five_hundred_shaders);
    let (before_the_crash, _) = outcome
        .assert_success()
        .stdout
        .split_once("culprit")
        .unwrap();
    let distinct: std::collections::BTreeSet<_> = before_the_crash
        .lines()
        .filter(|l| l.starts_with("shader Created"))
        .collect();
    assert_eq!(
        (distinct.len(), printed(&outcome, "shader ").len()),
        (500, 500)
    );
    assert_eq!(outcome.dump().shaders().len(), 1);
}

#[test]
fn a_loss_gives_one_file_with_description_and_attachments() {
    let outcome = Child::new().lose_after_ms(200).run(|| {
        let gpu = gpu()?;
        let mut crashtrace = connect(&gpu);
        crashtrace.set_callbacks(Printer);
        lose(&gpu)?;
        assert!(matches!(crashtrace.dump_status(), DumpStatus::Finished(_)));
        exit_now(0)
    });
    let dump = outcome.assert_success().dump();
    assert_eq!(
        std::fs::read_dir(dump.path.parent().unwrap())
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().extension() != Some("ctnote".as_ref()))
            .count(),
        1
    );
    let last = outcome.stdout.lines().last().unwrap();
    assert_eq!(
        last,
        format!(
            "written DeviceLost {} {}",
            dump.entries.len(),
            dump.path.display()
        )
    );
    let description = [("level", "harbour"), ("player", "a\u{fffd}b\n\x1b[2J")];
    assert_eq!(
        dump.snapshot().description,
        description.map(|(k, v)| (k.to_owned(), v.to_owned()))
    );
    assert_eq!(dump.entries["attachments/game.log"], b"line\n");
    let attachments: Vec<_> = dump
        .entries
        .keys()
        .filter_map(|name| name.strip_prefix("attachments/"))
        .collect();
    assert_eq!(attachments.len(), 3);
    assert!(
        attachments.iter().all(|name| !name.contains('/')),
        "{attachments:?}"
    );
}

#[test]
fn checkpoints_are_resolved_on_any_vendor() {
    fn scene(how: &str) -> Result<()> {
        let nv = [ash::nv::device_diagnostic_checkpoints::NAME];
        let gpu = gpu_with(&crashtrace_scenes::Options {
            device_extensions: if how == "nv" { &nv } else { &[] },
            ..Default::default()
        })?;
        let mut crashtrace = connect(&gpu);
        crashtrace.set_callbacks(Printer);
        let (trap, store) = (
            Trap::new(&gpu)?,
            gpu.compute("store", shaders::STORE_COMP, &[])?,
        );
        let frame = gpu.record("frame", |c| {
            // SAFETY: the buffer is being recorded. The marker points nowhere, which is allowed.
            unsafe {
                match how {
                    "nv" => ash::nv::device_diagnostic_checkpoints::Device::new(
                        &gpu.instance,
                        &gpu.device,
                    )
                    .cmd_set_checkpoint(c.handle, std::ptr::without_provenance(42)),
                    _ => crashtrace.cmd_checkpoint(c.handle, 42),
                }
            }
            c.bind(&store)
                .push(&store, Push::new().address(trap.address()).word(1))
                .dispatch(1, 1, 1);
        })?;
        dump_in_trap(&gpu, &trap, &[frame]).map(drop)
    }
    for (child, how) in [
        (Child::new().validation(), "sdk"),
        (with_vendor_extensions(Child::new()), "nv"),
    ] {
        let outcome = child.run_with(how, scene);
        let names = outcome.assert_success().dump().snapshot().checkpoint_names;
        assert_eq!(
            names,
            [(crashtrace_dump::Hex(42), "checkpoint number 42".into())]
        );
        assert!(outcome.validation_messages().is_empty(), "{outcome}");
    }
}

#[test]
fn requests_and_status() {
    let outcome = Child::new().validation().run(|| {
        let (gpu, other) = (gpu()?, gpu()?);
        let crashtrace = connect(&gpu);
        assert_eq!(crashtrace.dump_status(), DumpStatus::None);
        let (first, second) = (request_dump(&gpu)?, request_dump(&gpu)?);
        assert!(first != second && first.is_file());
        assert_eq!(crashtrace.dump_status(), DumpStatus::Finished(second));
        assert_eq!(connect(&other).dump_status(), DumpStatus::None);
        gpu.run(|_| {})?;
        drop(gpu);
        assert_eq!(crashtrace.request_dump("too late"), DumpStatus::None);
        Ok(())
    });
    assert_eq!(outcome.assert_success().dumps.len(), 2, "{outcome}");
    assert_eq!(outcome.dumps[0].report["trigger"], "requested");
    assert_eq!(
        outcome.dumps[0].snapshot().trigger_detail.as_deref(),
        Some("a test asked")
    );
    assert!(outcome.validation_messages().is_empty(), "{outcome}");
}

#[test]
fn a_request_does_not_use_up_the_dump_of_a_loss() {
    let outcome = Child::new().lose_after_ms(200).run(|| {
        let gpu = gpu()?;
        request_dump(&gpu)?;
        lose(&gpu)?;
        exit_now(0)
    });
    let triggers: Vec<_> = outcome
        .assert_success()
        .dumps
        .iter()
        .map(|dump| &dump.report["trigger"])
        .collect();
    assert_eq!(triggers, ["requested", "device_lost"]);
}

#[test]
fn without_the_layer_every_call_is_a_no_op() {
    for child in [
        Child::new().without_crashtrace(),
        Child::new().set("disable", "1"),
    ] {
        let outcome = child.validation().run(|| {
            let gpu = gpu()?;
            let mut crashtrace = connect(&gpu);
            crashtrace.set_callbacks(Printer);
            // SAFETY: the buffer is being recorded.
            gpu.run(|c| unsafe { crashtrace.cmd_checkpoint(c.handle, 1) })?;
            assert_eq!(
                [crashtrace.request_dump(""), crashtrace.dump_status()],
                [const { DumpStatus::None }; 2]
            );
            Ok(())
        });
        assert_eq!(outcome.assert_clean().stdout, "");
    }
}

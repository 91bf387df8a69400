//! What a second strike does to shaders that only look wrong.

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Buffer, Gpu, Pipeline, Push, Trap, shaders};
use serde_json::json;

use super::{Store, guard_of};
use crate::common::{Child, Driver, exit_now, wait_for, wait_for_dumps, wait_for_provisional_dump};
use crate::machine::Machine;
use crate::support::{compile, gpu, hash, logged, request_dump, store_to};

const WILD: u64 = 0x1_0000;
const SUM_OF: u32 = 3_000_000;
const SPIN_LINE: u32 = 7;

/// Each has `words`, `offset` and `count` as push constants.
fn shader(name: &str) -> Vec<u8> {
    let body = match name {
        "sum" => {
            "uint sum = 0; for (uint i = 0; i < count; i++) sum += words.at[1]; words.at[0] = sum;"
        }
        "spin" => "while (words.at[1] == 0) {} words.at[0] = words.at[1];",
        "nest" => {
            "for (uint i = 0; i < count; i++) for (uint j = 0; j < count; j++) for (uint k = 0; k < count; k++) words.at[0]++;"
        }
        _ => "words.at[offset] = count;",
    };
    let source = format!("#version 460
        #extension GL_EXT_buffer_reference : require
        layout(buffer_reference, buffer_reference_align = 4) coherent volatile buffer Words {{ uint at[]; }};
        layout(push_constant) uniform Push {{ Words words; uint offset; uint count; }};
        // {name}
        void main() {{
            {body}
        }}");
    compile(&format!("{name}.comp"), "main", &source)
}

fn push(address: u64, offset: u32, count: u32) -> Push {
    Push::new().address(address).word(offset).word(count)
}

fn pipeline(gpu: &Gpu, name: &str) -> Result<Pipeline> {
    gpu.compute(name, &shader(name), &[])
}

/// Two buffers, one straight after the other.
fn neighbours(gpu: &Gpu) -> Result<(Buffer, u64)> {
    let (whole, usage) = (
        gpu.buffer("both", 8192)?,
        vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS,
    );
    gpu.destroy(whole.handle);
    let mut address = 0;
    for (name, offset) in [("mesh A", 0), ("mesh B", 4096)] {
        let info = vk::BufferCreateInfo::default().size(4096).usage(usage);
        // SAFETY: the infos are complete, and each half lies in the memory.
        unsafe {
            let half = gpu.own(gpu.device.create_buffer(&info, None)?, name);
            gpu.device.bind_buffer_memory(half, whole.memory, offset)?;
            let info = vk::BufferDeviceAddressInfo::default().buffer(half);
            address = gpu.device.get_buffer_device_address(&info);
        }
    }
    Ok((whole, address))
}

/// A long loop, a base pointer biased into another buffer, and a store that `crash` makes wild.
fn frame(case: &str) -> Result<()> {
    let gpu = gpu()?;
    let (result, (meshes, mesh_b)) = (gpu.buffer("result", 16)?, neighbours(&gpu)?);
    result.write(0, &[0, 1]);
    meshes.write(1024 + 7, &[0]);
    let target = if case == "crash" {
        WILD
    } else {
        result.address
    };
    let work = [
        (pipeline(&gpu, "sum")?, push(result.address, 0, SUM_OF)),
        (pipeline(&gpu, "biased")?, push(mesh_b - 400, 107, 42)),
        (pipeline(&gpu, "store")?, push(target, 2, 1)),
    ];
    gpu.run(|c| {
        for (pipeline, push) in &work {
            c.bind(pipeline).push(pipeline, *push).dispatch(1, 1, 1);
        }
    })?;
    println!("sum {} and {}", result.read(0), meshes.read(1024 + 7));
    Ok(())
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_innocent_suspects_keep_their_results_and_give_no_dump() {
    let machine = Machine::new(Driver::Vk14);
    let first = machine.start_with("crash", frame);
    let noted = guard_of(first.assert_signal(libc::SIGSEGV).dump()).noted;
    assert_eq!((noted.len(), &noted[0]), (3, &hash(&shader("store"))));
    let right = format!("sum {SUM_OF} and 42");

    let healthy = machine.start_with("", frame);
    assert!(
        healthy.assert_success().stdout.contains(&right),
        "{healthy}"
    );
    assert!(
        healthy.dumps.is_empty() && logged(&healthy).len() == 1,
        "{healthy}"
    );

    // The crossing is told beside the real finding, and behind it.
    let second = machine.start_with("crash", frame);
    assert!(second.assert_success().stdout.contains(&right), "{second}");
    let findings = second.report()["findings"].as_array().unwrap().iter();
    let findings: Vec<_> = findings
        .map(|it| json!([it["location"]["file"], it["certainty"]]))
        .collect();
    assert_eq!(
        json!(findings),
        json!([["store.comp", "observed"], ["biased.comp", "inferred"]])
    );

    let leaving = machine.child.clone().set("guard_loop_limit", "1000000");
    let left = machine.with_new_dumps(|| leaving.run_with("", frame));
    assert!(left.stdout.contains("sum 1000001 and 42"), "{left}");
    assert_eq!(left.report()["verdict"]["kind"], "endless_loop");
}

fn has_running_loop(gpu: &Gpu) -> Option<()> {
    let path = request_dump(gpu).unwrap();
    let guard = guard_of(&crate::common::DumpFile::open(&path));
    std::fs::remove_file(path).unwrap();
    guard
        .findings
        .iter()
        .any(|it| it.still_running)
        .then_some(())
}

/// `case` is the shader, and what happens once it is running.
fn hang(case: &str) -> Result<()> {
    let (gpu, (name, then)) = (gpu()?, case.split_once(' ').unwrap());
    let (words, spin) = (gpu.buffer("words", 16)?, pipeline(&gpu, name)?);
    let frame = |count| {
        gpu.record("frame", |c| {
            _ = c
                .bind(&spin)
                .push(&spin, push(words.address, 0, count))
                .dispatch(1, 1, 1)
        })
    };
    words.write(0, &[0, 1]);
    gpu.wait_patiently(gpu.submit(&[frame(1)?])?)?;
    words.write(0, &[0, 0]);
    let fence = gpu.submit(&[frame(65_535)?])?;
    if then != "first" {
        wait_for(|| has_running_loop(&gpu));
    }
    match then {
        "ends" => {
            words.write(1, &[42]);
            gpu.wait_patiently(fence)?;
            assert_eq!((words.read(0), has_running_loop(&gpu)), (42, None));
            return Ok(());
        }
        "killed" => wait_for(|| {
            (wait_for_provisional_dump().report["verdict"]["kind"] == "endless_loop").then_some(())
        }),
        _ => assert_eq!(gpu.wait(fence), Err(vk::Result::ERROR_DEVICE_LOST)),
    }
    exit_now(0)
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_long_loop_is_the_verdict_only_if_the_work_never_ends() {
    for name in ["spin", "nest"] {
        let mut machine = Machine::new(Driver::Vk14);
        machine.child = machine.child.lose_after_ms(300);
        // After a guarded hang the next start is unguarded, in case the guard was what slowed it.
        let strike_first = || {
            let first = machine.start_with(&format!("{name} first"), hang);
            assert_eq!(first.report()["verdict"]["kind"], "long_running");
            assert!(!first.stderr.contains("guarding"), "{first}");
        };
        for then in ["lost", "killed"] {
            strike_first();
            let outcome = machine.start_with(&format!("{name} {then}"), hang);
            let (verdict, location) = (&outcome.report()["verdict"], &outcome.report()["location"]);
            assert_eq!(
                json!([
                    verdict["kind"],
                    verdict["certainty"],
                    location["line"],
                    location["certainty"],
                    location["invocation"]
                ]),
                json!(["endless_loop", "inferred", SPIN_LINE, "observed", [0, 0, 0]]),
                "{name} {then}"
            );
        }
        if name == "spin" {
            strike_first();
            let ended = machine.start_with("spin ends", hang);
            assert!(ended.assert_success().dumps.is_empty(), "{ended}");
        }
    }
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_provisional_dump_gets_a_loop_that_passes_its_limit_later() {
    let machine = Machine::new(Driver::Vk14);
    let scene = |case: &str| {
        let gpu = gpu()?;
        let spin = pipeline(&gpu, "spin")?;
        let submit = |address| -> Result<vk::Fence> {
            let push = push(address, 0, 0);
            Ok(gpu.submit(&[gpu.record("frame", |c| {
                _ = c.bind(&spin).push(&spin, push).dispatch(1, 1, 1)
            })?])?)
        };
        if case == "crash" {
            return Ok(gpu.wait(submit(WILD)?)?);
        }
        let trap = crate::support::trap(&gpu)?;
        submit(trap.address())?;
        trap.wait_until_entered()?;
        let verdict = || wait_for_provisional_dump().report["verdict"]["kind"].clone();
        assert_ne!(verdict(), "endless_loop");
        trap.release()?;
        wait_for(|| (verdict() == "endless_loop").then_some(()));
        exit_now(0)
    };
    machine
        .start_with("crash", scene)
        .assert_signal(libc::SIGSEGV);
    machine.start_with("", scene).assert_success().dump();
}

/// The trap stands in for a driver that is slow to compile: to the layer, both stall a first run.
fn stall_in_a_guarded_shader(run: &str) -> Result<()> {
    let gpu = gpu()?;
    let store = Store::new(&gpu)?;
    if run == "second" {
        gpu.run(|c| store.record(c, "first", 1))?;
        // A wait reports before the tracker has seen the work end.
        gpu.run(|c| store.record(c, "first", 1))?;
    }
    let (trap, earlier): (Trap, _) = (
        crate::support::trap(&gpu)?,
        crate::common::dumps_so_far().len(),
    );
    gpu.submit(&[store_to(&gpu, &store.pipeline, trap.address())?])?;
    trap.wait_until_entered()?;
    println!("{}", wait_for_dumps(earlier + 1)[earlier].report["verdict"]);
    exit_now(0)
}

#[test]
fn a_stall_in_the_first_run_of_a_guard_is_not_blamed_on_the_application() {
    let child = Child::new().set("guard", "all").set("watchdog_ms", "200");
    let verdict = |run| {
        let outcome = child.run_with(run, stall_in_a_guarded_shader);
        outcome
            .assert_success()
            .stdout
            .lines()
            .last()
            .unwrap()
            .to_owned()
    };
    assert!(verdict("first").contains("compiling crashtrace's guards"));
    assert!(verdict("second").contains("long_running"));
}

#[test]
fn a_new_guard_does_not_delay_the_watchdog_for_work_that_only_waits() {
    let child = Child::new().set("guard", "all").set("watchdog_ms", "1500");
    let outcome = child.run(|| {
        let gpu = gpu()?;
        let store = Store::new(&gpu)?;
        gpu.submit_with(crashtrace_scenes::Submit {
            waits: &[(gpu.timeline("never", 0)?, 1)],
            buffers: &[gpu.record("frame", |c| store.record(c, "sound", 1))?],
            ..Default::default()
        })?;
        wait_for_dumps(1);
        exit_now(0)
    });
    let report = outcome.assert_success().report();
    assert_eq!(report["verdict"]["kind"], "semaphore_deadlock");
    assert!(
        report["timing"]["no_progress_ms"].as_u64() < Some(6 * 1500),
        "{outcome}"
    );
}

#[test]
fn pipelines_that_share_a_shader_cost_one_rewrite_and_one_file() {
    use std::os::unix::fs::MetadataExt;
    let machine = Machine::after_a_crash(Driver::System);
    let outcome = machine.start_as(&machine.child.clone().set("log", "debug"), || {
        let gpu = gpu()?;
        gpu.compute("first", shaders::STORE_COMP, &[])?;
        let files = std::fs::read_dir(crate::common::output_dir())?
            .flatten()
            .map(|it| it.path());
        let path = (files.into_iter()).find(|it| it.to_string_lossy().ends_with("-compiling"));
        let file = std::fs::File::open(path.unwrap())?;
        (0..20).try_for_each(|_| gpu.compute("variant", shaders::STORE_COMP, &[]).map(drop))?;
        assert_eq!(file.metadata()?.nlink(), 1, "it was replaced");
        Ok(())
    });
    assert_eq!(
        outcome
            .assert_success()
            .stderr
            .matches("rewriting shader")
            .count(),
        1,
        "{outcome}"
    );
}

/// Variant n stores n, and all that it was made from is gone before any is bound.
fn variants() -> Result<()> {
    let code = compile(
        "variant.comp",
        "main",
        "#version 460
        #extension GL_EXT_buffer_reference : require
        layout(constant_id = 3) const uint VALUE = 0;
        layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
        layout(push_constant) uniform Push { Words words; };
        void main() { words.at[VALUE] = VALUE; }",
    );
    let gpu = gpu()?;
    let (module, result) = (gpu.shader_module(&code)?, gpu.buffer("result", 4 * 12)?);
    let set_layout = || gpu.set_layout(&[vk::DescriptorType::STORAGE_BUFFER], Default::default());
    let short_lived_set = set_layout()?;
    let short_lived = gpu.pipeline_layout(&[short_lived_set])?;
    let layout = gpu.pipeline_layout(&[set_layout()?])?;
    let variant = |value: u32| {
        let made = gpu.specialized("variant", module, short_lived, (3, value));
        Pipeline {
            handle: made.unwrap(),
            layout,
            bind_point: vk::PipelineBindPoint::COMPUTE,
        }
    };
    let all: Vec<Pipeline> = (0..20).map(variant).collect();
    gpu.destroy(module);
    gpu.destroy(short_lived);
    gpu.destroy(short_lived_set);
    gpu.run(|c| {
        for pipeline in [1, 9, 11, 9, 12].map(|at| &all[at]) {
            let push = Push::new().address(result.address);
            c.bind(pipeline).push(pipeline, push).dispatch(1, 1, 1);
        }
    })?;
    assert_eq!([1, 9, 10, 11].map(|at| result.read(at)), [1, 9, 0, 11]);
    Ok(())
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_variant_is_compiled_guarded_when_it_is_first_bound() {
    let child = Child::on(Driver::Vk14).validation().set("guard", "all");
    let outcome = child.set("log", "debug").run(variants);
    let report = outcome.assert_success().report();
    assert!(outcome.validation_messages().is_empty(), "{outcome}");
    assert_eq!(
        json!([report["verdict"]["kind"], report["location"]["line"]]),
        json!(["out_of_bounds", 6])
    );
    assert_eq!(outcome.stderr.matches("compiling a variant").count(), 3);
}

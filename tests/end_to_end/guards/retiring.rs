//! Which suspects a note keeps and for how long, and which findings get a dump.

use anyhow::Result;
use ash::vk;
use crashtrace_dump::GuardFindingKind;
use crashtrace_scenes::{Gpu, Pipeline, Push, Sim, shaders};
use serde_json::json;

use super::strikes::wild_store;
use super::{Store, guard_of};
use crate::common::{Driver, DumpFile, exit_now};
use crate::machine::Machine;
use crate::support::{gpu, hash, logged, store_to};

const WILD: u64 = 0x1_0000;
/// More than a report reads the code of.
const CROWD: u32 = 280;
const CULPRIT: u32 = 270;

/// `store.comp` with another hash: the header's third word only names the generator.
fn material(number: u32) -> Vec<u8> {
    let mut code = shaders::STORE_COMP.to_vec();
    code[8..12].copy_from_slice(&number.to_le_bytes());
    code
}

/// Nothing separates the dispatches, and `address` says where each stores.
fn crowd(gpu: &Gpu, count: u32, address: impl Fn(u32) -> u64) -> Result<vk::CommandBuffer> {
    let pipelines = (0..count).map(|it| gpu.compute("material", &material(it), &[]));
    let pipelines: Vec<Pipeline> = pipelines.collect::<Result<_>>()?;
    Ok(gpu.record("frame", |c| {
        for (number, pipeline) in (0..).zip(&pipelines) {
            let push = Push::new().address(address(number)).word(1);
            c.bind(pipeline).push(pipeline, push).dispatch(1, 1, 1);
        }
    })?)
}

fn one_wild_among_many() -> Result<()> {
    let gpu = gpu()?;
    let sound = gpu.buffer("result", 16)?.address;
    let frame = crowd(&gpu, CROWD, |it| if it == CULPRIT { WILD } else { sound })?;
    Ok(gpu.wait(gpu.submit(&[frame])?)?)
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_of_hundreds_of_suspects_the_likeliest_is_read_and_noted_first() {
    let (machine, culprit) = (Machine::new(Driver::Vk14), hash(&material(CULPRIT)));
    let first = machine.start(one_wild_among_many);
    assert_eq!(
        guard_of(first.assert_signal(libc::SIGSEGV).dump()).noted[0],
        culprit
    );
    // The report in the dump has a time limit, which a busy machine may pass.
    let report = crate::examples::json_report(&first.dump().path, None);
    assert_eq!(report["location"]["shader"], culprit);
    let second = machine.start(one_wild_among_many);
    // Should it crash again, this tells a wrong note from a guard that missed the store.
    let guard = guard_of(second.dump());
    assert!(guard.guarded.contains(&culprit), "{guard:?}");
    assert_eq!(
        second.assert_success().report()["location"]["shader"],
        culprit
    );
}

#[test]
fn a_simulated_fault_address_ranks_the_note_though_it_comes_late() {
    let machine = Machine::new(Driver::System);
    let outcome = machine.start_as(&machine.child.clone().sim("offer", "ext_fault"), || {
        let gpu = gpu()?;
        let (sound, sim) = (gpu.buffer("result", 16)?.address, Sim::of(&gpu)?);
        sim.stall_after(0);
        let fence = gpu.submit(&[crowd(&gpu, 70, |it| if it == 68 { WILD } else { sound })?])?;
        sim.wait_until_stalled()?;
        sim.set_fault(&crashtrace_scenes::Fault::read(WILD));
        sim.lose();
        assert_eq!(gpu.wait(fence), Err(vk::Result::ERROR_DEVICE_LOST));
        Ok(())
    });
    assert_eq!(
        guard_of(outcome.assert_success().dump()).noted[0],
        hash(&material(68))
    );
}

#[test]
fn findings_are_ranked_by_the_first_crash() {
    // The first dispatch reaches just past its buffer, which does no harm and comes first.
    let scene = || {
        let gpu = gpu()?;
        let end = gpu.buffer("result", 16)?.address + 16;
        Ok(gpu.wait(gpu.submit(&[crowd(&gpu, 2, |it| [end, WILD][it as usize])?])?)?)
    };
    let machine = Machine::new(Driver::System);
    machine.start(scene).assert_signal(libc::SIGSEGV);
    // The guard's own thread may dump the first finding alone if the second is slow to come.
    let second = machine.start(scene);
    let last = second.assert_success().dumps.last().unwrap();
    assert_eq!(last.report["findings"][0]["shader"], hash(&material(1)));
    let recorded: usize = second
        .dumps
        .iter()
        .map(|it| guard_of(it).findings.len())
        .sum();
    assert_eq!(recorded, 2);
}

fn healthy() -> Result<()> {
    // A device that only probes is no run.
    drop(gpu()?);
    let gpu = gpu()?;
    let store = Store::new(&gpu)?;
    Ok(gpu.run(|c| store.record(c, "sound", 1))?)
}

#[test]
fn a_suspect_retires_after_three_clean_runs_however_they_end() {
    let machine = Machine::after_a_crash(Driver::System);
    let is_guarded = |scene| {
        machine
            .start(scene)
            .assert_success()
            .stderr
            .contains("guarding")
    };
    let abrupt = || Store::new(&gpu()?).map(|_| exit_now(0));
    assert!(is_guarded(healthy) && is_guarded(healthy));
    assert!(is_guarded(wild_store), "a finding starts the count anew");
    assert!(is_guarded(abrupt) && is_guarded(healthy) && is_guarded(abrupt));
    assert!(!is_guarded(healthy));
}

#[test]
fn a_known_finding_gets_no_new_dump_and_still_fails_a_run() {
    let machine = Machine::after_a_crash(Driver::System);
    let dump = machine
        .start(wild_store)
        .assert_success()
        .dump()
        .path
        .clone();
    for _ in 0..4 {
        let again = machine.start(wild_store);
        assert!(again.assert_success().dumps.is_empty(), "{again}");
        assert!(
            logged(&again)[1].contains(dump.to_str().unwrap()),
            "{again}"
        );
    }
    let run = |flags: &[&str]| {
        let words = [&[env!("CARGO_BIN_EXE_crashtrace"), "run"], flags, &["--"]].concat();
        let outcome = machine.start_as(&machine.child.clone().through(&words), wild_store);
        assert!(outcome.stdout.contains("store.comp:14"), "{outcome}");
        (outcome.status.code().unwrap(), outcome.dumps.len())
    };
    assert_eq!([run(&[]), run(&["--fail-on-dump"])], [(0, 0), (1, 0)]);
    std::fs::remove_file(dump).unwrap();
    assert!(machine.start(wild_store).dumps.is_empty());
    assert_eq!(run(&["--fail-on-dump"]), (1, 1));
}

#[test]
fn a_loss_keeps_the_finding_that_came_before_it() {
    let machine = Machine::after_a_crash(Driver::System);
    let outcome = machine.start_as(&machine.child.clone().lose_after_ms(300), || {
        let gpu = gpu()?;
        let store = Store::new(&gpu)?;
        gpu.wait_patiently(gpu.submit(&[store_to(&gpu, &store.pipeline, WILD)?])?)?;
        let trap = crate::support::trap(&gpu)?;
        let fence = gpu.submit(&[store_to(&gpu, &store.pipeline, trap.address())?])?;
        trap.wait_until_entered()?;
        assert_eq!(gpu.wait(fence), Err(vk::Result::ERROR_DEVICE_LOST));
        exit_now(0)
    });
    let [finding, loss]: &[DumpFile; 2] = outcome.assert_success().dumps[..].try_into().unwrap();
    assert_eq!(
        json!([finding.report["trigger"], loss.report["trigger"]]),
        json!(["guard", "device_lost"])
    );
    let kept = &guard_of(loss).findings[0];
    assert_eq!(
        (kept.kind, kept.reported_before),
        (GuardFindingKind::WildPointer, true)
    );
    assert_eq!(loss.report["findings"][0]["location"]["line"], Store::LINE);
    assert!(
        loss.report["verdict"]["evidence"]
            .to_string()
            .contains("store.comp:14")
    );
}

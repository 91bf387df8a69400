//! Fault addresses and destroyed resources, with no shader code to go by.

use crashtrace_analysis::{
    Certainty,
    VerdictKind::{self, *},
};
use crashtrace_dump::{FaultAddressKind::Write, *};

use crate::synthetic::*;

const BASE: u64 = 0x7000_0000;

fn running() -> Synthetic {
    let mut it = snapshot(Trigger::DeviceLost);
    it.submit(commands().dispatch("a"));
    it
}

fn blamed(it: &Synthetic) -> (VerdictKind, Option<String>) {
    let report = it.report();
    (
        report.verdict.kind,
        report.fault.and_then(|it| it.resource?.name),
    )
}

#[test]
fn an_address_is_inside_past_null_or_nowhere() {
    for (address, kind, name, words) in [
        (BASE + 8, PageFault, Some("bones"), "which is alive"),
        (
            BASE + 1024 + 16,
            OutOfBounds,
            Some("bones"),
            "16 bytes past the end",
        ),
        (24, PageFault, None, "null pointer"),
        (BASE * 2, PageFault, None, "no known resource"),
    ] {
        let mut it = running();
        it.buffer("bones", BASE, 1024);
        it.fault(Write, address);
        assert_eq!(blamed(&it), (kind, name.map(Into::into)));
        assert!(
            it.report().verdict.summary.contains(words),
            "{:?}",
            it.report().verdict
        );
    }
}

#[test]
fn an_imprecise_address_is_a_range() {
    let mut it = running();
    let bones = it.buffer("bones", BASE + 512, 256);
    it.destroy(bones);
    it.fault(Write, BASE).precision = 4096;
    assert_eq!(blamed(&it), (UseAfterFree, Some("bones".into())));
    let verdict = it.report().verdict;
    assert_eq!(verdict.certainty, Certainty::Inferred);
    assert!(
        mentions(&verdict.evidence, "freed in frame 7")
            && mentions(&verdict.evidence, "submission 1 on queue 0.0 pending")
    );
}

#[test]
fn the_newest_user_of_an_address_wins() {
    let mut it = running();
    for name in ["old", "new"] {
        let buffer = it.buffer(name, BASE, 1024);
        it.destroy(buffer);
    }
    it.fault(Write, BASE);
    assert_eq!(blamed(&it), (UseAfterFree, Some("new".into())));
    it.buffer("live", BASE, 1024);
    assert_eq!(blamed(&it), (PageFault, Some("live".into())));
    assert!(mentions(
        &it.report().verdict.evidence,
        "earlier belonged to"
    ));
}

#[test]
fn freed_memory_takes_its_buffers_with_it_even_those_with_no_address() {
    let mut it = running();
    let memory = it.object(
        "heap",
        Detail::Memory(Resource {
            size: 1 << 20,
            ..Resource::default()
        }),
    );
    let in_heap = |backing_offset| Resource {
        size: 4096,
        backing: Some(memory),
        backing_offset,
        ..Resource::default()
    };
    let ranges = vec![AddressRange {
        address: Hex(BASE + 4096),
        size: 4096,
        unbound: false,
    }];
    it.object(
        "addressed",
        Detail::Buffer(Resource {
            ranges,
            ..in_heap(4096)
        }),
    );
    it.object("neighbour", Detail::Buffer(in_heap(8192)));
    it.destroy(memory);
    for (offset, name) in [(4096, "addressed"), (8200, "neighbour"), (500_000, "heap")] {
        it.device_fault = None;
        it.fault(Write, BASE + offset);
        assert_eq!(blamed(&it), (UseAfterFree, Some(name.into())));
    }
}

#[test]
fn masked_faults_and_instruction_pointers_are_not_the_cause() {
    let mut it = running();
    let bones = it.buffer("bones", BASE, 1024);
    it.destroy(bones);
    it.fault(Write, BASE).masked = true;
    it.fault(FaultAddressKind::InstructionPointer, BASE);
    assert_eq!(blamed(&it), (LongRunning, None));
    assert!(mentions(&it.report().fault.unwrap().messages, "masked"));
}

#[test]
fn an_argument_destroyed_while_pending_needs_no_address() {
    let mut it = snapshot(Trigger::DeviceLost);
    let staging = it.buffer("staging", 0, 64);
    it.submit(
        commands()
            .dispatch("other")
            .copy("upload")
            .using("srcBuffer", staging),
    );
    it.destroy(staging);
    assert_eq!(blamed(&it), (UseAfterFree, Some("staging".into())));
    assert_eq!(it.suspects(), ["upload", "other"]);

    it.destroy(staging).pending.clear();
    assert_eq!(blamed(&it), (LongRunning, None));
}

#[test]
fn a_resource_of_finished_work_proves_nothing() {
    let mut it = snapshot(Trigger::DeviceLost);
    let staging = it.buffer("staging", 0, 64);
    it.submit(
        commands()
            .copy("upload")
            .using("srcBuffer", staging)
            .bottom(Reached)
            .dispatch("slow"),
    );
    it.destroy(staging);
    assert_eq!(blamed(&it), (LongRunning, None));
}

#[test]
fn only_a_signal_from_the_driver_is_a_gpu_fault() {
    for (origin, address, kind) in [
        (SignalOrigin::Shader, Some(BASE), UseAfterFree),
        (SignalOrigin::Driver, Some(BASE), UseAfterFree),
        (SignalOrigin::Application, Some(BASE), Unknown),
        (SignalOrigin::Shader, None, PageFault),
        (SignalOrigin::Driver, Some(8), Unknown),
    ] {
        let mut it = running();
        let bones = it.buffer("bones", BASE, 1024);
        it.destroy(bones);
        it.trigger = Trigger::Signal;
        let address = address.map(|it| FaultAddress {
            address: Hex(it),
            ..FaultAddress::default()
        });
        it.signal = Some(Signal {
            name: "SIGSEGV".into(),
            address,
            origin,
            ..Signal::default()
        });
        let report = it.report();
        assert_eq!(report.verdict.kind, kind);
        let is_own = origin == SignalOrigin::Application;
        assert_eq!(
            report
                .verdict
                .summary
                .contains("application's own CPU code"),
            is_own
        );
        assert_eq!(report.fault.is_none(), is_own);
        assert_eq!(report.suspects[0].certainty == Certainty::Possible, is_own);
    }
}

//! From the evidence and the verdict to a report.

mod fault;
pub(crate) mod guard;
mod locations;
mod missing;
mod missing_memory;
mod profile;
pub(crate) mod replay;
pub(crate) mod signature;
mod stacks;
pub(crate) mod suspects;
pub(crate) mod tree;
mod validity;
mod values;
mod waits;
mod writer;

use std::collections::HashSet;

use crashtrace_dump::{Dump, utc_time};

use crate::evidence::aborts::abort_messages;
use crate::evidence::case::Case;
use crate::model::{Attachment, Report, SCHEMA, ShaderInfo, VerdictKind};
use crate::verdict;

/// The first this many shaders get a source excerpt, which may mean decompiling them.
const SHADERS_WITH_SOURCE: usize = 8;

pub(crate) fn report_on(dump: &Dump, case: &Case) -> Report {
    let snapshot = &dump.snapshot;
    let findings = verdict::Findings::of(case);
    let (diagnosis, finding) = (&findings.diagnosis, verdict::judge(case, &findings));
    let order = suspects::order(case, &finding);
    let (location, location_candidates) = locations::of_access(case, &finding);
    let is_slow_command = finding.verdict.kind == VerdictKind::LongRunning
        && !finding.is_command_incidental
        && snapshot.recovered_after_ms.is_none();
    let loops = if is_slow_command {
        locations::loops(case, &finding)
    } else {
        Vec::new()
    };
    // The work may just be slow, so the loop's line is no more than `possible`.
    let location = match &loops[..] {
        [only] => Some(only.location.clone()),
        _ => location,
    };
    let mut report = Report {
        schema: SCHEMA,
        trigger: snapshot.trigger,
        trigger_detail: snapshot.trigger_detail.clone(),
        provisional: snapshot.provisional,
        recovered: snapshot.recovered_after_ms.is_some(),
        simulated: snapshot.simulated,
        verdict: finding.verdict.clone(),
        signature: String::new(),
        suspects: suspects::suspects(case, &finding, &order),
        shaders: shader_infos(case, &order),
        location,
        location_candidates,
        loops,
        values: Vec::new(),
        fault: fault::fault(snapshot, diagnosis.as_ref(), finding.resource.clone()),
        writer: None,
        cpu_stacks: Default::default(),
        failed_checks: Vec::new(),
        findings: Vec::new(),
        replay: None,
        abort_messages: abort_messages(snapshot),
        waits: waits::waits(case),
        blocked_threads: waits::threads(case),
        timing: verdict::timing(case),
        marker_tree: tree::marker_tree(case),
        checkpoints: waits::checkpoints(case, order.first().copied()),
        missing: Vec::new(),
        description: snapshot.description.clone(),
        attachments: attachments(dump),
        time: utc_time(snapshot.unix_time),
        frame: snapshot.frame,
        device: snapshot.device.clone(),
        system: snapshot.system.clone(),
        memory: snapshot.memory.clone(),
        application: snapshot.application.clone(),
        settings: snapshot.settings.clone(),
    };
    guard::add_findings(case, &finding, &order, &mut report);
    let validity = validity::evidence(case, finding.is_driver_in_doubt);
    report.verdict.evidence.extend(validity);
    if snapshot.provisional {
        report.verdict.evidence.push(
            "the dump is provisional: it is withdrawn if the work ends, so the process ended first, or still runs".into(),
        );
    }
    if snapshot.simulated {
        report.verdict.summary += " (simulated)";
        let note = "simulated: a test layer was in the chain, so markers, faults and the loss may be made up";
        report.verdict.evidence.push(note.into());
    }
    report.signature = signature::signature(case, &finding);
    report.missing = missing::missing(case, &report);
    values::add(case, &finding, &order, &mut report);
    writer::add(case, &findings, &finding, &mut report);
    guard::add_notes(case, finding.traced.is_some(), &mut report);
    replay::add(case, &finding, &mut report);
    profile::add(case, &order, &mut report);
    stacks::add(case, order.first().copied(), &mut report);
    report
}

/// In the order of the suspects that use them.
fn shader_infos(case: &Case, order: &[usize]) -> Vec<ShaderInfo> {
    let (mut programs, mut shaders) = (HashSet::new(), HashSet::new());
    let ranks = order
        .iter()
        .filter(|rank| programs.insert(case.program_of[**rank]));
    let indices = ranks
        .flat_map(|rank| case.shaders_of(*rank))
        .chain(case.traced_findings.iter().map(|it| &it.shader))
        .filter(|it| shaders.insert(**it));
    let info =
        |(place, index): (usize, &usize)| case.shaders[*index].info(place < SHADERS_WITH_SOURCE);
    indices.enumerate().map(info).collect()
}

fn attachments(dump: &Dump) -> Vec<Attachment> {
    let vendor = dump
        .vendor_binary
        .iter()
        .map(|bytes| ("the driver's own crash dump", bytes));
    let files = dump
        .attachments
        .iter()
        .map(|(name, bytes)| (name.as_str(), bytes));
    let describe = |(name, bytes): (&str, &Vec<u8>)| Attachment {
        name: name.into(),
        size: bytes.len() as u64,
    };
    files.chain(vendor).map(describe).collect()
}

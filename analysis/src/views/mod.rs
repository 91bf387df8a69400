//! What the `crashtrace` program draws and counts beyond a report. This is no part of the crate's
//! interface, and changes with the program.

mod address_space;
mod outline;
mod stepping;
mod wait_graph;

pub use address_space::{AddressSpace, Region};
use crashtrace_dump::Dump;
pub use outline::OutlineRow;
use serde::{Deserialize, Serialize};
pub use stepping::{Call, Step, Stepping, Steps, stepping};
pub use wait_graph::{Edge, Node, NodeKind, WaitGraph};
use xxhash_rust::xxh3::xxh3_64;

use crate::evidence::case::Case;
use crate::evidence::suspects::guarded::is_about_findings;
use crate::model::{Certainty, Report, Suspect, VerdictKind};
use crate::options::Options;
use crate::report::signature::{StructuralHashes, signature, site};
use crate::report::suspects::{order, suspects};
use crate::verdict;

/// With more suspects than this, a dump says too little to be tied to another.
const MAX_CANDIDATES: usize = 4096;

/// A page has more room for source than a terminal.
const LINES_AROUND: u32 = 7;

pub struct Overview {
    pub report: Report,
    /// Which command was running is chance.
    pub is_command_incidental: bool,
    /// The marker tree with nothing folded, in the order in which it is read.
    pub outline: Vec<OutlineRow>,
    pub address_space: Option<AddressSpace>,
    pub wait_graph: WaitGraph,
    /// Of the report's first finding.
    pub stepping: Option<Stepping>,
}

pub fn overview(dump: &Dump, options: &Options) -> Overview {
    let mut case = Case::new(dump, options, verdict::likelihood::programs);
    for shader in &mut case.shaders {
        shader.lines_around = LINES_AROUND;
    }
    let findings = verdict::Findings::of(&case);
    let finding = verdict::judge(&case, &findings);
    Overview {
        report: crate::report::report_on(dump, &case),
        is_command_incidental: finding.is_command_incidental,
        outline: match is_about_findings(case.snapshot) {
            true => Vec::new(),
            false => outline::outline(&case, &order(&case, &finding)),
        },
        address_space: match finding.traced {
            Some(index) => address_space::of_finding(&case, &case.traced_findings[index]),
            None => findings
                .diagnosis
                .map(|it| address_space::of_fault(&case, &it)),
        },
        wait_graph: wait_graph::wait_graph(&case),
        stepping: (crate::report::guard::in_report_order(&case, &finding).first())
            .and_then(|it| stepping::of_finding(&case, it).ok()),
    }
}

/// What groups a dump with others. Making it renders no source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {
    pub signature: String,
    pub kind: VerdictKind,
    pub certainty: Certainty,
    pub summary: String,
    /// Those around the culprit, or around all suspects.
    pub labels: Vec<String>,
    /// The evidence singles out one command; this is a hash of its place in the frame.
    pub culprit: Option<u64>,
    /// The same hash of each command that can be the culprit, sorted.
    pub candidates: Vec<u64>,
    /// The device reports no faults, so a bad access looks like a hang.
    pub may_hide_fault: bool,
    /// The verdict rests on what a guard saw.
    pub by_guard: bool,
    /// A stall that ended well.
    pub recovered: bool,
}

pub fn brief(dump: &Dump, options: &Options) -> Brief {
    let case = Case::new(dump, options, verdict::likelihood::programs);
    let findings = verdict::Findings::of(&case);
    let finding = verdict::judge(&case, &findings);
    let order = order(&case, &finding);
    let report = Report {
        suspects: suspects(&case, &finding, &order[..order.len().min(MAX_CANDIDATES)]),
        ..Report::default()
    };
    let hashes = StructuralHashes::of(&case);
    let hash = |suspect| xxh3_64(site(&hashes, suspect).join("\0").as_bytes());
    let tells_of_commands = !finding.is_command_incidental && order.len() <= MAX_CANDIDATES;
    let first = report
        .suspects
        .first()
        .filter(|_| !finding.is_command_incidental);
    let culprit = first
        .filter(|it| it.certainty != Certainty::Possible)
        .map(hash);
    let mut candidates: Vec<_> = match culprit {
        None if tells_of_commands => report.suspects.iter().map(hash).collect(),
        _ => culprit.into_iter().collect(),
    };
    candidates.sort_unstable();
    candidates.dedup();
    let device = &dump.snapshot.device;
    Brief {
        signature: signature(&case, &finding),
        kind: finding.verdict.kind,
        certainty: finding.verdict.certainty,
        summary: finding.verdict.summary.clone(),
        labels: match tells_of_commands || culprit.is_some() {
            true => pass(&report.suspects).to_vec(),
            false => Vec::new(),
        },
        culprit,
        candidates,
        may_hide_fault: !device.reports_faults && !device.is_cpu,
        by_guard: finding.traced.is_some(),
        recovered: dump.snapshot.recovered_after_ms.is_some(),
    }
}

/// The labels around the first suspect if the evidence singles it out, else those around all.
pub fn pass(suspects: &[Suspect]) -> &[String] {
    let Some(first) = suspects.first() else {
        return &[];
    };
    let shared = |other: &Suspect| {
        let pairs = first.labels.iter().zip(&other.labels);
        pairs.take_while(|(a, b)| a == b).count()
    };
    let rivals = suspects
        .iter()
        .filter(|_| first.certainty == Certainty::Possible);
    &first.labels[..rivals.map(shared).min().unwrap_or(first.labels.len())]
}

//! The replay's part of a report: whether the GPU agrees, and where the bad value came from.

use crashtrace_dump::{GuardFindingKind, ObjectId};
use crashtrace_replay::{Ending, Link, Memory, Names, Origin, Replay};
use crashtrace_shaderdb::Site;

use crate::evidence::address::Span;
use crate::evidence::case::Case;
use crate::evidence::shaders::Code;
use crate::evidence::traced::TracedFinding;
use crate::model::{
    Agreement, Certainty, Difference, OriginLink, ReplayResult, Report, VerdictKind,
};
use crate::verdict::Judgement;
use crate::wording::counted;

/// For the first of the report's findings.
pub(crate) fn add(case: &Case, judgement: &Judgement, report: &mut Report) {
    let Some(traced) = case.traced_findings.get(judgement.traced.unwrap_or(0)) else {
        return;
    };
    let result = match traced.replay(case, |replay, code| result(case, traced, replay, code)) {
        Ok(result) => result,
        // A dump of an earlier release never had one to miss.
        Err(_) if traced.finding.recording.is_none() && traced.finding.unrecorded.is_none() => {
            return;
        }
        Err(why) => {
            return report
                .missing
                .push(format!("the steps of {}: {why}", traced.invocation()));
        }
    };
    match (result.agreement, &result.difference) {
        (_, Some(difference)) if report.verdict.kind == VerdictKind::Miscompile => {
            report.location = difference.location.clone();
            let chosen = report.location.as_mut();
            chosen
                .into_iter()
                .for_each(|it| it.invocation = Some(traced.finding.invocation_id()));
        }
        (Agreement::Incomplete, _) => report
            .missing
            .push(format!("a whole replay: {}", result.summary)),
        _ if judgement.traced.is_some() => {
            let line = format!("{}; `crashtrace debug` steps through it", result.summary);
            report.verdict.evidence.push(line);
        }
        _ => {}
    }
    report.replay = Some(result);
}

pub(crate) fn result(
    case: &Case,
    traced: &TracedFinding,
    replay: &Replay,
    code: &Code,
) -> ReplayResult {
    if replay.agreement() != Agreement::Agrees && traced.may_follow_a_left_loop(case) {
        return ReplayResult {
            agreement: Agreement::Incomplete,
            summary: format!(
                "the replay of {} may not be what the GPU did: a guard has left a loop of this shader, and no replay can follow that",
                traced.invocation()
            ),
            origin: Vec::new(),
            other_reads: Vec::new(),
            difference: None,
        };
    }
    let names = &Names::of(&code.module, Some(code.view_with(traced.site()).0));
    let shader = &case.shaders[traced.shader];
    let difference = replay.difference(names).map(|it| Difference {
        location: shader.locate(it.site, Certainty::Inferred),
        instruction: it.instruction,
        name: it.name,
        replay: it.replay,
        gpu: it.gpu,
    });
    // After a wrong result, the replay's values are not those that went wrong.
    let origin = match difference {
        Some(_) => Origin::default(),
        None => replay.origin(names),
    };
    let links = |all: Vec<Link>| all.into_iter().map(|it| link(case, traced, it)).collect();
    let caveat = match traced
        .finding
        .recording
        .as_ref()
        .is_some_and(|it| it.is_unverified)
    {
        true => {
            "; the log failed its checksum, as undefined values can make it, so what it shows is not sure"
        }
        false => "",
    };
    ReplayResult {
        agreement: replay.agreement(),
        summary: summary(case, traced, replay, names) + caveat,
        origin: links(origin.chain),
        other_reads: links(origin.other_reads),
        difference,
    }
}

fn summary(case: &Case, traced: &TracedFinding, replay: &Replay, names: &Names) -> String {
    let place = |site: Option<Site>| {
        let found = case.shaders[traced.shader].locate(site?, Certainty::Observed)?;
        Some(format!("{}:{}", found.file, found.line))
    };
    let at = |site| {
        place(site)
            .map(|it| format!(" at {it}"))
            .unwrap_or_default()
    };
    let (who, end) = (traced.invocation(), at(replay.last_site()));
    match replay.ending() {
        Ending::Reached => match (replay.difference(names), replay.excused_difference(names)) {
            (Some(it), _) => format!(
                "a replay of {who} gives {}{}, where the GPU had {}",
                it.replay,
                at(Some(it.site)),
                it.gpu
            ),
            (_, Some((it, why))) => format!(
                "the GPU had {}{} and the replay has {}, which is no sign of a miscompile: {why}",
                it.gpu,
                at(Some(it.site)),
                it.replay
            ),
            _ => format!("a replay of {who} agrees with the GPU at each branch and at its end"),
        },
        Ending::LogEnded => {
            let log = traced.finding.recording.as_ref();
            let words = counted(log.map_or(0, |it| it.words.len()), "word");
            let [x, y, z] = traced.finding.invocation_id();
            let remedy = match (log, place(Some(traced.site()))) {
                (Some(log), _) if log.is_chosen_next => {
                    "; the next start keeps a long log of it".into()
                }
                (Some(log), Some(line))
                    if !log.was_chosen && traced.finding.kind != GuardFindingKind::LoopLimit =>
                {
                    format!("; `crashtrace run --break {line}@{x},{y},{z}` keeps a long one")
                }
                _ => String::new(),
            };
            format!("the log of {who} ends{end}, after {words}{remedy}")
        }
        Ending::Strayed => format!(
            "the log of {who} does not lead to the finding, and the replay stops{end}: the shader did \
             something undefined, or the dump is damaged"
        ),
        Ending::OverBudget => format!("the replay of {who} is too long, and stops{end}"),
        Ending::Malformed => {
            format!("the replay of {who} stops{end}, where the code is not valid SPIR-V")
        }
    }
}

fn link(case: &Case, traced: &TracedFinding, link: Link) -> OriginLink {
    let location = link
        .site
        .and_then(|it| case.shaders[traced.shader].locate(it, Certainty::Observed));
    let memory = link.memory.unwrap_or_default();
    let holder = holder(case, traced, &memory);
    OriginLink {
        kind: link.kind,
        name: link.name,
        value: link.value,
        line: location.as_ref().map(|it| it.line),
        text: location.as_ref().and_then(|it| it.text.clone()),
        file: location.map(|it| it.file),
        memory: link.memory.map(|it| it.kind),
        buffer: holder.map(|it| case.objects().name(it.0)),
        offset: holder.map(|it| it.1).or(memory.offset),
        descriptor: memory.descriptor,
        address: memory.address,
    }
}

/// The buffer, and the offset in it.
fn holder(case: &Case, traced: &TracedFinding, memory: &Memory) -> Option<(ObjectId, u64)> {
    if let Some(address) = memory.address {
        let mapping = case
            .map
            .owner(Span::at(address.0))
            .filter(|it| !it.is_container())?;
        return Some((
            mapping.object.id,
            address.0.checked_sub(mapping.span.first)?,
        ));
    }
    let suspect = *traced
        .ranks
        .first()
        .filter(|_| traced.names_command || traced.ranks.len() == 1)?;
    let (descriptor, start) = case
        .execution
        .descriptor_in_slot(memory.descriptor?, suspect)?;
    Some((descriptor.resource?, start?.checked_add(memory.offset?)?))
}

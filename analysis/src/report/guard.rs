//! The guards' part of a report: their findings at their lines, and what was or will be guarded.

use crashtrace_dump::{CapturedValue, Guard, ScalarKind, Trigger};
use crashtrace_replay::site;
use crashtrace_shaderdb::Site;
use serde_json::{Map, Value};

use crate::evidence::case::Case;
use crate::evidence::suspects::guarded::is_about_findings;
use crate::evidence::traced::TracedFinding;
use crate::model::{Certainty, GuardResult, Location, Report, VerdictKind};
use crate::verdict::Judgement;
use crate::wording::{clipped, counted};

const MAX_VALUES: usize = 16;
const MAX_UNGUARDED: usize = 8;

/// The one that the verdict rests on comes first.
pub(crate) fn in_report_order<'c, 'a>(
    case: &'c Case<'a>,
    judgement: &Judgement,
) -> Vec<&'c TracedFinding<'a>> {
    let mut all = Vec::from_iter(&case.traced_findings);
    if let Some(chosen) = judgement.traced {
        all[..=chosen].rotate_right(1);
    }
    all
}

/// `order` holds the ranks of the report's suspects.
pub(crate) fn add_findings(case: &Case, finding: &Judgement, order: &[usize], report: &mut Report) {
    let all = in_report_order(case, finding).into_iter();
    report.findings = all.map(|it| result(case, it, order)).collect();
    if finding.traced.is_some() {
        report.location = report.findings[0].location.clone();
        report.fault = report.findings[0].fault.clone();
    }
    if is_about_findings(case.snapshot) {
        // The listed work is not stuck, and its markers were not read.
        (report.timing, report.waits) = (None, Vec::new());
        (report.marker_tree, report.blocked_threads) = (Vec::new(), Vec::new());
    }
}

fn result(case: &Case, traced: &TracedFinding, order: &[usize]) -> GuardResult {
    let finding = traced.finding;
    let first = traced.ranks.first();
    GuardResult {
        kind: traced.kind(),
        certainty: traced.certainty(),
        summary: traced.summary(case),
        shader: clipped(&finding.shader),
        stage: finding.stage,
        invocation: traced.invocation(),
        location: location(case, traced),
        fault: traced.fault(case),
        descriptor: finding.descriptor,
        index: finding.index,
        bound: finding.bound,
        suspect: order.iter().position(|it| Some(it) == first),
    }
}

fn location(case: &Case, traced: &TracedFinding) -> Option<Location> {
    let (finding, shader) = (traced.finding, &case.shaders[traced.shader]);
    let calls: Vec<Site> = finding.calls.iter().copied().map(site).collect();
    let location = shader.locate_called(traced.site(), &calls, Certainty::Observed)?;
    let captured = &finding.values[..finding.values.len().min(MAX_VALUES)];
    let sites: Vec<Site> = captured.iter().map(|it| site(it.site)).collect();
    let names = shader.code.as_ref()?.module.value_names(&sites);
    let mut values = Map::new();
    // The nearest to the access comes first, and is the variable's latest value.
    for (name, value) in names.into_iter().zip(captured) {
        if let Some(name) = name {
            values
                .entry(clipped(&name))
                .or_insert_with(|| number(value));
        }
    }
    Some(Location {
        invocation: Some(finding.invocation_id()),
        values: Some(values),
        ..location
    })
}

fn number(value: &CapturedValue) -> Value {
    let bits = value.bits.0;
    // JSON has no number for an infinity or a NaN.
    let float = |text: String| text.parse().map_or(Value::String(text), Value::Number);
    match (value.scalar, value.width) {
        (ScalarKind::Bool, _) => (bits != 0).into(),
        (ScalarKind::Signed, 64) => (bits as i64).into(),
        (ScalarKind::Signed, _) => (bits as i32).into(),
        (ScalarKind::Float, 64) => float(format!("{:?}", f64::from_bits(bits))),
        (ScalarKind::Float, _) => float(format!("{:?}", f32::from_bits(bits as u32))),
        _ => bits.into(),
    }
}

/// Adds to the verdict and to `missing`, which are otherwise complete.
pub(crate) fn add_notes(case: &Case, is_by_guard: bool, report: &mut Report) {
    let Some(guard) = &case.snapshot.guard else {
        return;
    };
    // Guarding again what has just run guarded would show nothing new.
    let untried = guard.noted.iter().filter(|it| !guard.guarded.contains(it));
    if let count @ 1.. = untried.count()
        && !report.recovered
        && !is_cause_known(report)
    {
        let condition = match case.snapshot.trigger {
            Trigger::Watchdog => "unless the work ended after all, ",
            _ => "",
        };
        let step = &mut report.verdict.next_step;
        *step = format!(
            "{condition}start the application again: the next start guards {} of this crash, and \
             reports the source line of a bad access or an endless loop there. Meanwhile: {step}",
            counted(count, "shader"),
        );
    }
    if !guard.guarded.is_empty() && guard.findings.is_empty() {
        let shaders = counted(guard.guarded.len(), "shader");
        report.verdict.evidence.push(format!(
            "{shaders} in flight ran guarded, and recorded no new finding"
        ));
    }
    let is_slow = matches!(
        report.verdict.kind,
        VerdictKind::LongRunning | VerdictKind::EndlessLoop
    );
    if is_slow && !is_by_guard && guard.second_strike && !guard.guarded.is_empty() {
        let line = "guards slow a shader, so work that is merely long may have run out of time because of them";
        report.verdict.evidence.push(line.into());
    }
    let mut others = case
        .traced_findings
        .iter()
        .zip(&report.findings)
        .filter(|_| !is_by_guard);
    if let Some((_, other)) = others.find(|(it, _)| !it.finding.still_running) {
        let at = other
            .location
            .as_ref()
            .map(|it| format!(" at {}:{}", it.file, it.line));
        let line = format!(
            "before that, a guard found{}: {}",
            at.unwrap_or_default(),
            other.summary
        );
        report.verdict.evidence.push(line);
    }
    about_findings(case, guard, report);
    about_unguarded(guard, report);
}

/// Guards find the lines of bad accesses and of loops. For any other cause, the next step is the fix.
fn is_cause_known(report: &Report) -> bool {
    use VerdictKind::*;
    let is_about_code = matches!(
        report.verdict.kind,
        PageFault | OutOfBounds | LongRunning | EndlessLoop | Unknown
    );
    let is_loop_named = report.verdict.kind == LongRunning
        && report
            .location
            .as_ref()
            .is_some_and(|it| it.certainty != Certainty::Possible);
    (!is_about_code || is_loop_named) && report.verdict.certainty != Certainty::Possible
}

fn about_findings(case: &Case, guard: &Guard, report: &mut Report) {
    let missing = &mut report.missing;
    if let Some(first) = case
        .traced_findings
        .first()
        .filter(|_| is_about_findings(case.snapshot))
    {
        match &first.finding.command {
            Some(position) if position.repeated => {
                missing.push("which run of the command buffer it was: the first is listed".into());
            }
            _ if first.names_command => {}
            _ => missing.push(
                "the exact command: the guard could not be told it, as where no descriptor set is \
                 free; the pass and the pipeline are inferred from the shader"
                    .into(),
            ),
        }
        let has_names = |it: &Location| it.values.as_ref().is_some_and(|it| !it.is_empty());
        match &report.location {
            None => missing.push("the finding's source line: it takes the shader's code".into()),
            Some(location) if has_names(location) || first.finding.values.is_empty() => {}
            Some(_) => missing.push(
                "the names of the values that the guard captured: the shader has none for them"
                    .into(),
            ),
        }
    }
    if let unlisted @ 1.. = guard.findings.len() - case.traced_findings.len()
        && !report.recovered
    {
        missing.push(format!(
            "{}, which snapshot.json holds",
            counted(unlisted, "further finding")
        ));
    }
    if guard.dropped_findings > 0 {
        let dropped = counted(guard.dropped_findings, "finding");
        missing.push(format!("{dropped} that the guards had no room to record"));
    }
}

fn about_unguarded(guard: &Guard, report: &mut Report) {
    if let Some(reason) = guard
        .unavailable
        .as_ref()
        .filter(|_| guard.setting != "off")
    {
        report.missing.push(format!(
            "guards, which would give the source line: {}",
            clipped(reason)
        ));
    }
    for hash in guard.without_slots.iter().take(MAX_UNGUARDED) {
        report.missing.push(format!(
            "unwritten and destroyed descriptors in shader {}: its guard could not be told its sets",
            clipped(hash)
        ));
    }
    for shader in guard.unguarded.iter().take(MAX_UNGUARDED) {
        let (hash, reason) = (clipped(&shader.hash), clipped(&shader.reason));
        report.missing.push(format!(
            "findings in shader {hash}, which ran unguarded: {reason}"
        ));
    }
    if let more @ 1.. = guard.unguarded.len().saturating_sub(MAX_UNGUARDED) {
        report.missing.push(format!(
            "findings in {} that ran unguarded",
            counted(more, "more shader")
        ));
    }
}

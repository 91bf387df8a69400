//! The GPU computed something else than the shader's code gives for what it read.

use crashtrace_replay::Names;

use super::Judgement;
use crate::evidence::case::Case;
use crate::evidence::suspects::guarded::is_about_findings;
use crate::model::{Certainty, Verdict, VerdictKind};

pub(super) fn judge(case: &Case) -> Option<Judgement> {
    let first = case
        .traced_findings
        .first()
        .filter(|it| is_about_findings(case.snapshot) && !it.may_follow_a_left_loop(case))?;
    // A driver owes invalid code nothing.
    case.shaders[first.shader].defect.is_none().then_some(())?;
    let difference = first.replay(case, |replay, code| {
        let differs = replay.agreement() == crate::model::Agreement::Differs;
        differs.then(|| replay.difference(&Names::of(&code.module, None)))?
    });
    let difference = difference.ok()??;
    let what = match &difference.name {
        Some(name) => format!("`{name}`"),
        None if difference.is_condition => "a branch's condition".into(),
        None => format!("the result of an {}", difference.instruction),
    };
    Some(Judgement {
        verdict: Verdict {
            kind: VerdictKind::Miscompile,
            certainty: Certainty::Inferred,
            summary: format!(
                "the GPU computed {} for {what}, where the shader's code gives {}",
                difference.gpu, difference.replay
            ),
            evidence: vec![
                format!(
                    "{} was run again from what it read, and only integer arithmetic that SPIR-V defines exactly leads to that value",
                    first.invocation()
                ),
                format!("then {}", first.summary(case)),
                "the shader ran guarded, which can change how a driver compiles it; memory that is \
                 written while the shader reads it could look the same"
                    .into(),
            ],
            next_step: "check the shader with spirv-val, and send the driver's vendor the folder \
                        `driver-bug` that `crashtrace extract` writes; meanwhile, try another form of that line"
                .into(),
        },
        blamed: first.ranks.clone(),
        traced: Some(0),
        ..Judgement::default()
    })
}

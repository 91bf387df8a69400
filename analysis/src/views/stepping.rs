//! A recorded invocation, line by line.

use std::collections::BTreeSet;

use crashtrace_dump::{Dump, ShaderStage};
use crashtrace_replay::Names;
pub use crashtrace_replay::{Call, Step, Steps};
use serde::Serialize;

use crate::evidence::case::Case;
use crate::evidence::traced::TracedFinding;
use crate::model::{Agreement, Excerpt, ReplayResult, VerdictKind};
use crate::options::Options;
use crate::report::guard::in_report_order;
use crate::verdict;
use crate::wording::{clipped, counted};

const MAX_FILES: usize = 256;
const MAX_LINES: u32 = 200_000;

/// The output of `crashtrace debug --format json`.
#[derive(Clone, Debug, Serialize)]
pub struct Stepping {
    pub invocation: [u32; 3],
    /// The same in the stage's own terms.
    pub who: String,
    pub shader: String,
    pub stage: ShaderStage,
    /// What the guard found at the last step.
    pub kind: VerdictKind,
    pub finding: String,
    /// The last step is the finding's line.
    pub reaches_finding: bool,
    #[serde(flatten)]
    pub result: ReplayResult,
    #[serde(flatten)]
    pub walk: Steps,
    /// The whole text of each file that a step is in, as far as it is known.
    #[serde(skip)]
    pub sources: Vec<Excerpt>,
}

/// `number` counts the report's findings from 1. Without it, the first that can be replayed is.
pub fn stepping(dump: &Dump, options: &Options, number: Option<usize>) -> Result<Stepping, String> {
    let case = Case::new(dump, options, verdict::likelihood::programs);
    let judgement = verdict::judge(&case, &verdict::Findings::of(&case));
    let all = in_report_order(&case, &judgement);
    let chosen = match number {
        Some(number) => all.get(number.wrapping_sub(1)),
        None => all
            .iter()
            .find(|it| it.finding.recording.is_some())
            .or(all.first()),
    };
    let traced = chosen.ok_or_else(|| match all.len() {
        0 => "it has no recorded invocation: only a guarded shader makes one, as at the start after a \
              crash or with `crashtrace run --break FILE:LINE`"
            .to_owned(),
        count => format!("it has only {}", counted(count, "finding")),
    })?;
    of_finding(&case, traced)
        .map_err(|why| format!("{} cannot be replayed: {why}", traced.invocation()))
}

pub(super) fn of_finding<'a>(
    case: &Case<'a>,
    traced: &TracedFinding<'a>,
) -> Result<Stepping, String> {
    traced.replay(case, |replay, code| {
        let (view, kind) = code.view_with(traced.site());
        let walk = replay.steps(view, &Names::of(&code.module, Some(view)));
        let mut result = crate::report::replay::result(case, traced, replay, code);
        if walk.is_cut {
            result.summary += &format!(
                "; only the first {} are listed",
                counted(walk.steps.len(), "step")
            );
            if result.agreement == Agreement::Agrees {
                result.agreement = Agreement::Incomplete;
            }
        }
        let files = BTreeSet::from_iter(walk.steps.iter().map(|it| &it.file));
        let source = |file: &String| Excerpt {
            lines: view.text_of(file, MAX_LINES),
            file: file.clone(),
            kind,
        };
        Stepping {
            invocation: traced.finding.invocation_id(),
            who: traced.invocation(),
            shader: clipped(&traced.finding.shader),
            stage: traced.finding.stage,
            kind: traced.kind(),
            finding: traced.summary(case),
            reaches_finding: replay.ending() == crashtrace_replay::Ending::Reached && !walk.is_cut,
            sources: files.into_iter().take(MAX_FILES).map(source).collect(),
            result,
            walk,
        }
    })
}

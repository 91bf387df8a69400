//! The recorded commands, checked against the objects that they use. Each file has one kind of check.
//!
//! A check fails only for what Vulkan forbids, and stays silent where the dump does not tell.

mod addresses;
mod barriers;
mod bindings;
mod copies;
mod descriptors;
mod draws;
mod formats;
mod passes;
mod queries;
mod vertices;

use std::collections::HashMap;

use crashtrace_dump::{ObjectId, Trigger};

use crate::evidence::case::{Case, ShaderSite};
use crate::evidence::suspects::Subject;
use crate::evidence::suspects::bound::for_each_action;
use crate::evidence::traffic::Traffic;
use crate::evidence::uses::BindingUse;
use crate::model::{Certainty, VerdictKind};
use crate::wording::clipped;

const MAX_FAILURES: usize = 256;

/// What one check says of one command.
#[derive(Default)]
pub(crate) struct Violation {
    pub kind: VerdictKind,
    /// It follows the command's name in a sentence.
    pub text: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// What was too small, or lacking.
    pub object: Option<ObjectId>,
    pub sites: Vec<ShaderSite>,
    /// Programs live with it, so it may have nothing to do with the crash.
    pub is_often_harmless: bool,
}

impl Violation {
    fn bad_arguments(text: String, fix: &str, object: Option<ObjectId>) -> Self {
        Self {
            kind: VerdictKind::BadArguments,
            text,
            fix: fix.into(),
            object,
            ..Self::default()
        }
    }

    /// Puts the binding, as the suspect's shaders name it, before the text, and adds their accesses to it.
    fn of_binding(self, case: &Case, rank: usize, (set, binding): (u32, u32)) -> Self {
        let shaders = case.shaders_of(rank);
        let name = (shaders.iter())
            .filter_map(|it| case.shaders[*it].code.as_ref())
            .flat_map(|it| &it.analysis.bindings)
            .find(|it| (it.set, it.binding) == (set, binding))
            .and_then(|it| Some(format!(" (`{}`)", clipped(it.name.as_deref()?))))
            .unwrap_or_default();
        let sites = BindingUse::of(case, shaders).sites.remove(&(set, binding));
        Self {
            text: format!("uses set {set} binding {binding}{name}{}", self.text),
            sites: sites.into_iter().flatten().map(|it| it.0).collect(),
            ..self
        }
    }
}

pub(crate) struct Failure {
    pub violation: Violation,
    pub queue: usize,
    pub position: usize,
    /// The suspect that the command is; for the begin of a pass, those in it. Empty if it was not running.
    pub ranks: Vec<usize>,
}

impl Failure {
    pub fn certainty(&self) -> Certainty {
        if self.violation.is_often_harmless {
            Certainty::Possible
        } else {
            Certainty::Inferred
        }
    }
}

/// Those of suspects first, the surest and then the likeliest.
pub(crate) fn run(case: &Case, traffic: &Traffic) -> Vec<Failure> {
    if case.snapshot.tracking_failed {
        return Vec::new();
    }
    let execution = &case.execution;
    let mut ranks_at: HashMap<_, Vec<usize>> = HashMap::new();
    for (rank, suspect) in execution.suspects.iter().enumerate() {
        if let (Subject::Command(position), Some(entry)) =
            (suspect.subject, execution.entry(suspect))
        {
            let pass = entry.place.pass.filter(|it| *it != position);
            for place in pass.into_iter().chain([position]) {
                ranks_at
                    .entry((suspect.queue, place))
                    .or_default()
                    .push(rank);
            }
        }
    }
    let (mut failures, mut room_for_others) = (Vec::new(), MAX_FAILURES / 8);
    let (mut bindings, queries) = (bindings::Bindings::new(case), queries::Queries::new(case));
    let mut descriptors = descriptors::Descriptors::new(case);
    for (queue, stream) in execution.streams.iter().enumerate() {
        for_each_action(stream, |position, command, bound| {
            let ranks = ranks_at
                .get(&(queue, position))
                .map_or(&[][..], Vec::as_slice);
            if failures.len() == MAX_FAILURES || ranks.is_empty() && room_for_others == 0 {
                return;
            }
            let violation = draws::check(case, command, bound, ranks.first().copied())
                .or_else(|| addresses::check(case, command))
                .or_else(|| copies::check(case, command))
                .or_else(|| passes::check(case, stream, position, command))
                .or_else(|| queries.check(queue, position, command, ranks))
                .or_else(|| bindings.check(*ranks.first()?, stream, position, command, bound))
                .or_else(|| descriptors.check(*ranks.first()?, command, bound));
            room_for_others -= usize::from(violation.is_some() && ranks.is_empty());
            failures.extend(violation.map(|violation| Failure {
                violation,
                queue,
                position,
                ranks: ranks.into(),
            }));
        });
    }
    failures.extend(barriers::check(case, traffic));
    // With nothing gone wrong, what may be harmless is.
    if case.snapshot.trigger == Trigger::Requested {
        failures.retain(|it| !it.violation.is_often_harmless);
    }
    failures.sort_by_key(|it| {
        (
            it.ranks.is_empty(),
            it.certainty(),
            it.ranks.first().copied(),
        )
    });
    failures
}

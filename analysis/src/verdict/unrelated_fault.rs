//! A fault address that need not belong to this crash: amdgpu reports the last fault of a process
//! however old it is, and a fault does not stop the work there.

use crashtrace_dump::Process;

use super::Judgement;
use crate::evidence::address::Span;
use crate::evidence::case::Case;
use crate::evidence::diagnosis::{Diagnosis, Placement};
use crate::model::{Certainty, VerdictKind};

pub(super) struct Doubt {
    /// No suspect can reach the address, so the verdict does without it.
    pub is_set_aside: bool,
    line: String,
    /// The freed resource that the address lies in.
    freed: Option<String>,
}

/// `None` if the address is tied to a suspect, or is sure to be of this crash.
pub(super) fn doubt(case: &Case, diagnosis: &Diagnosis) -> Option<Doubt> {
    if !case.snapshot.device.rules().keeps_old_faults
        || !diagnosis.blamed.is_empty()
        || is_logged_as_new(case, diagnosis)
    {
        return None;
    }
    let has_all_code = case.shaders.iter().all(|it| it.code.is_some());
    let is_set_aside = case.execution.suspects.is_empty()
        || has_all_code
            && diagnosis.sites.is_empty()
            && !diagnosis.has_rivals()
            && !matches!(diagnosis.placement, Placement::Freed(_));
    let tie = if is_set_aside {
        "no suspect can reach it"
    } else {
        "nothing ties it to a suspect"
    };
    let line = format!(
        "the fault at {} may be an old one, as this driver reports the last however long ago it was, and {tie}",
        diagnosis.fault.address
    );
    let freed = match diagnosis.placement {
        Placement::Freed(it) => Some(case.describe_object(it.object.id)),
        _ => None,
    };
    Some(Doubt {
        is_set_aside,
        line,
        freed,
    })
}

fn is_logged_as_new(case: &Case, diagnosis: &Diagnosis) -> bool {
    let oldest = case.oldest_submit_ms();
    case.snapshot.system.log.iter().any(|event| {
        let is_it = event
            .address
            .is_some_and(|it| Span::of(&it).contains(Span::at(diagnosis.fault.address.0)));
        is_it && event.process == Process::This && event.ms_ago.is_some_and(|it| Some(it) <= oldest)
    })
}

impl Doubt {
    pub fn weaken(self, judgement: &mut Judgement) {
        if !self.is_set_aside && judgement.traced.is_none() && !judgement.clears_suspects {
            judgement.verdict.certainty = Certainty::Possible;
            if let Some(freed) = self.freed.filter(|_| {
                judgement.verdict.kind == VerdictKind::UseAfterFree && judgement.blamed.is_empty()
            }) {
                judgement.verdict.summary =
                    format!("{freed} was used after it was freed, perhaps long before this crash");
                judgement.is_command_incidental = true;
            }
        }
        judgement.verdict.evidence.push(self.line);
    }
}

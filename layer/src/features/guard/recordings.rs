//! Gives findings the logs of their invocations.

use std::collections::HashSet;

use crashtrace_dump::{GuardFinding, GuardFindingKind, Recording};
use crashtrace_guard::root::Record;
use crashtrace_manifest::Values;

use super::Guard;
use super::findings::Occurrence;
use crate::track::TrackedDevice;

impl Guard {
    /// A log is written when its invocation ends, so one that is not there yet is sought again.
    pub(super) fn read_logs(&self, device: &TrackedDevice, found: &mut [Occurrence]) {
        for found in found {
            let Some(record) = found.record.take() else {
                continue;
            };
            // Asked first: whatever had ended by now has its log in memory.
            let may_come = found.runs.iter().any(|run| run.is_pending(device));
            let details = &mut found.details;
            details.recording = self
                .recording(device, &record)
                .filter(|it| !(it.is_unverified && may_come));
            details.unrecorded = match details.recording {
                Some(_) => None,
                None if device.instance.settings.values == Values::None => {
                    Some("values=none kept it out")
                }
                None if may_come => {
                    found.record = Some(record);
                    Some("the invocation had not ended at the dump")
                }
                None => {
                    Some("its invocation left no log, as when earlier findings have taken the room")
                }
            }
            .map(Into::into);
        }
    }

    fn recording(&self, device: &TrackedDevice, record: &Record) -> Option<Recording> {
        let (logs, checks) = (
            self.shared()?.logs.as_ref()?,
            self.modules.lock().checks(record.tag())?,
        );
        device.while_alive(|alive| checks.recording(record, |index| logs.read(alive, index)))?
    }

    /// Marks the first finding of each shader whose log was too short, for the note to keep.
    pub(super) fn choose_invocations(&self, found: &mut [Occurrence]) {
        let mut shaders = HashSet::new();
        for it in found
            .iter_mut()
            .filter(|it| self.plan.is_noted(&it.details.shader))
        {
            let finding: &mut GuardFinding = &mut it.details;
            // No log is as long as a runaway loop.
            let is_access = !matches!(
                finding.kind,
                GuardFindingKind::LoopLimit | GuardFindingKind::Breakpoint
            );
            if let Some(recording) = finding
                .recording
                .as_mut()
                .filter(|_| is_access && !finding.ambiguous)
            {
                recording.is_chosen_next = recording.ends_early()
                    && !recording.was_chosen
                    && shaders.insert(finding.shader.clone());
            }
        }
    }
}

//! Runs a finding's invocation again.

use crashtrace_dump::GuardFindingKind;
use crashtrace_replay::Replay;

use super::case::Case;
use super::shaders::Code;
use super::traced::TracedFinding;
use crate::wording::clipped;

impl TracedFinding<'_> {
    /// A guard leaves an endless loop by a way that the code does not have. Only the first invocation
    /// that it did that to is known.
    pub fn may_follow_a_left_loop(&self, case: &Case) -> bool {
        let is_loop = |it: &TracedFinding| it.finding.kind == GuardFindingKind::LoopLimit;
        let mut of_shader = (case.traced_findings.iter()).filter(|it| it.shader == self.shader);
        !is_loop(self) && of_shader.any(is_loop)
    }

    /// Hands the replay to `read`, or says why there is none.
    pub fn replay<T>(
        &self,
        case: &Case,
        read: impl FnOnce(&Replay, &Code) -> T,
    ) -> Result<T, String> {
        let finding = self.finding;
        let unrecorded = || {
            clipped(
                finding
                    .unrecorded
                    .as_deref()
                    .unwrap_or("the layer that wrote this dump kept no log"),
            )
        };
        finding.recording.as_ref().ok_or_else(unrecorded)?;
        let code = case.shaders[self.shader].code.as_ref();
        let code = code
            .ok_or("it takes the shader's code; pass --shader-db with a database that holds it")?;
        // A build identifier is the compiler's word that two builds are alike, and the log needs more.
        let mut listed = case
            .snapshot
            .shaders
            .iter()
            .filter(|it| it.hash == finding.shader);
        let ran = listed.find_map(|it| it.structural_hash.as_ref());
        if ran.is_some_and(|it| *it != code.module.structural_hash().to_string()) {
            return Err("the debug build has other code than the shader that ran".into());
        }
        Replay::with(&code.module, &code.entry, finding, |it| read(it, code)).ok_or_else(unrecorded)
    }
}

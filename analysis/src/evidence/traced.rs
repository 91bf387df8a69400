//! A guard's findings, each traced to its shader, its commands and its resource.

use std::borrow::Cow;

use crashtrace_dump::{GuardFinding, ObjectId, ShaderUse};
use crashtrace_shaderdb::Site;

use super::shaders::Shader;
use super::suspects::{Execution, guarded};

/// One of a guard's findings, tied to the rest of the dump.
pub(crate) struct TracedFinding<'a> {
    pub finding: &'a GuardFinding,
    /// An index into `Case::shaders`.
    pub shader: usize,
    /// The suspects that can have run it.
    pub ranks: Vec<usize>,
    /// The shader itself told its command.
    pub names_command: bool,
    /// The pointer's buffer, or what the descriptor refers to.
    pub resource: Option<ObjectId>,
}

impl TracedFinding<'_> {
    pub fn site(&self) -> Site {
        crashtrace_replay::site(self.finding.site)
    }
}

/// Adds the shader of a finding that no suspect uses, as when its pipeline is long gone.
pub(super) fn trace_findings<'a>(
    execution: &Execution<'a>,
    load: impl Fn(Cow<'a, ShaderUse>) -> Shader<'a>,
    shaders: &mut Vec<Shader<'a>>,
) -> Vec<TracedFinding<'a>> {
    let findings = guarded::findings(execution.snapshot).into_iter();
    let traced = |(finding, (ranks, names_command)): (&'a GuardFinding, (Vec<usize>, bool))| {
        let known = shaders
            .iter()
            .position(|it| guarded::is_shader_of(finding, &it.usage));
        let shader = known.unwrap_or_else(|| {
            shaders.push(load(Cow::Owned(guarded::shader_of(finding))));
            shaders.len() - 1
        });
        let in_slot =
            || execution.resource_in_slot(finding, *ranks.first().filter(|_| names_command)?);
        TracedFinding {
            resource: finding.resource.or_else(in_slot),
            finding,
            shader,
            ranks,
            names_command,
        }
    };
    findings
        .zip(execution.ranks_of_findings())
        .map(traced)
        .collect()
}

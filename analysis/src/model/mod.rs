//! The report, as `report.json` holds it. `docs/report.schema.json` is made from these types.

mod checks;
mod context;
mod fault;
mod guard;
mod profile;
mod replay;
mod shader;
mod stacks;
mod suspect;
mod value;

pub use checks::*;
pub use context::*;
use crashtrace_dump::{Application, Device, Memory, RecordedSettings, System, Trigger};
pub use fault::*;
pub use guard::*;
pub use profile::*;
pub use replay::*;
use serde::{Deserialize, Serialize};
pub use shader::*;
pub use stacks::*;
pub use suspect::*;
pub use value::*;

/// The version of the report's layout.
pub const SCHEMA: u32 = 1;

/// The output of `crashtrace report --format json`, and `report.json` in a dump. Later releases may
/// add fields and enum values within a schema version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The version of this layout.
    #[cfg_attr(feature = "schema", schemars(extend("const" = SCHEMA)))]
    pub schema: u32,
    /// Why the dump was written.
    pub trigger: Trigger,
    /// The call that returned the loss, or the reason that came with a request.
    pub trigger_detail: Option<String>,
    /// The stall had not reached the watchdog's limit when the dump was made.
    pub provisional: bool,
    /// The stalled work ended well after all, so this is no crash.
    pub recovered: bool,
    /// A test layer was in the chain: markers, faults and the loss may be made up.
    pub simulated: bool,
    /// The cause.
    pub verdict: Verdict,
    /// The same for the same bug, across runs and machines.
    #[cfg_attr(feature = "schema", schemars(pattern("^[a-z_]+-[0-9a-f]{16}$")))]
    pub signature: String,
    /// The likeliest first.
    pub suspects: Vec<Suspect>,
    /// Those of the suspects.
    pub shaders: Vec<ShaderInfo>,
    /// The one line that the evidence leaves.
    pub location: Option<Location>,
    /// Where no single line is left: those that the evidence allows.
    pub location_candidates: Vec<Location>,
    /// For slow work: the suspects' loops whose exit depends on data.
    pub loops: Vec<Loop>,
    /// What the first suspect's addresses, indices and loops read from memory.
    pub values: Vec<MemoryValue>,
    /// The bad access.
    pub fault: Option<Fault>,
    /// The command that last wrote the bad data.
    pub writer: Option<Writer>,
    /// The application's code behind the first suspect and the verdict's resource.
    pub cpu_stacks: CpuStacks,
    /// What is wrong with the recorded commands, whether or not it caused the crash.
    pub failed_checks: Vec<FailedCheck>,
    /// What guarded shaders recorded. One that the verdict rests on comes first.
    pub findings: Vec<GuardResult>,
    /// What came of running the first finding's invocation again.
    pub replay: Option<ReplayResult>,
    /// What shaders gave to OpAbortKHR.
    pub abort_messages: Vec<AbortMessage>,
    /// Those not known to be satisfied.
    pub waits: Vec<Wait>,
    /// Application threads inside a Vulkan call that waits.
    pub blocked_threads: Vec<Thread>,
    /// Of the first suspect's submission and queue.
    pub timing: Option<Timing>,
    /// The pending work, with all but the suspects folded.
    pub marker_tree: Vec<TreeRow>,
    /// The application's own.
    pub checkpoints: Vec<Checkpoint>,
    /// What could not be learned, why, and how to get it.
    pub missing: Vec<String>,
    /// Key/values from the application, in its order.
    pub description: Vec<(String, String)>,
    /// Files in the dump.
    pub attachments: Vec<Attachment>,
    /// UTC, such as `2026-12-25T12:00:00Z`.
    #[cfg_attr(
        feature = "schema",
        schemars(pattern(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$"))
    )]
    pub time: String,
    /// Presents so far.
    pub frame: u64,
    /// The GPU and its driver.
    pub device: Device,
    /// The operating system, and what it logged.
    pub system: System,
    /// Heaps, failed calls and the largest allocations.
    pub memory: Memory,
    /// The program.
    pub application: Application,
    /// Those that decide what a dump can show.
    pub settings: RecordedSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Verdict {
    /// The kind of cause.
    pub kind: VerdictKind,
    /// How well the evidence supports it.
    pub certainty: Certainty,
    /// One sentence.
    pub summary: String,
    /// What it rests on.
    pub evidence: Vec<String>,
    /// What to do, or how to learn more.
    pub next_step: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VerdictKind {
    PageFault,
    UseAfterFree,
    OutOfBounds,
    BadDescriptor,
    BadIndirectArguments,
    EndlessLoop,
    LongRunning,
    /// Only some invocations of a workgroup reach one of its barriers.
    DivergentBarrier,
    SemaphoreDeadlock,
    NoCommandRunning,
    BadArguments,
    /// An allocation failed, or a heap was over its budget, shortly before the loss.
    OutOfMemory,
    /// The work was cancelled in a reset that other work caused.
    ResetByOther,
    MissingBarrier,
    UnwrittenQuery,
    /// The GPU computed something else than the shader's code gives.
    Miscompile,
    /// Nothing is wrong: an invocation reached the line of the `break` setting.
    Breakpoint,
    #[default]
    Unknown,
}

/// How well a finding is supported, the strongest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Certainty {
    /// The evidence shows it.
    Observed,
    /// It follows from the evidence by a rule that can be wrong.
    Inferred,
    /// It is not ruled out.
    #[default]
    Possible,
}

/// How the JSON spells a value of one of the report's or the snapshot's plain enums.
pub fn spelling(value: impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(text)) => text,
        _ => String::new(),
    }
}

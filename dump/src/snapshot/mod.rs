//! What the layer observed, as plain data. Times are milliseconds before the snapshot was taken.

mod addresses;
mod arguments;
mod command;
mod declared;
mod fault;
mod guard;
mod memory;
mod object;
mod os;
mod profile;
mod queue;
mod stacks;
mod system;
mod tagged;
mod values;

pub use addresses::*;
pub use arguments::*;
pub use command::*;
pub use declared::*;
pub use fault::*;
pub use guard::*;
pub use memory::*;
pub use object::*;
pub use os::*;
pub use profile::*;
pub use queue::*;
use serde::{Deserialize, Serialize};
pub use stacks::*;
pub use system::*;
pub use values::*;

use crate::Hex;

/// The version of `snapshot.json` that this release writes.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub format_version: u32,
    pub crashtrace_version: String,
    /// Seconds since 1970, UTC.
    pub unix_time: u64,
    pub trigger: Trigger,
    /// The call that returned the loss, or the reason that came with a request.
    pub trigger_detail: Option<String>,
    /// A stall that had not reached the watchdog's limit. The file outlasts the process only if
    /// the work never ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    /// The stalled work ended well, this long after the snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_after_ms: Option<u64>,
    /// The crashtrace test layer was in the chain: markers, faults and the loss may be made up.
    pub simulated: bool,
    pub application: Application,
    pub device: Device,
    pub system: System,
    pub memory: Memory,
    pub settings: RecordedSettings,
    /// Presents so far.
    pub frame: u64,
    pub queues: Vec<Queue>,
    /// Every object that the snapshot refers to, and the resources, live or freed, that an
    /// address may lie in. Sorted by id.
    pub objects: Vec<Object>,
    /// The application has too many resources to list. `objects` has those at and around a fault
    /// address, and those that the words of push constants point into.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resources_are_selected: bool,
    /// Commands far from where the GPU stood are left out, so a suspect may be among them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub commands_are_cut: bool,
    /// The sets among `objects` that were read from descriptor buffers or heaps. Sorted by id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub descriptor_memory: Vec<DescriptorMemory>,
    /// Frees that have dropped out of the bounded history.
    pub forgotten_frees: u64,
    /// Age of the last complete reading of fences, semaphores and events. Work may have finished
    /// since. A lost device answers no more, so this is the last reading before the loss.
    pub polled_ms_ago: Option<u64>,
    pub blocked_threads: Vec<BlockedThread>,
    pub device_fault: Option<DeviceFault>,
    pub signal: Option<Signal>,
    /// The shaders in flight.
    pub shaders: Vec<Shader>,
    /// Of the shaders that ran last before the suspects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shader_writes: Vec<ShaderWrites>,
    /// `None` where no memory was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Values>,
    #[serde(skip_serializing_if = "CpuStacks::is_empty")]
    pub cpu_stacks: CpuStacks,
    /// Key/values from the application's description callback, in its order.
    pub description: Vec<(String, String)>,
    /// What the application's callback made of its own checkpoint markers.
    pub checkpoint_names: Vec<(Hex, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<Guard>,
    /// For the pipelines of pending work, while profiling or keeping compiled code.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pipeline_profiles: Vec<PipelineProfile>,
    /// An internal error ended part of the tracking, so work may be running that is not listed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tracking_failed: bool,
    /// What the layer failed to observe, and why.
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    #[default]
    DeviceLost,
    /// The driver cut work short, and has not returned a loss.
    Reset,
    Watchdog,
    Signal,
    Guard,
    Requested,
}

/// What identifies a shader in flight even where the dump does not hold its code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shader {
    pub hash: String,
    pub structural_hash: Option<String>,
    pub build_id: Option<String>,
    /// Why the layer no longer had the code, if so.
    pub unavailable: Option<String>,
    /// What came of asking the application's look-up callback; `None` without one.
    pub callback_lookup: Option<String>,
}

impl Snapshot {
    pub fn submissions(&self) -> impl Iterator<Item = &Submission> {
        self.queues.iter().flat_map(|queue| &queue.submissions)
    }

    /// Whether the system's log lays the loss on another process, and no job's error says otherwise.
    pub fn is_logged_as_others(&self) -> bool {
        let mut errors = self.submissions().filter_map(|it| it.job_error);
        // The two clocks differ a little. Work that the driver took after a reset was not ended by it.
        const SLACK_MS: u64 = 500;
        let taken = self
            .submissions()
            .filter(|it| it.state != SubmissionState::Rejected);
        let since = taken
            .map(|it| it.submitted_ms_ago.saturating_add(SLACK_MS))
            .max();
        let is_in_time = |it: &LogEvent| {
            it.kind == LogEventKind::Timeout
                && it.ms_ago.zip(since).is_none_or(|(ago, since)| ago <= since)
        };
        self.trigger.is_loss()
            && self.system.blames_other()
            && self.system.log.iter().any(is_in_time)
            && errors.all(|it| it == JobError::Cancelled)
    }

    /// Whether the kernel says that this device's work was cancelled, and that none of it hung.
    pub fn is_reset_by_other(&self) -> bool {
        let errors = || self.submissions().filter_map(|it| it.job_error);
        // Work that was cut short with no word on why may be the guilty one.
        let is_cleared = |queue: &Queue| {
            (queue.submissions.iter())
                .find(|it| it.state == SubmissionState::CutShort || it.job_error.is_some())
                .is_none_or(|it| it.job_error.is_some() && it.has_one_unfinished_job())
        };
        errors().next().is_some()
            && self.queues.iter().all(is_cleared)
            && errors().all(|it| it == JobError::Cancelled)
            && self.system.tells_guilty_from_cancelled()
    }
}

impl Trigger {
    /// Whether the GPU's work was ended by force.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::DeviceLost | Self::Reset)
    }
}

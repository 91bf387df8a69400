//! Queues and the work that they had not finished.

use serde::{Deserialize, Serialize};

use super::{Command, ObjectId};
use crate::Hex;

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub family: u32,
    pub index: u32,
    pub name: Option<String>,
    pub backend: MarkerBackend,
    /// Since a marker was last reached or a submission last finished, or since the queue became
    /// busy if that is later. Sampled every 25 ms or less. Where the first submission has ended, this
    /// and `advances` are as they stood at the end of its stall.
    pub no_progress_ms: u64,
    /// In how many samples the markers had advanced since the oldest submission became the oldest.
    pub advances: u32,
    /// This queue is why the watchdog fired.
    pub stalled: bool,
    /// Oldest first.
    pub submissions: Vec<Submission>,
    /// The last of the application's own checkpoints that the driver saw, per stage.
    pub application_checkpoints: Vec<Checkpoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkerBackend {
    AmdBufferMarker,
    NvCheckpoints,
    Portable,
    #[default]
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    pub stage: Hex,
    pub marker: Hex,
}

/// One call of `vkQueueSubmit`, `vkQueueBindSparse` or `vkQueuePresentKHR`.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    /// Counts up from 1 across all queues of the device.
    pub serial: u64,
    pub kind: SubmissionKind,
    pub state: SubmissionState,
    pub frame: u64,
    pub submitted_ms_ago: u64,
    /// For work that the driver has reported as finished: when the layer learnt of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_ms_ago: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_error: Option<JobError>,
    pub fence: Option<ObjectId>,
    /// Open queue labels, outermost first.
    pub queue_labels: Vec<String>,
    /// Labels that earlier command buffers of this queue left open, outermost first.
    pub open_labels: Vec<String>,
    pub batches: Vec<Batch>,
}

impl Submission {
    /// Each batch may be a job of its own, and a long one several. `job_error` is that of the last.
    pub fn has_one_unfinished_job(&self) -> bool {
        const BUFFERS_OF_A_JOB: usize = 32;
        let is_over = |buffer: &CommandBuffer| {
            (buffer.markers.last()).is_some_and(|it| it.state == MarkerState::Reached)
        };
        let buffers = self.batches.iter().map(|it| &it.command_buffers);
        let mut newest_first = buffers.filter(|it| !it.is_empty()).rev();
        newest_first
            .next()
            .is_none_or(|last| last.len() <= BUFFERS_OF_A_JOB)
            && newest_first.flatten().all(is_over)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubmissionKind {
    #[default]
    Submit,
    BindSparse,
    Present,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubmissionState {
    /// Not known to have finished.
    #[default]
    Pending,
    /// Reported as finished with markers still unreached, as a driver may after a reset.
    CutShort,
    /// It stood still and then went on, as after a soft recovery. Its markers are those of the stall.
    Stalled,
    /// This very call returned the loss. Its work never ran, unless a marker shows otherwise.
    Rejected,
}

/// How the kernel ended a submission's job, from the sync file of its fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobError {
    /// It hung, and its ring or the GPU was reset.
    TimedOut,
    /// It hung, its shaders were killed, and the rest of it ran.
    SoftRecovered,
    /// It was dropped in a reset. An older kernel says that of the job that hung too.
    Cancelled,
    /// With its `errno`.
    Other(i32),
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub waits: Vec<SemaphoreUse>,
    pub command_buffers: Vec<CommandBuffer>,
    pub signals: Vec<SemaphoreUse>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct SemaphoreUse {
    pub semaphore: ObjectId,
    /// `None` for a binary semaphore.
    pub value: Option<u64>,
    /// `VkPipelineStageFlags2`.
    pub stages: Hex,
    /// For a wait on a binary semaphore: the signal that it consumes.
    pub source: Option<SignalSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SignalSource {
    /// It has finished if the snapshot does not list it.
    Submission { serial: u64, batch: u32 },
    /// `vkAcquireNextImageKHR`; the layer cannot see when the signal comes.
    Acquire,
    /// An imported or exported payload.
    External,
    /// No signal had been submitted.
    Nobody,
}

/// One execution of a command buffer.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandBuffer {
    pub handle: Hex,
    pub name: Option<String>,
    /// The application has submitted it again, which it may do only once this execution is over.
    pub finished: bool,
    pub commands: Vec<Command>,
    /// Where its start is left out: what to add to an index into `commands` to get the one in the
    /// recording. Of the part left out, the open labels and the latest binds are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped_commands: Option<u32>,
    /// In command order.
    pub markers: Vec<Marker>,
    /// Why markers, their states or commands are missing.
    pub gap: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Marker {
    /// The index of the command that follows the marker; the number of commands at the end.
    pub before: u32,
    /// The marker is written once all earlier work on the queue has finished these stages
    /// (`VkPipelineStageFlags2`). `None`: top of pipe, written when the front end gets here.
    pub after_stages: Option<Hex>,
    /// The layer added a barrier here, so no later command starts before earlier work is over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub serialises: bool,
    pub state: MarkerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkerState {
    Reached,
    NotReached,
    Unknown,
}

/// An application thread inside a Vulkan call that waits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BlockedThread {
    pub id: u64,
    pub name: Option<String>,
    pub call: String,
    pub blocked_ms: u64,
    /// Fences, semaphores with their values, or swapchains.
    pub objects: Vec<(ObjectId, Option<u64>)>,
    /// For a query pool, whose value is the first query: how many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query_count: Option<u32>,
    /// An index into `Snapshot::queues`, for a call on one queue.
    pub queue: Option<u32>,
}

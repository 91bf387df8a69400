//! Timestamps in the application's command buffers.
//!
//! One is written only before work, and only if a region has begun or ended since the last work. So
//! neighbours share it, and a label needs no place where a timestamp is allowed.

mod commands;

use std::ops::Range;
use std::sync::Arc;

use ash::vk::{self, Handle};

use super::Profiler;
use super::queries::{Queries, Query};
use crate::device::Device;
use crate::markers::Writer;
use crate::objects::Object;
use crate::record::recording::Recording;
use crate::record::schema::{CommandInfo, Role};
use crate::{chain, profile};
use commands::Recorder;

pub(super) enum Event {
    /// The next of the recording's `stamps`.
    Stamp,
    /// With what kept a timestamp from coming before it.
    Work(&'static str),
    /// With the index of its entry in the log.
    BeginLabel(u32),
    EndLabel,
    BeginPass(vk::Extent2D),
    EndPass,
    BeginRun {
        pipeline: Option<Arc<Object>>,
        command: u16,
        actions: u32,
    },
    EndRun,
    /// A range of the log's secondaries.
    Execute(Range<u32>),
}

/// What a profiled recording holds besides its log.
#[derive(Default)]
pub struct Timing {
    pub(super) events: Vec<Event>,
    pub(super) stamps: Vec<Query>,
    pub(super) queries: Queries,
    /// Whether its first work resumes a suspended pass; `None` if it has none.
    resumes: Option<bool>,
    place: Place,
}

/// Where the recording stands.
#[derive(Default)]
struct Place {
    /// Why it holds no timestamps.
    gap: Option<&'static str>,
    pass: Option<Pass>,
    /// Whether a pass is waiting to be resumed; `None` until something tells.
    suspended: Option<bool>,
    in_closed_scope: bool,
    /// Work has been recorded, and no region has begun or ended since.
    is_covered: bool,
    /// The position of the open run's first event.
    run: Option<usize>,
    bound: Bound,
}

#[derive(Default)]
struct Pass {
    handle: vk::RenderPass,
    subpass: u32,
    view_mask: u32,
    only_secondaries: bool,
    suspends: bool,
}

#[derive(Default)]
struct Bound {
    compute: Option<Arc<Object>>,
    rays: Option<Arc<Object>>,
    /// A graphics pipeline, or else a fragment shader.
    graphics: Option<Arc<Object>>,
    /// A vertex or mesh shader, which stands for draws with no fragment shader.
    geometry: Option<Arc<Object>>,
}

/// Makes the recording that has just begun a timed one, if the device is profiled.
///
/// # Safety
/// `info` is that of the buffer's `vkBeginCommandBuffer`.
#[inline]
pub unsafe fn on_begin(writer: &mut Writer, is_secondary: bool, info: &vk::CommandBufferBeginInfo) {
    let earlier = writer.log.timing.take();
    writer.log.timing = profile::with(writer.device, |profiler| {
        let continues = (info.flags).contains(vk::CommandBufferUsageFlags::RENDER_PASS_CONTINUE);
        // SAFETY: a secondary that continues a pass has inheritance info.
        let pass = (is_secondary && continues)
            .then(|| unsafe { inherited(profiler, &*info.p_inheritance_info) });
        let family = profiler.families[writer.policy.family as usize];
        // Its queries are fixed, and a query must be reset between two writes.
        let gap = match writer.log.simultaneous {
            _ if writer.policy.is_protected => Some("a protected command buffer may hold no query"),
            true if family.has_several_queues => {
                Some("its simultaneous-use command buffer could run on two queues at once")
            }
            true if pass.is_some() => {
                Some("its simultaneous-use secondary command buffer could run twice in one pass")
            }
            _ => None,
        };
        let mut timing = earlier.unwrap_or_default();
        timing.events.clear();
        timing.stamps.clear();
        timing.queries.rewind();
        timing.resumes = None;
        timing.place = Place {
            gap: family.gap.or(gap),
            pass,
            ..Place::default()
        };
        timing
    });
}

unsafe fn inherited(profiler: &Profiler, info: &vk::CommandBufferInheritanceInfo) -> Pass {
    let view_mask = if info.render_pass.is_null() {
        // SAFETY: valid usage.
        unsafe { chain::find::<vk::CommandBufferInheritanceRenderingInfo>(info.p_next) }
            .map_or(0, |rendering| rendering.view_mask)
    } else {
        profiler.views.mask(info.render_pass, info.subpass)
    };
    Pass {
        view_mask,
        ..Pass::default()
    }
}

/// For each command, once it is the log's last entry and before it is passed on. `info` is a constant
/// in each hook, so for a command that sets state nothing is left of this, and else one test.
///
/// # Safety
/// `info` is `COMMANDS[command]`, and `words` are its valid arguments.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn on_command(writer: &mut Writer, command: u16, info: &CommandInfo, words: &[u64]) {
    use Role::*;
    let matters = match info.role {
        Plain => is_next_subpass(info),
        Action(_) | Indirect(..) | BeginRenderPass | BeginRendering => true,
        BeginUnmarkable | EndUnmarkable => true,
        role => role.ends_run(),
    };
    if matters && writer.log.timing.is_some() {
        // Copies, so that the hook's own can stay in registers.
        let words: [u64; 3] = std::array::from_fn(|index| words.get(index).map_or(0, |word| *word));
        // SAFETY: the caller's promise.
        with_recorder(
            writer.device,
            writer.handle,
            writer.log,
            &|recorder| unsafe { recorder.command(command, &words) },
        );
    }
}

#[inline(always)]
fn is_next_subpass(info: &CommandInfo) -> bool {
    info.hook.name.to_bytes().starts_with(b"vkCmdNextSubpass")
}

/// Before a recording is sealed.
#[inline]
pub fn on_end(writer: &mut Writer) {
    if writer.log.timing.is_some() {
        // A performance query may have to be the last command.
        let may_be_last = writer.policy.marks_ends;
        with_recorder(writer.device, writer.handle, writer.log, &|recorder| {
            recorder.end(may_be_last)
        });
    }
}

#[cold]
#[inline(never)]
fn with_recorder(
    device: &Device,
    handle: vk::CommandBuffer,
    log: &mut Recording,
    work: &dyn Fn(&mut Recorder),
) {
    let Some(mut timing) = log.timing.take() else {
        return;
    };
    profile::with(device, |profiler| {
        let timing = &mut timing;
        work(&mut Recorder {
            device,
            profiler,
            handle,
            log,
            timing,
        })
    });
    log.timing = Some(timing);
}

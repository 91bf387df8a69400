//! Timestamps in the application's command buffers.
//!
//! One is written only before work, and only if a region has begun or ended since the last work. So
//! neighbours share it, and a label needs no place where a timestamp is allowed.

use std::ops::Range;
use std::sync::Arc;

use ash::vk::{self, Handle, RenderingFlags, SubpassContents};
use crashtrace_dump::Work;

use super::Profiler;
use super::queries::{self, Queries, Query};
use crate::chain;
use crate::device::Device;
use crate::generated::commands::COMMANDS;
use crate::markers::Writer;
use crate::objects::Object;
use crate::record::recording::{Recording, part};
use crate::record::schema::{CommandInfo, Role};
use crate::{ffi, profile};

/// A simultaneous-use buffer resets its own queries, and has this many ready before each pass.
const SPARE_FOR_A_PASS: u32 = 2 * queries::CHUNK;

pub const UNREAD: &str = "its timestamps were not delivered";
const BESIDE_SECONDARIES: &str =
    "no timestamp is allowed beside the secondary command buffers there";
const NO_QUERY: &str = "the layer had no query left for it";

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

struct Recorder<'a> {
    device: &'a Device,
    profiler: &'a Profiler,
    handle: vk::CommandBuffer,
    log: &'a Recording,
    timing: &'a mut Timing,
}

impl Recorder<'_> {
    unsafe fn command(&mut self, command: u16, words: &[u64]) {
        let info = &COMMANDS[usize::from(command)];
        // SAFETY: each arm reads the arguments that its commands have.
        let contents = |word: u64, is_struct: bool| unsafe {
            match is_struct {
                true => (*(word as *const vk::SubpassBeginInfo)).contents,
                false => SubpassContents::from_raw(word as i32),
            }
        };
        match info.role {
            Role::Action(work) | Role::Indirect(work, _) => self.action(work, command),
            Role::Barrier | Role::Barrier2 | Role::WaitEvents => {
                self.settle();
                self.end_run();
                self.work();
            }
            Role::BeginUnmarkable | Role::EndUnmarkable => {
                self.settle();
                self.end_run();
                self.work();
                self.timing.place.in_closed_scope = info.role == Role::BeginUnmarkable;
            }
            Role::BeginLabel => self.boundary(Event::BeginLabel(self.log.entries.len() as u32 - 1)),
            Role::EndLabel => self.boundary(Event::EndLabel),
            Role::BeginRenderPass => {
                // SAFETY: as above.
                let begin = unsafe { &*(words[0] as *const vk::RenderPassBeginInfo) };
                let contents = contents(words[1], info.hook.name != c"vkCmdBeginRenderPass");
                self.begin_pass(begin.render_area.extent);
                self.enter_subpass(begin.render_pass, 0, contents);
            }
            // SAFETY: as above.
            Role::BeginRendering => self.begin_rendering(unsafe { &*(words[0] as *const _) }),
            Role::EndPass => self.end_pass(),
            Role::Execute => self.execute(),
            Role::BindPipeline => self.bind_pipeline(words[0], words[1]),
            // SAFETY: as above.
            Role::BindShaders => unsafe {
                let count = words[0] as u32;
                let stages = ffi::slice(words[1] as *const _, count);
                self.bind_shaders(stages, ffi::slice(words[2] as *const _, count));
            },
            _ if is_next_subpass(info) => {
                self.end_run();
                self.work();
                let contents = contents(words[0], info.hook.name != c"vkCmdNextSubpass");
                let pass = self.timing.place.pass.take().unwrap_or_default();
                self.enter_subpass(pass.handle, pass.subpass + 1, contents);
            }
            _ => {}
        }
    }

    fn end(&mut self, may_be_last: bool) {
        if self.log.is_full() {
            self.timing.place.gap = Some("its command buffer is too long");
            self.work();
        }
        self.end_run();
        if may_be_last && self.timing.resumes.is_some() {
            _ = self.stamp();
        }
        self.timing.place.bound = Bound::default();
    }

    fn action(&mut self, work: Work, command: u16) {
        self.settle();
        let Timing { events, place, .. } = &mut *self.timing;
        if let Some(pass) = &mut place.pass {
            pass.only_secondaries = false;
        }
        let bound = &place.bound;
        let pipeline = match work {
            Work::Draw => bound.graphics.as_ref().or(bound.geometry.as_ref()),
            Work::Dispatch => bound.compute.as_ref(),
            Work::TraceRays => bound.rays.as_ref(),
            _ => None,
        };
        if !self.profiler.times_each_action
            && let Some(Event::BeginRun {
                pipeline: running,
                command: first,
                actions,
            }) = place.run.map(|position| &mut events[position])
            && running.as_ref().map(Arc::as_ptr) == pipeline.map(Arc::as_ptr)
            && (pipeline.is_some() || *first == command)
        {
            *actions += 1;
            return;
        }
        let pipeline = pipeline.cloned();
        self.boundary(Event::BeginRun {
            pipeline,
            command,
            actions: 1,
        });
        self.timing.place.run = Some(self.timing.events.len() - 1);
        self.work();
    }

    fn bind_pipeline(&mut self, point: u64, pipeline: u64) {
        let bound = &mut self.timing.place.bound;
        let slot = match vk::PipelineBindPoint::from_raw(point as i32) {
            vk::PipelineBindPoint::GRAPHICS => &mut bound.graphics,
            vk::PipelineBindPoint::COMPUTE => &mut bound.compute,
            vk::PipelineBindPoint::RAY_TRACING_KHR => &mut bound.rays,
            _ => return,
        };
        *slot = self.device.objects.get(vk::Pipeline::from_raw(pipeline));
    }

    /// With no `shaders`, the stages are unbound.
    fn bind_shaders(&mut self, stages: &[vk::ShaderStageFlags], shaders: &[vk::ShaderEXT]) {
        use vk::ShaderStageFlags as Stage;
        let bound = &mut self.timing.place.bound;
        for (index, stage) in stages.iter().enumerate() {
            let shader = (shaders.get(index)).and_then(|shader| self.device.objects.get(*shader));
            match *stage {
                Stage::COMPUTE => bound.compute = shader,
                Stage::FRAGMENT => bound.graphics = shader,
                Stage::VERTEX | Stage::MESH_EXT if shader.is_some() => bound.geometry = shader,
                _ => {}
            }
        }
    }

    fn begin_pass(&mut self, extent: vk::Extent2D) {
        self.settle();
        self.boundary(Event::BeginPass(extent));
        self.reset_ahead(SPARE_FOR_A_PASS);
        self.work();
    }

    fn enter_subpass(&mut self, handle: vk::RenderPass, subpass: u32, contents: SubpassContents) {
        self.timing.place.pass = Some(Pass {
            handle,
            subpass,
            view_mask: self.profiler.views.mask(handle, subpass),
            only_secondaries: contents != SubpassContents::INLINE,
            suspends: false,
        });
    }

    fn begin_rendering(&mut self, info: &vk::RenderingInfo) {
        if info.flags.contains(RenderingFlags::RESUMING) {
            self.timing.resumes.get_or_insert(true);
        } else {
            self.begin_pass(info.render_area.extent);
        }
        self.timing.place.pass = Some(Pass {
            view_mask: info.view_mask,
            only_secondaries: (info.flags)
                .contains(RenderingFlags::CONTENTS_SECONDARY_COMMAND_BUFFERS),
            suspends: info.flags.contains(RenderingFlags::SUSPENDING),
            ..Pass::default()
        });
    }

    fn end_pass(&mut self) {
        self.end_run();
        let suspends = (self.timing.place.pass.as_ref()).is_some_and(|pass| pass.suspends);
        if suspends {
            // The last chance for the labels between here and the resumption.
            _ = self.stamp();
        } else {
            self.work();
            self.boundary(Event::EndPass);
        }
        self.timing.place.pass = None;
        self.timing.place.suspended = Some(suspends);
    }

    /// Secondaries hold their own timestamps. One before them serves those that can hold none.
    fn execute(&mut self) {
        self.end_run();
        let log = self.log;
        let range = log.entry(log.entries.len() - 1).extra;
        let secondaries = part(&log.secondaries, &range).iter();
        let timings = secondaries.map(|(_, secondary)| secondary.as_ref()?.timing.as_deref());
        let is_outside_pass = self.timing.place.pass.is_none();
        // One that the layer does not know may resume a pass, and may suspend one.
        let resumes =
            (timings.clone()).find_map(|timing| timing.map_or(Some(true), |it| it.resumes));
        if is_outside_pass && resumes == Some(false) {
            self.settle();
        }
        if !self.timing.place.is_covered {
            _ = self.stamp();
        }
        let timing = &mut *self.timing;
        timing.events.push(Event::Execute(range.clone()));
        timing.resumes = timing.resumes.or(resumes);
        timing.place.is_covered = false;
        if is_outside_pass {
            let suspends = (timings.rev())
                .find_map(|timing| timing.map_or(Some(true), |it| it.place.suspended));
            timing.place.suspended = suspends.or(timing.place.suspended);
        }
    }

    /// For the commands that show that no suspended pass is waiting to be resumed.
    fn settle(&mut self) {
        self.timing.resumes.get_or_insert(false);
        if self.timing.place.pass.is_none() {
            self.timing.place.suspended = Some(false);
        }
    }

    fn boundary(&mut self, event: Event) {
        self.end_run();
        self.timing.events.push(event);
        self.timing.place.is_covered = false;
    }

    fn end_run(&mut self) {
        if self.timing.place.run.take().is_some() {
            self.timing.events.push(Event::EndRun);
            self.timing.place.is_covered = false;
        }
    }

    fn work(&mut self) {
        if !self.timing.place.is_covered {
            let why = self.stamp().err().unwrap_or(UNREAD);
            self.timing.events.push(Event::Work(why));
            self.timing.place.is_covered = true;
        }
    }

    /// Says whether the buffer's queries will be reset, by itself or before it. Outside a pass only.
    fn reset_ahead(&mut self, spare: u32) -> bool {
        let Timing { place, queries, .. } = &mut *self.timing;
        if !self.log.simultaneous || place.gap.is_some() {
            return true;
        }
        // SAFETY: this thread records the buffer, and the callers are outside a pass.
        unsafe { queries.reset_ahead(self.device, &self.profiler.queries, self.handle, spare) }
    }

    fn stamp(&mut self) -> Result<(), &'static str> {
        let place = &self.timing.place;
        place.gap.map_or(Ok(()), Err)?;
        let (in_pass, views) = match &place.pass {
            _ if place.in_closed_scope => return Err("no timestamp is allowed in that scope"),
            Some(pass) if pass.only_secondaries => return Err(BESIDE_SECONDARIES),
            Some(pass) => (true, pass.view_mask.count_ones().max(1)),
            None if place.suspended != Some(false) => return Err(BESIDE_SECONDARIES),
            None => (false, 1),
        };
        let is_reset = match in_pass {
            true => !self.log.simultaneous || self.timing.queries.resets_itself(),
            false => self.reset_ahead(1),
        };
        let copies = 1 + u32::from(in_pass && queries::lags(self.device));
        let (own, pools) = (&mut self.timing.queries, &self.profiler.queries);
        let first = is_reset.then(|| own.allocate(self.device, pools, copies * views));
        let first = first.flatten().ok_or(NO_QUERY)?;
        for copy in 0..copies {
            let index = first.index + copy * views;
            // SAFETY: this thread records the buffer, and the place has been checked above.
            unsafe { queries::write(self.device, self.handle, Query { index, ..first }, in_pass) };
        }
        self.timing.stamps.push(first);
        self.timing.events.push(Event::Stamp);
        Ok(())
    }
}

//! What each kind of command adds to a timed recording, and where a timestamp is allowed.

use std::sync::Arc;

use ash::vk::{self, Handle, RenderingFlags, SubpassContents};
use crashtrace_dump::Work;

use super::{Bound, Event, Pass, Timing, is_next_subpass};
use crate::device::Device;
use crate::ffi;
use crate::generated::commands::COMMANDS;
use crate::profile::Profiler;
use crate::profile::queries::{self, Query};
use crate::record::recording::{Recording, part};
use crate::record::schema::Role;

/// A simultaneous-use buffer resets its own queries, and has this many ready before each pass.
const SPARE_FOR_A_PASS: u32 = 2 * queries::CHUNK;

const UNREAD: &str = "its timestamps were not delivered";
const BESIDE_SECONDARIES: &str =
    "no timestamp is allowed beside the secondary command buffers there";
const NO_QUERY: &str = "the layer had no query left for it";

pub(super) struct Recorder<'a> {
    pub device: &'a Device,
    pub profiler: &'a Profiler,
    pub handle: vk::CommandBuffer,
    pub log: &'a Recording,
    pub timing: &'a mut Timing,
}

impl Recorder<'_> {
    /// # Safety
    /// As for `on_command`.
    pub unsafe fn command(&mut self, command: u16, words: &[u64]) {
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

    pub fn end(&mut self, may_be_last: bool) {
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

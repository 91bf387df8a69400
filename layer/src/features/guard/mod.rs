//! The layer's side of guarded shaders. `docs/guards.md` gives the reasons.
//!
//! `pipelines` and `shader_objects` swap in the code that `modules` makes, `recording` gives each
//! action its context, `tables` keeps what the shaders look up, and `findings` reads what they report.

mod addresses;
mod arena;
mod breaks;
mod context;
pub mod findings;
mod holders;
mod layouts;
mod limits;
mod modules;
mod pipelines;
mod plan;
mod postponed;
mod program;
mod recording;
mod recordings;
mod request;
mod rewrites;
mod shader_objects;
mod shared;
mod slots;
pub mod strikes;
mod tables;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use addresses::Addresses;
use ash::vk;
use ash::vk::ObjectType;
use crashtrace_dump::{Application, Snapshot};
use crashtrace_manifest::Settings;
use findings::FindingLog;
use layouts::Layouts;
use modules::Modules;
use parking_lot::Mutex;
use plan::Plan;
use program::Program;
use recording::GuardRecording;
use request::ShaderFeatures;
use shared::Shared;
use slots::SlotTables;
use tables::Shortfalls;

use super::feature::{Feature, NewObject, NewPipelines, NewShaders, RecordingAt, Submit};
use crate::track::commands::bound;
use crate::track::{Attachments, Command, Context, Object, Recorder, Set, TrackedDevice, objects};
use crate::vk::{Allocator, CreateInfo, Key, Latch, Request, SubmitInfo, health, log};

#[derive(Default)]
pub struct Guard {
    /// Once it has failed, no more shaders are guarded, and those that are consult no table.
    latch: Latch,
    plan: Plan,
    breaks: breaks::Breaks,
    /// Why no run can guard a shader on this device, and why this run does not.
    pub obstacle: Option<String>,
    skipped: Option<String>,
    pub shader_features: ShaderFeatures,
    /// `None` if this run guards nothing.
    shared: Option<Shared>,
    layouts: Layouts,
    modules: Mutex<Modules>,
    last_command: AtomicU32,
    addresses: Mutex<Addresses>,
    slots: SlotTables,
    shortfalls: Shortfalls,
    finding_log: Mutex<FindingLog>,
}

impl Guard {
    pub fn is_on(&self) -> bool {
        self.shared.is_some()
    }

    pub fn why_unavailable(&self) -> Option<&String> {
        self.obstacle.as_ref().or(self.skipped.as_ref())
    }

    /// For work that may be left out. It is still tried after a failure.
    pub fn contain<T>(&self, device: &TrackedDevice, work: impl FnOnce() -> T) -> Option<T> {
        let outcome = self.latch.attempt(work);
        if outcome.is_none() {
            device.while_alive(|device| self.stop_tables(device));
        }
        outcome
    }

    fn shared(&self) -> Option<&Shared> {
        self.shared.as_ref()
    }
}

impl Feature for Guard {
    type Recording = Box<GuardRecording>;

    /// A guarded shader that got no context would read an unbound set.
    const CARRIES_ON: bool = true;

    #[inline]
    fn latch(&self) -> &Latch {
        &self.latch
    }

    /// Before Vulkan 1.1, an addressable allocation needs a flag that came with device groups.
    fn instance_extension(
        &self,
        settings: &Settings,
        application: &Application,
        api_version: u32,
    ) -> Option<&'static CStr> {
        let is_needed =
            api_version < vk::API_VERSION_1_1 && !Plan::wanted(settings, application).is_empty();
        is_needed.then_some(ash::khr::device_group_creation::NAME)
    }

    fn request(&mut self, request: &mut Request) {
        if request.may_add {
            match health::contain(|| Plan::choose(request.instance)) {
                Some(Ok(plan)) => self.plan = plan,
                Some(Err(why)) => self.skipped = Some(why),
                None => {}
            }
        }
        let granted = request::enable_features(request, &self.plan);
        (self.shader_features, self.obstacle) =
            (granted.unwrap_or_default(), granted.err().map(Into::into));
    }

    fn start(&mut self, device: Context) {
        if device.capabilities.rewritten_shaders.is_empty() {
            return self.plan = Plan::default();
        }
        match Shared::new(device) {
            Ok(shared) => {
                // SAFETY: only `tables` changes the addresses, and only with a live device.
                unsafe { self.addresses.get_mut().start(&shared) };
                (self.shared, self.latch) = (Some(shared), Latch::on());
            }
            Err(error) => log::warn(self.skipped.insert(format!(
                "no shader is guarded: the layer's own objects for that could not be made ({error:?})"
            ))),
        }
    }

    fn object_created(&self, device: Context, new: NewObject) {
        if matches!(
            new.key.object_type,
            ObjectType::DESCRIPTOR_SET_LAYOUT | ObjectType::PIPELINE_LAYOUT
        ) {
            self.contain(&device, || self.layout_created(device, new));
        }
    }

    fn object_destroyed(&self, device: Context, object: &Object, allocator: Allocator) -> bool {
        match object.key.object_type {
            ObjectType::DESCRIPTOR_SET_LAYOUT | ObjectType::PIPELINE_LAYOUT => {
                return self.layouts.let_go(object);
            }
            ObjectType::PIPELINE | ObjectType::SHADER_EXT => {
                Program::destroy(device, object, allocator)
            }
            kind if objects::is_used_by_shaders(kind) => {
                self.resource_destroyed(device, object.key)
            }
            _ => {}
        }
        false
    }

    fn buffer_placed(&self, device: Context, buffer: vk::Buffer) {
        self.add_buffer(device, buffer);
    }

    fn address_given(&self, device: Context, key: Key, address: u64) {
        self.add_given_address(device, key, address);
    }

    #[inline]
    fn slots_written(&self, device: Context, set: &Set, slots: Range<usize>) {
        if set.is_watched() {
            self.update_slots(device, set, slots);
        }
    }

    fn set_freed(&self, _: Context, set: &Set) {
        if set.is_watched() {
            self.slots.forget(set);
        }
    }

    fn lost_track(&self, device: Context) {
        self.stop_tables(device);
    }

    unsafe fn create_pipelines<I: CreateInfo>(
        &self,
        device: Context,
        new: &NewPipelines,
        infos: &[I],
        next: &dyn Fn(&[I]) -> vk::Result,
    ) -> vk::Result {
        // SAFETY: the infos are valid, and `next` creates pipelines from them.
        unsafe { self.create_guarded(device, new, infos, next) }
    }

    fn shaders_created(&self, device: Context, new: &mut NewShaders) {
        self.contain(&device, || self.replace_shaders(device, new));
    }

    fn begin_recording(
        &self,
        _: Context,
        recorder: &mut Recorder,
        _: &mut Attachments,
    ) -> Option<Self::Recording> {
        recorder.follow_bindings().follows_sets = true;
        Some(Box::default())
    }

    fn follows(command: Command) -> bool {
        command.work().and_then(bound::point_of).is_some()
            || matches!(
                command,
                Command::BindPipeline(..) | Command::BindShaders(..)
            )
    }

    fn before_command(&self, at: RecordingAt<Self>, command: Command) -> bool {
        match command.work().and_then(bound::point_of) {
            Some(point) => self.before_action(at, point),
            None => self.shaders_bound(at),
        }
    }

    fn replace_command(&self, at: RecordingAt<Self>, command: Command, is_passed_on: &mut bool) {
        if let Command::BindPipeline(point, _) = command {
            *is_passed_on = self.bind_postponed(at, point).is_some();
        }
    }

    fn after_command(&self, at: RecordingAt<Self>, command: Command) {
        if let Some(point) = command.work().and_then(bound::point_of) {
            let device = at.device;
            self.contain(&device, || recording::restore_sets(at, point));
        }
    }

    fn end_recording(&self, at: RecordingAt<Self>) {
        at.own.seal(&mut at.recorder.log);
    }

    unsafe fn submit<I: SubmitInfo>(
        &self,
        device: Context,
        submit: Submit,
        infos: &[I],
        next: impl FnOnce(&[I]) -> vk::Result,
    ) -> vk::Result {
        self.contain(&device, || self.note_submit(submit));
        next(infos)
    }

    fn gaps(&self) -> Vec<String> {
        self.table_gaps()
    }

    /// All but the findings, which the snapshot has by now.
    fn add_to_snapshot(&self, device: &TrackedDevice, snapshot: &mut Snapshot) {
        let in_flight: Vec<_> = snapshot.shaders.iter().map(|it| it.hash.clone()).collect();
        let (settings, record) = (
            &device.instance.settings,
            snapshot.guard.get_or_insert_default(),
        );
        record.setting = settings.guard.to_string();
        record.loop_limit = settings.guard_loop_limit;
        record.unavailable = self.why_unavailable().cloned();
        record.second_strike = self.plan.is_second_strike();
        let has_finding = |hash: &&String| record.findings.iter().any(|it| it.shader == **hash);
        record.earlier_suspects = self
            .plan
            .earlier_suspects()
            .filter(has_finding)
            .cloned()
            .collect();
        record
            .maybe_compiling
            .retain(|hash| in_flight.contains(hash));
        self.describe_modules(&in_flight, record);
    }

    fn finish(&self, device: &TrackedDevice) {
        self.breaks.warn_if_absent(&device.instance.settings);
        self.end_run();
    }

    unsafe fn destroy(&self, device: Context) {
        let Some(shared) = self.shared() else { return };
        *self.finding_log.lock() = FindingLog::default();
        self.layouts.destroy_unused(device);
        // SAFETY: the device's work has ended, and no other thread reads the arena.
        unsafe {
            shared.context.destroy(device.driver());
            shared.arena.memory.destroy(&device);
        }
    }
}

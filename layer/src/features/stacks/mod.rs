//! Where in the application's code its commands were recorded, and its objects made and freed.

mod shared;

use std::ops::ControlFlow::{Break, Continue};

use crashtrace_dump::Snapshot;
use crashtrace_manifest::CpuStacks as Setting;
use shared::SharedStacks;

use super::feature::{Feature, NewObject, RecordingAt};
use crate::track::objects::has_code_or_data;
use crate::track::{
    Attachments, Command, Context, CreatedAt, FreedAt, Object, Recorder, TrackedDevice,
};
use crate::vk::stack::{self, Frame, ModuleId, Placed, Stack};
use crate::vk::{Allocator, Latch, Request};

const MAX_FRAMES: usize = 32;

#[derive(Default)]
pub struct Stacks {
    latch: Latch,
    keeps_all: bool,
    /// An address in the loader.
    loader: Option<usize>,
    /// This layer, those above it and the loader: what lies between the application and a hook.
    between: Vec<ModuleId>,
    shared: SharedStacks,
}

/// The application's module that recorded the last action. The next will come from there too.
#[derive(Default)]
pub struct LastCaller(Placed);

impl Stacks {
    /// Visits the application's frames.
    fn walk(&self, most: usize, mut visit: impl FnMut(Frame)) {
        let mut count = 0;
        stack::walk(&mut |frame| {
            if count > 0 || !self.between.contains(&frame.module) {
                visit(frame);
                count += 1;
            }
            if count < most {
                Continue(())
            } else {
                Break(())
            }
        });
    }

    fn whole_stack(&self) -> Option<Stack> {
        let (mut frames, mut count) = ([Frame::default(); MAX_FRAMES], 0);
        self.walk(MAX_FRAMES, |frame| {
            frames[count] = frame;
            count += 1;
        });
        (count > 0).then(|| self.shared.share(&frames[..count]))
    }

    #[cold]
    fn note_slowly(&self, recorder: &mut Recorder, last: &mut LastCaller, is_whole: bool) {
        let index = recorder.last_index();
        if is_whole {
            let stack = self.whole_stack();
            return recorder.log.stacks.extend(stack.map(|it| (index, it)));
        }
        let callers = &mut recorder.log.callers;
        // SAFETY: the hook will return to that address.
        match unsafe { stack::module_at(recorder.caller) } {
            Some(module) if self.between.contains(&module.id) => {
                self.walk(1, |frame| callers.push((index, frame)));
            }
            Some(module) => {
                last.0 = module;
                callers.extend(module.frame(recorder.caller).map(|it| (index, it)));
            }
            None => {}
        }
    }
}

impl Feature for Stacks {
    type Recording = LastCaller;

    const IS_ON_BY_DEFAULT: bool = true;

    #[inline]
    fn latch(&self) -> &Latch {
        &self.latch
    }

    fn request(&mut self, request: &mut Request) {
        self.loader = request.loader_address();
    }

    fn start(&mut self, device: Context) {
        // The hooks look for their return addresses whatever the setting.
        stack::prepare();
        let setting = device.instance.settings.cpu_stacks;
        if setting == Setting::Off || !stack::IS_SUPPORTED {
            return;
        }
        // This call has come the way that all will: through the loader and each layer above.
        let mut modules = Vec::new();
        stack::walk(&mut |frame| {
            modules.push(frame.module);
            Continue(())
        });
        // SAFETY: the loader is making this call.
        let loader = self.loader.and_then(|it| unsafe { stack::module_at(it) });
        let last = loader.and_then(|loader| modules.iter().rposition(|it| *it == loader.id));
        modules.truncate(last.unwrap_or(0) + 1);
        modules.dedup();
        (self.between, self.keeps_all) = (modules, setting == Setting::All);
        self.shared = SharedStacks::with_table();
        self.latch = Latch::on();
    }

    fn object_created(&self, device: Context, new: NewObject) {
        if self.keeps_all
            && has_code_or_data(new.key.object_type)
            && let Some(stack) = self.whole_stack()
        {
            let mut added = Attachments::default();
            added.add::<CreatedAt>(CreatedAt(stack));
            device.objects.attach(new.key, added);
        }
    }

    fn object_destroyed(&self, _: Context, object: &Object, _: Allocator) -> bool {
        if has_code_or_data(object.key.object_type)
            && let Some(stack) = self.whole_stack()
        {
            (object.state.lock().attachments).add::<FreedAt>(FreedAt(stack));
        }
        false
    }

    fn begin_recording(
        &self,
        _: Context,
        _: &mut Recorder,
        _: &mut Attachments,
    ) -> Option<LastCaller> {
        // Between recordings, a module may have been replaced by another at its address.
        Some(LastCaller::default())
    }

    #[inline(always)]
    fn follows(command: Command) -> bool {
        command.work().is_some()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn before_command(&self, at: RecordingAt<Self>, command: Command) -> bool {
        let (recorder, last) = (at.recorder, at.own);
        let is_suspect =
            (command.work()).is_some_and(|it| recorder.suspect_work >> it as u8 & 1 != 0);
        match last.0.frame(recorder.caller).filter(|_| !is_suspect) {
            Some(frame) => recorder.log.callers.push((recorder.last_index(), frame)),
            None => self.note_slowly(recorder, last, is_suspect || self.keeps_all),
        }
        false
    }

    fn add_to_snapshot(&self, device: &TrackedDevice, snapshot: &mut Snapshot) {
        let why = match device.instance.settings.cpu_stacks {
            Setting::Off => "cpu_stacks=off",
            _ if !stack::IS_SUPPORTED => "the layer cannot unwind on this system",
            _ if self.latch.has_failed() => {
                "the layer stopped keeping them after an internal error"
            }
            _ => {
                "the caller is in no module, as a JIT's code is, or a layer above has no unwind tables"
            }
        };
        snapshot.cpu_stacks.why_absent = Some(why.into());
    }
}

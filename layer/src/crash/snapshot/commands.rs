//! From a recording's bytes to the snapshot's commands.

use ash::vk::ObjectType;
use crashtrace_dump::{
    ArgumentWriter, Arguments, Hex, HexBytes, MarkerState, ObjectId, {self as dump},
};
use rustc_hash::FxHashSet;

use super::catalog::Catalog;
use super::descriptor_memory::DescriptorReader;
use super::effects::Site;
use super::excerpt::{self, Run};
use crate::track::{Entry, Execution, Mark, Recording, TrackedDevice};
use crate::vk::generated::commands::COMMANDS;
use crate::vk::{Count, Field, FieldType, Key, LOCK_LIMIT, Member, Role, View};

/// With more commands than this, those that cannot be suspects keep their arguments only around the
/// place where the GPU stands. That bounds the dump's time and memory.
const MAX_COMMANDS_IN_FULL: usize = 50_000;
const LEAD_IN: usize = 1000;
const MAX_AROUND: usize = 4000;

/// In their stored order.
pub type Runs<'a, 'b> = &'a mut dyn Iterator<Item = Run<'b>>;

pub struct Decoder<'a, 'c> {
    pub device: &'a TrackedDevice,
    pub catalog: &'a mut Catalog<'c>,
    is_long: bool,
    /// How many more commands that cannot be suspects may keep their arguments.
    arguments_left: usize,
    /// Only where not all commands fit: what those of one queue may take.
    room_per_queue: Option<usize>,
    stop_at_bytes: usize,
    /// Only then too: this queue's executions that are left out.
    behind: FxHashSet<*const Execution>,
    /// Roughly, the memory of what it has decoded.
    pub bytes: usize,
    pub has_cut: bool,
    pub descriptor_reader: DescriptorReader,
    /// How many words of indirect arguments it has listed.
    pub indirect_words: usize,
}

impl<'a, 'c> Decoder<'a, 'c> {
    /// `queues` has the executions of each.
    pub fn new(
        device: &'a TrackedDevice,
        catalog: &'a mut Catalog<'c>,
        queues: &[Vec<Run>],
        room: usize,
    ) -> Self {
        let recordings = || {
            queues
                .iter()
                .flatten()
                .filter_map(|run| run.0.recording.as_deref())
        };
        let is_long = recordings().map(|it| it.entries.len()).sum::<usize>() > MAX_COMMANDS_IN_FULL;
        let mut left = Some(room);
        let fits = recordings().all(|it| {
            left = left.and_then(|left| left.checked_sub(excerpt::cost(it, is_long)));
            left.is_some()
        });
        let busy = queues.iter().filter(|runs| !runs.is_empty()).count();
        Self {
            device,
            catalog,
            is_long,
            arguments_left: if is_long { MAX_AROUND } else { usize::MAX },
            room_per_queue: (!fits).then(|| room / busy),
            stop_at_bytes: usize::MAX,
            behind: FxHashSet::default(),
            bytes: 0,
            has_cut: false,
            descriptor_reader: DescriptorReader::default(),
            indirect_words: 0,
        }
    }

    pub fn begin_queue(&mut self, runs: &[Run]) {
        self.stop_at_bytes = (self.room_per_queue).map_or(usize::MAX, |room| self.bytes + room);
        if self.room_per_queue.is_some() {
            self.behind = excerpt::behind(runs);
        }
    }

    pub fn gaps(&self) -> impl Iterator<Item = String> {
        let long = self.is_long.then(|| format!("with more than {MAX_COMMANDS_IN_FULL} commands pending, binds and barriers have their arguments listed only around the first unreached marker"));
        let cut = "commands far from the first unreached marker are left out, to bound the dump's time and memory; the culprit may be among them";
        long.into_iter().chain(self.has_cut.then(|| cut.into()))
    }

    /// The index of the first command to list.
    fn start_of(&self, (execution, states): Run, recording: &Recording) -> usize {
        let Some(room) = self.room_per_queue else {
            return 0;
        };
        match self.behind.contains(&std::ptr::from_ref(execution)) {
            true => recording.entries.len(),
            false => excerpt::start(
                recording,
                states,
                LEAD_IN.min(room / 64 / excerpt::COMMAND_BYTES),
            ),
        }
    }

    /// Takes the next execution and those of its secondaries.
    pub fn command_buffer(&mut self, runs: Runs) -> Option<dump::CommandBuffer> {
        let (execution, states) = runs.next()?;
        let mut buffer = dump::CommandBuffer {
            handle: Hex(execution.handle),
            ..Default::default()
        };
        let Some(recording) = &execution.recording else {
            buffer.gap = Some("the layer has no record of this command buffer's commands".into());
            return Some(buffer);
        };
        buffer.name = recording
            .name
            .as_ref()
            .and_then(|name| name.try_lock_for(LOCK_LIMIT)?.clone());
        buffer.finished = execution.is_superseded()
            && !execution.was_reset
            && !recording.simultaneous
            && !states.contains(&MarkerState::NotReached);
        let open = recording
            .marks
            .iter()
            .zip(states)
            .find(|(_, state)| **state != MarkerState::Reached);
        let first_in_full = match open {
            _ if !self.is_long || states.is_empty() => 0,
            Some((mark, _)) => (mark.before as usize).saturating_sub(LEAD_IN),
            None => usize::MAX,
        };
        let start = self.start_of((execution, states), recording);
        let state = excerpt::state_before(recording, start);
        let (skipped, mut end) = ((start - state.len()) as u32, start);
        if self.room_per_queue.is_none() {
            buffer.commands.reserve_exact(recording.entries.len());
        }
        for (index, entry) in recording.iter().enumerate() {
            let is_state = state.binary_search(&index).is_ok();
            if self.bytes < self.stop_at_bytes && (index >= start || is_state) {
                let site = (execution, &**recording, index);
                buffer
                    .commands
                    .push(self.command(site, &entry, index >= first_in_full, runs));
                end = end.max(index + 1);
            } else {
                self.has_cut = true;
                if excerpt::role(&entry) == Role::Execute {
                    let mut executions = runs.map(|(execution, _)| execution);
                    entry
                        .extra
                        .for_each(|_| _ = Execution::next_primary(&mut executions));
                }
            }
        }
        buffer.skipped_commands = (skipped > 0).then_some(skipped);
        let marker = |(mark, state): (&Mark, &MarkerState)| dump::Marker {
            before: mark.before - skipped,
            after_stages: (!mark.after.is_empty()).then_some(Hex(mark.after.as_raw())),
            serialises: mark.serialises,
            state: *state,
        };
        let is_listed = |(mark, _): &(&Mark, _)| (start..=end).contains(&(mark.before as usize));
        buffer.markers = (recording.marks.iter().zip(states).filter(is_listed))
            .map(marker)
            .collect();
        let is_shared = recording.simultaneous
            && !execution.owns_words()
            && states.contains(&MarkerState::Unknown);
        let shared = "this simultaneous-use command buffer was pending more than once, so its markers do not say which run wrote them";
        buffer.gap = recording
            .gap
            .or(is_shared.then_some(shared))
            .map(Into::into);
        Some(buffer)
    }

    fn command(
        &mut self,
        (execution, recording, index): (&Execution, &Recording, usize),
        entry: &Entry,
        is_near_the_front: bool,
        runs: Runs,
    ) -> dump::Command {
        self.bytes += excerpt::COMMAND_BYTES;
        let (Some(info), Some(view)) = (
            COMMANDS.get(usize::from(entry.command)),
            recording.view(entry),
        ) else {
            let marker = Hex(recording.handles[entry.extra.start as usize]);
            return dump::Command {
                name: "crashtrace_cmd_checkpoint".into(),
                effect: Some(dump::Effect::Checkpoint { marker }),
                ..Default::default()
            };
        };
        let mut command = dump::Command {
            name: info.name.to_str().unwrap_or_default().into(),
            ..Default::default()
        };
        let may_be_suspect = excerpt::may_be_suspect(info.role);
        if may_be_suspect || (is_near_the_front && self.arguments_left > 0) {
            self.arguments_left -= usize::from(!may_be_suspect);
            self.bytes += excerpt::argument_cost(recording, index);
            command.arguments = Arguments::write(|out| {
                self.members(out, view, recording.epoch, &mut command.objects)
            });
        }
        let site = Site {
            execution,
            recording,
            entry,
            index: index as u32,
            view,
        };
        if may_be_suspect {
            self.add_addresses(&site, info.role, &mut command);
            command.cpu_stack = self.catalog.stacks.of_command(recording, index as u32);
        }
        command.effect = self.effect(&site, info.role, runs);
        command
    }

    fn members(
        &mut self,
        out: &mut ArgumentWriter,
        view: View,
        epoch: u64,
        objects: &mut Vec<(String, ObjectId)>,
    ) {
        for member in view.members() {
            out.text(member.field.name);
            self.member(out, member, epoch, objects);
        }
    }

    fn member(
        &mut self,
        out: &mut ArgumentWriter,
        member: Member,
        epoch: u64,
        objects: &mut Vec<(String, ObjectId)>,
    ) {
        let field = member.field;
        match (field.kind, field.count) {
            (_, Count::Text) => out.text(&String::from_utf8_lossy(member.bytes())),
            (FieldType::Byte, Count::At(_) | Count::Fixed(_)) => {
                out.text(&HexBytes(member.bytes().to_vec()).to_string());
            }
            (FieldType::Struct(_), _) => one_or_all(out, field, member.structs(), |out, view| {
                out.structure(|out| self.members(out, view, epoch, objects));
            }),
            (kind, _) => one_or_all(out, field, member.numbers(), |out, it| {
                scalar(out, kind, it)
            }),
        }
        if let FieldType::Handle(object_type) = field.kind {
            let keys = member
                .numbers()
                .map(|handle| Key::new(ObjectType::from_raw(object_type), handle));
            let known = keys
                .filter(|key| is_described(key.object_type))
                .filter_map(|key| self.catalog.refer(key, epoch));
            objects.extend(known.map(|id| (field.name.into(), id)));
        }
    }
}

fn one_or_all<T>(
    out: &mut ArgumentWriter,
    field: &Field,
    mut values: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut ArgumentWriter, T),
) {
    if field.count != Count::One {
        out.list(|out| values.for_each(|value| write(out, value)));
    } else if let Some(value) = values.next() {
        write(out, value);
    } else {
        out.null();
    }
}

/// Layouts, templates, render passes and framebuffers only help the layer to read other objects.
fn is_described(object_type: ObjectType) -> bool {
    !matches!(
        object_type,
        ObjectType::PIPELINE_LAYOUT
            | ObjectType::DESCRIPTOR_UPDATE_TEMPLATE
            | ObjectType::FRAMEBUFFER
            | ObjectType::RENDER_PASS
    )
}

fn scalar(out: &mut ArgumentWriter, kind: FieldType, number: u64) {
    match kind {
        FieldType::I32 => out.signed((number as i32).into()),
        FieldType::F32 => out.float(f32::from_bits(number as u32).into()),
        FieldType::Hex32 | FieldType::Hex64 | FieldType::Address | FieldType::Handle(_) => {
            out.text(&Hex(number).to_string());
        }
        _ => out.unsigned(number),
    }
}

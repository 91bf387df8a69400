//! From a recording's bytes to the snapshot's commands.

use ash::vk::ObjectType;
use crashtrace_dump::{self as dump, Hex, HexBytes, MarkerState, ObjectId};
use serde_json::{Map, Value};

use super::catalog::Catalog;
use super::observe::LOCK_LIMIT;
use crate::device::Device;
use crate::generated::commands::COMMANDS;
use crate::objects::Key;
use crate::queues::execution::Execution;
use crate::record::arguments::{Member, View};
use crate::record::recording::{Entry, Recording};
use crate::record::schema::{Count, Field, Kind, Role};

/// With more commands than this, those that cannot be suspects keep their arguments only around the
/// place where the GPU stands. That bounds the dump's time and memory.
const MAX_COMMANDS_IN_FULL: usize = 50_000;
const LEAD_IN: usize = 1000;
const MAX_AROUND: usize = 4000;

/// Executions in their stored order, each with the states of its markers.
pub type Runs<'a, 'b> = &'a mut dyn Iterator<Item = (&'b Execution, &'b [MarkerState])>;

pub struct Decoder<'a> {
    pub device: &'a Device,
    pub catalog: &'a mut Catalog,
    is_long: bool,
    /// How many more commands that cannot be suspects may keep their arguments.
    arguments_left: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(device: &'a Device, catalog: &'a mut Catalog, commands: usize) -> Self {
        let is_long = commands > MAX_COMMANDS_IN_FULL;
        Self {
            device,
            catalog,
            is_long,
            arguments_left: if is_long { MAX_AROUND } else { usize::MAX },
        }
    }

    pub fn gap(&self) -> Option<String> {
        self.is_long.then(|| format!("with more than {MAX_COMMANDS_IN_FULL} commands pending, binds and barriers have their arguments listed only around the first unreached marker"))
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
        buffer.commands = (recording.iter().enumerate())
            .map(|(index, entry)| {
                self.command(execution, recording, &entry, index >= first_in_full, runs)
            })
            .collect();
        let marker = |(mark, state): (&crate::markers::Mark, &MarkerState)| dump::Marker {
            before: mark.before,
            after_stages: (!mark.after.is_empty()).then_some(Hex(mark.after.as_raw())),
            serialises: mark.serialises,
            state: *state,
        };
        buffer.markers = recording.marks.iter().zip(states).map(marker).collect();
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
        execution: &Execution,
        recording: &Recording,
        entry: &Entry,
        is_near_the_front: bool,
        runs: Runs,
    ) -> dump::Command {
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
            name: info.hook.name.to_str().unwrap_or_default().into(),
            ..Default::default()
        };
        let may_be_suspect = matches!(
            info.role,
            Role::Action(_)
                | Role::Indirect(..)
                | Role::WaitEvents
                | Role::BeginRenderPass
                | Role::BeginRendering
        );
        if may_be_suspect || (is_near_the_front && self.arguments_left > 0) {
            self.arguments_left -= usize::from(!may_be_suspect);
            command.arguments = self.members(view, recording.epoch, &mut command.objects);
        }
        command.effect = self.effect(
            &super::effects::Site {
                execution,
                recording,
                entry,
                view,
            },
            info.role,
            runs,
        );
        command
    }

    fn members(
        &mut self,
        view: View,
        epoch: u64,
        objects: &mut Vec<(String, ObjectId)>,
    ) -> Map<String, Value> {
        let mut members = Map::with_capacity(view.layout.values.len() + view.layout.pointers.len());
        for member in view.members() {
            members.insert(
                member.field.name.into(),
                self.member(member, epoch, objects),
            );
        }
        members
    }

    fn member(
        &mut self,
        member: Member,
        epoch: u64,
        objects: &mut Vec<(String, ObjectId)>,
    ) -> Value {
        let field = member.field;
        let value = match (field.kind, field.count) {
            (_, Count::Text) => return String::from_utf8_lossy(member.bytes()).into(),
            (Kind::Byte, Count::At(_) | Count::Fixed(_)) => {
                return HexBytes(member.bytes().to_vec()).to_string().into();
            }
            (Kind::Struct(_), _) => one_or_all(
                field,
                member
                    .structs()
                    .map(|view| self.members(view, epoch, objects).into()),
            ),
            (kind, _) => one_or_all(field, member.numbers().map(|number| scalar(kind, number))),
        };
        if let Kind::Handle(object_type) = field.kind {
            let keys = member
                .numbers()
                .map(|handle| Key::new(ObjectType::from_raw(object_type), handle));
            let known = keys
                .filter(|key| is_described(key.object_type))
                .filter_map(|key| self.catalog.refer(key, epoch));
            objects.extend(known.map(|id| (field.name.into(), id)));
        }
        value
    }
}

fn one_or_all(field: &Field, mut values: impl Iterator<Item = Value>) -> Value {
    match field.count {
        Count::One => values.next().unwrap_or_default(),
        _ => values.collect(),
    }
}

/// Layouts, templates and framebuffers only help the layer to read other objects.
fn is_described(object_type: ObjectType) -> bool {
    !matches!(
        object_type,
        ObjectType::PIPELINE_LAYOUT
            | ObjectType::DESCRIPTOR_UPDATE_TEMPLATE
            | ObjectType::FRAMEBUFFER
    )
}

fn scalar(kind: Kind, number: u64) -> Value {
    match kind {
        Kind::I32 => (number as i32).into(),
        Kind::F32 => f32::from_bits(number as u32).into(),
        Kind::Hex32 | Kind::Hex64 | Kind::Handle(_) => Hex(number).to_string().into(),
        _ => number.into(),
    }
}

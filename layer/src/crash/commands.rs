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
use crate::record::schema::{Count, Kind, Role};

/// Past this many commands only actions keep their arguments, to bound the dump's time and memory.
const MAX_COMMANDS_WITH_ARGUMENTS: usize = 50_000;

/// Executions in their stored order, each with the states of its markers.
pub type Runs<'a, 'b> = &'a mut dyn Iterator<Item = (&'b Execution, &'b [MarkerState])>;

pub struct Decoder<'a> {
    pub device: &'a Device,
    pub catalog: &'a mut Catalog,
    decoded: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(device: &'a Device, catalog: &'a mut Catalog) -> Self {
        Self {
            device,
            catalog,
            decoded: 0,
        }
    }

    pub fn gap(&self) -> Option<String> {
        (self.decoded > MAX_COMMANDS_WITH_ARGUMENTS)
            .then(|| format!("past the first {MAX_COMMANDS_WITH_ARGUMENTS} pending commands, only actions have their arguments listed"))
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
        buffer.commands = recording
            .iter()
            .map(|entry| self.command(execution, recording, &entry, runs))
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
            name: info.hook.name.to_string_lossy().into_owned(),
            ..Default::default()
        };
        self.decoded += 1;
        if self.decoded <= MAX_COMMANDS_WITH_ARGUMENTS
            || matches!(info.role, Role::Action(_) | Role::Indirect(..))
        {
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
        view.members()
            .map(|member| {
                (
                    member.field.name.into(),
                    self.member(member, epoch, objects),
                )
            })
            .collect()
    }

    fn member(
        &mut self,
        member: Member,
        epoch: u64,
        objects: &mut Vec<(String, ObjectId)>,
    ) -> Value {
        let field = member.field;
        let mut values: Vec<Value> = match (field.kind, field.count) {
            (_, Count::Text) => return String::from_utf8_lossy(member.bytes()).into(),
            (Kind::Byte, Count::At(_) | Count::Fixed(_)) => {
                return HexBytes(member.bytes().to_vec()).to_string().into();
            }
            (Kind::Struct(_), _) => member
                .structs()
                .map(|view| self.members(view, epoch, objects).into())
                .collect(),
            (kind, _) => member
                .numbers()
                .map(|number| scalar(kind, number))
                .collect(),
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
        if field.count == Count::One {
            values.pop().unwrap_or_default()
        } else {
            values.into()
        }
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

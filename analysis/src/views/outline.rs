//! Every pending command, under its queue, submission and labels.

use std::collections::HashMap;

use crashtrace_dump::{Argument, BindPoint, Command, Effect, ObjectId, Work};
use serde_json::Value;

use crate::evidence::case::Case;
use crate::evidence::objects::name;
use crate::evidence::suspects::{Stream, Subject};
use crate::model::TreeState;
use crate::report::tree::{TOP, whole_tree};
use crate::wording::clipped;

const MAX_ARGUMENTS: usize = 8;

pub struct OutlineRow {
    pub depth: usize,
    pub text: String,
    /// Of a command: its pipeline and its plain arguments.
    pub detail: String,
    pub state: TreeState,
    /// How many action commands lie in or below it.
    pub commands: usize,
    /// An index into the report's suspects.
    pub suspect: Option<usize>,
    /// Of a command, as a suspect has them: its index, and its command buffer.
    pub place: Option<(usize, String)>,
}

/// `order` has the ranks of the report's suspects.
pub(super) fn outline(case: &Case, order: &[usize]) -> Vec<OutlineRow> {
    let position_of = |(index, rank): (usize, &usize)| {
        let found = &case.execution.suspects[*rank];
        match found.subject {
            Subject::Command(position) => Some(((found.queue, position), index)),
            Subject::Wait(_) => None,
        }
    };
    let suspects: HashMap<_, _> = order.iter().enumerate().filter_map(position_of).collect();
    let streams = &case.execution.streams;
    let pipelines: Vec<_> = streams.iter().map(pipelines).collect();
    let detail = |(queue, position): (usize, usize)| {
        let command = streams[queue].entries[position].command()?;
        Some(detail(case, command, pipelines[queue][position]))
    };
    let place = |(queue, position): (usize, usize)| {
        let (stream, entry) = (&streams[queue], &streams[queue].entries[position]);
        let buffer = stream.buffers[entry.place.buffer];
        let name = buffer
            .name
            .as_deref()
            .map_or_else(|| buffer.handle.to_string(), clipped);
        Some((stream.command_index(entry)?, name))
    };

    let tree = whole_tree(case);
    let children = |id: usize, depth| {
        tree.nodes[id]
            .children
            .iter()
            .rev()
            .map(move |it| (*it, depth))
    };
    let mut to_visit: Vec<_> = children(TOP, 0).collect();
    let mut rows = Vec::new();
    while let Some((id, depth)) = to_visit.pop() {
        let node = &tree.nodes[id];
        rows.push(OutlineRow {
            depth,
            text: clipped(&node.text),
            detail: node.position.and_then(detail).unwrap_or_default(),
            state: node.state.unwrap_or_default(),
            commands: node.commands,
            suspect: node.position.and_then(|it| suspects.get(&it).copied()),
            place: node.position.and_then(place),
        });
        to_visit.extend(children(id, depth + 1));
    }
    rows
}

/// By position, the pipeline that the command there runs.
fn pipelines(stream: &Stream) -> Vec<Option<ObjectId>> {
    let mut bound = HashMap::new();
    let step = |entry: &crate::evidence::suspects::Entry| {
        let buffer = entry.place.buffer;
        let point = match entry.effect()? {
            Effect::BindPipeline {
                bind_point,
                pipeline,
            } => {
                bound.insert((buffer, *bind_point), *pipeline);
                return None;
            }
            // Better no name than that of a pipeline which is no longer bound.
            Effect::BindShaders { .. } | Effect::Execute { .. } => {
                for point in [BindPoint::Graphics, BindPoint::Compute] {
                    bound.remove(&(buffer, point));
                }
                return None;
            }
            Effect::Action {
                work: Work::Draw, ..
            } => BindPoint::Graphics,
            Effect::Action {
                work: Work::Dispatch,
                ..
            } => BindPoint::Compute,
            Effect::Action {
                work: Work::TraceRays,
                ..
            } => BindPoint::RayTracing,
            _ => return None,
        };
        *bound.get(&(buffer, point))?
    };
    stream.entries.iter().map(step).collect()
}

fn detail(case: &Case, command: &Command, pipeline: Option<ObjectId>) -> String {
    let name_of = |id: ObjectId| name(case.objects().get(id)?);
    let shown = |(argument, value): (&str, Argument)| {
        let mut objects = command.objects.iter().take(MAX_ARGUMENTS);
        let object = objects.find(|it| it.0 == argument);
        let value = value.to_value();
        let value = match &value {
            Value::String(text) => object.and_then(|it| name_of(it.1)).unwrap_or(clipped(text)),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return None,
        };
        Some(format!("{}: {value}", clipped(argument)))
    };
    let arguments = command
        .arguments
        .all()
        .members()
        .take(MAX_ARGUMENTS)
        .filter_map(shown);
    let pipeline = pipeline
        .and_then(name_of)
        .map(|it| format!("pipeline \"{it}\""));
    clipped(
        &pipeline
            .into_iter()
            .chain(arguments)
            .collect::<Vec<_>>()
            .join(", "),
    )
}
